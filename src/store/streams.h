/*
 * streams.h
 *		Stream ids, and finding the events and tenants of a stream.
 */
#ifndef PD_STREAMS_H
#define PD_STREAMS_H

#include "base/compat.h"
#include "base/sql.h"
#include "store/store.h"

extern Value streams_parse_id(const Store *store, const char *stream);
extern char *streams_format_id(const Store *store, Datum stream);
extern List *streams_list_events(const Store *store, Value stream, const char *tenant);
extern List *streams_list_tenants(const Store *store, Value stream);
extern List *streams_sample_types(const Store *store, const char *tenant, int count);
extern bool streams_exist_for(const Store *store, const char *tenant);
COMPAT_NORETURN extern void streams_report_unknown(const Store *store, const char *stream);

/* For a statement on one stream, whose tenant is $2. */
extern const char *streams_tenant_condition(const Store *store);
extern SqlResult streams_run_for_tenant(const Store *store, Oid role, const char *sql,
										const Value *args);

#endif
