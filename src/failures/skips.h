/*
 * skips.h
 *		The events that an operator has told a shard to pass over.
 */
#ifndef PD_SKIPS_H
#define PD_SKIPS_H

#include "catalog/shard.h"

extern List *skips_read(const Shard *shard);
extern void skips_add(const Shard *shard, const Letter *letter);
extern void skips_restore_letters(const Shard *shard, int64 after, int64 upto);
extern void skips_copy(const Shard *from, const Shard *to);
extern void skips_blank_letter(const Store *store, const Projection *runner, const Letter *letter);
extern void skips_remove(const Shard *shard, int64 seq_id);

#endif
