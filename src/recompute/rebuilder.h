/*
 * rebuilder.h
 *		Takes the next step of a database's online rebuilds, for the driver.
 */
#ifndef PD_REBUILDER_H
#define PD_REBUILDER_H

#include "agent/driver.h"

/*
 * Its outcome is BATCH_MORE after a step, BATCH_BUSY if all steps are in other hands or have
 * to wait, BATCH_PAUSED after giving way to a lock, and BATCH_DONE if no rebuild is running.
 * Where a batch has the number of the event in hand, it has the rebuild's id.
 */
extern const DriverRoutine rebuilder_routine;

#endif
