/*
 * queue.h
 *		Each database's queues of tasks, and waking them.
 */
#ifndef PD_QUEUE_H
#define PD_QUEUE_H

#include "base/clock.h"
#include "daemon/shared.h"

/* Live tasks give way to a backlog after this long. */
#define BACKLOG_PATIENCE MSECS(20)

/* How far down a queue the scheduler looks for a task that suits a worker or a group. */
#define SEARCH_DEPTH 256

typedef struct Wake
{
	TaskKey key;
	uint8 flags;
	int64 surveyed; /* as in Task; only a job's followers have it */
} Wake;

/* Wake-ups that are collected during a transaction, and made after it.  Zeroed, it is empty. */
typedef struct Wakes
{
	Wake *items;
	int count;
	int capacity;
} Wakes;

extern TaskKey queue_upkeep_key(Oid database);
extern TaskKey queue_rebuild_key(void);
extern TaskKey queue_mark_key(Oid relid);
extern TaskKey queue_shard_key(const Projection *projection, const Lane *lane);

extern void queue_collect(Wakes *wakes, TaskKey key, uint8 flags);
extern bool queue_has_task(const TaskKey *key);
extern bool queue_has_lazy_shards(const TaskKey *key);
extern void queue_wake(TaskKey key, uint8 flags);
extern void queue_wake_all(const Wakes *wakes);
extern void queue_wake_later(TaskKey key, int64 delay);
extern void queue_hasten_marks(void);
extern void queue_hasten_upkeep(void);

/* These need the lock. */
extern Task *queue_wake_locked(Database *database, const TaskKey *key, uint8 flags);
extern void queue_make_ready(Database *database, Task *task, bool live);
extern void queue_make_waiting(Database *database, Task *task, TimestampTz due, bool firm);
extern TimestampTz queue_promote_due(Database *database, TimestampTz now);
extern bool queue_has_ready(const Database *database);
extern bool queue_wants_help(const Database *database, TimestampTz now);
extern bool queue_has_ready_for(Database *database, const WorkerSlot *slot);
extern bool queue_lacks_worker(Database *database);
extern void queue_notify(Database *database);
extern void queue_hand_over_timer(Database *database);

static inline Task *
queue_task_at(dlist_node *node)
{
	return dlist_container(Task, link, node);
}

#endif
