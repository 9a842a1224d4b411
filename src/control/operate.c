/*
 * operate.c
 *		An operator's hand on shards: stop, start and skip.
 *
 * The caller has locked the shards.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "agent/batch.h"
#include "agent/claim.h"
#include "agent/delivery.h"
#include "agent/tracker.h"
#include "base/attempt.h"
#include "base/names.h"
#include "catalog/cache.h"
#include "catalog/definitions.h"
#include "catalog/incidents.h"
#include "catalog/emptied.h"
#include "catalog/rebuilds.h"
#include "control/operate.h"
#include "daemon/wake.h"
#include "failures/dead_letters.h"
#include "failures/unapplied.h"

/*
 * Stops or starts the chosen shards.  Unless one tenant is chosen, tenants that are added
 * later inherit the setting.
 */
void
operate_set_stopped(const Choice *choice, bool stopped)
{
	Projection *projection = choice->projection;
	Projection changed = *projection;
	Transition transition = {.kind = ON_SWITCH, .stop = stopped ? STOP_YES : STOP_NO};
	bool was_news = false;

	if (!choice->one_tenant)
	{
		changed.stopped = stopped;
		transition.stop = STOP_INHERIT;
	}
	foreach_ptr(Lane, lane, choice->lanes)
	{
		Shard *shard;

		CHECK_FOR_INTERRUPTS();
		if (stopped)
			batch_settle(projection, lane);
		shard = shard_read(projection, lane);
		if (!stopped && incidents_accept(shard) && shard->position > 0 &&
			shard->position == shard->published)
		{
			(void) unapplied_forget(shard, dead_letters_read(projection), ranges_above(0));
			tracker_change_shard(shard, &(Transition){.kind = ON_REWIND});
		}
		was_news |= (shard->state == SHARD_STOPPED) != stopped;
		shard->projection = &changed;
		tracker_change_shard(shard, &transition);
	}
	if (!choice->one_tenant && !stopped)
	{
		emptied_forget(projection);
		emptied_look(projection);
	}
	if (changed.stopped != projection->stopped)
		definitions_save_projection(&changed);

	if (was_news)
		ereport(LOG,
				errmsg(stopped ? "projection_daemon: \"%s\" was stopped by an operator"
							   : "projection_daemon: \"%s\" was started by an operator",
					   names_with_tenant(projection->identity,
										 choice->one_tenant ? choice->tenant : NULL)),
				errhidestmt(true));
}

/* Makes a dead letter of the event that a shard is paused on.  Its next batch passes over it. */
void
operate_skip_event(const Choice *choice, int64 seq_id)
{
	Projection *projection = choice->projection;
	const Projection *failed = projection;
	const Failure *failure;
	Letter *letter;
	Shard *shard;

	choice_check_one_lane(
		choice, psprintf("skip event " INT64_FORMAT " of \"%s\"", seq_id, projection->name),
		"Pass tenant.");
	shard = shard_read(projection, linitial(choice->lanes));
	failure = &shard->failure;
	if (failure->seq_id == 0 || failure->seq_id != seq_id ||
		(choice->tenant != NULL && failure->tenant != NULL &&
		 strcmp(choice->tenant, failure->tenant) != 0))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("shard \"%s\" is not paused on event " INT64_FORMAT, shard->identity, seq_id),
			failure->seq_id != 0
				? errdetail("It is paused on event " INT64_FORMAT ".", failure->seq_id)
				: errdetail("It is not paused on any event."),
			errhint("See failed_seq_id in projection_daemon.shards."));

	/* Later events would overtake this one, whose keys there is no room to hold. */
	if (failure->kind == FAILURE_SETUP &&
		letter_sqlerrcode(failure->sqlstate) == ERRCODE_PROGRAM_LIMIT_EXCEEDED)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot skip event " INT64_FORMAT " of shard \"%s\"", seq_id, shard->identity),
			errdetail("The shard is paused because too many keys are parked."),
			errhint("Mend the projection, and retry or discard its dead letters."));

	foreach_ptr(Projection, member, projection->members)
	{
		if (failure->member != NULL && strcmp(member->identity, failure->member) == 0)
			failed = member;
	}
	letter = dead_letters_make(shard->lane, failed, seq_id, NULL);
	if (failure->tenant != NULL)
		letter->tenant = failure->tenant;
	letter->sqlstate = failure->sqlstate;
	letter->message = failure->message;
	letter->context = failure->context;
	ledger_write_letter(projection->store, letter, false);
	tracker_change_shard(shard, &(Transition){.kind = ON_SKIP, .letter = letter});
}

static void
settle_shards(void *arg)
{
	foreach_ptr(Projection, projection, (List *) arg)
	{
		foreach_ptr(Lane, lane, lane_list(projection->store))
		{
			CHECK_FOR_INTERRUPTS();
			batch_settle(projection, lane);
		}
	}
}

/*
 * Prepares for a change to how a store's events appear to its projections.  It claims them
 * all, so that none goes on under the old view, stores their effective positions, and
 * restarts their online rebuilds.
 */
void
operate_quiesce_store(const Store *store)
{
	List *projections = cache_list_projections(cache_get(), store);

	foreach_ptr(Projection, projection, projections)
		claim_for_control(projection->id, NULL);

	/* If the store cannot be read, no position is in effect, and the change may be the remedy. */
	projections = cache_list_projections(cache_get(), store);
	(void) attempt_run(settle_shards, projections);
	foreach_ptr(Projection, projection, projections)
	{
		if (projection->partitions > 1)
			delivery_prepare_for_change(projection);
		rebuilds_restart(projection, NULL);
	}
	wake_database();
}
