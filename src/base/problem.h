/*
 * problem.h
 *		The problems that health() and a registration report.
 */
#ifndef PD_PROBLEM_H
#define PD_PROBLEM_H

#include "nodes/pg_list.h"

/* A row of health(). */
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

/* Something suspicious in a projection's definition. */
typedef struct LintFinding
{
	const char *code; /* for health() */
	bool is_likely;	  /* a mistake, rather than something to look at */
	int level;		  /* at which a registration reports it; 0 for not at all */
	const char *detail;
	const char *remedy;
} LintFinding;

/* Appends a copy of the finding to the list. */
static inline List *
lint_add(List *findings, LintFinding finding)
{
	return lappend(findings, memcpy(palloc(sizeof(LintFinding)), &finding, sizeof(LintFinding)));
}

#endif
