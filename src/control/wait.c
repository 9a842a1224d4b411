/*
 * wait.c
 *		Waiting until shards have applied what is committed.
 *
 * It polls the tables, and so works whoever applies the events, and on a
 * standby.
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/fmgrprotos.h"
#include "utils/memutils.h"

#include "agent/claim.h"
#include "agent/plan.h"
#include "base/clock.h"
#include "base/locks.h"
#include "catalog/cache.h"
#include "catalog/choice.h"
#include "catalog/incidents.h"
#include "catalog/marks.h"
#include "catalog/rights.h"
#include "control/wait.h"
#include "daemon/wake.h"
#include "failures/unapplied.h"
#include "health/report.h"
#include "intake/known.h"
#include "replica/arrival.h"
#include "store/ranges.h"
#include "store/scan.h"

/* Asking who blocks a worker takes every lock partition, so it is done rarely. */
#define BLOCKER_CHECK_INTERVAL MSECS(50)

typedef struct Goal
{
	uint64 projection;
	const char *tenant;
	int64 seq_id;
	int64 named; /* the event that the caller has asked for, or 0 */
	bool failed; /* that event is a dead letter, or waits behind one */

	/* On a replica, seq_id is UNKNOWN until the publisher's event, if one is named, has arrived. */
	int64 published;
	const char *published_tenant;
} Goal;

#define UNKNOWN PG_INT64_MAX

COMPAT_NORETURN static void
refuse(const char *reason, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot wait for projections: %s", reason), errhint("%s", hint));
}

/* Works out the number that a lane's shards must reach.  The caller fills in the projection. */
static Goal
find_goal(const Choice *choice, const Lane *lane, int64 sequence)
{
	Goal goal = {.tenant = lane->tenant, .seq_id = sequence, .named = Max(sequence, 0)};

	if (lane->store->replica && sequence != 0)
	{
		goal.seq_id = UNKNOWN;
		goal.published = sequence;
		goal.published_tenant = lane->tenant != NULL ? lane->tenant : choice->tenant;
		if (sequence > 0 && lane->store->published_tenant != NULL && goal.published_tenant == NULL)
			refuse("each tenant of the publisher draws its own sequence numbers", "Pass tenant.");
	}
	else if (sequence < 0)
		goal.seq_id = scan_last_event(lane, PG_INT64_MAX, NULL);
	return goal;
}

/*
 * Makes a Goal for each chosen shard.  All are fixed before the first is waited for, so that
 * later appends do not count.
 */
static List *
set_goals(List *choices, int64 sequence)
{
	List *goals = NIL;

	foreach_ptr(Choice, choice, choices)
	{
		if (sequence >= 0)
			choice_check_one_lane(choice, psprintf("wait for sequence " INT64_FORMAT, sequence),
								  "Pass tenant.");
		foreach_ptr(Lane, lane, choice->lanes)
		{
			Goal wanted = find_goal(choice, lane, sequence);

			/* A composite may be dropped or created meanwhile, and its members stay. */
			foreach_ptr(Projection, part, projection_parts(choice->projection))
			{
				Goal *goal = palloc(sizeof(Goal));

				*goal = wanted;
				goal->projection = part->id;
				goals = lappend(goals, goal);
			}
		}
	}
	return goals;
}

/*
 * On a replica, sets the goal's number once the publisher's event has arrived.  All that was
 * committed before it has arrived too, so the goal is the newest local event.
 */
static void
look_for_arrival(Goal *goal, const Lane *lane)
{
	if (lane->problem == NULL &&
		(goal->published < 0 ||
		 (goal->named = known_find_event(lane, goal->published, goal->published_tenant)) > 0) &&
		arrival_state(lane) == ARRIVAL_ORDERED)
		goal->seq_id = scan_last_event(lane, PG_INT64_MAX, NULL);
}

/*
 * Has the shard passed this number?  Not if the store has been reset and no worker has noticed
 * yet, since its position then belongs to other events.  Nor if it has missed an event below it.
 */
static bool
has_reached(const Shard *shard, const Mark *mark, int64 seq_id)
{
	LaneState state;
	bool trusted;

	if (seq_id == 0)
		return true;
	if (shard->lane->problem != NULL || !plan_has_applied(shard, seq_id, mark->value) ||
		ranges_intersect(incidents_list_arrived(shard), list_make1(event_range(1, seq_id))) != NIL)
		return false;
	state = lane_lock(shard->lane);
	trusted = mark_verify(shard->lane, &state, mark) == mark->value;
	lane_unlock(state.leaves);
	return trusted;
}

/* Raises an error where waiting would be in vain. */
static void
check_can_succeed(Wait *wait, const Shard *shard, const Mark *mark, int64 seq_id)
{
	TimestampTz now = GetCurrentTimestamp();

	if (shard->state == SHARD_STOPPED)
		refuse(psprintf("shard \"%s\" is stopped", shard->identity),
			   "Call resume() or catch_up().");
	if (shard->projection->kind == KIND_CONSUMER && claim_is_held(shard))
		refuse(psprintf("this transaction holds shard \"%s\"", shard->identity), "Commit first.");
	if (shard->lane->store->restored)
		refuse("the database was restored", "Call resume_after_restore().");
	if (now - wait->blockers_checked_at < BLOCKER_CHECK_INTERVAL)
		return;

	wait->blockers_checked_at = now;
	if (list_member_int(locks_list_blockers(claim_find_runner(shard)), MyProcPid))
		refuse(psprintf("this session holds a lock that shard \"%s\" needs", shard->identity),
			   "Release it, or commit, first.");
	if (mark->value < seq_id && (locks_hold_for_writing(shard->lane->sequence) ||
								 locks_hold_for_writing(shard->lane->relid)))
		refuse("this transaction holds the mark", "Commit first.");
}

/* Raises the error for a wait that has timed out, with what the shard is waiting for. */
COMPAT_NORETURN static void
report_timeout(const Shard *shard, int64 seq_id)
{
	ShardReport *report = report_shard(shard->projection, report_lane(shard->lane));
	bool explain = shard->failure.kind != FAILURE_NONE && rights_may_control(shard->projection);
	const char *waiting_for = report->waiting_for;

	if (seq_id == UNKNOWN && shard->lane->store->replica)
		ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED),
				errmsg("timed out waiting for the publisher's events to reach shard \"%s\"",
					   shard->identity),
				errdetail("The event has not arrived or has been deleted, or an initial copy is "
						  "not complete."),
				errhint("See projection_daemon.health()."));
	if (waiting_for == NULL)
		waiting_for = report->lane->highest < seq_id ? "that event to be appended"
													 : "its batches, which are under way";
	ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED),
			errmsg("timed out waiting for shard \"%s\" to reach " INT64_FORMAT, shard->identity,
				   seq_id),
			errdetail("It is at " INT64_FORMAT ", waiting for %s.%s%s", shard->position,
					  waiting_for, explain ? " It failed with: " : "",
					  explain ? shard->failure.message : ""),
			errhint("See projection_daemon.shards and projection_daemon.health()."));
}

/* For a shard that has passed the event that the caller has asked for: has it applied it too?  If not, this may raise an error. */
static bool
has_applied(const Wait *wait, const Shard *shard, int64 seq_id)
{
	pg_uuid_t id;
	int64 letter = unapplied_find_letter(shard, seq_id, &id);

	if (letter != 0 && wait->raise)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("shard \"%s\" has not applied event " INT64_FORMAT, shard->identity, seq_id),
				errdetail(
					letter == seq_id ? "It is dead letter %s."
									 : "It waits behind dead letter %s, of event " INT64_FORMAT ".",
					DatumGetCString(DirectFunctionCall1(uuid_out, UUIDPGetDatum(&id))), letter),
				errhint("See projection_daemon.dead_letters, and retry or discard the letter."));
	return letter == 0;
}

/* The goal's shard, or NULL once there is nothing more to wait for. */
static Shard *
find_stale(Wait *wait, Goal *goal)
{
	Projection *projection = cache_find_projection(cache_get(), goal->projection);
	Lane *lane = projection != NULL ? lane_find(projection->store, goal->tenant) : NULL;
	Shard *shard;
	Mark mark;

	if (lane == NULL)
		return NULL;
	if (goal->seq_id == UNKNOWN && goal->published != 0)
		look_for_arrival(goal, lane);
	mark = marks_read(lane);
	shard = shard_read(projection_runner(projection), lane);
	if (shard->state == SHARD_STOPPED && !wait->named)
		return NULL;
	if (has_reached(shard, &mark, goal->seq_id))
	{
		goal->failed = goal->named > 0 && !has_applied(wait, shard, goal->named);
		return NULL;
	}
	check_can_succeed(wait, shard, &mark, goal->seq_id);
	return shard;
}

/* Waits for one goal, and resets the current memory context at each look.  False if it is not met. */
static bool
await_goal(Wait *wait, Goal *goal)
{
	for (bool first = true;; first = false)
	{
		Shard *shard;

		MemoryContextReset(CurrentMemoryContext);
		shard = find_stale(wait, goal);
		if (shard == NULL)
			return !goal->failed;
		if (GetCurrentTimestamp() - wait->started >= wait->timeout)
		{
			if (wait->raise)
				report_timeout(shard, goal->seq_id);
			return false;
		}

		/* In case the events came in a way that announces nothing. */
		if (first && !RecoveryInProgress())
			wake_mark_now(shard->lane);
		clock_poll_pause(wait->started);
	}
}

/*
 * Waits until the chosen shards have passed a number or, given -1, all events so far.  Returns
 * false on timeout.
 */
bool
wait_for_shards(Wait *wait, List *choices, int64 sequence)
{
	MemoryContext caller;
	bool reached = true;
	List *goals;

	wait->started = GetCurrentTimestamp();
	wait->blockers_checked_at = wait->started - BLOCKER_CHECK_INTERVAL;
	goals = set_goals(choices, sequence);
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
		refuse("this transaction has written", "Commit first: the workers cannot see its changes.");

	caller = MemoryContextSwitchTo(AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon wait", ALLOCSET_DEFAULT_SIZES));
	for (int i = 0; i < list_length(goals) && reached; i++)
		reached = await_goal(wait, list_nth(goals, i));
	MemoryContextDelete(MemoryContextSwitchTo(caller));
	return reached;
}
