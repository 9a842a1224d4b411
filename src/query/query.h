/*
 * query.h
 *		The applier that keeps the result of a SELECT current.
 */
#ifndef PD_QUERY_H
#define PD_QUERY_H

#include "applier/applier.h"
#include "query/model.h"

extern bool query_may_start(const Projection *projection, const Lane *lane, bool waits);
extern Applier *query_open(const Projection *projection, const Lane *lane);
extern void query_divert(Applier *applier, Model *model, bool writes_target);
extern void query_fill_target(Model *model, bool adapts);
extern Model *query_model(const Applier *applier);

#endif
