/*
 * lint.h
 *		Finds event types, stream types and JSON keys that match nothing in the store.
 */
#ifndef PD_LINT_H
#define PD_LINT_H

#include "applier/applier.h"
#include "rules/program.h"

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

extern bool lint_applies(const Projection *projection);
extern List *lint_sample(Store *store);
extern List *lint_check(const Applier *applier, List *sample, bool guess);

/* lint_document.c */
extern List *lint_document(const Program *program);

#endif
