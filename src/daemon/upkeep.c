/*
 * upkeep.c
 *		A database's periodic task: tenants, heartbeats and sweeps.
 *
 * Commits announce nearly all work.  The sweep is the safety net: each round
 * looks at a few lanes, however many there are.  A full sweep, which reads
 * their events too, follows a start and comes again now and then.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "utils/backend_status.h"

#include "agent/claim.h"
#include "agent/tracker.h"
#include "base/locks.h"
#include "base/memo.h"
#include "base/settings.h"
#include "catalog/marks.h"
#include "daemon/jobs.h"
#include "daemon/transaction.h"
#include "daemon/upkeep.h"
#include "store/watch.h"

#define LANES_PER_ROUND 4
#define LANES_PER_FULL_ROUND 256
#define FULL_SWEEP_INTERVAL SECS(600)

/* The heartbeat's interval stretches to keep it within this. */
#define HEARTBEAT_ROWS_PER_SECOND 500

#define MAX_REMOVALS_PER_ROUND 16

/* A store that was watched this recently may belong to an open attach_store(). */
#define ATTACH_PATIENCE SECS(60)

/* One run of the upkeep task. */
typedef struct Round
{
	Upkeep state;
	Wakes *followers;
	bool sweep_wanted;
	bool has_stores;
	List *store_names;
	List *lanes; /* of all stores; good for the survey's transaction */

	/* Arguments and results of the steps. */
	Store *store;
	const char *store_name;
	bool complete;
} Round;

static bool node_changed = false;

/*
 * Makes this worker's next upkeep stamp all shards again, after node_number has changed.
 * One of its batches may have written the old number after another worker had stamped the
 * new one.
 */
void
upkeep_note_new_node(void)
{
	node_changed = true;
}

/*
 * Returns where this process remembers the generation of the store's lanes that it last
 * compared with the stored marks.
 */
static uint64 *
reconciled(const Store *store)
{
	static Memo generations;

	return memo_get(&generations, store->generation, lane_id(store, ""), sizeof(uint64));
}

/*
 * Tries to lock the shards and the mark of a tenant that seems to be gone.  Returns a
 * stand-in for its lane, or NULL if one of the locks is taken.
 */
static Lane *
lock_missing_tenant(Store *store, const char *tenant, List *projections)
{
	Lane *lane = palloc(sizeof(Lane));

	*lane = (Lane){.store = store, .tenant = tenant, .id = lane_id(store, tenant)};
	foreach_ptr(Projection, projection, projections)
		if (!claim_try_for_batch(projection->id, lane))
			return NULL;
	return locks_try(LOCK_MARK, lane->id, ExclusiveLock) ? lane : NULL;
}

/*
 * Forgets the marks and shards of some of the tenants that have been removed.  Forgetting
 * one that exists would deliver its events again, so its absence is confirmed under the
 * locks, and from the catalogs themselves.
 */
static void
remove_tenants(Store *store, List *tenants)
{
	List *projections = cache_list_projections(cache_get(), store);
	List *locked = NIL;
	ListCell *cell;

	foreach(cell, list_truncate(tenants, MAX_REMOVALS_PER_ROUND))
	{
		Lane *lane = lock_missing_tenant(store, lfirst(cell), projections);

		if (lane != NULL)
			locked = lappend(locked, lane);
	}

	lane_forget(store);
	foreach_ptr(Lane, other, locked)
		if (lane_find(store, other->tenant) == NULL)
			tracker_forget_lane(other, projections);
}

/*
 * Compares a store's lanes with its stored marks.  A lane without a mark is new, and is
 * woken.  A mark without a lane is a removed tenant's.  Both lists are sorted by tenant.
 */
static void
reconcile_tenants(Round *round, Store *store)
{
	List *marks = marks_list_tenants(store);
	List *missing = NIL;
	int next = 0;

	foreach_ptr(Lane, lane, lane_list(store))
	{
		int order = -1;

		CHECK_FOR_INTERRUPTS();
		while (next < list_length(marks) &&
			   (order = strcmp(list_nth(marks, next), lane_key(lane))) < 0)
			missing = lappend(missing, list_nth(marks, next++));
		if (order == 0)
			next++;
		else if (lane->problem == NULL)
			queue_collect(round->followers, queue_mark_key(lane->relid), WAKE_WRITTEN | WAKE_BULK);
	}
	missing = list_concat(missing, list_copy_tail(marks, next));

	*reconciled(store) = lane_generation(store);
	if (missing != NIL)
		remove_tenants(store, missing);
}

/* Finds the new and removed tenants of round->store, and adds its lanes to the round. */
static void
survey_store(void *arg)
{
	Round *round = arg;
	Store *store = round->store;

	Assert(IsSubTransaction());
	/* A store that was not watched yet, being new or created again, may have missed wake-ups. */
	round->sweep_wanted |= !watch_is_watched(store) && watch_store(store);
	lane_recheck(store, false);
	if (*reconciled(store) != lane_generation(store))
		reconcile_tenants(round, store);
	round->lanes = list_concat(round->lanes, lane_list(store));
}

/* Wakes the marks of the next few lanes, or of many during a full sweep. */
static void
sweep(Round *round)
{
	Upkeep *state = &round->state;
	TimestampTz now = GetCurrentTimestamp();
	int total = list_length(round->lanes);
	int count;

	if (round->sweep_wanted || now - state->swept_at >= FULL_SWEEP_INTERVAL)
	{
		state->sweep_left = total;
		state->swept_at = now;
		if (total > 0)
			queue_collect(round->followers, queue_rebuild_key(), WAKE_BULK);
	}
	count = Min(total, state->sweep_left > 0 ? Min(state->sweep_left, LANES_PER_FULL_ROUND)
											 : LANES_PER_ROUND);

	for (int i = 0; i < count; i++)
	{
		Lane *lane = list_nth(round->lanes, (state->cursor + i) % total);
		TaskKey key = queue_mark_key(lane->relid);

		/* On a busy lane, it would only have the lazy positions written twice as often. */
		if (lane->problem == NULL && (state->sweep_left > 0 || !queue_has_lazy_shards(&key)))
			queue_collect(round->followers, key,
						  WAKE_BULK |
							  (state->sweep_left > 0 ? WAKE_WRITTEN | WAKE_FORCE : WAKE_SHARDS));
	}
	state->cursor = total > 0 ? (state->cursor + count) % total : 0;
	state->sweep_left = total > 0 ? Max(state->sweep_left - count, 0) : 0;
}

/*
 * Reads the definitions, looks at each store, and sweeps.  One store's error does not stop
 * the rest.
 */
static void
survey(void *arg)
{
	Round *round = arg;
	char *other_version;
	Catalog *catalog = cache_try_get(&other_version);
	List *stores = jobs_list_stores(catalog);
	ListCell *cell;

	Assert(IsTransactionState());
	if (other_version != NULL && !round->state.mismatch_logged)
		ereport(
			LOG, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg(VERSION_MISMATCH_MESSAGE, other_version),
			errdetail("No projection runs in database \"%s\".", get_database_name(MyDatabaseId)),
			errhint(VERSION_MISMATCH_HINT));
	round->state.mismatch_logged = other_version != NULL;

	/* A store that has a problem now may be whole again later. */
	round->has_stores = false;
	if (catalog != NULL)
	{
		foreach_ptr(Store, other, catalog->stores)
			round->has_stores |= !other->restored;
	}

	jobs_forget_other_stores(stores, GetCurrentTimestamp() - ATTACH_PATIENCE);
	foreach(cell, stores)
	{
		ErrorData *error;

		round->store = lfirst(cell);
		round->store_names = lappend(round->store_names, pstrdup(round->store->name));
		error = attempt_run(survey_store, round);
		if (error != NULL)
		{
			*reconciled(round->store) = 0;
			transaction_log_error(error, "read a store's tenants");
		}
	}
	sweep(round);
}

/* Writes the heartbeat of the store named round->store_name. */
static void
beat_store(void *arg)
{
	Round *round = arg;
	Catalog *catalog = cache_get();
	Store *store = cache_find_store(catalog, round->store_name);
	int rows = 0;

	Assert(IsTransactionState());
	if (store != NULL && store->problem == NULL)
		round->complete &=
			tracker_publish_heartbeat(store, cache_list_projections(catalog, store), &rows);
	round->state.heartbeat_rows += rows;
}

/* Returns when the next heartbeat is due.  The more rows the last one wrote, the later that is. */
static TimestampTz
heartbeat_due(const Upkeep *state)
{
	if (settings_heartbeat_interval == 0)
		return DT_NOEND;
	return state->heartbeat_at + Max(MSECS(settings_heartbeat_interval),
									 SECS(state->heartbeat_rows) / HEARTBEAT_ROWS_PER_SECOND);
}

/*
 * Writes the heartbeats if they are due, in a transaction for each store.  A new node
 * number is stamped at once, and in each round after that until no row had to be skipped
 * for a lock.
 */
static void
beat(Round *round)
{
	Upkeep *state = &round->state;
	ListCell *cell;

	if (node_changed)
		state->stamped_node = -1;
	node_changed = false;
	if (state->stamped_node == settings_node_number && heartbeat_due(state) > GetCurrentTimestamp())
		return;

	state->heartbeat_at = GetCurrentTimestamp();
	state->heartbeat_rows = 0;
	round->complete = true;
	foreach(cell, round->store_names)
	{
		ErrorData *error;

		round->store_name = lfirst(cell);
		error = transaction_run(beat_store, round);
		round->complete &= error == NULL;
		if (error != NULL)
			transaction_log_error(error, "write a heartbeat");
	}
	if (round->complete)
		state->stamped_node = settings_node_number;
}

/* Runs one round of a database's upkeep, and sets the time of the next. */
void
upkeep_run(Job *job, Wakes *followers)
{
	Round round = {.followers = followers, .has_stores = true};
	Database *database;
	ErrorData *error;
	TimestampTz now;

	Assert(job->key.kind == TASK_UPKEEP);
	pgstat_report_activity(STATE_RUNNING, "upkeep");
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	database = shared_find_database(MyDatabaseId);
	round.state = database->upkeep;
	round.sweep_wanted =
		(job->flags & WAKE_WRITTEN) || (database->overflowed && round.state.sweep_left == 0);
	database->overflowed &= !round.sweep_wanted;
	LWLockRelease(&shared->lock);

	error = transaction_run(survey, &round);
	if (error == NULL)
		beat(&round);
	else
	{
		transaction_log_error(error, "read its definitions");
		job->again_flags = WAKE_WRITTEN;
	}

	now = GetCurrentTimestamp();
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	database->upkeep = round.state;
	database->has_stores = round.has_stores;
	database->visited_at = now;
	database->upkeep_due =
		Min(now + MSECS(settings_poll_interval), Max(heartbeat_due(&round.state), now + MSECS(5)));
	LWLockRelease(&shared->lock);

	/* The rest of a full sweep queues behind what this round has woken. */
	job->again = error == NULL && round.state.sweep_left > 0;
	if (error != NULL)
	{
		job->due = now + SECS(1);
		job->firm = true;
	}
}
