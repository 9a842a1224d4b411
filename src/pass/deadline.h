/*
 * deadline.h
 *		A batch's timeout.
 */
#ifndef PD_DEADLINE_H
#define PD_DEADLINE_H

#include "base/attempt.h"

extern void deadline_run(int64 timeout, AttemptFunction function, void *arg);
extern void deadline_renew(int64 patience, int64 timeout);
extern bool deadline_expired(void);

#endif
