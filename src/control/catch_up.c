/*
 * catch_up.c
 *		Drives shards to their marks in the calling backend.
 *
 * This is the scheduler's part, by hand: which shard, and when to refresh its
 * mark.  The batches and their failures are the driver's, as in a worker.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/snapmgr.h"

#include "agent/driver.h"
#include "agent/high_water.h"
#include "base/clock.h"
#include "base/names.h"
#include "catalog/choice.h"
#include "control/catch_up.h"
#include "daemon/wake.h"
#include "pass/deadline.h"
#include "recompute/rebuilder.h"
#include "store/scan.h"

#define PROGRESS_INTERVAL SECS(2)

/* Long enough for an append that is merely in flight. */
#define HOLDER_PATIENCE MSECS(100)

typedef struct Goal
{
	uint64 projection_id;
	uint64 lane_id;
	char *identity;
	bool one_tenant;
	int64 highest; /* committed when the call began */
	int64 mark;	   /* -1 until it has been refreshed */
	Refresh refresh;
	bool held_back;
} Goal;

typedef struct CatchUp
{
	TimestampTz reported_at;

	/* The first shard to fail, and why.  The others go on regardless. */
	const Goal *failed;
	Driver failure;
} CatchUp;

/*
 * The driver's transact callback: runs a function and commits.  If it fails, its work is
 * rolled back and the error returned, but a user's cancel is rethrown.
 */
static ErrorData *
transact(AttemptFunction function, void *arg)
{
	ErrorData *error;

	(void) set_config_option("transaction_isolation", "read committed", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_LOCAL, true, 0, false);
	PushActiveSnapshot(GetTransactionSnapshot());
	error = attempt_catching_cancel(function, arg);
	if (error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED && !deadline_expired())
		ReThrowError(error);
	PopActiveSnapshot();
	SPI_commit();
	CHECK_FOR_INTERRUPTS();
	return error;
}

static void
rethrow(ErrorData *error)
{
	if (error != NULL)
		ReThrowError(error);
}

/*
 * Wakes the workers for a goal's shard.  They have left it alone while we had it, and
 * other shards follow its mark.
 */
static void
wake_workers(void *arg)
{
	const Goal *goal = arg;
	Projection *projection;
	Lane *lane = driver_find_shard(goal->projection_id, goal->lane_id, &projection);

	if (lane != NULL)
		wake_shards(projection, list_make1(lane));
}

static void
refresh_once(void *arg)
{
	Goal *goal = arg;
	Projection *projection;
	Lane *lane = driver_find_shard(goal->projection_id, goal->lane_id, &projection);

	goal->refresh =
		lane != NULL ? high_water_refresh(lane, REFRESH_WRITTEN) : (Refresh){MARK_CURRENT};
	if (goal->refresh.changed)
		wake_workers(goal);
}

/*
 * Refreshes the goal's mark until it covers the events that were committed when the call
 * began.  It waits out gap_grace and appends in flight, but not a transaction that stays
 * open.
 */
static void
refresh_mark(Goal *goal)
{
	TimestampTz started = GetCurrentTimestamp();
	const Refresh *refresh = &goal->refresh;

	for (;;)
	{
		MemoryContextReset(CurrentMemoryContext);
		rethrow(transact(refresh_once, goal));
		goal->mark = refresh->mark;
		if (refresh->outcome == MARK_MORE)
			continue;
		if (refresh->outcome == MARK_CURRENT || refresh->mark >= goal->highest ||
			(refresh->has_holders && GetCurrentTimestamp() - started >= HOLDER_PATIENCE))
			return;
		clock_poll_pause(started);
	}
}

/* Runs batches until the shard can go no further.  Returns whether it has moved. */
static bool
pursue(CatchUp *state, Goal *goal)
{
	MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon batch", ALLOCSET_DEFAULT_SIZES));
	bool moved = false;
	int64 seq_id;
	Driver driver;

	do
	{
		if (goal->mark < 0)
			refresh_mark(goal);
		MemoryContextReset(CurrentMemoryContext);
		driver = (Driver){.transact = transact,
						  .options = {.manual = true, .limit = goal->mark, .seq_id = &seq_id},
						  .projection_id = goal->projection_id,
						  .lane_id = goal->lane_id};
		driver_run(&driver, &driver_for_batch);
		rethrow(driver.record_error);

		moved |= driver.moved;
		if (driver.outcome == BATCH_NEEDS_MARK)
			goal->mark = -1;
		if (driver.outcome == BATCH_MORE &&
			GetCurrentTimestamp() - state->reported_at >= PROGRESS_INTERVAL)
		{
			state->reported_at = GetCurrentTimestamp();
			ereport(NOTICE, errmsg("shard \"%s\" is at " INT64_FORMAT " of " INT64_FORMAT
								   ", passing %.0f a second",
								   goal->identity, driver.reached, goal->mark, driver.rate));
		}
	} while (driver.outcome == BATCH_MORE || driver.outcome == BATCH_NEEDS_MARK);
	goal->held_back = driver.outcome == BATCH_DONE && driver.held_back;
	rethrow(transact(wake_workers, goal));

	/* The first failure is in this memory, which therefore stays. */
	if (driver.outcome == BATCH_PAUSED && state->failed == NULL)
	{
		state->failed = goal;
		state->failure = driver;
		MemoryContextSwitchTo(caller);
	}
	else
		MemoryContextDelete(MemoryContextSwitchTo(caller));
	return moved;
}

/* Takes the online rebuilds of the goal's projection to their end, beside any workers. */
static void
finish_rebuilds(const Goal *goal)
{
	MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon step", ALLOCSET_DEFAULT_SIZES));
	TimestampTz started = GetCurrentTimestamp();
	int64 current;
	Driver driver;

	do
	{
		MemoryContextReset(CurrentMemoryContext);
		driver = (Driver){.transact = transact,
						  .wake = wake_shards,
						  .options = {.manual = true, .seq_id = &current},
						  .projection_id = goal->projection_id,
						  .lane_id = goal->one_tenant ? goal->lane_id : 0};
		driver_run(&driver, &rebuilder_routine);
		rethrow(driver.record_error);
		if (driver.outcome != BATCH_PAUSED)
			rethrow(driver.error);
		if (driver.outcome == BATCH_BUSY || driver.outcome == BATCH_PAUSED)
			clock_poll_pause(started);
	} while (driver.outcome != BATCH_DONE);
	MemoryContextDelete(MemoryContextSwitchTo(caller));
}

/* Makes a Goal for each chosen shard, holding what is needed after this transaction has ended. */
static List *
set_goals(List *choices)
{
	List *goals = NIL;

	foreach_ptr(Choice, choice, choices)
	{
		if (choice->projection->store->restored)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("store \"%s\" was restored, and does not run yet",
						   choice->projection->store->name),
					errhint("Call resume_after_restore() once the restore is complete."));
		if (choice->one_tenant)
			lane_check_usable(linitial(choice->lanes));

		foreach_ptr(Lane, lane, choice->lanes)
		{
			Goal *goal = palloc(sizeof(Goal));

			*goal =
				(Goal){.projection_id = choice->projection->id,
					   .identity = names_with_tenant(choice->projection->identity, lane->tenant),
					   .lane_id = lane->id,
					   .one_tenant = choice->one_tenant,
					   .highest = scan_last_event(lane, PG_INT64_MAX, NULL),
					   .mark = -1};
			goals = lappend(goals, goal);
		}
	}
	return goals;
}

/*
 * Runs the chosen shards up to their marks, and then their online rebuilds to the end.
 * The caller is a procedure that has connected to SPI and pushed a snapshot, which this
 * pops.  The first failure is raised at the end.
 */
void
catch_up_shards(List *choices)
{
	CatchUp state = {.reported_at = GetCurrentTimestamp()};
	List *goals = set_goals(choices);
	List *all = list_copy(goals);
	uint64 finished = 0;
	const Failure *failure = &state.failure.failure;
	bool moved = true;
	ListCell *cell;

	/* Whatever the caller has appended must be committed before a mark is published. */
	PopActiveSnapshot();
	SPI_commit();

	/* A shard that runs after another is tried again as long as any moves. */
	while (goals != NIL && moved)
	{
		moved = false;
		foreach(cell, goals)
		{
			moved |= pursue(&state, lfirst(cell));
			if (!((Goal *) lfirst(cell))->held_back)
				goals = foreach_delete_current(goals, cell);
		}
	}

	rethrow(state.failure.error);
	if (state.failed != NULL)
		ereport(ERROR, errcode(letter_sqlerrcode(failure->sqlstate)),
				errmsg("shard \"%s\" is paused on event " INT64_FORMAT ": %s",
					   state.failed->identity, failure->seq_id, failure->message),
				failure->context != NULL ? (errcontext("%s", failure->context)) : 0,
				errhint("Mend the projection and call catch_up() again, or call skip_event()."));
	foreach_ptr(Goal, goal, all)
	{
		if (goal->projection_id != finished && goals == NIL)
			finish_rebuilds(goal);
		finished = goal->projection_id;
	}
	if (goals != NIL)
		ereport(WARNING, errcode(ERRCODE_WARNING),
				errmsg("shard \"%s\" has gone only as far as the projections that it runs after",
					   ((Goal *) linitial(goals))->identity),
				errhint("Catch those up first, or call catch_up() without a name."));
}
