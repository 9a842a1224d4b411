/*
 * guarded.c
 *		Finding the store that a statement's table belongs to, at next to no cost.
 *
 * Every UPDATE and DELETE of the database asks.  The list in watch.c will not do, since it is
 * empty until a worker has come by.  So each process keeps the OIDs of the events tables, and
 * reads them again when the catalogs have changed.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/partition.h"
#include "commands/extension.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/attempt.h"
#include "base/changes.h"
#include "base/settings.h"
#include "catalog/cache.h"
#include "history/guarded.h"
#include "store/watch.h"

/* In TopMemoryContext. */
static List *tables = NIL;
static uint64 read_at = 0;

/* Adds the tables of the stores that can be read to a list. */
static void
read_tables(void *arg)
{
	List **found = arg;
	char *other_version;
	Catalog *catalog = cache_try_get(&other_version);

	if (catalog == NULL)
		return;
	foreach_ptr(Store, store, catalog->stores)
	{
		if (store->problem == NULL)
			*found = lappend_oid(*found, store->events.relid);
	}
}

/* The OIDs of the database's events tables.  The list lasts until the next call. */
List *
guarded_list_tables(void)
{
	uint64 changes = changes_count();
	MemoryContext caller;
	List *found = NIL;

	if (creating_extension)
		return NIL;
	if (read_at == changes)
		return tables;

	/* A statement on another table must neither keep our locks nor fail because our tables are damaged. */
	if (OidIsValid(get_namespace_oid(EXTENSION_NAME, true)) &&
		attempt_and_roll_back(read_tables, &found) != NULL)
		return tables;

	caller = MemoryContextSwitchTo(TopMemoryContext);
	list_free(tables);
	tables = NIL;
	tables = list_copy(found);
	read_at = changes;
	MemoryContextSwitchTo(caller);
	return tables;
}

/* An AttemptFunction. */
static void
watch_stores(void *arg)
{
	foreach_ptr(Store, store, cache_get()->stores)
	{
		if (store_is_runnable(store))
			(void) watch_store(store);
	}
}

/* Has the database's stores watched, if no worker has come by yet.  Returns whether there are any. */
bool
guarded_watch_stores(void)
{
	static uint64 tried_at = 0;
	const WatchedStore *stores;

	if (watch_list(&stores) > 0)
		return true;
	if (tried_at == changes_count())
		return false;
	tried_at = changes_count();
	if (guarded_list_tables() != NIL)
		(void) attempt_and_roll_back(watch_stores, NULL);
	return watch_list(&stores) > 0;
}

/* The store whose events table this is, or if asked for, has it as a partition.  NULL if there is none. */
Store *
guarded_find_store(Oid relid, bool or_partition)
{
	List *known = guarded_list_tables();
	char *other_version;
	Catalog *catalog;
	ListCell *cell;

	if (known != NIL && or_partition && !list_member_oid(known, relid) &&
		get_rel_relispartition(relid))
	{
		foreach(cell, get_partition_ancestors(relid))
		{
			if (list_member_oid(known, lfirst_oid(cell)))
				relid = lfirst_oid(cell);
		}
	}
	if (!list_member_oid(known, relid) || (catalog = cache_try_get(&other_version)) == NULL)
		return NULL;
	foreach_ptr(Store, store, catalog->stores)
	{
		if (store->events.relid == relid && store->problem == NULL)
			return store;
	}
	return NULL;
}
