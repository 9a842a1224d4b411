/*
 * queries.c
 *		What creating and replacing a query projection take besides its definition.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "base/locks.h"
#include "base/names.h"
#include "base/role.h"
#include "catalog/cache.h"
#include "catalog/sources.h"
#include "mapped/kinds.h"
#include "query/seal.h"
#include "recompute/history_check.h"
#include "recompute/query_rebuild.h"
#include "registry/attach.h"
#include "registry/queries.h"

static Store *
find_store(Oid relid)
{
	foreach_ptr(Store, store, cache_get()->stores)
	{
		if (store->events.relid == relid)
			return store;
	}
	return NULL;
}

/* The one column of the table that a sequence of its own fills. */
static const char *
find_number_column(const Analysis *analysis)
{
	const char *table = names_of_relation(analysis->relid);
	List *found = NIL;

	foreach_ptr(char, name, analysis->columns)
	{
		AttrNumber column = (AttrNumber) (foreach_current_index(name) + 1);

		if (name[0] != '\0' && OidIsValid(sequence_owned_by(analysis->relid, column)))
			found = lappend(found, name);
	}
	if (list_length(found) != 1)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table %s is not attached, and has %s serial or identity column", table,
					   found == NIL ? "no" : "more than one"),
				found == NIL
					? errhint("Call attach_table() or attach_store() first, or add one: ALTER "
							  "TABLE %s ADD seq_id bigint GENERATED ALWAYS AS IDENTITY UNIQUE;",
							  table)
					: errhint("Call attach_table() first, and set seq_id to one of %s.",
							  names_join(found)));
	return linitial(found);
}

/* Attaches the query's table: as attach_store() would if that knows it, or else by its number alone. */
static void
attach_table(const Analysis *analysis, const char *name)
{
	Store *store = palloc0(sizeof(Store));
	Store marten;

	store->name = get_namespace_name(get_rel_namespace(analysis->relid));
	store->gap_grace = DEFAULT_GAP_GRACE;
	marten = *store;
	sources_describe(&marten);
	if (marten.events.relid != analysis->relid)
		store->map = kinds_recognize(store->name);
	if (marten.events.relid != analysis->relid &&
		(store->map == NULL || names_find_relation(store->map->events, true) != analysis->relid))
	{
		store->name = name != NULL ? name : get_rel_name(analysis->relid);
		store->map = palloc(sizeof(TableMap));
		*store->map = (TableMap){
			.kind = TABLE_KIND,
			.events = names_of_relation(analysis->relid),
			.columns = psprintf("seq_id = %s", quote_identifier(find_number_column(analysis))),
			.settings = role_capture_settings()};
	}
	if (store->name[0] == '\0' || strlen(store->name) >= NAMEDATALEN)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("a store's name must have from 1 to %d bytes", NAMEDATALEN - 1));
	if (cache_find_store(cache_get(), store->name) != NULL)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("store \"%s\" does not have the events of table %s", store->name,
					   names_of_relation(analysis->relid)),
				errhint("Pass another name as store, under which the table is then attached."));
	attach_store(store);
}

/*
 * The store of the table that a query reads, which is attached if need be.  The name may be NULL.
 * It takes LOCK_DEFINITIONS, once it knows that the caller may read the table.
 */
Store *
queries_provide_store(const char *query, const char *name)
{
	const Analysis *analysis = analysis_parse(query);
	StoreTable table = store_describe_table(analysis->relid);
	Store *store;

	store_check_readable(&table, GetUserId());
	locks_take(LOCK_DEFINITIONS, 0, ExclusiveLock);
	if (find_store(table.relid) == NULL)
		attach_table(analysis, name);
	store = find_store(table.relid);
	if (name != NULL && strcmp(name, store->name) != 0)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("table %s belongs to store \"%s\", not \"%s\"", table.name, store->name, name),
			errhint("Leave out store."));
	source_check_usable(store);
	return store;
}

/* For a new projection, before it is checked. */
void
queries_add(Projection *projection)
{
	projection->secret = seal_make_secret();
	projection->read_columns = analysis_parse(projection->query)->read;
	query_rebuild_create(projection);
}

/* Its new tables lack the events before any position that it would take over. */
void
queries_check_start(bool has_started, const Projection *projection)
{
	if (has_started)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("store \"%s\" already has a position for \"%s\"", projection->store->name,
					   projection->identity),
				errdetail("A query projection starts from the beginning."),
				errhint("Choose another name or version."));
}

/* Computes the rows again if the query or the target changes.  The caller has claimed the shards. */
void
queries_replace(Projection *projection, Projection *existing)
{
	Extent extent = scratch_extent(existing, lane_list(existing->store), NULL);

	if (projection->kind != existing->kind)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot replace \"%s\" with a projection of another kind", existing->name),
				errhint("Drop it first, or give the new one another version."));
	projection->secret = existing->secret;
	if (strcmp(projection->query, existing->query) == 0 &&
		strcmp(linitial(projection->tables), linitial(existing->tables)) == 0)
	{
		/* The states rest on what its names have meant so far. */
		projection->settings = existing->settings;
		projection->read_columns = existing->read_columns;
		return;
	}
	projection->read_columns = analysis_parse(projection->query)->read;

	/* The first keeps out the updates of columns that only the new query reads. */
	locks_take(LOCK_HISTORY, existing->id, ShareLock);
	locks_take(LOCK_HISTORY, lane_id(existing->store, ""), ShareLock);
	history_check(&extent, HISTORY_REFUSE | HISTORY_REPLACE);
	extent.projection = projection;
	query_rebuild_run(&extent, existing, false);
}
