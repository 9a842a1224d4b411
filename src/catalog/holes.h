/*
 * holes.h
 *		The numbers that a shard has passed without applying an event: holes,
 *		which a late event may fill, and events that an operator has skipped.
 */
#ifndef PD_HOLES_H
#define PD_HOLES_H

#include "catalog/shard.h"
#include "store/event.h"
#include "store/letters.h"

#define MAX_HOLES 1000

/* Lists are of SeqRanges, ascending. */
extern List *holes_read(const Shard *shard);
extern void holes_add(const Shard *shard, List *holes);
extern void holes_remove(const Shard *shard, const SeqRange *hole);
extern void holes_trim(const Shard *shard);
extern void holes_forget_above(const Shard *shard, int64 floor);

extern List *holes_read_skips(const Shard *shard);
extern void holes_add_skip(const Shard *shard, const Letter *letter);
extern void holes_restore_letters(const Shard *shard, int64 after, int64 upto, List *skips);
extern void holes_remove_skip(const Shard *shard, int64 seq_id);

extern List *holes_merge(List *left, List *right);

#endif
