/*
 * driver.c
 *		Takes a shard through one batch and its aftermath, for a worker or for catch_up().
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
#include "agent/failure.h"
#include "agent/tracker.h"
#include "base/names.h"
#include "base/settings.h"
#include "catalog/cache.h"
#include "store/reader.h"

/* NULL if the shard is gone or cannot run. */
Lane *
driver_find_shard(uint64 projection_id, uint64 lane_id, Projection **projection)
{
	char *other_version;
	Catalog *catalog = cache_try_get(&other_version);
	Lane *lane;

	*projection = catalog != NULL ? cache_find_projection(catalog, projection_id) : NULL;
	if (*projection == NULL || !store_is_runnable((*projection)->store))
		return NULL;
	lane = lane_find_id((*projection)->store, lane_id);

	/* Whoever asks for the shard may know better. */
	if (lane != NULL && lane->problem != NULL)
	{
		lane_recheck((*projection)->store, true);
		lane = lane_find_id((*projection)->store, lane_id);
	}
	return lane != NULL && lane->problem == NULL ? lane : NULL;
}

/* The same, with the shard claimed for a batch.  A worker does not wait for that. */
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

/* The first transaction: claims the shard, and copies out what must outlive the commit. */
static void
run_batch(void *arg)
{
	Driver *driver = arg;
	Projection *projection;
	Lane *lane = claim_shard(driver, &projection);
	BatchResult result;

	if (lane == NULL)
		return;
	if (!driver->options.manual)
		pgstat_report_activity(STATE_RUNNING,
							   psprintf("shard %s of store %s",
										names_with_tenant(projection->identity, lane->tenant),
										lane->store->name));
	result = batch_run(projection, lane, &driver->options);

	driver->outcome = result.outcome;
	driver->moved = result.moved;
	driver->held_back = result.held_back;
	driver->reached =
		result.shard->replay_tenants != NIL ? result.shard->replay_seq_id : result.shard->position;
	driver->rate = result.shard->rate;
	driver->retry_at = result.shard->next_retry_at;
	driver->failure = result.shard->failure;
	if (!result.moved)
		return;

	foreach_ptr(Projection, other, cache_list_projections(cache_get(), lane->store))
	{
		if (names_contain(other->after, projection->identity))
			driver->followers = lappend(driver->followers,
										memcpy(palloc(sizeof(uint64)), &other->id, sizeof(uint64)));
	}

	/* Marks and heartbeats need not wait: they precede this commit in the WAL. */
	if (!driver->options.manual && settings_synchronous_commit != SYNCHRONOUS_COMMIT_OFF)
		(void) set_config_option(
			"synchronous_commit",
			GetConfigOption(EXTENSION_NAME ".synchronous_commit", false, false), PGC_USERSET,
			PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
}

static void
describe_event(void *arg)
{
	Driver *driver = arg;
	Projection *projection;
	Lane *lane = driver_find_shard(driver->projection_id, driver->lane_id, &projection);
	Event *event = lane != NULL ? reader_fetch(lane, driver->failure.seq_id,
											   FIELD(EVENT_TYPE) | FIELD(EVENT_TENANT_ID))
								: NULL;

	if (event != NULL)
	{
		driver->failure.event_type = event_text(event, EVENT_TYPE);
		driver->failure.tenant = event_text(event, EVENT_TENANT_ID);
	}
}

/* The store's tables may be the very problem, so whatever reads them may fail. */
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

/* Runs a batch and, if an error ends it, records that in a second transaction. */
void
driver_run(Driver *driver)
{
	*driver->options.seq_id = 0;
	if (driver->failure.kind == FAILURE_NONE)
	{
		driver->error = driver->transact(run_batch, driver);
		if (driver->error == NULL)
			return;
		driver->failure = failure_of_batch(driver->error, *driver->options.seq_id);
		driver->outcome = BATCH_DONE;
		driver->moved = false;
		driver->followers = NIL;
	}
	driver->record_error = driver->transact(record_failure, driver);
}
