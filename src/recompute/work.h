/*
 * work.h
 *		One transaction's work on a rebuild that runs beside its shards.
 */
#ifndef PD_WORK_H
#define PD_WORK_H

#include "catalog/rebuilds.h"
#include "recompute/replay.h"

/* What the work needs of whoever runs it. */
typedef struct WorkOptions
{
	/* Given how long a step has run, says whether other work should come first.  May be unset. */
	bool (*should_yield)(int64 elapsed);
	int slices; /* to start a rebuild with */
} WorkOptions;

typedef struct Work
{
	const Rebuild *rebuild;
	const WorkOptions *options;
	Extent extent;
	Scratch *scratch;
	Replay replay; /* with the snapshot and the cuts */

	TimestampTz started;
	int64 load_time;
	TimestampTz wanted_since; /* other tasks have waited for a worker */
	bool stale;				  /* what has been computed is void */
} Work;

extern void work_open(Work *work);
extern void work_close(Work *work);
extern void work_check_online(const Scratch *scratch);
extern void work_plan(Work *work);
extern bool work_adopt(Work *work, Slice *slice);
extern void work_roll_forward(Work *work, Slice *slice, Size portion, void (*use)(Work *work));
extern void work_step(Work *work, Slice *slice);

#endif
