/*
 * lookup.c
 *		Finding the streams and tenants of a mapped table.
 *
 * These are queries over the map's own expressions, so that the planner can use
 * whichever indexes the table has.
 */
#include "postgres.h"

#include "access/table.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "base/guard.h"
#include "base/names.h"
#include "mapped/lookup.h"
#include "store/map.h"

/* In the caller's search path. */
static const char *
field_sql(const CompiledMap *compiled, int field, Relation table, const char *if_unmapped)
{
	if (compiled->fields[field] == NULL)
		return if_unmapped;
	return deparse_expression((Node *) compiled->fields[field],
							  deparse_context_for("t", RelationGetRelid(table)), true, false);
}

/* Runs a query over "events", with its number, stream, tenant and stream_type, as the owner. */
static SqlResult
run(const Store *store, const char *query, const Value *args)
{
	Relation table = table_open(store->events.relid, AccessShareLock);
	const CompiledMap *compiled = map_compile(store, table);
	SqlResult rows;
	RoleScope scope;

	map_enter(store, &scope);
	rows = sql_run_once(
		SQL_AS_CALLER,
		psprintf(GUARD_PREFIX "WITH events (number, stream, tenant, stream_type) AS (SELECT"
							  " t.%s::bigint, %s, coalesce(%s, '" DEFAULT_TENANT "'), %s"
							  " FROM %s t WHERE %s) %s",
				 quote_identifier(store->columns.fields[EVENT_SEQ_ID]),
				 field_sql(compiled, EVENT_STREAM_ID, table, "NULL"),
				 field_sql(compiled, EVENT_TENANT_ID, table, "NULL"),
				 field_sql(compiled, MAP_STREAM_TYPE, table, "NULL"), store->events.name,
				 field_sql(compiled, MAP_FILTER, table, "true"), query),
		args);
	role_leave(&scope);
	table_close(table, AccessShareLock);
	return rows;
}

static List *
first_column(SqlResult rows)
{
	List *texts = NIL;

	while (sql_next(&rows))
		texts = lappend(texts, sql_text(&rows));
	return texts;
}

/* A stream's numbers, ascending, as SeqRanges of one. */
List *
lookup_stream_events(const Store *store, Value stream, const char *tenant)
{
	List *numbers = NIL;
	SqlResult rows;

	map_require_field(store, "stream_id");
	rows = run(store,
			   "SELECT number FROM events WHERE stream = $1 AND tenant = coalesce($2, tenant)"
			   " AND number IS NOT NULL ORDER BY number + 0",
			   VALUES(stream, value_text(tenant)));
	while (sql_next(&rows))
	{
		int64 seq_id = sql_int8(&rows);

		numbers = lappend(numbers, event_range(seq_id, seq_id));
	}
	return numbers;
}

/* The tenants that have a stream with this id. */
List *
lookup_stream_tenants(const Store *store, Value stream)
{
	map_require_field(store, "stream_id");
	return first_column(run(
		store, "SELECT DISTINCT tenant FROM events WHERE stream = $1 ORDER BY 1", VALUES(stream)));
}

/* The stream types among so many of the tenant's latest events.  The tenant is NULL for all. */
List *
lookup_stream_types(const Store *store, const char *tenant, int count)
{
	return first_column(run(store,
							"SELECT DISTINCT stream_type FROM (SELECT stream_type FROM events"
							" WHERE $1 IS NULL OR tenant = $1 ORDER BY number DESC LIMIT $2) s"
							" WHERE stream_type IS NOT NULL",
							VALUES(value_text(tenant), value_int8(count))));
}

bool
lookup_has_tenant(const Store *store, const char *tenant)
{
	return run(store, "SELECT FROM events WHERE tenant = $1 LIMIT 1", VALUES(value_text(tenant)))
			   .count > 0;
}

bool
lookup_stream_has_type(const Store *store, Value stream, const char *tenant, const char *type)
{
	return run(store,
			   "SELECT FROM events WHERE stream = $1 AND tenant = $2 AND stream_type = $3 LIMIT 1",
			   VALUES(stream, value_text(tenant), value_text(type)))
			   .count > 0;
}
