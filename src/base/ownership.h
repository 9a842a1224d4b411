/*
 * ownership.h
 *		Keeps the extension's SQL from meeting a table that is not the one it meant.
 */
#ifndef PD_OWNERSHIP_H
#define PD_OWNERSHIP_H

/* A statement that begins with this may use only its role's own tables, and the system's. */
#define OWNERSHIP_PREFIX "/* projection_daemon */ "

extern void ownership_install_hook(void);

#endif
