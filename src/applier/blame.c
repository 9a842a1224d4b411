/*
 * blame.c
 *		Whose fault an error is, and when to try again.
 */
#include "postgres.h"

#include "common/pg_prng.h"

#include "applier/blame.h"
#include "base/attempt.h"
#include "base/clock.h"
#include "store/reader.h"

#define FIRST_DELAY MSECS(100)
#define LONGEST_DELAY SECS(10)

/* A handler that crashes takes the whole server with it. */
#define FIRST_EXIT_DELAY SECS(1)
#define LONGEST_EXIT_DELAY SECS(300)

/*
 * Decides from its SQLSTATE whether an error of user code is transient, a fault of the
 * setup, or the event's fault.  The last is whatever is left: data exceptions, violated
 * constraints, and what a handler raises itself.
 */
FailureKind
blame_classify(const ErrorData *error)
{
	const char *sqlstate = unpack_sql_state(error->sqlerrcode);
	const char class[] = {sqlstate[0], sqlstate[1], '\0'};

	if (strstr("08 40 53 57 58 72", class) != NULL ||
		error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
		error->sqlerrcode == ERRCODE_OBJECT_IN_USE)
		return FAILURE_TRANSIENT;
	if (strstr("03 0A 0B 0F 0L 0P 0Z 24 25 26 28 2B 2D 2F 34 39 3B 3D 3F 42 55 F0 HV XX", class) !=
		NULL)
		return FAILURE_SETUP;
	return FAILURE_EVENT;
}

/*
 * Is an error that blame_classify() puts down to the event really the table's fault: an
 * exhausted sequence or a missing partition?  The server gives the latter the code of a
 * failed CHECK, but names no constraint.
 */
bool
blame_is_table(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_SEQUENCE_GENERATOR_LIMIT_EXCEEDED ||
		   (error->sqlerrcode == ERRCODE_CHECK_VIOLATION && error->table_name != NULL &&
			error->constraint_name == NULL);
}

/* Calls user code in a subtransaction.  False after an error that is an event's fault; any other is raised. */
bool
blame_attempt(AttemptFunction function, void *arg)
{
	ErrorData *error = attempt_run(function, arg);

	if (error != NULL && blame_classify(error) != FAILURE_EVENT)
		ReThrowError(error);
	return error == NULL;
}

/* Calls a function in a subtransaction that is rolled back.  Only an error that may not recur is raised. */
void
blame_look(AttemptFunction function, void *arg)
{
	ErrorData *error = attempt_and_roll_back(function, arg);

	if (error != NULL && blame_classify(error) == FAILURE_TRANSIENT)
		ReThrowError(error);
}

/* Makes a Failure of an error. */
Failure
blame_describe(const ErrorData *error, FailureKind kind, int64 seq_id)
{
	return (Failure){.kind = kind,
					 .sqlstate = pstrdup(unpack_sql_state(error->sqlerrcode)),
					 .message = attempt_error_text(error),
					 .context = attempt_error_context(error),
					 .seq_id = seq_id};
}

/* Adds the type and the tenant of the event that a failure is put down to, if it is still there. */
void
blame_name_event(Failure *failure, const Lane *lane)
{
	Event *event = reader_fetch(lane, failure->seq_id, FIELD(EVENT_TYPE) | FIELD(EVENT_TENANT_ID));

	failure->event_type = event != NULL ? event_text(event, EVENT_TYPE) : NULL;
	failure->tenant = event != NULL ? event_text(event, EVENT_TENANT_ID) : lane->tenant;
}

/*
 * Makes a Failure of an error that ended a whole batch.  It is never FAILURE_EVENT, since
 * the pass would have caught an event's own error.
 */
Failure
blame_batch(const ErrorData *error, int64 seq_id)
{
	FailureKind kind = blame_classify(error);

	if (error->constraint_name != NULL && strcmp(error->constraint_name, POSITION_CONFLICT) == 0)
		kind = FAILURE_CONFLICT;
	else if (kind == FAILURE_EVENT)
		kind = error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION ? FAILURE_TRANSIENT : FAILURE_SETUP;
	return blame_describe(error, kind, seq_id);
}

/* The Failure for a worker that exited in the middle of a batch. */
Failure
blame_exit(int64 seq_id)
{
	return (Failure){.kind = FAILURE_EXIT,
					 .sqlstate = "57P01",
					 .message = "the worker exited during a batch",
					 .seq_id = seq_id};
}

/*
 * How long to wait before the next attempt, in microseconds.  The delay doubles up to a
 * limit, and jitter keeps the shards that met one outage from retrying in step.
 */
int64
blame_backoff(FailureKind kind, int attempts)
{
	int64 delay = (kind == FAILURE_EXIT ? FIRST_EXIT_DELAY : FIRST_DELAY) << Min(attempts - 1, 20);

	delay = Min(delay, kind == FAILURE_EXIT ? LONGEST_EXIT_DELAY : LONGEST_DELAY);
	return delay - (int64) pg_prng_uint64_range(&pg_global_prng_state, 0, delay / 4);
}
