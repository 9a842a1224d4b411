/*
 * upcast.h
 *		Runs a store's upcasters on the events in hand.
 */
#ifndef PD_UPCAST_H
#define PD_UPCAST_H

#include "applier/applier.h"
#include "catalog/upcaster_table.h"

typedef struct Upcast Upcast;

extern void upcast_check(const Store *store, const Upcaster *upcaster);
extern Node *upcast_describe(const Store *store, const Upcaster *upcaster, uint32 *fields);
extern void upcast_attach(Applier *applier);
extern bool upcast_is_portable(const Applier *applier);
extern Upcast *upcast_begin(Applier *applier, Event *events, int count);
extern void upcast_end(Upcast *upcast);

#endif
