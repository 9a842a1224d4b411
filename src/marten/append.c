/*
 * append.c
 *		Appending an event, as Marten would.
 */
#include "postgres.h"

#include "commands/sequence.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"

#include "base/names.h"
#include "marten/append.h"
#include "marten/marten.h"
#include "marten/streams.h"
#include "marten/tenants.h"

#define MAX_EVENT_TYPE_LENGTH 500

/* Marten's own codes. */
#define ERRCODE_STREAM_ARCHIVED MAKE_SQLSTATE('M', 'T', '0', '0', '1')
#define ERRCODE_WRONG_VERSION MAKE_SQLSTATE('M', 'T', '0', '0', '3')

/* Locks the stream's row, creating it if need be, and returns its next version. */
static int64
claim_version(const Store *store, const NewEvent *event)
{
	const Value *args = VALUES(event->stream, value_text(event->tenant), event->stream_type);
	char *update = psprintf("UPDATE %s SET version = coalesce(version, 0) OPERATOR(pg_catalog.+) 1,"
							" \"timestamp\" = pg_catalog.now(), type = coalesce(type, $3)"
							" WHERE id OPERATOR(pg_catalog.=) $1%s RETURNING version, is_archived",
							store->streams.name, streams_tenant_condition(store));
	char *insert = psprintf("INSERT INTO %s (id, tenant_id, type, version) VALUES ($1, $2, $3, 1)"
							" ON CONFLICT DO NOTHING RETURNING version, is_archived",
							store->streams.name);
	SqlResult row = streams_run_for_tenant(store, SQL_AS_CALLER, update, args);
	int64 version;

	if (row.count == 0)
		row = sql_run(SQL_AS_CALLER, insert, args);

	/* Someone else has just created it. */
	if (row.count == 0)
		row = streams_run_for_tenant(store, SQL_AS_CALLER, update, args);
	if (!sql_next(&row))
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("the stream was changed concurrently, or is hidden from this role"));

	version = sql_int8(&row);
	if (sql_bool(&row))
		ereport(ERROR, errcode(ERRCODE_STREAM_ARCHIVED),
				errmsg("cannot append to archived stream \"%s\"",
					   store_format_stream(store, event->stream.datum)));
	return version;
}

/* The columns and values that an INSERT of an event has beyond those of every store. */
typedef struct Extras
{
	char *columns;
	char *values;
} Extras;

static void
add_extra(Extras *extras, const char *column, const char *value)
{
	extras->columns = psprintf("%s, %s", extras->columns, column);
	extras->values = psprintf("%s, %s", extras->values, value);
}

/* Adds metadata that the caller has given.  Raises an error if the store has no place for it. */
static void
add_metadata(Extras *extras, const Store *store, const char *column, Value value,
			 const char *parameter)
{
	if (value.isnull)
		return;
	if (get_attnum(store->events.relid, column) == InvalidAttrNumber)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			errmsg("the events of store \"%s\" have no column %s", store->name, column),
			errhint(
				"Enable it in Marten's Events.MetadataConfig or, without Marten, add it to table %s.",
				store->events.name));
	add_extra(extras, column, parameter);
}

/*
 * Appends an event, and returns its version.  It needs the caller's rights, but draws the
 * number with the store's owner's.
 */
int64
append_event(const Store *store, const NewEvent *event)
{
	char *type = TextDatumGetCString(event->type.datum);
	Oid sequence = store->sequence;
	int64 version;
	Extras extras = {"", ""};

	if (pg_mbstrlen(type) > MAX_EVENT_TYPE_LENGTH)
		ereport(ERROR, errcode(ERRCODE_STRING_DATA_RIGHT_TRUNCATION),
				errmsg("an event type can have at most %d characters", MAX_EVENT_TYPE_LENGTH));
	if (store->source->is_filler(type, strlen(type)))
		ereport(ERROR, errcode(ERRCODE_RESERVED_NAME),
				errmsg("event type \"%s\" is reserved", type),
				errdetail("Marten fills holes with such rows, and they are never delivered."));

	/* Marten reads the headers as a dictionary. */
	if (!event->headers.isnull && !JB_ROOT_IS_OBJECT(DatumGetJsonbP(event->headers.datum)))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("headers must be a JSON object"));
	add_metadata(&extras, store, "headers", event->headers, "$7");
	add_metadata(&extras, store, "correlation_id", event->correlation_id, "$8");
	add_metadata(&extras, store, "causation_id", event->causation_id, "$9");

	/*
	 * Marten turns to mt_dotnet_type for a type that it does not know.  It takes
	 * an empty one for an unknown event, which shards skip, but fails on NULL.
	 */
	if (get_attnum(store->events.relid, "mt_dotnet_type") != InvalidAttrNumber)
		add_extra(&extras, "mt_dotnet_type", "''");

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
					   store_format_stream(store, event->stream.datum), version - 1,
					   event->expected_version),
				errhint("Read the stream again, then retry."));

	/* Drawn under the stream's lock, so that its numbers follow its versions. */
	sql_run(
		SQL_AS_CALLER,
		psprintf("INSERT INTO %s (seq_id, id, stream_id, version, type, data, \"timestamp\","
				 " tenant_id%s) VALUES ($1, pg_catalog.gen_random_uuid(), $2, $3, $4, $5,"
				 " pg_catalog.clock_timestamp(), $6%s)",
				 store->events.name, extras.columns, extras.values),
		VALUES(
			value_int8(nextval_internal(sequence, false)), event->stream, value_int8(version),
			event->type, event->data, value_text(event->tenant),
			value_if(!event->headers.isnull, value_of(JSONBOID, event->headers.datum)),
			value_if(!event->correlation_id.isnull, value_of(TEXTOID, event->correlation_id.datum)),
			value_if(!event->causation_id.isnull, value_of(TEXTOID, event->causation_id.datum))));
	return version;
}
