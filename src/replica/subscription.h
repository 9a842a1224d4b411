/*
 * subscription.h
 *		Attaching a subscribed table, and what can be wrong with its subscription.
 */
#ifndef PD_SUBSCRIPTION_H
#define PD_SUBSCRIPTION_H

#include "store/store.h"

extern void subscription_prepare_table(const Store *store);
extern void subscription_number_rows(Store *store);
extern List *subscription_list_problems(Store *store);

#endif
