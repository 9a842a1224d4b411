/*
 * queue.h
 *		The fair scheduler: each database's tasks, and who gets them next.
 */
#ifndef PD_QUEUE_H
#define PD_QUEUE_H

#include "catalog/projection.h"
#include "daemon/shared.h"
#include "store/lane.h"

typedef struct Wake
{
	TaskKey key;
	uint8 flags;
} Wake;

/* Wake-ups that are collected during a transaction, and made after it.  Zeroed, it is empty. */
typedef struct Wakes
{
	Wake *items;
	int count;
	int capacity;
} Wakes;

/* A task as a worker has it, and what is to become of it. */
typedef struct Job
{
	TaskKey key;
	uint8 flags;
	int64 exit_seq_id;
	bool from_backlog;

	bool again;		 /* at once, behind the other backlogs */
	TimestampTz due; /* or then; neither: only when it is woken */
	bool firm;
	uint8 again_flags;
} Job;

extern TaskKey queue_upkeep_key(Oid database);
extern TaskKey queue_mark_key(Oid relid);
extern TaskKey queue_shard_key(const Projection *projection, const Lane *lane);

extern void queue_collect(Wakes *wakes, TaskKey key, uint8 flags);
extern void queue_wake(TaskKey key, uint8 flags);
extern void queue_wake_all(const Wakes *wakes);
extern void queue_hasten_marks(void);
extern void queue_hasten_upkeep(void);

/* For a worker. */
extern bool queue_take(WorkerSlot *slot, Job *job, TimestampTz *sleep_until);
extern void queue_finish(WorkerSlot *slot, const Job *job, const Wakes *followers);
extern bool queue_should_yield(const WorkerSlot *slot, int64 elapsed);

/* These need the lock. */
extern Task *queue_wake_locked(Database *database, const TaskKey *key, uint8 flags);
extern void queue_abandon(WorkerSlot *slot);
extern TimestampTz queue_promote_due(Database *database, TimestampTz now);
extern bool queue_has_ready(const Database *database);
extern bool queue_wants_help(const Database *database, TimestampTz now);
extern void queue_notify(Database *database);

#endif
