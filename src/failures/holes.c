/*
 * holes.c
 *		The holes that a shard has passed, which a late event may still fill.
 *
 * A shard records the holes that its own snapshot showed, in the transaction
 * that passes them.  So an event in a recorded hole has not been delivered to
 * it, and any other event below its position has.
 */
#include "postgres.h"

#include "access/xact.h"

#include "failures/holes.h"

/* The shard's holes, as SeqRanges in order, each with the time at which it expires. */
List *
holes_read(const Shard *shard)
{
	SqlResult rows = tables_select(TABLE_SHARD_HOLE, VALUES(SHARD_KEY(shard)));
	List *holes = NIL;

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

/* Records new holes, of which only the newest MAX_HOLES are worth writing. */
void
holes_add(const Shard *shard, List *holes)
{
	ListCell *cell;

	for_each_from(cell, holes, Max(list_length(holes) - MAX_HOLES, 0))
	{
		SeqRange *hole = lfirst(cell);

		tables_insert(TABLE_SHARD_HOLE,
					  VALUES(SHARD_KEY(shard), value_int8(hole->first), value_int8(hole->last),
							 value_time(hole->expires_at)));
	}
}

void
holes_remove(const Shard *shard, const SeqRange *hole)
{
	(void) tables_delete(TABLE_SHARD_HOLE, VALUES(SHARD_KEY(shard), value_int8(hole->first)));
}

/* Drops the holes that have expired, and all but the newest. */
void
holes_trim(const Shard *shard)
{
	List *holes = holes_read(shard);

	foreach_ptr(SeqRange, hole, holes)
	{
		if (hole->expires_at < GetCurrentTransactionStartTimestamp() ||
			foreach_current_index(hole) < list_length(holes) - MAX_HOLES)
			holes_remove(shard, hole);
	}
}

/* Drops what lies above a new floor, which will be read again, late events and all. */
void
holes_forget_above(const Shard *shard, int64 floor)
{
	foreach_ptr(SeqRange, hole, holes_read(shard))
	{
		if (hole->last <= floor)
			continue;
		holes_remove(shard, hole);
		hole->last = floor;
		if (hole->first <= floor)
			holes_add(shard, list_make1(hole));
	}
}
