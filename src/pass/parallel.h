/*
 * parallel.h
 *		Leads an attempt in which idle workers share the reading and folding of a large backlog.
 */
#ifndef PD_PARALLEL_H
#define PD_PARALLEL_H

#include "storage/dsm.h"

#include "base/clock.h"
#include "pass/exchange.h"

/* An attempt and its parts give way only to what a batch of this age would: live work, but no other backlog. */
#define PARALLEL_AGE MSECS(50)

/* The way to the workers, which the daemon provides. */
typedef struct ParallelWorkers
{
	int (*count_spare)(void);
	void (*call)(dsm_handle attempt, int count);
} ParallelWorkers;

/* NULL without the preload. */
extern const ParallelWorkers *parallel_workers;

typedef struct ParallelAttempt
{
	ParallelJob job;
	int64 position; /* the events are those with position < seq_id <= upto */
	int64 upto;
	int64 duration; /* to aim at, or 0 for any */

	/* Is asked every few milliseconds.  If the answer stays true, the attempt fails. */
	bool (*is_in_the_way)(void *arg);
	/* Gets the numbers of events that wait behind a letter, in order. */
	void (*park)(void *arg, List *numbers);
	void *arg;

	/* Results, besides the position. */
	int64 events;
	List *gaps;
	bool
		spoiled; /* it has failed, and a storage whose writes are final may have some of its rows */
} ParallelAttempt;

extern bool parallel_try(ParallelAttempt *attempt);

#endif
