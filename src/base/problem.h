/*
 * problem.h
 *		What can be wrong: a row of health(), and what a look at a definition finds.
 */
#ifndef PD_PROBLEM_H
#define PD_PROBLEM_H

#include "nodes/pg_list.h"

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
typedef struct LintFinding
{
	const char *code; /* for health() */
	bool is_likely;	  /* a mistake, rather than something to look at */
	int level;		  /* at which a registration reports it; 0 for not at all */
	const char *detail;
	const char *remedy;
} LintFinding;

static inline List *
lint_add(List *findings, LintFinding finding)
{
	return lappend(findings, memcpy(palloc(sizeof(LintFinding)), &finding, sizeof(LintFinding)));
}

#endif
