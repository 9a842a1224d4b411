/*
 * holes.c
 *		The holes that a shard has passed, which a late event may still fill.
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

/* Only the newest MAX_HOLES are worth writing. */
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
