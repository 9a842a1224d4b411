/*
 * constraints.h
 *		Holds an online rebuild's rows to the unique indexes and foreign keys of the table.
 */
#ifndef PD_CONSTRAINTS_H
#define PD_CONSTRAINTS_H

#include "recompute/scratch.h"
#include "store/letter.h"

typedef struct Constraints Constraints;

extern Constraints *constraints_open(const Scratch *scratch, int64 rebuild);
extern bool constraints_exist(const Constraints *constraints);
extern void constraints_check(Constraints *constraints, const RowSet *set, const Row *row,
							  const Datum *values, const bool *nulls);
extern void constraints_check_letter(const Constraints *constraints, const LetterRef *letter);
extern void constraints_close(Constraints *constraints);

#endif
