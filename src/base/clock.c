/*
 * clock.c
 *		Durations and sleeping.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

#include "base/clock.h"

/* Converts an interval to a duration of at most CLOCK_FOREVER either way.  A month has 30 days. */
int64
clock_interval_usecs(const Interval *interval)
{
	double days = (double) interval->month * DAYS_PER_MONTH + interval->day;
	double usecs = (double) interval->time + days * USECS_PER_DAY;

	return (int64) Max(Min(usecs, (double) CLOCK_FOREVER), (double) -CLOCK_FOREVER);
}

/* Returns the timeout with which WaitLatch() waits until a time, rounded up and at most an hour. */
long
clock_msecs_until(TimestampTz time)
{
	TimestampTz now = GetCurrentTimestamp();

	if (time <= now)
		return 0;
	return (long) ((Min(time - now, USECS_PER_HOUR) + 999) / 1000);
}

/* Sleeps until the time is over or the latch is set, then serves interrupts. */
void
clock_sleep(int64 usecs)
{
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 clock_msecs_until(GetCurrentTimestamp() + usecs), PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();
}

/* Sleeps between two rounds of a polling loop: briefly at first, and longer as the wait goes on. */
void
clock_poll_pause(TimestampTz waiting_since)
{
	int64 waited = GetCurrentTimestamp() - waiting_since;

	clock_sleep(Min(Max(waited / 50, MSECS(1)), MSECS(50)));
}
