/*
 * missed.c
 *		The events that were gone when a shard of a replica went over their numbers.
 *
 * An event that comes again gets its old number, and no shard applies it.  That is
 * right for those that have had it, and a row leaves only once all have.  But a shard
 * that was created, rewound or rebuilt after it left has passed an empty place.  So each
 * such start notes which numbers may be empty, and the shard stops if one is filled.
 */
#include "postgres.h"

#include "utils/array.h"

#include "catalog/cache.h"
#include "catalog/marks.h"
#include "intake/missed.h"
#include "store/ranges.h"
#include "store/scan.h"

/* The search goes back from the mark.  Where it gives up, all lower numbers count as empty. */
#define MAX_ROWS_OF_STORE 2000000
#define MIN_ROWS_OF_LANE 10000
#define MAX_GAPS 100

/* The numbers above the floor that the mark has passed, and that may have no row. */
static List *
list_gaps(Lane *lane, int64 floor)
{
	int lanes = list_length(lane_list(lane->store));
	int rows = Max(MAX_ROWS_OF_STORE / Max(lanes, 1), MIN_ROWS_OF_LANE);
	Mark mark = marks_read(lane);
	int64 upto = mark.value;
	SequenceState sequence;
	List *gaps = NIL;
	LaneScan *scan;

	/* After a restore there is no mark yet. */
	if (!mark.stored && sequence_read(lane->sequence, &sequence))
		upto = sequence.value;
	if (upto <= floor)
		return NIL;

	scan = scan_open(lane, BackwardScanDirection, InvalidSnapshot);
	for (scan_seek(scan, floor, upto);
		 scan->row != NULL && rows-- > 0 && list_length(gaps) < MAX_GAPS; scan_advance(scan))
	{
		if (scan->row->seq_id < upto)
			gaps = lcons(event_range(scan->row->seq_id + 1, upto), gaps);
		upto = scan->row->seq_id - 1;
	}
	scan_close(scan);
	return upto > floor ? lcons(event_range(floor + 1, upto), gaps) : gaps;
}

/* They are stored as pairs of a first and a last number. */
static List *
unpack_ranges(SqlResult *row)
{
	List *ranges = NIL;
	Datum *bounds;
	int count;

	deconstruct_array(DatumGetArrayTypeP(sql_value(row).datum), INT8OID, sizeof(int64),
					  FLOAT8PASSBYVAL, TYPALIGN_DOUBLE, &bounds, NULL, &count);
	for (int i = 0; i + 1 < count; i += 2)
		ranges = ranges_append(ranges, DatumGetInt64(bounds[i]), DatumGetInt64(bounds[i + 1]));
	return ranges;
}

static Value
pack_ranges(List *ranges)
{
	Datum *bounds = palloc(2 * sizeof(Datum) * list_length(ranges));
	int count = 0;

	foreach_ptr(SeqRange, range, ranges)
	{
		bounds[count++] = Int64GetDatum(range->first);
		bounds[count++] = Int64GetDatum(range->last);
	}
	return value_int8_array(bounds, count);
}

/*
 * For a shard that is about to go over the events above the floor, which may be old ones.
 * What it has missed before still counts up to kept_upto.
 */
void
missed_note(const Shard *shard, int64 floor, int64 kept_upto)
{
	List *numbers;
	SqlResult row;

	if (!shard->lane->store->replica || shard->lane->problem != NULL)
		return;
	numbers = list_gaps(shard->lane, floor);
	row = tables_select(TABLE_REPLICA_MISSED, VALUES(SHARD_KEY(shard)));
	if (sql_next(&row))
		numbers =
			ranges_union(numbers, ranges_subtract(unpack_ranges(&row), ranges_above(kept_upto)));
	if (numbers != NIL || row.count > 0)
		tables_put(TABLE_REPLICA_MISSED, 3, VALUES(SHARD_KEY(shard), pack_ranges(numbers)));
}

/* A Missed for each of the lane's shards that may have passed numbers while they had no row. */
List *
missed_read(const Lane *lane)
{
	SqlResult rows = tables_select(
		TABLE_REPLICA_MISSED, VALUES(value_text(lane->store->name), value_text(lane_key(lane))));
	List *all = NIL;

	while (sql_next(&rows))
	{
		Missed *missed = palloc(sizeof(Missed));

		missed->projection = cache_find_identity(cache_get(), lane->store, sql_text(&rows));
		missed->numbers = unpack_ranges(&rows);
		if (missed->projection != NULL)
			all = lappend(all, missed);
	}
	return all;
}
