/*
 * membership.h
 *		Joining projections into a composite, and parting them again.
 */
#ifndef PD_MEMBERSHIP_H
#define PD_MEMBERSHIP_H

#include "catalog/projection.h"

/* The caller holds LOCK_DEFINITIONS. */
extern void membership_create(Projection *composite, bool rebuild);
extern void membership_drop(Projection *composite);

#endif
