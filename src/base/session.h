/*
 * session.h
 *		Keeps the state that one role's code leaves in a process from other roles' code.
 */
#ifndef PD_SESSION_H
#define PD_SESSION_H

/*
 * How a worker learns that a role's code is about to use session state.  Unless
 * "granted" is set, the state is another role's; the worker may then exit, so
 * that a different process does the work.  If it returns, the code is refused.
 */
typedef void (*SessionClaimHook)(Oid role, bool granted);

extern void session_install_hooks(void);
extern void session_become_worker(SessionClaimHook hook);
extern void session_enter(Oid role, bool is_user_code);
extern void session_leave(void);
extern void session_reset_for(Oid role);

#endif
