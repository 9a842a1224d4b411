/*
 * shared.h
 *		The daemon's shared memory: databases, tasks and worker slots.
 *
 * None of it is needed for correctness, which rests on the shard locks and the
 * tables.  It only says what is worth looking at, and who is looking.
 */
#ifndef PD_SHARED_H
#define PD_SHARED_H

#include "datatype/timestamp.h"
#include "lib/ilist.h"
#include "storage/latch.h"
#include "storage/lock.h"
#include "storage/lwlock.h"
#include "utils/hsearch.h"

#include "agent/batch.h"

#define MAX_DATABASES 8192

/* Only shards and marks with work take an entry.  Beyond this, sweeps find the rest. */
#define MAX_TASKS 65536

/* So many projections are remembered to keep session state. */
#define MAX_AFFINITIES 256

typedef enum TaskKind
{
	TASK_UPKEEP,   /* a database's periodic work */
	TASK_MARK,	   /* refreshes the marks of the lanes on one table */
	TASK_SHARD,	   /* runs a shard's next batch */
	TASK_PARALLEL, /* joins a parallel attempt; see parallel_task.c for its key */
	TASK_REBUILD   /* takes the next step of any of a database's rebuilds */
} TaskKind;

/* Identifies a task.  The fields that its kind does not use are zero. */
typedef struct TaskKey
{
	TaskKind kind;
	Oid database;
	Oid relid;		   /* TASK_MARK, TASK_SHARD: the lane's table */
	int32 unused;	   /* in place of padding */
	uint64 projection; /* TASK_SHARD: the projection's id */
	uint64 lane;	   /* TASK_SHARD: the lane's id */
} TaskKey;

StaticAssertDecl(sizeof(TaskKey) ==
					 sizeof(TaskKind) + 2 * sizeof(Oid) + sizeof(int32) + 2 * sizeof(uint64),
				 "TaskKey is hashed and compared as bytes, so it must have no padding");

/* Why a task was woken. */
#define WAKE_WRITTEN 0x01 /* a mark's events may have changed; upkeep should sweep */
#define WAKE_SHARDS 0x02  /* look at all of the mark's shards, whatever the events */
#define WAKE_FORCE 0x04	  /* even if it is waiting out a delay */
#define WAKE_BULK 0x08	  /* live work comes first */
#define WAKE_EXITED 0x10  /* its worker ended while running it */

/* Which list a task is on: one of its database's three, or a worker's. */
typedef enum TaskState
{
	TASK_LIVE,
	TASK_BACKLOG,
	TASK_WAITING,
	TASK_RUNNING
} TaskState;

/* A piece of work for a worker.  It exists only while it is ready, waiting or running. */
typedef struct Task
{
	TaskKey key;
	dlist_node link;
	TaskState state;
	uint8 flags;				/* WAKE_*, since it was last taken */
	bool woken;					/* since it was last taken */
	bool behind;				/* a shard with a backlog, which a commit does not make live */
	bool firm;					/* only WAKE_FORCE cuts its wait short */
	Sharing sharing;			/* whether a shard may join a group */
	int64 position;				/* of a shard with a backlog, so that others near it can join */
	TimestampTz lazy_since;		/* a mark has shards with unrecorded positions since then */
	TimestampTz busy_until;		/* how often a mark has run of late; see jobs.c */
	int64 surveyed;				/* for a shard, as in BatchOptions */
	TimestampTz due;			/* if it is waiting */
	int64 exit_seq_id;			/* with WAKE_EXITED, the slot's seq_id at the exit */
	Oid role;					/* as which its code is known to use session state, or invalid */
	TimestampTz passed_over_at; /* a worker of another role first skipped it; 0 if none has */
} Task;

/* Remembers a task's role while the task does not exist. */
typedef struct Affinity
{
	TaskKey key;
	Oid role;
} Affinity;

/* What one round of a database's upkeep leaves for the next.  Only that task changes it. */
typedef struct Upkeep
{
	int cursor;		/* the next lane to sweep */
	int sweep_left; /* lanes that the current full sweep has yet to visit */
	TimestampTz swept_at;
	TimestampTz heartbeat_at;
	int heartbeat_rows;	  /* that the last heartbeat wrote */
	int stamped_node;	  /* the node_number that all rows have, or -1 */
	bool mismatch_logged; /* that the extension's version is not the library's */
} Upkeep;

typedef struct Database
{
	Oid oid;
	dlist_node link;
	bool listed;	  /* the launcher has found it in pg_database ... */
	bool connectable; /* ... and it is no template, and allows connections */
	bool has_stores;
	int blockers; /* commands that need it free of workers */
	uint64 scan;  /* the launcher's last scan that saw it, or the one it was added in */

	dlist_head live;
	dlist_head backlog;
	dlist_head waiting;		 /* by due time */
	TimestampTz busy_since;	 /* some task has been ready ever since */
	TimestampTz ready_since; /* tasks have been ready, and none taken, since then */
	TimestampTz backlog_served_at;
	bool launcher_told;	   /* it knows that a worker is wanted */
	bool prepared_control; /* a control function has been part of a prepared transaction */
	bool overflowed;	   /* a wake-up found no room */

	TimestampTz upkeep_due;		  /* if it has a worker; see schedule_visit() otherwise */
	TimestampTz visited_at;		  /* the end of its last upkeep */
	TimestampTz no_worker_before; /* its last worker failed */
	Upkeep upkeep;
} Database;

typedef struct WorkerSlot
{
	Oid database;	   /* invalid if the slot is free */
	uint32 generation; /* tells a late worker that its slot has been reused */
	pid_t pid;		   /* 0 until the worker has attached, and after it has detached */
	PGPROC *proc;
	bool detached;
	bool has_missed_reload; /* the configuration was read again before it had attached */
	bool orphaned;			/* its launcher is gone, so the worker frees the slot itself */
	TimestampTz started_at;
	TimestampTz slice_since; /* it took its first shard or rebuild task */
	bool connected;
	Oid role;				 /* whose code has claimed its session state, or invalid */
	bool asleep;			 /* it has found no task, and nobody has woken it */
	TimestampTz needed_at;	 /* it last had more to do than upkeep and sweeps */
	TimestampTz leave_since; /* it has been asked to exit ... */
	bool terminated;		 /* ... even in the middle of a task */

	bool has_task;
	TimestampTz task_since;
	bool cancelled;	  /* by the launcher, for waiting on a lock while others wait for a worker */
	dlist_head tasks; /* all that it runs */
	int task_count;
	TaskKey task; /* the one at work; in a group, its projection is written without the lock */
	int64 seq_id; /* the event being applied; written without the lock */
} WorkerSlot;

typedef struct Shared
{
	LWLock lock;				  /* covers all of this file's structures */
	pg_atomic_uint64 tasks_taken; /* may be read without it */
	Latch *launcher;
	dlist_head databases; /* going through the hash table's buckets would take longer */
	bool scan_wanted;
	uint64 scan;
	TimestampTz short_of_slots_at; /* max_worker_processes last refused a worker that was needed */
	uint64 affinities_added;
	Affinity affinities[MAX_AFFINITIES];
	WorkerSlot slots[FLEXIBLE_ARRAY_MEMBER];
} Shared;

/* NULL without the preload. */
extern Shared *shared;
extern HTAB *shared_tasks;

extern Size shared_size(void);
extern bool shared_init(void);

/* These need the lock. */
extern Database *shared_find_database(Oid oid);
extern Database *shared_enter_database(Oid oid);
extern void shared_remove_database(Database *database);
extern void shared_wake_launcher(void);
extern void shared_request_scan(void);

/* Does the slot hold a worker of the database that is there or coming, and not leaving? */
static inline bool
shared_slot_serves(const WorkerSlot *slot, Oid database)
{
	return slot->database == database && !slot->detached && slot->leave_since == 0;
}

/* Is the worker in a projection's batch or in a step of a rebuild, where user code may run? */
static inline bool
shared_slot_is_applying(const WorkerSlot *slot)
{
	/* A group has no projection at work while it reads or commits for all of its shards. */
	return slot->has_task && (slot->task.kind == TASK_REBUILD || slot->task.kind == TASK_PARALLEL ||
							  (slot->task.kind == TASK_SHARD && slot->task.projection != 0));
}

#endif
