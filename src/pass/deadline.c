/*
 * deadline.c
 *		The timeout for user code.
 *
 * It arrives as a cancel.  PL/pgSQL can trap that, so it is repeated, and a
 * worker whose handler still does not give way exits.
 *
 * The victim of a deadlock is whoever looks for it first, and the server looks
 * once for each wait.  User code may wait long, so a worker looks again and
 * again, and finds the deadlock before a migration or an append does.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "utils/timeout.h"

#include "base/clock.h"
#include "pass/deadline.h"

#define REPEAT_MSECS 250
/* How long after its timeout a worker still waits for the code to give way. */
#define EXIT_DELAY SECS(2)
#define DEADLOCK_CHECK_MSECS 50

static volatile sig_atomic_t cancels = 0;
static volatile TimestampTz exit_at;
static bool running = false;
static TimeoutId deadline_timer = MAX_TIMEOUTS;
static TimeoutId deadlock_timer;

static void
handle_timeout(void)
{
	cancels++;
	if (MyBgworkerEntry != NULL && GetCurrentTimestamp() >= exit_at)
		ProcDiePending = true;
	QueryCancelPending = true;
	InterruptPending = true;
	SetLatch(MyLatch);
}

static void
look_for_deadlock(void)
{
	if (MyProc->waitLock != NULL)
		CheckDeadLockAlert();
}

static void
disarm(void)
{
	DisableTimeoutParams timers[] = {{deadline_timer, false}, {deadlock_timer, false}};

	disable_timeouts(timers, lengthof(timers));
	running = false;

	/* It may have struck just as the function returned. */
	if (cancels > 0)
		QueryCancelPending = false;
}

/* A FATAL error passes by PG_CATCH, and the timers must not outlive MyProc. */
static void
disarm_at_exit(int code, Datum arg)
{
	disarm();
}

/* Has a call timed out since the last time of asking?  That tells its cancel from a user's. */
bool
deadline_expired(void)
{
	bool expired = cancels > 0;

	cancels = 0;
	return expired;
}

/*
 * Within deadline_run(): cancels the code after "patience" from now.  A worker exits
 * only if the code also outlasts "timeout".  Either is 0 for never.  A cancel that the
 * code has trapped is raised again.
 */
void
deadline_renew(int64 patience, int64 timeout)
{
	TimestampTz now = GetCurrentTimestamp();

	Assert(running);
	disable_timeout(deadline_timer, false);
	if (cancels > 0)
		ereport(ERROR, errcode(ERRCODE_QUERY_CANCELED),
				errmsg("canceling batch due to its timeout"));
	exit_at = timeout > 0 ? now + timeout + EXIT_DELAY : DT_NOEND;
	if (patience > 0)
		enable_timeout_every(deadline_timer, now + patience, REPEAT_MSECS);
}

/* Calls the function with a timeout, which is 0 for none.  Within another call, that one's goes on. */
void
deadline_run(int64 timeout, AttemptFunction function, void *arg)
{
	MemoryContext context = CurrentMemoryContext;
	if (running)
	{
		function(arg);
		return;
	}
	if (deadline_timer == MAX_TIMEOUTS)
	{
		deadline_timer = RegisterTimeout(USER_TIMEOUT, handle_timeout);
		deadlock_timer = RegisterTimeout(USER_TIMEOUT, look_for_deadlock);
		on_shmem_exit(disarm_at_exit, (Datum) 0);
	}
	if (MyBgworkerEntry != NULL)
		enable_timeout_every(deadlock_timer, GetCurrentTimestamp() + MSECS(DEADLOCK_CHECK_MSECS),
							 DEADLOCK_CHECK_MSECS);
	cancels = 0;
	running = true;
	deadline_renew(timeout, timeout);

	PG_TRY();
	{
		function(arg);
	}
	PG_CATCH();
	{
		ErrorData *error;

		disarm();
		if (cancels == 0 || geterrcode() != ERRCODE_QUERY_CANCELED)
			PG_RE_THROW();

		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		error->message =
			psprintf("canceling batch due to its timeout of " INT64_FORMAT " ms", timeout / 1000);
		error->hint = pstrdup("Create the projection with a longer timeout, and replace => true.");
		ReThrowError(error);
	}
	PG_END_TRY();
	disarm();
	cancels = 0;
}
