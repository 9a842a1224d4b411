/*
 * schedule.h
 *		Which tasks a worker gets next, and what becomes of them afterwards.
 */
#ifndef PD_SCHEDULE_H
#define PD_SCHEDULE_H

#include "daemon/queue.h"

/* The most shards that share a transaction.  Each takes two entries in the lock table. */
#define MAX_JOBS 32

/* A worker's private copy of a task that it runs, and what is to become of the task afterwards. */
typedef struct Job
{
	TaskKey key;
	uint8 flags;
	int64 exit_seq_id;
	int64 surveyed;
	bool from_backlog;
	bool behind;

	/* As in Task, and written back. */
	Sharing sharing;
	int64 position;
	TimestampTz lazy_since;
	TimestampTz busy_until;

	/* Set by the job.  With none of the first three, the task ends until it is woken again. */
	bool at_once;	   /* run again, as urgently as before */
	bool again;		   /* run again, at the end of the backlog */
	TimestampTz due;   /* run again at this time */
	bool firm;		   /* only WAKE_FORCE may cut that wait short */
	uint8 again_flags; /* the WAKE_* flags for that run */
} Job;

extern int schedule_take(WorkerSlot *slot, Job *jobs, TimestampTz *sleep_until);
extern void schedule_finish(WorkerSlot *slot, const Job *jobs, int count, const Wakes *followers);
extern void schedule_note_role(WorkerSlot *slot, Oid role, bool granted);
extern bool schedule_should_yield(const WorkerSlot *slot, int64 elapsed);

/* This needs the lock. */
extern void schedule_abandon(WorkerSlot *slot);

#endif
