/*
 * stores.c
 *		SQL functions that create, attach and detach stores.
 */
#include "postgres.h"

#include "replication/logicalworker.h"
#include "utils/lsyscache.h"

#include "api/resolve.h"
#include "base/locks.h"
#include "base/names.h"
#include "base/role.h"
#include "base/settings.h"
#include "catalog/rights.h"
#include "catalog/sources.h"
#include "daemon/wake.h"
#include "history/replicated.h"
#include "intake/trigger.h"
#include "mapped/kinds.h"
#include "registry/attach.h"

PG_FUNCTION_INFO_V1(pd_warn_unless_preloaded);
PG_FUNCTION_INFO_V1(pd_attach_store);
PG_FUNCTION_INFO_V1(pd_attach_table);
PG_FUNCTION_INFO_V1(pd_number_arrival);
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

/* Locks the definitions, and makes a Store with the call's name and default options. */
static Store *
new_store(const Args *args)
{
	Store *store = palloc0(sizeof(Store));

	locks_take(LOCK_DEFINITIONS, 0, ExclusiveLock);
	store->name = resolve_schema_name(args_required_text(args, "store"));
	store->gap_grace = DEFAULT_GAP_GRACE;
	return store;
}

/*
 * The map of the store that attach_store() means, or NULL for Marten's.  One
 * that is attached stays what it is.  Otherwise Marten's tables come first.
 */
static TableMap *
find_map(const Store *store)
{
	Store *attached = cache_find_store(cache_get(), store->name);
	Store marten = *store;

	if (attached != NULL && attached->map == NULL)
		return NULL;
	sources_describe(&marten);
	if (attached != NULL && strcmp(attached->map->kind, TABLE_KIND) == 0)
	{
		if (OidIsValid(marten.events.relid))
			attach_report_name_taken(attached);

		/* Only attach_table() shows the expressions to the owner as whom they will run. */
		source_check_usable(attached);
		return memcpy(palloc(sizeof(TableMap)), attached->map, sizeof(TableMap));
	}
	return attached == NULL && OidIsValid(marten.events.relid) ? NULL
															   : kinds_recognize(store->name);
}

/* attach_store().  The casing decides the keys of documents, so it changes only if it is given. */
Datum
pd_attach_store(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	Store *store = new_store(&args);
	Value registry = args_value(&args, "tenant_registry");
	Store *attached = cache_find_store(cache_get(), store->name);

	if (!args_value(&args, "json_casing").isnull)
		store->casing = args_word(&args, "json_casing", store_casing_words);
	else
		store->casing = attached != NULL ? attached->casing : CASING_PASCAL;
	store->append_mode = args_word(&args, "append_mode", store_append_mode_words);
	store->gap_grace = args_duration(&args, "gap_grace");
	if (!registry.isnull)
		store->registry_name = names_of_relation(DatumGetObjectId(registry.datum));
	store->map = find_map(store);
	attach_store(store);
	PG_RETURN_VOID();
}

/*
 * attach_table().  Another call for the same store replaces the map, and keeps the options
 * that attach_store() has set.
 */
Datum
pd_attach_table(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	Oid relid = DatumGetObjectId(args_required(&args, "events"));
	Value sequence = args_value(&args, "sequence");
	Store *store = palloc0(sizeof(Store));
	TableMap *map = palloc0(sizeof(TableMap));
	Store *attached;

	locks_take(LOCK_DEFINITIONS, 0, ExclusiveLock);
	map->kind = TABLE_KIND;
	map->events = names_of_relation(relid);
	map->columns = args_required_text(&args, "columns");
	map->filter = args_text(&args, "filter");
	map->sequence = sequence.isnull ? NULL : names_of_relation(DatumGetObjectId(sequence.datum));
	map->settings = role_capture_settings();

	store->map = map;
	store->name = args_value(&args, "name").isnull ? get_rel_name(relid) : args_text(&args, "name");
	if (store->name == NULL || store->name[0] == '\0' || strlen(store->name) >= NAMEDATALEN)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("a store's name must have from 1 to %d bytes", NAMEDATALEN - 1));
	store->gap_grace = DEFAULT_GAP_GRACE;
	if ((attached = cache_find_store(cache_get(), store->name)) != NULL)
	{
		store->casing = attached->casing;
		store->append_mode = attached->append_mode;
		store->gap_grace = attached->gap_grace;
	}
	attach_store(store);
	PG_RETURN_VOID();
}

/* The trigger that gives local numbers to the rows which a replica receives. */
Datum
pd_number_arrival(PG_FUNCTION_ARGS)
{
	TriggerData *call = (TriggerData *) fcinfo->context;
	bool is_first;
	HeapTuple row;

	if (!CALLED_AS_TRIGGER(fcinfo))
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("number_arrival() can only be called as a trigger"));
	row = trigger_fire(call, &is_first);
	if (TRIGGER_FIRED_BY_UPDATE(call->tg_event) && IsLogicalWorker())
		replicated_note_row(call->tg_relation, call->tg_trigslot);
	if (is_first)
		wake_after_arrival(call->tg_relation);
	return PointerGetDatum(row);
}

Datum
pd_create_store(PG_FUNCTION_ARGS)
{
	static const char *const identities[] = {"uuid", "text", NULL};
	Args args = args_of_command(fcinfo);
	Store *store = new_store(&args);
	Tenancy tenancy = args_word(&args, "tenancy", store_tenancy_words);
	bool text_streams = args_word(&args, "stream_identity", identities) == 1;

	attach_new_store(store, tenancy, text_streams);
	PG_RETURN_VOID();
}

Datum
pd_detach_store(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);

	rights_check_store_owner(resolve_store(&args));
	locks_take(LOCK_DEFINITIONS, 0, ExclusiveLock);
	attach_undo(resolve_store(&args));
	PG_RETURN_VOID();
}

Datum
pd_resume_after_restore(PG_FUNCTION_ARGS)
{
	(void) args_of_command(fcinfo);
	attach_resume_restored();
	PG_RETURN_VOID();
}
