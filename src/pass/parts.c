/*
 * parts.c
 *		The shared memory of a parallel attempt: what there is to do, and who does it.
 *
 * The leader depends on no worker.  Whatever part one gives back, or keeps for too
 * long, the leader does itself, and what that worker may deliver later is ignored.
 * So a worker's error needs no report: if it is an event's, the leader meets it too.
 */
#include "postgres.h"

#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "base/clock.h"
#include "pass/parts.h"

/* A range should fit a processor's cache, and end soon for whoever waits for the last one. */
#define RANGES_PER_MEMORY 32
#define RANGE_DURATION MSECS(20)
#define RANGE_GROWTH 4

#define WAIT_MSECS 2

/* Makes the next range the taker's.  NULL if enough has been read, which then stays so. */
Part *
parts_take_range(Parts *parts, PartState taker)
{
	TimestampTz now = GetCurrentTimestamp();
	Part *range = NULL;

	SpinLockAcquire(&parts->mutex);
	if (parts->nranges == MAX_RANGES || parts->phase != ATTEMPT_READING ||
		(parts->nranges > 0 && (parts->bytes >= parts->read_bytes || now >= parts->read_until)))
		parts->upto = parts->position;
	if (parts->position < parts->upto)
	{
		range = &parts->ranges[parts->nranges++];
		range->state = taker;
		range->taken_at = now;
		range->after = parts->position;
		range->upto = parts->position += Min(parts->width, parts->upto - parts->position);
	}
	SpinLockRelease(&parts->mutex);
	return range;
}

/* Makes the next bucket the taker's.  NULL if all are taken, or if the ranges are not read yet. */
Part *
parts_take_bucket(Parts *parts, PartState taker)
{
	TimestampTz now = GetCurrentTimestamp();
	Part *bucket = NULL;

	SpinLockAcquire(&parts->mutex);
	if (parts->phase == ATTEMPT_FOLDING && parts->nbuckets < ROW_BUCKETS)
	{
		bucket = &parts->buckets[parts->nbuckets++];
		bucket->state = taker;
		bucket->taken_at = now;
	}
	SpinLockRelease(&parts->mutex);
	return bucket;
}

/* Makes a part the leader's, if its worker has returned it or has had it for that long. */
bool
parts_take_over(Parts *parts, Part *part, int64 patience)
{
	TimestampTz now = GetCurrentTimestamp();
	bool taken;

	SpinLockAcquire(&parts->mutex);
	taken = part->state == PART_RETURNED ||
			(part->state == PART_AT_WORKER && now - part->taken_at >= patience);
	if (taken)
		part->state = PART_AT_LEADER;
	SpinLockRelease(&parts->mutex);
	return taken;
}

/* Chooses the width of further ranges by what one has taken in time and space. */
static int64
choose_width(const Parts *parts, const Part *range, Size bytes)
{
	double took = (double) (GetCurrentTimestamp() - range->taken_at);
	double by_time = RANGE_DURATION / Max(took, 1);
	double by_space = (double) parts->batch_bytes / RANGES_PER_MEMORY / (double) Max(bytes, 1);
	double width =
		(double) (range->upto - range->after) * Min(Min(by_time, by_space), RANGE_GROWTH);

	return (int64) Min(width, (double) (PG_INT64_MAX / 2)) + 1;
}

/* Stores the result of a part, unless it has been taken away meanwhile. */
void
parts_finish(Parts *parts, Part *part, PartState taker, const Part *result)
{
	Size bytes = result->file.offsets[SPOOL_SECTIONS];
	int64 width = part->upto > part->after ? choose_width(parts, part, bytes) : 0;

	SpinLockAcquire(&parts->mutex);
	if (part->state == taker)
	{
		part->state = result->state;
		part->events = result->events;
		part->copies = result->copies;
		part->file = result->file;
		parts->bytes += bytes;
		parts->joined |= taker == PART_AT_WORKER;
		if (width > 0)
			parts->width = width;
	}
	SpinLockRelease(&parts->mutex);
	ConditionVariableBroadcast(&parts->changed);
}

/* For a worker that will not finish its part. */
void
parts_return(Parts *parts, Part *part)
{
	SpinLockAcquire(&parts->mutex);
	if (part->state == PART_AT_WORKER)
		part->state = PART_RETURNED;
	SpinLockRelease(&parts->mutex);
}

PartState
parts_get_state(Parts *parts, const Part *part)
{
	PartState state;

	SpinLockAcquire(&parts->mutex);
	state = part->state;
	SpinLockRelease(&parts->mutex);
	return state;
}

/* The size of the files of all parts that are done. */
Size
parts_count_bytes(Parts *parts)
{
	Size bytes;

	SpinLockAcquire(&parts->mutex);
	bytes = parts->bytes;
	SpinLockRelease(&parts->mutex);
	return bytes;
}

AttemptPhase
parts_get_phase(Parts *parts)
{
	AttemptPhase phase;

	SpinLockAcquire(&parts->mutex);
	phase = parts->phase;
	SpinLockRelease(&parts->mutex);
	return phase;
}

void
parts_set_phase(Parts *parts, AttemptPhase phase)
{
	SpinLockAcquire(&parts->mutex);
	parts->phase = phase;
	SpinLockRelease(&parts->mutex);
}

/* Sleeps until a part is finished or the leader announces a phase, but for no more than a moment. */
void
parts_await_change(Parts *parts)
{
	ConditionVariablePrepareToSleep(&parts->changed);
	(void) ConditionVariableTimedSleep(&parts->changed, WAIT_MSECS, PG_WAIT_EXTENSION);
	ConditionVariableCancelSleep();
}
