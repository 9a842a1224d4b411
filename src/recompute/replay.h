/*
 * replay.h
 *		Folds the events up to the cuts into a slice's scratch rows.
 */
#ifndef PD_REPLAY_H
#define PD_REPLAY_H

#include "recompute/cut.h"

typedef enum ReplayEnd
{
	REPLAY_DONE,
	REPLAY_FULL, /* the slice has to be split */
	REPLAY_STOPPED
} ReplayEnd;

typedef struct Replay
{
	Scratch *scratch;
	Slice *slice; /* aligned with the cuts */
	List *cuts;
	Snapshot snapshot;
	bool resumes; /* the rows in memory were begun under another snapshot */

	/* Not 0: no shard has passed these events, so note the holes above this number. */
	int64 gap_step;
	int64 gaps_after;

	/* Called between chunks, unless it is unset.  Such a replay runs to the end. */
	bool (*should_stop)(struct Replay *replay);

	/* For an event that has failed.  If it returns, the replay goes on without the event. */
	void (*on_fault)(struct Replay *replay, const Cut *cut, int64 seq_id, ErrorData *error);
	void *arg;
} Replay;

extern void replay_begin_slice(Scratch *scratch, const Slice *slice);
extern ReplayEnd replay_run(Replay *replay);
extern double replay_measure(const Replay *replay);
extern Slice *replay_split(Slice *slice);

#endif
