/*
 * interest.h
 *		Which types of event a projection may take, told without running any of its code.
 */
#ifndef PD_INTEREST_H
#define PD_INTEREST_H

#include "catalog/projection.h"
#include "store/lane.h"

/* What a range of a lane holds. */
typedef struct Survey
{
	List *types; /* private */
	List *gaps;
} Survey;

extern bool interest_is_selective(const Projection *projection);
extern bool interest_takes(const Projection *projection, const char *type);
extern Survey interest_survey(const Lane *lane, int64 after, int64 upto, Snapshot snapshot,
							  int64 gap_step);
extern bool interest_in(const Projection *projection, const Survey *survey, int64 after);
extern int64 interest_next(const Projection *projection, const Lane *lane, int64 after, int64 upto);

#endif
