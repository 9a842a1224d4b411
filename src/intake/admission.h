/*
 * admission.h
 *		Decides which of the rows that have arrived on a replica are new events.
 */
#ifndef PD_ADMISSION_H
#define PD_ADMISSION_H

#include "store/lane.h"

typedef struct Admission
{
	bool is_reset;	 /* all rows have new numbers above the mark, and no position means anything */
	bool renumbered; /* some rows have gone back to their old numbers */
	List *lacking;	 /* the Projections whose shards have passed those without the events */
} Admission;

extern Admission admission_run(const Lane *lane, int64 after, int64 upto);
extern void admission_forget(const Store *store, const char *tenant);

#endif
