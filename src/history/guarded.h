/*
 * guarded.h
 *		Finding the store that a statement's table belongs to, at next to no cost.
 */
#ifndef PD_GUARDED_H
#define PD_GUARDED_H

#include "store/store.h"

extern List *guarded_list_tables(void);
extern bool guarded_watch_stores(void);
extern Store *guarded_find_store(Oid relid, bool or_partition);

#endif
