/*
 * order.h
 *		Finds out whether events that have not been applied have been overtaken.
 */
#ifndef PD_ORDER_H
#define PD_ORDER_H

#include "utils/hsearch.h"

#include "failures/dead_letters.h"
#include "pass/holds.h"

extern HTAB *order_survey(const Shard *shard, Applier *applier, Letters letters, List *numbers,
						  bool with_parked);
extern int64 order_find_overtaker(HTAB *survey, const EventKeys *event);
extern void order_park_letters(const Shard *shard, Letters all);

#endif
