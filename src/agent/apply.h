/*
 * apply.h
 *		The second step of a batch: takes a plan's cursors through a pass.
 */
#ifndef PD_APPLY_H
#define PD_APPLY_H

#include "agent/plan.h"

/* How a batch is to be run. */
typedef struct BatchOptions
{
	bool manual; /* by hand: waits for locks, and ignores a stop and a backoff */
	int64 limit; /* go no further than this */

	bool behind; /* its last batch left work undone */

	/* The mark's task has woken the takers of the events up to here, and left the mark to them.  Or 0. */
	int64 surveyed;

	/* Save the subtransaction, and its transaction id: an event's error ends the batch. */
	bool hopeful;

	/* Given how long the batch has run, says whether other work should come first.  May be unset. */
	bool (*should_yield)(int64 elapsed);

	/* Gets the number of the event in hand, or 0, for whoever has to explain an error or a crash. */
	volatile int64 *seq_id;
} BatchOptions;

typedef struct Applied
{
	TimestampTz started;
	int64 took; /* the applier, with its waits */
	int64 events;
	int64 letters;
	Failure fault;		 /* the event that the shard is to pause on */
	bool short_of_retry; /* it ended before the event that failed last time */
	bool busy;			 /* other shards kept the keys that it shares, and nothing was done */
	bool awaits_reader;	 /* a consumer has come to an event that is not acknowledged ... */
	bool has_reader;	 /* ... and a reader holds its partition */
} Applied;

extern Applied apply_plan(BatchPlan *plan, const BatchOptions *options);

#endif
