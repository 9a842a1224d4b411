/*
 * shard.h
 *		A shard: its position in the store's ledger, and our own row beside it.
 */
#ifndef PD_SHARD_H
#define PD_SHARD_H

#include "catalog/projection.h"
#include "catalog/tables.h"
#include "store/ledger.h"

/* If several apply, the first counts.  agent/tracker.h has the transitions. */
typedef enum ShardState
{
	SHARD_STOPPED,			  /* by an operator */
	SHARD_FAILED,			  /* and retries with a backoff */
	SHARD_REBUILDING_TENANTS, /* a second cursor goes over their events, up to the position */
	SHARD_REBUILDING,
	SHARD_LIVE
} ShardState;

typedef enum Stop
{
	STOP_INHERIT, /* as its projection */
	STOP_YES,
	STOP_NO
} Stop;

#define ALWAYS_VALID PG_INT64_MAX

/* The first values of the key in each table that has rows for a shard. */
#define SHARD_KEY(shard)                                                                           \
	value_text((shard)->lane->store->name), value_text(lane_key((shard)->lane)),                   \
		value_text((shard)->projection->identity)

/* Only tracker_change_shard() changes one. */
typedef struct Shard
{
	Projection *projection;
	Lane *lane;
	const char *identity;
	uint64 id;
	ShardState state;

	/* From the ledger, which owns the position. */
	int64 position;
	bool has_entry;
	Telemetry telemetry; /* from our row, where the ledger keeps none */

	/* From our row: what the state follows from, and statistics. */
	bool stored;
	Stop stop;
	int64 published;   /* the position that we last wrote, to notice another writer */
	int64 valid_until; /* after a reset of the store, a higher position means nothing */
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
} Shard;

extern uint64 shard_id(uint64 projection_id, const Lane *lane);
extern Shard *shard_read_own(Projection *projection, Lane *lane);
extern void shard_read_ledger(Shard *shard);
extern Shard *shard_read(Projection *projection, Lane *lane);

extern ShardState shard_derive_state(const Shard *shard);
extern const char *shard_status(const Shard *shard);
extern int64 shard_applied_upto(const Shard *shard);
extern List *shard_list_running(List *projections, const Lane *lane);

/* For the tracker alone. */
extern void shard_write(const Shard *shard);
extern List *shard_beat(const Store *store, List *projections, const Telemetry *telemetry);
extern void shard_invalidate(const Lane *lane, const Projection *only, int64 valid_until);
extern void shard_revalidate(Shard *shard);
extern void shard_delete(PrivateTable table, const Store *store, const Projection *projection,
						 const char *tenant);

#endif
