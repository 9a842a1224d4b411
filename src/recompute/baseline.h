/*
 * baseline.h
 *		Which events the live shards have applied, as of one snapshot.
 */
#ifndef PD_BASELINE_H
#define PD_BASELINE_H

#include "catalog/shard.h"
#include "failures/dead_letters.h"
#include "recompute/scratch.h"

/* One shard's.  It has passed the events with floor < seq_id <= upto. */
typedef struct Baseline
{
	Shard *shard;
	int64 floor;
	int64 upto;
	Letters letters;
	List *holes;	/* SeqRanges, like the next two */
	List *left_out; /* its holes and skips */

	/* All that it has passed and not applied or, if asked for, all that it has never applied. */
	List *unapplied;
} Baseline;

extern List *baseline_read(const Extent *extent, Snapshot snapshot, bool never_applied);
extern bool baseline_is_still_inline(const Shard *shard);
extern void baseline_check_settled(List *baselines);
extern void baseline_check_mergeable(List *baselines);

#endif
