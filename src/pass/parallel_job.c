/*
 * parallel_job.c
 *		The job of a parallel attempt as bytes, from which a worker sets up the same fold and selection.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "fold/buckets.h"
#include "pass/parallel_job.h"

/* The beginning of a description.  Its pointers mean nothing to a worker; what they point to follows. */
typedef struct Fixed
{
	JobSubject subject;
	ParallelJob job;
	int64 replay_until;
	bool skips_archived;
} Fixed;

/* Adds a piece after its length. */
static void
put(StringInfo description, const void *piece, Size size)
{
	appendBinaryStringInfo(description, (const char *) &size, sizeof(size));
	appendBinaryStringInfo(description, piece, (int) size);
}

/* Copies out the next piece, and moves on. */
static void *
get(const char **next, Size *size)
{
	void *piece;

	memcpy(size, *next, sizeof(Size));
	piece = memcpy(palloc(*size), *next + sizeof(Size), *size);
	*next += sizeof(Size) + *size;
	return piece;
}

/* Adds a list of strings or, given their size, of structs.  An empty piece ends it. */
static void
put_list(StringInfo description, List *list, Size size)
{
	foreach_ptr(char, item, list)
		put(description, item, size > 0 ? size : strlen(item) + 1);
	put(description, "", 0);
}

static List *
get_list(const char **next)
{
	List *list = NIL;
	Size size;

	for (void *item = get(next, &size); size > 0; item = get(next, &size))
		list = lappend(list, item);
	return list;
}

StringInfo
parallel_job_describe(const ParallelJob *job)
{
	const Fold *fold = (const Fold *) job->applier;
	Fixed fixed = {{fold->base.projection->id, fold->base.lane->id, buckets_fingerprint(fold),
					fold->storage != NULL ? fold->storage->id : 0},
				   *job,
				   fold->base.replay_until,
				   fold->skips_archived};
	Size snapshot_size = EstimateSnapshotSpace(job->snapshot);
	char *snapshot = palloc(snapshot_size);
	StringInfo description = makeStringInfo();

	SerializeSnapshot(job->snapshot, snapshot);
	put(description, &fixed, sizeof(fixed));
	put(description, snapshot, snapshot_size);
	put_list(description, job->selection.tenants, 0);
	put_list(description, job->selection.excluded, sizeof(SeqRange));
	put_list(description, fold->base.unseen, sizeof(SeqRange));
	put_list(description, holds_export(job->holds), sizeof(Hold));
	return description;
}

JobSubject
parallel_job_subject(const char *description)
{
	Size size;

	return ((Fixed *) get(&description, &size))->subject;
}

/* The job for a worker's own fold, which has the subject's fingerprint.  Its snapshot is not registered. */
ParallelJob
parallel_job_restore(const char *description, Applier *applier)
{
	Size size;
	const Fixed *fixed = get(&description, &size);
	ParallelJob job = fixed->job;

	job.applier = applier;
	job.snapshot = RestoreSnapshot(get(&description, &size));
	job.selection.classify = applier->selection.classify;
	job.selection.classify_arg = applier->selection.classify_arg;
	job.selection.stream_type = applier->selection.stream_type;
	job.selection.tenants = get_list(&description);
	job.selection.excluded = get_list(&description);
	applier->unseen = get_list(&description);
	job.holds = holds_import(get_list(&description));
	applier->replay_until = fixed->replay_until;
	((Fold *) applier)->skips_archived = fixed->skips_archived;
	return job;
}
