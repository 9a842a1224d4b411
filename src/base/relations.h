/*
 * relations.h
 *		Locking a table by its name, and looking at its rows past the executor.
 */
#ifndef PD_RELATIONS_H
#define PD_RELATIONS_H

#include "nodes/parsenodes.h"
#include "storage/lockdefs.h"

typedef void (*RelationCheck)(Oid relid, void *arg);

extern Oid relations_lock(const char *name, LOCKMODE mode, RelationCheck check, void *arg);
extern void relations_check_rights(Oid relid, Oid role, AclMode rights);
extern bool relations_is_within(Oid relid, Oid whole);
extern List *relations_list_leaves(Oid relid);
extern bool relations_has_rows(Oid relid, const char *column, const char *value);
extern List *relations_list_values(Oid relid, const char *column);

#endif
