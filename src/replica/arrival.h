/*
 * arrival.h
 *		Numbers the events of a logical replica in the order in which they arrive.
 */
#ifndef PD_ARRIVAL_H
#define PD_ARRIVAL_H

#include "store/lane.h"

#define ARRIVAL_COLUMN "projection_daemon_seq_id"
#define ARRIVAL_TRIGGER "projection_daemon_arrival"

extern List *arrival_list_subscriptions(Oid relid);
extern Oid arrival_find_root(Oid relid);
extern void arrival_install(const Store *store);
extern void arrival_add_triggers(Oid root);
extern void arrival_remove(const Store *store);
extern void arrival_describe(Store *store);

extern ArrivalState arrival_state(const Lane *lane);
extern List *arrival_list_unsubscribed(const Lane *lane, bool retired);
extern const char *arrival_explain(ArrivalState state);
extern void arrival_check_ordered(const Lane *lane);
extern void arrival_number(const Lane *lane, int64 after);
extern int64 arrival_find_event(const Lane *lane, int64 number, const char *tenant);

#endif
