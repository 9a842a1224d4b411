/*
 * claim.h
 *		Locking a shard, for a batch or for control, and finding out who has.
 */
#ifndef PD_CLAIM_H
#define PD_CLAIM_H

#include "catalog/shard.h"

extern bool claim_try_for_batch(uint64 projection_id, const Lane *lane);
extern void claim_for_batch(uint64 projection_id, const Lane *lane);
extern void claim_for_control(uint64 projection_id, const Lane *lane);
extern bool claim_keys_for_batch(const Projection *projection, bool wait_for_ever);
extern void claim_keys_for_control(uint64 projection_id);

extern bool claim_is_held(const Shard *shard);
extern bool claim_is_for_control(const Shard *shard);
extern uint64 claim_count_controls(void);
extern int claim_find_waiting_controller(const Shard *shard);
extern List *claim_list_controllers(const Shard *shard);
extern int claim_find_runner(const Shard *shard);

/* For consumers. */
extern bool claim_try_for_reader(uint64 projection_id, const Lane *lane);
extern bool claim_try_partition(uint64 projection_id, const Lane *lane, int partition);
extern void claim_release_partition(uint64 projection_id, const Lane *lane, int partition);
extern bool claim_has_reader(const Shard *shard, int partition);

#endif
