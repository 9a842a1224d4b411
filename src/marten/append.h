/*
 * append.h
 *		Appending an event, as Marten would.
 */
#ifndef PD_APPEND_H
#define PD_APPEND_H

#include "store/source.h"

extern int64 append_event(const Store *store, const NewEvent *event);

#endif
