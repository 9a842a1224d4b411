/*
 * high_water.h
 *		Refreshing a lane's mark, looking at it, and waiting for it.
 */
#ifndef PD_HIGH_WATER_H
#define PD_HIGH_WATER_H

#include "store/mark.h"

typedef struct Refresh
{
	MarkOutcome outcome;
	int64 previous;
	int64 mark;
	bool changed;		  /* shards may have something to do */
	bool has_holders;	  /* otherwise a held mark waits out gap_grace */
	TimestampTz retry_at; /* when to look again at a held mark, or at the ledger; or zero */
	Mark *unstored;		  /* with REFRESH_MAY_LEAVE, the mark if it has yet to be stored */
} Refresh;

/* Where the mark would be after a refresh. */
typedef struct Peek
{
	Mark mark;
	LaneState state;
	MarkOutcome outcome;
	MarkProbe *probe;
} Peek;

#define REFRESH_WRITTEN 0x01 /* events may have been written, even if the sequence has not moved */
#define REFRESH_OWN_ROW 0x02 /* leave the ledger alone */

/*
 * Do not store a mark that has only moved along an unbroken run.  The caller has a batch walk
 * that run and store the mark with its position, and refreshes again soon in case none does.
 */
#define REFRESH_MAY_LEAVE 0x04

extern Refresh high_water_refresh(Lane *lane, int flags);
extern void high_water_store(Lane *lane, Mark *mark);
extern Peek high_water_peek(Lane *lane, bool all_the_way);
extern int64 high_water_settle(Lane *lane);

#endif
