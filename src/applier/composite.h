/*
 * composite.h
 *		Applies each event through several projections in order.
 */
#ifndef PD_COMPOSITE_H
#define PD_COMPOSITE_H

#include "applier/applier.h"

/* How to become a stage's owner, and to stop being it.  Opening one also enters it. */
typedef struct StageAccess
{
	Applier *(*open)(const Projection *projection, Lane *lane);
	void (*enter)(Applier *applier);
	void (*leave)(Applier *applier);
	void (*close)(Applier *applier);
} StageAccess;

extern Applier *composite_open(const Projection *projection, Lane *lane, const StageAccess *access);

#endif
