/*
 * lint.h
 *		Finds event types, stream types and JSON keys that match nothing in the store.
 */
#ifndef PD_LINT_H
#define PD_LINT_H

#include "applier/applier.h"

typedef struct LintFinding
{
	const char *type;
	bool of_streams;	  /* or else of events */
	const char *key;	  /* NULL if it is the type that matches nothing */
	const char *intended; /* what recent events have that is nearly the same, or NULL */
	bool guessed;		  /* that is only how Marten would spell the type */
} LintFinding;

extern bool lint_applies(const Projection *projection);
extern List *lint_sample(Store *store);
extern List *lint_check(const Applier *applier, List *sample, bool guess);
extern char *lint_describe(const LintFinding *finding);
extern char *lint_advise(const LintFinding *finding, const Store *store);

#endif
