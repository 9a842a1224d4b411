/*
 * acknowledge.h
 *		Acknowledging and rejecting the events that this transaction has received.
 */
#ifndef PD_ACKNOWLEDGE_H
#define PD_ACKNOWLEDGE_H

#include "catalog/projection.h"

#define ALL_RECEIVED (-1)

extern int64 acknowledge_events(Projection *projection, int64 through);
extern void acknowledge_reject(Projection *projection, int64 seq_id, const ErrorData *error);

#endif
