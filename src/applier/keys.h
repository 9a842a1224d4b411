/*
 * keys.h
 *		What an event concerns, as hashes: a fold's rows, or a stream.
 */
#ifndef PD_KEYS_H
#define PD_KEYS_H

#include "store/event.h"
#include "store/store.h"

/* What keys_add_stream() reads. */
#define STREAM_KEY_FIELDS(store)                                                                   \
	(FIELD(EVENT_STREAM_KEY) | ((store)->tenancy == TENANCY_CONJOINED ? FIELD(EVENT_TENANT_ID) : 0))

/*
 * The keys of one event.  A key may be listed twice.  A hash collision is harmless: it
 * only makes one key's events wait for the other's.
 */
typedef struct KeyList
{
	uint64 *keys; /* allocated by whoever makes the list */
	int count;
	int capacity;
} KeyList;

extern void keys_add(KeyList *list, uint64 key);
extern void keys_add_stream(KeyList *list, const Store *store, const Event *event, bool by_tenant);

#endif
