/*
 * clock.h
 *		Durations, which are microseconds throughout, and sleeping.
 */
#ifndef PD_CLOCK_H
#define PD_CLOCK_H

#include "datatype/timestamp.h"

#define MSECS(n) ((int64) (n) *1000)
#define SECS(n) ((int64) (n) *USECS_PER_SEC)

/* No duration is longer, so that adding one to the time cannot overflow. */
#define CLOCK_FOREVER (SECS(SECS_PER_YEAR) * 100)

extern int64 clock_interval_usecs(const Interval *interval);
extern long clock_msecs_until(TimestampTz time);
extern void clock_sleep(int64 usecs);
extern void clock_poll_pause(TimestampTz waiting_since);

#endif
