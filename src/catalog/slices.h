/*
 * slices.h
 *		The tables of a rebuild's slices, and of their scratch rows.
 */
#ifndef PD_SLICES_H
#define PD_SLICES_H

#include "nodes/pg_list.h"

/* A rebuild takes all of its slices through one state before any goes on from the next. */
typedef enum SliceState
{
	SLICE_FOLDING,	/* it has every row of its keys */
	SLICE_COMPARED, /* it has only the rows that differ */
	SLICE_READY		/* and those are nearly up to date */
} SliceState;

/* How far a slice is in one lane. */
typedef struct Place
{
	const char *tenant; /* the lane's key */
	int64 position;
	List *holes; /* SeqRanges up to the position whose events, if any, it has not had */
} Place;

/* The keys whose hashes lie in a range. */
typedef struct Slice
{
	int64 rebuild;
	uint32 first_hash;
	uint32 last_hash;
	SliceState state;
	int64 layout;  /* of the table that its rows are for; 0 if it has not begun */
	List *places;  /* by tenant */
	List *letters; /* ids of the dead letters that it applies after all, sorted, as text */
	int64 events;
	double done; /* from 0 to 1 */
} Slice;

extern Slice *slices_copy(const Slice *slice);
extern List *slices_list(int64 rebuild);
extern Slice *slices_read(int64 rebuild, uint32 first_hash);
extern void slices_write(const Slice *slice);

/* A part is many rows in one value.  Each new one gets a higher number than the slice has. */
extern void slices_add_part(const Slice *slice, Datum rows);
extern int slices_last_part(const Slice *slice);
extern bytea *slices_read_part(const Slice *slice, int *after, int upto);
extern void slices_delete_parts(const Slice *slice, int upto);

extern void slices_sweep(void);

#endif
