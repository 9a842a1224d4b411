/*
 * ranges.h
 *		Sets of event numbers, as lists of SeqRanges.
 */
#ifndef PD_RANGES_H
#define PD_RANGES_H

#include "base/sql.h"
#include "store/event.h"

/* The lists are ascending, and their ranges do not overlap.  Results share no range with the arguments. */
extern List *ranges_append(List *ranges, int64 first, int64 last);
extern List *ranges_above(int64 number);
extern List *ranges_union(List *left, List *right);
extern List *ranges_intersect(List *left, List *right);
extern List *ranges_subtract(List *left, List *right);
extern int ranges_seek(List *ranges, int64 number);
extern bool ranges_contain(List *ranges, int64 number);
extern int64 ranges_count(List *ranges);
extern Value ranges_to_value(List *ranges);

#endif
