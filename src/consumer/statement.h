/*
 * statement.h
 *		The snapshots of the statements that call receive().
 */
#ifndef PD_STATEMENT_H
#define PD_STATEMENT_H

#include "nodes/execnodes.h"

extern void statement_install_hook(void);
extern void statement_note_receive(const EState *caller);
extern bool statement_suspend(const EState *caller);
extern void statement_resume(void);
extern List *statement_list_snapshots(const EState *caller);

#endif
