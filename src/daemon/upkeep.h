/*
 * upkeep.h
 *		A database's periodic task: tenants, heartbeats and sweeps.
 */
#ifndef PD_UPKEEP_H
#define PD_UPKEEP_H

#include "daemon/schedule.h"

extern void upkeep_run(Job *job, Wakes *followers);
extern void upkeep_note_new_node(void);

#endif
