/*
 * drop.h
 *		Dropping a projection, with its position or without.
 */
#ifndef PD_DROP_H
#define PD_DROP_H

#include "catalog/projection.h"

/* The caller holds LOCK_DEFINITIONS. */
extern void drop_check_dependents(const Projection *projection);
extern void drop_projection(Projection *projection, bool keep_progress);

#endif
