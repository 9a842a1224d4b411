/*
 * hints.h
 *		Finding a row that is updated for every event, however many old versions it has.
 */
#ifndef PD_HINTS_H
#define PD_HINTS_H

#include "storage/itemptr.h"

#include "base/sql.h"

/* Stands before the condition on the row's key.  It is too long to be part of a quoted name. */
#define ROW_HINT "/* where a hint, if this process has one, says which ctid the row has now */ "

extern bool hints_recall(Oid relid, uint64 row, ItemPointer place);
extern void hints_remember(Oid relid, uint64 row, const ItemPointerData *place);
extern SqlResult hints_run(Oid role, Oid relid, uint64 row, const char *sql, const Value *args);

#endif
