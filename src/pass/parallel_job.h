/*
 * parallel_job.h
 *		The job of a parallel attempt as bytes, from which a worker sets up the same fold and selection.
 */
#ifndef PD_PARALLEL_JOB_H
#define PD_PARALLEL_JOB_H

#include "pass/exchange.h"

/* What a worker needs before it has opened the fold. */
typedef struct JobSubject
{
	uint64 projection_id;
	uint64 lane_id;
	uint64 fingerprint;
	int64 storage_id; /* see RowStorage; 0 for the target */
} JobSubject;

extern StringInfo parallel_job_describe(const ParallelJob *job);
extern JobSubject parallel_job_subject(const char *description);
extern ParallelJob parallel_job_restore(const char *description, Applier *applier);

#endif
