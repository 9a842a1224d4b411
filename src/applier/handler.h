/*
 * handler.h
 *		Applies events by calling a function.
 */
#ifndef PD_HANDLER_H
#define PD_HANDLER_H

#include "applier/applier.h"

extern Applier *handler_open(const Projection *projection);

#endif
