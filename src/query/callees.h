/*
 * callees.h
 *		Noticing that a function which a query calls has been changed.
 */
#ifndef PD_CALLEES_H
#define PD_CALLEES_H

#include "catalog/projection.h"

extern uint64 callees_fingerprint(const Projection *projection);
extern void callees_note_change(Projection *projection, uint64 before, uint64 after);
extern void callees_note_rebuild(const Projection *projection, List *lanes);

#endif
