/*
 * batch.c
 *		Advances one shard by one batch: plan, apply, publish.
 *
 * The caller supplies the transaction, in which the effects, the dead letters,
 * the holes and the position commit together.  Everything is read anew under
 * the shard's lock, so it does not matter which process ran the last batch.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/snapmgr.h"

#include "agent/batch.h"
#include "agent/claim.h"
#include "agent/dead_letters.h"
#include "agent/tracker.h"
#include "base/names.h"
#include "base/relations.h"
#include "catalog/cache.h"
#include "catalog/holes.h"
#include "catalog/losses.h"
#include "catalog/marks.h"
#include "store/scan.h"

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
 * Someone has lowered or deleted the position.  That is a way to start
 * afresh, provided that the events or their effects have gone too.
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
		losses_forget(shard->projection);
}

/* Deals with what others, or a reset of the store, have done to the position since we wrote it. */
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
		dead_letters_delete_above(shard->projection, shard->lane->tenant,
								  went_back ? Min(shard->position, shard->valid_until)
											: shard->valid_until);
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

/* The third step: where the cursors have got to becomes the shard's state. */
static void
publish(Shard *shard, const BatchPlan *plan, const Applied *applied, BatchResult *result)
{
	Transition batch = {.kind = ON_BATCH,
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

	foreach_ptr(Cursor, cursor, plan->cursors)
	{
		account_for(plan, cursor, &batch);
		if (cursor->position < cursor->upto)
		{
			result->outcome = BATCH_MORE;
			break;
		}
	}
	if (applied->fault.kind != FAILURE_NONE)
		result->outcome = BATCH_PAUSED;
	batch.trim_holes =
		batch.holes_removed != NIL ||
		list_length(plan->holes) + list_length(batch.holes_added) > MAX_HOLES ||
		(plan->holes != NIL && ((SeqRange *) linitial(plan->holes))->expires_at < applied->started);

	/* A batch counts for the rate by its length, against a second of the past. */
	numbers = batch.position - shard->position + Max(batch.replay_seq_id - shard->replay_seq_id, 0);
	if (numbers > 0)
		batch.rate += (shard->rate > 0 ? Max(Min(seconds, 1.0), 0.1) : 1.0) *
					  ((double) numbers / seconds - shard->rate);
	result->moved =
		numbers > 0 || batch.replay_tenants != shard->replay_tenants || batch.holes_removed != NIL;
	tracker_change_shard(shard, &batch);
}

/*
 * The caller has claimed the shard for a batch, in a READ COMMITTED transaction.
 * An error is for the driver to record, in the next one.
 */
BatchResult
batch_run(Projection *projection, Lane *lane, const BatchOptions *options)
{
	/* The mark comes first: whatever reset it has followed shows in what is read after it. */
	Mark mark = marks_read(lane);
	Shard *shard = shard_read(projection, lane);
	BatchResult result = {.outcome = BATCH_DONE, .shard = shard};
	BatchPlan plan = {.shard = shard, .mark = &mark};
	Applied applied = {0};
	LaneState state;
	bool has_work;

	Assert(!IsolationUsesXactSnapshot() && claim_is_held(shard));
	if (!options->manual && shard->state == SHARD_STOPPED)
		return result;
	if (!options->manual && shard->next_retry_at > GetCurrentTimestamp())
		return (BatchResult){.outcome = BATCH_PAUSED, .shard = shard};

	/* Was the stored mark observed on what the lane is now?  The lock keeps it so. */
	state = lane_lock(lane);
	if (!mark.stored || !mark_is_observed_on(&mark, &state) ||
		mark_verify(lane, &state, &mark) != mark.value)
		return (BatchResult){.outcome = BATCH_NEEDS_MARK, .shard = shard};
	check_identity(shard);
	reconcile(shard);

	plan.increment = state.sequence.increment;
	plan.snapshot = RegisterSnapshot(GetLatestSnapshot());
	plan_make(&plan, options->limit);
	result.held_back = plan.held_back;

	has_work = plan.cursors != NIL || shard->failure.kind != FAILURE_NONE;
	if (has_work)
		applied = apply_plan(&plan, options);
	UnregisterSnapshot(plan.snapshot);

	if (applied.busy)
		result.outcome = BATCH_BUSY;
	else if (has_work || (shard->rebuilding && shard->position >= shard->replay_until) ||
			 (shard->state != SHARD_STOPPED && tracker_is_outdated(shard)))
		publish(shard, &plan, &applied, &result);
	return result;
}
