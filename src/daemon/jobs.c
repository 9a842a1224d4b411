/*
 * jobs.c
 *		What a worker does with a mark's or a shard's task.
 *
 * A task may be stale: its projection, tenant or store may be gone.  Then it
 * does nothing, and so ends.
 */
#include "postgres.h"

#include "access/xact.h"
#include "catalog/partition.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/lock.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "agent/batch.h"
#include "agent/claim.h"
#include "agent/failure.h"
#include "agent/high_water.h"
#include "base/clock.h"
#include "base/names.h"
#include "base/settings.h"
#include "daemon/jobs.h"
#include "daemon/transaction.h"

/* After finding a shard claimed.  Whoever has it wakes the shard on letting go. */
#define BUSY_DELAY SECS(1)

/* After waiting in vain for its turn among shards that share keys. */
#define TURN_DELAY MSECS(250)

#define ERROR_DELAY MSECS(250)

typedef struct JobContext
{
	Job *job;
	Wakes *followers;
	YieldCheck should_yield;
	int refresh_flags;
	Failure failure; /* to be recorded, instead of a batch */
} JobContext;

/* Those that may run.  The catalog may be NULL. */
List *
jobs_list_stores(const Catalog *catalog)
{
	List *stores = NIL;
	ListCell *cell;

	foreach(cell, catalog != NULL ? catalog->stores : NIL)
	{
		if (((Store *) lfirst(cell))->armed && ((Store *) lfirst(cell))->problem == NULL)
			stores = lappend(stores, lfirst(cell));
	}
	return stores;
}

/* Lets backends stop watching the stores that are not among these. */
void
jobs_forget_other_stores(List *stores, TimestampTz since)
{
	List *events = NIL;
	ListCell *cell;

	foreach(cell, stores)
		events = lappend_oid(events, ((Store *) lfirst(cell))->events.relid);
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
	ListCell *cell;
	ListCell *lane;

	foreach(cell, stores)
	{
		Store *store = lfirst(cell);

		if (store->events.relid != relid && !list_member_oid(parents, store->events.relid))
			continue;

		/* The lane's table may have partitions of its own. */
		for (int i = 0; i < list_length(parents) && lane_list_on(store, relid) == NIL; i++)
			relid = list_nth_oid(parents, i);

		/* An append shows that the tenant has been completed. */
		foreach(lane, lane_list_on(store, relid))
		{
			if (((Lane *) lfirst(lane))->problem != NULL && !(job->flags & WAKE_BULK))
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
	foreach(cell, refresh.changed || (job->flags & (WAKE_WRITTEN | WAKE_SHARDS)) ? running : NIL)
		queue_collect(context->followers, queue_shard_key(lfirst(cell), lane),
					  job->flags & WAKE_BULK);
	return running != NIL;
}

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
	ListCell *cell;

	if (lanes == NIL)
		jobs_forget_other_stores(stores, DT_NOEND);
	foreach(cell, lanes)
	{
		CHECK_FOR_INTERRUPTS();
		if (((Lane *) lfirst(cell))->problem == NULL)
			has_readers |= refresh_lane(context, catalog, lfirst(cell));
	}

	/* While nothing reads the lane, appends should not pay for a refresh each. */
	if (!has_readers && !job->again && (job->flags & WAKE_WRITTEN) && !(job->flags & WAKE_BULK))
	{
		job->due = GetCurrentTimestamp() + Min(MSECS(settings_poll_interval), SECS(1));
		job->firm = true;
	}
}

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

	/* If it is Marten's table that fails, the shards will meet that too, and show it. */
	context.refresh_flags |= REFRESH_OWN_ROW;
	if (failure_classify(error) == FAILURE_TRANSIENT ||
		transaction_run(refresh_marks, &context) != NULL)
		retry_later(job, followers);
}

static Lane *
find_shard(const TaskKey *key, Projection **projection)
{
	char *other_version;
	Catalog *catalog = cache_try_get(&other_version);
	Store *store;
	ListCell *cell;

	*projection = catalog != NULL ? cache_find_projection(catalog, key->projection) : NULL;
	store = *projection != NULL ? (*projection)->store : NULL;
	if (store == NULL || !store->armed || store->problem != NULL)
		return NULL;

	foreach(cell, lane_list_on(store, key->relid))
	{
		Lane *lane = lfirst(cell);

		if (lane->id != key->lane)
			continue;
		if (lane->problem == NULL)
			return lane;

		/* Whoever woke the shard knows better. */
		lane_recheck(store, true);
		lane = lane_find(store, lane->tenant);
		return lane != NULL && lane->problem == NULL ? lane : NULL;
	}
	return NULL;
}

static void
wake_dependents(JobContext *context, const Projection *projection, const Lane *lane)
{
	ListCell *cell;

	foreach(cell, cache_list_projections(cache_get(), lane->store))
	{
		if (names_contain(((Projection *) lfirst(cell))->after, projection->identity))
			queue_collect(context->followers, queue_shard_key(lfirst(cell), lane), 0);
	}
}

static void
run_batch(JobContext *context, Projection *projection, Lane *lane)
{
	Job *job = context->job;
	Batch batch = {.limit = PG_INT64_MAX, .should_yield = context->should_yield};

	pgstat_report_activity(STATE_RUNNING,
						   psprintf("shard %s of store %s",
									names_with_tenant(projection->identity, lane->tenant),
									lane->store->name));
	switch (batch_run(&batch, projection, lane))
	{
		case BATCH_DONE:
			break;
		case BATCH_MORE:
			job->again = true;
			break;
		case BATCH_BUSY:
			job->due = GetCurrentTimestamp() + TURN_DELAY;
			break;
		case BATCH_NEEDS_MARK:
			queue_collect(context->followers, queue_mark_key(lane->relid),
						  WAKE_WRITTEN | WAKE_FORCE | (job->flags & WAKE_BULK));
			break;
		case BATCH_PAUSED:
			job->due = batch.shard->next_retry_at;
			job->firm = true;
			break;
	}
	if (!batch.moved)
		return;
	wake_dependents(context, projection, lane);

	/* Marks and heartbeats need not wait: they precede this commit in the WAL. */
	if (settings_synchronous_commit != SYNCHRONOUS_COMMIT_OFF)
		(void) set_config_option(
			"synchronous_commit",
			GetConfigOption(EXTENSION_NAME ".synchronous_commit", false, false), PGC_USERSET,
			PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
}

static void
lock_and_run(void *arg)
{
	JobContext *context = arg;
	Job *job = context->job;
	Projection *projection;
	Lane *lane = find_shard(&job->key, &projection);

	if (lane == NULL)
		return;
	if (!claim_try_for_batch(projection->id, lane))
	{
		job->due = GetCurrentTimestamp() + BUSY_DELAY;
		job->again_flags = job->flags & WAKE_EXITED;
		return;
	}

	lane = find_shard(&job->key, &projection);
	if (lane != NULL && context->failure.kind == FAILURE_NONE)
		run_batch(context, projection, lane);
	else if (lane != NULL)
	{
		job->due = failure_record(projection, lane, &context->failure);
		job->firm = true;
	}
}

void
jobs_run_shard(Job *job, Wakes *followers, const WorkerSlot *slot, YieldCheck should_yield)
{
	JobContext context = {.job = job, .followers = followers, .should_yield = should_yield};
	ErrorData *error = NULL;

	if (job->flags & WAKE_EXITED)
		context.failure = failure_of_exit(job->exit_seq_id);
	else if ((error = transaction_run(lock_and_run, &context)) != NULL)
	{
		if (slot->cancelled && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		{
			error->sqlerrcode = ERRCODE_LOCK_NOT_AVAILABLE;
			error->message =
				pstrdup("canceling batch, which waited for a lock while no worker was free");
		}
		context.failure = failure_of_batch(error, *applier_last_seq_id);
		followers->count = 0;
		job->again = false;
	}

	/* Unlike a batch's own locks, these outlive its transaction. */
	LockReleaseSession(USER_LOCKMETHOD);

	if (context.failure.kind != FAILURE_NONE &&
		(error = transaction_run(lock_and_run, &context)) != NULL)
	{
		transaction_log_error(error, "record a shard's failure");
		retry_later(job, followers);
	}
}
