/*
 * batch.c
 *		Advances one shard by one batch: plan, apply, publish.
 *
 * The caller supplies the transaction, in which the effects, the dead letters,
 * the holes and the position commit together.  Everything is read anew under
 * the shard's lock, so it does not matter which process ran the last batch.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "agent/batch.h"
#include "agent/claim.h"
#include "agent/delivery.h"
#include "agent/high_water.h"
#include "agent/interest.h"
#include "agent/rivals.h"
#include "agent/tracker.h"
#include "base/attempt.h"
#include "base/names.h"
#include "base/relations.h"
#include "catalog/cache.h"
#include "catalog/incidents.h"
#include "catalog/emptied.h"
#include "catalog/marks.h"
#include "catalog/receipts.h"
#include "failures/dead_letters.h"
#include "failures/holes.h"
#include "failures/skips.h"
#include "failures/unapplied.h"
#include "query/query.h"
#include "store/scan.h"

/*
 * Raises an error if a tenant's shard has the name of another projection's shard.  That
 * can happen because nothing in an identity is escaped.
 */
static void
check_identity(const Shard *shard)
{
	ListCell *cell;

	if (shard->lane->tenant == NULL || strstr(shard->lane->tenant, "All:") == NULL)
		return;
	foreach(cell, cache_list_definitions(cache_get(), shard->lane->store))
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
 * Raises an error if going on from a position that someone has lowered or deleted would
 * apply events twice.  It is a valid way to start afresh if the events, or their effects,
 * have gone too.
 */
static void
check_going_back(const Shard *shard)
{
	int64 applied = shard_applied_upto(shard);
	ListCell *cell;

	if (scan_last_event(shard->lane, applied, NULL) > shard->position)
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
						   applied, shard->position, (char *) lfirst(cell), applied));
		}
	}
	if (shard->position == 0 && shard->projection->tables != NIL)
		emptied_forget(shard->projection);
}

/*
 * Catches up with what another writer, or a reset of the store, has done to the position
 * since we wrote it.  Raises an error if the shard cannot safely go on from there.
 */
static void
reconcile(Shard *shard)
{
	bool was_reset = shard->valid_until != ALWAYS_VALID;
	bool went_back = shard->position < shard->published;

	if (!was_reset && (!shard->stored || shard->position == shard->published))
		return;
	if (shard->position > 0 && shard->valid_until == 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the store was reset, and position " INT64_FORMAT
					   " belongs to events that are gone; rewind or rebuild the projection",
					   shard->position));
	if (went_back)
		check_going_back(shard);

	/* Those numbers will be delivered again, and a retry would apply them twice. */
	if (was_reset || went_back)
		(void) unapplied_forget(shard, dead_letters_read(shard->projection),
								ranges_above(went_back ? Min(shard->position, shard->valid_until)
													   : shard->valid_until));
	tracker_change_shard(shard, &(Transition){.kind = ON_MOVED});
}

/* Adds what one cursor has done to a batch's transition. */
static void
account_for(const BatchPlan *plan, const Cursor *cursor, Transition *batch)
{
	List *holes = cursor->gaps;

	if (cursor->kind == CURSOR_TENANTS)
	{
		bool ended = cursor->position >= plan->shard->position;

		batch->replay_tenants = ended ? NIL : cursor->tenants;
		batch->replay_seq_id = ended ? 0 : cursor->position;
	}
	else if (cursor->kind == CURSOR_HOLE)
	{
		if (cursor->position < cursor->upto)
			holes = lappend(holes, event_range(cursor->position + 1, cursor->upto));
		batch->holes_removed = lappend(batch->holes_removed, cursor->hole);
	}
	else
		batch->position = cursor->position;

	foreach_ptr(SeqRange, hole, holes)
		hole->expires_at = cursor->hole != NULL ? cursor->hole->expires_at
												: mark_hole_expiry(plan->mark, hole->last);
	batch->holes_added = list_concat(batch->holes_added, holes);
}

/*
 * The last step of a batch: stores how far its cursors have got, with its failure and
 * statistics, as the shard's state.  Writes nothing if there is nothing new.
 */
void
batch_publish(Batch *batch)
{
	Shard *shard = batch->shard;
	const BatchPlan *plan = &batch->plan;
	const Applied *applied = &batch->applied;
	Transition change = {.kind = batch->passed ? ON_PASS : ON_BATCH,
						 .position = shard->position,
						 .replay_tenants = shard->replay_tenants,
						 .replay_seq_id = shard->replay_seq_id,
						 .applied = applied->events,
						 .errors = applied->letters,
						 .failure = applied->fault,
						 .recovered = !applied->short_of_retry,
						 .rate = shard->rate};
	double seconds = (double) Max(GetCurrentTimestamp() - applied->started, 1) / USECS_PER_SEC;
	int64 numbers;

	Assert(claim_is_held(shard));
	if (plan->cursors == NIL && shard->failure.kind == FAILURE_NONE &&
		!(shard->rebuilding && shard->position >= shard->replay_until) &&
		(shard->state == SHARD_STOPPED || !tracker_is_outdated(shard)))
		return;
	foreach_ptr(Cursor, cursor, plan->cursors)
	{
		account_for(plan, cursor, &change);
		if (cursor->position < cursor->upto)
		{
			batch->outcome = BATCH_MORE;
			break;
		}
	}
	if (applied->fault.kind != FAILURE_NONE)
		batch->outcome = BATCH_PAUSED;
	change.trim_holes =
		change.holes_removed != NIL ||
		list_length(plan->holes) + list_length(change.holes_added) > MAX_HOLES ||
		(plan->holes != NIL && ((SeqRange *) linitial(plan->holes))->expires_at < applied->started);

	/* The rate is a moving average, in which a batch weighs by its duration, up to a second. */
	numbers =
		change.position - shard->position + Max(change.replay_seq_id - shard->replay_seq_id, 0);
	if (numbers > 0)
		change.rate += (shard->rate > 0 ? Max(Min(seconds, 1.0), 0.1) : 1.0) *
					   ((double) numbers / seconds - shard->rate);
	batch->moved = numbers > 0 || change.replay_tenants != shard->replay_tenants ||
				   change.holes_removed != NIL;
	tracker_change_shard(shard, &change);
}

/*
 * Keeps the stored mark at or above every position.  It follows batch_publish() for batches
 * that have one mark.
 */
void
batch_store_mark(List *batches)
{
	foreach_ptr(Batch, batch, batches)
	{
		if (batch->moved && batch->mark.value > batch->stored_mark)
		{
			high_water_store(batch->shard->lane, &batch->mark);
			return;
		}
	}
}

/* Reads the shard of a batch that has its mark.  False, with the outcome set, if it is not to run. */
static bool
read_shard(Batch *batch, Projection *projection, Lane *lane, const BatchOptions *options)
{
	batch->shard = shard_read(projection, lane);
	batch->plan.shard = batch->shard;
	batch->plan.mark = &batch->mark;
	Assert(claim_is_held(batch->shard));
	if (!options->manual && batch->shard->state == SHARD_STOPPED)
		return false;
	if (!options->manual && batch->shard->next_retry_at > GetCurrentTimestamp())
	{
		batch->outcome = BATCH_PAUSED;
		return false;
	}
	return true;
}

/* Like batch_open(), with the mark of a batch that this transaction has opened on the lane. */
bool
batch_open_beside(Batch *batch, Projection *projection, const Batch *opened,
				  const BatchOptions *options)
{
	*batch = (Batch){.mark = opened->mark,
					 .stored_mark = opened->stored_mark,
					 .plan.increment = opened->plan.increment,
					 .outcome = BATCH_DONE};
	return read_shard(batch, projection, opened->shard->lane, options);
}

/*
 * Begins a batch by reading the mark and the shard, which the caller has claimed.  Returns
 * false, with the outcome set, if the batch cannot run now.  It writes nothing.
 */
bool
batch_open(Batch *batch, Projection *projection, Lane *lane, const BatchOptions *options)
{
	LaneState state;

	/* Read the mark first, so that the shard shows any reset that the mark has followed. */
	*batch = (Batch){.mark = marks_read(lane), .outcome = BATCH_DONE};
	if (!read_shard(batch, projection, lane, options))
		return false;

	/* Trust the mark only if it describes today's table and sequence.  The lock keeps them so. */
	state = lane_lock(lane);
	if (!batch->mark.stored || !mark_is_observed_on(&batch->mark, &state) ||
		mark_verify(lane, &state, &batch->mark) != batch->mark.value)
	{
		batch->outcome = BATCH_NEEDS_MARK;
		return false;
	}
	batch->stored_mark = batch->mark.value;
	if (options->surveyed > batch->mark.value && !lane->store->replica)
		mark_extend(lane, &state, &batch->mark, options->surveyed);
	batch->plan.increment = state.sequence.increment;
	return true;
}

/* Can the shard simply apply events, with no failure, reset or other writer to deal with? */
bool
batch_is_plain(const Batch *batch)
{
	const Shard *shard = batch->shard;

	return (shard->state == SHARD_LIVE || shard->state == SHARD_REBUILDING) &&
		   shard->valid_until == ALWAYS_VALID &&
		   (!shard->stored || shard->position == shard->published) && !incidents_may_stop(shard) &&
		   !rivals_must_stop(shard);
}

/*
 * The first step of a batch: decides which numbers it goes over.  The snapshot must be
 * taken after batch_open(), and the caller keeps it registered.
 */
void
batch_plan(Batch *batch, Snapshot snapshot, const BatchOptions *options)
{
	check_identity(batch->shard);
	reconcile(batch->shard);
	batch->plan.snapshot = snapshot;
	plan_make(&batch->plan, options->limit);

	batch->applied.started = GetCurrentTimestamp();
}

/*
 * Returns a batch's only cursor if it is worth checking whether the projection takes any
 * of its events at all; otherwise NULL.
 */
static Cursor *
find_passable(const Batch *batch)
{
	const Shard *shard = batch->shard;
	Cursor *cursor = list_length(batch->plan.cursors) == 1 ? linitial(batch->plan.cursors) : NULL;

	return cursor != NULL && cursor->kind == CURSOR_LIVE &&
				   cursor->upto - cursor->position <= CAUGHT_UP && shard->state == SHARD_LIVE &&
				   interest_is_selective(shard->projection)
			   ? cursor
			   : NULL;
}

/*
 * A shortcut past the applying step: moves the cursors whose projections take none of the
 * new events, and sets "passed" on their batches.  It reads once for all, and opens no
 * applier.  The batches must share a lane and a snapshot.
 */
void
batch_pass(List *batches)
{
	const BatchPlan *plan = NULL;
	int64 after = PG_INT64_MAX;
	int64 upto = 0;
	Survey survey;

	foreach_ptr(Batch, batch, batches)
	{
		Cursor *cursor = find_passable(batch);

		if (cursor == NULL)
			continue;
		Assert(plan == NULL ||
			   (plan->shard->lane == batch->shard->lane && plan->snapshot == batch->plan.snapshot));
		plan = &batch->plan;
		after = Min(after, cursor->position);
		upto = Max(upto, cursor->upto);
	}
	if (plan == NULL || upto - after > 2 * CAUGHT_UP)
		return;

	survey = interest_survey(plan->shard->lane, after, upto, plan->snapshot, plan->increment);
	foreach_ptr(Batch, batch, batches)
	{
		Cursor *cursor = find_passable(batch);

		batch->passed =
			cursor != NULL && !interest_in(batch->shard->projection, &survey, cursor->position);
		if (batch->passed)
			plan_move_cursor(cursor, cursor->upto, survey.gaps);
	}
}

/*
 * Deletes the incidents of events that came below the mark but above the shard's position, as the
 * first ones after a reset do.  They have committed, so a batch with a later snapshot reads them.
 * False if it has to wait for a reader, who may be about to pass them, or for an append.
 */
static bool
settle_arrivals(const Shard *shard, List *incidents)
{
	List *passed = skips_read(shard);
	bool settled = true;

	if (shard->projection->kind == KIND_CONSUMER)
	{
		Receipts receipts;

		for (int i = 0; i < shard->projection->partitions; i++)
		{
			if (claim_has_reader(shard, i))
				return false;
		}
		receipts = receipts_read(shard);
		passed = ranges_union(passed, receipts_list_any(shard, &receipts));
	}
	foreach_ptr(Incident, incident, incidents)
	{
		const EventSpan *span = &incident->span;

		if (ranges_intersect(passed, list_make1(event_range(span->first, span->last))) != NIL)
			incidents_refuse_missed(shard->projection, span);
		settled &= incidents_delete(incident);
	}
	return settled;
}

/*
 * Runs one whole batch of a shard that the caller has claimed.  An error is left for the
 * driver to record, in the next transaction.
 */
void
batch_run(Batch *batch, Projection *projection, Lane *lane, const BatchOptions *options)
{
	Snapshot snapshot;
	List *arrivals;

	if (!batch_open(batch, projection, lane, options))
		return;
	if (projection->kind == KIND_QUERY && batch->shard->position == 0 &&
		!query_may_start(projection, lane, options->manual))
	{
		batch->outcome = BATCH_BUSY;
		return;
	}
	rivals_check(batch->shard);
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	batch_plan(batch, snapshot, options);
	arrivals = incidents_check_shard(batch->shard, batch->plan.cursors != NIL);
	if (arrivals != NIL)
	{
		UnregisterSnapshot(snapshot);
		batch->outcome = settle_arrivals(batch->shard, arrivals) ? BATCH_MORE : BATCH_BUSY;
		return;
	}
	batch_pass(list_make1(batch));
	if (!batch->passed &&
		(batch->plan.cursors != NIL || batch->shard->failure.kind != FAILURE_NONE))
		batch->applied = projection->kind == KIND_CONSUMER ? delivery_follow(&batch->plan, options)
														   : apply_plan(&batch->plan, options);
	UnregisterSnapshot(snapshot);

	if (batch->applied.busy)
		batch->outcome = BATCH_BUSY;
	else
		batch_publish(batch);
	batch_store_mark(list_make1(batch));
	if (batch->applied.awaits_reader)
		batch->outcome = batch->applied.has_reader ? BATCH_DONE : BATCH_NEEDS_READER;
}

/* batch_settle() for a consumer.  It only tidies up, so an error must not keep a remedy from working. */
static void
settle_consumer(void *arg)
{
	BatchOptions options = {.manual = true, .limit = PG_INT64_MAX};
	Shard *shard = arg;
	Batch batch;

	delivery_merge_receipts(shard);
	if (shard->valid_until != ALWAYS_VALID || shard->position != shard->published)
		return;
	do
		batch_run(&batch, shard->projection, shard->lane, &options);
	while (batch.outcome == BATCH_MORE);
}

/*
 * Stores a shard's effective position (see plan_reach()), without applying anything.  A
 * control function calls this before a change that would alter that position.  The caller
 * has claimed the shard.
 */
void
batch_settle(Projection *projection, Lane *lane)
{
	BatchOptions options = {0};
	Snapshot snapshot;
	Shard *shard;
	Batch batch;

	if (lane->problem == NULL && projection->kind == KIND_CONSUMER)
		(void) attempt_run(settle_consumer, shard_read(projection, lane));
	if (lane->problem != NULL || !interest_is_selective(projection))
		return;
	shard = shard_read(projection, lane);
	options.limit = plan_reach(shard, marks_read(lane).value);
	if (options.limit == shard->position || !batch_open(&batch, projection, lane, &options))
		return;

	snapshot = RegisterSnapshot(GetLatestSnapshot());
	batch_plan(&batch, snapshot, &options);
	batch_pass(list_make1(&batch));
	UnregisterSnapshot(snapshot);
	if (batch.passed)
		batch_publish(&batch);
}
