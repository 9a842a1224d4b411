/*
 * attach.c
 *		Attaching, creating and detaching stores.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "utils/fmgroids.h"

#include "agent/claim.h"
#include "agent/tracker.h"
#include "base/locks.h"
#include "base/names.h"
#include "base/relations.h"
#include "catalog/cache.h"
#include "catalog/definitions.h"
#include "catalog/emptied.h"
#include "catalog/rights.h"
#include "catalog/sources.h"
#include "catalog/upcaster_table.h"
#include "consumer/partitions.h"
#include "control/operate.h"
#include "daemon/wake.h"
#include "history/origins.h"
#include "history/rewrites.h"
#include "intake/admission.h"
#include "intake/kept.h"
#include "marten/ddl.h"
#include "registry/attach.h"
#include "registry/drop.h"
#include "replica/arrival.h"
#include "replica/subscription.h"
#include "store/scan.h"
#include "store/watch.h"

/* Raises an error unless the events and the sequence of each complete lane can be read safely. */
static void
check_lanes(Store *store)
{
	foreach_ptr(Lane, lane, lane_list(store))
	{
		LaneState state;

		CHECK_FOR_INTERRUPTS();
		if (lane->problem != NULL)
			continue;
		state = lane_lock(lane);
		sequence_check_safe(&state.sequence);
		scan_close(scan_open(lane, ForwardScanDirection, InvalidSnapshot));
		lane_unlock(state.leaves);
	}
}

/*
 * Checks a new map, and that the caller owns its table.  It will run as that table's
 * owner.  "former" is the map that it replaces, or NULL; the events' values stay as they were.
 */
static void
inspect_map(Store *store, const TableMap *former)
{
	TableMap *map = store->map;
	Oid relid = names_find_relation(map->events, false);

	store->events = store_describe_table(relid);
	store->events_name = map->events;
	if (!OidIsValid(store->events.relid))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE), errmsg("%s is not a table", map->events),
				errhint("Attach the table that holds the rows, and say the rest in columns and "
						"filter."));
	rights_check_store_owner(store);
	map->owner = store->events.owner;
	if (former != NULL)
	{
		map->id_seed = former->id_seed;
		map->settings = role_keep_settings(former->settings, map->settings,
										   psprintf("store \"%s\"", store->name));
	}
	else
		map->id_seed = *DatumGetUUIDP(OidFunctionCall0(F_GEN_RANDOM_UUID));
	map_inspect(map, relid);
}

/*
 * Raises an error if another store has the same table, or a parent or partition of it.  An
 * append wakes only one store for each table.
 */
static void
check_table_is_free(const Store *store)
{
	foreach_ptr(Store, other, cache_get()->stores)
		if (strcmp(other->name, store->name) != 0 &&
			(relations_is_within(store->events.relid, other->events.relid) ||
			 relations_is_within(other->events.relid, store->events.relid)))
			ereport(
				ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("table %s already belongs to store \"%s\"", store->events.name, other->name),
				errhint("Let each projection choose its events, with event_types or "
						"stream_type."));
}

/* Raises an error if attaching a store again would make its positions mean other events. */
static void
check_same_numbers(const Store *attached, const Store *store)
{
	const TableMap *before = attached->map;
	const TableMap *now = store->map;

	if ((before == NULL) != (now == NULL) || attached->replica != store->replica ||
		(before != NULL && OidIsValid(attached->events.relid) &&
		 (attached->events.relid != store->events.relid ||
		  (attached->problem == NULL && strcmp(before->number_column, now->number_column) != 0))))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("store \"%s\" already exists, and numbers other events", store->name),
				errdetail("Its table is %s%s.", attached->events_name,
						  attached->replica != store->replica ? ", which was not subscribed" : ""),
				errhint("Choose another name, or call detach_store() first."));
}

/* Claims the projections of a mapped store.  If the map changes, returns what rewrites_end() compares with. */
static List *
prepare_for_map(Store *attached, const TableMap *now)
{
	const TableMap *before = attached->map;
	bool differs =
		attached->problem == NULL && (strcmp(before->columns, now->columns) != 0 ||
									  strcmp(before->filter != NULL ? before->filter : "",
											 now->filter != NULL ? now->filter : "") != 0);

	/* No event may be removed or updated between the two readings. */
	if (differs)
		locks_take(LOCK_HISTORY, lane_id(attached, ""), ShareLock);
	operate_quiesce_store(attached);
	return differs ? rewrites_begin_map(attached) : NIL;
}

/* Starts to serve a store, or changes how.  It has its name and options, and a map unless it is Marten's. */
void
attach_store(Store *store)
{
	Store *attached = cache_find_store(cache_get(), store->name);
	bool is_new = attached == NULL;
	List *remapped = NIL;

	Assert(locks_hold(LOCK_DEFINITIONS, 0, ExclusiveLock));
	if (store->map != NULL)
		inspect_map(store, is_new ? NULL : attached->map);
	sources_describe(store);

	/* A replica stays one when its subscription has gone, since its positions are local. */
	store->replica = (attached != NULL && attached->replica) ||
					 arrival_list_subscriptions(store->events.relid) != NIL;
	if (store->replica)
	{
		store->append_mode = APPEND_QUICK;
		sources_describe(store);
	}
	if (!store->lacks_arrival)
		source_check_usable(store);
	rights_check_store_owner(store);
	if (isAnyTempNamespace(store->namespace))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a temporary schema cannot be a store"));
	check_table_is_free(store);
	origins_check_store(store);
	if (attached != NULL)
	{
		/* Its name alone must not hand a store, whose table has gone, to another role. */
		if (attached->map != NULL && attached->events.relid != store->events.relid &&
			!has_privs_of_role(GetUserId(), attached->map->owner))
			rights_check_store_owner(attached);
		check_same_numbers(attached, store);
		if (attached->map != NULL)
			remapped = prepare_for_map(attached, store->map);
	}
	if (store->lacks_arrival)
	{
		subscription_prepare_table(store);
		admission_forget(store, NULL);
		sources_describe(store);
		source_check_usable(store);
		subscription_number_rows(store);
	}
	store->source->prepare(store);
	check_lanes(store);
	definitions_save_store(store);

	/* A restored store is not new, and still waits for resume_after_restore(). */
	if (is_new)
		definitions_release_store(store);
	else
		partitions_check_store(store->name);
	rewrites_end(remapped);
	(void) watch_store(store);
	wake_database();
}

/*
 * Raises the error for a call that means Marten's tables in a schema whose name a mapped
 * store has.
 */
void
attach_report_name_taken(const Store *attached)
{
	ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
			errmsg("the name \"%s\" is taken by the store of table %s", attached->name,
				   attached->map->events),
			errhint("Detach that store, and attach its table under another name."));
}

/*
 * Creates a store's tables in Marten's shape, and attaches it.  The same call again does
 * nothing.
 */
void
attach_new_store(Store *store, Tenancy tenancy, bool text_streams)
{
	Store *attached = cache_find_store(cache_get(), store->name);

	Assert(locks_hold(LOCK_DEFINITIONS, 0, ExclusiveLock));
	if (attached != NULL && attached->map != NULL)
		attach_report_name_taken(attached);
	if (attached != NULL && attached->problem == NULL)
	{
		rights_check_store_owner(attached);
		if (attached->tenancy != tenancy || attached->text_streams != text_streams)
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
					errmsg("store \"%s\" already exists with another shape", store->name),
					errdetail("Its tenancy is %s, and its stream identity is %s.",
							  store_tenancy_words[attached->tenancy],
							  attached->text_streams ? "text" : "uuid"));
		return;
	}
	ddl_create_store(store->name, tenancy, text_streams);
	attach_store(store);
}

/* Detaches a store, and drops its projections and upcasters.  Its tables and theirs stay. */
void
attach_undo(Store *store)
{
	List *names = NIL;

	Assert(locks_hold(LOCK_DEFINITIONS, 0, ExclusiveLock));
	foreach_ptr(Projection, projection, cache_list_projections(cache_get(), store))
	{
		claim_for_control(projection->id, NULL);
		drop_projection(projection, !store_has_own_ledger(store));
		names = lappend(names, pstrdup(projection->identity));
	}
	if (names != NIL)
		ereport(NOTICE, errmsg("dropped the store's projections: %s", names_join(names)),
				store_has_own_ledger(store)
					? errdetail("Their tables stay. Their positions and dead letters are deleted.")
					: errdetail("Their tables, progression rows and dead letters stay."));
	kept_purge_all(store);
	if (store->replica && OidIsValid(store->events.relid))
		arrival_remove(store);
	tracker_forget_store(store);
	upcaster_table_delete(store, NULL);
	definitions_delete_store(store);
	wake_upkeep();
}

/* Lets those of the restored stores run that the caller owns. */
void
attach_resume_restored(void)
{
	Store *refused = NULL;
	bool any = false;

	foreach_ptr(Store, store, cache_get()->stores)
	{
		if (!store->restored)
			continue;
		if (!store_is_owned_by(store, GetUserId()))
		{
			refused = store;
			continue;
		}
		definitions_release_store(store);
		foreach_ptr(Projection, projection, cache_list_projections(cache_get(), store))
			emptied_look(projection);
		any = true;
	}
	if (refused != NULL && !any)
		rights_check_store_owner(refused);
	if (refused != NULL)
		ereport(WARNING, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("store \"%s\" still waits for its owner to resume it", refused->name));
	if (any)
		wake_database();
}

/*
 * Raises an error unless the caller may add a tenant: the store is partitioned, and is the
 * caller's.
 */
void
attach_check_partitioned(const Store *store)
{
	source_check_usable(store);
	rights_check_store_owner(store);
	if (!store_is_partitioned(store))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("store \"%s\" is not partitioned by tenant", store->name),
				errhint("Only a partitioned store needs its tenants added."));
}
