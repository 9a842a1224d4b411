/*
 * statement.h
 *		The statements that call receive(), and their snapshots.
 */
#ifndef PD_STATEMENT_H
#define PD_STATEMENT_H

#include "nodes/execnodes.h"

/* Gets a plan, which may be NULL, and the number of rows after which it will be dropped, or 0. */
typedef void (*PlanVisitor)(PlanState *plan, uint64 rows, void *arg);

extern void statement_install_hook(void);
extern void statement_visit_plans(const EState *caller, PlanVisitor visit, void *arg);
extern void statement_note_receive(const EState *caller);
extern bool statement_suspend(const EState *caller);
extern void statement_resume(void);
extern List *statement_list_snapshots(const EState *caller);

#endif
