/*
 * span.h
 *		Applies a stretch of numbers, narrowing a failure down to its event.
 */
#ifndef PD_SPAN_H
#define PD_SPAN_H

#include "apply/applier.h"
#include "catalog/shard.h"

/* Given how long the batch has run, says whether other work should come first. */
typedef bool (*YieldCheck)(int64 elapsed);

/* What the spans of one batch share. */
typedef struct Spans
{
	Shard *shard;
	Applier *applier;
	YieldCheck should_yield;
	List *skips;
	int64 gap_step; /* as in EventReader */
	int64 gaps_after;
	bool pause_on_fault;

	TimestampTz started;
	TimestampTz waiters_checked_at;
	int chunk;		   /* events per call of the applier */
	int64 run_limit;   /* events per subtransaction */
	int64 since_fault; /* events applied since the last bad one */
	int64 suspects;	   /* one of the next so many events has failed */
	int runs;
	Size bytes;

	int64 applied;
	int64 letters;
	bool over;			 /* the batch is to end */
	bool short_of_retry; /* it ended before the event that failed last time */
	Failure fault;		 /* the event that it pauses on */
} Spans;

extern void span_begin(Spans *spans, Shard *shard, Applier *applier, YieldCheck should_yield);
extern int64 span_apply(Spans *spans, int64 after, int64 upto, List **gaps);

#endif
