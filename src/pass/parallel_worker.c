/*
 * parallel_worker.c
 *		A worker's share in another process's parallel attempt.
 *
 * It opens the same fold, as the projection's owner, and reads the events under the
 * leader's snapshot.  Its transaction is read-only and is rolled back, so all that
 * it leaves is files for the leader.
 */
#include "postgres.h"

#include "access/xact.h"
#include "storage/procarray.h"
#include "utils/backend_status.h"
#include "utils/snapmgr.h"

#include "base/clock.h"
#include "base/names.h"
#include "catalog/cache.h"
#include "fold/buckets.h"
#include "fold/fold.h"
#include "fold/storage.h"
#include "pass/deadline.h"
#include "pass/parallel.h"
#include "pass/parallel_job.h"
#include "pass/parallel_worker.h"
#include "pass/user_code.h"

#define CHECK_INTERVAL MSECS(5)

typedef struct Worker
{
	Participant base;
	RowStorage storage;
	ParallelCall *call;
	JobSubject subject;
	Projection projection; /* a copy */
	Lane *lane;
	TimestampTz checked_at;
} Worker;

/* Kept here, since an exit or an error has to return it when the Worker is gone. */
static Part *part_in_hand = NULL;

static void
return_part(dsm_segment *segment, Datum parts)
{
	if (part_in_hand != NULL)
		parts_return((Parts *) DatumGetPointer(parts), part_in_hand);
	part_in_hand = NULL;
}

static Worker *
worker_of(const RowSet *set)
{
	return (Worker *) ((char *) set->storage - offsetof(Worker, storage));
}

static void
load_rows(RowSet *set)
{
	const Worker *worker = worker_of(set);

	if (worker->subject.storage_id != 0)
		worker->call->load(set, worker->subject.storage_id);
	else
		storage_load_unlocked(set);
}

static void
export_rows(RowSet *set)
{
	const Participant *self = &worker_of(set)->base;

	buckets_export_rows((const Fold *) self->job.applier, self->spool);
}

/* The Participant's callback. */
static bool
may_go_on(Participant *self)
{
	Worker *worker = (Worker *) self;
	TimestampTz now = GetCurrentTimestamp();

	if (now - worker->checked_at < CHECK_INTERVAL)
		return true;
	worker->checked_at = now;
	deadline_renew(worker->projection.timeout, worker->projection.timeout);
	if (parts_get_phase(self->parts) == ATTEMPT_OVER)
		return false;
	worker->call->yielded = worker->call->should_yield(PARALLEL_AGE);
	return !worker->call->yielded;
}

/* Takes parts until there are none left, or other work should come first. */
static void
do_parts(Worker *worker)
{
	Participant *self = &worker->base;
	TimestampTz started = worker->checked_at = GetCurrentTimestamp();
	bool goes_on = true;

	while (goes_on && may_go_on(self))
	{
		AttemptPhase phase = parts_get_phase(self->parts);

		if ((part_in_hand = parts_take_range(self->parts, self->role)) != NULL)
			goes_on = exchange_read_range(self, part_in_hand);
		else if ((part_in_hand = parts_take_bucket(self->parts, self->role)) != NULL)
			goes_on = exchange_fold_bucket(self, part_in_hand);
		else if (phase == ATTEMPT_READING)
			parts_await_change(self->parts);
		else
			return;
		if (goes_on && worker->call->should_yield(GetCurrentTimestamp() - started))
		{
			worker->call->yielded = true;
			return;
		}
	}
}

/* Keeps vacuum from what the leader's snapshot sees.  False if the leader no longer does so itself. */
static bool
adopt_snapshot(const Participant *self)
{
	TransactionId xmin = self->job.snapshot->xmin;

	return TransactionIdPrecedesOrEquals(TransactionXmin, xmin) ||
		   ProcArrayInstallRestoredXmin(xmin, self->parts->leader);
}

static void
open_and_work(void *arg)
{
	Worker *worker = arg;
	Participant *self = &worker->base;
	Applier *applier = user_code_open(&worker->projection, worker->lane);
	Fold *fold = (Fold *) applier;

	fold_detach(applier, &worker->storage);

	/* A function that the rules call may have been replaced by one of another kind. */
	if (buckets_are_possible(applier) && buckets_fingerprint(fold) == worker->subject.fingerprint)
	{
		self->job = parallel_job_restore(self->parts->description, applier);
		self->job.snapshot = RegisterSnapshot(self->job.snapshot);
		if (adopt_snapshot(self))
		{
			exchange_begin(self);
			do_parts(worker);
			exchange_end(self);
		}
		UnregisterSnapshot(self->job.snapshot);
	}
	user_code_close(applier);
	MemoryContextDelete(fold->program->context);
}

static void
work(void *arg)
{
	Worker *worker = arg;
	const Projection *projection =
		cache_find_projection(cache_get(), worker->subject.projection_id);

	if (projection == NULL || !projection_is_fold(projection) ||
		!store_is_runnable(projection->store))
		return;
	worker->lane = lane_find_id(projection->store, worker->subject.lane_id);
	if (worker->lane == NULL || worker->lane->problem != NULL)
		return;

	/* As a definition that is not stored, it shares its program with no batch. */
	worker->projection = *projection;
	worker->projection.generation = 0;
	pgstat_report_activity(STATE_RUNNING,
						   psprintf("parallel part of shard %s of store %s",
									names_with_tenant(projection->identity, worker->lane->tenant),
									projection->store->name));
	XactReadOnly = true;
	deadline_run(projection->timeout, open_and_work, worker);
}

/* Takes part in the attempt of a ParallelCall, if that is still going on.  It needs a transaction of its own. */
void
parallel_worker_join(void *call)
{
	Worker worker = {
		.base = {.role = PART_AT_WORKER, .may_go_on = may_go_on},
		.storage = {.load = load_rows, .write = export_rows, .is_empty = true, .is_final = true},
		.call = call};
	dsm_segment *segment = dsm_attach(worker.call->attempt);
	Parts *parts = segment != NULL ? dsm_segment_address(segment) : NULL;
	ErrorData *error = NULL;

	if (parts == NULL)
		return;

	/* The handle may have been given to another segment since the call. */
	if (dsm_segment_map_length(segment) >= sizeof(Parts) && parts->magic == PARTS_MAGIC &&
		parts_get_phase(parts) != ATTEMPT_OVER)
	{
		SharedFileSetAttach(&parts->files, segment);
		on_dsm_detach(segment, return_part, PointerGetDatum(parts));
		worker.base.parts = parts;
		worker.subject = parallel_job_subject(parts->description);
		error = attempt_and_roll_back(work, &worker);
	}
	dsm_detach(segment);
	if (error != NULL)
		ReThrowError(error);
}
