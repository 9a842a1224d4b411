/*
 * batch.h
 *		Advances one shard by one batch.
 */
#ifndef PD_BATCH_H
#define PD_BATCH_H

#include "agent/span.h"

typedef enum BatchOutcome
{
	BATCH_DONE,		  /* nothing more to do for now */
	BATCH_MORE,		  /* there is more */
	BATCH_BUSY,		  /* other shards with its keys have not let it have a turn */
	BATCH_NEEDS_MARK, /* the stored mark cannot be trusted */
	BATCH_PAUSED	  /* see the shard's failure and next_retry_at */
} BatchOutcome;

typedef struct Batch
{
	/* By hand: waits for locks, and ignores a stop and a backoff. */
	bool manual;
	int64 limit; /* go no further than this */
	YieldCheck should_yield;

	Shard *shard;
	bool moved;
	bool held_back; /* by a projection that it runs after */
} Batch;

extern BatchOutcome batch_run(Batch *batch, Projection *projection, Lane *lane);
extern bool batch_has_applied(const Shard *shard, int64 seq_id);
extern int64 batch_bound(const Shard *shard, const char **bound_by);

#endif
