/*
 * drop.c
 *		Dropping a projection, with its position or without.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "agent/batch.h"
#include "agent/tracker.h"
#include "base/locks.h"
#include "catalog/cache.h"
#include "catalog/definitions.h"
#include "catalog/losses.h"
#include "catalog/parked.h"
#include "catalog/rebuilds.h"
#include "failures/dead_letters.h"
#include "registry/drop.h"

void
drop_check_dependents(const Projection *projection)
{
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

/* Another daemon would go on from the position, and never apply them. */
static void
check_none_waits(const Projection *projection)
{
	int64 waiting = parked_count_waiting(projection, NULL);

	if (waiting > 0)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot keep the progress of \"%s\" while events wait behind its dead letters",
				   projection->name),
			errdetail("Events that another daemon would never apply: " INT64_FORMAT ".", waiting),
			errhint(
				"Retry or discard the dead letters first, or drop it with keep_progress => false."));
}

/* The caller has locked its shards too.  The store may be broken. */
void
drop_projection(Projection *projection, bool keep_progress)
{
	Assert(locks_hold(LOCK_DEFINITIONS, 0, ExclusiveLock));
	if (keep_progress)
		check_none_waits(projection);
	if (projection->store->problem == NULL)
	{
		foreach_ptr(Lane, lane, lane_list(projection->store))
		{
			CHECK_FOR_INTERRUPTS();
			if (keep_progress)
				batch_settle(projection, lane);
			tracker_change_shard(shard_read(projection, lane),
								 &(Transition){.kind = keep_progress ? ON_HAND_BACK : ON_REMOVE});
		}

		/* A successor would apply those events, and a retry would apply them again. */
		if (!keep_progress)
			dead_letters_delete(projection, dead_letters_read(projection));
	}
	tracker_forget_shards(projection);
	rebuilds_forget(projection, NULL);
	losses_forget(projection);
	foreach_ptr(Projection, member, projection->members)
		definitions_delete_projection(member);
	definitions_delete_projection(projection);
}
