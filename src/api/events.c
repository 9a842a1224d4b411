/*
 * events.c
 *		SQL functions for an application that writes its events through the extension.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"

#include "api/resolve.h"
#include "base/locks.h"
#include "base/names.h"
#include "daemon/wake.h"
#include "registry/attach.h"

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

/* create_tenant().  The symbol is in released scripts, which pg_upgrade must be able to load. */
Datum
pd_add_tenant(PG_FUNCTION_ARGS)
{
	Args args = args_of(fcinfo);
	char *tenant = tenant_argument(&args);
	Store *store = resolve_store(&args);

	PreventCommandIfReadOnly("create_tenant()");
	attach_check_partitioned(store);
	locks_take(LOCK_TENANTS, lane_id(store, ""), ExclusiveLock);
	store = resolve_store(&args);
	store->source->create_tenant(store, tenant);
	wake_upkeep();
	PG_RETURN_VOID();
}

/* append(): writes one event to a Marten store, and returns its stream's new version. */
Datum
pd_append(PG_FUNCTION_ARGS)
{
	Args args = args_of(fcinfo);
	Store *store = resolve_store_to_append(&args);
	char *type = args_required_text(&args, "type");
	NewEvent event = {.tenant = DEFAULT_TENANT,
					  .type = value_text(type),
					  .data = value_of(JSONBOID, args_required(&args, "data")),
					  .stream_type = args_value(&args, "stream_type"),
					  .headers = args_value(&args, "headers"),
					  .correlation_id = args_value(&args, "correlation_id"),
					  .causation_id = args_value(&args, "causation_id"),
					  .expected_version =
						  args_number(&args, "expected_version", 0, PG_INT64_MAX, -1)};

	PreventCommandIfReadOnly("append()");
	source_check_usable(store);
	event.stream = store_parse_stream(store, args_required_text(&args, "stream"));
	if (!args_value(&args, "tenant").isnull)
		event.tenant = tenant_argument(&args);

	if (store_has_own_ledger(store))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot append to store \"%s\"", store->name),
				errdetail("It is %s.", store->replica ? "a replica" : "a mapped table"),
				errhint("Write to table %s as the application does%s.", store->events.name,
						store->replica ? ", on the publisher" : ""));
	choice_check_single_tenant(store, event.tenant);
	PG_RETURN_INT64(store->source->append(store, &event));
}
