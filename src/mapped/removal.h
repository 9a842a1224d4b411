/*
 * removal.h
 *		Deleting a mapped table's events: a stream's, or the old ones.
 */
#ifndef PD_REMOVAL_H
#define PD_REMOVAL_H

#include "store/lane.h"
#include "store/source.h"

extern void removal_of_stream(const Store *store, Value stream, const char *tenant);
extern Trimmed removal_of_old(const Lane *lane, TimestampTz before, List *needed);

#endif
