/*
 * lint.h
 *		Finds event types, stream types and JSON keys that match nothing in the store.
 */
#ifndef PD_LINT_H
#define PD_LINT_H

#include "applier/applier.h"
#include "base/problem.h"

extern bool lint_applies(const Projection *projection);
extern List *lint_sample(Store *store);
extern List *lint_check(const Applier *applier, List *sample, bool guess);

#endif
