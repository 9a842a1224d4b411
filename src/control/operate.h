/*
 * operate.h
 *		An operator's hand on shards: stop, start and skip.
 */
#ifndef PD_OPERATE_H
#define PD_OPERATE_H

#include "catalog/choice.h"

extern void operate_set_stopped(const Choice *choice, bool stopped);
extern void operate_quiesce_store(const Store *store);
extern void operate_skip_event(const Choice *choice, int64 seq_id);

#endif
