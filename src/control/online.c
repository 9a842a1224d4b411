/*
 * online.c
 *		Starting and cancelling an online rebuild, and waiting for a rebuild of either kind.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"

#include "base/clock.h"
#include "base/names.h"
#include "base/settings.h"
#include "catalog/cache.h"
#include "catalog/rights.h"
#include "control/online.h"
#include "daemon/wake.h"
#include "recompute/in_place.h"
#include "recompute/online_step.h"
#include "recompute/query_rebuild.h"

/*
 * Starts an online rebuild, in place of any that is under way for the same rows.  The
 * caller has locked the shards.
 */
void
online_start(Choice *choice, bool force)
{
	Extent extent = in_place_extent(choice, NULL);

	if (extent.projection->kind == KIND_QUERY)
	{
		query_rebuild_run(&extent, extent.projection, force);
		return;
	}
	online_step_check_possible(&extent);
	foreach_ptr(Rebuild, other, rebuilds_list(extent.projection))
	{
		if (extent.tenant != NULL && other->tenant == NULL && other->state == REBUILD_RUNNING)
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("all of \"%s\" is being rebuilt", extent.projection->name),
					errhint("Call wait_for_rebuild() or cancel_rebuild() first."));
	}
	rebuilds_forget(extent.projection, extent.tenant);
	rebuilds_add(extent.projection, extent.tenant, force);
	wake_rebuilds();
	if (!settings_preloaded || !settings_enabled)
		ereport(NOTICE, errmsg("no worker runs, so the rebuild waits for catch_up()"));
}

/*
 * Raises an error if the projection still needs an online rebuild that has been asked for.  Call
 * it before a change that neither the rebuild nor the report of its failure would survive.
 */
void
online_check_none(const Projection *projection)
{
	foreach_ptr(Rebuild, rebuild, rebuilds_list(projection))
	{
		if (rebuild->state == REBUILD_RUNNING)
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("\"%s\" is being rebuilt online", projection->name),
					errhint("Call wait_for_rebuild() or cancel_rebuild() first."));
		if (rebuild->state == REBUILD_FAILED)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the online rebuild of \"%s\" has failed", projection->name),
					errhint("Call rebuild() again, or cancel_rebuild() to keep the rows."));
	}
}

/* The tenant to which a rebuild of this choice is confined, or NULL. */
static const char *
tenant_of(const Choice *choice)
{
	return scratch_extent(choice->projection, NIL, choice->tenant).tenant;
}

static bool
is_rebuilding_in_place(const Shard *shard, const char *tenant)
{
	return shard->rebuilding || (tenant != NULL ? names_contain(shard->replay_tenants, tenant)
												: shard->replay_tenants != NIL);
}

/*
 * Cancels the chosen online rebuilds, and dismisses failed ones.  Returns whether one was
 * running.  The caller has locked the shards.
 */
bool
online_cancel(const Choice *choice)
{
	const char *tenant = tenant_of(choice);
	bool cancelled = false;

	foreach_ptr(Rebuild, rebuild, rebuilds_list(choice->projection))
	{
		if (!rebuilds_covers(rebuild, tenant))
			continue;
		if (tenant != NULL && rebuild->tenant == NULL && rebuild->state == REBUILD_RUNNING)
			ereport(
				ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("all of \"%s\" is being rebuilt, not one tenant", choice->projection->name),
				errhint("Leave out tenant."));
		cancelled |= rebuild->state == REBUILD_RUNNING;
		rebuild->state = REBUILD_CANCELLED;
		rebuild->sqlstate = rebuild->message = NULL;
		rebuilds_save(rebuild);
	}
	rebuilds_sweep();
	foreach_ptr(Lane, lane, choice->lanes)
	{
		if (!cancelled && is_rebuilding_in_place(shard_read_own(choice->projection, lane), tenant))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("cannot cancel the rebuild of \"%s\"", choice->projection->name),
					errdetail("It is not online, and has cleared the rows already."),
					errhint("Let it finish, or call pause()."));
	}
	wake_rebuilds();
	return cancelled;
}

COMPAT_NORETURN static void
report_failure(const Projection *projection, const char *sqlstate, const char *message,
			   const char *hint)
{
	ereport(ERROR, errcode(letter_sqlerrcode(sqlstate)),
			errmsg("the rebuild of \"%s\" has failed", projection->name),
			rights_may_control(projection) ? errdetail("%s", message) : 0, errhint("%s", hint));
}

COMPAT_NORETURN static void
refuse_wait(const char *reason, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot wait for the rebuild: %s", reason), errhint("%s", hint));
}

/* Is a rebuild in place still under way?  Raises an error where it will not end by itself. */
static bool
has_shard_to_wait_for(Projection *projection, const char *tenant)
{
	foreach_ptr(Lane, lane, lane_list(projection->store))
	{
		const Shard *shard;

		if (tenant != NULL && lane->tenant != NULL && strcmp(lane->tenant, tenant) != 0)
			continue;
		shard = shard_read_own(projection, lane);
		if (!is_rebuilding_in_place(shard, tenant))
			continue;
		if (shard->state == SHARD_STOPPED)
			refuse_wait(psprintf("shard \"%s\" is stopped", shard->identity),
						"Call resume() or catch_up().");
		if (shard->failure.kind == FAILURE_EVENT && shard->next_retry_at != 0)
			report_failure(projection, shard->failure.sqlstate, shard->failure.message,
						   "Mend the projection, or call skip_event(). The rebuild then goes on.");
		return true;
	}
	return false;
}

/* Is the rebuild over?  If so, *completed says whether it got to its end.  A failure is raised. */
static bool
has_ended(uint64 projection_id, const char *tenant, bool *completed)
{
	Projection *projection = cache_find_projection(cache_get(), projection_id);
	bool running = false;

	*completed = projection != NULL;
	if (projection == NULL)
		return true;
	foreach_ptr(Rebuild, rebuild, rebuilds_list(projection))
	{
		if (!rebuilds_covers(rebuild, tenant))
			continue;
		if (rebuild->state == REBUILD_FAILED)
			report_failure(
				projection, rebuild->sqlstate, rebuild->message,
				"The live rows are untouched. Mend the cause, and call rebuild() again.");
		running |= rebuild->state == REBUILD_RUNNING;
		*completed &= rebuild->state != REBUILD_CANCELLED;
	}
	running = running || has_shard_to_wait_for(projection, tenant);
	if (running && projection->store->restored)
		refuse_wait("the database was restored", "Call resume_after_restore().");
	return !running;
}

/*
 * Waits for a rebuild of either kind to end, and returns false if it was cancelled.  A
 * timeout of -1 means none.
 */
bool
online_wait(const Choice *choice, int64 timeout)
{
	uint64 projection_id = choice->projection->id;
	const char *tenant = tenant_of(choice);
	TimestampTz started = GetCurrentTimestamp();
	MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon wait", ALLOCSET_DEFAULT_SIZES));
	bool completed;

	while (!has_ended(projection_id, tenant, &completed))
	{
		if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
			refuse_wait("this transaction has written",
						"Commit first: the workers cannot see its changes.");
		if (timeout >= 0 && GetCurrentTimestamp() - started >= timeout)
			ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED),
					errmsg("timed out waiting for the rebuild of \"%s\"", choice->projection->name),
					errhint("It goes on. See progress and eta in projection_daemon.shards."));
		clock_poll_pause(started);
		MemoryContextReset(CurrentMemoryContext);
	}
	MemoryContextDelete(MemoryContextSwitchTo(caller));
	return completed;
}
