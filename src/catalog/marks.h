/*
 * marks.h
 *		The table of marks.
 */
#ifndef PD_MARKS_H
#define PD_MARKS_H

#include "store/mark.h"

extern Mark marks_read(const Lane *lane);
extern void marks_write(const Lane *lane, const Mark *mark);
extern List *marks_list_tenants(const Store *store);
extern List *marks_stamp(const Store *store, int node);

extern void marks_delete(const Store *store, const char *tenant);

#endif
