/*
 * stores.c
 *		SQL functions that create, attach and detach stores.
 */
#include "postgres.h"

#include "api/choose.h"
#include "base/clock.h"
#include "base/locks.h"
#include "base/names.h"
#include "base/settings.h"
#include "control/rights.h"
#include "control/stores.h"

#define DEFAULT_GAP_GRACE SECS(3)

PG_FUNCTION_INFO_V1(pd_warn_unless_preloaded);
PG_FUNCTION_INFO_V1(pd_attach_store);
PG_FUNCTION_INFO_V1(pd_create_store);
PG_FUNCTION_INFO_V1(pd_detach_store);
PG_FUNCTION_INFO_V1(pd_resume_after_restore);

Datum
pd_warn_unless_preloaded(PG_FUNCTION_ARGS)
{
	if (!settings_preloaded)
		ereport(WARNING, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("projection_daemon is not preloaded"),
				errdetail("No worker runs, so projections advance only through catch_up()."),
				errhint(PRELOAD_REMEDY));
	PG_RETURN_VOID();
}

static Store *
new_store(const Args *args)
{
	Store *store = palloc0(sizeof(Store));

	locks_take(LOCK_DEFINITIONS, 0, ExclusiveLock);
	store->name = choose_schema_name(args_required_text(args, "store"));
	store->gap_grace = DEFAULT_GAP_GRACE;
	return store;
}

Datum
pd_attach_store(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	Store *store = new_store(&args);
	Value registry = args_value(&args, "tenant_registry");

	store->casing = args_word(&args, "json_casing", store_casing_words);
	store->append_mode = args_word(&args, "append_mode", store_append_mode_words);
	store->gap_grace = args_duration(&args, "gap_grace");
	if (!registry.isnull)
		store->registry_name = names_of_relation(DatumGetObjectId(registry.datum));
	stores_attach(store);
	PG_RETURN_VOID();
}

Datum
pd_create_store(PG_FUNCTION_ARGS)
{
	static const char *const identities[] = {"uuid", "text", NULL};
	Args args = args_of_command(fcinfo);
	Store *store = new_store(&args);
	Tenancy tenancy = args_word(&args, "tenancy", store_tenancy_words);
	bool text_streams = args_word(&args, "stream_identity", identities) == 1;

	stores_create(store, tenancy, text_streams);
	PG_RETURN_VOID();
}

Datum
pd_detach_store(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);

	rights_check_store_owner(choose_store(&args));
	locks_take(LOCK_DEFINITIONS, 0, ExclusiveLock);
	stores_detach(choose_store(&args));
	PG_RETURN_VOID();
}

Datum
pd_resume_after_restore(PG_FUNCTION_ARGS)
{
	(void) args_of_command(fcinfo);
	stores_resume_restored();
	PG_RETURN_VOID();
}
