/*
 * attach.h
 *		Attaching, creating and detaching stores.
 */
#ifndef PD_ATTACH_H
#define PD_ATTACH_H

#include "base/clock.h"
#include "store/source.h"

#define DEFAULT_GAP_GRACE SECS(3)

/* The caller holds LOCK_DEFINITIONS. */
extern void attach_store(Store *store);
extern void attach_new_store(Store *store, Tenancy tenancy, bool text_streams);
extern void attach_undo(Store *store);

extern void attach_report_name_taken(const Store *attached);
extern void attach_resume_restored(void);
extern void attach_check_partitioned(const Store *store);

#endif
