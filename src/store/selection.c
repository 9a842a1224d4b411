/*
 * selection.c
 *		Which events one consumer takes.
 *
 * The decision is made on the stored row, so that the payload of an event that
 * nobody takes is never copied.
 */
#include "postgres.h"

#include "base/names.h"
#include "store/selection.h"
#include "store/source.h"

#define STREAM_ANSWERS 4096

typedef struct StreamAnswer
{
	char *key;
	bool matches;
} StreamAnswer;

/*
 * Is the number in the selection's excluded ranges?  This is fastest for ascending
 * numbers; a lower one starts the search again.
 */
bool
selection_excludes(Selector *selector, int64 seq_id)
{
	List *excluded = selector->selection.excluded;

	if (seq_id < selector->last_tested)
		selector->next_excluded = 0;
	selector->last_tested = seq_id;
	for (; selector->next_excluded < list_length(excluded); selector->next_excluded++)
	{
		SeqRange *range = list_nth(excluded, selector->next_excluded);

		if (range->last >= seq_id)
			return range->first <= seq_id;
	}
	return false;
}

static bool
is_of_tenants(const LeafScan *row, List *tenants)
{
	AttrNumber column = row->columns[EVENT_TENANT_ID];

	foreach_ptr(char, tenant, tenants)
	{
		if (scan_has_value(row, column) && scan_text_equals(scan_get_value(row, column), tenant))
			return true;
	}
	return tenants == NIL;
}

/*
 * Has the row's stream the type that the selection wants?  Unless the row says so itself,
 * the source is asked, and its answer kept in a small cache.
 */
static bool
is_of_stream_type(Selector *selector, const Store *store, const LeafScan *row)
{
	MemoryContext context = GetMemoryChunkContext(selector);
	StreamAnswer *answer;
	char *tenant;
	char *stream;
	char *key;

	if (row->stream_type != InvalidAttrNumber)
		return scan_has_value(row, row->stream_type) &&
			   scan_text_equals(scan_get_value(row, row->stream_type),
								selector->selection.stream_type);
	if (!scan_has_value(row, row->columns[EVENT_STREAM_KEY]) ||
		!scan_has_value(row, row->columns[EVENT_TENANT_ID]))
		return false;
	tenant = TextDatumGetCString(scan_get_value(row, row->columns[EVENT_TENANT_ID]));
	stream = store_format_stream(store, scan_get_value(row, row->columns[EVENT_STREAM_KEY]));
	key = psprintf("%zu:%s%s", strlen(tenant), tenant, stream);
	if (selector->answers == NULL)
		selector->answers = MemoryContextAllocZero(context, STREAM_ANSWERS * sizeof(StreamAnswer));
	answer = &selector->answers[names_hash(key, 0) % STREAM_ANSWERS];
	if (answer->key == NULL || strcmp(answer->key, key) != 0)
	{
		bool matches = store->source->stream_has_type(store, store_parse_stream(store, stream),
													  tenant, selector->selection.stream_type);

		/* A replica can have an event whose stream the publisher has already deleted. */
		if (!matches && store->replica &&
			!store->source->stream_has_type(store, store_parse_stream(store, stream), tenant, NULL))
		{
			if (selector->selection.lenient)
				return true;
			selector->at_fault = row->seq_id;
			ereport(ERROR, errcode(ERRCODE_NO_DATA_FOUND),
					errmsg("cannot tell the type of stream \"%s\", which the publisher has deleted",
						   stream));
		}
		if (answer->key != NULL)
			pfree(answer->key);
		*answer = (StreamAnswer){MemoryContextStrdup(context, key), matches};
	}
	return answer->matches;
}

/* The fields of a mapped row that selection_match() looks at. */
uint32
selection_tested_fields(const Selection *selection)
{
	return FIELD(EVENT_TYPE) | (selection->tenants != NIL ? FIELD(EVENT_TENANT_ID) : 0) |
		   (selection->include_archived && !selection->tells_archived ? 0
																	  : FIELD(MAP_IS_ARCHIVED)) |
		   (selection->not_before != 0 ? FIELD(EVENT_TIMESTAMP) : 0) |
		   (selection->stream_type != NULL ? FIELD(MAP_STREAM_TYPE) : 0);
}

/* The tag for a deformed row of this type, or NULL if the selection does not take it. */
const void *
selection_match(Selector *selector, const Store *store, const LeafScan *row, const text *type)
{
	const Selection *selection = &selector->selection;
	const void *tag = selection;

	if (selection->classify != NULL)
		tag = selection->classify(selection->classify_arg, VARDATA_ANY(type),
								  VARSIZE_ANY_EXHDR(type));
	if (tag == NULL || selection_excludes(selector, row->seq_id) ||
		!is_of_tenants(row, selection->tenants))
		return NULL;
	if (!selection->include_archived && scan_has_value(row, row->is_archived) &&
		DatumGetBool(scan_get_value(row, row->is_archived)))
		return NULL;
	if (selection->not_before != 0 && scan_has_value(row, row->columns[EVENT_TIMESTAMP]) &&
		DatumGetTimestampTz(scan_get_value(row, row->columns[EVENT_TIMESTAMP])) <
			selection->not_before)
		return NULL;
	return selection->stream_type == NULL || is_of_stream_type(selector, store, row) ? tag : NULL;
}
