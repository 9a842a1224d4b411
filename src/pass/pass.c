/*
 * pass.c
 *		The one loop that reads events and hands them to an applier.
 *
 * A batch, a group, a retry, a rebuild, verify() and preview() are all passes.  They
 * differ in the events and the applier that they give, and in what they do with an
 * event that fails or waits.
 *
 * Events are applied in attempts, each a subtransaction, and all is well if one attempt
 * takes them all.  After a failure it is repeated up to the event that was being applied
 * or, where that is not known, with half the events.  An event is at fault only once it
 * has failed as the first of an attempt.  Attempts then start at about the distance
 * between the last two faults, which keeps the work linear however many events are bad.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#include "applier/blame.h"
#include "base/clock.h"
#include "base/names.h"
#include "base/settings.h"
#include "pass/deadline.h"
#include "pass/parallel.h"
#include "pass/pass.h"
#include "store/reader.h"

#define MAX_ATTEMPT_EVENTS 1000000

/* Beyond the subtransactions that a PGPROC can list, every snapshot gets slower. */
#define MAX_SUBTRANSACTIONS (PGPROC_MAX_CACHED_SUBXIDS - 8)

/* Chunks grow until one takes this long, so that a pass can stop on time. */
#define CHUNK_DURATION MSECS(5)

/*
 * The same for ranges.  Each call has a cost for every row that it writes, and only a large range
 * is read in parallel, so they grow to their full size as soon as there is a sample to go by.
 */
#define RANGE_DURATION SECS(1)
#define RANGE_SAMPLE 16384

typedef struct Attempt
{
	Pass *pass;
	int64 limit; /* events */
	bool over;

	Reader *reader;
	const Event *chunk;
	int64 before_chunk; /* events of earlier chunks */
	int64 count;		/* events read */
	int64 parked;		/* those of them that have to wait */
	int64 first_seq_id;
} Attempt;

static int
most_events(const Applier *applier)
{
	return applier->max_events > 0 ? applier->max_events : MAX_ATTEMPT_EVENTS;
}

/* A pass for an open applier, with its projection's timeout and batch size. */
Pass
pass_make(Applier *applier)
{
	const Projection *projection = applier->projection;

	return (Pass){.applier = applier,
				  .timeout = projection != NULL ? projection->timeout : 0,
				  .batch_size = projection != NULL ? projection->batch_size : 0,
				  .chunk = applier->first_chunk,
				  .chunk_scale = 1,
				  .started = GetCurrentTimestamp(),
				  .attempt_limit = most_events(applier)};
}

/* Do the keys of the events matter? */
static bool
needs_keys(const Pass *pass)
{
	return pass->on_keys != NULL || pass->takes != NULL || pass->find_obstacle != NULL ||
		   (pass->holds != NULL && holds_count(pass->holds) > 0);
}

/* An applier's selection, narrowed down to the events of the pass. */
static Selection
narrow_selection(const Pass *pass, Applier *applier)
{
	Selection selection = applier->selection;

	applier->retrying = pass->retrying;
	selection.include_archived |= pass->retrying;
	selection.tenants = pass->tenants;
	if (pass->excluded != NIL)
		selection.excluded = pass->excluded;

	/* An event that cannot be read in full still has the keys that can be. */
	selection.lenient = pass->on_keys != NULL;
	if (pass->on_keys != NULL && applier->list_keys == NULL)
		selection.fields = 0;
	if (needs_keys(pass))
		selection.optional_fields = STREAM_KEY_FIELDS(applier->lane->store);
	return selection;
}

static Selector *
select_for(const Pass *pass, Reader *reader, Applier *applier)
{
	Selection selection = narrow_selection(pass, applier);

	return reader_add(reader, &selection);
}

static Reader *
open_reader(const Pass *pass)
{
	Reader *reader = reader_open(pass->applier->lane, NULL, pass->snapshot);

	(void) select_for(pass, reader, pass->applier);
	foreach_ptr(Applier, stage, pass->applier->stages)
		stage->selector = select_for(pass, reader, stage);
	reader->gap_step = pass->gap_step;
	reader->gaps_after = pass->gaps_after;
	if (pass->applier->apply_ranges != NULL)
		scan_want_only_numbers(reader->scan);
	reader_seek_within(reader, pass->position, pass->upto, pass->only);
	return reader;
}

static bool
has_too_many_keys(const Pass *pass, const Parked *parked)
{
	return pass->limits_keys && parked->new_keys > 0 && holds_count(pass->holds) > MAX_PARKED_KEYS;
}

static void
report_too_many_keys(void *arg)
{
	const ErrorData *cause = arg;

	ereport(
		ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
		errmsg("more than %d keys would be parked, which points to a broken rule", MAX_PARKED_KEYS),
		cause != NULL && cause->sqlerrcode != ERRCODE_PROGRAM_LIMIT_EXCEEDED
			? errdetail("This event fails too: %s", attempt_error_text(cause))
			: 0,
		errhint("Mend the projection, and retry or discard its dead letters."));
}

/* Parks those of a chunk's events that have to wait.  *events becomes the others, whose number is returned. */
static int
sift(Pass *pass, Event **events, int count)
{
	const EventKeys *keys = holds_list_keys(pass->applier, *events, count);
	Event *kept = palloc(count * sizeof(Event));
	List *parked = NIL;
	int nkept = 0;

	for (int i = 0; i < count; i++)
	{
		int64 behind = pass->holds != NULL ? holds_find(pass->holds, &keys[i]) : 0;

		CHECK_FOR_INTERRUPTS();
		if (pass->takes != NULL && !pass->takes(pass, &keys[i]))
			continue;
		if (behind == 0 && pass->find_obstacle != NULL)
			behind = pass->find_obstacle(pass, &keys[i]);
		if (behind == 0)
		{
			kept[nkept++] = (*events)[i];
			continue;
		}
		parked = lappend(parked, holds_add(pass->holds, &keys[i], behind));
		if (has_too_many_keys(pass, llast(parked)))
		{
			applier_set_current(pass->applier, &(*events)[i], 1);
			report_too_many_keys(NULL);
		}
	}
	if (parked != NIL)
		pass->on_parked(pass, parked);
	*events = kept;
	return nkept;
}

/* Hands a chunk to the applier, less the events that wait; or only its keys to the visitor. */
static void
apply_chunk(Attempt *attempt, Event *events, int count)
{
	Pass *pass = attempt->pass;
	MemoryContext caller = MemoryContextSwitchTo(attempt->reader->chunk_context);
	int kept = count;

	if (attempt->count == 0 && events != NULL)
		attempt->first_seq_id = event_seq_id(&events[0]);
	attempt->chunk = events;
	attempt->before_chunk = attempt->count;
	attempt->count += count;
	if (pass->on_keys != NULL)
	{
		const EventKeys *keys = holds_list_keys(pass->applier, events, count);

		for (int i = 0; i < count; i++)
			pass->on_keys(&keys[i], pass->arg);
		kept = 0;
	}
	else if (needs_keys(pass))
		kept = sift(pass, &events, count);
	MemoryContextSwitchTo(caller);

	attempt->parked += count - kept;
	if (kept > 0)
		pass->applier->apply(pass->applier, events, kept);
}

/* Has the pass had a transaction's share of time or memory, or does its caller want it to stop? */
static bool
is_over(Pass *pass, Size bytes_read)
{
	int64 elapsed = GetCurrentTimestamp() - pass->started;

	pass->stopped |= pass->should_stop != NULL && pass->should_stop(pass, elapsed);

	/* What user code keeps of the events, until the commit, is not known. */
	return pass->stopped || pass->applier->full ||
		   (pass->timeout > 0 && elapsed >= pass->timeout / 4) ||
		   (!pass->applier->buffers && pass->bytes + bytes_read >= settings_batch_bytes() / 4 * 3);
}

/* Chooses the size of the next chunk by how long the last one took. */
static void
adapt_chunk(Pass *pass, int count, int64 took)
{
	if (took < CHUNK_DURATION * pass->chunk_scale && count == pass->chunk)
		pass->chunk = Min(pass->chunk * 2,
						  Max(MAX_CHUNK_EVENTS * pass->chunk_scale, pass->applier->first_chunk));
	else if (took > 8 * CHUNK_DURATION * pass->chunk_scale && pass->batch_size == 0)
		pass->chunk = Max(count / 2, 1);
}

/* Reads and applies the next chunk of events. */
static void
take_events(Attempt *attempt, int limit)
{
	TimestampTz started = GetCurrentTimestamp();
	Event *events;
	int count = reader_read(attempt->reader, limit, &events);

	if (count > 0)
		apply_chunk(attempt, events, count);
	adapt_chunk(attempt->pass, count, GetCurrentTimestamp() - started);
}

/* Those of the ranges, which are of one event each, that need not wait.  No key of theirs is known. */
static List *
sift_ranges(Pass *pass, List *ranges)
{
	Event *events = palloc0(list_length(ranges) * sizeof(Event));
	List *kept = NIL;
	int count = 0;

	foreach_ptr(SeqRange, range, ranges)
	{
		memset(events[count].nulls, true, sizeof(events[count].nulls));
		events[count].nulls[EVENT_SEQ_ID] = false;
		events[count++].values[EVENT_SEQ_ID] = Int64GetDatum(range->first);
	}
	count = sift(pass, &events, count);
	for (int i = 0; i < count; i++)
		kept = ranges_append(kept, event_seq_id(&events[i]), event_seq_id(&events[i]));
	return kept;
}

/* The same for an applier that reads the rows itself.  The next chunk's size follows from this one's rate. */
static void
take_ranges(Attempt *attempt, int limit)
{
	Pass *pass = attempt->pass;
	TimestampTz started = GetCurrentTimestamp();
	RangeChunk chunk = {.tenants = pass->tenants, .snapshot = attempt->reader->scan->snapshot};
	int count = chunk.count = reader_skim(attempt->reader, limit, needs_keys(pass), &chunk.ranges);
	int64 duration = pass->timeout > 0 ? Min(RANGE_DURATION, pass->timeout / 8) : RANGE_DURATION;
	int64 next;

	Assert(pass->on_keys == NULL);
	if (count == 0)
		return;
	if (attempt->count == 0)
		attempt->first_seq_id = ((SeqRange *) linitial(chunk.ranges))->first;
	attempt->count += count;
	if (needs_keys(pass))
	{
		chunk.ranges = sift_ranges(pass, chunk.ranges);
		chunk.count = (int) ranges_count(chunk.ranges);
		attempt->parked += count - chunk.count;
	}
	pass->applier->apply_ranges(pass->applier, &chunk);
	if (count < pass->chunk)
		return;

	/* A rest that is not much more is taken at once, which may allow a sequential scan. */
	next = count * duration / Max(GetCurrentTimestamp() - started, 1) + 1;
	if (count < RANGE_SAMPLE)
		next = Min(next, Min((int64) count * 8, RANGE_SAMPLE));
	else if (pass->upto - attempt->reader->position <= 3 * next)
		next *= 3;
	pass->chunk = (int) Min(next, most_events(pass->applier));
}

static void
clear_event_in_hand(Applier *applier)
{
	if (applier->seq_id != NULL)
		*applier->seq_id = 0;
}

/* Reads and applies an attempt's events, a chunk at a time. */
static void
run_attempt(void *arg)
{
	Attempt *attempt = arg;
	Pass *pass = attempt->pass;
	Applier *applier = pass->applier;
	Reader *reader = attempt->reader = open_reader(pass);

	/* A key that is looked up can depend on the event just before. */
	bool is_single = applier->keys_look_up && pass->on_keys == NULL && needs_keys(pass);

	applier_set_current(applier, NULL, 0);
	applier->full = false;
	if (pass->on_keys == NULL)
		applier->begin(applier);
	while (reader->position < pass->upto && attempt->count < attempt->limit && !attempt->over)
	{
		int limit = (int) Min(is_single ? 1 : pass->chunk, attempt->limit - attempt->count);

		if (applier->apply_ranges != NULL)
			take_ranges(attempt, limit);
		else
			take_events(attempt, limit);
		attempt->over = reader->position < pass->upto && is_over(pass, reader->bytes_read);
	}
	if (attempt->count > 1)
		clear_event_in_hand(applier);
	if (pass->on_keys == NULL)
		applier->finish(applier);
	clear_event_in_hand(applier);
	reader_close(reader);
}

/* Moves the position, and keeps the gaps that the attempt has found up to there. */
static void
advance(Pass *pass, const Attempt *attempt, int64 position)
{
	foreach_ptr(SeqRange, gap, attempt->reader->gaps)
	{
		if (gap->first <= position)
			pass->gaps = lappend(pass->gaps, event_range(gap->first, Min(gap->last, position)));
	}
	pass->position = position;
}

/* Calls a visitor for some events, and remembers which of them it has had. */
typedef struct KeysOfNumbers
{
	KeysVisitor visit;
	void *arg;
	List *numbers;
	bool *seen; /* for each of those ranges, which are of one number */
} KeysOfNumbers;

static void
note_seen(const EventKeys *event, void *arg)
{
	KeysOfNumbers *keys = arg;

	keys->seen[ranges_seek(keys->numbers, event->seq_id)] = true;
	keys->visit(event, keys->arg);
}

/* Visits the keys of events that are given as SeqRanges of one.  One that the applier does not take has only its stream. */
static void
visit_keys_of(Applier *applier, List *numbers, KeysVisitor visit, void *arg)
{
	KeysOfNumbers keys = {visit, arg, numbers, palloc0(list_length(numbers) * sizeof(bool))};
	Applier by_stream = {.lane = applier->lane, .merges_tenants = applier->merges_tenants};
	Pass pass = pass_make(applier);

	pass.only = numbers;
	pass.upto = PG_INT64_MAX;
	pass_list_keys(&pass, note_seen, &keys);
	foreach_ptr(SeqRange, number, numbers)
	{
		Event *event;

		CHECK_FOR_INTERRUPTS();
		if (keys.seen[foreach_current_index(number)])
			continue;
		event = reader_fetch(applier->lane, number->first, STREAM_KEY_FIELDS(applier->lane->store));
		visit(event != NULL ? holds_list_keys(&by_stream, event, 1)
							: &(EventKeys){.seq_id = number->first, .keys = &(uint64){0}},
			  arg);
	}
}

typedef struct FailedEvent
{
	Holds *holds;
	Parked parked;
	MemoryContext context; /* for its tenant */
} FailedEvent;

static void
hold_failed(const EventKeys *event, void *arg)
{
	FailedEvent *failed = arg;
	int64 behind = holds_find(failed->holds, event);

	failed->parked = *holds_add(failed->holds, event, behind != 0 ? behind : event->seq_id);
	if (event->tenant != NULL)
		failed->parked.tenant = MemoryContextStrdup(failed->context, event->tenant);
}

typedef struct Question
{
	Pass *pass;
	bool is_taken;
} Question;

static void
ask_whether_taken(const EventKeys *event, void *arg)
{
	Question *question = arg;

	question->is_taken = question->pass->takes(question->pass, event);
}

/* Parks an event that has failed, and has the caller deal with it.  Returns whether to go on past it. */
static bool
settle_fault(Pass *pass, Fault fault)
{
	FailedEvent failed = {.holds = pass->holds, .context = CurrentMemoryContext};
	Question question = {pass, true};
	bool goes_on;

	/* A row that cannot be read fails before anyone is asked about it. */
	if (pass->takes != NULL)
		visit_keys_of(pass->applier, list_make1(event_range(fault.seq_id, fault.seq_id)),
					  ask_whether_taken, &question);
	if (!question.is_taken)
		return true;
	if (pass->holds != NULL && fault.kind == FAILURE_EVENT)
	{
		visit_keys_of(pass->applier, list_make1(event_range(fault.seq_id, fault.seq_id)),
					  hold_failed, &failed);
		fault.parked = &failed.parked;
		if (has_too_many_keys(pass, fault.parked) ||
			(fault.error->sqlerrcode == ERRCODE_PROGRAM_LIMIT_EXCEEDED && pass->limits_keys &&
			 holds_count(pass->holds) > MAX_PARKED_KEYS))
		{
			fault.error = attempt_run(report_too_many_keys, fault.error);
			fault.kind = FAILURE_SETUP;
		}
		else if (fault.parked->behind != fault.seq_id)
		{
			/* Its turn has not come, so it has not failed yet. */
			pass->on_parked(pass, list_make1(&failed.parked));
			return true;
		}
	}
	clear_event_in_hand(pass->applier);
	goes_on = pass->on_fault(pass, &fault);
	Assert(!goes_on || fault.kind == FAILURE_EVENT);
	pass->faults += goes_on;
	return goes_on;
}

/*
 * If an error came from making an event of a row, counts that as the attempt's last,
 * and returns the applier or stage that wanted it.  Otherwise NULL.
 */
static const Applier *
find_unreadable(Attempt *attempt)
{
	const Applier *applier = attempt->pass->applier;
	int preceding;
	int64 seq_id = attempt->reader != NULL ? reader_blame(attempt->reader, &preceding) : 0;

	if (seq_id == 0)
		return NULL;
	attempt->count += preceding + 1;
	if (attempt->count == 1)
		attempt->first_seq_id = seq_id;
	foreach_ptr(Applier, stage, applier->stages)
	{
		if (stage->selector == attempt->reader->wanting)
			return stage;
	}
	return applier->stages != NIL ? linitial(applier->stages) : applier;
}

/* The place among an attempt's events of the one in hand, which may be a copy; or -1 if that is not known. */
static int64
find_culprit(const Attempt *attempt)
{
	const Applier *applier = attempt->pass->applier;

	if (attempt->count == 1)
		return 0;
	for (int64 i = 0; applier->ncurrent == 1 && i < attempt->count - attempt->before_chunk; i++)
	{
		if (event_seq_id(&attempt->chunk[i]) == applier->last_seq_id)
			return attempt->before_chunk + i;
	}
	return -1;
}

/* Does a row that cannot be read in full lie outside the pass, as another tenant's or nobody's? */
static bool
is_other_tenants(const Pass *pass, int64 seq_id)
{
	Event *event;

	if (pass->tenants == NIL)
		return false;
	event = reader_fetch(pass->applier->lane, seq_id, FIELD(EVENT_TENANT_ID));
	return event == NULL || event->nulls[EVENT_TENANT_ID] ||
		   !names_contain(pass->tenants, event_text(event, EVENT_TENANT_ID));
}

/*
 * After an error, makes the next attempt a shorter one or, if the first event has failed,
 * settles that.  Returns whether the pass is past it.  An error that is no event's is raised.
 */
static bool
narrow_down(Pass *pass, Attempt *attempt, ErrorData *error)
{
	const Applier *applier = pass->applier;
	const Applier *reading = find_unreadable(attempt);
	int64 culprit = reading != NULL ? attempt->count - 1 : find_culprit(attempt);
	FailureKind kind = blame_classify(error);

	if (attempt->count == 0 || kind != FAILURE_EVENT)
		ReThrowError(error);
	if (blame_is_table(error))
		kind = FAILURE_SETUP;
	else if (applier->blame != NULL && reading == NULL)
		kind = applier->blame(applier, error);
	if (kind == FAILURE_TRANSIENT)
		ReThrowError(error);

	pass->suspects = culprit == 0 ? 0 : culprit > 0 ? culprit + 1 : attempt->count;
	pass->attempt_limit = culprit == 0	? Max(pass->since_fault, 1)
						  : culprit > 0 ? culprit
										: attempt->count / 2;
	pass->stopped = false;
	if (culprit != 0)
		return false;
	pass->since_fault = 0;
	pass->events++;
	if (reading != NULL && is_other_tenants(pass, attempt->first_seq_id))
		return true;
	pass->stopped = !settle_fault(
		pass, (Fault){attempt->first_seq_id, error, kind,
					  (reading != NULL ? reading : applier->at_work)->projection, NULL});
	return !pass->stopped;
}

/* How many events the pass may still take in this transaction's share. */
static int64
count_events_left(const Pass *pass)
{
	int most = most_events(pass->applier);

	return (pass->batch_size > 0 ? Min(pass->batch_size, most) : most) - pass->events;
}

/* Makes one attempt, in memory that the caller resets.  Returns whether that has used up the pass's share. */
static bool
try_attempt(Pass *pass, MemoryContext scratch)
{
	Attempt attempt = {.pass = pass, .limit = Min(pass->attempt_limit, count_events_left(pass))};
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	ErrorData *error = NULL;
	bool passed;

	deadline_renew(pass->timeout, pass->timeout);
	if (pass->on_fault != NULL)
		error = attempt_run(run_attempt, &attempt);
	else
		run_attempt(&attempt);
	passed = error != NULL && narrow_down(pass, &attempt, error);
	MemoryContextSwitchTo(caller);

	if (error == NULL)
	{
		advance(pass, &attempt, attempt.reader->position);
		pass->applied += attempt.count - attempt.parked;
		pass->events += attempt.count - attempt.parked;
		pass->since_fault += attempt.count;
		pass->bytes += attempt.reader->bytes_read;
		pass->subtransactions++;
		pass->suspects = Max(pass->suspects - attempt.count, 0);
		pass->attempt_limit = pass->suspects > 0
								  ? Max(pass->suspects / 2, 1)
								  : Min(pass->attempt_limit * 2, most_events(pass->applier));
	}
	else if (passed || pass->stopped)
		advance(pass, &attempt, attempt.first_seq_id - (passed ? 0 : 1));
	pass->narrowing = pass->suspects > 0;

	/* However long the narrowing takes, a batch gets somewhere. */
	return (error == NULL || passed) &&
		   ((error == NULL && attempt.over) || count_events_left(pass) <= 0 ||
			pass->subtransactions >= MAX_SUBTRANSACTIONS ||
			(pass->on_fault != NULL && pass->position < pass->upto && is_over(pass, 0)));
}

static bool
ask_whether_in_the_way(void *arg)
{
	Pass *pass = arg;

	if (pass->parallel_duration == 0)
		deadline_renew(pass->timeout, pass->timeout);
	return pass->is_in_the_way(pass);
}

/* Parks the events that a parallel attempt has found to wait. */
static void
park_numbers(void *arg, List *numbers)
{
	Pass waiting = *(Pass *) arg;
	Reader *reader;

	waiting.only = numbers;
	waiting.gap_step = 0;
	reader = open_reader(&waiting);
	while (reader->position < waiting.upto)
	{
		Event *events;
		int count = reader_read(reader, MAX_CHUNK_EVENTS, &events);
		MemoryContext caller = MemoryContextSwitchTo(reader->chunk_context);

		if (count > 0 && sift(arg, &events, count) > 0)
			elog(ERROR, "event " INT64_FORMAT " no longer waits", event_seq_id(events));
		MemoryContextSwitchTo(caller);
	}
	reader_close(reader);
}

/* Has workers join in if that may be and is worth it, and then stops the pass. */
static void
try_parallel_attempt(Pass *pass)
{
	ParallelAttempt attempt = {.job = {.applier = pass->applier,
									   .selection = narrow_selection(pass, pass->applier),
									   .snapshot = pass->snapshot,
									   .gap_step = pass->gap_step,
									   .gaps_after = pass->gaps_after,
									   .holds = needs_keys(pass) ? pass->holds : NULL},
							   .position = pass->position,
							   .upto = pass->upto,
							   .duration = pass->timeout > 0
											   ? Min(pass->parallel_duration, pass->timeout / 8)
											   : pass->parallel_duration,
							   .is_in_the_way = ask_whether_in_the_way,
							   .park = park_numbers,
							   .arg = pass};
	volatile int64 *seq_id = pass->applier->seq_id;
	bool succeeded;

	Assert(pass->snapshot != InvalidSnapshot);

	/* Events come in another order here, so the one in hand says nothing about those before it. */
	pass->applier->seq_id = NULL;
	succeeded = parallel_try(&attempt);
	pass->applier->seq_id = seq_id;
	pass->spoiled = attempt.spoiled;
	pass->stopped = succeeded || attempt.spoiled;
	if (!succeeded)
		return;
	pass->position = attempt.position;
	pass->applied += attempt.events;
	pass->gaps = list_concat(pass->gaps, attempt.gaps);
}

static void
run_attempts(void *arg)
{
	Pass *pass = arg;
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon attempt",
												  ALLOCSET_DEFAULT_SIZES);

	if (pass->is_in_the_way != NULL && !pass->stopped && pass->only == NIL &&
		pass->batch_size == 0 && pass->takes == NULL && pass->find_obstacle == NULL)
		try_parallel_attempt(pass);
	while (pass->position < pass->upto && !pass->stopped)
	{
		bool share_is_used = try_attempt(pass, scratch);

		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(scratch);
		if (share_is_used && pass->is_batch)
			pass->stopped = true;
		else if (share_is_used)
		{
			pass->started = GetCurrentTimestamp();
			pass->bytes = pass->events = pass->subtransactions = 0;
		}
	}
	MemoryContextDelete(scratch);
}

/* Applies the events, and moves the position to "upto" or to where the pass has stopped. */
void
pass_run(Pass *pass)
{
	Assert(pass->on_parked != NULL || (pass->holds == NULL && pass->find_obstacle == NULL));
	Assert(pass->only == NIL || pass->gap_step == 0);
	deadline_run(pass->timeout, run_attempts, pass);
}

/* The same for the events in these SeqRanges, of which there may be none. */
void
pass_run_over(Pass *pass, List *numbers)
{
	if (numbers == NIL)
		return;
	pass->only = numbers;
	pass->position = ((SeqRange *) linitial(numbers))->first - 1;
	pass->upto = ((SeqRange *) llast(numbers))->last;
	pass_run(pass);
	pass->only = NIL;
}

/* Instead of applying the events, archived or not, gives their keys to a visitor.  No event fails. */
void
pass_list_keys(Pass *pass, KeysVisitor visit, void *arg)
{
	Assert(pass->on_fault == NULL && !pass->is_batch);
	pass->on_keys = visit;
	pass->arg = arg;
	pass->retrying = true;
	pass->batch_size = 0;
	pass_run(pass);
}

/*
 * Does the projection's on_error let a pass go on past this fault?  A rebuild that does not park
 * makes no new letter of an event that has been applied before, since rows would lose it.
 */
bool
pass_may_go_past(const Pass *pass, const Fault *fault, bool rebuilding)
{
	Applier *applier = pass->applier;
	bool is_replay = false;

	foreach_ptr(Applier, part, applier_parts(applier))
		is_replay |= applier_is_replay(part, fault->seq_id);
	return fault->kind == FAILURE_EVENT && applier->projection->on_error != ON_ERROR_PAUSE &&
		   !(applier->projection->on_error == ON_ERROR_PARK && applier->cannot_park) &&
		   !(applier->projection->on_error == ON_ERROR_DEAD_LETTER && rebuilding && is_replay);
}

typedef struct Restoring
{
	Holds *holds;
	List *parked;
	List *numbers;
} Restoring;

static void
restore_hold(const EventKeys *event, void *arg)
{
	Restoring *restoring = arg;
	const Parked *parked =
		list_nth(restoring->parked, ranges_seek(restoring->numbers, event->seq_id));

	(void) holds_add(restoring->holds, event, parked->behind);
}

/* Makes events that were Parked earlier, and are given in order, hold the keys that they have now. */
void
pass_restore_holds(Applier *applier, Holds *holds, List *parked)
{
	Restoring restoring = {holds, parked, NIL};

	foreach_ptr(Parked, event, parked)
		restoring.numbers = lappend(restoring.numbers, event_range(event->seq_id, event->seq_id));
	if (parked != NIL)
		visit_keys_of(applier, restoring.numbers, restore_hold, &restoring);
}
