/*
 * sightings.h
 *		Reads the rows that a statement has touched, before it and after, into a verdict.
 */
#ifndef PD_SIGHTINGS_H
#define PD_SIGHTINGS_H

#include "history/verdict.h"

/* The numbers of some of a lane's rows, in any order. */
typedef struct Touched
{
	Lane *lane;
	int64 *numbers;
	Size count;
	Size capacity;
} Touched;

/* These lists are of Touched, one for each lane. */
extern List *sightings_add(List *touched, Lane *lane, int64 seq_id);
extern List *sightings_add_row(List *touched, Store *store, Relation leaf, TupleTableSlot *row,
							   int64 seq_id);

extern Verdict *sightings_compare(Touched *touched, Snapshot before, bool may_have_changed);
extern void sightings_check_arrived(Touched *touched, CommandId command);
extern Verdict *sightings_list_leaves(Lane *lane, List *leaves, int64 after, Oid detached);
extern Verdict *sightings_list_attached(Lane *lane, Oid partition);
extern Verdict *sightings_list_stragglers(Lane *lane, Oid partition, int64 after);
extern bool sightings_digest(Lane *lane, Verdict *verdict);
extern void sightings_check_inserted(Oid events, CommandId command, int64 count);
extern void sightings_remember_deleted(List *touched);
extern List *sightings_list_columns(const Store *store, Relation table);

#endif
