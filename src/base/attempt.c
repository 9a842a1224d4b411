/*
 * attempt.c
 *		Running a function in a subtransaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "utils/resowner.h"

#include "base/attempt.h"
#include "base/json.h"

/* An error can quote a whole payload. */
#define MAX_STORED_TEXT_BYTES 4000

static ErrorData *
attempt(AttemptFunction function, void *arg, bool keep)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		function(arg);
		if (keep)
			ReleaseCurrentSubTransaction();
		else
			RollbackAndReleaseCurrentSubTransaction();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();

	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;
	return error;
}

/*
 * Returns NULL if the function succeeded, and otherwise its error, with its
 * effects undone.  The function runs in the caller's memory context.  The
 * caller must rethrow what it cannot handle, a cancel above all.
 */
ErrorData *
attempt_run(AttemptFunction function, void *arg)
{
	return attempt(function, arg, true);
}

/* The same, but the effects are undone after success too. */
ErrorData *
attempt_and_roll_back(AttemptFunction function, void *arg)
{
	return attempt(function, arg, false);
}

/* For a caller that reports every other error.  The error may be NULL. */
void
attempt_rethrow_cancel(ErrorData *error)
{
	if (error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
}

static char *
clip(const char *text)
{
	return pnstrdup(text, pg_mbcliplen(text, (int) strlen(text), MAX_STORED_TEXT_BYTES));
}

/* An error's message and detail, at a length that is fit to be stored. */
char *
attempt_error_text(const ErrorData *error)
{
	const char *message = error->message != NULL ? error->message : "unknown error";

	return clip(error->detail != NULL ? psprintf("%s: %s", message, error->detail) : message);
}

char *
attempt_error_context(const ErrorData *error)
{
	return error->context != NULL ? clip(error->context) : NULL;
}
