/*
 * keys.c
 *		What an event concerns, as hashes: a fold's rows, or a stream.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "fmgr.h"
#include "utils/uuid.h"

#include "applier/keys.h"

void
keys_add(KeyList *list, uint64 key)
{
	if (list->count == list->capacity)
	{
		list->capacity *= 2;
		list->keys = repalloc(list->keys, list->capacity * sizeof(uint64));
	}
	list->keys[list->count++] = key;
}

static uint64
hash_text(Datum datum, uint64 seed)
{
	text *value = DatumGetTextPP(datum);

	return hash_bytes_extended((unsigned char *) VARDATA_ANY(value), (int) VARSIZE_ANY_EXHDR(value),
							   seed);
}

/*
 * Adds an event's stream as a key, if it has one.  Unless by_tenant, all tenants' streams
 * of one name are one key.
 */
void
keys_add_stream(KeyList *list, const Store *store, const Event *event, bool by_tenant)
{
	Datum stream = event->values[EVENT_STREAM_KEY];
	uint64 seed = 0;

	if (event->nulls[EVENT_STREAM_KEY])
		return;
	if (by_tenant && store->tenancy == TENANCY_CONJOINED && !event->nulls[EVENT_TENANT_ID])
		seed = hash_text(event->values[EVENT_TENANT_ID], 0);
	keys_add(list, store->text_streams
					   ? hash_text(stream, seed)
					   : hash_bytes_extended(DatumGetUUIDP(stream)->data, UUID_LEN, seed));
}
