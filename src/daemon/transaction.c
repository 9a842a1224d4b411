/*
 * transaction.c
 *		A worker's transactions.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "base/clock.h"
#include "base/names.h"
#include "base/role.h"
#include "daemon/transaction.h"

#define LOG_SILENCE SECS(60)

/*
 * Calls the function in a transaction of its own.  Returns NULL after the
 * commit, or the error after the abort.  The function runs in the caller's
 * memory context, so that it can leave results there.
 */
ErrorData *
transaction_run(AttemptFunction function, void *arg)
{
	MemoryContext context = CurrentMemoryContext;
	ErrorData *volatile error = NULL;

	Assert(!IsTransactionState());
	PG_TRY();
	{
		SetCurrentStatementStartTimestamp();
		StartTransactionCommand();
		MemoryContextSwitchTo(context);
		PushActiveSnapshot(GetTransactionSnapshot());
		role_make_constraints_immediate();
		function(arg);
		PopActiveSnapshot();
		CommitTransactionCommand();
	}
	PG_CATCH();
	{
		HOLD_INTERRUPTS();
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		AbortOutOfAnyTransaction();
		RESUME_INTERRUPTS();
	}
	PG_END_TRY();

	MemoryContextSwitchTo(context);
	return error;
}

/*
 * Logs an error that no shard's state can show.  "doing" completes the words "could not".
 *
 * Such an error recurs with each retry, so one text is logged at most once a minute.  A
 * lock timeout or a cancel is how a worker gives way to others, and is not logged.
 */
void
transaction_log_error(const ErrorData *error, const char *doing)
{
	static TimestampTz logged_at[64];
	char *text = attempt_error_text(error);
	TimestampTz *last = &logged_at[names_hash(text, 0) % lengthof(logged_at)];
	TimestampTz now = GetCurrentTimestamp();

	if (error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
		error->sqlerrcode == ERRCODE_QUERY_CANCELED || now - *last < LOG_SILENCE)
		return;
	*last = now;
	ereport(LOG, errcode(error->sqlerrcode),
			errmsg("projection_daemon could not %s: %s", doing, text));
}
