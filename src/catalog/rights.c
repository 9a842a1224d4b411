/*
 * rights.c
 *		What the caller may see and do.
 */
#include "postgres.h"

#include "catalog/pg_authid.h"
#include "miscadmin.h"
#include "utils/acl.h"

#include "catalog/rights.h"

bool
rights_may_monitor(void)
{
	return has_privs_of_role(GetUserId(), ROLE_PG_MONITOR);
}

/* May the caller see how far the store and its projections are? */
bool
rights_may_read(const Store *store)
{
	return rights_may_monitor() || store_is_owned_by(store, GetUserId()) ||
		   (store->problem == NULL && store_may_select(&store->events, GetUserId()));
}

/*
 * May the caller operate the projection?  Only such a role may see the texts of its
 * errors, which can hold an event's data.
 */
bool
rights_may_control(const Projection *projection)
{
	bool owns_members = projection->members != NIL;

	foreach_ptr(Projection, member, projection->members)
		owns_members &= has_privs_of_role(GetUserId(), member->owner);
	return owns_members || has_privs_of_role(GetUserId(), projection->owner) ||
		   store_is_owned_by(projection->store, GetUserId());
}

/* May the caller see its definition and its shards? */
bool
rights_may_inspect(const Projection *projection)
{
	return rights_may_control(projection) || rights_may_monitor();
}

/* May the caller learn its name, and wait for it? */
bool
rights_may_await(const Projection *projection)
{
	return rights_may_control(projection) || rights_may_read(projection->store);
}

void
rights_check_store_owner(const Store *store)
{
	if (!store_is_owned_by(store, GetUserId()))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be owner of store \"%s\"", store->name),
				errdetail("A store belongs to the owner of its table %s.", store->events_name));
}
