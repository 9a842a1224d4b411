/*
 * merge.h
 *		Writes the scratch rows of a rebuild's slices to the table.
 */
#ifndef PD_MERGE_H
#define PD_MERGE_H

#include "recompute/work.h"

extern void merge_run(Work *work);

#endif
