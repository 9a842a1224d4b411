/*
 * drop.c
 *		Dropping a projection, with its position or without.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "agent/batch.h"
#include "agent/claim.h"
#include "agent/rivals.h"
#include "agent/tracker.h"
#include "base/locks.h"
#include "catalog/cache.h"
#include "catalog/definitions.h"
#include "catalog/incidents.h"
#include "catalog/emptied.h"
#include "catalog/rebuilds.h"
#include "daemon/wake.h"
#include "failures/dead_letters.h"
#include "failures/unapplied.h"
#include "query/layout.h"
#include "registry/drop.h"
#include "registry/membership.h"

/* Raises an error if the projection is a member of a composite, or if another runs after it. */
void
drop_check_dependents(const Projection *projection)
{
	Assert(locks_hold(LOCK_DEFINITIONS, 0, ExclusiveLock));
	if (projection->composite != NULL)
		ereport(
			ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
			errmsg("cannot drop projection \"%s\" because it is a member of composite \"%s\"",
				   projection->name, projection->composite->name),
			errhint(
				"Call drop_composite() first, or drop the composite with all its members by drop_projection()."));
	foreach_ptr(Projection, other, cache_list_projections(cache_get(), projection->store))
	{
		if (projection_runs_after(other, projection))
			ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
					errmsg("cannot drop projection \"%s\" because \"%s\" runs after it",
						   projection->name, other->name),
					errhint("Drop or replace that projection first."));
	}
}

/*
 * Would a successor need more than the shard's position and letters: events that it has
 * left out, or a replay that has not ended?
 */
static bool
has_unfinished_business(const Shard *shard)
{
	return shard->position > 0 &&
		   (unapplied_has_notes(shard) || shard->position < shard->replay_until);
}

/* Gives up the projection's shards.  Returns whether their rows are to stay, for whoever goes on from the positions. */
static bool
give_up_shards(Projection *projection, bool keep_progress)
{
	bool unfinished = false;

	foreach_ptr(Projection, member, projection->members)
		claim_for_control(member->id, NULL);
	foreach_ptr(Lane, lane, lane_list(projection->store))
	{
		Shard *shard;

		CHECK_FOR_INTERRUPTS();
		if (keep_progress)
			batch_settle(projection, lane);
		shard = shard_read(projection, lane);
		if (keep_progress && has_unfinished_business(shard))
		{
			membership_hand_to_members(shard, STOP_YES);
			unfinished = true;
		}
		tracker_change_shard(shard,
							 &(Transition){.kind = keep_progress ? ON_HAND_BACK : ON_REMOVE});
	}

	/* A successor would apply those events, and a retry would apply them again. */
	if (!keep_progress)
		(void) dead_letters_delete(projection->store, dead_letters_read(projection));
	return unfinished;
}

/* Drops a projection, or a composite with its members.  The caller has claimed its shards too.  The store may be broken. */
void
drop_projection(Projection *projection, bool keep_progress)
{
	bool unfinished;

	Assert(locks_hold(LOCK_DEFINITIONS, 0, ExclusiveLock));
	if (projection->kind == KIND_QUERY)
	{
		/* Nobody can go on from its position without the states. */
		keep_progress = false;
		layout_drop_state(projection);
	}
	if (keep_progress && projection->kind == KIND_CONSUMER && projection->store->problem == NULL)
	{
		foreach_ptr(Lane, lane, lane_list(projection->store))
			batch_settle(projection, lane);
	}
	if (keep_progress)
		unapplied_check_keepable(projection, "keep the progress");
	if (keep_progress && projection->kind == KIND_COMPOSITE && projection->store->problem == NULL)
		membership_check_no_letters(projection);
	unfinished = projection->store->problem == NULL && give_up_shards(projection, keep_progress);

	if (projection->kind == KIND_COMPOSITE)
		tracker_forget_shards(projection, NULL, true);
	foreach_ptr(Projection, part, projection_parts(projection))
	{
		if (!unfinished)
			tracker_forget_shards(part, NULL, true);
	}
	rebuilds_forget(projection, NULL);
	emptied_forget(projection);
	if (keep_progress)
		rivals_note_hand_back(projection);
	else
		incidents_forget(projection, NULL, NULL, DT_NOEND);
	foreach_ptr(Projection, member, projection->members)
		definitions_delete_projection(member);
	definitions_delete_projection(projection);

	/* Its readers would otherwise sleep out their waits. */
	if (projection->kind == KIND_CONSUMER)
		wake_database();
}
