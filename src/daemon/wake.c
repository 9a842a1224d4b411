/*
 * wake.c
 *		Wakes the workers when a transaction ends.
 *
 * Executor hooks note which event tables a transaction writes.  The wake-up
 * comes after its locks are released, or the worker would find the mark still
 * held, and after an abort too, which may free the mark just the same.  In a
 * database without stores all this costs one comparison.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/resowner.h"

#include "base/locks.h"
#include "daemon/pool.h"
#include "daemon/queue.h"
#include "daemon/readers.h"
#include "daemon/wake.h"
#include "store/watch.h"

/* More shards than this at once are bulk work. */
#define MAX_LIVE_SHARDS 16

/* What is to be done when the current transaction ends. */
typedef struct Pending
{
	bool any;		   /* there is anything at all */
	bool ended;		   /* and the transaction has committed, prepared or aborted */
	bool control;	   /* it has changed a store or a shard */
	bool sweep;		   /* look at every lane */
	bool upkeep;	   /* look for changed tenants */
	bool scan;		   /* read pg_database */
	bool hasten_marks; /* wake the marks that wait */
	Oid blocked;	   /* a database to let the workers back into */
	List *written;	   /* the OIDs of the events tables that it has written */
	Wakes wakes;
} Pending;

/* Its arrays are in TopTransactionContext, which outlives the release of locks. */
static Pending pending;

static ExecutorStart_hook_type next_executor_start = NULL;
static ExecutorEnd_hook_type next_executor_end = NULL;

/* Adds a task to those that are woken when the transaction ends. */
static void
add_wake(TaskKey key, uint8 flags)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	queue_collect(&pending.wakes, key, flags);
	pending.any = true;
	MemoryContextSwitchTo(caller);
}

/* Has the marks on a table woken when the transaction ends, unless that is noted already. */
static void
add_mark(Oid relid)
{
	for (int i = pending.wakes.count - 1; i >= 0; i--)
	{
		const Wake *wake = &pending.wakes.items[i];

		if (wake->key.kind == TASK_MARK && wake->key.relid == relid && wake->flags == WAKE_WRITTEN)
			return;
	}
	add_wake(queue_mark_key(relid), WAKE_WRITTEN);
}

/*
 * Notes that the transaction writes a store's events.  A store with a single sequence has
 * a single mark, which can be noted at once; otherwise that depends on the partition.
 */
static void
note_store(const WatchedStore *store)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);

	pending.written = list_append_unique_oid(pending.written, store->events);
	pending.any = true;
	MemoryContextSwitchTo(caller);
	if (OidIsValid(store->sequence))
		add_mark(store->events);
}

/*
 * Notes a write to a table, if that is a store's events table or one of its partitions.
 * "root" is the table that the statement named if the row was routed from there, and
 * otherwise invalid.
 */
static void
note_table(Relation table, Oid root, bool inserts)
{
	Oid relid = RelationGetRelid(table);
	const WatchedStore *stores;
	int count = watch_list(&stores);

	for (int i = 0; i < count; i++)
	{
		bool is_leaf = root == stores[i].events;

		if (!is_leaf && inserts && table->rd_rel->relispartition &&
			(!OidIsValid(stores[i].namespace) ||
			 RelationGetNamespace(table) == stores[i].namespace))
			is_leaf = list_member_oid(get_partition_ancestors(relid), stores[i].events);

		if (is_leaf || relid == stores[i].events)
			note_store(&stores[i]);
		if (is_leaf && !OidIsValid(stores[i].sequence))
			add_mark(relid);
	}
}

/*
 * The ExecutorStart hook: notes the tables that a statement writes.  It does so before the
 * statement runs, so that inspect_locks() does not take the numbers of a failed insert for
 * ones that were drawn without an insert.
 */
static void
executor_start(QueryDesc *query, int flags)
{
	(next_executor_start != NULL ? next_executor_start : standard_ExecutorStart)(query, flags);
	foreach_ptr(ResultRelInfo, resultrelinfo, query->estate->es_opened_result_relations)
		note_table(resultrelinfo->ri_RelationDesc, InvalidOid,
				   query->operation != CMD_UPDATE && query->operation != CMD_DELETE);
}

/* The ExecutorEnd hook: notes the partitions that the statement has routed rows to. */
static void
executor_end(QueryDesc *query)
{
	foreach_ptr(ResultRelInfo, leaf, query->estate->es_tuple_routing_result_relations)
		if (leaf->ri_RootResultRelInfo != NULL)
			note_table(leaf->ri_RelationDesc,
					   RelationGetRelid(leaf->ri_RootResultRelInfo->ri_RelationDesc), true);
	(next_executor_end != NULL ? next_executor_end : standard_ExecutorEnd)(query);
}

/*
 * Notes a row that logical replication has written.  That bypasses the executor's hooks,
 * so the trigger on a replica's table calls this.
 */
void
wake_after_arrival(Relation leaf)
{
	note_table(leaf, InvalidOid, true);
}

/*
 * Notes what COPY FROM has written into a table, which bypasses the executor's hooks.  The
 * partitions that it has written are those that it has locked.
 */
void
wake_after_copy(Oid relid)
{
	Relation table = OidIsValid(relid) ? RelationIdGetRelation(relid) : NULL;
	const WatchedStore *stores;
	int count;
	ListCell *cell;

	if (table == NULL)
		return;
	note_table(table, InvalidOid, true);
	RelationClose(table);

	count = watch_list(&stores);
	for (int i = 0; i < count; i++)
	{
		if (stores[i].events != relid || OidIsValid(stores[i].sequence))
			continue;
		foreach(cell, find_inheritance_children(relid, NoLock))
		{
			if (locks_hold_for_writing(lfirst_oid(cell)))
				add_wake(queue_mark_key(lfirst_oid(cell)), WAKE_WRITTEN);
		}
	}
}

/*
 * Finds from the transaction's locks the writes that the hooks have not seen: a number
 * drawn without an insert, or a write by logical replication.  It runs just before the
 * commit, since the mark must know of such "loose" numbers by then, and also during an
 * abort.
 */
static void
inspect_locks(bool committing)
{
	const WatchedStore *stores;
	int count = watch_list(&stores);

	for (int i = 0; i < count; i++)
	{
		bool writes;

		if (list_member_oid(pending.written, stores[i].events))
		{
			/* A statement that failed has not told us which partition it wrote. */
			pending.hasten_marks |=
				!OidIsValid(stores[i].sequence) && (!committing || pending.wakes.count == 0);
			continue;
		}

		writes = locks_hold_for_writing(stores[i].events);
		if (!OidIsValid(stores[i].sequence))
			pending.sweep |= writes && committing;
		else if (writes || locks_hold_for_writing(stores[i].sequence))
		{
			/* An abort must not allocate, so it wakes all marks instead of noting one. */
			pending.hasten_marks |= !committing;
			if (committing)
				add_mark(stores[i].events);
			if (committing && !writes)
				watch_note_loose(&stores[i]);
		}
	}
	pending.any |= pending.sweep || pending.hasten_marks;
}

/*
 * The transaction callback: completes the list of wake-ups, and releases it for
 * locks_released().
 */
static void
transaction_event(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PREPARE && pending.control)
	{
		Database *database;

		LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
		if ((database = shared_enter_database(MyDatabaseId)) != NULL)
			database->prepared_control = true;
		LWLockRelease(&shared->lock);
	}
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE ||
		event == XACT_EVENT_ABORT)
		inspect_locks(event != XACT_EVENT_ABORT);
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_PREPARE || event == XACT_EVENT_ABORT)
		pending.ended = pending.any;
}

/*
 * Makes the wake-ups, once the transaction has ended and released its locks.  Nothing here
 * may fail.
 */
static void
locks_released(ResourceReleasePhase phase, bool committed, bool top_level, void *arg)
{
	Pending ended;

	if (!pending.ended || phase != RESOURCE_RELEASE_AFTER_LOCKS || !top_level)
		return;
	ended = pending;
	pending = (Pending){0};

	queue_wake_all(&ended.wakes);
	if (ended.hasten_marks)
		queue_hasten_marks();
	if (ended.sweep)
	{
		queue_wake(queue_upkeep_key(MyDatabaseId), WAKE_WRITTEN | WAKE_FORCE);
		readers_wake_all();
	}
	if (ended.upkeep)
		queue_hasten_upkeep();
	if (OidIsValid(ended.blocked))
		pool_unblock_database(ended.blocked);
	if (ended.scan)
	{
		LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
		shared_request_scan();
		LWLockRelease(&shared->lock);
	}
}

void
wake_install_hooks(void)
{
	next_executor_start = ExecutorStart_hook;
	ExecutorStart_hook = executor_start;
	next_executor_end = ExecutorEnd_hook;
	ExecutorEnd_hook = executor_end;
	RegisterXactCallback(transaction_event, NULL);
	RegisterResourceReleaseCallback(locks_released, NULL);
}

/*
 * Wakes a projection's shards on these lanes.  It wakes their marks too, which are not
 * kept current while no shard runs, and which wake the projections that run after this
 * one.
 */
void
wake_shards(const Projection *projection, List *lanes)
{
	uint8 flags = WAKE_FORCE | (list_length(lanes) > MAX_LIVE_SHARDS ? WAKE_BULK : 0);

	if (shared == NULL)
		return;
	foreach_ptr(Lane, lane, lanes)
	{
		if (lane->problem != NULL)
			continue;
		add_wake(queue_mark_key(lane->relid), flags | WAKE_SHARDS);
		add_wake(queue_shard_key(projection, lane), flags);
		pending.control = true;
	}
}

/* Wakes the database's first rebuild task, which wakes the others if there is work for them. */
void
wake_rebuilds(void)
{
	if (shared == NULL)
		return;
	add_wake(queue_rebuild_key(), 0);
	pending.control = true;
}

/*
 * Has the workers look at every lane of the database, after its stores or projections have
 * changed.
 */
void
wake_database(void)
{
	pending.sweep = pending.control = shared != NULL;
	pending.any |= pending.sweep;
}

/* Has the workers look for new and removed tenants soon. */
void
wake_upkeep(void)
{
	pending.upkeep = shared != NULL;
	pending.any |= pending.upkeep;
}

/*
 * Wakes whatever a prepared transaction that has just ended may have held up.
 *
 * We do not know what it did.  If it appended, a mark is waiting for it, so all of those
 * are woken.  If it created a store or projection, only a sweep finds that; so there is
 * one in any database where a control function has ever been prepared.
 */
void
wake_after_prepared(void)
{
	Database *database;

	LWLockAcquire(&shared->lock, LW_SHARED);
	database = shared_find_database(MyDatabaseId);
	pending.sweep = database != NULL && database->prepared_control;
	LWLockRelease(&shared->lock);
	pending.hasten_marks = pending.any = true;
}

/* Has the launcher read pg_database again. */
void
wake_launcher(void)
{
	pending.scan = pending.any = true;
}

/* Sends a database's workers away until this transaction ends, however it does. */
void
wake_block_database(Oid oid)
{
	if (!OidIsValid(pending.blocked) && pool_block_database(oid))
	{
		pending.blocked = oid;
		pending.any = true;
	}
	if (pending.blocked == oid)
		pool_await_workers(oid);
}

/* Wakes a lane's mark now rather than at the end of the transaction, for a caller that waits. */
void
wake_mark_now(const Lane *lane)
{
	if (shared != NULL && lane->problem == NULL)
		queue_wake(queue_mark_key(lane->relid), WAKE_WRITTEN | WAKE_FORCE);
}
