/*
 * conversion.h
 *		Runs a store's upcasters on the events in hand.
 */
#ifndef PD_CONVERSION_H
#define PD_CONVERSION_H

#include "applier/applier.h"
#include "catalog/upcaster_table.h"

typedef struct Conversion Conversion;

extern void conversion_check(const Store *store, const Upcaster *upcaster);
extern void conversion_attach(Applier *applier);
extern Conversion *conversion_begin(Applier *applier, Event *events, int count);
extern void conversion_end(Conversion *upcast);

#endif
