/*
 * events.c
 *		SQL functions for an application that writes events without Marten.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"

#include "api/choose.h"
#include "api/rights.h"
#include "apply/applier.h"
#include "base/locks.h"
#include "base/names.h"
#include "daemon/wake.h"
#include "store/append.h"
#include "store/lineage.h"
#include "store/streams.h"
#include "store/tenants.h"
#include "store/type_names.h"

#define MAX_EVENT_TYPE_LENGTH 500

PG_FUNCTION_INFO_V1(pd_add_tenant);
PG_FUNCTION_INFO_V1(pd_append);

static char *
tenant_argument(const Args *args)
{
	char *tenant = args_required_text(args, "tenant");

	if (strlen(tenant) > MAX_TENANT_BYTES)
		ereport(ERROR, errcode(ERRCODE_NAME_TOO_LONG),
				errmsg("a tenant id can have at most %d bytes", MAX_TENANT_BYTES));
	return tenant;
}

Datum
pd_add_tenant(PG_FUNCTION_ARGS)
{
	Args args = args_of(fcinfo);
	char *tenant = tenant_argument(&args);
	Store *store = choose_store(&args);

	PreventCommandIfReadOnly("add_tenant()");
	store_check_usable(store);
	rights_check_store_owner(store);
	if (!store_is_partitioned(store))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("store \"%s\" is not partitioned by tenant", store->name),
				errhint("Only a partitioned store needs its tenants added."));

	locks_take(LOCK_TENANTS, lane_id(store, ""), ExclusiveLock);
	tenants_add(choose_store(&args), tenant);
	wake_upkeep();
	PG_RETURN_VOID();
}

Datum
pd_append(PG_FUNCTION_ARGS)
{
	Args args = args_of(fcinfo);
	Store *store = choose_store_in(cache_get_stores(), &args);
	char *type = args_required_text(&args, "type");
	NewEvent event = {.tenant = DEFAULT_TENANT,
					  .type = value_text(type),
					  .data = value_of(JSONBOID, args_required(&args, "data")),
					  .stream_type = args_value(&args, "stream_type"),
					  .expected_version =
						  args_number(&args, "expected_version", 0, PG_INT64_MAX, -1)};
	const Applier *applier = applier_active();
	pg_uuid_t id;

	PreventCommandIfReadOnly("append()");
	store_check_usable(store);
	event.stream = streams_parse_id(store, args_required_text(&args, "stream"));
	if (!args_value(&args, "tenant").isnull)
		event.tenant = tenant_argument(&args);

	choose_check_single_tenant(store, event.tenant);
	if (pg_mbstrlen(type) > MAX_EVENT_TYPE_LENGTH)
		ereport(ERROR, errcode(ERRCODE_STRING_DATA_RIGHT_TRUNCATION),
				errmsg("an event type can have at most %d characters", MAX_EVENT_TYPE_LENGTH));
	if (type_names_is_tombstone(type, strlen(type)))
		ereport(ERROR, errcode(ERRCODE_RESERVED_NAME),
				errmsg("event type \"%s\" is reserved", type),
				errdetail("Marten fills holes with such rows, and they are never delivered."));

	if (applier != NULL && applier->projection != NULL)
	{
		id = applier->current != NULL
				 ? lineage_new_id(applier->projection->id, applier->current, 1)
				 : lineage_new_id(applier->projection->id, applier->array, applier->array_length);
		event.id = &id;
	}
	PG_RETURN_INT64(append_event(store, &event));
}
