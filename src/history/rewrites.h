/*
 * rewrites.h
 *		Guards the events against an ALTER TABLE that computes a column anew, or takes one away.
 */
#ifndef PD_REWRITES_H
#define PD_REWRITES_H

#include "nodes/parsenodes.h"

#include "store/store.h"

/* Call these before and after the command.  The list is NIL unless it may change events. */
extern List *rewrites_begin(const AlterTableStmt *command);
extern List *rewrites_begin_map(Store *store);
extern void rewrites_end(List *rewritten);
extern void rewrites_lose_column(const RangeVar *table, const char *column);

#endif
