/*
 * stores.c
 *		SQL functions that create, attach and detach stores.
 */
#include "postgres.h"

#include "catalog/losses.h"
#include "catalog/namespace.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "agent/claim.h"
#include "agent/control.h"
#include "api/choose.h"
#include "api/rights.h"
#include "base/clock.h"
#include "base/locks.h"
#include "base/names.h"
#include "base/relations.h"
#include "base/settings.h"
#include "catalog/definitions.h"
#include "catalog/marks.h"
#include "daemon/wake.h"
#include "store/ddl.h"
#include "store/scan.h"
#include "store/watch.h"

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

static void
check_lanes(Store *store)
{
	ListCell *cell;

	foreach(cell, lane_list(store))
	{
		Lane *lane = lfirst(cell);
		LaneState state;

		CHECK_FOR_INTERRUPTS();
		if (lane->problem != NULL)
			continue;
		state = lane_lock(lane);
		sequence_check_safe(&state.sequence);
		scan_close(scan_open(lane, ForwardScanDirection));
		lane_unlock(state.leaves);
	}
}

/* Each table is reached as its own owner, which must give the caller nothing new. */
static void
check_table_rights(const Store *store)
{
	const AclMode all = ACL_SELECT | ACL_INSERT | ACL_UPDATE | ACL_DELETE;
	const Oid relids[] = {store->progression.relid, store_find_table(store, LETTERS_TABLE).relid,
						  store->streams.relid, store_find_table(store, FLOORS_TABLE).relid};
	const AclMode rights[] = {all, all, ACL_SELECT, ACL_SELECT};

	for (size_t i = 0; i < lengthof(relids); i++)
	{
		if (OidIsValid(relids[i]))
			relations_check_rights(relids[i], GetUserId(), rights[i]);
	}
}

/* The caller holds LOCK_DEFINITIONS. */
static void
attach(Store *store)
{
	bool is_new = cache_find_store(cache_get(), store->name) == NULL;

	store_read_shape(store);
	store_check_usable(store);
	rights_check_store_owner(store);
	if (isAnyTempNamespace(store->namespace))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a temporary schema cannot be a store"));
	check_table_rights(store);
	check_lanes(store);

	if (!OidIsValid(store_find_table(store, LETTERS_TABLE).relid))
		ddl_create_letters_table(store->name, store->events.owner);
	definitions_save_store(store);

	/* A restored store is not new, and still waits for resume_after_restore(). */
	if (is_new)
		definitions_arm_store(store);
	(void) watch_store(store);
	wake_database();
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
	attach(store);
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
	Store *attached = cache_find_store(cache_get(), store->name);

	if (attached != NULL && attached->problem == NULL)
	{
		rights_check_store_owner(attached);
		if (attached->tenancy != tenancy || attached->text_streams != text_streams)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
					errmsg("store \"%s\" already exists with another shape", store->name),
					errdetail("Its tenancy is %s, and its stream identity is %s.",
							  store_tenancy_words[attached->tenancy],
							  identities[attached->text_streams]));
		PG_RETURN_VOID();
	}
	if (OidIsValid(get_relname_relid(EVENTS_TABLE, get_namespace_oid(store->name, true))))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("schema \"%s\" already has a table " EVENTS_TABLE, store->name),
				errhint("Call attach_store()."));

	ddl_create_store(store->name, tenancy, text_streams);
	attach(store);
	PG_RETURN_VOID();
}

Datum
pd_detach_store(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	List *names = NIL;
	Store *store;
	ListCell *cell;

	rights_check_store_owner(choose_store(&args));
	locks_take(LOCK_DEFINITIONS, 0, ExclusiveLock);
	store = choose_store(&args);

	foreach(cell, cache_list_projections(cache_get(), store))
	{
		Projection *projection = lfirst(cell);

		claim_for_control(projection->id, NULL);
		control_drop(projection, true);
		names = lappend(names, pstrdup(projection->identity));
	}
	if (names != NIL)
		ereport(NOTICE, errmsg("dropped the store's projections: %s", names_join(names)),
				errdetail("Their tables, progression rows and dead letters stay."));

	marks_delete(store, NULL);
	definitions_delete_store(store);
	wake_upkeep();
	PG_RETURN_VOID();
}

Datum
pd_resume_after_restore(PG_FUNCTION_ARGS)
{
	Store *refused = NULL;
	bool armed = false;
	ListCell *cell;
	ListCell *projection;

	(void) args_of_command(fcinfo);
	foreach(cell, cache_get()->stores)
	{
		Store *store = lfirst(cell);

		if (store->armed)
			continue;
		if (!store_is_owned_by(store, GetUserId()))
		{
			refused = store;
			continue;
		}
		definitions_arm_store(store);
		foreach(projection, cache_list_projections(cache_get(), store))
			losses_look(lfirst(projection));
		armed = true;
	}

	if (refused != NULL && !armed)
		rights_check_store_owner(refused);
	if (refused != NULL)
		ereport(WARNING, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("store \"%s\" still waits for its owner to resume it", refused->name));
	if (armed)
		wake_database();
	PG_RETURN_VOID();
}
