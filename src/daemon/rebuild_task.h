/*
 * rebuild_task.h
 *		The task in which a worker takes the steps of a database's online rebuilds.
 */
#ifndef PD_REBUILD_TASK_H
#define PD_REBUILD_TASK_H

#include "agent/driver.h"
#include "daemon/schedule.h"

extern void rebuild_task_run(Job *job, Driver *driver);

#endif
