/*
 * streams.c
 *		Streams: their types, their events, and appending to them.
 */
#include "postgres.h"

#include "commands/sequence.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/names.h"
#include "store/event.h"
#include "store/streams.h"
#include "store/tenants.h"

/* Marten's own codes. */
#define ERRCODE_STREAM_ARCHIVED MAKE_SQLSTATE('M', 'T', '0', '0', '1')
#define ERRCODE_WRONG_VERSION MAKE_SQLSTATE('M', 'T', '0', '0', '3')

#define TYPE_CACHE_SLOTS 4096

/* Remembers the answer for recently seen streams, one per slot. */
struct StreamTypes
{
	const Store *store;
	Value type;
	char *sql;
	MemoryContext context;
	struct CachedType
	{
		char *key;
		bool matches;
	} slots[TYPE_CACHE_SLOTS];
};

static void
explain_stream_identity(void *store)
{
	errhint("Store \"%s\" identifies its streams by uuid.", ((const Store *) store)->name);
}

Value
streams_parse_id(const Store *store, const char *stream)
{
	ErrorContextCallback callback = {error_context_stack, explain_stream_identity,
									 unconstify(Store *, store)};
	Datum id;

	if (store->text_streams)
		return value_text(stream);

	error_context_stack = &callback;
	id = DirectFunctionCall1(uuid_in, CStringGetDatum(stream));
	error_context_stack = callback.previous;
	return value_of(UUIDOID, id);
}

/* The reverse. */
char *
streams_format_id(const Store *store, Datum stream)
{
	return store->text_streams ? TextDatumGetCString(stream)
							   : DatumGetCString(DirectFunctionCall1(uuid_out, stream));
}

/* The condition on $2, the tenant, which is part of a stream's key unless there is only one. */
static const char *
tenant_condition(const Store *store)
{
	return store->tenancy == TENANCY_SINGLE ? "" : " AND tenant_id OPERATOR(pg_catalog.=) $2";
}

StreamTypes *
streams_open_types(const Store *store, const char *type)
{
	StreamTypes *types = palloc0(sizeof(StreamTypes));

	types->store = store;
	types->type = value_text(type);
	types->context = CurrentMemoryContext;
	types->sql = psprintf("SELECT FROM %s WHERE id = $1 AND type = $3%s", store->streams.name,
						  tenant_condition(store));
	return types;
}

/*
 * A saved plan for a partitioned table locks every partition.  One that is
 * made for the values at hand locks the tenant's alone.
 */
static SqlResult
run_for_tenant(const Store *store, Oid role, const char *sql, const Value *args)
{
	return store_is_partitioned(store) ? sql_run_once(role, sql, args) : sql_run(role, sql, args);
}

/* Both values are as stored in mt_events. */
bool
streams_has_type(StreamTypes *types, Datum stream, Datum tenant)
{
	const Store *store = types->store;
	char *tenant_id = TextDatumGetCString(tenant);
	char *stream_id = streams_format_id(store, stream);
	char *key = psprintf("%zu:%s%s", strlen(tenant_id), tenant_id, stream_id);
	struct CachedType *slot = &types->slots[names_hash(key, 0) % TYPE_CACHE_SLOTS];
	SqlResult found;

	if (slot->key != NULL && strcmp(slot->key, key) == 0)
		return slot->matches;

	found = run_for_tenant(
		store, store->streams.owner, types->sql,
		VALUES(streams_parse_id(store, stream_id), value_text(tenant_id), types->type));
	if (slot->key != NULL)
		pfree(slot->key);
	slot->key = MemoryContextStrdup(types->context, key);
	slot->matches = found.count > 0;
	return slot->matches;
}

/* A stream's numbers, ascending, as SeqRanges of one. */
List *
streams_list_events(const Store *store, Value stream, const char *tenant)
{
	SqlResult rows =
		run_for_tenant(store, store->events.owner,
					   psprintf("SELECT seq_id FROM %s WHERE stream_id = $1%s ORDER BY seq_id + 0",
								store->events.name, tenant_condition(store)),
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

/* Locks the stream's row, creating it if need be, and returns its next version. */
static int64
claim_version(const Store *store, const NewEvent *event)
{
	const Value *args = VALUES(event->stream, value_text(event->tenant), event->stream_type);
	char *update = psprintf("UPDATE %s SET version = coalesce(version, 0) OPERATOR(pg_catalog.+) 1,"
							" \"timestamp\" = pg_catalog.now(), type = coalesce(type, $3)"
							" WHERE id OPERATOR(pg_catalog.=) $1%s RETURNING version, is_archived",
							store->streams.name, tenant_condition(store));
	char *insert = psprintf("INSERT INTO %s (id, tenant_id, type, version) VALUES ($1, $2, $3, 1)"
							" ON CONFLICT DO NOTHING RETURNING version, is_archived",
							store->streams.name);
	SqlResult row = run_for_tenant(store, SQL_AS_CALLER, update, args);
	int64 version;

	if (row.count == 0)
		row = sql_run(SQL_AS_CALLER, insert, args);

	/* Someone else has just created it. */
	if (row.count == 0)
		row = run_for_tenant(store, SQL_AS_CALLER, update, args);
	if (!sql_next(&row))
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("the stream was changed concurrently, or is hidden from this role"));

	version = sql_int8(&row);
	if (sql_bool(&row))
		ereport(ERROR, errcode(ERRCODE_STREAM_ARCHIVED),
				errmsg("cannot append to archived stream \"%s\"",
					   streams_format_id(store, event->stream.datum)));
	return version;
}

/* Runs with the caller's rights, but for the sequence, which is the store's affair. */
int64
streams_append(const Store *store, const NewEvent *event)
{
	Oid sequence = store->sequence;
	int64 version;

	if (pg_class_aclcheck(store->events.relid, GetUserId(), ACL_INSERT) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, EVENTS_TABLE);
	if (store_is_partitioned(store))
		sequence = tenants_sequence(store, event->tenant);
	if (pg_class_aclcheck(sequence, store->events.owner, ACL_USAGE | ACL_UPDATE) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_SEQUENCE, names_of_relation(sequence));

	version = claim_version(store, event);
	if (event->expected_version >= 0 && event->expected_version != version - 1)
		ereport(ERROR, errcode(ERRCODE_WRONG_VERSION),
				errmsg("stream \"%s\" is at version " INT64_FORMAT ", not at " INT64_FORMAT,
					   streams_format_id(store, event->stream.datum), version - 1,
					   event->expected_version),
				errhint("Read the stream again, then retry."));

	/* Drawn under the stream's lock, so that its numbers follow its versions. */
	sql_run(SQL_AS_CALLER,
			psprintf("INSERT INTO %s (seq_id, id, stream_id, version, type, data, \"timestamp\","
					 " tenant_id) VALUES ($1, pg_catalog.gen_random_uuid(), $2, $3, $4, $5,"
					 " pg_catalog.clock_timestamp(), $6)",
					 store->events.name),
			VALUES(value_int8(nextval_internal(sequence, false)), event->stream,
				   value_int8(version), event->type, event->data, value_text(event->tenant)));
	return version;
}

void
streams_report_unknown(const Store *store, const char *stream)
{
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("store \"%s\" has no stream \"%s\"", store->name, stream),
			errhint("Check the id, and the tenant, against " STREAMS_TABLE "."));
}
