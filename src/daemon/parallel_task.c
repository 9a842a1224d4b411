/*
 * parallel_task.c
 *		The tasks in which workers join another process's parallel attempt.
 *
 * They are backlog work, and the attempt does not depend on them.  One that finds
 * no worker in time finds its attempt gone, and ends.  A task's key has the leader's
 * pid as its table, the handle of the shared memory as its projection, and a count as its lane.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/cores.h"
#include "base/settings.h"
#include "daemon/parallel_task.h"
#include "daemon/pool.h"
#include "pass/deadline.h"
#include "pass/parallel.h"
#include "pass/parallel_worker.h"
#include "recompute/saved_rows.h"

/* How many of the tasks in a queue would each keep a worker busy, as far as that matters. */
static int
count_shards(dlist_head *queue)
{
	dlist_iter iterator;
	int depth = SEARCH_DEPTH;
	int count = 0;

	dlist_foreach(iterator, queue)
	{
		if (depth-- == 0)
			break;
		count += queue_task_at(iterator.cur)->key.kind == TASK_SHARD;
	}
	return count;
}

/* How many workers would have both a slot and a core to themselves, besides the caller. */
static int
count_spare(void)
{
	int cores = cores_count() - 1;
	int slots = settings_max_workers;
	int waiting = 0;
	Database *database;

	if (!settings_enabled || RecoveryInProgress())
		return 0;
	LWLockAcquire(&shared->lock, LW_SHARED);
	for (int i = 0; i < settings_max_workers; i++)
	{
		const WorkerSlot *slot = &shared->slots[i];

		/* One that is still leaving the caller's last attempt is as good as idle. */
		bool is_busy = slot != my_slot && shared_slot_is_applying(slot) &&
					   (slot->task.kind != TASK_PARALLEL || slot->task.relid != (Oid) MyProcPid);

		cores -= is_busy;

		/* Another database would soon want its only worker back. */
		slots -= is_busy || slot == my_slot ||
				 (OidIsValid(slot->database) && slot->database != MyDatabaseId &&
				  pool_count_workers(slot->database) == 1);
	}
	database = shared_find_database(MyDatabaseId);
	if (database != NULL)
		waiting = count_shards(&database->live) + count_shards(&database->backlog);
	LWLockRelease(&shared->lock);
	return Min(cores, slots) - waiting;
}

static void
call_workers(dsm_handle attempt, int count)
{
	for (int i = 0; i < count; i++)
		queue_wake((TaskKey){.kind = TASK_PARALLEL,
							 .database = MyDatabaseId,
							 .relid = (Oid) MyProcPid,
							 .projection = attempt,
							 .lane = i},
				   WAKE_BULK);
}

/* Called when the library is preloaded. */
void
parallel_task_install(void)
{
	static const ParallelWorkers workers = {count_spare, call_workers};

	parallel_workers = &workers;
}

/* Takes part in the task's attempt, in a transaction of the worker's driver. */
void
parallel_task_run(Job *job, const Driver *driver)
{
	ParallelCall call = {.attempt = (dsm_handle) job->key.projection,
						 .should_yield = driver->options.should_yield,
						 .load = saved_rows_load};
	ErrorData *error;

	if (job->flags & WAKE_EXITED)
		return;
	error = driver->transact(parallel_worker_join, &call);
	(void) deadline_expired();
	if (error != NULL)
		ereport(DEBUG1,
				errmsg("projection_daemon worker leaves a parallel attempt: %s", error->message));
	job->again = error == NULL && call.yielded;
}
