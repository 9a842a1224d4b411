/*
 * catch_up.c
 *		catch_up(): the agent's work, done by the calling backend.
 *
 * Definitions last for one transaction, so each step looks its shard up again.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "agent/batch.h"
#include "agent/claim.h"
#include "agent/deadline.h"
#include "agent/failure.h"
#include "agent/high_water.h"
#include "api/choose.h"
#include "base/clock.h"
#include "base/compat.h"
#include "base/names.h"
#include "daemon/wake.h"
#include "store/scan.h"

#define PROGRESS_INTERVAL SECS(2)

/* Long enough for an append that is merely in flight. */
#define HOLDER_PATIENCE MSECS(100)

PG_FUNCTION_INFO_V1(pd_catch_up);

typedef struct Goal
{
	uint64 projection_id;
	char *identity;
	char *tenant;
	int64 highest; /* committed when the call began */
	int64 mark;	   /* -1 until it has been refreshed */
	bool held_back;
} Goal;

typedef struct CatchUp
{
	MemoryContext lasting;
	MemoryContext step;
	TimestampTz reported_at;

	/* The first failure, as one or the other.  Other shards go on regardless. */
	ErrorData *error;
	const Shard *paused;

	/* Of the current step. */
	Projection *projection;
	Lane *lane;
	Batch batch;
	BatchOutcome outcome;
} CatchUp;

/* False if the shard is gone. */
static bool
find_shard(CatchUp *state, const Goal *goal)
{
	state->projection = cache_find_projection(cache_get(), goal->projection_id);
	state->lane =
		state->projection != NULL ? lane_find(state->projection->store, goal->tenant) : NULL;
	return state->lane != NULL && state->lane->problem == NULL;
}

static bool
claim_shard(CatchUp *state, const Goal *goal)
{
	if (!find_shard(state, goal))
		return false;
	claim_for_batch(goal->projection_id, state->lane);
	return find_shard(state, goal);
}

static MemoryContext
create_step_context(const CatchUp *state)
{
	return AllocSetContextCreate(state->lasting, "projection_daemon step", ALLOCSET_DEFAULT_SIZES);
}

static void
begin_step(CatchUp *state)
{
	MemoryContextReset(state->step);
	MemoryContextSwitchTo(state->step);
	(void) set_config_option("transaction_isolation", "read committed", PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_LOCAL, true, 0, false);
	PushActiveSnapshot(GetTransactionSnapshot());
}

static void
end_step(CatchUp *state)
{
	PopActiveSnapshot();
	MemoryContextSwitchTo(state->lasting);
	SPI_commit();
	CHECK_FOR_INTERRUPTS();
}

/* Waits out gap_grace, and appends in flight, but not a transaction that stays open. */
static void
refresh_mark(CatchUp *state, Goal *goal)
{
	TimestampTz started = GetCurrentTimestamp();

	for (;;)
	{
		Refresh refresh = {MARK_CURRENT};

		begin_step(state);
		if (find_shard(state, goal))
			refresh = high_water_refresh(state->lane, REFRESH_WRITTEN);
		if (refresh.changed)
			wake_shards(state->projection, list_make1(state->lane));
		end_step(state);

		goal->mark = refresh.mark;
		if (refresh.outcome == MARK_CURRENT ||
			(refresh.outcome == MARK_HELD && refresh.mark >= goal->highest) ||
			(refresh.has_holders && GetCurrentTimestamp() - started >= HOLDER_PATIENCE &&
			 refresh.outcome != MARK_MORE))
			return;
		if (refresh.outcome == MARK_HELD)
			clock_poll_pause(started);
	}
}

static void
run_batch(void *arg)
{
	CatchUp *state = arg;

	state->outcome = batch_run(&state->batch, state->projection, state->lane);
}

COMPAT_NORETURN static void
raise_pause(const Shard *shard)
{
	const char *code = shard->failure.sqlstate;

	ereport(ERROR, errcode(MAKE_SQLSTATE(code[0], code[1], code[2], code[3], code[4])),
			errmsg("shard \"%s\" is paused on event " INT64_FORMAT ": %s", shard->identity,
				   shard->failure.seq_id, shard->failure.message),
			shard->failure.context != NULL ? (errcontext("%s", shard->failure.context)) : 0,
			errhint("Mend the projection and call catch_up() again, or call skip_event()."));
}

/* A failure is recorded as a worker would record it, and raised at the end. */
static void
try_batch(CatchUp *state, const Goal *goal)
{
	ErrorData *error;

	state->batch = (Batch){.manual = true, .limit = goal->mark};
	error = attempt_run(run_batch, state);
	if (error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED && !deadline_expired())
		ReThrowError(error);

	if (error != NULL)
	{
		Failure failure = failure_of_batch(error, *applier_last_seq_id);

		(void) failure_record(state->projection, state->lane, &failure);
		state->outcome = BATCH_PAUSED;
	}
	if (state->outcome == BATCH_PAUSED && state->error == NULL && state->paused == NULL)
	{
		state->error = error;
		state->paused = error == NULL ? state->batch.shard : NULL;

		/* Both are in this step's memory, which therefore stays. */
		state->step = create_step_context(state);
	}
}

static void
report_progress(CatchUp *state, const Goal *goal)
{
	const Shard *shard = state->batch.shard;
	TimestampTz now = GetCurrentTimestamp();

	if (now - state->reported_at < PROGRESS_INTERVAL)
		return;
	state->reported_at = now;
	ereport(NOTICE,
			errmsg("shard \"%s\" is at " INT64_FORMAT " of " INT64_FORMAT ", passing %.0f a second",
				   shard->identity,
				   shard->replay_tenants != NIL ? shard->replay_seq_id : shard->progress.position,
				   goal->mark, shard->rate));
}

/* Returns whether the shard has moved. */
static bool
pursue(CatchUp *state, Goal *goal)
{
	bool moved = false;

	do
	{
		if (goal->mark < 0)
			refresh_mark(state, goal);

		begin_step(state);
		state->outcome = BATCH_DONE;
		goal->held_back = false;
		if (claim_shard(state, goal))
		{
			try_batch(state, goal);
			moved |= state->batch.moved;
			goal->held_back = state->outcome == BATCH_DONE && state->batch.held_back;
			if (state->outcome == BATCH_MORE)
				report_progress(state, goal);
			else
				wake_shards(state->projection, list_make1(state->lane));
		}
		end_step(state);

		if (state->outcome == BATCH_NEEDS_MARK)
			goal->mark = -1;
	} while (state->outcome == BATCH_MORE || state->outcome == BATCH_NEEDS_MARK);
	return moved;
}

static List *
set_goals(List *choices)
{
	List *goals = NIL;
	ListCell *cell;
	ListCell *lane_cell;

	foreach(cell, choices)
	{
		Choice *choice = lfirst(cell);

		if (!choice->projection->store->armed)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("store \"%s\" was restored, and does not run yet",
						   choice->projection->store->name),
					errhint("Call resume_after_restore() once the restore is complete."));
		if (choice->one_tenant)
			lane_check_usable(linitial(choice->lanes));

		foreach(lane_cell, choice->lanes)
		{
			Lane *lane = lfirst(lane_cell);
			Goal *goal = palloc(sizeof(Goal));

			*goal =
				(Goal){.projection_id = choice->projection->id,
					   .identity = names_with_tenant(choice->projection->identity, lane->tenant),
					   .tenant = lane->tenant != NULL ? pstrdup(lane->tenant) : NULL,
					   .highest = scan_last_event(lane, PG_INT64_MAX, NULL),
					   .mark = -1};
			goals = lappend(goals, goal);
		}
	}
	return goals;
}

/* A shard that runs after another is tried again as long as any moves. */
static void
pursue_all(CatchUp *state, List *goals)
{
	bool moved = true;
	ListCell *cell;

	while (goals != NIL && moved)
	{
		moved = false;
		foreach(cell, goals)
		{
			moved |= pursue(state, lfirst(cell));
			if (!((Goal *) lfirst(cell))->held_back)
				goals = foreach_delete_current(goals, cell);
		}
	}

	if (state->error != NULL)
		ReThrowError(state->error);
	if (state->paused != NULL)
		raise_pause(state->paused);
	if (goals != NIL)
		ereport(WARNING, errcode(ERRCODE_WARNING),
				errmsg("shard \"%s\" has gone only as far as the projections that it runs after",
					   ((Goal *) linitial(goals))->identity),
				errhint("Catch those up first, or call catch_up() without a name."));
}

Datum
pd_catch_up(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	CatchUp state = {.reported_at = GetCurrentTimestamp()};
	List *goals;

	if (fcinfo->context == NULL || !IsA(fcinfo->context, CallContext) ||
		((CallContext *) fcinfo->context)->atomic)
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("catch_up() cannot run inside a transaction block"),
				errdetail("It commits each batch."));

	SPI_connect_ext(SPI_OPT_NONATOMIC);
	state.lasting = CurrentMemoryContext;
	state.step = create_step_context(&state);
	PushActiveSnapshot(GetTransactionSnapshot());
	goals = set_goals(choose_all(&args, 0));

	/* Whatever the caller has appended must be committed before a mark is published. */
	end_step(&state);
	pursue_all(&state, goals);
	SPI_finish();
	PG_RETURN_VOID();
}
