/*
 * holes.h
 *		The holes that a shard has passed, which a late event may still fill.
 */
#ifndef PD_HOLES_H
#define PD_HOLES_H

#include "catalog/shard.h"

#define MAX_HOLES 1000

/* Lists are of SeqRanges, ascending. */
extern List *holes_read(const Shard *shard);
extern void holes_add(const Shard *shard, List *holes);
extern void holes_remove(const Shard *shard, const SeqRange *hole);
extern void holes_trim(const Shard *shard);
extern void holes_forget_above(const Shard *shard, int64 floor);

#endif
