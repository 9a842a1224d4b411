/*
 * trigger.h
 *		The triggers on a replica's table.
 */
#ifndef PD_TRIGGER_H
#define PD_TRIGGER_H

#include "commands/trigger.h"

extern HeapTuple trigger_fire(const TriggerData *call, bool *is_first);

#endif
