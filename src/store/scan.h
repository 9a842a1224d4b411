/*
 * scan.h
 *		A lane's rows in seq_id order, straight from the index.
 */
#ifndef PD_SCAN_H
#define PD_SCAN_H

#include "access/genam.h"
#include "executor/tuptable.h"
#include "utils/uuid.h"

#include "store/lane.h"
#include "store/mapper.h"

/* A leaf's column of event numbers, which may be of any integer type. */
typedef struct NumberColumn
{
	AttrNumber column;
	Oid type;
} NumberColumn;

/* One leaf, standing on its next row. */
typedef struct LeafScan
{
	Relation heap;
	Relation index;
	IndexScanDesc scan;
	TupleTableSlot *slot;
	bool has_row;
	int64 seq_id;
	NumberColumn numbers;
	Buffer visibility_map; /* see scan_want_only_numbers() */

	/* The row's values: those of the slot or, for a mapped table, those worked out from it. */
	const Datum *values;
	const bool *nulls;
	MappedRow *mapped;

	/* Column numbers differ between leaves; zero if there is no such column. */
	AttrNumber columns[EVENT_NFIELDS];
	AttrNumber is_skipped;
	AttrNumber is_archived;
	AttrNumber stream_type;
} LeafScan;

typedef struct LaneScan
{
	const Lane *lane;
	Snapshot snapshot;
	ScanDirection direction;
	Mapper *mapper; /* NULL unless the store has a map */
	int64 upto;		/* of the last seek */
	int64 cost;		/* of the scan so far, in rows that were read one by one */
	int nleaves;
	LeafScan *row; /* the leaf that has the current row; NULL at the end */
	LeafScan leaves[FLEXIBLE_ARRAY_MEMBER];
} LaneScan;

extern LaneScan *scan_open(const Lane *lane, ScanDirection direction, Snapshot snapshot);
extern void scan_keep_leaves(LaneScan *scan, List *relids);
extern void scan_want_only_numbers(LaneScan *scan);
extern void scan_seek(LaneScan *scan, int64 after, int64 upto);
extern void scan_advance(LaneScan *scan);
extern int64 scan_pass_run(LaneScan *scan, int64 step, int64 most, int64 upto);
extern void scan_close(LaneScan *scan);

extern int64 scan_first_event(const Lane *lane);
extern int64 scan_last_event(const Lane *lane, int64 upto, pg_uuid_t *id);
extern int64 scan_first_at_time(const Lane *lane, TimestampTz time, int64 upto);
extern List *scan_filled_ranges(const Lane *lane, List *ranges, Snapshot snapshot);
extern bool scan_has_unnumbered(const Lane *lane);
extern bool scan_has_below_one(const Lane *lane);
extern bool scan_text_equals(Datum value, const char *string);

/* For a look into one leaf. */
extern NumberColumn scan_find_numbers(Relation leaf, const char *name);
extern Relation scan_open_index(Relation leaf, NumberColumn numbers);
extern void scan_seek_index(IndexScanDesc scan, NumberColumn numbers, int64 after, int64 upto);

static inline bool
scan_is_number_type(Oid type)
{
	return type == INT8OID || type == INT4OID || type == INT2OID;
}

/* Zero for NULL. */
static inline int64
scan_read_number(TupleTableSlot *slot, NumberColumn numbers)
{
	bool isnull;
	Datum value = slot_getattr(slot, numbers.column, &isnull);

	if (isnull)
		return 0;
	if (numbers.type == INT8OID)
		return DatumGetInt64(value);
	return numbers.type == INT4OID ? DatumGetInt32(value) : DatumGetInt16(value);
}

/* These two need the row deformed, and take 0 for a column that the leaf lacks. */
static inline bool
scan_has_value(const LeafScan *row, AttrNumber column)
{
	return column != InvalidAttrNumber && !row->nulls[column - 1];
}

static inline Datum
scan_get_value(const LeafScan *row, AttrNumber column)
{
	return row->values[column - 1];
}

#endif
