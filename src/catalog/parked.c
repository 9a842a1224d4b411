/*
 * parked.c
 *		The events that a shard has passed but not applied, under on_error => 'park'.
 *
 * They are kept as numbers.  No other projection has any, so those pay no query:
 * on_error cannot be changed while events are parked.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/array.h"

#include "catalog/parked.h"
#include "catalog/tables.h"
#include "store/reader.h"

#define FROM_PARKED " FROM projection_daemon.shard_parked WHERE "

/* For those who have no Shard. */
#define OF_LANE "store = $1 AND tenant = $2 AND projection = $3"
#define OF_ALL_LANES "store = $1 AND $2 IS NULL AND projection = $3"
#define LANE_VALUES(projection, lane)                                                              \
	value_text((projection)->store->name), value_text((lane) != NULL ? lane_key(lane) : NULL),     \
		value_text((projection)->identity)

static bool
parks(const Shard *shard)
{
	return shard->projection->on_error == ON_ERROR_PARK;
}

static int64
first_number(SqlResult rows)
{
	return sql_next(&rows) ? sql_int8(&rows) : 0;
}

static Value
value_numbers(Datum *numbers, int count)
{
	return value_of(INT8ARRAYOID,
					PointerGetDatum(construct_array(numbers, count, INT8OID, sizeof(int64),
													FLOAT8PASSBYVAL, TYPALIGN_DOUBLE)));
}

/* One end of each SeqRange. */
static Value
value_ends(List *ranges, bool last)
{
	Datum *ends = palloc(list_length(ranges) * sizeof(Datum));

	foreach_ptr(SeqRange, range, ranges)
		ends[foreach_current_index(range)] = Int64GetDatum(last ? range->last : range->first);
	return value_numbers(ends, list_length(ranges));
}

static List *
to_ranges(SqlResult rows)
{
	List *ranges = NIL;

	while (sql_next(&rows))
	{
		int64 seq_id = sql_int8(&rows);

		ranges = lappend(ranges, event_range(seq_id, seq_id));
	}
	return ranges;
}

/* On the lane or, given NULL, on any.  This asks whatever the projection's on_error is. */
bool
parked_any(const Projection *projection, const Lane *lane)
{
	return tables_run(lane != NULL ? "SELECT" FROM_PARKED OF_LANE " LIMIT 1"
								   : "SELECT" FROM_PARKED OF_ALL_LANES " LIMIT 1",
					  VALUES(LANE_VALUES(projection, lane)))
			   .count > 0;
}

/* Those that have their keys, as Parked, in no order. */
List *
parked_read_holders(const Shard *shard)
{
	List *holders = NIL;
	SqlResult rows = shard_run(
		shard, "SELECT seq_id, behind, keys" FROM_PARKED SHARD_KEY " AND keys IS NOT NULL", NULL);

	while (sql_next(&rows))
	{
		Parked *holder = palloc0(sizeof(Parked));
		ArrayType *keys;

		holder->seq_id = sql_int8(&rows);
		holder->behind = sql_int8(&rows);
		keys = DatumGetArrayTypeP(sql_value(&rows).datum);
		holder->keys = (uint64 *) ARR_DATA_PTR(keys);
		holder->nkeys = ARR_HASNULL(keys) ? 0 : ArrayGetNItems(ARR_NDIM(keys), ARR_DIMS(keys));
		holders = lappend(holders, holder);
	}
	return holders;
}

/* Those that are replays or late, as Parked, ascending. */
List *
parked_read_unusual(const Shard *shard)
{
	List *events = NIL;
	SqlResult rows = shard_run(shard,
							   "SELECT seq_id, replay, late" FROM_PARKED SHARD_KEY
							   " AND (replay OR late) ORDER BY 1",
							   NULL);

	while (sql_next(&rows))
	{
		Parked *event = palloc0(sizeof(Parked));

		event->seq_id = sql_int8(&rows);
		event->replay = sql_bool(&rows);
		event->late = sql_bool(&rows);
		events = lappend(events, event);
	}
	return events;
}

/* All of them, as SeqRanges of one, ascending. */
List *
parked_read_ranges(const Shard *shard)
{
	if (!parks(shard))
		return NIL;
	return to_ranges(shard_run(shard, "SELECT seq_id" FROM_PARKED SHARD_KEY " ORDER BY 1", NULL));
}

/* Likewise those that have been archived since, and that no rebuild or rewind would read. */
List *
parked_read_archived(const Shard *shard, List *tenants)
{
	List *parked = shard->projection->include_archived ? NIL : parked_read_ranges(shard);
	List *archived = NIL;
	Reader *all;
	Reader *others;

	if (parked == NIL)
		return NIL;
	all = reader_open(shard->lane,
					  &(Selection){.include_archived = true, .lenient = true, .tenants = tenants},
					  InvalidSnapshot);
	others = reader_open(shard->lane, &(Selection){.lenient = true}, InvalidSnapshot);
	foreach_ptr(SeqRange, event, parked)
	{
		CHECK_FOR_INTERRUPTS();
		if (reader_read_one(others, event->first) == NULL &&
			reader_read_one(all, event->first) != NULL)
			archived = lappend(archived, event);
	}
	reader_close(others);
	reader_close(all);
	return archived;
}

/* Likewise those that the others wait behind.  Someone may have deleted their letters. */
List *
parked_read_letters(const Shard *shard)
{
	if (!parks(shard))
		return NIL;
	return to_ranges(
		shard_run(shard, "SELECT DISTINCT behind" FROM_PARKED SHARD_KEY " ORDER BY 1", NULL));
}

int64
parked_count_keys(const Shard *shard)
{
	if (!parks(shard))
		return 0;
	return first_number(
		shard_run(shard,
				  "SELECT count(DISTINCT key) FROM (SELECT unnest(keys)" FROM_PARKED SHARD_KEY
				  " AND keys IS NOT NULL) AS held (key)",
				  NULL));
}

/* On the lane or, given NULL, on any. */
int64
parked_count_waiting(const Projection *projection, const Lane *lane)
{
	if (projection->on_error != ON_ERROR_PARK)
		return 0;
	return first_number(tables_run(
		lane != NULL ? "SELECT count(*)" FROM_PARKED OF_LANE " AND seq_id <> behind"
					 : "SELECT count(*)" FROM_PARKED OF_ALL_LANES " AND seq_id <> behind",
		VALUES(LANE_VALUES(projection, lane))));
}

/* The events that wait behind one letter. */
int64
parked_count_behind(const Projection *projection, const Lane *lane, int64 seq_id)
{
	if (projection->on_error != ON_ERROR_PARK)
		return 0;
	return first_number(tables_run("SELECT count(*)" FROM_PARKED OF_LANE
								   " AND behind = $4 AND seq_id > $4",
								   VALUES(LANE_VALUES(projection, lane), value_int8(seq_id))));
}

static void
add_one(const Shard *shard, const Parked *event)
{
	Datum *keys = palloc(event->nkeys * sizeof(Datum));

	for (int i = 0; i < event->nkeys; i++)
		keys[i] = Int64GetDatum((int64) event->keys[i]);
	shard_run(
		shard,
		"INSERT INTO projection_daemon.shard_parked VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)",
		VALUES(value_int8(event->behind), value_int8(event->seq_id), value_text(event->tenant),
			   value_bool(event->replay), value_bool(event->late),
			   value_if(event->keys != NULL, value_numbers(keys, event->nkeys))));
}

/* All are replays, or none.  Those that merely wait are many, and take one statement. */
void
parked_add(const Shard *shard, List *events)
{
	Datum *behind = palloc(list_length(events) * sizeof(Datum));
	Datum *seq_ids = palloc(list_length(events) * sizeof(Datum));
	List *tenants = NIL;
	int count = 0;

	foreach_ptr(Parked, event, events)
	{
		CHECK_FOR_INTERRUPTS();
		if (event->keys != NULL || event->late)
		{
			add_one(shard, event);
			continue;
		}
		behind[count] = Int64GetDatum(event->behind);
		seq_ids[count++] = Int64GetDatum(event->seq_id);
		tenants = lappend(tenants, unconstify(char *, event->tenant != NULL ? event->tenant : ""));
	}
	if (count > 0)
		shard_run(shard,
				  "INSERT INTO projection_daemon.shard_parked"
				  " SELECT $1, $2, $3, behind, seq_id, nullif(tenant, ''), $7, false"
				  " FROM unnest($4, $5, $6) AS waiting (behind, seq_id, tenant)",
				  VALUES(value_numbers(behind, count), value_numbers(seq_ids, count),
						 value_text_list(tenants),
						 value_bool(((Parked *) linitial(events))->replay)));
}

/*
 * Removes and returns the events that wait behind these or, with all_later, behind
 * any and after the first of these.  Both lists are SeqRanges of one, ascending.
 */
List *
parked_take_waiting(const Shard *shard, List *letters, bool all_later)
{
	/* width_bucket() is a binary search, where = ANY may go through the array for each row. */
	return to_ranges(
		shard_run(shard,
				  all_later ? "WITH taken AS (DELETE" FROM_PARKED SHARD_KEY
							  " AND seq_id <> behind AND seq_id > $4[1] RETURNING seq_id)"
							  " SELECT seq_id FROM taken ORDER BY 1"
							: "WITH taken AS (DELETE" FROM_PARKED SHARD_KEY
							  " AND seq_id <> behind AND behind = $4[width_bucket(behind, $4)]"
							  " RETURNING seq_id) SELECT seq_id FROM taken ORDER BY 1",
				  VALUES(value_ends(letters, false))));
}

/* The ranges are SeqRanges, which are ascending and do not overlap. */
void
parked_forget(const Shard *shard, List *ranges)
{
	/* Given the ranges' first numbers, width_bucket() finds the only one that a number can be in. */
	if (parks(shard) && ranges != NIL)
		shard_run(shard,
				  "DELETE" FROM_PARKED SHARD_KEY " AND seq_id <= $5[width_bucket(seq_id, $4)]",
				  VALUES(value_ends(ranges, false), value_ends(ranges, true)));
}

/* Of a shard that serves several. */
void
parked_forget_tenants(const Shard *shard, List *tenants)
{
	if (parks(shard))
		shard_run(shard,
				  "DELETE" FROM_PARKED SHARD_KEY " AND coalesce(event_tenant, '') = ANY ($4)",
				  VALUES(value_text_list(tenants)));
}
