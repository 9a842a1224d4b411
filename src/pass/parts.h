/*
 * parts.h
 *		The shared memory of a parallel attempt: what there is to do, and who does it.
 */
#ifndef PD_PARTS_H
#define PD_PARTS_H

#include "storage/condition_variable.h"
#include "storage/proc.h"
#include "storage/spin.h"

#include "base/spool.h"
#include "fold/rows.h"

#define PARTS_MAGIC 0x70645061
#define MAX_RANGES 1024

typedef enum PartState
{
	PART_AT_WORKER,
	PART_RETURNED, /* only the leader takes it again */
	PART_AT_LEADER,
	PART_DONE,
	PART_WRITTEN /* a bucket whose rows are in the leader's transaction */
} PartState;

/* A range of numbers to read, or a bucket to fold. */
typedef struct Part
{
	PartState state;
	TimestampTz taken_at;
	int64 after; /* a range has the events with after < seq_id <= upto */
	int64 upto;
	int64 events;	/* those of them that are applied */
	int64 copies;	/* in all its buckets, since an event can be in several */
	SpoolFile file; /* a range's events by bucket, or a bucket's rows */
} Part;

typedef enum AttemptPhase
{
	ATTEMPT_READING,
	ATTEMPT_FOLDING,
	ATTEMPT_OVER
} AttemptPhase;

typedef struct Parts
{
	/* The leader sets these before anyone joins. */
	uint32 magic;
	PGPROC *leader;
	Size batch_bytes; /* its setting */
	Size read_bytes;  /* with the next: no range is begun after that */
	TimestampTz read_until;
	SharedFileSet files;

	ConditionVariable changed;
	pg_atomic_uint32 files_made;
	pg_atomic_uint64 copies_folded;

	/* The mutex covers the rest.  A part that is done does not change, and needs none. */
	slock_t mutex;
	AttemptPhase phase;
	int64 position; /* the ranges reach up to here ... */
	int64 upto;		/* ... and will go no further than this */
	int64 width;	/* of the next one */
	Size bytes;		/* of their files */
	bool joined;	/* a worker has done a part */
	int nranges;
	int nbuckets; /* that have been taken */
	Part ranges[MAX_RANGES];
	Part buckets[ROW_BUCKETS];

	char description[FLEXIBLE_ARRAY_MEMBER]; /* see parallel_share.c */
} Parts;

extern Part *parts_take_range(Parts *parts, PartState taker);
extern Part *parts_take_bucket(Parts *parts, PartState taker);
extern bool parts_take_over(Parts *parts, Part *part, int64 patience);
extern void parts_finish(Parts *parts, Part *part, PartState taker, const Part *result);
extern void parts_return(Parts *parts, Part *part);
extern PartState parts_get_state(Parts *parts, const Part *part);
extern Size parts_count_bytes(Parts *parts);
extern AttemptPhase parts_get_phase(Parts *parts);
extern void parts_set_phase(Parts *parts, AttemptPhase phase);
extern void parts_await_change(Parts *parts);

#endif
