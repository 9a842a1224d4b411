/*
 * holes.c
 *		The numbers that a shard has passed without applying an event: holes,
 *		which a late event may fill, and events that an operator has skipped.
 *
 * A shard records the holes that its own snapshot showed, in the transaction
 * that passes them.  So an event in a recorded hole has not been delivered to
 * it, and any other event below its position has.
 */
#include "postgres.h"

#include "catalog/holes.h"

List *
holes_read(const Shard *shard)
{
	List *holes = NIL;
	SqlResult rows = shard_run(shard,
							   "SELECT first_seq_id, last_seq_id, expires_at"
							   " FROM projection_daemon.shard_hole WHERE " SHARD_KEY " ORDER BY 1",
							   NULL);

	while (sql_next(&rows))
	{
		SeqRange *hole = palloc(sizeof(SeqRange));

		hole->first = sql_int8(&rows);
		hole->last = sql_int8(&rows);
		hole->expires_at = sql_time(&rows);
		holes = lappend(holes, hole);
	}
	return holes;
}

void
holes_add(const Shard *shard, List *holes)
{
	ListCell *cell;

	for_each_from(cell, holes, Max(list_length(holes) - MAX_HOLES, 0))
	{
		SeqRange *hole = lfirst(cell);

		shard_run(
			shard, "INSERT INTO projection_daemon.shard_hole VALUES ($1, $2, $3, $4, $5, $6)",
			VALUES(value_int8(hole->first), value_int8(hole->last), value_time(hole->expires_at)));
	}
}

void
holes_remove(const Shard *shard, const SeqRange *hole)
{
	shard_run(shard,
			  "DELETE FROM projection_daemon.shard_hole WHERE " SHARD_KEY " AND first_seq_id = $4",
			  VALUES(value_int8(hole->first)));
}

/* Drops the holes that have expired, and all but the newest. */
void
holes_trim(const Shard *shard)
{
	shard_run(shard,
			  "DELETE FROM projection_daemon.shard_hole WHERE " SHARD_KEY
			  " AND (expires_at < now() OR first_seq_id <= (SELECT first_seq_id"
			  "  FROM projection_daemon.shard_hole WHERE " SHARD_KEY
			  " ORDER BY 1 DESC OFFSET $4 LIMIT 1))",
			  VALUES(value_int8(MAX_HOLES)));
}

/* What lies above a new floor will be read again, late events and all. */
void
holes_forget_above(const Shard *shard, int64 floor)
{
	shard_run(shard,
			  "WITH dropped AS (DELETE FROM projection_daemon.shard_hole"
			  "  WHERE " SHARD_KEY " AND first_seq_id > $4)"
			  " UPDATE projection_daemon.shard_hole SET last_seq_id = $4"
			  " WHERE " SHARD_KEY " AND first_seq_id <= $4 AND last_seq_id > $4",
			  VALUES(value_int8(floor)));
}

List *
holes_read_skips(const Shard *shard)
{
	List *skips = NIL;
	SqlResult rows = shard_run(
		shard, "SELECT seq_id FROM projection_daemon.shard_skip WHERE " SHARD_KEY " ORDER BY 1",
		NULL);

	while (sql_next(&rows))
	{
		int64 seq_id = sql_int8(&rows);

		skips = lappend(skips, event_range(seq_id, seq_id));
	}
	return skips;
}

/* Keeps the letter too, for the next time that the shard passes the event. */
void
holes_add_skip(const Shard *shard, const Letter *letter)
{
	shard_run(shard,
			  "INSERT INTO projection_daemon.shard_skip VALUES ($1, $2, $3, $4, $5, $6)"
			  " ON CONFLICT DO NOTHING",
			  VALUES(value_int8(letter->seq_id), value_uuid(&letter->id),
					 letters_to_json(shard->lane->store, letter)));
}

/* Sees to it that each skipped event in (after, upto] has its dead letter. */
void
holes_restore_letters(const Shard *shard, int64 after, int64 upto, List *skips)
{
	ListCell *cell;

	foreach(cell, skips)
	{
		int64 seq_id = ((SeqRange *) lfirst(cell))->first;
		SqlResult row;

		if (seq_id <= after || seq_id > upto)
			continue;
		row = shard_run(shard,
						"SELECT letter_id, letter FROM projection_daemon.shard_skip"
						" WHERE " SHARD_KEY " AND seq_id = $4",
						VALUES(value_int8(seq_id)));
		if (sql_next(&row))
		{
			pg_uuid_t *id = DatumGetUUIDP(sql_value(&row).datum);

			letters_write(shard->lane->store, id, sql_value(&row), false);
		}
	}
}

void
holes_remove_skip(const Shard *shard, int64 seq_id)
{
	shard_run(shard, "DELETE FROM projection_daemon.shard_skip WHERE " SHARD_KEY " AND seq_id = $4",
			  VALUES(value_int8(seq_id)));
}

static int
compare_ranges(const ListCell *left, const ListCell *right)
{
	int64 a = ((SeqRange *) lfirst(left))->first;
	int64 b = ((SeqRange *) lfirst(right))->first;

	return (a > b) - (a < b);
}

/* Both lists as one, for EventFilter.excluded. */
List *
holes_merge(List *left, List *right)
{
	List *merged = list_concat_copy(left, right);

	list_sort(merged, compare_ranges);
	return merged;
}
