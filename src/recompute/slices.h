/*
 * slices.h
 *		The events and stored rows of those keys that verify() has in memory at one time.
 */
#ifndef PD_SLICES_H
#define PD_SLICES_H

#include "utils/tuplestore.h"

#include "recompute/baseline.h"

/* The keys whose hashes lie in a range. */
typedef struct Slice
{
	KeyFilter filter;		/* lets those keys pass */
	const KeyFilter *outer; /* that they must pass too; may be NULL */
	RowSet *no_rows;		/* for its hash function */
	uint32 first_hash;
	uint32 last_hash;

	Scratch *scratch;
	Snapshot snapshot;
	List *baselines;

	/* NULL while it has all keys. */
	Tuplestorestate *events; /* the index of each one's baseline, and its number */
	Tuplestorestate *stored;
	int last_lane; /* with the next: the event that was last added */
	int64 last_seq_id;
} Slice;

/* Runs a pass over some of a slice's events of one lane.  False ends the visit. */
typedef bool (*SliceVisitor)(Pass *pass, const Baseline *baseline, void *arg);

extern Slice *slices_make_whole(Scratch *scratch, Snapshot snapshot, List *baselines);
extern const KeyFilter *slices_filter(const Slice *slice);
extern bool slices_visit_events(Slice *slice, SliceVisitor visit, void *arg);
extern void slices_visit_stored(Slice *slice, StoredVisitor visit, void *arg);
extern List *slices_split(Slice *slice);
extern void slices_release(Slice *slice);

#endif
