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

/* One leaf, standing on its next row. */
typedef struct LeafScan
{
	Relation heap;
	Relation index;
	IndexScanDesc scan;
	TupleTableSlot *slot;
	bool has_row;
	int64 seq_id;

	/* Column numbers differ between leaves; zero if there is no such column. */
	AttrNumber columns[EVENT_NFIELDS];
	AttrNumber is_skipped;
	AttrNumber is_archived;
} LeafScan;

typedef struct LaneScan
{
	const Lane *lane;
	Snapshot snapshot;
	ScanDirection direction;
	int nleaves;
	LeafScan *row; /* the leaf that has the current row; NULL at the end */
	LeafScan leaves[FLEXIBLE_ARRAY_MEMBER];
} LaneScan;

extern LaneScan *scan_open(const Lane *lane, ScanDirection direction, Snapshot snapshot);
extern void scan_seek(LaneScan *scan, int64 after, int64 upto);
extern void scan_advance(LaneScan *scan);
extern void scan_close(LaneScan *scan);

extern int64 scan_last_event(const Lane *lane, int64 upto, pg_uuid_t *id);
extern int64 scan_first_at_time(const Lane *lane, TimestampTz time, int64 upto);
extern List *scan_filled_ranges(const Lane *lane, List *ranges, Snapshot snapshot);
extern bool scan_text_equals(Datum value, const char *string);

static inline Datum
scan_value(LeafScan *row, EventField field, bool *isnull)
{
	return slot_getattr(row->slot, row->columns[field], isnull);
}

/* These two need the row deformed, and take 0 for a column that the leaf lacks. */
static inline bool
scan_has_value(const LeafScan *row, AttrNumber column)
{
	return column != InvalidAttrNumber && !row->slot->tts_isnull[column - 1];
}

static inline Datum
scan_get_value(const LeafScan *row, AttrNumber column)
{
	return row->slot->tts_values[column - 1];
}

#endif
