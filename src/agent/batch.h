/*
 * batch.h
 *		Advances one shard by one batch: plan, apply, publish.
 */
#ifndef PD_BATCH_H
#define PD_BATCH_H

#include "agent/apply.h"

/* Whether a shard shares its transactions with others. */
typedef enum Sharing
{
	SHARES,
	ALONE_FOR_NOW, /* until it has caught up */
	ALONE_AS_SLOW  /* until it has done so by applying events quickly */
} Sharing;

typedef enum BatchOutcome
{
	BATCH_DONE,			/* nothing more to do for now */
	BATCH_MORE,			/* there is more */
	BATCH_BUSY,			/* other shards have kept the keys that it shares with them */
	BATCH_ALONE,		/* it is to be run again, in a transaction of its own */
	BATCH_AGAIN,		/* another shard has kept their transaction from committing */
	BATCH_NEEDS_READER, /* a consumer has an event that nobody is reading */
	BATCH_NEEDS_MARK,	/* the stored mark cannot be trusted */
	BATCH_PAUSED		/* see the shard's failure and next_retry_at */
} BatchOutcome;

typedef struct Batch
{
	Shard *shard;
	Mark mark;
	int64 stored_mark; /* less than mark.value if the batch has extended the mark itself */
	BatchPlan plan;
	Applied applied;
	bool passed; /* its events are known not to concern it */

	BatchOutcome outcome;
	bool moved;
} Batch;

extern void batch_run(Batch *batch, Projection *projection, Lane *lane,
					  const BatchOptions *options);
extern void batch_settle(Projection *projection, Lane *lane);

/* The steps of batch_run(), for batches that share a transaction. */
extern bool batch_open(Batch *batch, Projection *projection, Lane *lane,
					   const BatchOptions *options);
extern bool batch_open_beside(Batch *batch, Projection *projection, const Batch *opened,
							  const BatchOptions *options);
extern bool batch_is_plain(const Batch *batch);
extern void batch_plan(Batch *batch, Snapshot snapshot, const BatchOptions *options);
extern void batch_pass(List *batches);
extern void batch_publish(Batch *batch);
extern void batch_store_mark(List *batches);

#endif
