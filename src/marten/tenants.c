/*
 * tenants.c
 *		The tenants of a partitioned store: finding them, and adding one as Marten would.
 *
 * A tenant's id is not its suffix, and tenants may share a leaf, a sequence or
 * both.  So leaves are found by their bounds, and sequences through the registry.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "catalog/pg_class.h"
#include "catalog/pg_inherits.h"
#include "miscadmin.h"
#include "parser/scansup.h"
#include "utils/formatting.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/locks.h"
#include "base/names.h"
#include "base/relations.h"
#include "marten/marten.h"
#include "marten/tenants.h"
#include "store/lane.h"

#define ERRCODE_UNKNOWN_TENANT MAKE_SQLSTATE('M', 'T', '0', '0', '2')

#define SUFFIX_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* The sequence has the longest prefix. */
#define MAX_SUFFIX_BYTES (NAMEDATALEN - 1 - sizeof(EVENTS_SEQUENCE))

/* A leaf or a registry row, each of which tells part of a tenant. */
typedef struct Part
{
	const char *tenant;
	Oid leaf;
	bool registered;
	Oid sequence;
} Part;

/* The name of a tenant's sequence.  Unlike a leaf's, it keeps the suffix's case. */
static char *
sequence_name(const char *suffix)
{
	char *name = psprintf(EVENTS_SEQUENCE "_%s", suffix);

	truncate_identifier(name, (int) strlen(name), false);
	return name;
}

/* The Consts of a list partition's bound. */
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

static int
compare_parts(const ListCell *left, const ListCell *right)
{
	return strcmp(((Part *) lfirst(left))->tenant, ((Part *) lfirst(right))->tenant);
}

/*
 * Lists a Part for each value in a partition's bound and for each registry row, sorted by
 * tenant.
 */
static List *
list_parts(const Store *store)
{
	const StoreTable *registry = &marten_of(store)->registry;
	List *parts = NIL;
	ListCell *leaf;
	SqlResult rows;

	foreach(leaf, find_inheritance_children(store->events.relid, NoLock))
	{
		CHECK_FOR_INTERRUPTS();
		foreach_ptr(Const, tenant, partition_values(lfirst_oid(leaf)))
		{
			if (tenant->constisnull)
				continue;
			parts = lappend(parts, palloc(sizeof(Part)));
			*(Part *) llast(parts) =
				(Part){.tenant = TextDatumGetCString(tenant->constvalue), .leaf = lfirst_oid(leaf)};
		}
	}

	/* The store's owner has chosen this table, and it may be anyone's. */
	relations_check_rights(registry->relid, store->events.owner, ACL_SELECT);
	rows = sql_run_once(
		registry->owner,
		psprintf(
			"SELECT partition_value, partition_suffix FROM %s WHERE partition_value IS NOT NULL",
			registry->name),
		NULL);
	while (sql_next(&rows))
	{
		Part *part = palloc0(sizeof(Part));
		char *suffix;

		part->tenant = sql_text(&rows);
		part->registered = true;
		if ((suffix = sql_text(&rows)) != NULL)
			part->sequence = get_relname_relid(sequence_name(suffix), store->namespace);
		parts = lappend(parts, part);
	}
	list_sort(parts, compare_parts);
	return parts;
}

/* Returns a Lane for each tenant, sorted.  One that lacks a part has its problem set. */
List *
tenants_list(Store *store)
{
	List *lanes = NIL;
	Lane *lane = NULL;
	bool registered = false;

	foreach_ptr(Part, part, list_parts(store))
	{
		if (lane == NULL || strcmp(lane->tenant, part->tenant) != 0)
		{
			lanes = lappend(lanes, lane = palloc0(sizeof(Lane)));
			lane->tenant = part->tenant;
			registered = false;
		}
		registered |= part->registered;
		if (part->registered)
			lane->sequence = part->sequence;
		else
			lane->relid = part->leaf;

		if (!registered)
			lane->problem = "has no row in " REGISTRY_TABLE;
		else if (!OidIsValid(lane->relid))
			lane->problem = "has no partition of " EVENTS_TABLE;
		else
			lane->problem = OidIsValid(lane->sequence) ? NULL : "has no sequence";
	}
	return lanes;
}

/* The suffix of a tenant's tables and sequence in the registry, or NULL. */
static char *
find_suffix(const Store *store, const char *tenant)
{
	SqlResult row = sql_run(marten_of(store)->registry.owner,
							psprintf("SELECT partition_suffix FROM %s WHERE partition_value = $1",
									 marten_of(store)->registry.name),
							VALUES(value_text(tenant)));

	return sql_next(&row) ? sql_text(&row) : NULL;
}

/* Returns a tenant's sequence, or raises Marten's error for an unknown tenant. */
Oid
tenants_sequence(const Store *store, const char *tenant)
{
	char *suffix = find_suffix(store, tenant);
	Oid sequence =
		suffix != NULL ? get_relname_relid(sequence_name(suffix), store->namespace) : InvalidOid;

	if (!OidIsValid(sequence))
		ereport(ERROR, errcode(ERRCODE_UNKNOWN_TENANT),
				errmsg("store \"%s\" has no tenant \"%s\"", store->name, tenant),
				strcmp(tenant, DEFAULT_TENANT) == 0
					? errhint("The store is partitioned, so pass tenant.")
					: errhint("Call create_tenant() first."));
	return sequence;
}

static char *
leaf_name(const char *parent, const char *suffix)
{
	return psprintf("%s_%s", parent, asc_tolower(suffix, strlen(suffix)));
}

/* Does a partition of this table have the tenant among its bounds? */
static bool
has_leaf(const StoreTable *parent, const char *tenant, Oid leaf)
{
	SqlResult bound;

	if (!OidIsValid(leaf) || !get_rel_relispartition(leaf) ||
		get_partition_parent(leaf, true) != parent->relid)
		return false;
	bound = sql_run(parent->owner,
					"SELECT FROM pg_class WHERE oid = $1"
					" AND pg_get_expr(relpartbound, oid) = format('FOR VALUES IN (%L)', $2)",
					VALUES(value_of(OIDOID, leaf), value_text(tenant)));
	return bound.count > 0;
}

/* Can a tenant use this suffix without colliding with another's tables or sequence? */
static bool
is_free(const Store *store, const char *tenant, const char *suffix)
{
	Oid leaf = get_relname_relid(leaf_name(EVENTS_TABLE, suffix), store->namespace);

	/* Marten's cleaner empties the registry and leaves the rest. */
	if (OidIsValid(leaf))
		return has_leaf(&store->events, tenant, leaf);
	return !OidIsValid(get_relname_relid(leaf_name(STREAMS_TABLE, suffix), store->namespace)) &&
		   !OidIsValid(get_relname_relid(sequence_name(suffix), store->namespace));
}

/*
 * Chooses the suffix of a new tenant's tables.  It is Marten's choice where Marten has
 * one, the id or a uuid without its dashes, so that adding the same tenant from .NET
 * changes nothing.
 */
static char *
choose_suffix(const Store *store, const char *tenant)
{
	bool is_uuid = strlen(tenant) == 36 && strspn(tenant, "0123456789abcdefABCDEF-") == 36;
	StringInfoData plain;

	initStringInfo(&plain);
	for (const char *c = tenant; *c != '\0'; c++)
	{
		if (strchr(SUFFIX_CHARACTERS, *c) != NULL)
			appendStringInfoChar(&plain, *c);
	}
	if (strcmp(tenant, DEFAULT_TENANT) == 0 && is_free(store, tenant, "__default__"))
		return pstrdup("__default__");
	if ((is_uuid || strcmp(plain.data, tenant) == 0) && (size_t) plain.len <= MAX_SUFFIX_BYTES &&
		is_free(store, tenant, plain.data))
		return plain.data;
	return psprintf("%.24s_%016llx", plain.data, (unsigned long long) names_hash(tenant, 0));
}

/*
 * Adds a tenant's partition unless it exists.  It is created and then attached, since
 * CREATE TABLE ...  PARTITION OF would lock appends out.
 */
static void
add_leaf(const Store *store, const StoreTable *parent, const char *name, const char *tenant)
{
	char *leaf = quote_qualified_identifier(store->name, name);

	if (OidIsValid(get_relname_relid(name, store->namespace)))
		return;
	relations_check_rights(parent->relid, GetUserId(), ACL_INSERT);
	sql_run_once(parent->owner,
				 psprintf("CREATE TABLE %s (LIKE %s INCLUDING DEFAULTS INCLUDING CONSTRAINTS)",
						  leaf, parent->name),
				 NULL);
	sql_run_once(parent->owner,
				 psprintf("ALTER TABLE %s ATTACH PARTITION %s FOR VALUES IN (%s)", parent->name,
						  leaf, quote_literal_cstr(tenant)),
				 NULL);
}

/* Creates those parts of a tenant that are missing.  The caller holds LOCK_TENANTS. */
void
tenants_add(Store *store, const char *tenant)
{
	char *suffix;
	Lane *lane = NULL;

	Assert(locks_hold(LOCK_TENANTS, lane_id(store, ""), ExclusiveLock));
	suffix = find_suffix(store, tenant);
	if (suffix != NULL)
	{
		/* Leaves that someone made by hand may have any name. */
		lane_recheck(store, true);
		lane = lane_find(store, tenant);
	}
	else
	{
		relations_check_rights(marten_of(store)->registry.relid, GetUserId(),
							   ACL_INSERT | ACL_UPDATE);
		suffix = choose_suffix(store, tenant);
		sql_run(marten_of(store)->registry.owner,
				psprintf("INSERT INTO %s (partition_value, partition_suffix) VALUES ($1, $2)"
						 " ON CONFLICT (partition_value) DO UPDATE SET partition_suffix = $2",
						 marten_of(store)->registry.name),
				VALUES(value_text(tenant), value_text(suffix)));
	}

	if (lane == NULL || !OidIsValid(lane->relid))
	{
		add_leaf(store, &store->streams, leaf_name(STREAMS_TABLE, suffix), tenant);
		add_leaf(store, &store->events, leaf_name(EVENTS_TABLE, suffix), tenant);
	}
	if (!OidIsValid(get_relname_relid(sequence_name(suffix), store->namespace)))
		sql_run_once(store->events.owner,
					 psprintf("CREATE SEQUENCE %s",
							  quote_qualified_identifier(store->name, sequence_name(suffix))),
					 NULL);
	CacheInvalidateRelcacheByRelid(store->events.relid);
}
