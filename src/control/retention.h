/*
 * retention.h
 *		Removing events on purpose: the old ones, and a stream's.
 */
#ifndef PD_RETENTION_H
#define PD_RETENTION_H

#include "catalog/projection.h"

/* What an erasure has meant for one projection. */
typedef struct Erased
{
	const Projection *projection;
	const char *outcome;
} Erased;

extern int64 retention_trim(Store *store, TimestampTz before, const char **held_by);
extern List *retention_erase(Store *store, const char *stream, const char *tenant);

#endif
