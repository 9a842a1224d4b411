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
#include "postmaster/interrupt.h"
#include "storage/lock.h"
#include "utils/backend_status.h"
#include "utils/lsyscache.h"

#include "agent/driver.h"
#include "agent/high_water.h"
#include "agent/interest.h"
#include "applier/blame.h"
#include "base/settings.h"
#include "daemon/jobs.h"
#include "daemon/parallel_task.h"
#include "daemon/pool.h"
#include "daemon/readers.h"
#include "daemon/rebuild_task.h"
#include "daemon/transaction.h"
#include "store/watch.h"

/* The wait after finding a shard locked.  Its holder normally wakes it sooner, on letting go. */
#define BUSY_DELAY SECS(1)

/* The wait after a shard has not got its turn at keys that it shares with others. */
#define SHARED_KEYS_DELAY MSECS(250)

/* The wait after an error that no shard can show. */
#define ERROR_DELAY MSECS(250)

/*
 * A shard that no new event concerns must still record its position, which other daemons'
 * waits read.  It does so when the appends pause, and at the longer interval if they do not.
 */
#define APPEND_PAUSE MSECS(150)
#define LONGEST_LAZINESS MSECS(750)

/*
 * When appends come faster than one for each RUN_COST, and have done so for BURST_RUNS more
 * than that allows, their mark runs only once in a LOADED_INTERVAL.  Batches then grow, and
 * leave the processor to the writers.
 */
#define RUN_COST MSECS(3)
#define BURST_RUNS 24
#define LOADED_INTERVAL MSECS(16)

/* The arguments and results of a mark's transaction. */
typedef struct JobContext
{
	Job *job;
	Wakes *followers;
	int refresh_flags;
	bool records_positions; /* all shards are woken, those without events as bulk work */
	bool left_behind;		/* some shard was not woken */
	int64 advance;			/* numbers that the marks have passed */
} JobContext;

/* Lists the stores whose projections can run.  The catalog is NULL without a usable extension. */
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

/*
 * Stops backends from announcing appends to any store of this database but these.  A store
 * that has been watched only since the given time is spared.
 */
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
 * Loads the stores' tenants before a new worker takes its first task.  With thousands that
 * takes a while, during which a task is better left to the other workers.  An error is
 * ignored, since a job will meet it again and report it.
 */
void
jobs_warm_up(void)
{
	(void) transaction_run(load_tenants, NULL);
}

/*
 * Returns the lanes whose events are in the table of a mark's job, or NIL.  It reads no
 * other store's tenants, since that may fail or block.
 */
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

		/* If a tenant was incomplete, an append to it shows that this has changed. */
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

/*
 * Does the projection need the mark stored before any batch runs?  A consumer's readers wait
 * for the stored one, whoever takes the events.  A command that changes an earlier projection
 * settles that at the stored mark, so a later one must not have applied anything above it.
 */
static bool
needs_stored_mark(const Projection *projection, bool takes)
{
	return projection->kind == KIND_CONSUMER || (takes && projection->after != NIL);
}

/*
 * Wakes the shards that the lane's new events may concern.  Returns whether there are any,
 * and storing the mark can be left to them.
 *
 * The others have only their position to record.  They are woken when the appends pause or
 * LONGEST_LAZINESS is over, which also finds a late event, although that does not move the
 * mark.
 */
static bool
wake_takers(JobContext *context, Lane *lane, List *running, const Refresh *refresh)
{
	Job *job = context->job;
	bool all = (job->flags & WAKE_BULK) || refresh->mark < refresh->previous ||
			   refresh->mark - refresh->previous > CAUGHT_UP ||
			   (refresh->changed && refresh->mark == refresh->previous);
	bool surveyed = false;
	Survey survey = {0};
	bool has_takers = false;
	bool can_store = true;

	foreach_ptr(Projection, projection, running)
	{
		bool takes = all ? refresh->changed || (job->flags & (WAKE_WRITTEN | WAKE_SHARDS))
						 : refresh->changed || (job->flags & WAKE_WRITTEN);

		if (takes && !all && interest_is_selective(projection))
		{
			if (!surveyed && refresh->changed)
				survey =
					interest_survey(lane, refresh->previous, refresh->mark, InvalidSnapshot, 0);
			surveyed = true;
			takes = interest_in(projection, &survey, refresh->previous);
			context->left_behind |= !takes;
		}
		if (takes || context->records_positions)
			queue_collect(context->followers, queue_shard_key(projection, lane),
						  takes ? job->flags & WAKE_BULK : WAKE_BULK);
		if (takes && refresh->unstored != NULL)
			context->followers->items[context->followers->count - 1].surveyed = refresh->mark;
		has_takers |= takes;
		can_store &= !needs_stored_mark(projection, takes);
	}
	return has_takers && can_store;
}

/*
 * Refreshes one lane's mark, notes when it must be refreshed again, and wakes its shards.
 * Returns whether the lane has a shard that runs.
 */
static bool
refresh_lane(JobContext *context, const Catalog *catalog, Lane *lane)
{
	Job *job = context->job;
	Refresh refresh = high_water_refresh(lane, context->refresh_flags);
	List *running = shard_list_running(cache_list_projections(catalog, lane->store), lane);

	if (refresh.outcome == MARK_MORE)
	{
		job->again = true;
		job->again_flags = WAKE_WRITTEN;
	}
	else if (refresh.retry_at != 0)
		job->due = job->due != 0 ? Min(job->due, refresh.retry_at) : refresh.retry_at;

	context->advance += Max(refresh.mark - refresh.previous, 0);
	if (!wake_takers(context, lane, running, &refresh) && refresh.unstored != NULL)
		high_water_store(lane, refresh.unstored);
	return running != NIL;
}

/* Refreshes the marks of all lanes on the job's table.  The argument is a JobContext. */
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

	Assert(IsTransactionState());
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

/*
 * Has a job run again after a short delay, and wake nobody.  It is for an error that no
 * shard's state can show.
 */
static void
retry_later(Job *job, Wakes *followers)
{
	followers->count = 0;
	job->again = false;
	job->again_flags = job->flags & ~WAKE_FORCE;
	job->due = GetCurrentTimestamp() + ERROR_DELAY;
	job->firm = true;
}

/*
 * Charges a run of a mark's task to its account, and makes it rest if that is overdrawn.  A
 * run after a rest is charged by its events, so the rests go on while the appends come fast.
 */
static void
pace(Job *job, int64 advance, TimestampTz started)
{
	TimestampTz limit = started + BURST_RUNS * RUN_COST;
	bool has_rested = job->busy_until > limit - LOADED_INTERVAL;
	int64 runs = has_rested ? Min(advance, BURST_RUNS) : 1;

	job->busy_until = Min(Max(job->busy_until, started) + runs * RUN_COST, limit + LOADED_INTERVAL);
	if (job->busy_until > limit && !job->again && !job->firm)
	{
		job->due = started + LOADED_INTERVAL;
		job->firm = true;
	}
}

/*
 * Runs a mark's task.  After it has moved, or left shards unwoken, it runs again when the
 * appends pause.  That stores a mark which no batch has, and has all positions recorded.
 */
void
jobs_run_mark(Job *job, Wakes *followers)
{
	JobContext context = {.job = job,
						  .followers = followers,
						  .refresh_flags = (job->flags & WAKE_WRITTEN) ? REFRESH_WRITTEN : 0};
	TimestampTz started = GetCurrentTimestamp();
	ErrorData *error;

	Assert(job->key.kind == TASK_MARK);
	pgstat_report_activity(STATE_RUNNING, "high-water mark");
	context.records_positions =
		(job->flags & WAKE_SHARDS) ||
		(job->lazy_since != 0 &&
		 (!(job->flags & WAKE_WRITTEN) || started - job->lazy_since >= LONGEST_LAZINESS));

	/* A batch that waits for its commit to be durable should not hold the mark's lock meanwhile. */
	if (job->flags == WAKE_WRITTEN && !context.records_positions &&
		settings_synchronous_commit == SYNCHRONOUS_COMMIT_OFF)
		context.refresh_flags |= REFRESH_MAY_LEAVE;
	error = transaction_run(refresh_marks, &context);
	if (error != NULL)
	{
		transaction_log_error(error, "refresh a mark");

		/* If it is the ledger that fails, the shards will meet that too, and show it. */
		context.refresh_flags = (context.refresh_flags & REFRESH_WRITTEN) | REFRESH_OWN_ROW;
		if (blame_classify(error) == FAILURE_TRANSIENT ||
			transaction_run(refresh_marks, &context) != NULL)
		{
			retry_later(job, followers);
			return;
		}
	}

	if (context.records_positions)
		job->lazy_since = 0;
	else if (context.left_behind && job->lazy_since == 0)
		job->lazy_since = GetCurrentTimestamp();
	if (job->lazy_since != 0 || (context.advance > 0 && !job->firm && !(job->flags & WAKE_BULK)))
		job->due = Min(job->due != 0 ? job->due : DT_NOEND, GetCurrentTimestamp() + APPEND_PAUSE);
	if (context.advance > 0)
		pace(job, context.advance, started);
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
	return ConfigReloadPending || schedule_should_yield(my_slot, elapsed);
}

/* A driver for the job in this worker.  If a worker has exited during the job, it only records that. */
static Driver
make_driver(const Job *job)
{
	return (Driver){
		.transact = transact,
		.options = {.limit = PG_INT64_MAX,
					.behind = job->behind,
					.surveyed = job->surveyed,
					.hopeful = job->surveyed > 0 && job->sharing == SHARES && !job->behind,
					.should_yield = should_yield,
					.seq_id = &my_slot->seq_id},
		.projection_id = job->key.projection,
		.lane_id = job->key.lane,
		.running = &my_slot->task.projection,
		.sharing = job->sharing,
		.failure = (job->flags & WAKE_EXITED) ? blame_exit(job->exit_seq_id) : (Failure){0},
		.reached = job->position};
}

void
jobs_run_rebuild(Job *job, Wakes *followers)
{
	Driver driver = make_driver(job);

	rebuild_task_run(job, &driver);
}

void
jobs_run_parallel(Job *job)
{
	Driver driver = make_driver(job);

	parallel_task_run(job, &driver);
}

/* Decides from the outcome of a batch what becomes of the shard's task, and whom it wakes. */
static void
conclude(Job *job, const Driver *driver, Wakes *followers)
{
	TaskKey follower = job->key;

	job->sharing = driver->sharing;
	if (job->sharing == SHARES &&
		(driver->outcome == BATCH_ALONE || driver->outcome == BATCH_PAUSED))
		job->sharing = ALONE_FOR_NOW;
	job->position = driver->reached;
	foreach_ptr(uint64, id, driver->followers)
	{
		follower.projection = *id;
		queue_collect(followers, follower, 0);
	}
	if (driver->record_error != NULL)
	{
		transaction_log_error(driver->record_error, "record a shard's failure");
		retry_later(job, followers);
	}
	else if (driver->locked_out)
	{
		job->due = GetCurrentTimestamp() + BUSY_DELAY;
		job->again_flags = job->flags & WAKE_EXITED;
	}
	else if (driver->outcome == BATCH_ALONE || driver->outcome == BATCH_AGAIN)
		job->at_once = true;
	else if (driver->outcome == BATCH_NEEDS_READER)
		readers_wake(&job->key);
	else if (driver->outcome == BATCH_BUSY)
		job->due = GetCurrentTimestamp() + SHARED_KEYS_DELAY;
	else if (driver->outcome == BATCH_NEEDS_MARK)
		queue_collect(followers, queue_mark_key(job->key.relid),
					  WAKE_WRITTEN | WAKE_SHARDS | WAKE_FORCE | (job->flags & WAKE_BULK));
	else if (driver->outcome == BATCH_PAUSED)
	{
		job->due = driver->retry_at;
		job->firm = true;
	}
	else
		job->again = driver->outcome == BATCH_MORE;
}

/* Runs a batch for each job.  Several must be of one lane, and share a transaction. */
void
jobs_run_shards(Job *jobs, int count, Wakes *followers)
{
	Driver *drivers = palloc(count * sizeof(Driver));

	for (int i = 0; i < count; i++)
		drivers[i] = make_driver(&jobs[i]);
	if (count == 1)
		driver_run(&drivers[0], &driver_for_batch);
	else
		driver_run_together(drivers, count);
	for (int i = 0; i < count; i++)
		conclude(&jobs[i], &drivers[i], followers);
}
