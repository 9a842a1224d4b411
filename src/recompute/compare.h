/*
 * compare.h
 *		Compares a scratch row with the live one.
 */
#ifndef PD_COMPARE_H
#define PD_COMPARE_H

#include "recompute/scratch.h"

extern bool compare_differs(const Scratch *scratch, const Row *stored, const Row *computed);
extern List *compare_list_members(const Scratch *scratch, const Row *stored, const Row *computed);

#endif
