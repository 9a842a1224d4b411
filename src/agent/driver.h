/*
 * driver.h
 *		Takes one step of a shard or a rebuild, and records its failure; for a worker or for catch_up().
 */
#ifndef PD_DRIVER_H
#define PD_DRIVER_H

#include "agent/batch.h"
#include "base/attempt.h"

typedef struct Driver
{
	/* Calls a function in a transaction of its own.  Returns NULL, or the error after the rollback. */
	ErrorData *(*transact)(AttemptFunction function, void *arg);
	/* Has the shards looked at when the transaction ends.  Only a rebuild calls it. */
	void (*wake)(const Projection *projection, List *lanes);
	BatchOptions options;
	uint64 projection_id;	  /* for a rebuild, 0 stands for any */
	uint64 lane_id;			  /* likewise */
	volatile uint64 *running; /* in a group, gets the id of the projection at work, or 0 */

	Sharing sharing; /* the batch may change it */

	/*
	 * If set beforehand, no step is taken and this failure is recorded.  Afterwards it is
	 * what the shard has paused on.
	 */
	Failure failure;

	/* Results, in the caller's memory context.  A shard that is gone is done. */
	BatchOutcome outcome;
	bool locked_out; /* someone else has claimed the shard */
	bool moved;
	bool held_back;
	int64 reached; /* by the cursor that is behind */
	double rate;
	TimestampTz retry_at;
	List *followers;		 /* pointers to the ids of the projections that run after it */
	ErrorData *error;		 /* that ended the step */
	ErrorData *record_error; /* that kept the failure from being recorded */
} Driver;

/* What is driven.  Each function gets the driver, and runs in a transaction of its own. */
typedef struct DriverRoutine
{
	AttemptFunction step;
	AttemptFunction record_failure;
} DriverRoutine;

extern const DriverRoutine driver_for_batch;

extern void driver_run(Driver *driver, const DriverRoutine *routine);
extern void driver_run_together(Driver *drivers, int count);
extern Lane *driver_find_shard(uint64 projection_id, uint64 lane_id, Projection **projection);

#endif
