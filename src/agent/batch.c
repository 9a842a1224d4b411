/*
 * batch.c
 *		Advances one shard by one batch.
 *
 * The caller supplies the transaction, in which the effects, the dead letters,
 * the holes and the position commit together.  Everything is read anew under
 * the shard's lock, so it does not matter which process ran the last batch.
 */
#include "postgres.h"

#include "catalog/losses.h"
#include "utils/snapmgr.h"

#include "agent/batch.h"
#include "agent/claim.h"
#include "agent/dead_letters.h"
#include "agent/deadline.h"
#include "agent/failure.h"
#include "agent/tracker.h"
#include "base/names.h"
#include "base/relations.h"
#include "catalog/cache.h"
#include "catalog/holes.h"
#include "catalog/marks.h"
#include "store/scan.h"

typedef struct Work
{
	Batch *batch;
	Shard *shard;
	Mark mark;
	Snapshot snapshot;
	int64 increment;
	int64 upto;
	List *holes;
	List *filled; /* the holes in which a late event has landed */

	Spans spans;
	int64 position;
	bool busy;
	bool finished;
} Work;

/* Has the shard applied every committed event up to this number, late ones too? */
bool
batch_has_applied(const Shard *shard, int64 seq_id)
{
	List *filled;

	if (shard->progress.position < seq_id || shard->progress.position > shard->valid_until ||
		shard->replay_tenants != NIL)
		return false;
	filled = scan_filled_ranges(shard->lane, holes_read(shard), InvalidSnapshot);
	return filled == NIL || ((SeqRange *) linitial(filled))->first > seq_id;
}

/* How far the projections that this one runs after let it go, and which says so. */
int64
batch_bound(const Shard *shard, const char **bound_by)
{
	int64 bound = PG_INT64_MAX;
	ListCell *cell;

	foreach(cell, shard->projection->after)
	{
		Projection *earlier = cache_find_identity(cache_get(), shard->lane->store, lfirst(cell));
		Shard *other = earlier != NULL ? shard_read(earlier, shard->lane) : NULL;
		int64 reached = other != NULL && batch_has_applied(other, other->progress.position)
							? other->progress.position
							: -1;

		if (reached < bound)
		{
			bound = reached;
			*bound_by = lfirst(cell);
		}
	}
	return bound;
}

/* Nothing in an identity is escaped, so a tenant's can spell another projection's. */
static void
check_identity(const Shard *shard)
{
	ListCell *cell;

	if (shard->lane->tenant == NULL || strstr(shard->lane->tenant, "All:") == NULL)
		return;
	foreach(cell, cache_list_projections(cache_get(), shard->lane->store))
	{
		const char *other = ((Projection *) lfirst(cell))->identity;
		size_t length = strlen(other);

		if (length > strlen(shard->projection->identity) &&
			strncmp(shard->identity, other, length) == 0 && shard->identity[length] == ':')
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
					errmsg("progression row \"%s\" belongs to projection \"%s\"", shard->identity,
						   ((Projection *) lfirst(cell))->name));
	}
}

/*
 * Someone has lowered or deleted the progression row.  That is a way to start
 * afresh, provided that the events or their effects have gone too.
 */
static void
check_going_back(const Shard *shard)
{
	int64 applied = shard_applied_upto(shard);
	ListCell *cell;

	if (scan_last_event(shard->lane, applied, NULL) > shard->progress.position)
	{
		foreach(cell, shard->projection->tables)
		{
			if (relations_has_rows(names_find_relation(lfirst(cell), false), "tenant_id",
								   shard->lane->tenant))
				ereport(
					ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the progression row has gone back from " INT64_FORMAT
						   " to " INT64_FORMAT
						   ", and table %s would get those events twice; rewind to " INT64_FORMAT
						   " or rebuild the projection",
						   applied, shard->progress.position, (char *) lfirst(cell), applied));
		}
	}
	if (shard->progress.position == 0 && shard->projection->tables != NIL)
		losses_forget(shard->projection);
}

/* Deals with what has happened to the position since we wrote it.  True if anything has. */
static bool
reconcile(Work *work)
{
	Shard *shard = work->shard;
	int64 position = shard->progress.position;
	bool was_reset = shard->valid_until != ALWAYS_VALID;

	/* If events survive, the sequence has only been set back over numbers that had none. */
	work->position = Min(position, shard->valid_until);
	if (position > 0 && shard->valid_until == 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the store was reset, and position " INT64_FORMAT
					   " belongs to events that are gone; rewind or rebuild the projection",
					   position));
	if (position < shard->last_position)
		check_going_back(shard);
	if (was_reset)
	{
		/* Their numbers now belong to other events, which a retry would apply twice. */
		dead_letters_delete_above(shard->projection, shard->lane->tenant, shard->valid_until);
		shard->replay_until = Min(shard->replay_until, shard->valid_until);
		holes_forget_above(shard, shard->valid_until);
		shard_revalidate(shard);
	}

	if (!shard->stored || position == shard->last_position)
		return was_reset;
	if (shard->progress.exists)
		shard->conflict_at = GetCurrentTimestamp();
	if (position < shard->last_position)
	{
		holes_forget_above(shard, position);
		dead_letters_delete_above(shard->projection, shard->lane->tenant, position);
	}
	shard->replay_seq_id = Min(shard->replay_seq_id, position);
	return true;
}

static void
set_mode(Work *work, bool replaying, bool rebuilding)
{
	work->spans.applier->replaying = replaying;
	work->spans.pause_on_fault = rebuilding || work->shard->projection->on_error == ON_ERROR_PAUSE;
}

/* Goes over the tenants that are being rebuilt, while the position stands still. */
static bool
replay_tenants(Work *work)
{
	Shard *shard = work->shard;
	EventFilter *filter = &work->spans.applier->filter;
	int64 upto = Min(work->position, work->upto);

	if (shard->replay_tenants == NIL)
		return true;

	/* An event in a hole is delivered when the hole is drained. */
	filter->tenants = shard->replay_tenants;
	filter->excluded = event_merge_ranges(work->holes, work->spans.skips);
	set_mode(work, true, true);
	shard->replay_seq_id = span_apply(&work->spans, shard->replay_seq_id, upto, NULL);
	filter->tenants = NIL;
	filter->excluded = work->spans.skips;

	if (shard->replay_seq_id < work->position)
		return false;
	shard->replay_tenants = NIL;
	shard->replay_seq_id = 0;
	return true;
}

/* Late events come first, so that they precede their streams' later ones. */
static bool
drain_holes(Work *work)
{
	ListCell *cell;

	work->spans.gap_step = work->increment;
	set_mode(work, false, false);
	foreach(cell, work->filled)
	{
		SeqRange *hole = lfirst(cell);
		List *rest = NIL;
		int64 reached = span_apply(&work->spans, hole->first - 1, hole->last, &rest);
		ListCell *part;

		if (reached < hole->last)
			rest = lappend(rest, event_range(reached + 1, hole->last));
		foreach(part, rest)
			((SeqRange *) lfirst(part))->expires_at = hole->expires_at;
		holes_remove(work->shard, hole);
		holes_add(work->shard, rest);
		if (reached < hole->last)
			return false;
	}
	return true;
}

static void
move_on(Work *work)
{
	Shard *shard = work->shard;
	const Lane *lane = shard->lane;
	List *gaps = NIL;
	bool trim = false;
	ListCell *cell;

	/* Where tenants share a sequence, most gaps are the others' events. */
	if (lane->store->append_mode == APPEND_QUICK || lane->shares_sequence)
		work->spans.gap_step = 0;
	work->spans.gaps_after = mark_hole_horizon(&work->mark);

	set_mode(work, true, shard->rebuilding);
	work->position =
		span_apply(&work->spans, work->position, Min(shard->replay_until, work->upto), &gaps);
	if (work->position >= shard->replay_until)
	{
		set_mode(work, false, false);
		work->position = span_apply(&work->spans, work->position, work->upto, &gaps);
	}

	foreach(cell, gaps)
	{
		SeqRange *gap = lfirst(cell);

		gap->expires_at = mark_hole_expiry(&work->mark, gap->last);
	}
	holes_add(shard, gaps);

	if (work->holes != NIL)
		trim = ((SeqRange *) linitial(work->holes))->expires_at < work->spans.started ||
			   work->filled != NIL;
	if (trim || list_length(work->holes) + list_length(gaps) > MAX_HOLES)
		holes_trim(shard);
}

static void
apply_all(Applier *applier, void *arg)
{
	Work *work = arg;

	if (applier->shared_keys && !claim_turn(applier->projection, work->batch->manual))
	{
		work->busy = true;
		return;
	}
	losses_watch(applier->projection, true);
	span_begin(&work->spans, work->shard, applier, work->batch->should_yield);
	applier->filter.excluded = work->spans.skips;
	applier->filter.snapshot = work->snapshot;

	if (replay_tenants(work) && drain_holes(work))
	{
		move_on(work);
		work->finished = work->position >= work->upto;
	}
	else
		work->finished =
			work->shard->replay_tenants != NIL && work->shard->replay_seq_id >= work->upto;
	losses_watch(applier->projection, false);
}

static void
open_and_apply(void *arg)
{
	Work *work = arg;

	applier_run(work->shard->projection, work->shard->lane, apply_all, work);
}

/* Was the stored mark observed on what the lane is now?  The lock keeps it so. */
static bool
trusts_mark(Work *work)
{
	Lane *lane = work->shard->lane;
	LaneState state = lane_lock(lane);

	work->increment = state.sequence.increment;
	return work->mark.stored && mark_is_observed_on(&work->mark, &state) &&
		   mark_verify(lane, &state, &work->mark) == work->mark.value;
}

static void
note_speed(Shard *shard, int64 numbers, TimestampTz started)
{
	double seconds = (double) Max(GetCurrentTimestamp() - started, 1) / USECS_PER_SEC;

	/* A batch counts by its length, against a second of the past. */
	double weight = shard->rate > 0 ? Max(Min(seconds, 1.0), 0.1) : 1.0;

	if (numbers > 0)
		shard->rate += weight * ((double) numbers / seconds - shard->rate);
}

static BatchOutcome
conclude(Work *work, int64 replayed_from)
{
	Shard *shard = work->shard;
	Spans *spans = &work->spans;
	int64 replayed = Max(shard->replay_seq_id - replayed_from, 0);

	note_speed(shard, work->position - shard->progress.position + replayed, spans->started);
	shard->events_total += spans->applied;
	shard->errors_total += spans->letters;
	if (spans->fault.kind != FAILURE_NONE)
		failure_note(shard, &spans->fault);
	else if (!spans->short_of_retry)
		failure_note_recovery(shard);

	if (spans->fault.kind != FAILURE_NONE)
		return BATCH_PAUSED;
	return work->finished ? BATCH_DONE : BATCH_MORE;
}

static bool
end_rebuild(Shard *shard, int64 position)
{
	if (!shard->rebuilding || position < shard->replay_until)
		return false;
	shard->rebuilding = false;
	ereport(LOG, errmsg("projection_daemon: shard \"%s\" has been rebuilt", shard->identity),
			errhidestmt(true));
	return true;
}

/*
 * The caller has claimed the shard for a batch, in a READ COMMITTED transaction.
 * An error is for failure_record(), in the next one.
 */
BatchOutcome
batch_run(Batch *batch, Projection *projection, Lane *lane)
{
	Work work = {.batch = batch};
	BatchOutcome outcome = BATCH_DONE;
	const char *bound_by;
	Shard *shard;
	bool changed;
	int64 bound;

	*applier_last_seq_id = 0;
	batch->moved = batch->held_back = false;

	/* The mark comes first: whatever reset it has followed shows in what is read after it. */
	work.mark = marks_read(lane);
	shard = batch->shard = work.shard = shard_read(projection, lane);
	if (!batch->manual && shard_is_stopped(shard))
		return BATCH_DONE;
	if (!batch->manual && shard->next_retry_at > GetCurrentTimestamp())
		return BATCH_PAUSED;
	if (!trusts_mark(&work))
		return BATCH_NEEDS_MARK;
	check_identity(shard);
	changed = reconcile(&work);

	/* One snapshot, or a late event could be missed while its successor is seen. */
	work.snapshot = RegisterSnapshot(GetLatestSnapshot());
	work.holes = holes_read(shard);
	work.filled = scan_filled_ranges(lane, work.holes, work.snapshot);
	bound = batch_bound(shard, &bound_by);
	work.upto = Min(Min(work.mark.value, batch->limit), bound);
	batch->held_back = bound < Min(work.mark.value, batch->limit);
	if (bound < work.position)
		work.filled = NIL;

	if (work.position < work.upto || work.filled != NIL || shard->replay_tenants != NIL ||
		shard->failure.kind != FAILURE_NONE)
	{
		int64 replayed_from = shard->replay_seq_id;
		bool replaying = shard->replay_tenants != NIL;

		deadline_run(projection->timeout, open_and_apply, &work);
		if (work.busy)
			outcome = BATCH_BUSY;
		else
		{
			outcome = conclude(&work, replayed_from);
			changed = true;
			batch->moved = work.position != shard->progress.position ||
						   shard->replay_seq_id != replayed_from ||
						   (replaying && shard->replay_tenants == NIL) || work.filled != NIL ||
						   work.spans.applied + work.spans.letters > 0;
		}
	}

	UnregisterSnapshot(work.snapshot);

	changed |= end_rebuild(shard, work.position);
	if (changed || (!shard_is_stopped(shard) && tracker_shard_is_outdated(shard)))
		tracker_publish_shard(shard, TRACK_PROGRESS, work.position);
	return outcome;
}
