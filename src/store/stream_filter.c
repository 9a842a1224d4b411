/*
 * stream_filter.c
 *		Tells whether an event's stream is of a given type.
 */
#include "postgres.h"

#include "base/names.h"
#include "store/stream_filter.h"
#include "store/streams.h"

#define TYPE_CACHE_SLOTS 4096

/* Remembers the answer for recently seen streams, one per slot. */
struct StreamFilter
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

StreamFilter *
stream_filter_open(const Store *store, const char *type)
{
	StreamFilter *filter = palloc0(sizeof(StreamFilter));

	filter->store = store;
	filter->type = value_text(type);
	filter->context = CurrentMemoryContext;
	filter->sql = psprintf("SELECT FROM %s WHERE id = $1 AND type = $3%s", store->streams.name,
						   streams_tenant_condition(store));
	return filter;
}

/* Both values are as stored in mt_events. */
bool
stream_filter_passes(StreamFilter *filter, Datum stream, Datum tenant)
{
	const Store *store = filter->store;
	char *tenant_id = TextDatumGetCString(tenant);
	char *stream_id = streams_format_id(store, stream);
	char *key = psprintf("%zu:%s%s", strlen(tenant_id), tenant_id, stream_id);
	struct CachedType *slot = &filter->slots[names_hash(key, 0) % TYPE_CACHE_SLOTS];
	SqlResult found;

	if (slot->key != NULL && strcmp(slot->key, key) == 0)
		return slot->matches;

	found = streams_run_for_tenant(
		store, store->streams.owner, filter->sql,
		VALUES(streams_parse_id(store, stream_id), value_text(tenant_id), filter->type));
	if (slot->key != NULL)
		pfree(slot->key);
	slot->key = MemoryContextStrdup(filter->context, key);
	slot->matches = found.count > 0;
	return slot->matches;
}
