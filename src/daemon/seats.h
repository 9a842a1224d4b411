/*
 * seats.h
 *		The tasks in which workers take the steps of rebuilds.
 */
#ifndef PD_SEATS_H
#define PD_SEATS_H

#include "base/attempt.h"
#include "catalog/shard.h"
#include "daemon/schedule.h"

extern void seats_run(Job *job, Wakes *followers, ErrorData *(*transact)(AttemptFunction, void *),
					  bool (*should_yield)(int64));
extern bool seats_offer_backlog(const Shard *shard, const Mark *mark);

#endif
