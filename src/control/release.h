/*
 * release.h
 *		Applying the events that were parked, once their letters are retried or gone.
 */
#ifndef PD_RELEASE_H
#define PD_RELEASE_H

#include "agent/parking.h"

extern void release_apply(Shard *shard, List *released);

#endif
