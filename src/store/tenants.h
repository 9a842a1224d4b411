/*
 * tenants.h
 *		Adding a tenant to a partitioned store.
 */
#ifndef PD_TENANTS_H
#define PD_TENANTS_H

#include "store/store.h"

extern void tenants_add(Store *store, const char *tenant);
extern Oid tenants_sequence(const Store *store, const char *tenant);

#endif
