/*
 * replica.h
 *		Attaching a subscribed table, and what can be wrong with its subscription.
 */
#ifndef PD_REPLICA_H
#define PD_REPLICA_H

#include "store/store.h"

extern void replica_prepare(Store *store);
extern List *replica_list_problems(Store *store);

#endif
