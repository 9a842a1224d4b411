/*
 * arrival_trigger.h
 *		Gives a replicated row its number.
 */
#ifndef PD_ARRIVAL_TRIGGER_H
#define PD_ARRIVAL_TRIGGER_H

#include "commands/trigger.h"

extern HeapTuple arrival_trigger_fire(const TriggerData *call, bool *is_first);

#endif
