/*
 * rebuilder.h
 *		Finds the next thing to do for a database's rebuilds, for a worker or for catch_up().
 */
#ifndef PD_REBUILDER_H
#define PD_REBUILDER_H

#include "base/attempt.h"
#include "recompute/work.h"

typedef struct Rebuilder
{
	/* Calls a function in a transaction of its own.  Returns NULL, or the error after the rollback. */
	ErrorData *(*transact)(AttemptFunction function, void *arg);

	/* Has the shards looked at when the transaction ends. */
	void (*wake)(const Projection *projection, List *lanes);
	WorkOptions options;
	uint64 projection_id; /* 0 for any */
	const char *tenant;	  /* NULL for any */
	bool takes_fills;
	bool takes_online;
	int64 exited_on;		 /* the rebuild that a worker was at when it exited, or 0 */
	volatile int64 *current; /* gets the id of the rebuild in hand */

	/* Results. */
	bool pending;			 /* some rebuild is running */
	bool worked;			 /* call again at once */
	bool gave_way;			 /* to someone's lock, and should not be back soon */
	ErrorData *error;		 /* that ended a rebuild */
	ErrorData *record_error; /* that could not be put down to any */
} Rebuilder;

extern void rebuilder_run(Rebuilder *rebuilder);
extern bool rebuilder_offer_fill(const Shard *shard, const Mark *mark);

#endif
