/*
 * guard.h
 *		Keeps the extension's SQL from meeting a table that is not the one it meant.
 */
#ifndef PD_GUARD_H
#define PD_GUARD_H

/* A statement that begins with this may use only its role's own tables, and the system's. */
#define GUARD_PREFIX "/* projection_daemon */ "

extern void guard_install_hook(void);

#endif
