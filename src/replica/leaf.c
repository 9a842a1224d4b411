/*
 * leaf.c
 *		Finding and changing single rows of a replica's table, past the executor's hooks.
 *
 * These changes complete what replication has begun, so they are made with the
 * routines that it uses.  Indexes and constraints can run code, which therefore
 * runs as the leaf's owner.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "replica/arrival.h"
#include "replica/leaf.h"

/* The snapshot may be SnapshotSelf or SnapshotAny. */
LeafSearch *
leaf_open_search(Relation leaf, const char *column, Snapshot snapshot)
{
	LeafSearch *search = palloc(sizeof(LeafSearch));

	search->leaf = leaf;
	search->row = table_slot_create(leaf, NULL);
	search->numbers = scan_find_numbers(leaf, column);
	search->index = scan_open_index(leaf, search->numbers);
	search->scan = compat_index_beginscan(leaf, search->index, snapshot, 2);
	return search;
}

/* Makes leaf_next() give the rows that have this number, which is above 0. */
void
leaf_seek(LeafSearch *search, int64 number)
{
	Assert(number > 0);
	scan_seek_index(search->scan, search->numbers, number - 1, number);
}

bool
leaf_next(LeafSearch *search)
{
	CHECK_FOR_INTERRUPTS();
	return index_getnext_slot(search->scan, ForwardScanDirection, search->row);
}

void
leaf_close_search(LeafSearch *search)
{
	index_endscan(search->scan);
	index_close(search->index, AccessShareLock);
	ExecDropSingleTupleTableSlot(search->row);
	pfree(search);
}

/* NULL too if the name is, or the leaf has no such column of this type. */
Value
leaf_read_column(Relation leaf, TupleTableSlot *row, const char *name, Oid type)
{
	AttrNumber column = name != NULL ? get_attnum(RelationGetRelid(leaf), name) : InvalidAttrNumber;
	Value value = value_null(type);

	if (column > 0 && event_column_fits(TupleDescAttr(leaf->rd_att, column - 1)->atttypid, type))
		value.datum = slot_getattr(row, column, &value.isnull);
	return value;
}

/* Zero for NULL. */
int64
leaf_read_number(Relation leaf, TupleTableSlot *row, const char *column)
{
	return scan_read_number(row, scan_find_numbers(leaf, column));
}

/* Hashes the key by which replication finds the row. */
int64
leaf_hash_key(Relation leaf, TupleTableSlot *row)
{
	Bitmapset *key = RelationGetIndexAttrBitmap(leaf, INDEX_ATTR_BITMAP_PRIMARY_KEY);
	uint64 hash = 0;

	if (bms_is_empty(key))
		key = RelationGetIndexAttrBitmap(leaf, INDEX_ATTR_BITMAP_IDENTITY_KEY);
	for (int member = -1; (member = bms_next_member(key, member)) >= 0;)
	{
		int number = member + FirstLowInvalidHeapAttributeNumber;
		Form_pg_attribute column = TupleDescAttr(leaf->rd_att, number - 1);
		bool isnull;
		Datum value = slot_getattr(row, number, &isnull);

		if (!isnull)
			hash = hash_combine64(hash, datum_image_hash(value, column->attbyval, column->attlen));
	}
	return (int64) hash;
}

/* Do the rows agree in all but their local numbers?  Generated columns follow from the others. */
bool
leaf_rows_are_equal(Relation leaf, TupleTableSlot *a, TupleTableSlot *b)
{
	slot_getallattrs(a);
	slot_getallattrs(b);
	for (int i = 0; i < leaf->rd_att->natts; i++)
	{
		Form_pg_attribute column = TupleDescAttr(leaf->rd_att, i);

		if (column->attisdropped || column->attgenerated ||
			strcmp(NameStr(column->attname), ARRIVAL_COLUMN) == 0)
			continue;
		if (a->tts_isnull[i] != b->tts_isnull[i] ||
			(!a->tts_isnull[i] &&
			 !datum_image_eq(a->tts_values[i], b->tts_values[i], column->attbyval, column->attlen)))
			return false;
	}
	return true;
}

/* Locks the row, and puts its newest version into the slot.  False if it has been deleted. */
bool
leaf_lock_row(Relation leaf, TupleTableSlot *row)
{
	ItemPointerData place = row->tts_tid;
	TM_FailureData failure;

	LockRelationOid(RelationGetRelid(leaf), RowExclusiveLock);
	CommandCounterIncrement();
	return table_tuple_lock(leaf, &place, SnapshotAny, row, GetCurrentCommandId(true),
							LockTupleExclusive, LockWaitBlock, TUPLE_LOCK_FLAG_FIND_LAST_VERSION,
							&failure) == TM_Ok;
}

/* Writes a row with its index entries, in the place of "old" unless that is NULL. */
static void
write_row(Relation leaf, TupleTableSlot *old, TupleTableSlot *row)
{
	EState *state = CreateExecutorState();
	MemoryContext caller = MemoryContextSwitchTo(state->es_query_cxt);
	ResultRelInfo *target = makeNode(ResultRelInfo);
	RoleScope scope;

	role_enter(&scope, leaf->rd_rel->relowner);
	PushActiveSnapshot(GetLatestSnapshot());
	state->es_snapshot = GetActiveSnapshot();
	InitResultRelInfo(target, leaf, 0, NULL, 0);
	target->ri_TrigDesc = NULL;
	ExecOpenIndices(target, false);
	if (old != NULL)
		ExecSimpleRelationUpdate(target, state, NULL, old, row);
	else
		ExecSimpleRelationInsert(target, state, row);
	ExecCloseIndices(target);
	PopActiveSnapshot();
	role_leave(&scope);

	MemoryContextSwitchTo(caller);
	ExecResetTupleTable(state->es_tupleTable, false);
	FreeExecutorState(state);
}

/* The row keeps the local number that it has. */
void
leaf_insert(Relation leaf, TupleTableSlot *row)
{
	TupleTableSlot *copy = table_slot_create(leaf, NULL);

	write_row(leaf, NULL, ExecCopySlot(copy, row));
	ExecDropSingleTupleTableSlot(copy);
}

/* Gives the row another local number. */
void
leaf_renumber(Relation leaf, TupleTableSlot *row, int64 seq_id)
{
	TupleTableSlot *changed = table_slot_create(leaf, NULL);
	int column = scan_find_numbers(leaf, ARRIVAL_COLUMN).column - 1;

	slot_getallattrs(row);
	memcpy(changed->tts_values, row->tts_values, leaf->rd_att->natts * sizeof(Datum));
	memcpy(changed->tts_isnull, row->tts_isnull, leaf->rd_att->natts * sizeof(bool));
	changed->tts_values[column] = Int64GetDatum(seq_id);
	write_row(leaf, row, ExecStoreVirtualTuple(changed));
	ExecDropSingleTupleTableSlot(changed);
}

void
leaf_delete(Relation leaf, TupleTableSlot *row)
{
	ItemPointerData place = row->tts_tid;

	PushActiveSnapshot(GetLatestSnapshot());
	simple_table_tuple_delete(leaf, &place, GetActiveSnapshot());
	PopActiveSnapshot();
}
