/*
 * origins.c
 *		Keeps a fold's target from becoming a store.
 *
 * A fold updates its rows in place, and a store delivers each row once.  What a handler writes
 * is not known beforehand, so that is left to the guard.
 */
#include "postgres.h"

#include "base/names.h"
#include "base/relations.h"
#include "catalog/cache.h"
#include "history/origins.h"

/* Raises an error if the projection updates the store's rows. */
static void
check_pair(const Store *store, const Projection *projection)
{
	Oid events = store->events.relid;
	Oid target = projection->tables != NIL && projection->kind != KIND_PROJECTION &&
						 projection->kind != KIND_COMPOSITE
					 ? names_find_relation(linitial(projection->tables), true)
					 : InvalidOid;

	if (relations_is_within(target, events) || relations_is_within(events, target))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("table %s cannot be both store \"%s\" and the target of projection \"%s\"",
				   store->events.name, store->name, projection->name),
			errdetail(
				"The projection updates its rows in place, and a store delivers each row once. A count that goes from 1 to 2 would be delivered as 1."),
			errhint(
				"Compute both read models from the original events, or let a view add up the first one's rows."));
}

/* For a store that is being attached. */
void
origins_check_store(const Store *store)
{
	foreach_ptr(Projection, projection, cache_get()->definitions)
		check_pair(store, projection);
}
