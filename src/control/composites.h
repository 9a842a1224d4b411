/*
 * composites.h
 *		Joining projections into a composite, and parting them again.
 */
#ifndef PD_COMPOSITES_H
#define PD_COMPOSITES_H

#include "catalog/projection.h"

/* The caller holds LOCK_DEFINITIONS. */
extern void composites_create(Projection *composite, bool rebuild);
extern void composites_drop(Projection *composite);

#endif
