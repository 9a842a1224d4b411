/*
 * plan.h
 *		The first step of a batch: which events, for which cursor.
 */
#ifndef PD_PLAN_H
#define PD_PLAN_H

#include "catalog/shard.h"

/* A shard that is no further behind than this many numbers counts as caught up. */
#define CAUGHT_UP 20000

/* In the order in which a batch takes them. */
typedef enum CursorKind
{

	CURSOR_TENANTS, /* over the events of tenants that are rebuilt, while the position stands */
	CURSOR_HOLE,	/* over a hole in which a late event has landed */

	CURSOR_LIVE /* from the position */
} CursorKind;

/* The events with position < seq_id <= upto.  Applying it moves the position. */
typedef struct Cursor
{
	CursorKind kind;
	int64 position;
	int64 upto;
	List *tenants;	/* whose rows; NIL for all */
	List *excluded; /* SeqRanges that it passes over */

	bool notes_gaps;
	int64 gaps_after; /* older ones are not worth remembering */
	List *gaps;		  /* those that it has passed */
	SeqRange *hole;
} Cursor;

typedef struct BatchPlan
{
	const Shard *shard;
	const Mark *mark;
	int64 increment; /* of the lane's sequence */
	Snapshot
		snapshot; /* one for all, or a late event could be missed while its successor is seen */
	List *holes;

	List *cursors;	/* each starts only once those before it have ended */
	bool held_back; /* by a projection that it runs after */
} BatchPlan;

extern void plan_make(BatchPlan *plan, int64 limit);
extern bool plan_notes_gaps(const Lane *lane);
extern void plan_move_cursor(Cursor *cursor, int64 position, List *gaps);
extern int64 plan_reach(const Shard *shard, int64 mark);
extern bool plan_has_applied(const Shard *shard, int64 seq_id, int64 mark);
extern int64 plan_bound(const Shard *shard, int64 mark, const char **bound_by);

#endif
