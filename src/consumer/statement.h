/*
 * statement.h
 *		The statements that call receive(), and their snapshots.
 */
#ifndef PD_STATEMENT_H
#define PD_STATEMENT_H

#include "nodes/execnodes.h"

extern void statement_install_hook(void);
extern PlanState *statement_find_plan(const EState *caller, uint64 *rows);
extern void statement_note_receive(const EState *caller);
extern bool statement_suspend(const EState *caller);
extern void statement_resume(void);
extern List *statement_list_snapshots(const EState *caller);

#endif
