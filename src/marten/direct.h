/*
 * direct.h
 *		Reading and moving a progression row without SQL.
 */
#ifndef PD_DIRECT_H
#define PD_DIRECT_H

#include "store/store.h"

/* The columns of a row without a failure.  Zero and NULL stand for NULL, but in the position. */
typedef struct ProgressionRow
{
	int64 position;
	TimestampTz updated;
	const char *status;
	int node;
	TimestampTz heartbeat;
} ProgressionRow;

extern bool direct_read(const Store *store, const char *name, ProgressionRow *row);
extern bool direct_swap(const Store *store, const char *name, int64 expected,
						const ProgressionRow *row, bool wait);

#endif
