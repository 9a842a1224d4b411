/*
 * rebuild.h
 *		Clearing a projection's rows and computing them again.
 */
#ifndef PD_REBUILD_H
#define PD_REBUILD_H

#include "catalog/shard.h"

extern void rebuild_all(Projection *projection, List *lanes);
extern void rebuild_tenant(Projection *projection, Lane *lane, const char *tenant);
extern void rebuild_stream(Projection *projection, Lane *lane, const char *tenant,
						   const char *stream);

#endif
