/*
 * cut.h
 *		Which events the live shards have applied, as of one snapshot.
 */
#ifndef PD_CUT_H
#define PD_CUT_H

#include "catalog/shard.h"
#include "catalog/slices.h"
#include "recompute/scratch.h"

/* One shard's.  It has applied the events with floor < seq_id <= upto, but for those listed. */
typedef struct Cut
{
	Shard *shard;
	int64 floor;
	int64 upto;
	List *holes;   /* SeqRanges */
	List *skips;   /* likewise */
	List *parked;  /* likewise */
	List *letters; /* by number */
} Cut;

extern List *cut_read(const Extent *extent, Snapshot snapshot);
extern bool cut_is_still_inline(const Shard *shard);
extern void cut_check_settled(List *cuts);
extern void cut_check_mergeable(List *cuts);
extern bool cut_align(List *cuts, Slice *slice);
extern List *cut_list_excluded(const Cut *cut, const Slice *slice);
extern char *cut_letter_id(const Letter *letter);
extern int cut_find_letter(const Slice *slice, const Letter *letter);

#endif
