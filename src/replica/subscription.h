/*
 * subscription.h
 *		Attaching a subscribed table, and following the commands on its subscription.
 */
#ifndef PD_SUBSCRIPTION_H
#define PD_SUBSCRIPTION_H

#include "store/store.h"

extern void subscription_prepare_table(const Store *store);
extern void subscription_number_rows(Store *store);
extern void subscription_check_streams(const Store *store);
extern const char *subscription_remedy_for_empty(const char *name);
extern void subscription_after_command(const Node *command);

#endif
