/*
 * apply.c
 *		The second step of a batch: takes a plan's events to the applier.
 *
 * Events are applied in attempts, each a subtransaction, and all is well if one
 * attempt takes a whole cursor.  After a failure it is repeated up to the event
 * that was being applied or, where that is not known, with half the events.  An
 * event is at fault only once it has failed as the first of an attempt.  Attempts
 * then start at about the distance between the last two faults, which keeps the
 * work linear however many events are bad.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "agent/apply.h"
#include "agent/claim.h"
#include "agent/parking.h"
#include "base/clock.h"
#include "base/locks.h"
#include "base/settings.h"
#include "catalog/losses.h"
#include "catalog/skips.h"
#include "pass/blame.h"
#include "pass/deadline.h"
#include "pass/user_code.h"
#include "store/reader.h"

#define MAX_BATCH_EVENTS 1000000
#define BATCH_DURATION MSECS(500)

/* The longer such a batch is, the less often it writes a row. */
#define BUFFERED_BATCH_DURATION SECS(2)

/* Among shards that share keys. */
#define SHARED_KEYS_DURATION MSECS(50)

/* Looking for processes that wait for us takes a pass over all of them. */
#define WAITER_CHECK_INTERVAL MSECS(2)

/* Beyond the subtransactions that a PGPROC can list, every snapshot gets slower. */
#define MAX_SUBTRANSACTIONS (PGPROC_MAX_CACHED_SUBXIDS - 8)

/* Chunks grow until one takes this long, so that a batch can end on time. */
#define CHUNK_DURATION MSECS(5)

/* Numbers per second below which a batch starts with a single event. */
#define SLOW_RATE 10

typedef struct ApplyState
{
	BatchPlan *plan;
	const BatchOptions *options;
	Applier *applier;
	Parking *parking; /* NULL unless the projection parks */
	Applied result;
	bool over; /* the batch is to end */

	TimestampTz waiters_checked_at;
	int chunk;			 /* events for each call of the applier */
	int64 attempt_limit; /* events for each subtransaction */
	int64 since_fault;	 /* events applied since the last bad one */
	int64 suspects;		 /* one of the next so many events has failed */
	int subtransactions;
	Size bytes;
} ApplyState;

typedef struct Attempt
{
	ApplyState *state;
	const Cursor *cursor;
	int64 upto;
	int64 limit;

	Reader *reader;
	const Event *chunk;
	int64 before_chunk; /* events of earlier chunks */
	int64 count;		/* events read */
	int64 parked;		/* those of them that have to wait */
	int64 first_seq_id;
} Attempt;

static int64
events_left(const ApplyState *state)
{
	int batch_size = state->applier->projection->batch_size;
	int most = state->applier->max_events > 0 ? state->applier->max_events : MAX_BATCH_EVENTS;

	return (batch_size > 0 ? Min(batch_size, most) : most) - state->result.events -
		   state->result.letters;
}

/* Has the batch had its time, or is it in someone's way? */
static bool
is_time_up(ApplyState *state, TimestampTz now)
{
	int64 timeout = state->applier->projection->timeout;
	int64 elapsed = now - state->result.started;

	/* A batch that ended in the middle of narrowing would leave the next to begin it again. */
	if (state->suspects == 0 &&
		elapsed >= (state->applier->buffers ? BUFFERED_BATCH_DURATION : BATCH_DURATION))
		return true;
	if (timeout > 0 && elapsed >= timeout / 4)
		return true;
	if (now - state->waiters_checked_at >= WAITER_CHECK_INTERVAL)
	{
		state->waiters_checked_at = now;
		if (locks_are_wanted(elapsed >= SHARED_KEYS_DURATION))
			return true;
	}
	return state->options->should_yield != NULL && state->options->should_yield(elapsed);
}

/* Reads on, or from the next of the released events. */
static int
read_chunk(Attempt *attempt, Event **events)
{
	const ApplyState *state = attempt->state;
	Reader *reader = attempt->reader;

	if (attempt->cursor->kind == CURSOR_RELEASE)
	{
		SeqRange run = parking_next_released(state->parking, reader->position);

		reader_seek(reader, run.first - 1, Min(run.last, attempt->upto));
	}
	return reader_read(reader, (int) Min(state->chunk, attempt->limit - attempt->count), events);
}

static void
apply_chunk(Attempt *attempt, Event *events, int count)
{
	const ApplyState *state = attempt->state;
	int kept = count;

	if (attempt->count == 0)
		attempt->first_seq_id = event_seq_id(&events[0]);
	attempt->chunk = events;
	attempt->before_chunk = attempt->count;
	attempt->count += count;
	if (state->parking != NULL)
		kept = parking_sift(state->parking, &events, count);
	attempt->parked += count - kept;
	if (kept > 0)
		state->applier->apply(state->applier, events, kept);
}

/* Reads and applies an attempt's events, a chunk at a time.  Runs in its subtransaction. */
static void
run_attempt(void *arg)
{
	Attempt *attempt = arg;
	ApplyState *state = attempt->state;
	const Cursor *cursor = attempt->cursor;
	Applier *applier = state->applier;
	Selection selection = applier->selection;
	TimestampTz now = GetCurrentTimestamp();
	Reader *reader;

	selection.tenants = cursor->tenants;
	selection.excluded = cursor->excluded;
	if (state->parking != NULL)
		selection.fields |= parking_fields(state->parking);
	reader = attempt->reader = reader_open(applier->lane, &selection, state->plan->snapshot);
	reader->gap_step = cursor->notes_gaps ? state->plan->increment : 0;
	reader->gaps_after = cursor->gaps_after;
	reader_seek(reader, cursor->position, attempt->upto);

	applier->replaying = cursor->replaying;
	applier->late = cursor->kind == CURSOR_HOLE;
	applier_set_current(applier, NULL, 0);
	applier->begin(applier);
	while (reader->position < attempt->upto && attempt->count < attempt->limit && !state->over)
	{
		TimestampTz chunk_started = now;
		Event *events;
		int count = read_chunk(attempt, &events);

		if (count > 0)
			apply_chunk(attempt, events, count);

		now = GetCurrentTimestamp();
		if (now - chunk_started < CHUNK_DURATION && count == state->chunk)
			state->chunk = Min(state->chunk * 2, Max(MAX_CHUNK_EVENTS, applier->first_chunk));
		else if (now - chunk_started > 8 * CHUNK_DURATION && applier->projection->batch_size == 0)
			state->chunk = Max(count / 2, 1);

		/* What user code keeps of the events, until the commit, is not known. */
		state->over = reader->position < attempt->upto &&
					  ((!applier->buffers &&
						state->bytes + reader->bytes_read >= settings_batch_bytes() / 4 * 3) ||
					   is_time_up(state, now));
	}
	if (attempt->count > 1)
		*applier->seq_id = 0;
	applier->finish(applier);
	*applier->seq_id = 0;
	reader_close(reader);
}

/* False if the shard is to pause instead.  It may change the letter's message to say why. */
static bool
make_letter(ApplyState *state, Letter *letter)
{
	if (state->parking != NULL)
		return parking_settle(state->parking, letter);
	ledger_write_letter(state->applier->lane->store, letter, false);
	return true;
}

/* Pauses before an event that has failed, or makes a dead letter of it.  True for the latter. */
static bool
settle_fault(ApplyState *state, const Cursor *cursor, int64 seq_id, const ErrorData *error,
			 FailureKind kind, MemoryContext scratch)
{
	const Shard *shard = state->plan->shard;
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	Event *event = reader_fetch(
		shard->lane, seq_id, FIELD(EVENT_TYPE) | FIELD(EVENT_TENANT_ID) | FIELD(EVENT_STREAM_ID));
	const char *tenant = event != NULL ? event_text(event, EVENT_TENANT_ID) : shard->lane->tenant;
	Letter *letter =
		letter_new(state->applier->stage->name, state->applier->stage->version, tenant, seq_id);
	bool goes_on;

	*state->options->seq_id = 0;
	letter->stream = event != NULL ? event_text(event, EVENT_STREAM_ID) : NULL;
	letter_set_error(letter, error);
	goes_on = !cursor->pause_on_fault && kind == FAILURE_EVENT && make_letter(state, letter);
	MemoryContextSwitchTo(caller);
	*state->options->seq_id = 0;

	if (!goes_on)
	{
		state->result.fault = blame_describe(error, kind, seq_id);
		state->result.fault.message = pstrdup(letter->message);
		state->result.fault.event_type = event != NULL ? event_text(event, EVENT_TYPE) : NULL;
		state->result.fault.tenant = tenant != NULL ? pstrdup(tenant) : NULL;
		state->over = true;
		return false;
	}
	state->result.letters++;
	state->attempt_limit = Max(state->since_fault, 1);
	state->since_fault = 0;
	return true;
}

/* The place among an attempt's events of the one in hand, which may be a copy, or -1. */
static int64
find_culprit(const Attempt *attempt, const Event *current)
{
	for (int64 i = 0; i < attempt->count - attempt->before_chunk; i++)
	{
		if (event_seq_id(&attempt->chunk[i]) == event_seq_id(current))
			return attempt->before_chunk + i;
	}
	return -1;
}

/* If the error came from making an event of a row, counts that as handed over, and as the last. */
static bool
blame_unreadable(Attempt *attempt)
{
	int preceding;
	int64 seq_id = attempt->reader != NULL ? reader_blame(attempt->reader, &preceding) : 0;

	if (seq_id == 0)
		return false;
	attempt->count += preceding + 1;
	if (attempt->count == 1)
		attempt->first_seq_id = seq_id;
	return true;
}

/* Makes one attempt, in the scratch memory.  An error that is no event's is rethrown. */
static void
try_attempt(ApplyState *state, Cursor *cursor, int64 upto, MemoryContext scratch)
{
	Applier *applier = state->applier;
	Attempt attempt = {.state = state,
					   .cursor = cursor,
					   .upto = upto,
					   .limit = Min(state->attempt_limit, events_left(state))};
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	ErrorData *error = attempt_run(run_attempt, &attempt);
	bool unreadable = error != NULL && blame_unreadable(&attempt);
	int64 culprit = attempt.count == 1 ? 0 : -1;
	FailureKind kind;

	MemoryContextSwitchTo(caller);
	if (error == NULL)
	{
		plan_move_cursor(cursor, attempt.reader->position, attempt.reader->gaps);
		state->result.events += attempt.count - attempt.parked;
		state->since_fault += attempt.count;
		state->bytes += attempt.reader->bytes_read;
		state->subtransactions++;

		state->suspects = Max(state->suspects - attempt.count, 0);
		state->attempt_limit = state->suspects > 0
								   ? Max(state->suspects / 2, 1)
								   : Min(state->attempt_limit * 2, MAX_BATCH_EVENTS);
		return;
	}

	if (attempt.count == 0 || blame_classify(error) != FAILURE_EVENT)
		ReThrowError(error);
	kind = blame_is_table(error)				   ? FAILURE_SETUP
		   : applier->blame != NULL && !unreadable ? applier->blame(applier, error)
												   : FAILURE_EVENT;
	if (kind == FAILURE_TRANSIENT)
		ReThrowError(error);

	state->over = false;
	if (unreadable)
		culprit = attempt.count - 1;
	else if (applier->ncurrent == 1 && culprit != 0)
		culprit = find_culprit(&attempt, applier->current);
	if (culprit != 0)
	{
		state->suspects = culprit > 0 ? culprit + 1 : attempt.count;
		state->attempt_limit = culprit > 0 ? culprit : attempt.count / 2;
		return;
	}
	state->suspects = 0;
	plan_move_cursor(
		cursor,
		attempt.first_seq_id -
			(settle_fault(state, cursor, attempt.first_seq_id, error, kind, scratch) ? 0 : 1),
		attempt.reader->gaps);
}

/* Moves the cursor to its end, or as far as the batch has room for. */
static void
apply_cursor(ApplyState *state, Cursor *cursor)
{
	int64 failed_before = state->plan->shard->failure.seq_id;
	int64 start = cursor->position;
	int64 upto = cursor->upto;
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon attempt",
												  ALLOCSET_DEFAULT_SIZES);

	/* Commit what precedes an event that ended a whole batch, in case it does so again. */
	if (failed_before - 1 > start && failed_before <= upto && cursor->kind != CURSOR_RELEASE)
	{
		upto = failed_before - 1;
		state->result.short_of_retry = true;
	}

	while (cursor->position < upto && !state->over)
	{
		int64 before = cursor->position;

		try_attempt(state, cursor, upto, scratch);
		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(scratch);

		/* However long the narrowing takes, a batch gets somewhere. */
		if (cursor->position > before)
			state->over |= events_left(state) <= 0 ||
						   state->subtransactions >= MAX_SUBTRANSACTIONS ||
						   (cursor->position < upto && is_time_up(state, GetCurrentTimestamp()));
	}
	MemoryContextDelete(scratch);

	state->over |= state->result.short_of_retry;
	skips_restore_letters(state->plan->shard, start, cursor->position, state->plan->skips);
}

/* Without a cursor, this still shows whether the projection can be opened. */
static void
apply_cursors(void *arg)
{
	ApplyState *state = arg;
	const Shard *shard = state->plan->shard;
	Applier *applier = state->applier = user_code_open(shard->projection, shard->lane);
	bool start_small =
		shard->failure.kind != FAILURE_NONE ||
		(shard->rate > 0 && shard->rate < SLOW_RATE && shard->projection->batch_size == 0);

	state->result.busy =
		applier->shared_keys && !claim_keys_for_batch(shard->projection, state->options->manual);
	if (!state->result.busy)
	{
		applier->seq_id = state->options->seq_id;
		state->chunk = start_small ? 1 : applier->first_chunk;
		if (shard->projection->on_error == ON_ERROR_PARK && state->plan->cursors != NIL)
			state->parking = parking_open(shard, applier, state->plan->released);
		if (state->plan->released != NIL)
			applier->selection.include_archived = applier->retrying = true;
		losses_watch(shard->projection, true);
		state->result.started = GetCurrentTimestamp();
		foreach_ptr(Cursor, cursor, state->plan->cursors)
		{
			if (!state->over)
				apply_cursor(state, cursor);
		}
		losses_watch(shard->projection, false);
	}
	user_code_close(applier);
}

/* Moves the plan's cursors, within the projection's timeout.  The shard itself is not changed. */
Applied
apply_plan(BatchPlan *plan, const BatchOptions *options)
{
	ApplyState state = {.plan = plan, .options = options, .attempt_limit = MAX_BATCH_EVENTS};
	TimestampTz opened = GetCurrentTimestamp();

	deadline_run(plan->shard->projection->timeout, apply_cursors, &state);
	state.result.took = GetCurrentTimestamp() - opened;
	return state.result;
}
