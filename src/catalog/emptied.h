/*
 * emptied.h
 *		Noticing that a projection's table has been truncated or replaced.
 */
#ifndef PD_EMPTIED_H
#define PD_EMPTIED_H

#include "catalog/projection.h"

extern void emptied_watch(const Projection *projection, bool before_events);
extern void emptied_look(const Projection *projection);
extern List *emptied_list(const Projection *projection);
extern void emptied_forget(const Projection *projection);
extern void emptied_move(const Projection *from, const Projection *to);

#endif
