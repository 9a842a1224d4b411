/*
 * kept.c
 *		The rows that a replica's publisher has deleted, and that a shard still needs.
 *
 * A replicated delete cannot be refused, and to wait would stop replication, for good if
 * the same transaction has inserted the row.  So such a row stays, with a note in
 * replica_kept, and a later refresh of the mark deletes it.  A TRUNCATE cannot be skipped
 * for single rows: they are set aside before it, and put back afterwards.
 *
 * A note names its row by the leaf, the publisher's number and a hash of the key, since
 * the local number can change.  Whoever deletes a row deletes its note.
 */
#include "postgres.h"

#include "access/heaptoast.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/tuplestore.h"

#include "base/relations.h"
#include "catalog/cache.h"
#include "catalog/tables.h"
#include "intake/kept.h"
#include "intake/needs.h"
#include "replica/arrival.h"
#include "replica/leaf.h"
#include "store/source.h"

/* The most rows that one refresh deletes, so that new events do not wait for long. */
#define PURGE_PORTION 2000

#define LEAF_KEY(store, relid) value_text((store)->name), value_of(REGCLASSOID, relid)
#define NOTE_KEY(store, leaf, row)                                                                 \
	LEAF_KEY(store, RelationGetRelid(leaf)),                                                       \
		value_int8(leaf_read_number(leaf, row, (store)->published_number)),                        \
		value_int8(leaf_hash_key(leaf, row))

/* The rows of a leaf that are to outlast its TRUNCATE. */
typedef struct SetAside
{
	Store *store;
	Oid leaf;
	int64 highest; /* of their local numbers */
	Tuplestorestate *rows;
} SetAside;

/* In TopTransactionContext, from the triggers before a TRUNCATE until the first one after it. */
static List *set_aside = NIL;

RemovalHook kept_removal_hook = NULL;

/* Shows the guard a row that is about to go, or to make way for another with its number. */
void
kept_note_removal(Relation leaf, TupleTableSlot *row)
{
	if (kept_removal_hook != NULL)
		kept_removal_hook(leaf, row);
}

/*
 * The replica whose table this is, or NULL.  If it cannot be served just now, that is NULL
 * too, unless rows would be lost for it: then replication stops with the reason.
 */
static Store *
find_store(Oid root, bool must_know)
{
	char *other_version;
	Catalog *catalog = must_know ? cache_get() : cache_try_get(&other_version);

	if (catalog == NULL)
		return NULL;
	foreach_ptr(Store, store, catalog->stores)
	{
		if (!store->replica || store->events.relid != root)
			continue;
		if (must_know)
			source_check_usable(store);
		return store->problem == NULL ? store : NULL;
	}
	return NULL;
}

/* NULL if the row's tenant is not served. */
static Lane *
find_lane(Store *store, Relation leaf, TupleTableSlot *row)
{
	Value tenant = leaf_read_column(
		leaf, row, store_is_partitioned(store) ? store->published_tenant : NULL, TEXTOID);

	return lane_find(store, tenant.isnull ? NULL : TextDatumGetCString(tenant.datum));
}

static bool
is_written_by_us(HeapTuple tuple)
{
	return TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(tuple->t_data));
}

/* Decides on a row that the publisher has deleted, and writes its note if it has to stay. */
static bool
keep_if_needed(Store *store, Relation leaf, TupleTableSlot *row)
{
	const char *const *columns = store->columns.fields;
	int64 seq_id = leaf_read_number(leaf, row, ARRIVAL_COLUMN);
	Lane *lane = find_lane(store, leaf, row);

	if (lane == NULL || !needs_row(lane, seq_id) ||
		leaf_read_number(leaf, row, store->published_number) <= 0)
	{
		kept_note_removal(leaf, row);
		return false;
	}
	tables_put(TABLE_REPLICA_KEPT, 4, VALUES(NOTE_KEY(store, leaf, row)));
	if (store->streams.relid != store->events.relid && lane->problem == NULL &&
		!is_written_by_us(ExecFetchSlotHeapTuple(row, false, NULL)))
		needs_note_stream(lane, seq_id,
						  leaf_read_column(leaf, row, columns[EVENT_STREAM_KEY],
										   store_column_type(store, EVENT_STREAM_KEY)),
						  leaf_read_column(leaf, row, columns[EVENT_TENANT_ID], TEXTOID));
	return true;
}

/* For a replicated delete.  True if the row has to stay for now. */
bool
kept_keep(Oid root, Relation leaf, TupleTableSlot *row)
{
	Store *store = find_store(root, true);

	return store != NULL && keep_if_needed(store, leaf, row);
}

/*
 * May a row that arrives with this one's number take its place?  So it may if this
 * transaction has deleted it, and during an initial copy, when no shard will read it soon.
 */
bool
kept_gives_way(Oid root, Relation leaf, TupleTableSlot *row)
{
	Store *store = find_store(root, false);
	SqlResult note = {0};
	Lane *lane;

	if (store != NULL)
		note = tables_select(TABLE_REPLICA_KEPT, VALUES(NOTE_KEY(store, leaf, row)));
	if (note.count == 0)
		return false;
	if (is_written_by_us(note.tuples[0]))
		return true;
	lane = find_lane(store, leaf, row);
	return lane != NULL && lane->problem == NULL && arrival_state(lane) != ARRIVAL_ORDERED;
}

/* Deletes the note of a locked row that is about to go, or that the publisher has again.  False if it has none. */
bool
kept_release(Oid root, Relation leaf, TupleTableSlot *row)
{
	Store *store = find_store(root, false);

	return store != NULL &&
		   tables_delete(TABLE_REPLICA_KEPT, VALUES(NOTE_KEY(store, leaf, row))) > 0;
}

static void
forget_set_aside(void *arg)
{
	set_aside = NIL;
}

/* Starts the list of a leaf's rows.  NULL if another trigger of this TRUNCATE has made it. */
static SetAside *
begin_set_aside(Store *store, Oid relid)
{
	MemoryContextCallback *callback;
	MemoryContext caller;
	SetAside *entry;

	foreach_ptr(SetAside, other, set_aside)
		if (other->leaf == relid)
			return NULL;
	caller = MemoryContextSwitchTo(TopTransactionContext);
	callback = palloc0(sizeof(MemoryContextCallback));
	callback->func = forget_set_aside;
	MemoryContextRegisterResetCallback(TopTransactionContext, callback);
	entry = palloc(sizeof(SetAside));
	*entry = (SetAside){store, relid, 0, tuplestore_begin_heap(false, false, work_mem)};
	set_aside = lappend(set_aside, entry);
	MemoryContextSwitchTo(caller);
	return entry;
}

/* Copies the leaf's rows that are still needed, with their toasted values. */
static void
fill_set_aside(SetAside *entry)
{
	Relation leaf = table_open(entry->leaf, AccessShareLock);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(leaf, snapshot, 0, NULL);
	TupleTableSlot *row = table_slot_create(leaf, NULL);
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "keeping a row", ALLOCSET_DEFAULT_SIZES);

	PushActiveSnapshot(snapshot);
	while (table_scan_getnextslot(scan, ForwardScanDirection, row))
	{
		MemoryContext caller = MemoryContextSwitchTo(context);

		CHECK_FOR_INTERRUPTS();
		if (keep_if_needed(entry->store, leaf, row))
		{
			tuplestore_puttuple(
				entry->rows,
				toast_flatten_tuple(ExecFetchSlotHeapTuple(row, false, NULL), leaf->rd_att));
			entry->highest = Max(entry->highest, leaf_read_number(leaf, row, ARRIVAL_COLUMN));
		}
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}
	PopActiveSnapshot();
	MemoryContextDelete(context);
	ExecDropSingleTupleTableSlot(row);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(leaf, NoLock);
}

/* For a TRUNCATE of the store's table or of a part.  Only replication's keeps rows. */
void
kept_before_truncate(Oid root, Oid relid, bool is_replicated)
{
	Store *store = find_store(root, is_replicated);
	ListCell *cell;

	if (store == NULL)
		return;
	foreach(cell, relations_list_leaves(relid))
	{
		SetAside *entry = is_replicated ? begin_set_aside(store, lfirst_oid(cell)) : NULL;

		if (entry != NULL || !is_replicated)
			(void) tables_delete(TABLE_REPLICA_KEPT, VALUES(LEAF_KEY(store, lfirst_oid(cell))));
		if (entry != NULL)
			fill_set_aside(entry);
	}
}

static void
put_back(const SetAside *entry)
{
	Relation leaf = table_open(entry->leaf, RowExclusiveLock);
	TupleTableSlot *row = MakeSingleTupleTableSlot(leaf->rd_att, &TTSOpsMinimalTuple);

	while (tuplestore_gettupleslot(entry->rows, true, false, row))
	{
		CHECK_FOR_INTERRUPTS();
		leaf_insert(leaf, row);
	}
	ExecDropSingleTupleTableSlot(row);
	table_close(leaf, NoLock);
}

/*
 * Puts back what was set aside.  RESTART IDENTITY restarts the local numbers too, which is a
 * reset of the store: its shards stop, and the old rows have no place among the new ones.
 */
void
kept_after_truncate(void)
{
	List *entries = set_aside;

	set_aside = NIL;
	foreach_ptr(SetAside, entry, entries)
	{
		SequenceState sequence;

		if (sequence_read(entry->store->sequence, &sequence) && sequence.value >= entry->highest)
			put_back(entry);
		else
			(void) tables_delete(TABLE_REPLICA_KEPT, VALUES(LEAF_KEY(entry->store, entry->leaf)));
		tuplestore_end(entry->rows);
	}
}

/* Stands on the row of the scan's note.  False if there is none. */
static bool
find_noted_row(LeafSearch *search, TableScan *notes)
{
	int64 key_hash;

	leaf_seek(search, sql_int8(&notes->row));
	key_hash = sql_int8(&notes->row);
	while (leaf_next(search))
	{
		if (leaf_hash_key(search->leaf, search->row) == key_hash)
			return true;
	}
	return false;
}

/* Deletes a row with its note, unless the publisher has taken its delete back meanwhile. */
static void
delete_noted_row(const Store *store, LeafSearch *search, TableScan *notes)
{
	bool is_there;

	/* By this lock a refresh of another lane knows that its transaction has written events. */
	LockRelationOid(store->events.relid, RowExclusiveLock);
	is_there = leaf_lock_row(search->leaf, search->row);
	if (tables_remove(TABLE_REPLICA_KEPT, tables_place(&notes->row), true) && is_there)
	{
		kept_note_removal(search->leaf, search->row);
		leaf_delete(search->leaf, search->row);
	}
}

/*
 * Deletes up to *room of a leaf's kept rows: those that the lane no longer needs or, without
 * a lane, any.  Notes come in the publisher's order, so it stops at the first unread row.
 */
static PurgeOutcome
purge_leaf(const Store *store, const Lane *lane, Oid relid, int *room)
{
	TableScan *notes = tables_scan(TABLE_REPLICA_KEPT, VALUES(LEAF_KEY(store, relid)), 0);
	Relation leaf = table_open(relid, AccessShareLock);
	LeafSearch *search = leaf_open_search(leaf, store->published_number, SnapshotSelf);
	PurgeOutcome outcome = PURGE_DONE;

	while (*room > 0 && tables_next(notes))
	{
		int64 seq_id;

		if (!find_noted_row(search, notes))
		{
			(void) tables_remove(TABLE_REPLICA_KEPT, tables_place(&notes->row), false);
			continue;
		}
		if (lane != NULL && find_lane(lane->store, leaf, search->row) != lane)
			continue;
		seq_id = leaf_read_number(leaf, search->row, ARRIVAL_COLUMN);
		if (lane == NULL || !needs_row(lane, seq_id))
		{
			delete_noted_row(store, search, notes);
			(*room)--;
			continue;
		}
		outcome = PURGE_WAITING;
		if (needs_all_from(lane, seq_id))
			break;
	}
	leaf_close_search(search);
	table_close(leaf, NoLock);
	tables_end(notes);
	return *room == 0 ? PURGE_MORE : outcome;
}

/* Deletes some of the lane's kept rows that no shard needs any more.  Its leaves are locked. */
PurgeOutcome
kept_purge(const Lane *lane)
{
	PurgeOutcome outcome = PURGE_DONE;
	int room = PURGE_PORTION;
	ListCell *cell;

	if (!tables_has(TABLE_REPLICA_KEPT, VALUES(value_text(lane->store->name))))
		return outcome;
	foreach(cell, relations_list_leaves(lane->relid))
	{
		PurgeOutcome of_leaf = purge_leaf(lane->store, lane, lfirst_oid(cell), &room);

		outcome = Max(outcome, of_leaf);
	}
	return outcome;
}

/* For a store that is being detached. */
void
kept_purge_all(const Store *store)
{
	ListCell *cell;

	if (store->problem == NULL && tables_has(TABLE_REPLICA_KEPT, VALUES(value_text(store->name))))
	{
		foreach(cell, relations_list_leaves(store->events.relid))
			(void) purge_leaf(store, NULL, lfirst_oid(cell), &(int){INT_MAX});
	}
	(void) tables_delete(TABLE_REPLICA_KEPT, VALUES(value_text(store->name)));
}

int64
kept_count(const Store *store)
{
	int64 count = 0;
	ListCell *cell;

	if (!tables_has(TABLE_REPLICA_KEPT, VALUES(value_text(store->name))))
		return 0;
	foreach(cell, relations_list_leaves(store->events.relid))
	{
		TableScan *notes =
			tables_scan(TABLE_REPLICA_KEPT, VALUES(LEAF_KEY(store, lfirst_oid(cell))), 0);

		while (tables_next(notes))
		{
			CHECK_FOR_INTERRUPTS();
			count++;
		}
		tables_end(notes);
	}
	return count;
}
