/*
 * losses.h
 *		Noticing that a projection's table has been truncated or replaced.
 */
#ifndef PD_LOSSES_H
#define PD_LOSSES_H

#include "catalog/projection.h"

extern void losses_watch(const Projection *projection, bool before_events);
extern void losses_look(const Projection *projection);
extern List *losses_list(const Projection *projection);
extern void losses_forget(const Projection *projection);
extern void losses_move(const Projection *from, const Projection *to);

#endif
