/*
 * rivals.h
 *		Another daemon that runs one of our shards.
 */
#ifndef PD_RIVALS_H
#define PD_RIVALS_H

#include "catalog/shard.h"

extern void rivals_install_hook(void);
extern bool rivals_left_trace(const Shard *shard);
extern void rivals_forget_trace(const Shard *shard);
extern void rivals_note_hand_back(const Projection *projection);
extern bool rivals_must_stop(const Shard *shard);
extern void rivals_check(const Shard *shard);

#endif
