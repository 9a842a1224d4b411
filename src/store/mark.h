/*
 * mark.h
 *		The high-water mark: no event at or below it can still appear.
 */
#ifndef PD_MARK_H
#define PD_MARK_H

#include "utils/uuid.h"

#include "store/lane.h"

/* Enough steps to cover the hour for which a hole is remembered. */
#define MARK_HISTORY_STEPS 16

/* The mark passed the numbers up to here in the five minutes from a time. */
typedef struct MarkStep
{
	int64 upto;
	TimestampTz since;
} MarkStep;

typedef struct Mark
{
	int64 value;

	/* What the mark was observed on, to notice a reset. */
	int64 sequence_value;
	int64 sequence_file;
	int64 table_file;
	int64 witness_seq_id; /* the last event at or below it */
	pg_uuid_t witness_id;

	int nsteps;
	MarkStep steps[MARK_HISTORY_STEPS];

	/* Not stored. */
	ItemPointerData place; /* of its row */
	int64 walked_from;	   /* there is no hole between this and the value */
	ArrivalState arrival;

	/* For the high_water view. */
	bool stored;
	TimestampTz blocked_since;
	List *holder_ids;
	int node;
} Mark;

/* Numbers whose drawers have all ended, and which may be passed after a wait. */
typedef struct Grace
{
	int64 target;
	int64 loose_upto;
	TimestampTz ends_at;
	uint64 files; /* of the table and sequence that it was observed on */
} Grace;

/* An attempt to pass the holes up to grace.target.  Zeroed, there is none. */
typedef struct MarkProbe
{
	Grace grace;   /* ends_at is zero while holders remain */
	List *holders; /* in the probe's own memory context */
	TimestampTz since;
	bool shared; /* its process publishes marks */
} MarkProbe;

typedef enum MarkOutcome
{
	MARK_CURRENT, /* it can go no further for now */
	MARK_HELD,	  /* at a hole; the probe says by what */
	MARK_MORE	  /* call again */
} MarkOutcome;

extern int64 mark_verify(const Lane *lane, const LaneState *state, const Mark *mark);
extern bool mark_is_observed_on(const Mark *mark, const LaneState *state);
extern MarkOutcome mark_advance(const Lane *lane, const LaneState *state, Mark *mark,
								MarkProbe *probe);
extern bool mark_walk(const Lane *lane, const LaneState *state, int64 *position, int64 upto,
					  int max_steps);
extern void mark_extend(const Lane *lane, const LaneState *state, Mark *mark, int64 upto);
extern uint64 mark_files(const LaneState *state);
extern MarkStep mark_past_step(const Mark *mark);
extern int64 mark_hole_horizon(const Mark *mark);
extern TimestampTz mark_hole_expiry(const Mark *mark, int64 seq_id);

#endif
