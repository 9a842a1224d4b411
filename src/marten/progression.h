/*
 * progression.h
 *		Marten's progression rows and start floors.
 */
#ifndef PD_PROGRESSION_H
#define PD_PROGRESSION_H

#include "executor/execdesc.h"

#include "store/ledger.h"

extern int64 progression_read(const Store *store, const char *name, Telemetry *telemetry);
extern List *progression_list_names(const Store *store);
extern int64 progression_read_floor(const Store *store, const char *projection, const char *tenant);
extern bool progression_write(const Store *store, const char *name, LedgerWrite how, int64 expected,
							  int64 position, const Telemetry *telemetry);
extern void progression_raise_mark(const Store *store, const char *name, int64 mark, bool reset,
								   const Telemetry *telemetry);
extern bool progression_beat(const Store *store, List *shards, List *tenants,
							 const Telemetry *telemetry);
extern const char *progression_recognize_swap(const QueryDesc *query, Oid *table);
extern bool progression_is_table(const Store *store, Oid table);

#endif
