/*
 * scan.c
 *		A lane's rows in seq_id order, straight from the index.
 *
 * Where a lane has several leaves, their scans are merged under one snapshot.
 * Callers check rights; see store_check_readable().
 */
#include "postgres.h"

#include "access/itup.h"
#include "access/nbtree.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/visibilitymap.h"
#include "catalog/partition.h"
#include "catalog/pg_am_d.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/names.h"
#include "store/scan.h"

/* A run of so many numbers is likely to go on, and to repay the seek that follows leap(). */
#define LONG_RUN 256

/* Reading a page of the index costs about as much as going to so many rows one by one. */
#define PAGE_COST 16

/*
 * Returns a leaf's column by name, or zero if it is absent and not required.  Types are
 * checked on each open, since a wrong one would crash the server.
 */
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

/* Finds a leaf's column of event numbers.  Raises an error unless it has an integer type. */
NumberColumn
scan_find_numbers(Relation leaf, const char *name)
{
	NumberColumn numbers = {get_attnum(RelationGetRelid(leaf), name), InvalidOid};

	if (numbers.column > 0)
		numbers.type = getBaseType(TupleDescAttr(leaf->rd_att, numbers.column - 1)->atttypid);
	if (!scan_is_number_type(numbers.type))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("table \"%s\" has no column %s of type bigint",
					   RelationGetRelationName(leaf), name));
	return numbers;
}

/* A btree that gives the leaf's rows in the order of their numbers; the primary key if it does. */
Relation
scan_open_index(Relation leaf, NumberColumn numbers)
{
	List *indexes = RelationGetIndexList(leaf);
	Oid root = RelationGetRelid(leaf);
	const char *column;
	ListCell *cell;

	if (OidIsValid(leaf->rd_pkindex))
		indexes = lcons_oid(leaf->rd_pkindex, indexes);
	foreach(cell, indexes)
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		if (index->rd_rel->relam == BTREE_AM_OID && index->rd_index->indisvalid &&
			index->rd_index->indkey.values[0] == numbers.column && index->rd_indoption[0] == 0 &&
			RelationGetIndexPredicate(index) == NIL)
			return index;
		index_close(index, AccessShareLock);
	}

	column = get_attname(root, numbers.column, false);
	if (leaf->rd_rel->relispartition)
		root = llast_oid(get_partition_ancestors(root));
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("table \"%s\" has no index that begins with %s", RelationGetRelationName(leaf),
				   column),
			errhint("CREATE INDEX ON %s (%s);", names_of_relation(root), quote_identifier(column)));
}

/* Restarts a scan of such an index, on the rows with after < number <= upto. */
void
scan_seek_index(IndexScanDesc scan, NumberColumn numbers, int64 after, int64 upto)
{
	bool is_int4 = numbers.type == INT4OID;
	bool is_int8 = numbers.type == INT8OID;
	ScanKeyData keys[2];

	ScanKeyEntryInitialize(&keys[0], 0, 1, BTGreaterStrategyNumber, INT8OID, InvalidOid,
						   is_int8 ? F_INT8GT : (is_int4 ? F_INT48GT : F_INT28GT),
						   Int64GetDatum(after));
	ScanKeyEntryInitialize(&keys[1], 0, 1, BTLessEqualStrategyNumber, INT8OID, InvalidOid,
						   is_int8 ? F_INT8LE : (is_int4 ? F_INT48LE : F_INT28LE),
						   Int64GetDatum(upto));
	index_rescan(scan, keys, 2, NULL, 0);
}

/*
 * Finds the leaf's column for each field.  This is done on each open, since a migration
 * may have dropped an optional column after the store was described.
 */
static void
find_columns(const Store *store, LeafScan *leaf)
{
	for (int field = EVENT_ID; field < EVENT_NFIELDS; field++)
		leaf->columns[field] =
			find_column(leaf->heap, store->columns.fields[field], store_column_type(store, field),
						field < EVENT_FIRST_OPTIONAL || field == EVENT_STREAM_KEY);
	leaf->is_skipped = find_column(leaf->heap, store->columns.is_skipped, BOOLOID, false);
	leaf->is_archived = find_column(leaf->heap, store->columns.is_archived, BOOLOID, false);
	leaf->values = leaf->slot->tts_values;
	leaf->nulls = leaf->slot->tts_isnull;
}

/*
 * Sets up a mapped leaf so that its rows look like those of a table with a column for each
 * field.
 */
static void
map_columns(Mapper *mapper, LeafScan *leaf)
{
	for (int field = EVENT_ID; field < EVENT_NATTS; field++)
		leaf->columns[field] = (AttrNumber) (field + 1);
	leaf->columns[EVENT_STREAM_KEY] = leaf->columns[EVENT_STREAM_ID];
	leaf->is_archived = MAP_IS_ARCHIVED + 1;
	leaf->stream_type = MAP_STREAM_TYPE + 1;
	leaf->mapped = mapper_add_leaf(mapper, leaf->heap, leaf->slot);
	leaf->values = leaf->mapped->values;
	leaf->nulls = leaf->mapped->nulls;
}

/* Opens the index scan of one leaf, which the caller has locked. */
static void
open_leaf(LaneScan *scan, LeafScan *leaf, Oid relid)
{
	const Store *store = scan->lane->store;

	leaf->heap = table_open(relid, NoLock);
	leaf->numbers = scan_find_numbers(leaf->heap, store->columns.fields[EVENT_SEQ_ID]);
	leaf->slot = table_slot_create(leaf->heap, NULL);
	if (scan->mapper != NULL)
		map_columns(scan->mapper, leaf);
	else
		find_columns(store, leaf);
	leaf->index = scan_open_index(leaf->heap, leaf->numbers);
	leaf->scan = compat_index_beginscan(leaf->heap, leaf->index, scan->snapshot, 2);
}

/*
 * Locks a lane's leaves and opens a scan of them.  Without a snapshot it takes a new one,
 * which is therefore later than whatever the caller has learnt of the mark.
 */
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
	if (lane->store->map != NULL)
		scan->mapper = mapper_open(lane->store, scan->snapshot);
	for (int i = 0; i < nleaves; i++)
		open_leaf(scan, &scan->leaves[i], list_nth_oid(leaves, i));
	list_free(leaves);
	return scan;
}

static void
close_leaf(LeafScan *leaf)
{
	if (BufferIsValid(leaf->visibility_map))
		ReleaseBuffer(leaf->visibility_map);
	index_endscan(leaf->scan);
	ExecDropSingleTupleTableSlot(leaf->slot);
	index_close(leaf->index, AccessShareLock);
	table_close(leaf->heap, AccessShareLock);
}

/* Narrows a scan that has not begun to the leaves with these OIDs. */
void
scan_keep_leaves(LaneScan *scan, List *relids)
{
	for (int i = scan->nleaves - 1; i >= 0; i--)
	{
		if (list_member_oid(relids, RelationGetRelid(scan->leaves[i].heap)))
			continue;
		close_leaf(&scan->leaves[i]);
		scan->leaves[i] = scan->leaves[--scan->nleaves];
	}
}

void
scan_close(LaneScan *scan)
{
	if (scan->mapper != NULL)
		mapper_close(scan->mapper);
	for (int i = 0; i < scan->nleaves; i++)
		close_leaf(&scan->leaves[i]);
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

/* For a caller that reads only seq_id, before the first seek: makes it an index-only scan where that can be. */
void
scan_want_only_numbers(LaneScan *scan)
{
	for (int i = 0; i < scan->nleaves; i++)
		scan->leaves[i].scan->xs_want_itup = scan->lane->tenant == NULL;
}

/* The number in an entry of the leaf's index; zero for NULL. */
static inline int64
read_entry(const LeafScan *leaf, IndexTuple entry)
{
	bool isnull;
	Datum number = index_getattr(entry, 1, RelationGetDescr(leaf->index), &isnull);

	return leaf->numbers.type == INT8OID   ? DatumGetInt64(number)
		   : leaf->numbers.type == INT4OID ? DatumGetInt32(number)
										   : DatumGetInt16(number);
}

/* Advances such a scan.  The table is read only where the visibility map does not vouch for the row. */
static void
advance_in_index(LaneScan *scan, LeafScan *leaf)
{
	ItemPointer place;

	do
	{
		CHECK_FOR_INTERRUPTS();
		place = index_getnext_tid(leaf->scan, scan->direction);
	} while (place != NULL &&
			 !VM_ALL_VISIBLE(leaf->heap, ItemPointerGetBlockNumber(place), &leaf->visibility_map) &&
			 !index_fetch_heap(leaf->scan, leaf->slot));
	leaf->has_row = place != NULL;
	if (place != NULL)
		leaf->seq_id = read_entry(leaf, leaf->scan->xs_itup);
}

/*
 * Moves a leaf to its next row of the lane's tenant.  A leaf can hold other tenants' rows,
 * even under the same numbers.
 */
static void
advance_leaf(LaneScan *scan, LeafScan *leaf)
{
	const char *tenant = scan->lane->tenant;
	bool isnull;

	if (leaf->scan->xs_want_itup)
	{
		advance_in_index(scan, leaf);
		return;
	}
	while ((leaf->has_row = index_getnext_slot(leaf->scan, scan->direction, leaf->slot)))
	{
		Datum value =
			tenant != NULL ? slot_getattr(leaf->slot, leaf->columns[EVENT_TENANT_ID], &isnull) : 0;

		CHECK_FOR_INTERRUPTS();
		if (tenant == NULL || (!isnull && scan_text_equals(value, tenant)))
		{
			leaf->seq_id = scan_read_number(leaf->slot, leaf->numbers);
			return;
		}
	}
}

/* Makes the row that comes next, among those of all leaves, the scan's current one. */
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

/* Moves the scan to its first row with after < seq_id <= upto. */
void
scan_seek(LaneScan *scan, int64 after, int64 upto)
{
	scan->upto = upto;
	for (int i = 0; i < scan->nleaves; i++)
	{
		scan_seek_index(scan->leaves[i].scan, scan->leaves[i].numbers, after, upto);
		advance_leaf(scan, &scan->leaves[i]);
	}
	choose_row(scan);
}

void
scan_advance(LaneScan *scan)
{
	scan->cost++;
	advance_leaf(scan, scan->row);
	choose_row(scan);
}

/*
 * Raises the current row's number along the entries of a copy of an index page, as far as each
 * is one step above the last and has a visible row.  Returns whether the run may go on after them.
 */
static bool
follow_entries(LaneScan *scan, Page page, int64 step, int64 upto)
{
	LeafScan *leaf = scan->row;
	BTPageOpaque links = BTPageGetOpaque(page);
	OffsetNumber end = PageGetMaxOffsetNumber(page);
	BlockNumber vouched = InvalidBlockNumber;

	if (P_IGNORE(links) || !P_ISLEAF(links))
		return false;
	for (OffsetNumber offset = P_FIRSTDATAKEY(links); offset <= end; offset++)
	{
		IndexTuple entry = (IndexTuple) PageGetItem(page, PageGetItemId(page, offset));
		int64 number = read_entry(leaf, entry);
		ItemPointerData place = *BTreeTupleGetHeapTID(entry);
		BlockNumber block = ItemPointerGetBlockNumber(&place);
		bool in_chain = false;

		if (number <= leaf->seq_id)
			continue;
		if (number > upto || number - leaf->seq_id != step)
			return false;
		if (block == vouched || VM_ALL_VISIBLE(leaf->heap, block, &leaf->visibility_map))
			vouched = block;
		else if (table_index_fetch_tuple(leaf->scan->xs_heapfetch, &place, scan->snapshot,
										 leaf->slot, &in_chain, NULL))
			scan->cost++;
		else
			return false;
		leaf->seq_id = number;
	}
	return !P_RIGHTMOST(links);
}

/*
 * Does what many calls of scan_advance() would within an unbroken run, a page of the index at a
 * time, and returns the last number that it has passed.  It passes only numbers whose rows it has
 * seen, and leaves every doubt to the index scan, which goes on from there.
 *
 * As in an index-only scan, the pin on a page keeps vacuum from removing a dead row that it points
 * to, and the snapshot keeps the page to its right from being reused.
 */
static int64
leap(LaneScan *scan, int64 step, int64 upto)
{
	LeafScan *leaf = scan->row;
	BlockNumber block = ((BTScanOpaque) leaf->scan->opaque)->currPos.currPage;
	int64 last = leaf->seq_id;
	bool goes_on = true;
	PGAlignedBlock copy;

	for (int i = 0; i < scan->nleaves; i++)
	{
		if (&scan->leaves[i] != leaf && scan->leaves[i].has_row)
			upto = Min(upto, scan->leaves[i].seq_id - 1);
	}
	while (goes_on && leaf->seq_id < upto)
	{
		Buffer buffer = ReadBuffer(leaf->index, block);

		CHECK_FOR_INTERRUPTS();
		LockBuffer(buffer, BT_READ);
		_bt_checkpage(leaf->index, buffer);
		memcpy(copy.data, BufferGetPage(buffer), BLCKSZ);
		LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
		goes_on = follow_entries(scan, copy.data, step, upto);
		ReleaseBuffer(buffer);
		block = BTPageGetOpaque(copy.data)->btpo_next;
		scan->cost += PAGE_COST;
	}
	if (leaf->seq_id > last)
		scan_seek_index(leaf->scan, leaf->numbers, last = leaf->seq_id, scan->upto);
	scan_advance(scan);
	return last;
}

/*
 * Moves a forward scan past its row, and past those after it whose numbers rise by exactly "step".
 * Returns the last of these numbers, of which there are at most "most".  None is above "upto".
 */
int64
scan_pass_run(LaneScan *scan, int64 step, int64 most, int64 upto)
{
	int64 last = scan->row->seq_id;
	int64 seen = 0;

	upto = Min(upto, scan->upto);
	if ((upto - last) / step >= most)
		upto = last + (most - 1) * step;
	do
	{
		last = scan->row->seq_id;
		if (++seen % LONG_RUN == 0 && scan->row->scan->xs_want_itup)
			last = leap(scan, step, upto);
		else
			scan_advance(scan);
	} while (scan->row != NULL && scan->row->seq_id <= upto &&
			 (scan->row->seq_id - last == step || scan->row->seq_id == last));
	return last;
}

/* Makes these fields of the current row readable, as far as it has them. */
static void
read_fields(LaneScan *scan, uint32 fields, bool lenient)
{
	if (scan->mapper == NULL)
	{
		slot_getallattrs(scan->row->slot);
		return;
	}
	scan->mapper->lenient = lenient;
	if (mapper_begin_row(scan->row->mapped, scan->row->seq_id))
		mapper_fill(scan->row->mapped, fields);
}

/* What tells the current row from another with its number: its id, or else its time and stream. */
static void
identify_row(LaneScan *scan, pg_uuid_t *id)
{
	const LeafScan *row = scan->row;
	const AttrNumber *columns = row->columns;
	uint64 parts[2] = {0};

	read_fields(scan, FIELD(EVENT_ID) | FIELD(EVENT_TIMESTAMP) | FIELD(EVENT_STREAM_KEY), true);
	if (scan_has_value(row, columns[EVENT_ID]) && (row->mapped == NULL || !row->mapped->lacks_id))
	{
		*id = *DatumGetUUIDP(scan_get_value(row, columns[EVENT_ID]));
		return;
	}
	if (scan_has_value(row, columns[EVENT_TIMESTAMP]))
		parts[0] = DatumGetUInt64(scan_get_value(row, columns[EVENT_TIMESTAMP]));
	if (scan_has_value(row, columns[EVENT_STREAM_KEY]))
		parts[1] = names_hash(
			store_format_stream(scan->lane->store, scan_get_value(row, columns[EVENT_STREAM_KEY])),
			0);
	memcpy(id, parts, sizeof(pg_uuid_t));
}

/* The lowest committed number, or 0. */
int64
scan_first_event(const Lane *lane)
{
	LaneScan *scan = scan_open(lane, ForwardScanDirection, InvalidSnapshot);
	int64 seq_id;

	scan_seek(scan, 0, PG_INT64_MAX);
	seq_id = scan->row != NULL ? scan->row->seq_id : 0;
	scan_close(scan);
	return seq_id;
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
		seq_id = scan->row->seq_id;
	if (scan->row != NULL && id != NULL)
		identify_row(scan, id);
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

	map_require_field(lane->store, "timestamp");
	for (scan_seek(scan, 0, upto); scan->row != NULL; scan_advance(scan))
	{
		AttrNumber column = scan->row->columns[EVENT_TIMESTAMP];

		read_fields(scan, FIELD(EVENT_TIMESTAMP), false);
		if (scan_has_value(scan->row, column) &&
			DatumGetTimestampTz(scan_get_value(scan->row, column)) >= time)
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

/* Has the lane a row whose number is NULL? */
bool
scan_has_unnumbered(const Lane *lane)
{
	LaneScan *scan = scan_open(lane, ForwardScanDirection, InvalidSnapshot);
	ScanKeyData keys[2];
	bool found = false;

	/* The index scans take two keys. */
	ScanKeyEntryInitialize(&keys[0], SK_ISNULL | SK_SEARCHNULL, 1, InvalidStrategy, InvalidOid,
						   InvalidOid, InvalidOid, (Datum) 0);
	keys[1] = keys[0];
	for (int i = 0; i < scan->nleaves && !found; i++)
	{
		index_rescan(scan->leaves[i].scan, keys, 2, NULL, 0);
		advance_leaf(scan, &scan->leaves[i]);
		found = scan->leaves[i].has_row;
	}
	scan_close(scan);
	return found;
}

/* Has the lane a row numbered 0 or less?  Positions start at 0, so no shard would read it. */
bool
scan_has_below_one(const Lane *lane)
{
	return scan_filled_ranges(lane, list_make1(event_range(PG_INT64_MIN + 1, 0)),
							  InvalidSnapshot) != NIL;
}
