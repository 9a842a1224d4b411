/*
 * schedule.c
 *		Which tasks a worker gets next, and what becomes of them afterwards.
 *
 * Live tasks go first, and the backlog is served now and then even under live
 * load.  Shards of one lane that are ready together go to one worker, which runs
 * them in one transaction.
 */
#include "postgres.h"

#include "base/settings.h"
#include "daemon/schedule.h"

/* With no worker to spare, a batch gives way after this long. */
#define YIELD_TO_LIVE MSECS(10)
#define YIELD_TO_BACKLOG MSECS(200)

/* How far down its queue a shard looks for others of its lane. */
#define SEARCH_DEPTH 256

/* The task of a shard that runs alone is kept this long, to remember that. */
#define ALONE_MEMORY SECS(3600)

/* Can the task have a backlog of events, and so occupy a worker for long? */
static bool
applies_events(const TaskKey *key)
{
	return key->kind == TASK_SHARD || key->kind == TASK_REBUILD;
}

/* Takes the next task off its list: a live one, unless the backlog is overdue. */
static Task *
pick(Database *database, TimestampTz now)
{
	bool has_backlog = !dlist_is_empty(&database->backlog);

	if (!dlist_is_empty(&database->live) &&
		!(has_backlog && now - database->backlog_served_at > BACKLOG_PATIENCE))
	{
		if (!has_backlog)
			database->backlog_served_at = now;
		return queue_task_at(dlist_pop_head_node(&database->live));
	}
	database->backlog_served_at = now;
	return has_backlog ? queue_task_at(dlist_pop_head_node(&database->backlog)) : NULL;
}

static Job
start_task(WorkerSlot *slot, Task *task)
{
	Job job = {.key = task->key,
			   .flags = task->flags,
			   .exit_seq_id = task->exit_seq_id,
			   .from_backlog = task->state == TASK_BACKLOG,
			   .sharing = task->sharing,
			   .position = task->position,
			   .lazy_since = task->lazy_since};

	dlist_push_tail(&slot->tasks, &task->link);
	task->state = TASK_RUNNING;
	task->flags = 0;
	task->woken = false;
	return job;
}

static bool
may_share(const Task *task)
{
	return task->key.kind == TASK_SHARD && task->sharing == SHARES && !(task->flags & WAKE_EXITED);
}

/* Starts the task, and those of its queue that can share its transaction.  Returns how many. */
static int
start_tasks(Database *database, WorkerSlot *slot, Task *first, Job *jobs)
{
	dlist_head *queue = first->state == TASK_LIVE ? &database->live : &database->backlog;
	int depth = may_share(first) ? SEARCH_DEPTH : 0;
	dlist_mutable_iter iterator;
	int count = 0;

	dlist_init(&slot->tasks);
	jobs[count++] = start_task(slot, first);
	dlist_foreach_modify(iterator, queue)
	{
		Task *task = queue_task_at(iterator.cur);

		if (depth-- == 0 || count == MAX_JOBS)
			break;
		if (may_share(task) && task->key.lane == first->key.lane &&
			task->key.relid == first->key.relid && task->behind == first->behind &&
			(!task->behind || (task->position - first->position <= CAUGHT_UP / 2 &&
							   first->position - task->position <= CAUGHT_UP / 2)))
		{
			dlist_delete(&task->link);
			jobs[count++] = start_task(slot, task);
		}
	}
	return count;
}

/* Gives the worker up to MAX_JOBS jobs or, failing that, records that it sleeps, and says until when. */
int
schedule_take(WorkerSlot *slot, Job *jobs, TimestampTz *sleep_until)
{
	TimestampTz now = GetCurrentTimestamp();
	Database *database;
	Task *task;
	int count = 0;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	database = shared_find_database(slot->database);
	if (database->upkeep_due <= now)
	{
		TaskKey key = queue_upkeep_key(database->oid);

		(void) queue_wake_locked(database, &key, WAKE_FORCE);
		database->upkeep_due = now + MSECS(settings_poll_interval);
	}
	*sleep_until = queue_promote_due(database, now);
	*sleep_until = Min(*sleep_until, database->upkeep_due);

	task = pick(database, now);
	slot->asleep = task == NULL;
	if (task != NULL)
	{
		count = start_tasks(database, slot, task, jobs);
		pg_atomic_fetch_add_u64(&shared->tasks_taken, 1);

		slot->has_task = true;
		slot->task = task->key;
		slot->task_since = now;
		if (slot->slice_since == 0 && applies_events(&task->key))
			slot->slice_since = now;
		slot->cancelled = false;
		slot->seq_id = 0;
		if (!(jobs[0].flags & WAKE_BULK) &&
			(task->key.kind == TASK_MARK || task->key.kind == TASK_SHARD))
			slot->needed_at = now;

		database->ready_since = now;
		if (queue_wants_help(database, now))
			queue_notify(database);
	}
	LWLockRelease(&shared->lock);
	return count;
}

/* Queues a job's task again, lets it wait, or ends it. */
static void
finish_task(Database *database, const Job *job)
{
	Task *task = hash_search(shared_tasks, &job->key, HASH_FIND, NULL);

	dlist_delete(&task->link);
	task->flags |= job->again_flags;
	task->sharing = job->sharing;
	task->position = job->position;
	task->lazy_since = job->lazy_since;
	if (!job->at_once)
		task->behind = job->again && applies_events(&job->key);

	if (job->again || job->at_once)
		queue_make_ready(database, task, job->at_once && !job->from_backlog);
	else if (task->woken && (job->due == 0 || !job->firm || (task->flags & WAKE_FORCE)))
		queue_make_ready(database, task, !(task->flags & WAKE_BULK));
	else if (job->due != 0)
		queue_make_waiting(database, task, job->due, job->firm);
	else if (job->sharing != SHARES)
		queue_make_waiting(database, task, GetCurrentTimestamp() + ALONE_MEMORY, false);
	else
		hash_search(shared_tasks, &job->key, HASH_REMOVE, NULL);
}

/* Also wakes the tasks that follow from the jobs.  The worker takes the first itself. */
void
schedule_finish(WorkerSlot *slot, const Job *jobs, int count, const Wakes *followers)
{
	Database *database;

	Assert(slot->has_task);
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	database = shared_find_database(slot->database);
	slot->has_task = false;
	if (jobs[0].from_backlog)
		database->backlog_served_at = GetCurrentTimestamp();

	for (int i = 0; i < followers->count; i++)
		(void) queue_wake_locked(database, &followers->items[i].key, followers->items[i].flags);
	for (int i = 0; i < count; i++)
	{
		if (jobs[i].again)
			slot->needed_at = GetCurrentTimestamp();
		finish_task(database, &jobs[i]);
	}
	LWLockRelease(&shared->lock);
}

/* Hands back the tasks of a worker that is exiting.  Unless we asked it to, the one at work is to blame. */
void
schedule_abandon(WorkerSlot *slot)
{
	Assert(LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));
	while (slot->has_task && !dlist_is_empty(&slot->tasks))
	{
		Task *task = queue_task_at(dlist_pop_head_node(&slot->tasks));

		task->flags |= WAKE_WRITTEN | WAKE_SHARDS;
		if (!slot->terminated && task->key.projection == slot->task.projection)
		{
			task->flags |= WAKE_EXITED;
			task->exit_seq_id = slot->seq_id;
		}
		queue_make_ready(shared_find_database(slot->database), task, true);
	}
	slot->has_task = false;
}

/* Should a batch that has run this long end, for the sake of other work? */
bool
schedule_should_yield(const WorkerSlot *slot, int64 elapsed)
{
	Database *database;
	TimestampTz now;
	bool yield;

	if (elapsed < YIELD_TO_LIVE)
		return false;

	now = GetCurrentTimestamp();
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	database = shared_find_database(slot->database);
	(void) queue_promote_due(database, now);
	queue_notify(database);

	/* Another worker, if there is one to spare, takes a task within a moment. */
	yield =
		slot->leave_since != 0 ||
		(!dlist_is_empty(&database->live) && now - database->ready_since >= YIELD_TO_LIVE / 2) ||
		(!dlist_is_empty(&database->backlog) && elapsed >= YIELD_TO_BACKLOG);
	LWLockRelease(&shared->lock);
	return yield;
}
