/*
 * failure.c
 *		Whose fault an error is, and when to try again.
 */
#include "postgres.h"

#include "common/pg_prng.h"

#include "agent/failure.h"
#include "agent/tracker.h"
#include "base/attempt.h"
#include "base/clock.h"
#include "store/reader.h"

#define FIRST_DELAY MSECS(100)
#define LONGEST_DELAY SECS(10)

/* A handler that crashes takes the whole server with it. */
#define FIRST_EXIT_DELAY SECS(1)
#define LONGEST_EXIT_DELAY SECS(300)

static bool
in_classes(const char *sqlstate, const char *classes)
{
	for (; *classes != '\0'; classes += classes[2] == ' ' ? 3 : 2)
	{
		if (strncmp(sqlstate, classes, 2) == 0)
			return true;
	}
	return false;
}

/*
 * For an error of user code.  What is left over is the event's fault: data
 * exceptions, violated constraints, and whatever a handler raises itself.
 */
FailureKind
failure_classify(const ErrorData *error)
{
	const char *sqlstate = unpack_sql_state(error->sqlerrcode);

	if (in_classes(sqlstate, "08 40 53 57 58 72") ||
		error->sqlerrcode == ERRCODE_LOCK_NOT_AVAILABLE ||
		error->sqlerrcode == ERRCODE_OBJECT_IN_USE)
		return FAILURE_TRANSIENT;
	if (in_classes(sqlstate,
				   "03 0A 0B 0F 0L 0P 0Z 24 25 26 28 2B 2D 2F 34 39 3B 3D 3F 42 55 F0 HV XX"))
		return FAILURE_SETUP;
	return FAILURE_EVENT;
}

/*
 * Is an error that failure_classify() puts down to an event that of a table
 * which has no place for it?  The server gives a missing partition the code of
 * a failed CHECK.
 */
bool
failure_is_of_table(const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_SEQUENCE_GENERATOR_LIMIT_EXCEEDED ||
		   (error->sqlerrcode == ERRCODE_CHECK_VIOLATION && error->funcname != NULL &&
			strcmp(error->funcname, "ExecFindPartition") == 0);
}

Failure
failure_from_error(const ErrorData *error, FailureKind kind, int64 seq_id)
{
	return (Failure){.kind = kind,
					 .sqlstate = pstrdup(unpack_sql_state(error->sqlerrcode)),
					 .message = attempt_error_text(error),
					 .context = attempt_error_context(error),
					 .seq_id = seq_id};
}

/* For an error that ended a batch.  One of an event's own would have been caught. */
Failure
failure_of_batch(const ErrorData *error, int64 seq_id)
{
	FailureKind kind = failure_classify(error);

	if (error->sqlerrcode == ERRCODE_T_R_SERIALIZATION_FAILURE && error->table_name != NULL &&
		strcmp(error->table_name, PROGRESSION_TABLE) == 0)
		kind = FAILURE_CONFLICT;
	else if (kind == FAILURE_EVENT)
		kind = error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION ? FAILURE_TRANSIENT : FAILURE_SETUP;
	return failure_from_error(error, kind, seq_id);
}

Failure
failure_of_exit(int64 seq_id)
{
	return (Failure){.kind = FAILURE_EXIT,
					 .sqlstate = "57P01",
					 .message = "the worker exited during a batch",
					 .seq_id = seq_id};
}

/* Jitter keeps the shards that met one outage from retrying in step. */
static int64
backoff(FailureKind kind, int attempts)
{
	int64 delay = (kind == FAILURE_EXIT ? FIRST_EXIT_DELAY : FIRST_DELAY) << Min(attempts - 1, 20);

	delay = Min(delay, kind == FAILURE_EXIT ? LONGEST_EXIT_DELAY : LONGEST_DELAY);
	return delay - (int64) pg_prng_uint64_range(&pg_global_prng_state, 0, delay / 4);
}

static void
log_change(const Shard *shard, const Failure *failure)
{
	ereport(
		LOG,
		errmsg("projection_daemon: shard \"%s\" is paused: %s (SQLSTATE %s)", shard->identity,
			   failure->message, failure->sqlstate),
		failure->context != NULL ? (errcontext("%s", failure->context)) : 0,
		errcontext("shard \"%s\" of store \"%s\"%s", shard->identity, shard->lane->store->name,
				   failure->seq_id != 0 ? psprintf(", event " INT64_FORMAT, failure->seq_id) : ""),
		errhidestmt(true));
}

/* Pauses the shard in memory, for the tracker to publish. */
void
failure_note(Shard *shard, const Failure *failure)
{
	const Failure *previous = &shard->failure;
	TimestampTz now = GetCurrentTimestamp();

	if (previous->kind != failure->kind || strcmp(previous->sqlstate, failure->sqlstate) != 0 ||
		(failure->kind == FAILURE_EVENT && previous->seq_id != failure->seq_id))
		log_change(shard, failure);

	shard->failure = *failure;
	shard->attempts = Min(shard->attempts, PG_INT32_MAX - 1) + 1;
	shard->errors_total++;
	shard->next_retry_at = now + backoff(failure->kind, shard->attempts);
	if (failure->kind == FAILURE_CONFLICT)
		shard->conflict_at = now;
}

void
failure_note_recovery(Shard *shard)
{
	if (shard->failure.kind != FAILURE_NONE)
		ereport(
			LOG, errmsg("projection_daemon: shard \"%s\" is running again", shard->identity),
			errcontext("shard \"%s\" of store \"%s\"", shard->identity, shard->lane->store->name),
			errhidestmt(true));
	shard_clear_failure(shard);
}

static void
describe_event(void *arg)
{
	Shard *shard = arg;
	Event *event = reader_fetch(shard->lane, shard->failure.seq_id,
								FIELD(EVENT_TYPE) | FIELD(EVENT_TENANT_ID));

	if (event != NULL)
	{
		shard->failure.event_type = event_text(event, EVENT_TYPE);
		shard->failure.tenant = event_text(event, EVENT_TENANT_ID);
	}
}

/* A shard that fails in its first batch needs its row all the more. */
static void
publish_failure(void *arg)
{
	Shard *shard = arg;
	Progress row = progression_read(shard->lane->store, shard->identity);

	if (row.exists)
		tracker_publish_shard(shard, TRACK_FAILURE, shard->last_position);
	else
	{
		shard->progress = row;
		tracker_publish_shard(shard,
							  shard_is_stopped(shard) || shard->last_position > 0 ? TRACK_OWN_ROW
																				  : TRACK_PROGRESS,
							  0);
	}
}

/*
 * Records what ended an earlier transaction's batch, under the shard's lock,
 * and returns when to try again.  The store's tables may be the very problem.
 */
TimestampTz
failure_record(Projection *projection, Lane *lane, const Failure *failure)
{
	Shard *shard = shard_read_own(projection, lane);

	failure_note(shard, failure);
	if (failure->seq_id != 0)
		(void) attempt_run(describe_event, shard);
	if (attempt_run(publish_failure, shard) != NULL)
		tracker_publish_shard(shard, TRACK_OWN_ROW, shard->last_position);
	return shard->next_retry_at;
}
