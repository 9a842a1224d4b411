/*
 * changes.h
 *		Telling whether the system catalogs may have changed.
 */
#ifndef PD_CHANGES_H
#define PD_CHANGES_H

#include "nodes/pg_list.h"

extern uint64 changes_count(void);
extern uint64 changes_count_for(List *relids);

#endif
