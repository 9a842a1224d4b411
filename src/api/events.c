/*
 * events.c
 *		SQL functions for an application that writes its events through the extension.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"
#include "miscadmin.h"

#include "api/choose.h"
#include "base/locks.h"
#include "base/names.h"
#include "control/stores.h"
#include "daemon/wake.h"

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
	Store *store = choose_store(&args);

	PreventCommandIfReadOnly("create_tenant()");
	stores_check_partitioned(store);
	locks_take(LOCK_TENANTS, lane_id(store, ""), ExclusiveLock);
	store = choose_store(&args);
	store->source->create_tenant(store, tenant);
	wake_upkeep();
	PG_RETURN_VOID();
}

Datum
pd_append(PG_FUNCTION_ARGS)
{
	Args args = args_of(fcinfo);
	Store *store = choose_store(&args);
	char *type = args_required_text(&args, "type");
	NewEvent event = {.tenant = DEFAULT_TENANT,
					  .type = value_text(type),
					  .data = value_of(JSONBOID, args_required(&args, "data")),
					  .stream_type = args_value(&args, "stream_type"),
					  .expected_version =
						  args_number(&args, "expected_version", 0, PG_INT64_MAX, -1)};

	PreventCommandIfReadOnly("append()");
	source_check_usable(store);
	event.stream = store_parse_stream(store, args_required_text(&args, "stream"));
	if (!args_value(&args, "tenant").isnull)
		event.tenant = tenant_argument(&args);

	PG_RETURN_INT64(stores_append(store, event));
}
