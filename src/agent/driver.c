/*
 * driver.c
 *		Takes one step of a shard or a rebuild, and records its failure; for a worker or for catch_up().
 *
 * Definitions last for one transaction, so the shard is known by its ids, and
 * looked up again after each wait for its lock.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/backend_status.h"
#include "utils/guc.h"

#include "agent/claim.h"
#include "agent/driver.h"
#include "agent/group.h"
#include "agent/tracker.h"
#include "applier/blame.h"
#include "base/clock.h"
#include "base/names.h"
#include "base/settings.h"
#include "catalog/cache.h"
#include "pass/deadline.h"

/* A shard that takes this long for an event would hold up those that it shares a commit with. */
#define SLOW_EVENT MSECS(5)

/* Several drivers in one transaction, each with its member. */
typedef struct Together
{
	BatchGroup group;
	Driver *drivers;
	GroupMember *members;
	int culprit; /* -1 unless a member is at work */
} Together;

/*
 * Looks a shard up by its ids, and returns its lane and projection.  Returns NULL if it is
 * gone or cannot run.
 */
Lane *
driver_find_shard(uint64 projection_id, uint64 lane_id, Projection **projection)
{
	char *other_version;
	Catalog *catalog = cache_try_get(&other_version);
	Lane *lane;

	*projection = catalog != NULL ? cache_find_projection(catalog, projection_id) : NULL;
	if (*projection == NULL || (*projection)->composite != NULL ||
		!store_is_runnable((*projection)->store))
		return NULL;
	lane = lane_find_id((*projection)->store, lane_id);

	/* The tenant may have been completed since this process last looked. */
	if (lane != NULL && lane->problem != NULL)
	{
		lane_recheck((*projection)->store, true);
		lane = lane_find_id((*projection)->store, lane_id);
	}
	return lane != NULL && lane->problem == NULL ? lane : NULL;
}

/*
 * Like driver_find_shard(), but also claims the shard for a batch.  A worker does not wait
 * for the claim: it gets NULL, with locked_out set.
 */
static Lane *
claim_shard(Driver *driver, Projection **projection)
{
	Lane *lane = driver_find_shard(driver->projection_id, driver->lane_id, projection);

	if (lane == NULL)
		return NULL;
	if (driver->options.manual)
		claim_for_batch(driver->projection_id, lane);
	else
		driver->locked_out = !claim_try_for_batch(driver->projection_id, lane);
	return driver->locked_out
			   ? NULL
			   : driver_find_shard(driver->projection_id, driver->lane_id, projection);
}

/* Copies out of a batch what must outlive its transaction, which has yet to commit. */
static void
take_results(Driver *driver, const Batch *batch)
{
	const Shard *shard = batch->shard;
	const Applied *applied = &batch->applied;

	driver->outcome = batch->outcome;
	driver->moved = batch->moved;
	driver->held_back = batch->plan.held_back;
	driver->reached = shard->replay_tenants != NIL ? shard->replay_seq_id : shard->position;
	driver->rate = shard->rate;
	driver->retry_at = shard->next_retry_at;
	driver->failure = shard->failure;
	if (applied->events > 0 && applied->took / applied->events >= SLOW_EVENT)
		driver->sharing = ALONE_AS_SLOW;
	else if (batch->outcome == BATCH_DONE &&
			 (applied->events > 0 || driver->sharing == ALONE_FOR_NOW ||
			  shard->state == SHARD_STOPPED))
		driver->sharing = SHARES;
	if (!batch->moved)
		return;

	foreach_ptr(Projection, other, cache_list_projections(cache_get(), shard->lane->store))
	{
		if (projection_runs_after(other, shard->projection))
			driver->followers = lappend(driver->followers,
										memcpy(palloc(sizeof(uint64)), &other->id, sizeof(uint64)));
	}

	/*
	 * Commit as durably as configured.  Marks and heartbeats need not wait for the WAL
	 * themselves, since they precede this commit in it.
	 */
	if (!driver->options.manual && settings_synchronous_commit != SYNCHRONOUS_COMMIT_OFF)
		(void) set_config_option(
			"synchronous_commit",
			GetConfigOption(EXTENSION_NAME ".synchronous_commit", false, false), PGC_USERSET,
			PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
}

/* Shows the running shard in pg_stat_activity. */
static void
report_activity(const Projection *projection, const Lane *lane, int others)
{
	pgstat_report_activity(
		STATE_RUNNING,
		psprintf("shard %s of store %s%s", names_with_tenant(projection->identity, lane->tenant),
				 lane->store->name, others > 0 ? psprintf(", and %d more", others) : ""));
}

/* The driver's step for a shard: claims it and runs one batch. */
static void
run_batch(void *arg)
{
	Driver *driver = arg;
	Projection *projection;
	Lane *lane = claim_shard(driver, &projection);
	Batch batch;

	if (lane == NULL && !driver->locked_out)
		driver->sharing = SHARES;
	if (lane == NULL)
		return;
	if (!driver->options.manual)
		report_activity(projection, lane, 0);
	batch_run(&batch, projection, lane, &driver->options);
	take_results(driver, &batch);
}

/* Adds the failed event's type and tenant to the driver's failure. */
static void
describe_event(void *arg)
{
	Driver *driver = arg;
	Projection *projection;
	Lane *lane = driver_find_shard(driver->projection_id, driver->lane_id, &projection);

	if (lane != NULL)
		blame_name_event(&driver->failure, lane);
}

/*
 * Pauses the shard on the driver's failure.  The store's tables may be the cause, so
 * whatever reads them here must be allowed to fail.
 */
static void
record_failure(void *arg)
{
	Driver *driver = arg;
	Projection *projection;
	Lane *lane = claim_shard(driver, &projection);
	Shard *shard;

	if (lane == NULL)
		return;
	if (driver->failure.seq_id != 0)
		(void) attempt_run(describe_event, driver);
	shard = shard_read_own(projection, lane);
	tracker_change_shard(shard, &(Transition){.kind = ON_FAILURE, .failure = driver->failure});
	driver->outcome = BATCH_PAUSED;
	driver->retry_at = shard->next_retry_at;
}

const DriverRoutine driver_for_batch = {run_batch, record_failure};

/*
 * Takes a step and, if an error ends it, records that in a second transaction.  A hopeful
 * batch cannot narrow down an event's error, and is left to be run again.
 */
void
driver_run(Driver *driver, const DriverRoutine *routine)
{
	*driver->options.seq_id = 0;
	if (driver->failure.kind == FAILURE_NONE)
	{
		driver->error = driver->transact(routine->step, driver);
		if (driver->error == NULL)
			return;
		driver->moved = false;
		driver->followers = NIL;
		if (driver->options.hopeful && blame_classify(driver->error) == FAILURE_EVENT)
		{
			driver->outcome = BATCH_ALONE;
			return;
		}
		driver->failure = blame_batch(driver->error, *driver->options.seq_id);
		driver->outcome = BATCH_DONE;
	}
	driver->record_error = driver->transact(routine->record_failure, driver);
}

/* Notes which member of a group is at work, so that an error or a crash is put down to it. */
static void
blame(BatchGroup *group, const GroupMember *member)
{
	Together *together = (Together *) group;

	together->culprit = member != NULL ? (int) (member - together->members) : -1;
	*together->drivers[0].running =
		member != NULL ? together->drivers[together->culprit].projection_id : 0;
}

/* The transaction of a group: claims its shards, runs their batches and collects the results. */
static void
run_group(void *arg)
{
	Together *together = arg;
	BatchGroup *group = &together->group;

	foreach_ptr(GroupMember, member, group->members)
	{
		if (claim_shard(&together->drivers[foreach_current_index(member)], &member->projection) ==
			NULL)
			member->projection = NULL;
	}

	/* Look all up again: a claim may have reloaded the definitions, and all must use one copy. */
	foreach_ptr(GroupMember, member, group->members)
	{
		Driver *driver = &together->drivers[foreach_current_index(member)];
		Lane *lane =
			member->projection != NULL
				? driver_find_shard(driver->projection_id, driver->lane_id, &member->projection)
				: NULL;

		if (lane != NULL && group->lane == NULL)
			report_activity(member->projection, group->lane = lane,
							list_length(group->members) - 1);
		if (lane != NULL && lane != group->lane)
			driver->outcome = BATCH_AGAIN;
		if (lane == NULL || lane != group->lane)
			member->projection = NULL;
	}

	group_run(group);
	foreach_ptr(GroupMember, member, group->members)
	{
		Driver *driver = &together->drivers[foreach_current_index(member)];

		if (member->projection != NULL)
			take_results(driver, &member->batch);
		if (member->heavy && driver->sharing == SHARES)
			driver->sharing = ALONE_FOR_NOW;
	}
}

/*
 * Runs a batch for each of several shards of one lane, in one transaction.  The drivers
 * have the same options, but for "surveyed".  An error is not recorded here: the shard that raised it is told
 * to run alone, where it will meet it again.  If no shard is to blame, all are told so.
 */
void
driver_run_together(Driver *drivers, int count)
{
	Together together = {.group = {.options = drivers[0].options, .blame = blame},
						 .drivers = drivers,
						 .members = palloc0(count * sizeof(GroupMember))};

	for (int i = 0; i < count; i++)
	{
		together.group.members = lappend(together.group.members, &together.members[i]);
		together.group.options.surveyed =
			Max(together.group.options.surveyed, drivers[i].options.surveyed);
	}
	blame(&together.group, NULL);
	if (drivers[0].transact(run_group, &together) == NULL)
		return;

	(void) deadline_expired();
	for (int i = 0; i < count; i++)
	{
		drivers[i].outcome =
			together.culprit < 0 || together.culprit == i ? BATCH_ALONE : BATCH_AGAIN;
		drivers[i].locked_out = drivers[i].moved = false;
		drivers[i].followers = NIL;
	}
}
