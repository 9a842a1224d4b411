/*
 * choice.c
 *		The shards that a call is about.
 */
#include "postgres.h"

#include "base/names.h"
#include "catalog/choice.h"
#include "store/source.h"

/* Returns a tenant's lane, or raises an error that lists the store's tenants. */
Lane *
choice_find_tenant(Store *store, const char *tenant)
{
	Lane *lane = lane_find(store, tenant);
	List *names = NIL;

	if (lane != NULL)
		return lane;
	foreach_ptr(Lane, other, lane_list(store))
		names = lappend(names, pstrdup(other->tenant));
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("store \"%s\" has no tenant \"%s\"", store->name, tenant),
			errhint("Available: %s.", names_join(names)));
}

/* Raises an error if a single-tenant store is given any tenant but the default one. */
void
choice_check_single_tenant(const Store *store, const char *tenant)
{
	if (store->tenancy == TENANCY_SINGLE && strcmp(tenant, DEFAULT_TENANT) != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("store \"%s\" has no tenant \"%s\"", store->name, tenant),
				errdetail("It is a single-tenant store."), errhint("Leave out tenant."));
}

/*
 * Raises an error unless one lane is chosen, as a call that passes a sequence number
 * needs.  "action" completes the message "cannot ...  without a tenant".
 */
void
choice_check_one_lane(const Choice *choice, const char *action, const char *hint)
{
	const Store *store = choice->projection->store;

	if (store_is_partitioned(store) && !choice->one_tenant)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("cannot %s without a tenant", action),
			errdetail("Each tenant of store \"%s\" draws its own sequence numbers.", store->name),
			errhint("%s", hint));
}

/* The tenant whose stream is meant.  Narrows the choice to that tenant's lane. */
const char *
choice_stream_tenant(Choice *choice, const char *stream)
{
	Store *store = choice->projection->store;
	List *tenants;

	if (choice->tenant != NULL)
		return choice->tenant;

	tenants = store->source->list_stream_tenants(store, store_parse_stream(store, stream));
	if (tenants == NIL && store->tenancy == TENANCY_SINGLE)
		return DEFAULT_TENANT;
	if (tenants == NIL)
		store_report_unknown_stream(store, stream);
	if (list_length(tenants) > 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("several tenants have a stream \"%s\"", stream),
				errhint("Pass tenant: one of %s.", names_join(tenants)));

	if (store_is_partitioned(store))
		choice->lanes = list_make1(choice_find_tenant(store, linitial(tenants)));
	return linitial(tenants);
}
