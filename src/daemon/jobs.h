/*
 * jobs.h
 *		What a worker does with a mark's or a shard's task.
 */
#ifndef PD_JOBS_H
#define PD_JOBS_H

#include "agent/span.h"
#include "catalog/cache.h"
#include "daemon/queue.h"

/* The tasks that a job wakes once it has committed. */
typedef struct Followers
{
	Wake *wakes;
	int count;
	int capacity;
} Followers;

extern void jobs_follow(Followers *followers, TaskKey key, uint8 flags);
extern List *jobs_list_stores(const Catalog *catalog);
extern void jobs_forget_other_stores(List *stores, TimestampTz since);

extern void jobs_run_mark(Job *job, Followers *followers);
extern void jobs_run_shard(Job *job, Followers *followers, const WorkerSlot *slot,
						   YieldCheck should_yield);

#endif
