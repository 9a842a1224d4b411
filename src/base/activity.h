/*
 * activity.h
 *		What this transaction has done to a table, by the server's own counters.
 */
#ifndef PD_ACTIVITY_H
#define PD_ACTIVITY_H

#include "nodes/pg_list.h"

extern void activity_start_counting(void);
extern int64 activity_count_scans(List *relids);
extern int64 activity_count_changes(Oid relid);

#endif
