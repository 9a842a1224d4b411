/*
 * event.c
 *		Events in memory, and ranges of their numbers.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "base/settings.h"
#include "store/event.h"

const EventAttribute event_attributes[EVENT_NFIELDS] = {
	[EVENT_SEQ_ID] = {"seq_id", INT8OID},
	[EVENT_ID] = {"id", UUIDOID},
	[EVENT_STREAM_ID] = {"stream_id", TEXTOID},
	[EVENT_VERSION] = {"version", INT8OID},
	[EVENT_TYPE] = {"type", TEXTOID},
	[EVENT_DATA] = {"data", JSONBOID},
	[EVENT_TIMESTAMP] = {"timestamp", TIMESTAMPTZOID},
	[EVENT_TENANT_ID] = {"tenant_id", TEXTOID},
	[EVENT_HEADERS] = {"headers", JSONBOID},
	[EVENT_CORRELATION_ID] = {"correlation_id", TEXTOID},
	[EVENT_CAUSATION_ID] = {"causation_id", TEXTOID},
	[EVENT_USER_NAME] = {"user_name", TEXTOID},
	[EVENT_DOTNET_TYPE] = {"dotnet_type", TEXTOID},
	[EVENT_BDATA] = {"bdata", BYTEAOID},
	[EVENT_STREAM_KEY] = {NULL, UUIDOID},
};

/* Can a column's values be used as the wanted type, unconverted? */
bool
event_column_fits(Oid actual, Oid wanted)
{
	return actual == wanted || (actual == VARCHAROID && wanted == TEXTOID);
}

Oid
event_type_oid(void)
{
	Oid type = GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum("event"),
							   ObjectIdGetDatum(get_namespace_oid(EXTENSION_NAME, false)));

	if (!OidIsValid(type))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("type %s.event does not exist", EXTENSION_NAME));
	return type;
}

/* A text field, or NULL. */
char *
event_text(const Event *event, EventField field)
{
	return event->nulls[field] ? NULL : TextDatumGetCString(event->values[field]);
}

SeqRange *
event_range(int64 first, int64 last)
{
	SeqRange *range = palloc(sizeof(SeqRange));

	*range = (SeqRange){.first = first, .last = last};
	return range;
}
