/*
 * consumer.h
 *		Opens a projection's applier, and runs it as its owner.
 */
#ifndef PD_CONSUMER_H
#define PD_CONSUMER_H

#include "applier/applier.h"

extern Applier *consumer_open(const Projection *projection, Lane *lane);
extern void consumer_leave(Applier *applier);
extern void consumer_enter(Applier *applier);
extern void consumer_close(Applier *applier);
extern const Applier *consumer_active(void);
extern void consumer_check_inactive(void);

#endif
