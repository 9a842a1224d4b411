/*
 * deadline.c
 *		A batch's timeout.
 *
 * It arrives as a cancel.  PL/pgSQL can trap that, so it is repeated, and a
 * worker whose handler still does not give way exits.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/latch.h"
#include "utils/timeout.h"

#include "agent/deadline.h"
#include "base/clock.h"

#define REPEAT_MSECS 250
#define MAX_CANCELS 8

static volatile sig_atomic_t cancels = 0;

static void
handle_timeout(void)
{
	cancels++;
	if (cancels > MAX_CANCELS && MyBgworkerEntry != NULL)
		ProcDiePending = true;
	QueryCancelPending = true;
	InterruptPending = true;
	SetLatch(MyLatch);
}

static void
disarm(TimeoutId id)
{
	disable_timeout(id, false);

	/* It may have struck just as the function returned. */
	if (cancels > 0)
		QueryCancelPending = false;
}

/* Has a call timed out since the last time of asking?  That tells its cancel from a user's. */
bool
deadline_expired(void)
{
	bool expired = cancels > 0;

	cancels = 0;
	return expired;
}

/* Calls the function with a timeout, which is 0 for none. */
void
deadline_run(int64 timeout, AttemptFunction function, void *arg)
{
	static TimeoutId id = MAX_TIMEOUTS;
	MemoryContext context = CurrentMemoryContext;

	if (id == MAX_TIMEOUTS)
		id = RegisterTimeout(USER_TIMEOUT, handle_timeout);
	cancels = 0;
	if (timeout > 0)
		enable_timeout_every(id, GetCurrentTimestamp() + timeout, REPEAT_MSECS);

	PG_TRY();
	{
		function(arg);
	}
	PG_CATCH();
	{
		ErrorData *error;

		disarm(id);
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
	disarm(id);
	cancels = 0;
}
