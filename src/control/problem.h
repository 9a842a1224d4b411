/*
 * problem.h
 *		A row of health().
 */
#ifndef PD_PROBLEM_H
#define PD_PROBLEM_H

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

#endif
