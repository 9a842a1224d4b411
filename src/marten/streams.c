/*
 * streams.c
 *		Finding the events and tenants of a stream.
 */
#include "postgres.h"

#include "marten/streams.h"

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

bool
streams_has_type(const Store *store, Value stream, const char *tenant, const char *type)
{
	char *sql = psprintf("SELECT FROM %s WHERE id = $1 AND type = $3%s", store->streams.name,
						 streams_tenant_condition(store));

	return streams_run_for_tenant(store, store->streams.owner, sql,
								  VALUES(stream, value_text(tenant), value_text(type)))
			   .count > 0;
}
