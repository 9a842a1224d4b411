/*
 * attempt.c
 *		Running a function in a subtransaction.
 */
#include "postgres.h"

#include "access/xact.h"
#include "mb/pg_wchar.h"
#include "utils/resowner.h"

#include "base/attempt.h"

/* An error can quote a whole payload. */
#define MAX_STORED_TEXT_BYTES 4000

static ErrorData *
attempt(AttemptFunction function, void *arg, const bool *keep)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	ErrorData *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		function(arg);
		if (*keep)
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

static ErrorData *
pass_cancel(ErrorData *error)
{
	if (error != NULL && error->sqlerrcode == ERRCODE_QUERY_CANCELED)
		ReThrowError(error);
	return error;
}

/*
 * Calls a function in a subtransaction, in the caller's memory context.  Returns
 * NULL if it succeeded, and otherwise its error, with its effects undone.  A
 * cancel is raised again instead, so that no caller can swallow it.
 */
ErrorData *
attempt_run(AttemptFunction function, void *arg)
{
	return pass_cancel(attempt(function, arg, &(bool){true}));
}

/* Like attempt_run(), for a caller that must tell a batch's timeout from a user's cancel. */
ErrorData *
attempt_catching_cancel(AttemptFunction function, void *arg)
{
	return attempt(function, arg, &(bool){true});
}

/* Like attempt_run(), but the effects are undone after success too. */
ErrorData *
attempt_and_roll_back(AttemptFunction function, void *arg)
{
	return pass_cancel(attempt(function, arg, &(bool){false}));
}

/* Calls a function in a subtransaction, which is undone unless *keep is set by then.  An error is raised again. */
void
attempt_keep_if(AttemptFunction function, void *arg, const bool *keep)
{
	ErrorData *error = attempt(function, arg, keep);

	if (error != NULL)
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

/* The same, followed by the context in parentheses. */
char *
attempt_error_with_context(const ErrorData *error)
{
	char *text = attempt_error_text(error);

	return error->context != NULL ? psprintf("%s (%s)", text, clip(error->context)) : text;
}

char *
attempt_error_context(const ErrorData *error)
{
	return error->context != NULL ? clip(error->context) : NULL;
}
