/*
 * batch.h
 *		Advances one shard by one batch: plan, apply, publish.
 */
#ifndef PD_BATCH_H
#define PD_BATCH_H

#include "agent/apply.h"

typedef enum BatchOutcome
{
	BATCH_DONE,		  /* nothing more to do for now */
	BATCH_MORE,		  /* there is more */
	BATCH_BUSY,		  /* other shards have kept the keys that it shares with them */
	BATCH_NEEDS_MARK, /* the stored mark cannot be trusted */
	BATCH_PAUSED	  /* see the shard's failure and next_retry_at */
} BatchOutcome;

typedef struct BatchResult
{
	BatchOutcome outcome;
	const Shard *shard;
	bool moved;
	bool held_back; /* by a projection that it runs after */
} BatchResult;

extern BatchResult batch_run(Projection *projection, Lane *lane, const BatchOptions *options);

#endif
