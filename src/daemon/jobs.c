/*
 * jobs.c
 *		What a worker does with a mark's or a shard's task.
 *
 * A task may be stale: its projection, tenant or store may be gone.  Then it
 * does nothing, and so ends.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/lock.h"
#include "utils/backend_status.h"
#include "utils/lsyscache.h"

#include "agent/driver.h"
#include "agent/failure.h"
#include "agent/high_water.h"
#include "base/clock.h"
#include "base/settings.h"
#include "daemon/jobs.h"
#include "daemon/pool.h"
#include "daemon/transaction.h"
#include "store/watch.h"

/* After finding a shard claimed.  Whoever has it wakes the shard on letting go. */
#define BUSY_DELAY SECS(1)

/* After waiting in vain for keys that other shards share. */
#define SHARED_KEYS_DELAY MSECS(250)

#define ERROR_DELAY MSECS(250)

typedef struct JobContext
{
	Job *job;
	Wakes *followers;
	int refresh_flags;
} JobContext;

/* Those that may run.  The catalog may be NULL. */
List *
jobs_list_stores(const Catalog *catalog)
{
	List *stores = NIL;

	if (catalog == NULL)
		return NIL;
	foreach_ptr(Store, store, catalog->stores)
	{
		if (store_is_runnable(store))
			stores = lappend(stores, store);
	}
	return stores;
}

/* Lets backends stop watching the stores that are not among these. */
void
jobs_forget_other_stores(List *stores, TimestampTz since)
{
	List *events = NIL;

	foreach_ptr(Store, store, stores)
		events = lappend_oid(events, store->events.relid);
	watch_keep_only(MyDatabaseId, events, since);
}

static void
load_tenants(void *arg)
{
	char *other_version;
	ListCell *cell;

	foreach(cell, jobs_list_stores(cache_try_get(&other_version)))
		(void) lane_list(lfirst(cell));
}

/*
 * Reading thousands of tenants takes a while, during which a task is better
 * left to the other workers.  A job will meet any error again, and report it.
 */
void
jobs_warm_up(void)
{
	(void) transaction_run(load_tenants, NULL);
}

/* The store is found without reading any other's tenants, which may fail or block. */
static List *
find_lanes(List *stores, const Job *job)
{
	Oid relid = job->key.relid;
	List *parents = get_rel_relispartition(relid) ? get_partition_ancestors(relid) : NIL;

	foreach_ptr(Store, store, stores)
	{
		if (store->events.relid != relid && !list_member_oid(parents, store->events.relid))
			continue;

		/* The lane's table may have partitions of its own. */
		for (int i = 0; i < list_length(parents) && lane_list_on(store, relid) == NIL; i++)
			relid = list_nth_oid(parents, i);

		/* An append shows that the tenant has been completed. */
		foreach_ptr(Lane, other, lane_list_on(store, relid))
		{
			if (other->problem != NULL && !(job->flags & WAKE_BULK))
			{
				lane_recheck(store, true);
				break;
			}
		}
		return lane_list_on(store, relid);
	}
	return NIL;
}

/* Returns whether the lane has a shard that runs. */
static bool
refresh_lane(JobContext *context, const Catalog *catalog, Lane *lane)
{
	Job *job = context->job;
	Refresh refresh = high_water_refresh(lane, context->refresh_flags);
	List *running = shard_list_running(cache_list_projections(catalog, lane->store), lane);
	ListCell *cell;

	if (refresh.outcome == MARK_MORE)
	{
		job->again = true;
		job->again_flags = WAKE_WRITTEN;
	}
	else if (refresh.retry_at != 0)
		job->due = job->due != 0 ? Min(job->due, refresh.retry_at) : refresh.retry_at;

	/* A late event does not move the mark. */
	if (refresh.changed || (job->flags & (WAKE_WRITTEN | WAKE_SHARDS)))
	{
		foreach(cell, running)
			queue_collect(context->followers, queue_shard_key(lfirst(cell), lane),
						  job->flags & WAKE_BULK);
	}
	return running != NIL;
}

/* In a transaction: the marks of the lanes on the job's table. */
static void
refresh_marks(void *arg)
{
	JobContext *context = arg;
	Job *job = context->job;
	char *other_version;
	Catalog *catalog = cache_try_get(&other_version);
	List *stores = jobs_list_stores(catalog);
	List *lanes = find_lanes(stores, job);
	bool has_readers = false;

	if (lanes == NIL)
		jobs_forget_other_stores(stores, DT_NOEND);
	foreach_ptr(Lane, other, lanes)
	{
		CHECK_FOR_INTERRUPTS();
		if (other->problem == NULL)
			has_readers |= refresh_lane(context, catalog, other);
	}

	/* While nothing reads the lane, appends should not pay for a refresh each. */
	if (!has_readers && !job->again && (job->flags & WAKE_WRITTEN) && !(job->flags & WAKE_BULK))
	{
		job->due = GetCurrentTimestamp() + Min(MSECS(settings_poll_interval), SECS(1));
		job->firm = true;
	}
}

/* After an error that no shard can show. */
static void
retry_later(Job *job, Wakes *followers)
{
	followers->count = 0;
	job->again = false;
	job->again_flags = job->flags & ~WAKE_FORCE;
	job->due = GetCurrentTimestamp() + ERROR_DELAY;
	job->firm = true;
}

void
jobs_run_mark(Job *job, Wakes *followers)
{
	JobContext context = {.job = job,
						  .followers = followers,
						  .refresh_flags = (job->flags & WAKE_WRITTEN) ? REFRESH_WRITTEN : 0};
	ErrorData *error;

	pgstat_report_activity(STATE_RUNNING, "high-water mark");
	error = transaction_run(refresh_marks, &context);
	if (error == NULL)
		return;
	transaction_log_error(error, "refresh a mark");

	/* If it is the ledger that fails, the shards will meet that too, and show it. */
	context.refresh_flags |= REFRESH_OWN_ROW;
	if (failure_classify(error) == FAILURE_TRANSIENT ||
		transaction_run(refresh_marks, &context) != NULL)
		retry_later(job, followers);
}

/* A batch's transaction, in a worker. */
static ErrorData *
transact(AttemptFunction function, void *arg)
{
	ErrorData *error = transaction_run(function, arg);

	/* Unlike a batch's own locks, these outlive its transaction. */
	LockReleaseSession(USER_LOCKMETHOD);
	if (error != NULL && my_slot->cancelled && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
	{
		error->sqlerrcode = ERRCODE_LOCK_NOT_AVAILABLE;
		error->message =
			pstrdup("canceling batch, which waited for a lock while no worker was free");
	}
	return error;
}

static bool
should_yield(int64 elapsed)
{
	return ConfigReloadPending || queue_should_yield(my_slot, elapsed);
}

void
jobs_run_shard(Job *job, Wakes *followers)
{
	Driver driver = {.transact = transact,
					 .options = {.limit = PG_INT64_MAX,
								 .should_yield = should_yield,
								 .seq_id = &my_slot->seq_id},
					 .projection_id = job->key.projection,
					 .lane_id = job->key.lane};
	TaskKey follower = job->key;

	if (job->flags & WAKE_EXITED)
		driver.failure = failure_of_exit(job->exit_seq_id);
	driver_run(&driver);

	foreach_ptr(uint64, id, driver.followers)
	{
		follower.projection = *id;
		queue_collect(followers, follower, 0);
	}
	if (driver.record_error != NULL)
	{
		transaction_log_error(driver.record_error, "record a shard's failure");
		retry_later(job, followers);
	}
	else if (driver.locked_out)
	{
		job->due = GetCurrentTimestamp() + BUSY_DELAY;
		job->again_flags = job->flags & WAKE_EXITED;
	}
	else if (driver.outcome == BATCH_BUSY)
		job->due = GetCurrentTimestamp() + SHARED_KEYS_DELAY;
	else if (driver.outcome == BATCH_NEEDS_MARK)
		queue_collect(followers, queue_mark_key(job->key.relid),
					  WAKE_WRITTEN | WAKE_FORCE | (job->flags & WAKE_BULK));
	else if (driver.outcome == BATCH_PAUSED)
	{
		job->due = driver.retry_at;
		job->firm = true;
	}
	else
		job->again = driver.outcome == BATCH_MORE;
}
