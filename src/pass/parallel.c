/*
 * parallel.c
 *		Leads an attempt in which idle workers share the reading and folding of a large backlog.
 *
 * First all processes take ranges of numbers, and sort those events into buckets by
 * their keys, in temporary files.  Then they take buckets, and fold them.  The leader
 * writes all rows, so the attempt commits or fails whole, like any other.  A bucket
 * has few enough rows to stay in memory, in whatever order its keys come.
 *
 * The server's parallel workers would not do, since their leader may neither update
 * a row nor begin a subtransaction while they run.  Ours have transactions of their
 * own, in which they only read.  They cannot see what the leader has written, so this
 * is only for a transaction that has written nothing yet.
 *
 * It is purely a short cut.  After any error the pass goes over the same events by
 * itself, and finds out whose fault that was.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "base/attempt.h"
#include "base/clock.h"
#include "base/memo.h"
#include "base/settings.h"
#include "fold/buckets.h"
#include "fold/fold.h"
#include "pass/parallel.h"
#include "pass/parallel_job.h"
#include "rules/upcast.h"

/* An attempt cannot end halfway, so giving way loses its work.  A further worker starts sooner than this. */
#define GIVE_WAY_DELAY MSECS(40)
#define CHECK_INTERVAL MSECS(2)

/* The pace of the folding counts once it has gone on for this share of the attempt's duration. */
#define PACE_SAMPLE 16

/* A worker may take this long for a part, or a few times what the leader's own have taken. */
#define MIN_PATIENCE MSECS(100)
#define PATIENCE_PER_PART 3

/* Reading ends once the files have this many times batch_memory. */
#define FILES_PER_MEMORY 16

/* After an attempt that was in vain, none is made for this many times as long as it took. */
#define PAUSE_PER_LOSS 10

/* What this process has learnt from its attempts on a shard. */
typedef struct Experience
{
	int64 numbers; /* that fit into one; 0 if unknown */
	TimestampTz none_before;
} Experience;

typedef struct Leader
{
	Participant base;
	ParallelAttempt *attempt;
	int workers;
	MemoryContext caller;
	TimestampTz started;
	TimestampTz checked_at;
	TimestampTz in_the_way_since;
	int64 longest_part; /* of its own */

	/* Once the ranges have been read. */
	TimestampTz folding_since;
	int64 numbers;
	int64 copies;
	int own_buckets;
	int imports; /* of the others' buckets */
	int64 import_time;
	int64 expected_duration; /* set if that is too long */
	bool joined;
} Leader;

const ParallelWorkers *parallel_workers = NULL;

/* A shorter backlog is done before a worker could make up for the files. */
static int64
least_numbers(void)
{
	return settings_batch_memory;
}

/* How long the whole attempt will take at its pace so far, or at least. */
static double
estimate_duration(const Leader *leader, TimestampTz now)
{
	Parts *parts = leader->base.parts;
	double folded = (double) Max(pg_atomic_read_u64(&parts->copies_folded), 1);
	double folding = (double) (now - leader->folding_since);
	double to_fold = folding * ((double) leader->copies / folded - 1);
	double to_write = (double) leader->import_time / Max(leader->imports, 1) *
					  (ROW_BUCKETS - leader->imports - leader->own_buckets);

	if (leader->folding_since == 0 || folding < (double) leader->attempt->duration / PACE_SAMPLE)
		return (double) (now - leader->started);
	return (double) (now - leader->started) + Max(to_fold, to_write);
}

/* The Participant's callback.  It raises an error where the leader has to give up. */
static bool
check_progress(Participant *participant)
{
	Leader *leader = (Leader *) participant;
	const ParallelAttempt *attempt = leader->attempt;
	TimestampTz now = GetCurrentTimestamp();
	double expected;

	CHECK_FOR_INTERRUPTS();
	if (now - leader->checked_at < CHECK_INTERVAL)
		return true;
	leader->checked_at = now;
	leader->in_the_way_since =
		attempt->is_in_the_way(attempt->arg) ? Min(leader->in_the_way_since, now) : DT_NOEND;
	if (now - GIVE_WAY_DELAY >= leader->in_the_way_since)
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE), errmsg("other work is waiting"));

	/* The server counts only the files that a process has open. */
	if (temp_file_limit >= 0 &&
		parts_count_bytes(participant->parts) / 1024 > (Size) temp_file_limit)
		ereport(ERROR, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("its files exceed temp_file_limit"));

	expected = estimate_duration(leader, now);
	if (attempt->duration > 0 && expected > 2.0 * (double) attempt->duration)
	{
		leader->expected_duration = (int64) Min(expected, (double) CLOCK_FOREVER);
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("so many events would take too long"));
	}
	return true;
}

static void
do_part(Leader *leader, Part *part, bool (*work)(Participant *, Part *))
{
	TimestampTz started = GetCurrentTimestamp();

	if (!work(&leader->base, part))
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("the rows of a bucket outgrow batch_memory"));
	leader->longest_part = Max(leader->longest_part, GetCurrentTimestamp() - started);
}

/* Waits for the worker that has a part, or does the part in its place. */
static void
see_through(Leader *leader, Part *part, bool (*work)(Participant *, Part *))
{
	Parts *parts = leader->base.parts;

	while (parts_get_state(parts, part) < PART_DONE)
	{
		if (parts_take_over(parts, part,
							Max(MIN_PATIENCE, PATIENCE_PER_PART * leader->longest_part)))
			do_part(leader, part, work);
		else
			parts_await_change(parts);
		(void) check_progress(&leader->base);
	}
}

static void
read_ranges(Leader *leader)
{
	Parts *parts = leader->base.parts;
	Part *range;

	while ((range = parts_take_range(parts, PART_AT_LEADER)) != NULL)
		do_part(leader, range, exchange_read_range);
	for (int i = 0; i < parts->nranges; i++)
	{
		see_through(leader, &parts->ranges[i], exchange_read_range);
		leader->copies += parts->ranges[i].copies;
	}
	leader->numbers = parts->position - leader->attempt->position;
}

/* Writes a bucket's rows if a worker has computed them. */
static void
write_if_done(Leader *leader, Part *bucket)
{
	Participant *self = &leader->base;
	TimestampTz started = GetCurrentTimestamp();
	MemoryContext caller;

	if (parts_get_state(self->parts, bucket) != PART_DONE)
		return;
	caller = MemoryContextSwitchTo(self->part_context);
	MemoryContextReset(self->part_context);
	buckets_import_rows((Fold *) self->job.applier, &bucket->file, &self->parts->files);
	MemoryContextSwitchTo(caller);
	parts_finish(self->parts, bucket, PART_DONE, &(Part){.state = PART_WRITTEN});
	leader->imports++;
	leader->import_time += GetCurrentTimestamp() - started;
	(void) check_progress(self);
}

/* Writing is what only the leader can do, so that comes before a bucket of its own. */
static void
fold_buckets(Leader *leader)
{
	Parts *parts = leader->base.parts;
	Part *bucket;

	leader->folding_since = GetCurrentTimestamp();
	parts_set_phase(parts, ATTEMPT_FOLDING);
	ConditionVariableBroadcast(&parts->changed);
	while ((bucket = parts_take_bucket(parts, PART_AT_LEADER)) != NULL)
	{
		leader->own_buckets++;
		do_part(leader, bucket, exchange_fold_bucket);
		for (int i = 0; i < ROW_BUCKETS; i++)
			write_if_done(leader, &parts->buckets[i]);
	}
	for (int i = 0; i < ROW_BUCKETS; i++)
	{
		see_through(leader, &parts->buckets[i], exchange_fold_bucket);
		write_if_done(leader, &parts->buckets[i]);
	}
}

/* Has the waiting events parked, and fills in the attempt's results. */
static void
conclude(Leader *leader)
{
	Participant *self = &leader->base;
	ParallelAttempt *attempt = leader->attempt;
	MemoryContext context = CurrentMemoryContext;

	for (int i = 0; i < self->parts->nranges; i++)
	{
		const Part *range = &self->parts->ranges[i];
		List *waiting;
		List *gaps;

		MemoryContextSwitchTo(self->part_context);
		MemoryContextReset(self->part_context);
		waiting = exchange_read_numbers(self, range, SECTION_WAITING);
		if (waiting != NIL)
			attempt->park(attempt->arg, waiting);
		gaps = exchange_read_numbers(self, range, SECTION_GAPS);

		MemoryContextSwitchTo(leader->caller);
		foreach_ptr(SeqRange, gap, gaps)
			attempt->gaps = reader_keep_gap(attempt->gaps, gap->first, gap->last);
		attempt->events += range->events;
	}
	MemoryContextSwitchTo(context);
	leader->joined = self->parts->joined;
}

/* However the leader leaves, its workers are to stop. */
static void
end_attempt(dsm_segment *segment, Datum parts)
{
	parts_set_phase((Parts *) DatumGetPointer(parts), ATTEMPT_OVER);
}

/* Runs in a subtransaction. */
static void
lead(void *arg)
{
	Leader *leader = arg;
	const ParallelAttempt *attempt = leader->attempt;
	StringInfo description = parallel_job_describe(&leader->base.job);
	dsm_segment *segment;
	Parts *parts;

	if (!upcast_is_portable(attempt->job.applier))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("an upcaster may give another result each time"));
	segment = dsm_create(offsetof(Parts, description) + description->len, 0);
	parts = leader->base.parts = dsm_segment_address(segment);
	memset(parts, 0, offsetof(Parts, description));
	memcpy(parts->description, description->data, description->len);
	parts->magic = PARTS_MAGIC;
	parts->leader = MyProc;
	parts->batch_bytes = settings_batch_bytes();
	parts->read_bytes = FILES_PER_MEMORY * parts->batch_bytes;
	if (temp_file_limit >= 0)
		parts->read_bytes = Min(parts->read_bytes, (Size) temp_file_limit * 1024 / 4);
	parts->read_until = attempt->duration > 0 ? leader->started + attempt->duration / 2 : DT_NOEND;
	parts->position = attempt->position;
	parts->upto = attempt->position + leader->numbers;
	parts->width = least_numbers() / 256 + 1;
	SharedFileSetInit(&parts->files, segment);
	ConditionVariableInit(&parts->changed);
	pg_atomic_init_u32(&parts->files_made, 0);
	pg_atomic_init_u64(&parts->copies_folded, 0);
	SpinLockInit(&parts->mutex);
	on_dsm_detach(segment, end_attempt, PointerGetDatum(parts));

	parallel_workers->call(dsm_segment_handle(segment), leader->workers);
	exchange_begin(&leader->base);
	read_ranges(leader);
	fold_buckets(leader);
	conclude(leader);
	exchange_end(&leader->base);
	dsm_detach(segment);
}

/* Notes how many numbers the next attempt should take, or that there should be none for a while. */
static void
learn(Experience *experience, const Leader *leader, bool succeeded)
{
	TimestampTz now = GetCurrentTimestamp();
	int64 took = leader->expected_duration != 0 ? leader->expected_duration : now - leader->started;
	double fitting =
		(double) leader->numbers * (double) leader->attempt->duration / (double) Max(took, 1);

	if (leader->attempt->duration > 0 && (succeeded || leader->expected_duration != 0))
		experience->numbers = (int64) Min(fitting, (double) (PG_INT64_MAX / 2)) + 1;
	if (!leader->joined && (leader->expected_duration == 0 || leader->folding_since == 0 ||
							experience->numbers < ROW_BUCKETS))
	{
		experience->numbers = 0;
		experience->none_before = now + PAUSE_PER_LOSS * (now - leader->started);
	}
}

/*
 * Applies some or all of the events with the help of workers, and moves the attempt's
 * position.  Returns false, with nothing done, if that cannot be, is not worth it or has failed.
 */
bool
parallel_try(ParallelAttempt *attempt)
{
	static Memo experiences;
	Applier *applier = attempt->job.applier;
	const RowStorage *storage;
	Experience *experience;
	MemoryContext context;
	ErrorData *error;
	Leader leader = {
		.base = {.job = attempt->job, .role = PART_AT_LEADER, .may_go_on = check_progress},
		.attempt = attempt,
		.caller = CurrentMemoryContext,
		.in_the_way_since = DT_NOEND,
		.numbers = attempt->upto - attempt->position};

	if (leader.numbers < least_numbers() || parallel_workers == NULL ||
		TransactionIdIsValid(GetTopTransactionIdIfAny()) || IsolationIsSerializable() ||
		!buckets_are_possible(applier))
		return false;
	experience = memo_get(&experiences, applier->lane->store->generation,
						  applier->projection->id ^ applier->lane->id, sizeof(Experience));
	leader.started = GetCurrentTimestamp();
	if (leader.started < experience->none_before ||
		(leader.workers = Min(parallel_workers->count_spare(), ROW_BUCKETS - 1)) <= 0)
		return false;

	/* A rest that is not much more is taken at once. */
	if (attempt->duration > 0 && experience->numbers > 0 &&
		leader.numbers - experience->numbers > experience->numbers / 2)
		leader.numbers = experience->numbers;
	leader.base.job.starts_empty = fold_is_empty(applier);
	context = AllocSetContextCreate(leader.caller, "projection_daemon parallel attempt",
									ALLOCSET_DEFAULT_SIZES);
	MemoryContextSwitchTo(context);
	error = attempt_run(lead, &leader);
	learn(experience, &leader, error == NULL);
	ereport(DEBUG1, errmsg("parallel attempt of \"%s\" on " INT64_FORMAT " numbers: %s",
						   applier->projection->identity, leader.numbers,
						   error != NULL   ? error->message
						   : leader.joined ? "done with workers"
										   : "done alone"));
	MemoryContextSwitchTo(leader.caller);
	MemoryContextDelete(context);

	storage = ((const Fold *) applier)->storage;
	attempt->spoiled = error != NULL && storage != NULL && storage->is_final;
	if (error == NULL)
		attempt->position += leader.numbers;
	return error == NULL;
}
