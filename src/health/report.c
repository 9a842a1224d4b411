/*
 * report.c
 *		What the views and health() say about lanes and shards.
 *
 * It all comes from tables and locks, so it is right on a standby and when no
 * worker runs.  One broken store or tenant must not hide the others, so what
 * can fail runs in a subtransaction, and its error becomes part of the report.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "agent/claim.h"
#include "agent/high_water.h"
#include "agent/rivals.h"
#include "base/attempt.h"
#include "base/clock.h"
#include "base/locks.h"
#include "base/settings.h"
#include "catalog/marks.h"
#include "daemon/pool.h"
#include "failures/dead_letters.h"
#include "health/report.h"
#include "replica/arrival.h"
#include "store/holders.h"
#include "store/reader.h"

/* For this long after another writer has moved a position, it counts as a rival. */
#define RIVAL_MEMORY SECS(300)

/* Calls a function in a subtransaction, and returns its error's text, or NULL. */
static char *
guarded(AttemptFunction function, void *arg)
{
	ErrorData *error = attempt_run(function, arg);

	return error != NULL ? error->message : NULL;
}

/*
 * Fills in who holds back the mark, and since when.  The list that a worker has stored is
 * preferred, since it has only those that have held the mark from the start.
 */
static void
describe_hold(LaneReport *report, const Mark *stored, const MarkProbe *probe)
{
	bool same_hold = stored->blocked_since != 0 && stored->value == report->mark.value;

	report->blocked_since = same_hold ? stored->blocked_since : probe->since;
	if (same_hold)
		report->blocked_by = holders_describe(stored->holder_ids);
	if (report->blocked_by == NIL)
		report->blocked_by = holders_describe(holders_ids(probe->holders));
	report->reason = probe->holders != NIL
						 ? "a transaction that may hold the next number is still open"
						 : "the next number may be loose, and waits for gap_grace";
}

/* Works out a lane's mark without publishing it, and why it lags.  Runs in a subtransaction. */
static void
inspect_lane(void *arg)
{
	LaneReport *report = arg;
	Mark stored = report->mark;
	Peek peek;

	report->highest = scan_last_event(report->lane, PG_INT64_MAX, NULL);
	peek = high_water_peek(report->lane, false);
	report->mark = peek.mark;
	report->sequence = peek.state.sequence;

	/* An append may have committed in between. */
	if (peek.mark.value > stored.value)
		report->highest = Max(report->highest, peek.mark.witness_seq_id);

	if (report->sequence.unsafe != NULL)
		report->reason = psprintf("%s, so no hole is passed; run %s", report->sequence.unsafe,
								  report->sequence.remedy);
	else if (peek.mark.arrival != ARRIVAL_ORDERED)
		report->reason = arrival_explain(peek.mark.arrival);
	else if (peek.outcome == MARK_HELD)
		describe_hold(report, &stored, peek.probe);
	else if (peek.outcome == MARK_CURRENT &&
			 report->highest > Max(report->mark.value, report->sequence.value))
		report->reason = psprintf("there is a hole above the sequence, which is at " INT64_FORMAT,
								  report->sequence.value);
}

LaneReport *
report_lane(Lane *lane)
{
	LaneReport *report = palloc0(sizeof(LaneReport));

	report->lane = lane;
	report->mark = marks_read(lane);
	if (lane->problem != NULL)
		report->problem =
			lane->tenant != NULL ? psprintf("the tenant %s", lane->problem) : lane->problem;
	else
		report->problem = guarded(inspect_lane, report);
	if (report->problem != NULL)
		report->reason = report->problem;
	return report;
}

/* Reads a store's lanes afresh, since a new registry row alone sends no invalidation. */
static void
load_lanes(void *arg)
{
	lane_forget(arg);
	(void) lane_list(arg);
}

/*
 * Returns a LaneReport for each lane.  A store whose tenants cannot be read gets one,
 * which says why.
 */
List *
report_lanes(Store *store)
{
	const char *problem = store->problem != NULL ? store->problem : guarded(load_lanes, store);
	List *reports = NIL;
	ListCell *cell;

	if (problem != NULL)
	{
		Lane *stand_in = palloc(sizeof(Lane));

		*stand_in = (Lane){.store = store, .problem = problem};
		return list_make1(report_lane(stand_in));
	}
	foreach(cell, lane_list(store))
		reports = lappend(reports, report_lane(lfirst(cell)));
	return reports;
}

/* The age of the first event that the shard has not passed. */
static double
measure_lag(const Shard *shard, int64 upto)
{
	Selection filter = {
		.include_archived = true, .lenient = true, .fields = FIELD(EVENT_TIMESTAMP)};
	Reader *reader = reader_open(shard->lane, &filter, InvalidSnapshot);
	double seconds = 0;
	Event *event;

	reader_seek(reader, shard->position, upto);
	if (reader_read(reader, 1, &event) > 0 && !event->nulls[EVENT_TIMESTAMP] &&
		!TIMESTAMP_NOT_FINITE(DatumGetTimestampTz(event->values[EVENT_TIMESTAMP])))
		seconds = ((double) GetCurrentTimestamp() -
				   (double) DatumGetTimestampTz(event->values[EVENT_TIMESTAMP])) /
				  USECS_PER_SEC;
	reader_close(reader);
	return Max(seconds, 0);
}

/* Why no worker would run a batch just now, or NULL. */
static const char *
explain_idle_server(void)
{
	if (RecoveryInProgress())
		return NULL;
	if (!settings_preloaded)
		return "catch_up(), since the library is not in shared_preload_libraries";
	if (!settings_enabled)
		return "projection_daemon.enabled";
	if (pool_is_short_of_slots())
		return "a worker slot; max_worker_processes is used up";
	return pool_has_worker(MyDatabaseId) ? NULL : "a worker";
}

/*
 * Why a shard waits for the mark, or NULL.  If the mark waits for gap_grace and no worker
 * runs, the latter is the reason, since the grace runs out only for a process that waits
 * for it.
 */
static const char *
explain_mark(const LaneReport *lane)
{
	bool in_grace = lane->blocked_since != 0 && lane->blocked_by == NIL;
	const char *idle = in_grace ? explain_idle_server() : NULL;

	if (idle != NULL)
		return idle;
	return lane->reason != NULL ? psprintf("the mark: %s", lane->reason) : NULL;
}

/* Whose lock keeps the shard from moving, or NULL. */
static const char *
explain_lock(const ShardReport *report)
{
	List *blockers = locks_list_blockers(report->pid);
	List *controllers;
	int waiter;

	if (blockers != NIL)
		return linitial_int(blockers) != 0
				   ? psprintf("a lock of process %d", linitial_int(blockers))
				   : "a lock of a prepared transaction";
	controllers = holders_describe(holders_ids(claim_list_controllers(report->shard)));
	if (controllers != NIL)
		return psprintf("the end of a transaction that has called a control function: %s",
						(char *) linitial(controllers));
	waiter = report->pid == 0 ? claim_find_waiting_controller(report->shard) : 0;
	if (waiter != 0)
		return psprintf("process %d, whose control function waits for another shard", waiter);
	return NULL;
}

/* What the shard waits for, or NULL.  The more fundamental cause comes first. */
static const char *
explain_wait(const ShardReport *report)
{
	const Shard *shard = report->shard;
	const char *lock;
	const char *bound_by;

	if (report->above_mark)
		return "the mark to reach its position, which is above it";
	if (report->remaining == 0)
		return report->lane->highest > shard->position ? explain_mark(report->lane) : NULL;

	if (shard->lane->store->restored)
		return "resume_after_restore()";
	if ((lock = explain_lock(report)) != NULL)
		return lock;
	if (shard->state == SHARD_STOPPED && report->pid == 0)
		return "resume()";
	if (shard->failure.kind == FAILURE_CONFLICT || report->has_rival)
		return "another daemon, which moves the same position";
	if (shard->failure.kind != FAILURE_NONE)
		return shard->failure.kind == FAILURE_EVENT ? "a retry of the failed event, or skip_event()"
													: "a retry";
	if (plan_bound(shard, report->lane->mark.value, &bound_by) <= shard->position)
		return psprintf("projection \"%s\", which it runs after", bound_by);
	if (shard->projection->kind == KIND_CONSUMER && explain_idle_server() == NULL)
		return "a reader to acknowledge its events";
	return report->pid != 0 ? NULL : explain_idle_server();
}

/* Fills in a shard's position, lag, process and what it waits for.  Runs in a subtransaction. */
static void
inspect_shard(void *arg)
{
	ShardReport *report = arg;
	Shard *shard = report->shard;
	const LaneReport *lane = report->lane;
	int64 position;

	shard_read_ledger(shard);
	/* The report has a copy of the shard, which may as well be ahead of the ledger. */
	position = shard->position = plan_reach(shard, lane->mark.value);
	report->lag = report->remaining = Max(lane->mark.value - position, 0);
	if (shard->replay_tenants != NIL)
		report->remaining += Max(position - shard->replay_seq_id, 1);
	if (lane->highest > position)
		report->lag_seconds = measure_lag(shard, lane->highest);

	/* A batch may have committed since the mark was read. */
	if (position > Max(lane->highest, lane->sequence.value))
	{
		Peek now = high_water_peek(shard->lane, false);

		report->above_mark = position > Max(now.mark.value, now.state.sequence.value);
	}

	report->pid = claim_find_runner(shard);
	report->waiting_for = explain_wait(report);
}

ShardReport *
report_shard(Projection *projection, const LaneReport *lane)
{
	ShardReport *report = palloc0(sizeof(ShardReport));
	Shard *shard = shard_read_own(projection, lane->lane);

	report->lane = lane;
	report->shard = shard;
	report->rebuilding = shard->rebuilding || shard->replay_tenants != NIL;
	report->has_rival =
		shard->conflict_at != 0 && GetCurrentTimestamp() - shard->conflict_at < RIVAL_MEMORY;
	report->problem = lane->problem != NULL ? lane->problem : guarded(inspect_shard, report);
	report->has_rival |= rivals_left_trace(shard);

	report->status = shard_status(shard);
	if (projection->store->restored)
		report->status = STATUS_STOPPED;
	else if (report->problem != NULL && shard->state != SHARD_STOPPED)
		report->status = STATUS_PAUSED;
	if (report->problem != NULL)
		report->waiting_for = psprintf("a repair: %s", report->problem);
	return report;
}

static void
tally_letters(void *arg)
{
	StoreReport *report = arg;

	report->tallies = dead_letters_tally(report->store);
}

StoreReport *
report_store(Store *store)
{
	StoreReport *report = palloc(sizeof(StoreReport));

	*report = (StoreReport){.store = store, .lanes = report_lanes(store)};
	if (store->problem == NULL)
		(void) guarded(tally_letters, report);
	return report;
}

/* Calls "visit" with a report on each of a projection's shards, which lasts only for that call. */
void
report_each_shard(Projection *projection, const StoreReport *store, ShardVisitor visit, void *arg)
{
	MemoryContext projection_context = AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon report", ALLOCSET_DEFAULT_SIZES);
	MemoryContext shard_context =
		AllocSetContextCreate(projection_context, "projection_daemon row", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(projection_context);
	List *tallies = dead_letters_tallies_of(store->tallies, projection);
	List *rebuilds = rebuilds_list(projection);

	MemoryContextSwitchTo(shard_context);
	foreach_ptr(LaneReport, lane, store->lanes)
	{
		ShardReport *report = report_shard(projection, lane);

		foreach_ptr(LetterTally, tally, tallies)
		{
			if (lane->lane->tenant == NULL ||
				(tally->address.tenant != NULL &&
				 strcmp(tally->address.tenant, lane->lane->tenant) == 0))
				report->dead_letters += tally->count;
		}
		report->parked = parking_tally(projection, lane->lane);
		foreach_ptr(Rebuild, rebuild, rebuilds)
		{
			if (rebuild->state == REBUILD_RUNNING && rebuilds_covers(rebuild, lane->lane->tenant))
				report->rebuild = rebuild;
		}
		if (report->waiting_for == NULL && report->rebuild != NULL)
			report->waiting_for = report->rebuild->message;
		visit(report, arg);
		MemoryContextReset(shard_context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(projection_context);
}
