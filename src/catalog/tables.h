/*
 * tables.h
 *		Access to the extension's own tables.
 */
#ifndef PD_TABLES_H
#define PD_TABLES_H

#include "base/sql.h"

extern bool tables_locate(void);
extern Oid tables_definitions_relid(void);
extern SqlResult tables_run(const char *sql, const Value *args);
extern SqlResult tables_run_on_row(const char *table, uint64 row, const char *sql,
								   const Value *args);
extern void tables_announce_change(void);

#endif
