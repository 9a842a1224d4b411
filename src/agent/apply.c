/*
 * apply.c
 *		The second step of a batch: takes a plan's cursors through a pass.
 */
#include "postgres.h"

#include "utils/timestamp.h"

#include "agent/apply.h"
#include "agent/claim.h"
#include "applier/blame.h"
#include "base/clock.h"
#include "base/locks.h"
#include "catalog/emptied.h"
#include "failures/parking.h"
#include "failures/skips.h"
#include "failures/unapplied.h"
#include "pass/deadline.h"
#include "pass/parallel.h"
#include "pass/pass.h"
#include "pass/user_code.h"

#define BATCH_DURATION MSECS(500)

/* The longer such a batch is, the less often it writes a row. */
#define BUFFERED_BATCH_DURATION SECS(2)

/* Longer still, for a backlog whose keys come in no order. */
#define PARALLEL_BATCH_DURATION SECS(4)

/* Among shards that share keys. */
#define SHARED_KEYS_DURATION MSECS(50)

/* Looking for processes that wait for us takes a pass over all of them. */
#define WAITER_CHECK_INTERVAL MSECS(2)

/* Numbers per second below which a batch starts with a single event. */
#define SLOW_RATE 10

typedef struct ApplyState
{
	BatchPlan *plan;
	const BatchOptions *options;
	MemoryContext context; /* of the result */
	Applied result;
	const Cursor *cursor;	  /* in hand */
	int64 waiters_checked_at; /* since the start */
} ApplyState;

/* For the pass: has the batch had its time, or is it in someone's way? */
static bool
should_stop(Pass *pass, int64 elapsed)
{
	ApplyState *state = pass->arg;

	/* A batch that ended in the middle of narrowing would leave the next to begin it again. */
	if (!pass->narrowing &&
		elapsed >= (pass->applier->buffers ? BUFFERED_BATCH_DURATION : BATCH_DURATION))
		return true;
	if (elapsed >= state->waiters_checked_at)
	{
		state->waiters_checked_at = elapsed + WAITER_CHECK_INTERVAL;
		if (locks_are_wanted(elapsed >= SHARED_KEYS_DURATION))
			return true;
	}
	return state->options->should_yield != NULL && state->options->should_yield(elapsed);
}

/* For the pass.  Other backlogs do not count, since they get the workers that have joined. */
static bool
is_in_the_way(Pass *pass)
{
	const BatchOptions *options = ((const ApplyState *) pass->arg)->options;

	return locks_are_wanted(true) ||
		   (options->should_yield != NULL && options->should_yield(PARALLEL_AGE));
}

static void
store_parked(Pass *pass, List *parked)
{
	const ApplyState *state = pass->arg;

	foreach_ptr(Parked, event, parked)
		event->late = state->cursor->kind == CURSOR_HOLE;
	parking_add(state->plan->shard, parked);
}

/* For the pass: makes a dead letter of an event that has failed, or else has the shard pause on it. */
static bool
settle_fault(Pass *pass, const Fault *fault)
{
	ApplyState *state = pass->arg;
	const Shard *shard = state->plan->shard;
	MemoryContext caller;

	if (pass_may_go_past(pass, fault, shard->rebuilding || pass->tenants != NIL))
	{
		ledger_write_letter(
			shard->lane->store,
			dead_letters_make(shard->lane, fault->projection, fault->seq_id, fault->error), false);
		if (fault->parked != NULL)
			store_parked(pass, list_make1(unconstify(Parked *, fault->parked)));
		return true;
	}
	caller = MemoryContextSwitchTo(state->context);
	state->result.fault = blame_describe(fault->error, fault->kind, fault->seq_id);
	if (fault->projection != shard->projection)
		state->result.fault.member = pstrdup(fault->projection->identity);
	blame_name_event(&state->result.fault, shard->lane);
	MemoryContextSwitchTo(caller);
	return false;
}

/* Moves the cursor to its end, or as far as the batch has room for. */
static void
apply_cursor(Pass *pass, Cursor *cursor)
{
	ApplyState *state = pass->arg;
	const Shard *shard = state->plan->shard;
	int64 start = cursor->position;

	state->cursor = cursor;
	pass->position = start;
	pass->upto = cursor->upto;
	pass->tenants = cursor->tenants;
	pass->excluded = cursor->excluded;
	pass->gap_step = cursor->notes_gaps ? state->plan->increment : 0;
	pass->gaps_after = cursor->gaps_after;
	pass->gaps = NIL;

	/* Commit what precedes an event that ended a whole batch, in case it does so again. */
	if (shard->failure.seq_id - 1 > start && shard->failure.seq_id <= pass->upto)
	{
		pass->upto = shard->failure.seq_id - 1;
		state->result.short_of_retry = true;
	}

	/* A late event has never been applied, however far a rebuild has to go. */
	unapplied_describe_replays(shard, pass->applier,
							   cursor->kind != CURSOR_HOLE && start < shard->replay_until);
	pass_run(pass);
	pass->stopped |= state->result.short_of_retry;
	plan_move_cursor(cursor, pass->position, pass->gaps);
	if (cursor->excluded != NIL)
		skips_restore_letters(shard, start, cursor->position);
}

/* Takes the cursors through one pass, with the shard's applier open. */
static void
apply_cursors(ApplyState *state, Applier *applier)
{
	const Shard *shard = state->plan->shard;
	Holds *holds = shard->projection->on_error == ON_ERROR_PARK && state->plan->cursors != NIL
					   ? parking_get_holds(shard, applier)
					   : NULL;
	Pass pass;

	emptied_watch(shard->projection, true);
	applier->seq_id = state->options->seq_id;
	pass = pass_make(applier);
	pass.snapshot = state->plan->snapshot;
	pass.is_batch = pass.limits_keys = true;
	pass.holds = holds;
	pass.should_stop = should_stop;
	pass.is_in_the_way = shard->failure.kind == FAILURE_NONE ? is_in_the_way : NULL;
	pass.parallel_duration = PARALLEL_BATCH_DURATION;
	pass.on_fault = state->options->hopeful ? NULL : settle_fault;
	pass.on_parked = store_parked;
	pass.arg = state;
	if (shard->failure.kind != FAILURE_NONE ||
		(shard->rate > 0 && shard->rate < SLOW_RATE && pass.batch_size == 0))
		pass.chunk = 1;

	state->result.started = GetCurrentTimestamp();
	foreach_ptr(Cursor, cursor, state->plan->cursors)
	{
		if (!pass.stopped)
			apply_cursor(&pass, cursor);
	}
	state->result.events = pass.applied;
	state->result.letters = pass.faults;
	emptied_watch(shard->projection, false);
}

/* Without a cursor, this still shows whether the projection can be opened. */
static void
open_and_apply(void *arg)
{
	ApplyState *state = arg;
	const Shard *shard = state->plan->shard;
	Applier *applier = user_code_open(shard->projection, shard->lane);

	state->result.busy =
		applier->shared_keys && !claim_keys_for_batch(shard->projection, state->options->manual);
	if (!state->result.busy)
		apply_cursors(state, applier);
	user_code_close(applier);
}

/* Moves the plan's cursors, within the projection's timeout.  The shard itself is not changed. */
Applied
apply_plan(BatchPlan *plan, const BatchOptions *options)
{
	ApplyState state = {.plan = plan, .options = options, .context = CurrentMemoryContext};
	TimestampTz opened = GetCurrentTimestamp();

	deadline_run(plan->shard->projection->timeout, open_and_apply, &state);
	state.result.took = GetCurrentTimestamp() - opened;
	return state.result;
}
