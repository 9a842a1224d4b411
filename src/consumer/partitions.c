/*
 * partitions.c
 *		Refusing a consumer whose events could change their partitions unnoticed.
 *
 * A partition's receipt is true only while its events keep their keys.  The key itself is
 * immutable, but the fields that it reads can come through a map or an upcaster that looks
 * something up.  Each command that can bring these together checks once it has made its change,
 * so readers need not.  Whatever does not compile is passed over, since the command may be one
 * step in mending it.
 */
#include "postgres.h"

#include "access/table.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"

#include "applier/blame.h"
#include "base/attempt.h"
#include "base/names.h"
#include "catalog/cache.h"
#include "consumer/partitions.h"
#include "pass/collector.h"
#include "pass/user_code.h"
#include "query/analysis.h"
#include "rules/upcast.h"
#include "store/map.h"

typedef struct Search
{
	const Projection *projection;
	const Upcaster *upcaster; /* in hand */
	uint32 fields;			  /* on which an event's partition rests */
	const char *place;		  /* the expression that has been looked at last */
	const char *cause;		  /* what in it can change, or NULL */
} Search;

static bool
find_in_function(Oid function, void *arg)
{
	Search *search = arg;

	if (!analysis_is_repeatable(function))
		search->cause = psprintf("function %s(), which is not IMMUTABLE", get_func_name(function));
	return search->cause != NULL;
}

/* Looks for anything in an expression that can change while the event does not. */
static bool
find_cause(Node *node, void *arg)
{
	Search *search = arg;

	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, find_cause, arg, QTW_EXAMINE_RTES_BEFORE);
	if (IsA(node, SQLValueFunction))
		search->cause = "CURRENT_DATE, CURRENT_USER or the like";
	else if (!IsA(node, RangeTblEntry))
		return check_functions_in_node(node, find_in_function, arg) ||
			   expression_tree_walker(node, find_cause, arg);
	else if (((RangeTblEntry *) node)->rtekind == RTE_RELATION)
		search->cause = psprintf("table %s", names_of_relation(((RangeTblEntry *) node)->relid));
	return search->cause != NULL;
}

static void
search_upcaster(void *arg)
{
	Search *search = arg;

	search->place = psprintf("The upcaster of \"%s\"", search->upcaster->event_type);
	(void) find_cause(upcast_describe(search->projection->store, search->upcaster, &search->fields),
					  search);
}

static void
search_map(Search *search)
{
	const Store *store = search->projection->store;
	Relation table = table_open(store->events.relid, AccessShareLock);
	const CompiledMap *map = map_compile(store, table);

	if (search->fields & FIELD(EVENT_STREAM_KEY))
		search->fields |= FIELD(EVENT_STREAM_ID);
	for (int field = 0; field < EVENT_NATTS && search->cause == NULL; field++)
	{
		if ((search->fields & FIELD(field)) && find_cause((Node *) map->fields[field], search))
			search->place = psprintf("The map's expression for %s", event_attributes[field].name);
	}
	table_close(table, AccessShareLock);
}

/* An event goes by its stream if its key is NULL or fails, so the stream always counts. */
static void
search_consumer(void *arg)
{
	Search *search = arg;
	const Store *store = search->projection->store;
	Applier *applier = user_code_open(search->projection, NULL);
	const Selection *selection = &applier->selection;

	search->fields = collector_key_fields(applier) | STREAM_KEY_FIELDS(store);
	foreach_ptr(Upcaster, upcaster, store->upcasters)
	{
		CHECK_FOR_INTERRUPTS();
		if (search->cause != NULL || !(search->fields & FIELD(EVENT_DATA)) ||
			upcaster->data == NULL ||
			selection->classify(selection->classify_arg, upcaster->event_type,
								strlen(upcaster->event_type)) == NULL)
			continue;
		search->fields |= FIELD(EVENT_TYPE);
		search->upcaster = upcaster;
		blame_look(search_upcaster, search);
	}
	if (store->map != NULL)
		search_map(search);
	user_code_close(applier);
}

/* Raises an error if it is a consumer with several partitions, and an event's could change. */
void
partitions_check(const Projection *projection)
{
	Search search = {.projection = projection};

	if (projection->partitions <= 1 || projection->store->problem != NULL)
		return;
	blame_look(search_consumer, &search);
	if (search.cause != NULL)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
			errmsg("the partitions of consumer \"%s\" must depend on the stored event alone",
				   projection->name),
			errdetail(
				"%s uses %s. An event that changed its partition could be lost, or come twice.",
				search.place, search.cause),
			errhint(
				"Give the consumer one partition, or take its key and the stream from fields that are stored or computed by IMMUTABLE functions."));
}

/* The same for all of a store's, as they are after the caller's changes. */
void
partitions_check_store(const char *name)
{
	Catalog *catalog = cache_get();

	foreach_ptr(Projection, projection,
				cache_list_projections(catalog, cache_find_store(catalog, name)))
		partitions_check(projection);
}
