/*
 * baseline.c
 *		Which events the live shards have applied, as of one snapshot.
 *
 * A batch commits its rows, its position, its holes and its dead letters together.
 * So under that snapshot the table holds the effects of just these events.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/fmgrprotos.h"

#include "failures/dead_letters.h"
#include "failures/holes.h"
#include "failures/unapplied.h"
#include "recompute/baseline.h"

typedef struct Reading
{
	const Extent *extent;
	bool never_applied;
	List *baselines;
} Reading;

static void
read_shards(void *arg)
{
	Reading *reading = arg;
	Projection *projection = projection_runner(reading->extent->projection);
	const Store *store = projection->store;
	Letters letters = dead_letters_read(projection);

	foreach_ptr(Lane, lane, reading->extent->lanes)
	{
		Baseline *baseline = palloc0(sizeof(Baseline));

		CHECK_FOR_INTERRUPTS();
		baseline->shard = shard_read(projection, lane);
		baseline->floor = store->ledger->read_floor(store, projection->name, lane->tenant);
		baseline->upto = Max(baseline->shard->position, baseline->floor);
		baseline->holes = holes_read(baseline->shard);
		baseline->letters = dead_letters_of_lane(letters, lane);
		baseline->left_out = unapplied_read_left_out(baseline->shard);
		baseline->unapplied = reading->never_applied
								  ? unapplied_read_never(baseline->shard, projection, letters)
								  : unapplied_read(baseline->shard, letters);
		if (baseline->upto > baseline->floor)
			lane_check_usable(lane);
		reading->baselines = lappend(reading->baselines, baseline);
	}
}

/* A Baseline for each of the extent's lanes.  The snapshot is registered. */
List *
baseline_read(const Extent *extent, Snapshot snapshot, bool never_applied)
{
	Reading reading = {extent, never_applied, NIL};

	sql_as_of(snapshot, read_shards, &reading);
	return reading.baselines;
}

/* Raises an error where a position does not tell what the rows hold. */
void
baseline_check_settled(List *baselines)
{
	foreach_ptr(Baseline, baseline, baselines)
	{
		const Shard *shard = baseline->shard;

		if (shard->replay_tenants != NIL)
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("shard \"%s\" is rebuilding a tenant in place", shard->identity),
					errhint("Call wait_for_rebuild() first."));
		if (shard->position > shard->valid_until)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the position of shard \"%s\" belongs to events that are gone",
						   shard->identity),
					errdetail("The store was reset."), errhint("Call rebuild() without online."));
	}
}

/*
 * Until it has applied an event, a paused projection that is to take over from an
 * inline one has rows which are written together with their events.
 */
bool
baseline_is_still_inline(const Shard *shard)
{
	return shard->projection->start_from == START_INLINE_TO_ASYNC &&
		   shard->state == SHARD_STOPPED && shard->events_total == 0 && !shard->rebuilding;
}

/* Also raises an error where someone else writes the rows, whose changes a merge would undo. */
void
baseline_check_mergeable(List *baselines)
{
	baseline_check_settled(baselines);
	foreach_ptr(Baseline, baseline, baselines)
	{
		const Shard *shard = baseline->shard;

		if (baseline_is_still_inline(shard) ||
			(shard->stored && shard->position != shard->published))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("shard \"%s\" has not been taken over", shard->identity),
					baseline_is_still_inline(shard)
						? errdetail("An inline projection may still write its rows.")
						: errdetail("Another writer has moved its position."),
					errhint("Stop the other writer, and let the shard catch up first."));
	}
}
