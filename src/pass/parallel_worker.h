/*
 * parallel_worker.h
 *		A worker's share in another process's parallel attempt.
 */
#ifndef PD_PARALLEL_WORKER_H
#define PD_PARALLEL_WORKER_H

#include "storage/dsm.h"

#include "fold/rows.h"

typedef struct ParallelCall
{
	dsm_handle attempt;

	/* Given how long the worker has been at it, says whether other work should come first. */
	bool (*should_yield)(int64 elapsed);
	/* Loads rows as the RowStorage with this id would. */
	void (*load)(RowSet *set, int64 storage_id);

	bool yielded; /* the result: there may be parts left */
} ParallelCall;

extern void parallel_worker_join(void *call);

#endif
