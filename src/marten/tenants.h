/*
 * tenants.h
 *		The tenants of a partitioned store: finding them, and adding one as Marten would.
 */
#ifndef PD_TENANTS_H
#define PD_TENANTS_H

#include "store/store.h"

extern List *tenants_list(Store *store);
extern void tenants_add(Store *store, const char *tenant);
extern Oid tenants_sequence(const Store *store, const char *tenant);

#endif
