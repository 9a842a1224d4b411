/*
 * stores.h
 *		Attaching, creating and detaching stores, and writing to them.
 */
#ifndef PD_STORES_H
#define PD_STORES_H

#include "store/source.h"

/* The caller holds LOCK_DEFINITIONS. */
extern void stores_attach(Store *store);
extern void stores_create(Store *store, Tenancy tenancy, bool text_streams);
extern void stores_report_name_taken(const Store *attached);
extern void stores_detach(Store *store);

extern void stores_resume_restored(void);
extern void stores_check_partitioned(const Store *store);
extern int64 stores_append(const Store *store, NewEvent event);

#endif
