/*
 * upcasting.h
 *		Creating and dropping an upcaster.
 */
#ifndef PD_UPCASTING_H
#define PD_UPCASTING_H

#include "catalog/upcasters.h"

extern void upcasting_create(const Store *store, Upcaster *upcaster, bool replace);
extern void upcasting_drop(const Store *store, const char *event_type, bool if_exists);

#endif
