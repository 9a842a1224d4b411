/*
 * streams.h
 *		Finding the events and tenants of a stream, and removing streams.
 */
#ifndef PD_STREAMS_H
#define PD_STREAMS_H

#include "store/lane.h"
#include "store/source.h"

extern List *streams_list_events(const Store *store, Value stream, const char *tenant);
extern List *streams_list_tenants(const Store *store, Value stream);
extern List *streams_sample_types(const Store *store, const char *tenant, int count);
extern bool streams_has_type(const Store *store, Value stream, const char *tenant,
							 const char *type);
extern bool streams_exist_for(const Store *store, const char *tenant);

/* For a statement on one stream, whose tenant is $2. */
extern const char *streams_tenant_condition(const Store *store);
extern SqlResult streams_run_for_tenant(const Store *store, Oid role, const char *sql,
										const Value *args);

extern void streams_remove(const Store *store, Value stream, const char *tenant);
extern Trimmed streams_trim(const Lane *lane, TimestampTz before, List *needed);

#endif
