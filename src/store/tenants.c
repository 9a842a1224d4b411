/*
 * tenants.c
 *		Adding a tenant to a partitioned store, as Marten would.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "catalog/partition.h"
#include "miscadmin.h"
#include "utils/formatting.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"

#include "base/names.h"
#include "base/relations.h"
#include "base/sql.h"
#include "store/lane.h"
#include "store/tenants.h"

#define ERRCODE_UNKNOWN_TENANT MAKE_SQLSTATE('M', 'T', '0', '0', '2')

#define SUFFIX_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

/* The sequence has the longest prefix. */
#define MAX_SUFFIX_BYTES (NAMEDATALEN - 1 - sizeof(EVENTS_SEQUENCE))

static char *
find_suffix(const Store *store, const char *tenant)
{
	SqlResult row = sql_run(store->registry.owner,
							psprintf("SELECT partition_suffix FROM %s WHERE partition_value = $1",
									 store->registry.name),
							VALUES(value_text(tenant)));

	return sql_next(&row) ? sql_text(&row) : NULL;
}

Oid
tenants_sequence(const Store *store, const char *tenant)
{
	char *suffix = find_suffix(store, tenant);
	Oid sequence = suffix != NULL ? get_relname_relid(lane_sequence_name(suffix), store->namespace)
								  : InvalidOid;

	if (!OidIsValid(sequence))
		ereport(ERROR, errcode(ERRCODE_UNKNOWN_TENANT),
				errmsg("store \"%s\" has no tenant \"%s\"", store->name, tenant),
				strcmp(tenant, DEFAULT_TENANT) == 0
					? errhint("The store is partitioned, so pass tenant.")
					: errhint("Call add_tenant() first."));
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

static bool
is_free(const Store *store, const char *tenant, const char *suffix)
{
	Oid leaf = get_relname_relid(leaf_name(EVENTS_TABLE, suffix), store->namespace);

	/* Marten's cleaner empties the registry and leaves the rest. */
	if (OidIsValid(leaf))
		return has_leaf(&store->events, tenant, leaf);
	return !OidIsValid(get_relname_relid(leaf_name(STREAMS_TABLE, suffix), store->namespace)) &&
		   !OidIsValid(get_relname_relid(lane_sequence_name(suffix), store->namespace));
}

/*
 * Marten's choice where it has one, the id or a uuid without its dashes, so
 * that adding the same tenant from .NET changes nothing.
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

/* CREATE TABLE ... PARTITION OF would lock appends out; attaching does not. */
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

	suffix = find_suffix(store, tenant);
	if (suffix != NULL)
	{
		/* Leaves that someone made by hand may have any name. */
		lane_recheck(store, true);
		lane = lane_find(store, tenant);
	}
	else
	{
		relations_check_rights(store->registry.relid, GetUserId(), ACL_INSERT | ACL_UPDATE);
		suffix = choose_suffix(store, tenant);
		sql_run(store->registry.owner,
				psprintf("INSERT INTO %s (partition_value, partition_suffix) VALUES ($1, $2)"
						 " ON CONFLICT (partition_value) DO UPDATE SET partition_suffix = $2",
						 store->registry.name),
				VALUES(value_text(tenant), value_text(suffix)));
	}

	if (lane == NULL || !OidIsValid(lane->relid))
	{
		add_leaf(store, &store->streams, leaf_name(STREAMS_TABLE, suffix), tenant);
		add_leaf(store, &store->events, leaf_name(EVENTS_TABLE, suffix), tenant);
	}
	if (!OidIsValid(get_relname_relid(lane_sequence_name(suffix), store->namespace)))
		sql_run_once(store->events.owner,
					 psprintf("CREATE SEQUENCE %s",
							  quote_qualified_identifier(store->name, lane_sequence_name(suffix))),
					 NULL);
	CacheInvalidateRelcacheByRelid(store->events.relid);
}
