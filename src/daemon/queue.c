/*
 * queue.c
 *		Each database's queues of tasks, and waking them.
 *
 * A task exists only while it is ready, waiting for a time, or running, so the
 * cost follows the shards that have work.  Tasks that a commit has just woken
 * are live.  A shard that still has work after a batch joins the backlog.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/settings.h"
#include "daemon/affinity.h"
#include "daemon/queue.h"

/* DDL causes no two rounds of upkeep within this time. */
#define UPKEEP_DISTANCE MSECS(100)

#define FIRST_CAPACITY 8

/* The mark that this process last woke for its writes, and tasks_taken at that time. */
static TaskKey last_written;
static uint64 taken_at_last_written;

TaskKey
queue_upkeep_key(Oid database)
{
	return (TaskKey){.kind = TASK_UPKEEP, .database = database};
}

TaskKey
queue_rebuild_key(void)
{
	return (TaskKey){.kind = TASK_REBUILD, .database = MyDatabaseId};
}

TaskKey
queue_mark_key(Oid relid)
{
	return (TaskKey){.kind = TASK_MARK, .database = MyDatabaseId, .relid = relid};
}

TaskKey
queue_shard_key(const Projection *projection, const Lane *lane)
{
	return (TaskKey){.kind = TASK_SHARD,
					 .database = MyDatabaseId,
					 .relid = lane->relid,
					 .projection = projection->id,
					 .lane = lane->id};
}

/* Is a task ready to run, whether live or in the backlog? */
bool
queue_has_ready(const Database *database)
{
	return !dlist_is_empty(unconstify(dlist_head *, &database->live)) ||
		   !dlist_is_empty(unconstify(dlist_head *, &database->backlog));
}

/* Returns the first task near the head of a queue that passes a test, or NULL. */
static Task *
find_task(dlist_head *queue, bool (*test)(const Task *, const void *), const void *arg)
{
	dlist_iter iterator;
	int depth = SEARCH_DEPTH;

	dlist_foreach(iterator, queue)
	{
		if (depth-- == 0)
			break;
		if (test(queue_task_at(iterator.cur), arg))
			return queue_task_at(iterator.cur);
	}
	return NULL;
}

static bool
suits_worker(const Task *task, const void *slot)
{
	return affinity_allows(task->role, ((const WorkerSlot *) slot)->role);
}

static bool
suits_no_worker(const Task *task, const void *unused)
{
	for (int i = 0; i < settings_max_workers; i++)
	{
		const WorkerSlot *slot = &shared->slots[i];

		if (shared_slot_serves(slot, task->key.database) && suits_worker(task, slot))
			return false;
	}
	return true;
}

/* Is a task ready that this worker may take? */
bool
queue_has_ready_for(Database *database, const WorkerSlot *slot)
{
	Assert(LWLockHeldByMe(&shared->lock));
	return find_task(&database->live, suits_worker, slot) != NULL ||
		   find_task(&database->backlog, suits_worker, slot) != NULL;
}

/* Is a task ready that none of the database's workers may take, however long it waits? */
bool
queue_lacks_worker(Database *database)
{
	Assert(LWLockHeldByMe(&shared->lock));
	return find_task(&database->live, suits_no_worker, NULL) != NULL ||
		   find_task(&database->backlog, suits_no_worker, NULL) != NULL;
}

/*
 * Should a further worker take some of the ready tasks?  A live task should not wait at
 * all.  A backlog must have lasted a while, since the few tasks of a sweep are done before
 * another worker would have started.
 */
bool
queue_wants_help(const Database *database, TimestampTz now)
{
	return !dlist_is_empty(unconstify(dlist_head *, &database->live)) ||
		   (queue_has_ready(database) && now - database->busy_since >= BACKLOG_PATIENCE);
}

/*
 * Appends a task, which is on no list, to the live queue or to the backlog.  A shard that
 * is behind goes to the backlog in any case.
 */
void
queue_make_ready(Database *database, Task *task, bool live)
{
	Assert(!IsUnderPostmaster || LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));
	if (!queue_has_ready(database))
		database->busy_since = database->ready_since = GetCurrentTimestamp();
	task->state = live && !task->behind ? TASK_LIVE : TASK_BACKLOG;
	dlist_push_tail(task->state == TASK_LIVE ? &database->live : &database->backlog, &task->link);
}

/*
 * Lets a task, which is on no list, wait until a time.  If "firm" is set, only a wake-up
 * with WAKE_FORCE ends the wait early.
 *
 * The list is sorted by time.  Most delays are the shortest or the longest so far, so the
 * search starts from the nearer end.
 */
void
queue_make_waiting(Database *database, Task *task, TimestampTz due, bool firm)
{
	dlist_node *end = &database->waiting.head;
	dlist_node *before = end->prev;

	Assert(LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));
	if (before != end && due - queue_task_at(end->next)->due < queue_task_at(before)->due - due)
	{
		for (before = end; queue_task_at(before->next)->due <= due; before = before->next)
			;
	}
	while (before != end && queue_task_at(before)->due > due)
		before = before->prev;

	task->state = TASK_WAITING;
	task->due = due;
	task->firm = firm;
	dlist_insert_after(before, &task->link);
}

/*
 * Makes a task ready, and creates it if need be.  One that is running will run again.
 * No worker is woken; queue_notify() does that.
 *
 * Returns NULL if there is no room, in which case a sweep will find the work.
 */
Task *
queue_wake_locked(Database *database, const TaskKey *key, uint8 flags)
{
	/* The few tasks that a database has by itself may exceed the limit; a sweep is one of them. */
	bool has_room = hash_get_num_entries(shared_tasks) < MAX_TASKS || key->kind == TASK_UPKEEP ||
					key->kind == TASK_REBUILD;
	bool live = !(flags & WAKE_BULK);
	bool found;
	Task *task = hash_search(shared_tasks, key, has_room ? HASH_ENTER_NULL : HASH_FIND, &found);

	Assert(!IsUnderPostmaster || LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));
	if (task == NULL)
	{
		database->overflowed = true;
		return NULL;
	}

	if (!found)
	{
		*task = (Task){.key = *key, .role = affinity_recall(key)};
		queue_make_ready(database, task, live);
	}
	else if ((task->state == TASK_WAITING && (!task->firm || (flags & WAKE_FORCE))) ||
			 (task->state == TASK_BACKLOG && live && !task->behind))
	{
		dlist_delete(&task->link);
		queue_make_ready(database, task, live);
	}

	/* It is bulk work only if every wake-up says so. */
	if (task->woken && !(task->flags & WAKE_BULK))
		flags &= ~WAKE_BULK;
	task->flags = (task->flags & ~WAKE_BULK) | flags;
	task->woken = true;
	return task;
}

/*
 * Makes sure that an idle worker is about to look at the queues, and returns false
 * if there is none.  With "for_task", only one that may take a ready task counts.
 * Waking the same one each time keeps its caches warm, and lets the others time out.
 */
static bool
wake_sleeper(Database *database, bool for_task)
{
	WorkerSlot *sleeper = NULL;
	bool starting = false;

	for (int i = settings_max_workers - 1; i >= 0; i--)
	{
		WorkerSlot *slot = &shared->slots[i];

		if (!shared_slot_serves(slot, database->oid) || slot->has_task ||
			(for_task && !queue_has_ready_for(database, slot)))
			continue;
		if (slot->asleep)
			sleeper = slot;
		else if (!slot->connected)
			starting = true;
		else
			return true;
	}

	if (sleeper == NULL)
		return starting;
	sleeper->asleep = false;
	SetLatch(&sleeper->proc->procLatch);
	return true;
}

/* Gets someone to take the ready tasks: an idle worker, or else one that the launcher starts. */
void
queue_notify(Database *database)
{
	Assert(LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));
	if (queue_has_ready(database) && !wake_sleeper(database, true) && !database->launcher_told)
	{
		database->launcher_told = true;
		shared_wake_launcher();
	}
}

/* Gets an idle worker, or else the launcher, to look at when the next waiting task is due. */
void
queue_hand_over_timer(Database *database)
{
	Assert(LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));
	if (!wake_sleeper(database, false))
		shared_wake_launcher();
}

/*
 * Adds a wake-up to a list, for queue_wake_all().  The list stays in the memory context
 * that was current when its first item was added.
 */
void
queue_collect(Wakes *wakes, TaskKey key, uint8 flags)
{
	if (wakes->count == wakes->capacity)
	{
		int capacity = Max(wakes->capacity * 2, FIRST_CAPACITY);
		Size size = capacity * sizeof(Wake);

		wakes->items = wakes->items != NULL ? repalloc(wakes->items, size) : palloc(size);
		wakes->capacity = capacity;
	}
	wakes->items[wakes->count++] = (Wake){.key = key, .flags = flags};
}

/* Is the task ready, waiting or running? */
bool
queue_has_task(const TaskKey *key)
{
	bool found;

	LWLockAcquire(&shared->lock, LW_SHARED);
	found = hash_search(shared_tasks, key, HASH_FIND, NULL) != NULL;
	LWLockRelease(&shared->lock);
	return found;
}

/* Is a mark's task soon to wake all of its shards, for their lazy positions? */
bool
queue_has_lazy_shards(const TaskKey *key)
{
	const Task *task;
	bool found;

	LWLockAcquire(&shared->lock, LW_SHARED);
	task = hash_search(shared_tasks, key, HASH_FIND, NULL);
	found = task != NULL && task->lazy_since != 0;
	LWLockRelease(&shared->lock);
	return found;
}

/* Wakes one task now. */
void
queue_wake(TaskKey key, uint8 flags)
{
	queue_wake_all(&(Wakes){.items = &(Wake){.key = key, .flags = flags}, .count = 1});
}

/*
 * Is this wake-up needless, because this process has made the same one and no task has
 * been taken since?  Then the task has yet to run, and will see what we have just
 * committed.  That spares most appends the lock, which they would all contend for.
 */
static bool
is_repeated(const Wake *wake)
{
	/* Pairs with the increment in schedule_take(), which precedes the task's snapshot. */
	pg_memory_barrier();
	return pg_atomic_read_u64(&shared->tasks_taken) == taken_at_last_written &&
		   wake->flags == WAKE_WRITTEN && memcmp(&wake->key, &last_written, sizeof(TaskKey)) == 0;
}

/*
 * Wakes the tasks of a list, which must all be of one database, and notifies a worker.  It
 * is called after a commit, so it must not fail.
 */
void
queue_wake_all(const Wakes *wakes)
{
	Database *database;
	bool readied = false;

	if (wakes->count == 0 || (wakes->count == 1 && is_repeated(&wakes->items[0])))
		return;
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	database = shared_enter_database(wakes->items[0].key.database);
	for (int i = 0; i < wakes->count && database != NULL; i++)
	{
		const Wake *wake = &wakes->items[i];
		Task *task = queue_wake_locked(database, &wake->key, wake->flags);

		if (task == NULL)
			continue;
		readied |= task->state == TASK_LIVE || task->state == TASK_BACKLOG;
		if (wake->flags == WAKE_WRITTEN)
		{
			last_written = wake->key;
			taken_at_last_written = pg_atomic_read_u64(&shared->tasks_taken);
		}
	}
	if (readied)
		queue_notify(database);
	LWLockRelease(&shared->lock);
}

/* Has a task run after a delay, or sooner if it is to anyway.  It cannot fail. */
void
queue_wake_later(TaskKey key, int64 delay)
{
	TimestampTz due = GetCurrentTimestamp() + delay;
	Database *database;
	Task *task;
	bool is_idle;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	database = shared_enter_database(key.database);
	task = hash_search(shared_tasks, &key, HASH_FIND, NULL);
	is_idle = task == NULL || (task->state == TASK_WAITING && !task->firm && task->due > due);
	if (database != NULL && (is_idle || task->state == TASK_RUNNING))
		task = queue_wake_locked(database, &key, 0);
	if (database != NULL && task != NULL && is_idle)
	{
		dlist_delete(&task->link);
		queue_make_waiting(database, task, due, false);
		(void) wake_sleeper(database, false);
	}
	LWLockRelease(&shared->lock);
}

/*
 * Ends the wait of this database's marks.  It is for a transaction that may have held one
 * of them back, when we do not know which.
 */
void
queue_hasten_marks(void)
{
	Database *database;
	dlist_mutable_iter iterator;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	database = shared_find_database(MyDatabaseId);
	if (database != NULL)
	{
		dlist_foreach_modify(iterator, &database->waiting)
		{
			Task *task = queue_task_at(iterator.cur);

			if (task->key.kind == TASK_MARK && !task->firm)
				(void) queue_wake_locked(database, &task->key, 0);
		}
		queue_notify(database);
	}
	LWLockRelease(&shared->lock);
}

/*
 * Has this database's upkeep run soon, after DDL that may have added a tenant or reset a
 * store.  Rounds stay UPKEEP_DISTANCE apart, so that a long script does not cause one for
 * each command.
 */
void
queue_hasten_upkeep(void)
{
	TaskKey key = queue_upkeep_key(MyDatabaseId);
	Database *database;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	database = shared_find_database(MyDatabaseId);
	if (database != NULL && database->has_stores)
	{
		TimestampTz due = database->visited_at + UPKEEP_DISTANCE;

		if (due <= GetCurrentTimestamp())
		{
			(void) queue_wake_locked(database, &key, 0);
			queue_notify(database);
		}
		else if (due < database->upkeep_due)
		{
			database->upkeep_due = due;
			(void) wake_sleeper(database, false);
		}
	}
	LWLockRelease(&shared->lock);
}

/* Readies the tasks whose time has come, and returns when the next one's does. */
TimestampTz
queue_promote_due(Database *database, TimestampTz now)
{
	Assert(LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));
	while (!dlist_is_empty(&database->waiting))
	{
		Task *task = queue_task_at(dlist_head_node(&database->waiting));

		if (task->due > now)
			return task->due;
		dlist_delete(&task->link);
		queue_make_ready(database, task, true);
	}
	return DT_NOEND;
}
