/*
 * missed.h
 *		The events that were gone when a shard of a replica went over their numbers.
 */
#ifndef PD_MISSED_H
#define PD_MISSED_H

#include "catalog/shard.h"

typedef struct Missed
{
	Projection *projection;
	List *numbers; /* SeqRanges */
} Missed;

extern void missed_note(const Shard *shard, int64 floor, int64 kept_upto);
extern List *missed_read(const Lane *lane);

#endif
