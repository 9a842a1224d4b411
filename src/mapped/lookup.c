/*
 * lookup.c
 *		Finding the streams and tenants of a mapped table.
 *
 * A search is a query over the map's own expressions, so that the planner can use
 * whichever indexes the table has.  That query fails if the map fails on any row that
 * it meets, even one of another stream.  Only then are the rows read one by one.
 */
#include "postgres.h"

#include "access/table.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "base/attempt.h"
#include "base/ownership.h"
#include "base/names.h"
#include "mapped/lookup.h"
#include "store/scan.h"

/* Attaching compares the versions of so many rows at each end of the table. */
#define ORDER_SAMPLE 2500

/* The events to find.  What is NULL or zero does not narrow them down. */
typedef struct Search
{
	const Store *store;
	const Value *stream;
	const char *tenant;
	const char *stream_type;
	bool wants_type;
	int64 limit;
	bool latest_first; /* otherwise they come in any order */

	List *found;
} Search;

typedef struct Found
{
	int64 seq_id;
	char *tenant;
	char *stream_type; /* NULL unless it is wanted */
} Found;

/* Adds an event to a search's result. */
static void
add_found(Search *search, Found found)
{
	search->found = lappend(search->found, memcpy(palloc(sizeof(Found)), &found, sizeof(Found)));
}

/* An expression of the map as SQL over the table "t", in the caller's search path. */
const char *
lookup_expression_sql(Expr *expression, Relation table, const char *if_unmapped)
{
	if (expression == NULL)
		return if_unmapped;
	return deparse_expression((Node *) expression,
							  deparse_context_for("t", RelationGetRelid(table)), true, true);
}

/*
 * The condition that a row is of the search's stream, which is $1.  An integer is
 * also compared as one, with $2, since an index on it does not serve its text.
 */
static const char *
stream_condition(Expr *stream_id, Relation table)
{
	char *condition = psprintf("%s = $1", lookup_expression_sql(stream_id, table, "NULL"));
	Expr *source = IsA(stream_id, CoerceViaIO) ? ((CoerceViaIO *) stream_id)->arg : NULL;

	if (source == NULL || !scan_is_number_type(getBaseType(exprType((Node *) source))))
		return condition;
	return psprintf("%s AND %s = $2", condition, lookup_expression_sql(source, table, "NULL"));
}

/* Carries out a search as one query, as the table's owner. */
static void
search_by_query(void *arg)
{
	Search *search = arg;
	const Store *store = search->store;
	Relation table = table_open(store->events.relid, AccessShareLock);
	Expr *const *fields = map_compile(store, table)->fields;
	Value stream = search->stream != NULL ? *search->stream : value_null(TEXTOID);
	bool is_text = !stream.isnull && store->text_streams;
	SqlResult rows;
	RoleScope scope;

	map_enter(store, &scope);
	rows = sql_run_once(
		SQL_AS_CALLER,
		psprintf(OWNERSHIP_PREFIX
				 "SELECT * FROM (SELECT t.%s::bigint, coalesce(%s, '" DEFAULT_TENANT "'), %s"
				 " FROM %s t WHERE %s AND %s) events (number, tenant, stream_type)"
				 " WHERE number IS NOT NULL AND ($3 IS NULL OR tenant = $3)"
				 " AND ($4 IS NULL OR stream_type = $4) %s LIMIT $5",
				 quote_identifier(store->columns.fields[EVENT_SEQ_ID]),
				 lookup_expression_sql(fields[EVENT_TENANT_ID], table, "NULL"),
				 lookup_expression_sql(search->wants_type ? fields[MAP_STREAM_TYPE] : NULL, table,
									   "NULL"),
				 store->events.name,
				 stream.isnull ? "true" : stream_condition(fields[EVENT_STREAM_ID], table),
				 lookup_expression_sql(fields[MAP_FILTER], table, "true"),
				 search->latest_first ? "ORDER BY number DESC" : ""),
		VALUES(stream,
			   value_int8(is_text ? strtoi64(TextDatumGetCString(stream.datum), NULL, 10) : 0),
			   value_text(search->tenant), value_text(search->stream_type),
			   value_if(search->limit > 0, value_int8(search->limit))));
	role_leave(&scope);
	table_close(table, AccessShareLock);

	while (sql_next(&rows))
	{
		Found found = {.seq_id = sql_int8(&rows)};

		found.tenant = sql_text(&rows);
		found.stream_type = sql_text(&rows);
		add_found(search, found);
	}
}

/* A text field of the row, or NULL. */
static char *
read_text(MappedRow *row, int field)
{
	mapper_fill(row, FIELD(field));
	return row->nulls[field] ? NULL : TextDatumGetCString(row->values[field]);
}

/* Is the scan's current row one that the search is for?  Fills in *found if so. */
static bool
row_matches(const Search *search, const LeafScan *leaf, Found *found)
{
	const Store *store = search->store;
	MappedRow *row = leaf->mapped;

	if (!mapper_begin_row(row, leaf->seq_id))
		return false;
	if (search->stream != NULL)
	{
		mapper_fill(row, FIELD(EVENT_STREAM_ID));
		if (row->nulls[EVENT_STREAM_ID] ||
			strcmp(store_format_stream(store, row->values[EVENT_STREAM_ID]),
				   store_format_stream(store, search->stream->datum)) != 0)
			return false;
	}
	*found = (Found){leaf->seq_id, read_text(row, EVENT_TENANT_ID), NULL};
	if (search->wants_type)
		found->stream_type = read_text(row, MAP_STREAM_TYPE);
	return (search->tenant == NULL || strcmp(found->tenant, search->tenant) == 0) &&
		   (search->stream_type == NULL ||
			(found->stream_type != NULL && strcmp(found->stream_type, search->stream_type) == 0));
}

/* Carries out a search by reading each row, latest first.  A field that the map fails on is NULL. */
static void
search_by_scan(Search *search)
{
	LaneScan *scan = scan_open(lane_find(unconstify(Store *, search->store), NULL),
							   BackwardScanDirection, InvalidSnapshot);
	MemoryContext row_context = AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon lookup", ALLOCSET_SMALL_SIZES);

	scan->mapper->lenient = true;
	for (scan_seek(scan, 0, PG_INT64_MAX);
		 scan->row != NULL && (search->limit == 0 || list_length(search->found) < search->limit);
		 scan_advance(scan))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);
		Found found;
		bool matches = row_matches(search, scan->row, &found);

		CHECK_FOR_INTERRUPTS();
		MemoryContextSwitchTo(caller);
		if (matches)
			add_found(search,
					  (Found){found.seq_id, pstrdup(found.tenant),
							  found.stream_type != NULL ? pstrdup(found.stream_type) : NULL});
		MemoryContextReset(row_context);
	}
	scan_close(scan);
	MemoryContextDelete(row_context);
}

/* Can a row's values have caused this error, in a cast, a domain or a function that raises its own? */
static bool
may_be_rows_fault(const ErrorData *error)
{
	const char *sqlstate = unpack_sql_state(error->sqlerrcode);
	const char class[] = {sqlstate[0], sqlstate[1], '\0'};

	return strstr("21 22 23 38 54 P0", class) != NULL;
}

/*
 * Returns a Found for each event that a search is for.  An error that no row can have
 * caused, such as a missing grant, is raised, since it would make every row look unreadable.
 */
static List *
find(Search search)
{
	ErrorData *error;

	if (search.stream != NULL)
		map_require_field(search.store, "stream_id");
	error = attempt_run(search_by_query, &search);
	if (error != NULL && !may_be_rows_fault(error))
		ReThrowError(error);
	if (error != NULL)
	{
		search.found = NIL;
		search_by_scan(&search);
	}
	return search.found;
}

/* The distinct tenants, or else stream types, of some Founds, sorted. */
static List *
distinct_texts(List *events, bool of_tenants)
{
	List *texts = NIL;

	foreach_ptr(Found, found, events)
	{
		char *text = of_tenants ? found->tenant : found->stream_type;

		CHECK_FOR_INTERRUPTS();
		if (text != NULL)
			texts = lappend(texts, text);
	}
	return names_as_set(texts);
}

/* Orders SeqRanges for list_sort(). */
static int
compare_ranges(const ListCell *left, const ListCell *right)
{
	int64 a = ((SeqRange *) lfirst(left))->first;
	int64 b = ((SeqRange *) lfirst(right))->first;

	return (a > b) - (a < b);
}

/* A stream's numbers, ascending, as SeqRanges of one. */
List *
lookup_stream_events(const Store *store, Value stream, const char *tenant)
{
	List *numbers = NIL;

	foreach_ptr(Found, found, find((Search){store, &stream, .tenant = tenant}))
		numbers = lappend(numbers, event_range(found->seq_id, found->seq_id));
	list_sort(numbers, compare_ranges);
	return numbers;
}

/* The tenants that have a stream with this id. */
List *
lookup_stream_tenants(const Store *store, Value stream)
{
	return distinct_texts(find((Search){store, .stream = &stream}), true);
}

/* The stream types among so many of the tenant's latest events.  The tenant is NULL for all. */
List *
lookup_stream_types(const Store *store, const char *tenant, int count)
{
	return distinct_texts(find((Search){store, .tenant = tenant, .wants_type = true, .limit = count,
										.latest_first = true}),
						  false);
}

/* Has the tenant any event? */
bool
lookup_has_tenant(const Store *store, const char *tenant)
{
	return find((Search){store, .tenant = tenant, .limit = 1}) != NIL;
}

/* Has the tenant's stream an event with this stream type? */
bool
lookup_stream_has_type(const Store *store, Value stream, const char *tenant, const char *type)
{
	return find((Search){store, &stream, tenant, type, .wants_type = true, .limit = 1}) != NIL;
}

typedef struct Disorder
{
	const Store *store;
	SqlResult example;
} Disorder;

/* A field of a row as SQL, which is not worked out for a row that is no event. */
static char *
field_of_event(Expr *const *fields, int field, Relation table, const char *if_unmapped)
{
	return psprintf("CASE WHEN %s THEN %s END",
					lookup_expression_sql(fields[MAP_FILTER], table, "true"),
					lookup_expression_sql(fields[field], table, if_unmapped));
}

/* Looks at both ends of the table for an event whose version is lower than that of an earlier one of its stream. */
static void
find_disorder(void *arg)
{
	Disorder *disorder = arg;
	const Store *store = disorder->store;
	Relation table = table_open(store->events.relid, AccessShareLock);
	Expr *const *fields = map_compile(store, table)->fields;
	const char *number = quote_identifier(store->columns.fields[EVENT_SEQ_ID]);
	RoleScope scope;
	char *rows;

	map_enter(store, &scope);
	rows =
		psprintf("SELECT t.%s, %s, %s, %s FROM %s t WHERE t.%s IS NOT NULL ORDER BY 1", number,
				 field_of_event(fields, EVENT_TENANT_ID, table, "''::text"),
				 field_of_event(fields, EVENT_STREAM_ID, table, "NULL"),
				 field_of_event(fields, EVENT_VERSION, table, "NULL"), store->events.name, number);
	disorder->example = sql_run_once(
		SQL_AS_CALLER,
		psprintf(
			OWNERSHIP_PREFIX
			"SELECT * FROM (SELECT stream::text, lag(number) OVER w, lag(version) OVER w, number, version"
			" FROM ((%s LIMIT %d) UNION ALL (%s DESC LIMIT %d)) events (number, tenant, stream, version)"
			" WHERE stream IS NOT NULL AND version IS NOT NULL WINDOW w AS (PARTITION BY stream, tenant ORDER BY number))"
			" pairs (stream, earlier, earlier_version, later, version) WHERE version < earlier_version LIMIT 1",
			rows, ORDER_SAMPLE, rows, ORDER_SAMPLE),
		NULL);
	role_leave(&scope);
	table_close(table, AccessShareLock);
}

/* Raises an error if a stream's versions run against its numbers.  A row that the map fails on is left to become a dead letter. */
void
lookup_check_versions(const Store *store)
{
	Disorder disorder = {.store = store};
	SqlResult *row = &disorder.example;
	ErrorData *error;
	char *parts[5];

	if (!map_has_field(store, "version") || !map_has_field(store, "stream_id"))
		return;
	error = attempt_run(find_disorder, &disorder);
	if (error != NULL && !may_be_rows_fault(error))
		ReThrowError(error);
	if (error != NULL || !sql_next(row))
		return;
	for (size_t i = 0; i < lengthof(parts); i++)
		parts[i] = sql_text(row);
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
		errmsg("the versions in table %s run against its numbers", store->events.name),
		errdetail(
			"In stream \"%s\", event %s has version %s, and the later event %s has version %s. Events are applied in the order of their numbers.",
			parts[0], parts[1], parts[2], parts[3], parts[4]),
		errhint(
			"Number the stream's rows in the order of their versions, or leave version out of the map if the order does not matter."));
}
