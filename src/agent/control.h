/*
 * control.h
 *		An operator's hand on shards: stop, start, skip and remove.
 */
#ifndef PD_CONTROL_H
#define PD_CONTROL_H

#include "catalog/shard.h"

extern void control_set_stopped(Projection *projection, List *lanes, bool one_tenant, bool stopped);
extern void control_retry_now(Projection *projection);
extern void control_skip_event(Shard *shard);
extern void control_forget_tenant(Lane *lane, List *projections);
extern void control_drop(Projection *projection, bool keep_progress);

#endif
