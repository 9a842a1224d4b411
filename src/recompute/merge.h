/*
 * merge.h
 *		Makes the live rows, dead letters and parked events those of an online rebuild.
 */
#ifndef PD_MERGE_H
#define PD_MERGE_H

#include "recompute/online_step.h"

extern void merge_run(OnlineStep *step);

#endif
