/*
 * lookup.h
 *		Finding the streams and tenants of a mapped table.
 */
#ifndef PD_LOOKUP_H
#define PD_LOOKUP_H

#include "nodes/primnodes.h"
#include "utils/relcache.h"

#include "store/store.h"

extern List *lookup_stream_events(const Store *store, Value stream, const char *tenant);
extern List *lookup_stream_tenants(const Store *store, Value stream);
extern List *lookup_stream_types(const Store *store, const char *tenant, int count);
extern bool lookup_stream_has_type(const Store *store, Value stream, const char *tenant,
								   const char *type);
extern bool lookup_has_tenant(const Store *store, const char *tenant);
extern void lookup_check_versions(const Store *store);

extern const char *lookup_expression_sql(Expr *expression, Relation table, const char *if_unmapped);

#endif
