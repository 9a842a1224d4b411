/*
 * health.h
 *		Finds what needs attention, each problem with a remedy that can be pasted.
 */
#ifndef PD_HEALTH_H
#define PD_HEALTH_H

#include "base/problem.h" /* the elements of its result */

extern List *health_check(void);

#endif
