/*
 * online_step.h
 *		One transaction's work on an online rebuild, but for the merge.
 */
#ifndef PD_ONLINE_STEP_H
#define PD_ONLINE_STEP_H

#include "recompute/baseline.h"
#include "recompute/saved_rows.h"

typedef struct OnlineStep
{
	/* From the caller. */
	const Rebuild *rebuild;
	Extent extent;
	bool (*should_yield)(int64 elapsed); /* may be unset */

	RebuildProgress progress;
	SavedRows rows;
	Scratch *scratch;
	Snapshot snapshot;
	List *baselines; /* in the order of the progress's places */

	/* Private. */
	TimestampTz opened;
	int64 setup_time;		  /* that each step spends before it gets to any event */
	const Baseline *baseline; /* of the lane in hand */
} OnlineStep;

extern void online_step_check_possible(const Extent *extent);
extern bool online_step_open(OnlineStep *step);
extern bool online_step_fold(OnlineStep *step, bool may_stop);
extern void online_step_compare(OnlineStep *step);
extern void online_step_close(OnlineStep *step);

#endif
