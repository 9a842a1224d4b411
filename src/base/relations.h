/*
 * relations.h
 *		Locking a table by its name, and reaching its rows past the executor.
 */
#ifndef PD_RELATIONS_H
#define PD_RELATIONS_H

#include "executor/tuptable.h"
#include "nodes/parsenodes.h"
#include "storage/lockdefs.h"
#include "utils/relcache.h"

typedef void (*RelationCheck)(Oid relid, void *arg);

extern Oid relations_lock(const char *name, LOCKMODE mode, RelationCheck check, void *arg);
extern void relations_check_rights(Oid relid, Oid role, AclMode rights);
extern bool relations_is_within(Oid relid, Oid whole);
extern List *relations_list_leaves(Oid relid);
extern bool relations_has_rows(Oid relid, const char *column, const char *value);
extern List *relations_list_values(Oid relid, const char *column);

/* Writing a table whose triggers, constraints and rights the caller has seen to. */
extern void relations_index_row(Relation table, TupleTableSlot *slot, bool keeps_key);
extern TupleTableSlot *relations_copy_row(TupleTableSlot *row);
extern bool relations_replace_row(Relation table, TupleTableSlot *row, TupleTableSlot *copy);

#endif
