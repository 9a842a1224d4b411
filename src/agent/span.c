/*
 * span.c
 *		Applies a stretch of numbers, narrowing a failure down to its event.
 *
 * Events are applied in runs, each in a subtransaction, and all is well if one
 * run takes the whole batch.  After a failure the run is repeated up to the
 * event that was being applied or, where that is not known, with half the
 * events.  An event is at fault only once it has failed as the first of a run.
 * Runs then start at about the distance between the last two faults, which
 * keeps the work linear however many events are bad.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/memutils.h"

#include "agent/failure.h"
#include "agent/span.h"
#include "base/attempt.h"
#include "base/clock.h"
#include "base/locks.h"
#include "base/settings.h"
#include "catalog/skips.h"

#define MAX_BATCH_EVENTS 1000000
#define BATCH_DURATION MSECS(500)

/* The longer such a batch is, the less often it writes a row. */
#define BUFFERED_BATCH_DURATION SECS(2)

/* Among shards that share keys. */
#define TURN_DURATION MSECS(50)

/* Looking for processes that wait for us takes a pass over all of them. */
#define WAITER_CHECK_INTERVAL MSECS(2)

/* Beyond the subtransactions that a PGPROC can list, every snapshot gets slower. */
#define MAX_RUNS (PGPROC_MAX_CACHED_SUBXIDS - 8)

/* Chunks grow until one takes this long, so that a batch can end on time. */
#define CHUNK_DURATION MSECS(5)

/* Numbers per second below which a batch starts with a single event. */
#define SLOW_RATE 10

typedef struct Run
{
	Spans *spans;
	int64 after;
	int64 upto;
	int64 limit;

	EventReader *reader;
	const Event *chunk;
	int64 before_chunk; /* events of earlier chunks */
	int64 count;		/* events handed to the applier */
	int64 first_seq_id;
} Run;

void
span_begin(Spans *spans, Shard *shard, Applier *applier, YieldCheck should_yield)
{
	bool wary = shard->failure.kind != FAILURE_NONE ||
				(shard->rate > 0 && shard->rate < SLOW_RATE && shard->projection->batch_size == 0);

	*spans = (Spans){.shard = shard,
					 .applier = applier,
					 .should_yield = should_yield,
					 .skips = skips_read(shard),
					 .started = GetCurrentTimestamp(),
					 .chunk = wary ? 1 : applier->first_chunk,
					 .run_limit = MAX_BATCH_EVENTS};
}

static int64
events_left(const Spans *spans)
{
	int batch_size = spans->shard->projection->batch_size;

	return (batch_size > 0 ? batch_size : MAX_BATCH_EVENTS) - spans->applied - spans->letters;
}

static bool
is_in_the_way(Spans *spans, TimestampTz now)
{
	if (now - spans->waiters_checked_at < WAITER_CHECK_INTERVAL)
		return false;
	spans->waiters_checked_at = now;
	return locks_are_wanted(now - spans->started >= TURN_DURATION);
}

static bool
is_time_up(Spans *spans, TimestampTz now)
{
	int64 timeout = spans->shard->projection->timeout;
	int64 elapsed = now - spans->started;

	/* A batch that ended in the middle of narrowing would leave the next to begin it again. */
	return (spans->suspects == 0 &&
			elapsed >= (spans->applier->buffers ? BUFFERED_BATCH_DURATION : BATCH_DURATION)) ||
		   (timeout > 0 && elapsed >= timeout / 4) || is_in_the_way(spans, now) ||
		   (spans->should_yield != NULL && spans->should_yield(elapsed));
}

/* What user code keeps of the events, until the commit, is not known. */
static bool
is_memory_used(const Spans *spans, const EventReader *reader)
{
	return !spans->applier->buffers &&
		   spans->bytes + reader->bytes_read >= settings_batch_bytes() / 4 * 3;
}

static void
resize_chunk(Spans *spans, int count, int64 took)
{
	int most = Max(MAX_CHUNK_EVENTS, spans->applier->first_chunk);

	if (took < CHUNK_DURATION && count == spans->chunk)
		spans->chunk = Min(spans->chunk * 2, most);
	else if (took > 8 * CHUNK_DURATION && spans->shard->projection->batch_size == 0)
		spans->chunk = Max(count / 2, 1);
}

static void
apply_chunks(Run *run)
{
	Spans *spans = run->spans;
	EventReader *reader = run->reader;
	TimestampTz now = GetCurrentTimestamp();

	while (reader->position < run->upto && run->count < run->limit)
	{
		TimestampTz chunk_started = now;
		Event *events;
		int count = reader_read(reader, (int) Min(spans->chunk, run->limit - run->count), &events);

		if (count > 0)
		{
			if (run->count == 0)
				run->first_seq_id = event_seq_id(&events[0]);
			run->chunk = events;
			run->before_chunk = run->count;
			run->count += count;
			spans->applier->apply(spans->applier, events, count);
		}

		now = GetCurrentTimestamp();
		resize_chunk(spans, count, now - chunk_started);
		if (reader->position < run->upto &&
			(is_memory_used(spans, reader) || is_time_up(spans, now)))
		{
			spans->over = true;
			break;
		}
	}
}

static void
perform_run(void *arg)
{
	Run *run = arg;
	Applier *applier = run->spans->applier;

	applier->current = NULL;
	run->reader = reader_open(applier->lane, &applier->filter);
	run->reader->gap_step = run->spans->gap_step;
	run->reader->gaps_after = run->spans->gaps_after;
	reader_seek(run->reader, run->after, run->upto);

	applier->begin(applier);
	apply_chunks(run);
	if (run->count > 1)
		*applier_last_seq_id = 0;
	applier->finish(applier);
	*applier_last_seq_id = 0;
	reader_close(run->reader);
}

/* Copies the run's gaps below a number out of its memory. */
static void
keep_gaps(const Run *run, int64 below, List **gaps)
{
	ListCell *cell;

	foreach(cell, run->reader->gaps)
	{
		SeqRange *gap = lfirst(cell);

		if (gap->last < below && gaps != NULL)
			*gaps = lappend(*gaps, event_range(gap->first, gap->last));
	}
}

/* Returns the new position: before the event, or past it. */
static int64
handle_fault(Spans *spans, int64 seq_id, const ErrorData *error)
{
	Shard *shard = spans->shard;
	Event *event = reader_fetch(shard->lane, seq_id, FIELD(EVENT_TYPE) | FIELD(EVENT_TENANT_ID));
	const char *tenant = event != NULL ? event_text(event, EVENT_TENANT_ID) : shard->lane->tenant;
	bool of_setup =
		failure_is_of_table(error) || (spans->applier->is_setup_fault != NULL &&
									   spans->applier->is_setup_fault(spans->applier, error));
	Letter *letter;

	*applier_last_seq_id = 0;
	if (spans->pause_on_fault || of_setup)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(shard));

		spans->fault = failure_from_error(error, of_setup ? FAILURE_SETUP : FAILURE_EVENT, seq_id);
		spans->fault.event_type = event != NULL ? event_text(event, EVENT_TYPE) : NULL;
		spans->fault.tenant = tenant != NULL ? pstrdup(tenant) : NULL;
		spans->over = true;
		MemoryContextSwitchTo(caller);
		return seq_id - 1;
	}

	letter = letters_new(shard->projection->name, shard->projection->version, tenant, seq_id);
	letters_set_error(letter, error);
	letters_write(shard->lane->store, &letter->id, letters_to_json(shard->lane->store, letter),
				  false);
	spans->letters++;
	spans->run_limit = Max(spans->since_fault, 1);
	spans->since_fault = 0;
	return seq_id;
}

/* Tries one run, and returns the position after it. */
static int64
try_run(Spans *spans, int64 after, int64 upto, MemoryContext context, List **gaps)
{
	Applier *applier = spans->applier;
	Run run = {.spans = spans,
			   .after = after,
			   .upto = upto,
			   .limit = Min(spans->run_limit, events_left(spans))};
	MemoryContext caller = MemoryContextSwitchTo(context);
	ErrorData *error = attempt_run(perform_run, &run);
	int64 culprit = run.count == 1 ? 0 : -1;

	MemoryContextSwitchTo(caller);
	if (error == NULL)
	{
		keep_gaps(&run, PG_INT64_MAX, gaps);
		spans->applied += run.count;
		spans->since_fault += run.count;
		spans->bytes += run.reader->bytes_read;
		spans->runs++;
		spans->suspects = Max(spans->suspects - run.count, 0);
		spans->run_limit = spans->suspects > 0 ? Max(spans->suspects / 2, 1)
											   : Min(spans->run_limit * 2, MAX_BATCH_EVENTS);
		return run.reader->position;
	}

	if (run.count == 0 || failure_classify(error) != FAILURE_EVENT ||
		applier->is_race(applier, error))
		ReThrowError(error);

	spans->over = false;
	if (applier->current != NULL)
		culprit = run.before_chunk + (applier->current - run.chunk);
	if (culprit != 0)
	{
		spans->suspects = culprit > 0 ? culprit + 1 : run.count;
		spans->run_limit = culprit > 0 ? culprit : run.count / 2;
		return after;
	}

	spans->suspects = 0;
	keep_gaps(&run, run.first_seq_id, gaps);
	MemoryContextSwitchTo(context);
	after = handle_fault(spans, run.first_seq_id, error);
	MemoryContextSwitchTo(caller);
	return after;
}

/*
 * Applies the events with after < seq_id <= upto, or as many as the batch has
 * room for, and returns the position reached.  Adds the holes that it passes
 * to *gaps, if that is given.  An error that is no event's fault is rethrown.
 */
int64
span_apply(Spans *spans, int64 after, int64 upto, List **gaps)
{
	int64 failed_before = spans->shard->failure.seq_id;
	int64 position = after;
	MemoryContext context;

	if (spans->over || after >= upto)
		return after;

	/* Commit what precedes an event that ended a whole batch, in case it does so again. */
	if (failed_before - 1 > after && failed_before <= upto)
	{
		upto = failed_before - 1;
		spans->short_of_retry = true;
	}

	context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon run",
									ALLOCSET_DEFAULT_SIZES);
	while (position < upto && !spans->over)
	{
		int64 reached = try_run(spans, position, upto, context, gaps);

		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(context);

		/* However long the narrowing takes, a batch gets somewhere. */
		if (reached > position)
			spans->over |= events_left(spans) <= 0 || spans->runs >= MAX_RUNS ||
						   (reached < upto && is_time_up(spans, GetCurrentTimestamp()));
		position = reached;
	}
	MemoryContextDelete(context);

	spans->over |= spans->short_of_retry;
	skips_restore_letters(spans->shard, after, position, spans->skips);
	return position;
}
