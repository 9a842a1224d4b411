/*
 * scan.c
 *		A lane's rows in seq_id order, straight from the index.
 *
 * Where a lane has several leaves, their scans are merged under one snapshot.
 * Callers check rights; see store_check_readable().
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "catalog/pg_am_d.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "store/scan.h"

/* Zero if there is none.  Types are checked on each open: a wrong one would crash the server. */
static AttrNumber
find_column(Relation leaf, const char *name, Oid type, bool required)
{
	TupleDesc desc = RelationGetDescr(leaf);

	for (int i = 0; i < desc->natts && name != NULL; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, i);

		if (strcmp(NameStr(column->attname), name) != 0)
			continue;
		if (event_column_fits(column->atttypid, type) && !column->attgenerated)
			return column->attnum;
		required = true;
	}
	if (required && name != NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("table \"%s\" has no column %s of type %s", RelationGetRelationName(leaf),
					   name, format_type_be(type)));
	return InvalidAttrNumber;
}

/* A btree that gives the leaf's rows in seq_id order; the primary key if it does. */
static Relation
open_index(Relation leaf, AttrNumber seq_id)
{
	List *indexes = RelationGetIndexList(leaf);
	ListCell *cell;

	if (OidIsValid(leaf->rd_pkindex))
		indexes = lcons_oid(leaf->rd_pkindex, indexes);
	foreach(cell, indexes)
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		if (index->rd_rel->relam == BTREE_AM_OID && index->rd_index->indisvalid &&
			index->rd_index->indkey.values[0] == seq_id && index->rd_indoption[0] == 0 &&
			RelationGetIndexPredicate(index) == NIL)
			return index;
		index_close(index, AccessShareLock);
	}
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("table \"%s\" has no index that begins with seq_id", RelationGetRelationName(leaf)));
}

/* The leaf is locked.  A migration may have dropped an optional column since the map was made. */
static void
open_leaf(LaneScan *scan, LeafScan *leaf, Oid relid)
{
	const Store *store = scan->lane->store;

	leaf->heap = table_open(relid, NoLock);
	for (int field = 0; field < EVENT_NFIELDS; field++)
		leaf->columns[field] =
			find_column(leaf->heap, store->columns.fields[field], store_column_type(store, field),
						field < EVENT_FIRST_OPTIONAL || field == EVENT_STREAM_KEY);
	leaf->is_skipped = find_column(leaf->heap, store->columns.is_skipped, BOOLOID, false);
	leaf->is_archived = find_column(leaf->heap, store->columns.is_archived, BOOLOID, false);

	leaf->index = open_index(leaf->heap, leaf->columns[EVENT_SEQ_ID]);
	leaf->slot = table_slot_create(leaf->heap, NULL);
	leaf->scan = compat_index_beginscan(leaf->heap, leaf->index, scan->snapshot, 2);
}

/* Without a snapshot it takes one, which follows whatever the caller has learnt of the mark. */
LaneScan *
scan_open(const Lane *lane, ScanDirection direction, Snapshot snapshot)
{
	List *leaves = lane_lock_leaves(lane);
	int nleaves = list_length(leaves);
	LaneScan *scan = palloc0(offsetof(LaneScan, leaves) + nleaves * sizeof(LeafScan));

	if (nleaves == 0 && !SearchSysCacheExists1(RELOID, ObjectIdGetDatum(lane->relid)) &&
		OidIsValid(lane->relid))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("a table of store \"%s\" has been dropped", lane->store->name));
	scan->lane = lane;
	scan->direction = direction;
	scan->nleaves = nleaves;
	scan->snapshot = RegisterSnapshot(snapshot != InvalidSnapshot ? snapshot : GetLatestSnapshot());
	for (int i = 0; i < nleaves; i++)
		open_leaf(scan, &scan->leaves[i], list_nth_oid(leaves, i));
	list_free(leaves);
	return scan;
}

void
scan_close(LaneScan *scan)
{
	for (int i = 0; i < scan->nleaves; i++)
	{
		LeafScan *leaf = &scan->leaves[i];

		index_endscan(leaf->scan);
		ExecDropSingleTupleTableSlot(leaf->slot);
		index_close(leaf->index, AccessShareLock);
		table_close(leaf->heap, AccessShareLock);
	}
	UnregisterSnapshot(scan->snapshot);
	pfree(scan);
}

bool
scan_text_equals(Datum value, const char *string)
{
	text *detoasted = DatumGetTextPP(value);
	size_t length = VARSIZE_ANY_EXHDR(detoasted);

	return strlen(string) == length && memcmp(VARDATA_ANY(detoasted), string, length) == 0;
}

/* A leaf can hold other tenants' rows, even under the same numbers. */
static void
advance_leaf(LaneScan *scan, LeafScan *leaf)
{
	const char *tenant = scan->lane->tenant;
	bool isnull;

	while ((leaf->has_row = index_getnext_slot(leaf->scan, scan->direction, leaf->slot)))
	{
		Datum value = tenant != NULL ? scan_value(leaf, EVENT_TENANT_ID, &isnull) : 0;

		CHECK_FOR_INTERRUPTS();
		if (tenant == NULL || (!isnull && scan_text_equals(value, tenant)))
		{
			leaf->seq_id = DatumGetInt64(scan_value(leaf, EVENT_SEQ_ID, &isnull));
			return;
		}
	}
}

/* Stands on the leaf whose row comes next. */
static void
choose_row(LaneScan *scan)
{
	bool forward = ScanDirectionIsForward(scan->direction);

	scan->row = NULL;
	for (int i = 0; i < scan->nleaves; i++)
	{
		LeafScan *leaf = &scan->leaves[i];

		if (leaf->has_row && (scan->row == NULL || (leaf->seq_id < scan->row->seq_id) == forward))
			scan->row = leaf;
	}
}

/* Stands on the first row with after < seq_id <= upto. */
void
scan_seek(LaneScan *scan, int64 after, int64 upto)
{
	ScanKeyData keys[2];

	ScanKeyInit(&keys[0], 1, BTGreaterStrategyNumber, F_INT8GT, Int64GetDatum(after));
	ScanKeyInit(&keys[1], 1, BTLessEqualStrategyNumber, F_INT8LE, Int64GetDatum(upto));
	for (int i = 0; i < scan->nleaves; i++)
	{
		index_rescan(scan->leaves[i].scan, keys, 2, NULL, 0);
		advance_leaf(scan, &scan->leaves[i]);
	}
	choose_row(scan);
}

void
scan_advance(LaneScan *scan)
{
	advance_leaf(scan, scan->row);
	choose_row(scan);
}

/* The highest committed number up to a bound, or 0.  The id is optional. */
int64
scan_last_event(const Lane *lane, int64 upto, pg_uuid_t *id)
{
	LaneScan *scan = scan_open(lane, BackwardScanDirection, InvalidSnapshot);
	int64 seq_id = 0;

	if (id != NULL)
		memset(id, 0, sizeof(pg_uuid_t));
	scan_seek(scan, 0, upto);
	if (scan->row != NULL)
	{
		bool isnull;
		Datum value = scan_value(scan->row, EVENT_ID, &isnull);

		seq_id = scan->row->seq_id;
		if (id != NULL && !isnull)
			*id = *DatumGetUUIDP(value);
	}
	scan_close(scan);
	return seq_id;
}

/*
 * The lowest number of an event at or after a time, or 0.  Timestamps do not
 * follow seq_id and have no index, so this reads from the beginning.
 */
int64
scan_first_at_time(const Lane *lane, TimestampTz time, int64 upto)
{
	LaneScan *scan = scan_open(lane, ForwardScanDirection, InvalidSnapshot);
	int64 seq_id = 0;

	for (scan_seek(scan, 0, upto); scan->row != NULL; scan_advance(scan))
	{
		bool isnull;
		Datum value = scan_value(scan->row, EVENT_TIMESTAMP, &isnull);

		if (!isnull && DatumGetTimestampTz(value) >= time)
		{
			seq_id = scan->row->seq_id;
			break;
		}
	}
	scan_close(scan);
	return seq_id;
}

/* Those of the ranges that hold a row. */
List *
scan_filled_ranges(const Lane *lane, List *ranges, Snapshot snapshot)
{
	List *filled = NIL;
	LaneScan *scan;

	if (ranges == NIL)
		return NIL;

	scan = scan_open(lane, ForwardScanDirection, snapshot);
	foreach_ptr(SeqRange, range, ranges)
	{
		scan_seek(scan, range->first - 1, range->last);
		if (scan->row != NULL)
			filled = lappend(filled, range);
	}
	scan_close(scan);
	return filled;
}
