/*
 * stores.c
 *		Attaching, creating and detaching stores, and writing to them.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"

#include "agent/claim.h"
#include "agent/consumer.h"
#include "agent/tracker.h"
#include "base/locks.h"
#include "base/names.h"
#include "catalog/cache.h"
#include "catalog/definitions.h"
#include "catalog/upcasters.h"
#include "catalog/losses.h"
#include "control/choice.h"
#include "control/register.h"
#include "control/rights.h"
#include "control/stores.h"
#include "daemon/wake.h"
#include "marten/ddl.h"
#include "store/lineage.h"
#include "store/watch.h"

/* Would reading each lane, and its mark, work? */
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

/* The store has its name and its options. */
void
stores_attach(Store *store)
{
	bool is_new = cache_find_store(cache_get(), store->name) == NULL;

	Assert(locks_hold(LOCK_DEFINITIONS, 0, ExclusiveLock));
	definitions_describe_store(store);
	source_check_usable(store);
	rights_check_store_owner(store);
	if (isAnyTempNamespace(store->namespace))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a temporary schema cannot be a store"));
	store->source->prepare(store);
	check_lanes(store);
	definitions_save_store(store);

	/* A restored store is not new, and still waits for resume_after_restore(). */
	if (is_new)
		definitions_release_store(store);
	(void) watch_store(store);
	wake_database();
}

/* In Marten's shape.  The same call again does nothing. */
void
stores_create(Store *store, Tenancy tenancy, bool text_streams)
{
	Store *attached = cache_find_store(cache_get(), store->name);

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
	stores_attach(store);
}

void
stores_detach(Store *store)
{
	List *names = NIL;

	foreach_ptr(Projection, projection, cache_list_projections(cache_get(), store))
	{
		claim_for_control(projection->id, NULL);
		register_drop(projection, true);
		names = lappend(names, pstrdup(projection->identity));
	}
	if (names != NIL)
		ereport(NOTICE, errmsg("dropped the store's projections: %s", names_join(names)),
				errdetail("Their tables, progression rows and dead letters stay."));
	tracker_forget_marks(store);
	upcasters_delete(store, NULL);
	definitions_delete_store(store);
	wake_upkeep();
}

/* Lets those of the restored stores run that the caller owns. */
void
stores_resume_restored(void)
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
			losses_look(projection);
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

/* May the caller add a tenant? */
void
stores_check_partitioned(const Store *store)
{
	source_check_usable(store);
	rights_check_store_owner(store);
	if (!store_is_partitioned(store))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("store \"%s\" is not partitioned by tenant", store->name),
				errhint("Only a partitioned store needs its tenants added."));
}

/* Returns the stream's new version. */
int64
stores_append(const Store *store, NewEvent event)
{
	const Applier *applier = consumer_active();
	pg_uuid_t id;

	choice_check_single_tenant(store, event.tenant);
	if (applier != NULL && applier->projection != NULL)
	{
		id = lineage_new_id(projection_runner(unconstify(Projection *, applier->projection))->id,
							applier->current, applier->ncurrent);
		event.id = &id;
	}
	return store->source->append(store, &event);
}
