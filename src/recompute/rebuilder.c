/*
 * rebuilder.c
 *		Takes the next step of a database's online rebuilds, for the driver.
 *
 * All state is in the tables, so any process can take any step.  A step holds the rebuild's
 * lock, and the projection's as a batch does.  The merge claims the shards, and locks the
 * rebuild's row too, so that nobody ends it or starts it again meanwhile.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "agent/claim.h"
#include "base/locks.h"
#include "base/names.h"
#include "base/relations.h"
#include "catalog/cache.h"
#include "recompute/history_check.h"
#include "recompute/merge.h"
#include "recompute/rebuilder.h"

/* A rule that ends its process must not do so for ever. */
#define MAX_EXITS 3

/* A rebuild that is no further behind than this many numbers is left for the merge to bring up to date. */
#define MERGE_DISTANCE 10000

/* The rebuild that this process has last had to put off, and now tries after all others. */
static int64 put_off = 0;

/* Finds the rebuild's projection and lanes in the definitions as they are now.  False if it cannot run. */
static bool
find_extent(const Rebuild *rebuild, Extent *extent)
{
	Catalog *catalog = cache_get();
	Store *store = cache_find_store(catalog, rebuild->store);
	Projection *projection =
		store != NULL ? cache_find_identity(catalog, store, rebuild->identity) : NULL;
	Rebuild *ended = projection != NULL && !projection_is_fold(projection)
						 ? rebuilds_find(rebuild->id, true)
						 : NULL;
	Lane *lane;

	if (ended != NULL)
	{
		ended->state = REBUILD_CANCELLED;
		rebuilds_save(ended);
	}
	if (projection == NULL || !projection_is_fold(projection) || !store_is_runnable(store))
		return false;
	*extent = scratch_extent(projection, lane_list(store), rebuild->tenant);
	if (rebuild->tenant == NULL || !store_is_partitioned(store))
		return true;
	lane = lane_find(store, rebuild->tenant);
	if (lane == NULL)
		rebuilds_delete(rebuild);
	extent->lanes = list_make1(lane);
	return lane != NULL;
}

/* Is it time to lock the shards, and merge? */
static bool
is_ready(const Rebuild *rebuild, const Extent *extent)
{
	RebuildProgress progress = rebuilds_read_progress(rebuild->id);
	int64 behind = 0;

	if (progress.phase != PHASE_MERGING)
		return false;
	foreach_ptr(Lane, lane, extent->lanes)
		behind += shard_read(extent->projection, lane)->position;
	foreach_ptr(Place, place, progress.places)
		behind -= place->position;
	return behind <= MERGE_DISTANCE;
}

/* Folds, and goes on to the next phase if that gets to the live positions.  Returns whether the merge is next. */
static bool
fold_and_compare(OnlineStep *step)
{
	RebuildPhase phase = step->progress.phase;

	if (!online_step_fold(step, true) || phase == PHASE_MERGING)
		return false;
	if (phase == PHASE_COMPARING)
		online_step_compare(step);
	return ++step->progress.phase == PHASE_MERGING;
}

/* Takes a step, or merges.  The caller has just got the projection's lock, so all is read again. */
static void
take_step(Driver *driver, int64 id, bool merges)
{
	OnlineStep step = {.rebuild = rebuilds_find(id, merges),
					   .should_yield = driver->options.should_yield};
	bool checks_history = false;
	bool valid;

	if (step.rebuild == NULL || !find_extent(step.rebuild, &step.extent))
		return;

	/* As its owner, a worker would wait for a migration without a limit. */
	(void) relations_lock(linitial(step.extent.projection->tables), RowExclusiveLock, NULL, NULL);
	valid = online_step_open(&step);
	if (valid && merges)
		merge_run(&step);
	else if (valid)
		checks_history = fold_and_compare(&step) && !step.rebuild->force;
	if (valid)
		rebuilds_write_progress(&step.progress);
	online_step_close(&step);

	/* Events may have been compacted while they were read.  No shard waits for this. */
	if (checks_history)
		history_check(&step.extent, HISTORY_REFUSE);
	if (!valid)
		rebuilds_restart(step.extent.projection, step.rebuild->tenant);
}

/* Takes the rebuild's next step.  False if someone else is at it, or has locked its projection. */
static bool
advance(Driver *driver, const Rebuild *rebuild, const Extent *extent)
{
	const Projection *projection = extent->projection;
	bool merges;

	if (!locks_try(LOCK_REBUILD, rebuild->id, ExclusiveLock))
		return false;
	*driver->options.seq_id = rebuild->id;
	merges = is_ready(rebuild, extent);
	if (merges)
	{
		claim_for_control(projection->id,
						  rebuild->tenant != NULL || !store_is_partitioned(projection->store)
							  ? linitial(extent->lanes)
							  : NULL);
		driver->wake(projection, extent->lanes);
	}
	else if (!locks_try(LOCK_PROJECTION, projection->id, ShareLock))
		return false;
	take_step(driver, rebuild->id, merges);
	return true;
}

/* Is it one of the rebuilds that the driver is for? */
static bool
is_wanted(const Driver *driver, const Extent *extent)
{
	return (driver->projection_id == 0 || driver->projection_id == extent->projection->id) &&
		   (driver->lane_id == 0 || extent->tenant == NULL ||
			((Lane *) linitial(extent->lanes))->id == driver->lane_id);
}

/* The driver's step: sweeps, and advances the oldest rebuild that can be. */
static void
run_next(void *arg)
{
	Driver *driver = arg;
	char *other_version;
	List *rebuilds;
	int first = 0;

	if (cache_try_get(&other_version) == NULL)
		return;
	rebuilds_sweep();
	rebuilds = rebuilds_list_running();
	foreach_ptr(Rebuild, rebuild, rebuilds)
		first = rebuild->id == put_off ? foreach_current_index(rebuild) + 1 : first;

	/* Nothing announces that a broken store is whole again, so a worker keeps looking. */
	if (rebuilds != NIL && driver->projection_id == 0)
		driver->outcome = BATCH_BUSY;
	for (int i = 0; i < list_length(rebuilds) && driver->outcome != BATCH_MORE; i++)
	{
		const Rebuild *rebuild = list_nth(rebuilds, (first + i) % list_length(rebuilds));
		Extent extent;

		CHECK_FOR_INTERRUPTS();
		*driver->options.seq_id = 0;
		if (find_extent(rebuild, &extent) && is_wanted(driver, &extent))
			driver->outcome = advance(driver, rebuild, &extent) ? BATCH_MORE : BATCH_BUSY;
	}
}

/*
 * Does the error come from a conflict with another transaction, so that the step may be tried
 * again?
 */
static bool
will_pass(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
		   error->sqlerrcode == ERRCODE_OBJECT_IN_USE ||
		   ERRCODE_TO_CATEGORY(error->sqlerrcode) == ERRCODE_TRANSACTION_ROLLBACK;
}

/* Ends the rebuild that a step has failed on, unless another try may do.  There is no error if the worker has exited. */
static void
record_failure(void *arg)
{
	Driver *driver = arg;
	ErrorData *error = driver->error;
	bool gave_way = error != NULL && will_pass(error);
	Rebuild *rebuild;

	put_off = driver->failure.seq_id;
	driver->outcome = gave_way ? BATCH_PAUSED : BATCH_MORE;
	if (put_off == 0 && error != NULL && !gave_way)
		ReThrowError(error);
	(void) cache_get();
	rebuild = rebuilds_find(put_off, false);
	if (rebuild == NULL ||
		(gave_way &&
		 (rebuild->message != NULL || rebuilds_read_progress(put_off).phase != PHASE_MERGING)) ||
		(rebuild = rebuilds_find(put_off, true)) == NULL)
		return;

	if (gave_way)
		rebuild->message = "a lock that the merge of its online rebuild needs";
	else if (error != NULL || ++rebuild->exits >= MAX_EXITS)
	{
		rebuild->state = REBUILD_FAILED;
		rebuild->sqlstate = driver->failure.sqlstate;
		rebuild->message = error == NULL ? "workers keep exiting while at it"
						   : error->hint != NULL
							   ? psprintf("%s %s", attempt_error_text(error), error->hint)
							   : attempt_error_text(error);
		ereport(LOG,
				errmsg("projection_daemon: the rebuild of \"%s\" has failed: %s",
					   names_with_tenant(rebuild->identity, rebuild->tenant), rebuild->message),
				errhidestmt(true));
	}
	rebuilds_save(rebuild);
	rebuilds_sweep();
}

const DriverRoutine rebuilder_routine = {run_next, record_failure};
