/*
 * lane.c
 *		A store's lanes: finding them, and locking their tables.
 *
 * A tenant's parts may be added and removed in separate transactions.  In
 * between, its lane has a problem and is looked at again.
 */
#include "postgres.h"

#include "access/relation.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/changes.h"
#include "base/names.h"
#include "base/relations.h"
#include "store/lane.h"
#include "store/source.h"

/* Looking again at incomplete tenants may take one part in this many of the time. */
#define RECHECK_SHARE 200

typedef struct LaneSet
{
	MemoryContext context;
	uint64 generation;
	List *lanes; /* sorted by tenant */
	HTAB *index;
	bool incomplete;
	TimestampTz recheck_at;
} LaneSet;

/* The lanes with this id, or on the table or sequence with this OID. */
typedef struct IndexEntry
{
	uint64 key;
	List *lanes;
} IndexEntry;

/* The hash that identifies a lane.  The key is the tenant as lane_key() gives it. */
uint64
lane_id(const Store *store, const char *key)
{
	return names_hash(key, names_hash(store->name, 0));
}

/* Files a lane under a key, and returns all that are filed there. */
static List *
index_lane(LaneSet *set, uint64 key, Lane *lane)
{
	bool found;
	IndexEntry *entry = hash_search(set->index, &key, HASH_ENTER, &found);

	entry->lanes = lappend(found ? entry->lanes : NIL, lane);
	return entry->lanes;
}

/* Copies a lane into the set, whose memory context is current. */
static void
add_lane(LaneSet *set, Store *store, const Lane *described)
{
	Lane *lane = palloc(sizeof(Lane));

	*lane = *described;
	lane->store = store;
	lane->tenant = described->tenant != NULL ? pstrdup(described->tenant) : NULL;
	lane->id = lane_id(store, lane_key(lane));
	if (store->replica)
		lane->sequence = store->sequence;
	set->lanes = lappend(set->lanes, lane);
	set->incomplete |= lane->problem != NULL;

	(void) index_lane(set, lane->id, lane);
	if (OidIsValid(lane->relid))
		(void) index_lane(set, lane->relid, lane);
	if (OidIsValid(lane->sequence))
	{
		List *sharers = index_lane(set, lane->sequence, lane);

		if (list_length(sharers) > 1)
			lane->shares_sequence = ((Lane *) linitial(sharers))->shares_sequence = true;
	}
}

/*
 * Returns a store's lanes, asking its source on first use.  The set lasts as long as the
 * store, or until lane_forget().
 */
static LaneSet *
get_set(Store *store)
{
	static uint64 generation = 0;
	HASHCTL control = {.keysize = sizeof(uint64), .entrysize = sizeof(IndexEntry)};
	TimestampTz started;
	MemoryContext scratch;
	MemoryContext caller;
	List *described;
	LaneSet *set;

	if (store->lanes != NULL)
		return store->lanes;
	source_check_usable(store);

	started = GetCurrentTimestamp();
	scratch = AllocSetContextCreate(CurrentMemoryContext, "reading lanes", ALLOCSET_DEFAULT_SIZES);
	control.hcxt = AllocSetContextCreate(scratch, "projection_daemon lanes", ALLOCSET_SMALL_SIZES);
	caller = MemoryContextSwitchTo(scratch);
	described = store_is_partitioned(store) ? store->source->list_tenants(store) : NIL;

	MemoryContextSwitchTo(control.hcxt);
	set = palloc0(sizeof(LaneSet));
	set->context = control.hcxt;
	set->generation = ++generation;
	set->index = hash_create("lanes", 8, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	if (!store_is_partitioned(store))
		add_lane(set, store, &(Lane){.relid = store->events.relid, .sequence = store->sequence});
	foreach_ptr(Lane, lane, described)
		add_lane(set, store, lane);
	set->recheck_at = started + (GetCurrentTimestamp() - started) * RECHECK_SHARE;

	MemoryContextSwitchTo(caller);
	MemoryContextSetParent(set->context, GetMemoryChunkContext(store));
	MemoryContextDelete(scratch);
	store->lanes = set;
	return set;
}

static List *
look_up(Store *store, uint64 key)
{
	IndexEntry *entry = hash_search(get_set(store)->index, &key, HASH_FIND, NULL);

	return entry != NULL ? entry->lanes : NIL;
}

/*
 * Makes the next use read the store's lanes again.  Lanes that callers have in hand stay
 * valid until the transaction ends.
 */
void
lane_forget(Store *store)
{
	if (store->lanes != NULL)
		MemoryContextSetParent(store->lanes->context, TopTransactionContext);
	store->lanes = NULL;
}

List *
lane_list(Store *store)
{
	return get_set(store)->lanes;
}

/* Finds a lane by its id, or returns NULL. */
Lane *
lane_find_id(Store *store, uint64 id)
{
	List *lanes = look_up(store, id);

	return lanes != NIL ? linitial(lanes) : NULL;
}

/* The same by tenant, which is NULL for a store that is not partitioned. */
Lane *
lane_find(Store *store, const char *tenant)
{
	return lane_find_id(store, lane_id(store, tenant != NULL ? tenant : ""));
}

/* The lanes whose appends go to this table. */
List *
lane_list_on(Store *store, Oid relid)
{
	return look_up(store, relid);
}

/* Changes whenever this process has read the store's tenants again. */
uint64
lane_generation(Store *store)
{
	return get_set(store)->generation;
}

/*
 * Has the lanes read again if a tenant was incomplete, since a new registry row or
 * sequence sends no invalidation for the store.  Unless at_once, this is limited by
 * RECHECK_SHARE.
 */
void
lane_recheck(Store *store, bool at_once)
{
	LaneSet *set = store->lanes;

	if (set != NULL && set->incomplete && (at_once || set->recheck_at <= GetCurrentTimestamp()))
		lane_forget(store);
}

void
lane_check_usable(const Lane *lane)
{
	if (lane->problem != NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("tenant \"%s\" of store \"%s\" %s", lane->tenant, lane->store->name,
					   lane->problem),
				errhint("Add the tenant again, with create_tenant() or through Marten."));
}

/*
 * Locks the tables that hold the lane's rows, and returns them.  They are not
 * remembered, since a new partition invalidates only its own parent.  Take a
 * snapshot after this: one from before a rewrite shows the table empty.
 */
List *
lane_lock_leaves(const Lane *lane)
{
	for (;;)
	{
		uint64 changes = changes_count();
		List *leaves = relations_list_leaves(lane->relid);
		ListCell *cell;

		CHECK_FOR_INTERRUPTS();
		foreach(cell, leaves)
			LockRelationOid(lfirst_oid(cell), AccessShareLock);
		AcceptInvalidationMessages();
		if (changes == changes_count() || equal(leaves, relations_list_leaves(lane->relid)))
			return leaves;
		lane_unlock(leaves);
	}
}

/*
 * Keeps the lane's leaves from being truncated or dropped, and then reads its
 * sequence.
 */
LaneState
lane_lock(Lane *lane)
{
	LaneState state = {0};
	ListCell *cell;

	lane_check_usable(lane);
	state.leaves = lane_lock_leaves(lane);
	foreach(cell, state.leaves)
	{
		Relation leaf = relation_open(lfirst_oid(cell), NoLock);

		state.table_file = (int64) hash_combine64(state.table_file, leaf->rd_rel->relfilenode);
		relation_close(leaf, NoLock);
	}
	if (!SearchSysCacheExists1(RELOID, ObjectIdGetDatum(lane->relid)) ||
		!sequence_read(lane->sequence, &state.sequence))
	{
		lane_forget(lane->store);
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("a table or sequence of store \"%s\" has been dropped", lane->store->name));
	}
	if (lane->store->map != NULL)
		sequence_require_steps_of_one(lane->sequence, &state.sequence);
	return state;
}

/*
 * Releases the locks on a lane's leaves early, since one transaction cannot keep a lock on
 * each of thousands.
 */
void
lane_unlock(List *leaves)
{
	ListCell *cell;

	foreach(cell, leaves)
		UnlockRelationOid(lfirst_oid(cell), AccessShareLock);
}
