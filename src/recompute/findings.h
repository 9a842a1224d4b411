/*
 * findings.h
 *		What verify() has found, as it is shown.
 */
#ifndef PD_FINDINGS_H
#define PD_FINDINGS_H

#include "recompute/scratch.h"

typedef struct Difference
{
	const char *tenant;
	const char *key;
	const char *kind; /* missing, extra, changed or failed */
	List *members;
	Datum stored; /* jsonb, or 0 */
	Datum computed;
} Difference;

typedef struct Findings
{
	int64 max_rows;
	MemoryContext context; /* of the differences */
	List *differences;
	int64 counts[4]; /* of each kind, listed or not */
	int64 rows;		 /* stored */
	int64 archived;	 /* rows that are extra because their streams are archived */
	int64 unapplied; /* dead letters */
	bool
		reports_keyless; /* an event that fails without a key is reported; the first slice does that */
} Findings;

extern void findings_add(Findings *findings, const Difference *found);
extern void findings_add_row(Findings *findings, const Scratch *scratch, const Row *stored,
							 const Row *computed);
extern void findings_add_fault(Findings *findings, Scratch *scratch, RowSet *kept,
							   const Fault *fault);
extern List *findings_conclude(Findings *findings, const Projection *projection);

#endif
