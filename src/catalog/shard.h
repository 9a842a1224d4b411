/*
 * shard.h
 *		A shard's state: Marten's progression row, and our own row beside it.
 */
#ifndef PD_SHARD_H
#define PD_SHARD_H

#include "base/sql.h"
#include "catalog/projection.h"
#include "store/lane.h"
#include "store/progression.h"

typedef enum FailureKind
{
	FAILURE_NONE,
	FAILURE_EVENT,	   /* the event's own fault */
	FAILURE_TRANSIENT, /* likely to pass by itself */
	FAILURE_SETUP,	   /* needs someone to mend a table, function or grant */
	FAILURE_CONFLICT,  /* someone else moved the position */
	FAILURE_EXIT	   /* the worker ended in the middle of a batch */
} FailureKind;

typedef struct Failure
{
	FailureKind kind;
	const char *sqlstate;
	const char *message;
	const char *context;
	int64 seq_id; /* 0 if no event is to blame */
	const char *event_type;
	const char *tenant;
} Failure;

typedef enum Stop
{
	STOP_INHERIT, /* as its projection */
	STOP_YES,
	STOP_NO
} Stop;

#define ALWAYS_VALID PG_INT64_MAX

/* The condition that goes with shard_run(). */
#define SHARD_KEY "store = $1 AND tenant = $2 AND projection = $3"

typedef struct Shard
{
	Projection *projection;
	Lane *lane;
	const char *identity;
	uint64 id;

	Progress progress; /* Marten's row, which holds the position */

	bool stored; /* has a row of ours */
	Stop stop;
	int64 last_position; /* as we last wrote it */
	int64 valid_until;	 /* after a reset of the store, a higher position means nothing */

	bool rebuilding;
	int64 replay_until;	  /* events up to here have been applied before */
	List *replay_tenants; /* being rebuilt on a conjoined store ... */
	int64 replay_seq_id;  /* ... and how far that has got */

	Failure failure;
	int attempts;
	TimestampTz next_retry_at;
	TimestampTz conflict_at;

	int64 events_total;
	int64 errors_total;
	double rate; /* numbers per second, in recent batches */
	int node;
	TimestampTz heartbeat;
} Shard;

extern uint64 shard_id(uint64 projection_id, const Lane *lane);
extern Shard *shard_read_own(Projection *projection, Lane *lane);
extern Shard *shard_read(Projection *projection, Lane *lane);
extern void shard_write(Shard *shard);
extern SqlResult shard_run(const Shard *shard, const char *sql, const Value *more);
extern bool shard_is_stopped(const Shard *shard);
extern int64 shard_applied_upto(const Shard *shard);
extern void shard_clear_failure(Shard *shard);

extern List *shard_list_running(List *projections, const Lane *lane);
extern List *shard_list_beating(const Store *store, List *projections);
extern void shard_beat(const Store *store, List *projections, const Telemetry *telemetry);
extern void shard_invalidate(const Lane *lane, int64 valid_until);
extern void shard_revalidate(Shard *shard);
extern void shard_delete(const Store *store, const Projection *projection, const char *tenant);

#endif
