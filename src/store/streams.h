/*
 * streams.h
 *		Streams: their types, their events, and appending to them.
 */
#ifndef PD_STREAMS_H
#define PD_STREAMS_H

#include "base/sql.h"
#include "store/store.h"

typedef struct StreamTypes StreamTypes;

typedef struct NewEvent
{
	Value stream;
	const char *tenant;
	Value type;
	Value data;
	Value stream_type;
	int64 expected_version; /* -1: any */
} NewEvent;

extern Value streams_parse_id(const Store *store, const char *stream);
extern char *streams_format_id(const Store *store, Datum stream);
extern StreamTypes *streams_open_types(const Store *store, const char *type);
extern bool streams_has_type(StreamTypes *types, Datum stream, Datum tenant);
extern List *streams_list_events(const Store *store, Value stream, const char *tenant);
extern List *streams_list_tenants(const Store *store, Value stream);
extern int64 streams_append(const Store *store, const NewEvent *event);
extern void streams_report_unknown(const Store *store, const char *stream);

#endif
