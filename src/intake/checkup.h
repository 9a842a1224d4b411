/*
 * checkup.h
 *		What health() says about a store that is, or should be, a replica.
 */
#ifndef PD_CHECKUP_H
#define PD_CHECKUP_H

#include "store/store.h"

extern List *checkup_list_problems(Store *store);

#endif
