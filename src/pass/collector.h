/*
 * collector.h
 *		A consumer's applier, which keeps the events for a reader.
 */
#ifndef PD_COLLECTOR_H
#define PD_COLLECTOR_H

#include "applier/applier.h"

extern Applier *collector_open(const Projection *projection);
extern void collector_read_only_keys(Applier *applier);
extern bool collector_may_call_functions(const Applier *applier);
extern uint32 collector_key_fields(const Applier *applier);
extern List *collector_rows(const Applier *applier);

#endif
