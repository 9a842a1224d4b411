/*
 * report.h
 *		What the views and health() say about lanes and shards.
 */
#ifndef PD_REPORT_H
#define PD_REPORT_H

#include "catalog/rebuilds.h"
#include "failures/parking.h"

typedef struct LaneReport
{
	Lane *lane;
	const char *problem; /* if so, only the stored mark is known */
	Mark mark;
	int64 highest;
	SequenceState sequence;
	List *blocked_by;
	TimestampTz blocked_since;
	const char *reason; /* why the mark is not, or may not get, as high as the events */
} LaneReport;

typedef struct StoreReport
{
	Store *store;
	List *lanes;   /* LaneReports */
	List *tallies; /* of its dead letters */
} StoreReport;

typedef struct ShardReport
{
	const LaneReport *lane;
	Shard *shard;
	const char *problem; /* of the store, the tenant or the ledger */
	const char *status;
	bool rebuilding;
	int64 lag;
	int64 remaining; /* lag, and what a tenant's rebuild has yet to go over */
	double lag_seconds;
	bool above_mark;
	bool has_rival;
	pid_t pid;
	const char *waiting_for;
	int64 dead_letters;
	ParkedTally parked;
	const Rebuild *rebuild; /* that runs beside it, or NULL */
} ShardReport;

typedef void (*ShardVisitor)(const ShardReport *report, void *arg);

extern LaneReport *report_lane(Lane *lane);
extern List *report_lanes(Store *store);
extern StoreReport *report_store(Store *store);
extern ShardReport *report_shard(Projection *projection, const LaneReport *lane);
extern void report_each_shard(Projection *projection, const StoreReport *store, ShardVisitor visit,
							  void *arg);

#endif
