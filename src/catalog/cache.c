/*
 * cache.c
 *		This process's copy of the stores and projections.
 *
 * Whoever changes a definition invalidates the relation cache entry of the
 * definitions table, which reaches every process at commit, standbys too.  A
 * migration does the same for the store's own tables.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_extension.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/settings.h"
#include "catalog/cache.h"
#include "catalog/definitions.h"
#include "catalog/tables.h"
#include "catalog/upcaster_table.h"

static MemoryContext cache_context = NULL;
static Catalog *cached = NULL;
static Oid definitions_relid; /* of the table that it was read from */
static bool valid = false;
static uint64 generation = 0;

/* The relations that the copy was read from.  NIL: a change to any outdates it. */
static List *sources = NIL;

static void
relation_changed(Datum arg, Oid relid)
{
	if (!OidIsValid(relid) || sources == NIL || list_member_oid(sources, relid))
		valid = false;
}

static void
schema_changed(Datum arg, int cache, uint32 hash)
{
	valid = false;
}

/* The extension's version in pg_extension, or NULL if it is not installed. */
static char *
installed_version(void)
{
	Relation extensions = table_open(ExtensionRelationId, AccessShareLock);
	char *version = NULL;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple tuple;
	bool isnull;

	ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ,
				CStringGetDatum(EXTENSION_NAME));
	scan = systable_beginscan(extensions, ExtensionNameIndexId, true, NULL, 1, &key);
	tuple = systable_getnext(scan);
	if (HeapTupleIsValid(tuple))
		version = TextDatumGetCString(heap_getattr(tuple, Anum_pg_extension_extversion,
												   RelationGetDescr(extensions), &isnull));
	systable_endscan(scan);
	table_close(extensions, AccessShareLock);
	return version;
}

/* The relations whose invalidation outdates this copy. */
static List *
list_sources(const Catalog *catalog)
{
	List *relids = list_make1_oid(definitions_relid);

	foreach_ptr(Store, store, catalog->stores)
	{
		/* A missing table may appear under any OID, so every invalidation has to count. */
		if (store->problem != NULL)
			return NIL;
		relids = list_concat(relids, store->relids);
	}
	return relids;
}

/* Links composites with their members, and lists the projections that have shards. */
static void
link_composites(Catalog *catalog)
{
	foreach_ptr(Projection, composite, catalog->definitions)
	{
		foreach_ptr(char, identity, composite->stages)
		{
			Projection *member =
				cache_find_projection(catalog, projection_make_id(composite->store, identity));

			if (member != NULL)
				projection_add_member(composite, member);
		}
	}
	foreach_ptr(Projection, projection, catalog->definitions)
	{
		if (projection->composite == NULL)
			catalog->projections = lappend(catalog->projections, projection);
	}
}

/* Reads a new copy.  An error leaves it in the caller's memory context, and so frees it. */
static void
load(void)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon catalog",
												  ALLOCSET_SMALL_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Catalog *catalog = palloc0(sizeof(Catalog));

	/* A change that arrives while we read makes the next call read again. */
	valid = true;
	definitions_relid = tables_relid(TABLE_PROJECTION_DEFINITION);
	catalog->stores = definitions_read_stores(++generation);
	catalog->definitions = definitions_read_projections(catalog->stores);
	link_composites(catalog);
	upcaster_table_read(catalog->stores);
	sources = list_sources(catalog);
	MemoryContextSwitchTo(caller);

	MemoryContextSetParent(context, TopMemoryContext);
	cache_context = context;
	cached = catalog;
}

/*
 * Returns the stores and projections, reading them again if they have changed.  Returns
 * NULL if the extension is not installed in this database or, with *other_version set, if
 * its SQL objects do not match this library.
 */
Catalog *
cache_try_get(char **other_version)
{
	static bool registered = false;
	char *version;

	if (!registered)
	{
		CacheRegisterRelcacheCallback(relation_changed, (Datum) 0);
		CacheRegisterSyscacheCallback(NAMESPACEOID, schema_changed, (Datum) 0);
		registered = true;
	}

	/* The lock keeps the extension from being dropped under us. */
	*other_version = NULL;
	if (cached != NULL)
		LockRelationOid(definitions_relid, AccessShareLock);
	AcceptInvalidationMessages();
	/* Under an old snapshot, a new copy would be outdated and nothing would say so. */
	if (cached != NULL && (valid || sql_is_as_of()))
		return cached;

	if (cached != NULL)
		MemoryContextSetParent(cache_context, TopTransactionContext);
	cached = NULL;
	sources = NIL;

	version = installed_version();
	if (version != NULL && strcmp(version, EXTENSION_VERSION) != 0)
		*other_version = version;
	else if (version != NULL && tables_locate())
		load();
	return cached;
}

/* Like cache_try_get(), but raises an error instead of returning NULL. */
Catalog *
cache_get(void)
{
	char *other_version;
	Catalog *catalog = cache_try_get(&other_version);

	if (other_version != NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg(VERSION_MISMATCH_MESSAGE, other_version), errhint(VERSION_MISMATCH_HINT));
	if (catalog == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("extension \"%s\" is not installed", EXTENSION_NAME));
	return catalog;
}

Store *
cache_find_store(const Catalog *catalog, const char *name)
{
	return definitions_find_store(catalog->stores, name);
}

/* Finds a definition by its id, even that of a composite's member.  NULL if there is none. */
Projection *
cache_find_projection(const Catalog *catalog, uint64 id)
{
	foreach_ptr(Projection, projection, catalog->definitions)
		if (projection->id == id)
			return projection;
	return NULL;
}

/* The projection whose shards stand for this identity: for a member, its composite. */
Projection *
cache_find_identity(const Catalog *catalog, const Store *store, const char *identity)
{
	Projection *projection = cache_find_projection(catalog, projection_make_id(store, identity));

	return projection != NULL ? projection_runner(projection) : NULL;
}

/* A store's projections, with the members of its composites. */
List *
cache_list_definitions(const Catalog *catalog, const Store *store)
{
	List *definitions = NIL;

	foreach_ptr(Projection, projection, catalog->definitions)
	{
		if (strcmp(projection->store->name, store->name) == 0)
			definitions = lappend(definitions, projection);
	}
	return definitions;
}

/* A store's projections that have shards, which leaves out the members of composites. */
List *
cache_list_projections(const Catalog *catalog, const Store *store)
{
	List *projections = NIL;

	foreach_ptr(Projection, projection, catalog->projections)
		if (strcmp(projection->store->name, store->name) == 0)
			projections = lappend(projections, projection);
	return projections;
}
