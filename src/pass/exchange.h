/*
 * exchange.h
 *		The two kinds of part in a parallel attempt: reading a range into buckets, and folding a bucket.
 */
#ifndef PD_EXCHANGE_H
#define PD_EXCHANGE_H

#include "fold/step.h"
#include "pass/holds.h"
#include "pass/parts.h"
#include "store/reader.h"

/* A range's file has a section for each bucket, and these two of SeqRanges. */
#define SECTION_GAPS ROW_BUCKETS
#define SECTION_WAITING (ROW_BUCKETS + 1)

/* What the processes of an attempt must agree on. */
typedef struct ParallelJob
{
	Applier *applier; /* an open fold */
	Selection selection;
	Snapshot snapshot;
	int64 gap_step;
	int64 gaps_after;
	const Holds *holds; /* may be NULL */
	bool starts_empty;	/* the fold's storage has no rows */
} ParallelJob;

/* One process of an attempt, the leader or a worker. */
typedef struct Participant
{
	ParallelJob job;
	Parts *parts;
	PartState role; /* the state of the parts that it has */

	/* Is called between chunks.  False gives up the part in hand. */
	bool (*may_go_on)(struct Participant *self);

	MemoryContext part_context; /* reset for each part */
	int chunk;					/* events to take at once */
	Reader *reader;
	Spool *spool;
} Participant;

extern void exchange_begin(Participant *self);
extern bool exchange_read_range(Participant *self, Part *range);
extern bool exchange_fold_bucket(Participant *self, Part *bucket);
extern List *exchange_read_numbers(Participant *self, const Part *range, int section);
extern void exchange_end(Participant *self);

#endif
