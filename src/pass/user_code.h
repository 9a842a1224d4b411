/*
 * user_code.h
 *		Opens a projection's applier, and runs it as its owner.
 */
#ifndef PD_USER_CODE_H
#define PD_USER_CODE_H

#include "applier/applier.h"

typedef void (*ApplierVisitor)(const Applier *applier, void *arg);

extern Applier *user_code_open(const Projection *projection, Lane *lane);
extern void user_code_leave(Applier *applier);
extern void user_code_enter(Applier *applier);
extern void user_code_close(Applier *applier);
extern ErrorData *user_code_inspect(const Projection *projection, ApplierVisitor visit, void *arg);
extern const Applier *user_code_active(void);
extern void user_code_check_inactive(void);

#endif
