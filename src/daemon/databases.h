/*
 * databases.h
 *		The launcher's list of databases.
 */
#ifndef PD_DATABASES_H
#define PD_DATABASES_H

extern void databases_scan(void);
extern void databases_wake_all(void);

#endif
