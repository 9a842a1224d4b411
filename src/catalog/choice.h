/*
 * choice.h
 *		The shards that a call is about.
 */
#ifndef PD_CHOICE_H
#define PD_CHOICE_H

#include "catalog/projection.h"
#include "store/lane.h"

typedef struct Choice
{
	Projection *projection;
	const char *tenant; /* from the argument, or from a shard's identity */
	List *lanes;
	bool one_tenant; /* a tenant's shard was chosen */
} Choice;

extern Lane *choice_find_tenant(Store *store, const char *tenant);
extern void choice_check_single_tenant(const Store *store, const char *tenant);
extern void choice_check_one_lane(const Choice *choice, const char *action, const char *hint);
extern const char *choice_stream_tenant(Choice *choice, const char *stream);

#endif
