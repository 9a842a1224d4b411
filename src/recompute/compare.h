/*
 * compare.h
 *		Compares a slice's scratch rows with those in the table.
 */
#ifndef PD_COMPARE_H
#define PD_COMPARE_H

#include "recompute/scratch.h"

/* Either row may be NULL, or the computed one absent.  The stored one lasts as long as the call. */
typedef void (*DifferenceVisitor)(Scratch *scratch, const Row *stored, const Row *computed,
								  void *arg);

extern bool compare_differs(const Scratch *scratch, const Row *stored, const Row *computed);
extern List *compare_list_members(const Scratch *scratch, const Row *stored, const Row *computed);
extern int64 compare_slice(Scratch *scratch, Snapshot snapshot, void (*tick)(void *arg),
						   DifferenceVisitor visit, void *arg);

#endif
