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

const EventColumn event_columns[EVENT_NFIELDS] = {
	[EVENT_SEQ_ID] = {"seq_id", "seq_id", INT8OID, true},
	[EVENT_ID] = {"id", "id", UUIDOID, true},
	[EVENT_STREAM_ID] = {"stream_id", "stream_id", TEXTOID, true},
	[EVENT_VERSION] = {"version", "version", INT8OID, true},
	[EVENT_TYPE] = {"type", "type", TEXTOID, true},
	[EVENT_DATA] = {"data", "data", JSONBOID, true},
	[EVENT_TIMESTAMP] = {"timestamp", "timestamp", TIMESTAMPTZOID, true},
	[EVENT_TENANT_ID] = {"tenant_id", "tenant_id", TEXTOID, true},
	[EVENT_HEADERS] = {"headers", "headers", JSONBOID, false},
	[EVENT_CORRELATION_ID] = {"correlation_id", "correlation_id", TEXTOID, false},
	[EVENT_CAUSATION_ID] = {"causation_id", "causation_id", TEXTOID, false},
	[EVENT_USER_NAME] = {"user_name", "user_name", TEXTOID, false},
	[EVENT_DOTNET_TYPE] = {"dotnet_type", "mt_dotnet_type", TEXTOID, false},
	[EVENT_BDATA] = {"bdata", "bdata", BYTEAOID, false},
	[EVENT_STREAM_KEY] = {NULL, "stream_id", UUIDOID, true},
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

static int
compare_ranges(const ListCell *left, const ListCell *right)
{
	int64 a = ((SeqRange *) lfirst(left))->first;
	int64 b = ((SeqRange *) lfirst(right))->first;

	return (a > b) - (a < b);
}

/* Both lists as one, for EventFilter.excluded. */
List *
event_merge_ranges(List *left, List *right)
{
	List *merged = list_concat_copy(left, right);

	list_sort(merged, compare_ranges);
	return merged;
}
