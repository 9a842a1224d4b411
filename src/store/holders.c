/*
 * holders.c
 *		The transactions that may still add an event to a lane.
 *
 * nextval() keeps its lock on the sequence until the top transaction ends,
 * even without an xid, after a savepoint's rollback and across PREPARE.  An
 * insert that brings its own number shows by its lock on the table instead.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/shmem.h"
#include "utils/snapmgr.h"

#include "base/locks.h"
#include "base/relations.h"
#include "store/holders.h"

/* By process, the last transaction that declared itself read-only.  NULL without the preload. */
static volatile LocalTransactionId *read_only = NULL;

Size
holders_shmem_size(void)
{
	return (MaxBackends + 1) * sizeof(LocalTransactionId);
}

void
holders_shmem_init(void)
{
	bool found;
	void *memory = ShmemInitStruct("projection_daemon readers", holders_shmem_size(), &found);

	read_only = found ? memory : memset(memory, 0, holders_shmem_size());
}

/*
 * Notes that this transaction is read-only, so that no mark waits for it.  From PostgreSQL
 * 18 on, pg_dump reads each sequence under nextval()'s lock, and keeps that for hours.
 * Call between top-level statements, where a read-only transaction that has taken a
 * snapshot can never come to write.
 */
void
holders_note_read_only(void)
{
	if (COMPAT_READ_ONLY_IS_FINAL && XactReadOnly && FirstSnapshotSet && !IsSubTransaction() &&
		!TransactionIdIsValid(GetTopTransactionIdIfAny()))
		read_only[compat_vxid_process(compat_proc_vxid(MyProc))] =
			compat_proc_vxid(MyProc).localTransactionId;
}

/* For a transaction that has neither drawn a number nor inserted an event, while it waits for the shards. */
void
holders_stand_aside(bool aside)
{
	if (read_only != NULL)
		read_only[compat_vxid_process(compat_proc_vxid(MyProc))] =
			aside ? compat_proc_vxid(MyProc).localTransactionId : InvalidLocalTransactionId;
	pg_memory_barrier();
}

/* Has it said that it holds no number? */
static bool
is_harmless(const VirtualTransactionId *vxid)
{
	int process = compat_vxid_process(*vxid);

	return read_only != NULL && process >= 0 && process <= MaxBackends &&
		   read_only[process] == vxid->localTransactionId;
}

static bool
is_among(List *holders, const VirtualTransactionId *vxid)
{
	ListCell *cell;

	foreach(cell, holders)
	{
		if (VirtualTransactionIdEquals(*(VirtualTransactionId *) lfirst(cell), *vxid))
			return true;
	}
	return false;
}

/* The others whose locks on the relation conflict with the mode, less the read-only ones. */
static List *
list_conflicts(Oid relid, LOCKMODE mode)
{
	LOCKTAG tag;
	List *found;
	ListCell *cell;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
	found = locks_list_conflicts(&tag, mode);
	foreach(cell, found)
	{
		if (is_harmless(lfirst(cell)))
			found = foreach_delete_current(found, cell);
	}
	return found;
}

/*
 * Is this holder of a table's lock only maintaining the table?  VACUUM, ANALYZE and CREATE
 * INDEX CONCURRENTLY work without an xid; a writer has one.  A prepared transaction has
 * left its process, which tells nothing of it then.  It leaves under ProcArrayLock.
 */
static bool
is_maintenance(List *strong_holders, const VirtualTransactionId *vxid)
{
	PGPROC *proc;
	bool result;

	if (!is_among(strong_holders, vxid) || VirtualTransactionIdIsRecoveredPreparedXact(*vxid))
		return false;
	proc = compat_vxid_proc(*vxid);
	LWLockAcquire(ProcArrayLock, LW_SHARED);
	result = proc != NULL && VirtualTransactionIdEquals(compat_proc_vxid(proc), *vxid) &&
			 (!TransactionIdIsValid(proc->xid) || (proc->statusFlags & PROC_IN_VACUUM));
	LWLockRelease(ProcArrayLock);
	return result;
}

/* Adds those who write the table, as opposed to maintaining it. */
static List *
add_writers(List *holders, Oid relid)
{
	List *writers = list_conflicts(relid, ShareLock);
	List *strong = writers != NIL ? list_conflicts(relid, ShareUpdateExclusiveLock) : NIL;
	ListCell *cell;

	foreach(cell, writers)
	{
		if (!is_among(holders, lfirst(cell)) && !is_maintenance(strong, lfirst(cell)))
			holders = lappend(holders, lfirst(cell));
	}
	return holders;
}

/*
 * Lists the transactions that hold the lane's sequence or write its tables.  Locks on a
 * partitioned store's parent do not count, since every tenant's appends take those.
 */
List *
holders_list(const Lane *lane)
{
	List *holders = list_conflicts(lane->sequence, ShareLock);
	List *leaves = relations_list_leaves(lane->relid);
	ListCell *cell;

	if (!list_member_oid(leaves, lane->relid))
		holders = add_writers(holders, lane->relid);
	foreach(cell, leaves)
		holders = add_writers(holders, lfirst_oid(cell));
	return holders;
}

/* Removes from the list the transactions that have ended, without waiting. */
List *
holders_drop_ended(List *holders)
{
	ListCell *cell;

	foreach(cell, holders)
	{
		VirtualTransactionId *vxid = lfirst(cell);

		if (is_harmless(vxid) || VirtualXactLock(*vxid, false))
		{
			holders = foreach_delete_current(holders, cell);
			pfree(vxid);
		}
	}
	return holders;
}

/*
 * Waits for the transactions to end.  It does so in the lock manager, where a deadlock is
 * found and the wait shows.
 */
void
holders_wait(List *holders)
{
	ListCell *cell;

	foreach(cell, holders)
		(void) VirtualXactLock(*(VirtualTransactionId *) lfirst(cell), true);
}

/* The transactions' ids as text, as pg_locks.virtualtransaction spells them. */
List *
holders_ids(List *holders)
{
	List *ids = NIL;

	foreach_ptr(VirtualTransactionId, vxid, holders)
		ids = lappend(ids, psprintf("%d/%u", compat_vxid_process(*vxid), vxid->localTransactionId));
	return ids;
}

/* The pids, or names of prepared transactions, of those that are still open. */
List *
holders_describe(List *ids)
{
	List *names = NIL;
	SqlResult rows;

	if (ids == NIL)
		return NIL;
	rows = sql_run_once(
		GetUserId(),
		"SELECT DISTINCT coalesce(l.pid::text, 'prepared ' || p.gid)"
		" FROM pg_locks l LEFT JOIN pg_prepared_xacts p ON p.transaction = l.transactionid"
		" WHERE l.virtualtransaction = ANY ($1) AND (l.pid IS NOT NULL OR p.gid IS NOT NULL)"
		" ORDER BY 1",
		VALUES(value_text_list(ids)));
	while (sql_next(&rows))
		names = lappend(names, sql_text(&rows));
	return names;
}
