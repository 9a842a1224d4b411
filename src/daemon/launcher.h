/*
 * launcher.h
 *		The process that gives worker slots to databases.
 */
#ifndef PD_LAUNCHER_H
#define PD_LAUNCHER_H

extern void launcher_register(void);
extern PGDLLEXPORT void projection_daemon_launcher_main(Datum arg);

#endif
