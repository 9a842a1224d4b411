/*
 * progression.h
 *		Marten's progression rows and start floors.
 */
#ifndef PD_PROGRESSION_H
#define PD_PROGRESSION_H

#include "datatype/timestamp.h"

#include "store/store.h"

#define STATUS_RUNNING "Running"
#define STATUS_PAUSED "Paused"
#define STATUS_STOPPED "Stopped"

/* The columns that say how an agent is doing.  Zero and NULL are stored as NULL. */
typedef struct Telemetry
{
	const char *status;
	int node;
	TimestampTz heartbeat;
	const char *pause_reason;
	const char *failure_category;
	int64 failure_seq_id;
	const char *failure_event_type;
	const char *failure_tenant;
} Telemetry;

typedef struct Progress
{
	bool exists;
	int64 position;

	/* Unset if the store lacks the columns. */
	const char *status;
	int node;
	TimestampTz heartbeat;
} Progress;

extern Progress progression_read(const Store *store, const char *name);
extern List *progression_list_names(const Store *store);
extern int64 progression_read_floor(const Store *store, const char *projection, const char *tenant);

/* Only the tracker writes. */
extern bool progression_swap(const Store *store, const char *name, const Progress *expected,
							 int64 position, const Telemetry *telemetry);
extern void progression_set(const Store *store, const char *name, int64 position,
							const Telemetry *telemetry);
extern void progression_describe(const Store *store, const char *name, const Telemetry *telemetry,
								 bool wait);
extern void progression_raise_mark(const Store *store, const char *name, int64 mark, bool reset,
								   const Telemetry *telemetry);
extern bool progression_beat(const Store *store, List *names, bool are_marks,
							 const Telemetry *telemetry);
extern void progression_delete(const Store *store, const char *name);

#endif
