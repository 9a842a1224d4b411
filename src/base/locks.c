/*
 * locks.c
 *		The extension's own locks, and who holds or waits for a lock.
 *
 * Ours are advisory locks that last to the end of the transaction.  The SQL
 * functions for advisory locks put 1 or 2 into the tag's last field, so these,
 * which count from LOCK_CLASS, can meet neither a user's nor Marten's.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/fmgrprotos.h"

#include "base/compat.h"
#include "base/locks.h"

#define LOCK_CLASS 28770

#define WAIT_CLASS_MASK 0xFF000000

static LOCKTAG
make_tag(LockKind kind, uint64 id)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, (uint32) (id >> 32), (uint32) id, LOCK_CLASS + kind);
	return tag;
}

/* Takes one of our locks until the transaction ends, and waits for it if need be. */
void
locks_take(LockKind kind, uint64 id, LOCKMODE mode)
{
	LOCKTAG tag = make_tag(kind, id);

	(void) LockAcquire(&tag, mode, false, false);
}

/* Like locks_take(), but returns false instead of waiting. */
bool
locks_try(LockKind kind, uint64 id, LOCKMODE mode)
{
	LOCKTAG tag = make_tag(kind, id);

	return LockAcquire(&tag, mode, false, true) != LOCKACQUIRE_NOT_AVAIL;
}

/* Releases one of our locks before the transaction ends. */
void
locks_release(LockKind kind, uint64 id, LOCKMODE mode)
{
	LOCKTAG tag = make_tag(kind, id);

	(void) LockRelease(&tag, mode, false);
}

/* Does this transaction hold one of our locks in exactly this mode? */
bool
locks_hold(LockKind kind, uint64 id, LOCKMODE mode)
{
	LOCKTAG tag = make_tag(kind, id);

	return compat_lock_held(&tag, mode);
}

/*
 * Lists the VirtualTransactionIds of the other transactions that hold a lock in a mode
 * which conflicts with this one.
 */
List *
locks_list_conflicts(const LOCKTAG *tag, LOCKMODE mode)
{
	List *found = NIL;
	int count;
	VirtualTransactionId *vxids = GetLockConflicts(tag, mode, &count);

	for (int i = 0; i < count; i++)
		found = lappend(found, memcpy(palloc(sizeof(*vxids)), &vxids[i], sizeof(*vxids)));
	pfree(vxids);
	return found;
}

/* Like locks_list_conflicts(), for one of our locks. */
List *
locks_list_holders(LockKind kind, uint64 id, LOCKMODE mode)
{
	LOCKTAG tag = make_tag(kind, id);

	return locks_list_conflicts(&tag, mode);
}

/* Lists the pids of those for whose locks a process waits; 0 stands for a prepared transaction. */
List *
locks_list_blockers(int pid)
{
	PGPROC *proc = BackendPidGetProc(pid);
	List *blockers = NIL;
	Datum *pids;
	int count;

	/* Asking the lock manager takes all of its partitions. */
	if (proc == NULL || !locks_is_waiting(proc))
		return NIL;
	deconstruct_array(DatumGetArrayTypeP(DirectFunctionCall1(pg_blocking_pids, Int32GetDatum(pid))),
					  INT4OID, sizeof(int32), true, TYPALIGN_INT, &pids, NULL, &count);
	for (int i = 0; i < count; i++)
		blockers = list_append_unique_int(blockers, DatumGetInt32(pids[i]));
	return blockers;
}

/* Is the process waiting for a heavyweight lock?  The answer may be outdated at once. */
bool
locks_is_waiting(const PGPROC *proc)
{
	return (proc->wait_event_info & WAIT_CLASS_MASK) == PG_WAIT_LOCK;
}

/*
 * Returns the mode in which a process waits for a lock, and puts the lock into *tag; or
 * returns NoLock.  It takes no lock itself, so the answer is only a hint.
 */
static LOCKMODE
peek_at_wait(const volatile PGPROC *proc, LOCKTAG *tag)
{
	const LOCK *awaited = proc->waitLock;

	if (awaited == NULL)
		return NoLock;
	*tag = awaited->tag;
	return proc->waitLockMode;
}

/* Returns the pid of a process that waits for one of our locks in this mode, or 0. */
int
locks_find_waiter(LockKind kind, uint64 id, LOCKMODE mode)
{
	LOCKTAG ours = make_tag(kind, id);

	for (int i = 0; i < MaxBackends; i++)
	{
		LOCKTAG tag;

		if (peek_at_wait(GetPGProcByNumber(i), &tag) == mode &&
			memcmp(&tag, &ours, sizeof(tag)) == 0)
			return GetPGProcByNumber(i)->pid;
	}
	return 0;
}

/*
 * Does anyone wait for a lock that we hold, of whatever kind?  LockHasWaiters()
 * cannot tell for a table that was locked by the fast path.  Batches that wait
 * for shared keys count only if the caller says so.
 */
bool
locks_are_wanted(bool by_batches_too)
{
	for (int i = 0; i < MaxBackends; i++)
	{
		LOCKTAG tag;
		LOCKMODE wanted = peek_at_wait(GetPGProcByNumber(i), &tag);

		if (wanted == NoLock ||
			(!by_batches_too && wanted == ExclusiveLock && tag.locktag_type == LOCKTAG_ADVISORY &&
			 tag.locktag_field4 == LOCK_CLASS + LOCK_SHARED_KEYS))
			continue;
		for (LOCKMODE mode = AccessShareLock; mode <= AccessExclusiveLock; mode++)
		{
			if (DoLockModesConflict(wanted, mode) && compat_lock_held(&tag, mode))
				return true;
		}
	}
	return false;
}

/* Does this transaction hold the lock that INSERT takes on a table, and nextval() on a sequence? */
bool
locks_hold_for_writing(Oid relid)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
	return compat_lock_held(&tag, RowExclusiveLock);
}
