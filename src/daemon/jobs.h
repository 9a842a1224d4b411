/*
 * jobs.h
 *		What a worker does with a mark's or a shard's task.
 */
#ifndef PD_JOBS_H
#define PD_JOBS_H

#include "catalog/cache.h"
#include "daemon/schedule.h"

extern List *jobs_list_stores(const Catalog *catalog);
extern void jobs_forget_other_stores(List *stores, TimestampTz since);

extern void jobs_warm_up(void);
extern void jobs_run_parallel(Job *job);

/* The followers are the tasks that the job wakes once it has committed. */
extern void jobs_run_rebuild(Job *job, Wakes *followers);
extern void jobs_run_mark(Job *job, Wakes *followers);
extern void jobs_run_shards(Job *jobs, int count, Wakes *followers);

#endif
