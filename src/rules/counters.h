/*
 * counters.h
 *		Refuses a sum that would start from NULL, and so stay NULL.
 */
#ifndef PD_COUNTERS_H
#define PD_COUNTERS_H

#include "rules/program.h"

extern void counters_check(const Program *program, List *rules);

#endif
