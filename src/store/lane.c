/*
 * lane.c
 *		Finds a store's tenants, with their leaves and sequences.
 *
 * A tenant's id is not its suffix, and tenants may share a leaf, a sequence or
 * both.  So leaves are found by their bounds, and sequences through the
 * registry.  Marten adds and removes the parts of a tenant in separate
 * transactions; in between, the lane has a problem and is looked at again.
 */
#include "postgres.h"

#include "access/relation.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "nodes/parsenodes.h"
#include "parser/scansup.h"
#include "storage/lmgr.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/changes.h"
#include "base/names.h"
#include "base/relations.h"
#include "base/sql.h"
#include "store/lane.h"

/* Looking again at incomplete tenants may take one part in this many of the time. */
#define RECHECK_SHARE 200

typedef struct LaneSet
{
	MemoryContext context;
	uint64 generation;
	List *lanes; /* sorted by tenant */
	HTAB *by_tenant;
	HTAB *by_relid;
	bool incomplete;
	TimestampTz recheck_at;
} LaneSet;

typedef struct TenantEntry
{
	const char *tenant;
	Lane *lane;
} TenantEntry;

typedef struct RelidEntry
{
	Oid relid;
	List *lanes;
} RelidEntry;

static uint32
hash_tenant(const void *key, Size size)
{
	return (uint32) names_hash(*(const char *const *) key, 0);
}

static int
compare_tenants(const void *left, const void *right, Size size)
{
	return strcmp(*(const char *const *) left, *(const char *const *) right);
}

static int
compare_lanes(const ListCell *left, const ListCell *right)
{
	return strcmp(((Lane *) lfirst(left))->tenant, ((Lane *) lfirst(right))->tenant);
}

uint64
lane_id(const Store *store, const char *key)
{
	return names_hash(key, names_hash(store->name, 0));
}

/* Finds or adds a lane. */
static Lane *
enter_lane(LaneSet *set, Store *store, const char *tenant)
{
	const char *key = tenant != NULL ? tenant : "";
	TenantEntry *entry = hash_search(set->by_tenant, &key, HASH_FIND, NULL);
	MemoryContext caller;
	Lane *lane;

	if (entry != NULL)
		return entry->lane;

	caller = MemoryContextSwitchTo(set->context);
	lane = palloc0(sizeof(Lane));
	lane->store = store;
	lane->tenant = tenant != NULL ? pstrdup(tenant) : NULL;
	lane->id = lane_id(store, key);
	key = lane_key(lane);
	((TenantEntry *) hash_search(set->by_tenant, &key, HASH_ENTER, NULL))->lane = lane;
	set->lanes = lappend(set->lanes, lane);
	MemoryContextSwitchTo(caller);
	return lane;
}

/* Files a lane under a table or sequence, and returns all that are filed there. */
static List *
index_lane(LaneSet *set, Oid relid, Lane *lane)
{
	MemoryContext caller = MemoryContextSwitchTo(set->context);
	bool found;
	RelidEntry *entry = hash_search(set->by_relid, &relid, HASH_ENTER, &found);

	entry->lanes = lappend(found ? entry->lanes : NIL, lane);
	MemoryContextSwitchTo(caller);
	return entry->lanes;
}

static void
set_table(LaneSet *set, Lane *lane, Oid relid)
{
	lane->relid = relid;
	(void) index_lane(set, relid, lane);
}

static List *
partition_values(Oid leaf)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(leaf));
	List *values = NIL;
	Datum bound;
	bool isnull;

	if (!HeapTupleIsValid(tuple))
		return NIL;
	bound = SysCacheGetAttr(RELOID, tuple, Anum_pg_class_relpartbound, &isnull);
	if (!isnull)
		values = castNode(PartitionBoundSpec, stringToNode(TextDatumGetCString(bound)))->listdatums;
	ReleaseSysCache(tuple);
	return values;
}

static void
read_leaves(LaneSet *set, Store *store)
{
	ListCell *leaf;
	ListCell *value;

	foreach(leaf, find_inheritance_children(store->events.relid, NoLock))
	{
		CHECK_FOR_INTERRUPTS();
		foreach(value, partition_values(lfirst_oid(leaf)))
		{
			Const *tenant = lfirst_node(Const, value);

			if (!tenant->constisnull)
				set_table(set, enter_lane(set, store, TextDatumGetCString(tenant->constvalue)),
						  lfirst_oid(leaf));
		}
	}
}

/* Unlike a leaf's, this name keeps the suffix's case. */
char *
lane_sequence_name(const char *suffix)
{
	char *name = psprintf(EVENTS_SEQUENCE "_%s", suffix);

	truncate_identifier(name, (int) strlen(name), false);
	return name;
}

static void
read_registry(LaneSet *set, Store *store)
{
	SqlResult rows;

	/* The store's owner has chosen this table, and it may be anyone's. */
	relations_check_rights(store->registry.relid, store->events.owner, ACL_SELECT);
	rows = sql_run_once(
		store->registry.owner,
		psprintf(
			"SELECT partition_value, partition_suffix FROM %s WHERE partition_value IS NOT NULL",
			store->registry.name),
		NULL);

	while (sql_next(&rows))
	{
		Lane *lane = enter_lane(set, store, sql_text(&rows));
		char *suffix = sql_text(&rows);
		List *sharers;

		lane->registered = true;
		if (suffix != NULL)
			lane->sequence = get_relname_relid(lane_sequence_name(suffix), store->namespace);
		if (!OidIsValid(lane->sequence))
			continue;

		sharers = index_lane(set, lane->sequence, lane);
		if (list_length(sharers) > 1)
			lane->shares_sequence = ((Lane *) linitial(sharers))->shares_sequence = true;
	}
}

static void
read_tenants(LaneSet *set, Store *store)
{
	ListCell *cell;

	read_leaves(set, store);
	read_registry(set, store);
	list_sort(set->lanes, compare_lanes);

	foreach(cell, set->lanes)
	{
		Lane *lane = lfirst(cell);

		if (!lane->registered)
			lane->problem = "has no row in " REGISTRY_TABLE;
		else if (!OidIsValid(lane->relid))
			lane->problem = "has no partition of " EVENTS_TABLE;
		else if (!OidIsValid(lane->sequence))
			lane->problem = "has no sequence";
		set->incomplete |= lane->problem != NULL;
	}
}

static LaneSet *
create_set(void)
{
	static uint64 generation = 0;
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon lanes",
												  ALLOCSET_SMALL_SIZES);
	LaneSet *set = MemoryContextAllocZero(context, sizeof(LaneSet));
	HASHCTL tenants = {.keysize = sizeof(char *),
					   .entrysize = sizeof(TenantEntry),
					   .hash = hash_tenant,
					   .match = compare_tenants,
					   .hcxt = context};
	HASHCTL relids = {.keysize = sizeof(Oid), .entrysize = sizeof(RelidEntry), .hcxt = context};

	set->context = context;
	set->generation = ++generation;
	set->by_tenant = hash_create("lanes by tenant", 8, &tenants,
								 HASH_ELEM | HASH_FUNCTION | HASH_COMPARE | HASH_CONTEXT);
	set->by_relid =
		hash_create("lanes by relation", 8, &relids, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	return set;
}

static LaneSet *
get_set(Store *store)
{
	TimestampTz started;
	MemoryContext scratch;
	MemoryContext caller;
	LaneSet *set;

	if (store->lanes != NULL)
		return store->lanes;
	store_check_usable(store);

	started = GetCurrentTimestamp();
	set = create_set();
	scratch = AllocSetContextCreate(CurrentMemoryContext, "reading lanes", ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(scratch);
	if (store_is_partitioned(store))
		read_tenants(set, store);
	else
	{
		Lane *lane = enter_lane(set, store, NULL);

		set_table(set, lane, store->events.relid);
		lane->sequence = store->sequence;
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(scratch);

	set->recheck_at = started + (GetCurrentTimestamp() - started) * RECHECK_SHARE;
	MemoryContextSetParent(set->context, GetMemoryChunkContext(store));
	store->lanes = set;
	return set;
}

/* Lanes that callers have in hand stay valid until the transaction ends. */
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

/* The tenant is NULL for a store that is not partitioned. */
Lane *
lane_find(Store *store, const char *tenant)
{
	const char *key = tenant != NULL ? tenant : "";
	TenantEntry *entry = hash_search(get_set(store)->by_tenant, &key, HASH_FIND, NULL);

	return entry != NULL ? entry->lane : NULL;
}

/* The lanes whose appends go to this table. */
List *
lane_list_on(Store *store, Oid relid)
{
	RelidEntry *entry = hash_search(get_set(store)->by_relid, &relid, HASH_FIND, NULL);

	return entry != NULL ? entry->lanes : NIL;
}

/* Changes whenever this process has read the store's tenants again. */
uint64
lane_generation(Store *store)
{
	return get_set(store)->generation;
}

/*
 * A new registry row or sequence sends no invalidation for mt_events, so a set
 * with incomplete tenants has to be read again.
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
				errhint("Add the tenant again, with add_tenant() or through Marten."));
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
	return state;
}

/* One transaction cannot keep a lock on each of thousands of leaves. */
void
lane_unlock(List *leaves)
{
	ListCell *cell;

	foreach(cell, leaves)
		UnlockRelationOid(lfirst_oid(cell), AccessShareLock);
}
