/*
 * limit.h
 *		How many of the rows of receive() the calling statement will look at.
 */
#ifndef PD_LIMIT_H
#define PD_LIMIT_H

#include "nodes/execnodes.h"

extern int limit_max_events(const ExprContext *call, Oid event_type, int max_events);

#endif
