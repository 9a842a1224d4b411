/*
 * control.c
 *		An operator's hand on shards: stop, start, skip and remove.
 *
 * The caller has locked the shards.
 */
#include "postgres.h"

#include "catalog/losses.h"
#include "miscadmin.h"

#include "agent/control.h"
#include "agent/dead_letters.h"
#include "agent/failure.h"
#include "agent/tracker.h"
#include "base/names.h"
#include "catalog/definitions.h"
#include "catalog/marks.h"
#include "catalog/skips.h"

/* Without one_tenant, this is also what tenants that are added later inherit. */
void
control_set_stopped(Projection *projection, List *lanes, bool one_tenant, bool stopped)
{
	Projection changed = *projection;
	bool was_news = false;
	ListCell *cell;

	if (!one_tenant)
		changed.stopped = stopped;
	foreach(cell, lanes)
	{
		Shard *shard = shard_read(projection, lfirst(cell));

		CHECK_FOR_INTERRUPTS();
		was_news |= shard_is_stopped(shard) != stopped;
		shard->projection = &changed;
		shard->stop = !one_tenant ? STOP_INHERIT : stopped ? STOP_YES : STOP_NO;

		/* The failure stays on show until a batch has succeeded. */
		shard->next_retry_at = 0;
		shard->attempts = 0;
		tracker_publish_shard(shard, TRACK_STATUS, shard->progress.position);
	}

	if (!one_tenant && !stopped)
	{
		losses_forget(projection);
		losses_look(projection);
	}
	if (changed.stopped != projection->stopped)
		definitions_save_projection(&changed);
	if (was_news)
		ereport(LOG,
				errmsg(stopped ? "projection_daemon: \"%s\" was stopped by an operator"
							   : "projection_daemon: \"%s\" was started by an operator",
					   names_with_tenant(projection->identity,
										 one_tenant ? ((Lane *) linitial(lanes))->tenant : NULL)),
				errhidestmt(true));
}

/* After a change of definition, failed shards need not wait out their backoff. */
void
control_retry_now(Projection *projection)
{
	ListCell *cell;

	foreach(cell, lane_list(projection->store))
	{
		Shard *shard = shard_read(projection, lfirst(cell));

		CHECK_FOR_INTERRUPTS();
		if (shard->failure.kind == FAILURE_NONE)
			continue;
		shard->next_retry_at = 0;
		shard->attempts = 0;
		tracker_publish_shard(shard, TRACK_STATUS, shard->progress.position);
	}
}

/* The shard is paused on the event.  Its next batch passes over it. */
void
control_skip_event(Shard *shard)
{
	const Projection *projection = shard->projection;
	const Failure *failure = &shard->failure;
	const Store *store = projection->store;
	Letter *letter = letters_new(projection->name, projection->version,
								 failure->tenant != NULL ? failure->tenant : shard->lane->tenant,
								 failure->seq_id);

	letter->sqlstate = failure->sqlstate;
	letter->message = failure->message;
	letter->context = failure->context;
	skips_add(shard, letter);
	letters_write(store, &letter->id, letters_to_json(store, letter), false);

	failure_note_recovery(shard);
	tracker_publish_shard(shard, TRACK_STATUS, shard->progress.position);
}

/*
 * Removes what is left of a tenant that the store no longer has.  Its dead
 * letters stay, and with them a row which says that their numbers are void,
 * should the id be used again.
 */
void
control_forget_tenant(Lane *lane, List *projections)
{
	ListCell *cell;

	shard_delete(lane->store, NULL, lane->tenant);
	foreach(cell, store_is_partitioned(lane->store) ? projections : NIL)
	{
		tracker_publish_shard(shard_read(lfirst(cell), lane), TRACK_POSITION, 0);
		if (dead_letters_of_tenant(dead_letters_read(lfirst(cell)), lane->tenant) == NIL)
			shard_delete(lane->store, lfirst(cell), lane->tenant);
	}
	shard_invalidate(lane, 0);
	tracker_publish_mark(lane, &(Mark){.stored = true}, TRACK_MARK_RESET);
	marks_delete(lane->store, lane->tenant);
}

/*
 * .NET cannot resume from a row that holds 0, so such a row never stays.  One
 * that stays says Stopped, as it does when Marten's daemon has shut down.
 */
void
control_drop(Projection *projection, bool keep_progress)
{
	Store *store = projection->store;
	ListCell *cell;

	foreach(cell, store->problem == NULL ? lane_list(store) : NIL)
	{
		Shard *shard = shard_read(projection, lfirst(cell));

		CHECK_FOR_INTERRUPTS();
		shard->stop = STOP_YES;
		shard_clear_failure(shard);
		if (keep_progress && shard->progress.position > 0)
			tracker_publish_shard(shard, TRACK_STATUS, shard->progress.position);
		else if (shard->progress.exists)
			tracker_publish_shard(shard, TRACK_POSITION, 0);
	}

	/* A successor would apply those events, and a retry would apply them again. */
	if (!keep_progress && store->problem == NULL)
		letters_delete(store, dead_letters_read(projection));
	shard_delete(store, projection, NULL);
	losses_forget(projection);
	definitions_delete_projection(projection);
}
