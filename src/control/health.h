/*
 * health.h
 *		Finds what needs attention, each problem with a remedy that can be pasted.
 */
#ifndef PD_HEALTH_H
#define PD_HEALTH_H

typedef struct Problem
{
	const char *severity;
	const char *code;
	const char *store; /* this and the next two may be NULL */
	const char *projection;
	const char *tenant;
	const char *detail;
	const char *remedy;
} Problem;

extern List *health_check(void);

#endif
