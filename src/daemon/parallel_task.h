/*
 * parallel_task.h
 *		The tasks in which workers join another process's parallel attempt.
 */
#ifndef PD_PARALLEL_TASK_H
#define PD_PARALLEL_TASK_H

#include "agent/driver.h"
#include "daemon/schedule.h"

extern void parallel_task_install(void);
extern void parallel_task_run(Job *job, const Driver *driver);

#endif
