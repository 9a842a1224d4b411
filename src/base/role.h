/*
 * role.h
 *		Running as another role.
 */
#ifndef PD_ROLE_H
#define PD_ROLE_H

#include "nodes/pg_list.h"

/* What role_leave() restores.  After an error it is not called, since the abort does the same. */
typedef struct RoleScope
{
	Oid user;
	int security_context;
	int guc_level;
} RoleScope;

extern void role_enter(RoleScope *scope, Oid role);
extern void role_make_constraints_immediate(void);
extern void role_enter_user_code(RoleScope *scope, Oid role, List *settings);
extern void role_leave(const RoleScope *scope);
extern List *role_capture_settings(void);
extern List *role_keep_settings(List *stored, List *captured, const char *subject);

#endif
