/*
 * crash.h
 *		Carries the running tasks across a crash of the server.
 */
#ifndef PD_CRASH_H
#define PD_CRASH_H

extern void crash_init(void);

#endif
