/*
 * append.h
 *		Appending an event, as Marten would.
 */
#ifndef PD_APPEND_H
#define PD_APPEND_H

#include "base/sql.h"
#include "store/store.h"

typedef struct NewEvent
{
	const pg_uuid_t *id; /* NULL: a random one */
	Value stream;
	const char *tenant;
	Value type;
	Value data;
	Value stream_type;
	int64 expected_version; /* -1: any */
} NewEvent;

extern int64 append_event(const Store *store, const NewEvent *event);

#endif
