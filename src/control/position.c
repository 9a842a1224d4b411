/*
 * position.c
 *		Setting a shard's position: its start, and a rewind.
 *
 * A number means nothing outside its lane, so every floor that comes from a
 * time or from "present" is found in the lane's own events.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "agent/batch.h"
#include "agent/high_water.h"
#include "agent/tracker.h"
#include "base/names.h"
#include "catalog/cache.h"
#include "catalog/incidents.h"
#include "control/position.h"
#include "failures/dead_letters.h"
#include "failures/order.h"
#include "failures/parking.h"
#include "failures/unapplied.h"
#include "replica/arrival.h"
#include "store/reader.h"
#include "store/scan.h"

/*
 * The floor just below the first event at or after a time.  It is never above
 * the mark, since an append in flight may be such an event too.
 */
static int64
floor_for_time(Lane *lane, TimestampTz time)
{
	Mark mark = high_water_peek(lane, true).mark;
	int64 first = scan_first_at_time(lane, time, mark.value);

	arrival_check_ordered(lane);
	return first > 0 ? first - 1 : mark.value;
}

/* Where the projection's start puts this shard.  It may wait for appends in flight. */
static int64
start_floor(const Shard *shard)
{
	const Projection *projection = shard->projection;

	if (projection->start_sequence != NO_START_SEQUENCE)
		return projection->start_sequence;
	if (projection->start_time != NO_START_TIME)
		return floor_for_time(shard->lane, projection->start_time);
	if ((projection->start_from == START_PRESENT ||
		 projection->start_from == START_INLINE_TO_ASYNC) &&
		shard->position == 0)
		return high_water_settle(shard->lane);
	return 0;
}

/* Does a progression row of this name belong to one of the projections? */
static bool
is_claimed(List *projections, const char *row)
{
	foreach_ptr(Projection, projection, projections)
	{
		size_t length = strlen(projection->identity);

		if (strncmp(row, projection->identity, length) == 0 &&
			row[length] == (store_is_partitioned(projection->store) ? ':' : '\0'))
			return true;
	}
	return false;
}

/* Raises the error for a projection that was to go on from an existing position, and has none. */
COMPAT_NORETURN static void
report_nothing_to_adopt(const Projection *projection)
{
	List *projections = cache_list_definitions(cache_get(), projection->store);
	List *unclaimed = NIL;
	ListCell *cell;

	foreach(cell, projection->store->ledger->list_shards(projection->store))
	{
		if (!is_claimed(projections, lfirst(cell)))
			unclaimed = lappend(unclaimed, lfirst(cell));
	}
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("store \"%s\" has no progression row for \"%s\"", projection->store->name,
				   projection->identity),
			errdetail("Rows that no projection claims: %s.", names_join(unclaimed)),
			errhint("Name and version must be spelt as in .NET, in the same case."));
}

/* Is there a row that the projection would adopt if its name were in another case? */
static bool
has_misspelt_row(const Projection *projection)
{
	char *prefix = names_fold(psprintf("%s:", projection->identity));
	ListCell *cell;

	foreach(cell, projection->store->ledger->list_shards(projection->store))
	{
		if (strncmp(names_fold(psprintf("%s:", (char *) lfirst(cell))), prefix, strlen(prefix)) ==
				0 &&
			strncmp(lfirst(cell), projection->identity, strlen(projection->identity)) != 0)
			return true;
	}
	return false;
}

/*
 * Reads a new projection's shard.  A predecessor that was dropped with keep_progress may
 * have left a record of the events that it had not applied.  That is kept only if nobody
 * has moved the position since.
 */
static Shard *
read_new_shard(Projection *projection, Lane *lane)
{
	Shard *shard = shard_read(projection, lane);

	if (!shard->stored || (shard->has_entry && shard->position == shard->published &&
						   shard->valid_until == ALWAYS_VALID))
		return shard;
	tracker_forget_shards(projection, lane, true);
	return shard_read(projection, lane);
}

/*
 * Applies a new projection's start to each of its shards, once and for all.
 * Returns whether any shard starts above 0.
 */
bool
position_seed(Projection *projection)
{
	Projection *predecessor = NULL;
	Letters own = dead_letters_read(projection);
	Letters letters = {0};
	bool started = false;

	foreach_ptr(Projection, other, cache_list_definitions(cache_get(), projection->store))
	{
		if (other->version < projection->version && names_match(other->name, projection->name))
			predecessor = other;
	}
	if (predecessor != NULL)
		letters = dead_letters_read(projection_runner(predecessor));
	foreach_ptr(Lane, lane, lane_list(projection->store))
	{
		Shard *shard = read_new_shard(projection, lane);
		Transition start = {.kind = ON_START,
							.position = lane->problem == NULL ? start_floor(shard) : 0};
		int64 floor = lane->store->ledger->read_floor(lane->store, projection->name, lane->tenant);

		CHECK_FOR_INTERRUPTS();
		start.position = Max(start.position, floor);
		if (predecessor != NULL)
		{
			Shard *earlier = shard_read(projection_runner(predecessor), lane);

			if (earlier->position <= earlier->valid_until)
				start.replay_until = Max(earlier->position, earlier->replay_until);
			if (start.replay_until > shard->replay_until)
				unapplied_set_never(shard, projection,
									unapplied_read_never(earlier, predecessor, letters));
		}

		projection->adopted |= shard->has_entry;
		started |= start.position > 0 || shard->position > 0;
		tracker_change_shard(shard, &start);
		if (shard->position > 0 && lane->problem == NULL)
			order_park_letters(shard, own);
	}

	if (!projection->adopted &&
		(projection->start_from == START_EXISTING ||
		 (projection->start_from == START_EXISTING_OR_BEGINNING && has_misspelt_row(projection))))
		report_nothing_to_adopt(projection);
	return started;
}

/* Where the rewind puts this shard.  Raises an error if events would be lost or doubled. */
static int64
rewind_floor(const Shard *shard, const Rewind *rewind)
{
	int64 floor = rewind->floor;

	if (rewind->has_time)
		floor = floor_for_time(shard->lane, rewind->time);
	else if (floor > 0)
	{
		int64 mark = high_water_peek(shard->lane, true).mark.value;

		if (floor > mark)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("cannot rewind \"%s\" to sequence " INT64_FORMAT ", above its mark",
						   shard->identity, floor),
					errdetail("Events that are appended later would be passed over."),
					errhint("The mark is at " INT64_FORMAT ".", mark));
	}

	if (floor < shard_applied_upto(shard) && shard->projection->tables != NIL && !rewind->keep_rows)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot move \"%s\" back from " INT64_FORMAT " to " INT64_FORMAT,
				   shard->identity, shard_applied_upto(shard), floor),
			errdetail("Its tables hold the effects of those events, which would be applied twice."),
			errhint("Call rebuild(), or pass keep_rows => true."));
	return floor;
}

/*
 * Deletes the record of unapplied events that a rewind will deliver again and, as Marten
 * does, the letter of the floor itself.  Returns the number of letters deleted.
 */
static int64
forget_failures(const Shard *shard, Letters letters, int64 floor, const Rewind *rewind)
{
	bool with_floor = !rewind->has_time && floor > 0 &&
					  dead_letters_at(dead_letters_of_lane(letters, shard->lane), floor).count > 0;
	int64 count = unapplied_forget(shard, letters, ranges_above(with_floor ? floor - 1 : floor));

	if (with_floor)
	{
		unapplied_note_discarded(shard, list_make1(event_range(floor, floor)));
		ereport(WARNING, errcode(ERRCODE_WARNING),
				errmsg("the dead letter of event " INT64_FORMAT
					   " was deleted, but that event will not be delivered again",
					   floor),
				errdetail("A floor is exclusive."),
				errhint("Rewind to " INT64_FORMAT " to deliver it.", floor - 1));
	}
	return count;
}

/* Warns of parked events above the floor that a rewind gives up and does not read again. */
static void
warn_of_archived(const Shard *shard, int64 floor)
{
	List *parked = shard->projection->include_archived || shard->lane->problem != NULL
					   ? NIL
					   : parking_read_numbers(shard, PARKED_ALL);
	int64 count = 0;
	Reader *reader;

	if (parked == NIL)
		return;
	reader =
		reader_open(shard->lane,
					&(Selection){.include_archived = true, .tells_archived = true, .lenient = true},
					InvalidSnapshot);
	reader_seek_within(reader, floor, PG_INT64_MAX, parked);
	for (Event *event; (event = reader_next(reader)) != NULL;)
		count += event->archived;
	reader_close(reader);
	if (count > 0)
		ereport(
			WARNING, errcode(ERRCODE_WARNING),
			errmsg(
				"parked events of shard \"%s\" have been archived, and will not be delivered: " INT64_FORMAT,
				shard->identity, count));
}

/* Moves the chosen shards, which the caller has locked, and returns a Rewound for each. */
List *
position_rewind(const Choice *choice, const Rewind *rewind)
{
	Projection *projection = choice->projection;
	Letters letters = dead_letters_read(projection);
	List *results = NIL;
	ListCell *cell;

	if (rewind->floor != 0)
		choice_check_one_lane(
			choice,
			psprintf("rewind \"%s\" to sequence " INT64_FORMAT, projection->name, rewind->floor),
			"Pass tenant, or rewind to 0 or to a time.");
	foreach(cell, choice->lanes)
	{
		Shard *shard;
		Rewound *result = palloc(sizeof(Rewound));

		CHECK_FOR_INTERRUPTS();
		batch_settle(projection, lfirst(cell));
		shard = shard_read(projection, lfirst(cell));
		*result = (Rewound){shard->identity, shard->position, rewind_floor(shard, rewind), 0};
		warn_of_archived(shard, result->position);
		result->letters_deleted = forget_failures(shard, letters, result->position, rewind);

		incidents_accept_rewind(shard, result->position);
		tracker_change_shard(shard, &(Transition){.kind = ON_REWIND, .position = result->position});
		results = lappend(results, result);
	}
	return results;
}
