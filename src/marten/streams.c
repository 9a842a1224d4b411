/*
 * streams.c
 *		Finding the events and tenants of a stream, and removing streams.
 */
#include "postgres.h"

#include "utils/array.h"
#include "utils/memutils.h"

#include "marten/streams.h"
#include "store/lane.h"
#include "store/ranges.h"

#define STREAMS_PER_DELETE 10000

/* The condition on $2, the tenant, which is part of a stream's key unless there is only one. */
const char *
streams_tenant_condition(const Store *store)
{
	return store->tenancy == TENANCY_SINGLE ? "" : " AND tenant_id OPERATOR(pg_catalog.=) $2";
}

/*
 * A saved plan for a partitioned table locks every partition.  One that is
 * made for the values at hand locks the tenant's alone.
 */
SqlResult
streams_run_for_tenant(const Store *store, Oid role, const char *sql, const Value *args)
{
	return store_is_partitioned(store) ? sql_run_once(role, sql, args) : sql_run(role, sql, args);
}

/* A stream's numbers, ascending, as SeqRanges of one. */
List *
streams_list_events(const Store *store, Value stream, const char *tenant)
{
	SqlResult rows = streams_run_for_tenant(
		store, store->events.owner,
		psprintf("SELECT %1$s FROM %2$s WHERE stream_id = $1%3$s AND %1$s IS NOT NULL"
				 " ORDER BY %1$s + 0",
				 store->columns.fields[EVENT_SEQ_ID], store->events.name,
				 streams_tenant_condition(store)),
		VALUES(stream, value_text(tenant)));
	List *numbers = NIL;

	while (sql_next(&rows))
	{
		int64 seq_id = sql_int8(&rows);

		numbers = lappend(numbers, event_range(seq_id, seq_id));
	}
	return numbers;
}

/* The tenants that have a stream with this id. */
List *
streams_list_tenants(const Store *store, Value stream)
{
	SqlResult rows = sql_run_once(
		store->streams.owner,
		psprintf(
			"SELECT DISTINCT tenant_id FROM %s WHERE id = $1 AND tenant_id IS NOT NULL ORDER BY 1",
			store->streams.name),
		VALUES(stream));
	List *tenants = NIL;

	while (sql_next(&rows))
		tenants = lappend(tenants, sql_text(&rows));
	return tenants;
}

/* The types among so many of the tenant's streams.  The tenant is NULL for all. */
List *
streams_sample_types(const Store *store, const char *tenant, int count)
{
	SqlResult row = sql_run_once(
		store->streams.owner,
		psprintf("SELECT array_agg(DISTINCT type::text) FROM (SELECT type FROM %s"
				 " WHERE $1 IS NULL OR tenant_id = $1 LIMIT $2) s WHERE type IS NOT NULL",
				 store->streams.name),
		VALUES(value_text(tenant), value_int8(count)));

	return sql_next(&row) ? sql_text_list(&row) : NIL;
}

bool
streams_exist_for(const Store *store, const char *tenant)
{
	return streams_run_for_tenant(
			   store, store->streams.owner,
			   psprintf("SELECT FROM %s WHERE tenant_id = $1 LIMIT 1", store->streams.name),
			   VALUES(value_text(tenant)))
			   .count > 0;
}

/* Has the stream this type or, given NULL, is it there at all? */
bool
streams_has_type(const Store *store, Value stream, const char *tenant, const char *type)
{
	char *sql = psprintf("SELECT FROM %s WHERE id = $1 AND (type = $3 OR $3 IS NULL)%s",
						 store->streams.name, streams_tenant_condition(store));

	return streams_run_for_tenant(store, store->streams.owner, sql,
								  VALUES(stream, value_text(tenant), value_text(type)))
			   .count > 0;
}

/* Deletes a stream and its events.  Its row goes last, but is locked first, so that no append gets in between. */
void
streams_remove(const Store *store, Value stream, const char *tenant)
{
	const char *of_tenant = streams_tenant_condition(store);
	const Value *args = VALUES(stream, value_text(tenant));

	(void) sql_run_once(
		store->streams.owner,
		psprintf("SELECT FROM %s WHERE id = $1%s FOR UPDATE", store->streams.name, of_tenant),
		args);
	(void) sql_run_once(
		store->events.owner,
		psprintf("DELETE FROM %s WHERE stream_id = $1%s", store->events.name, of_tenant), args);
	(void) sql_run_once(store->streams.owner,
						psprintf("DELETE FROM %s WHERE id = $1%s", store->streams.name, of_tenant),
						args);
}

/* A trim, and the streams that it is about to delete. */
typedef struct Trim
{
	const Store *store;
	Trimmed result;
	MemoryContext context; /* of the two arrays */
	ArrayBuildState *tenants;
	ArrayBuildState *streams;
} Trim;

/* Deletes the streams that have been collected. */
static void
delete_collected(Trim *trim)
{
	const Store *store = trim->store;
	const char *sql =
		store->tenancy == TENANCY_SINGLE
			? "DELETE FROM %s WHERE %s = ANY ($2)"
			: "DELETE FROM %s WHERE (tenant_id, %s) IN (SELECT * FROM unnest($1, $2))";
	Value args[3] = {0};

	if (trim->streams == NULL)
		return;
	args[0] = value_of(TEXTARRAYOID, makeArrayResult(trim->tenants, trim->context));
	args[1] = value_of(store->text_streams ? TEXTARRAYOID : UUIDARRAYOID,
					   makeArrayResult(trim->streams, trim->context));
	trim->result.deleted +=
		(int64) sql_run_once(store->events.owner, psprintf(sql, store->events.name, "stream_id"),
							 args)
			.count;
	(void) sql_run_once(store->streams.owner, psprintf(sql, store->streams.name, "id"), args);
	trim->tenants = trim->streams = NULL;
	MemoryContextReset(trim->context);
}

/* Gets an old archived stream, with the first of its numbers that is needed. */
static void
collect_stream(SqlResult *row, void *arg)
{
	Trim *trim = arg;
	Value tenant = sql_value(row);
	Value stream = sql_value(row);
	int64 needed = sql_int8(row);

	if (needed > 0)
	{
		trim->result.held_at =
			trim->result.held_at > 0 ? Min(trim->result.held_at, needed) : needed;
		return;
	}
	trim->tenants =
		accumArrayResult(trim->tenants, tenant.datum, tenant.isnull, TEXTOID, trim->context);
	trim->streams =
		accumArrayResult(trim->streams, stream.datum, stream.isnull,
						 store_column_type(trim->store, EVENT_STREAM_KEY), trim->context);
	if (trim->streams->nelems == STREAMS_PER_DELETE)
		delete_collected(trim);
}

/* Deletes the archived streams whose events are all older than a time, and none of them needed. */
Trimmed
streams_trim(const Lane *lane, TimestampTz before, List *needed)
{
	const Store *store = lane->store;
	Trim trim = {.store = store};

	if (store->columns.is_archived == NULL)
		return trim.result;
	trim.context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon trim",
										 ALLOCSET_DEFAULT_SIZES);
	sql_visit(
		store->events.owner,
		psprintf("SELECT %1$s, stream_id, min(%2$s) FILTER (WHERE %2$s <@ $3) FROM %3$s"
				 " WHERE ($1 IS NULL OR tenant_id = $1) AND stream_id IS NOT NULL GROUP BY 1, 2"
				 " HAVING bool_and((is_archived AND timestamp < $2 AND %2$s IS NOT NULL) IS TRUE)",
				 store->tenancy == TENANCY_SINGLE ? "''::text" : "tenant_id::text",
				 store->columns.fields[EVENT_SEQ_ID], store->events.name),
		VALUES(value_text(lane->tenant), value_of(TIMESTAMPTZOID, TimestampTzGetDatum(before)),
			   ranges_to_value(needed)),
		InvalidSnapshot, collect_stream, &trim);
	delete_collected(&trim);
	MemoryContextDelete(trim.context);
	return trim.result;
}
