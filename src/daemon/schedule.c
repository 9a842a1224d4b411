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
#include "daemon/affinity.h"
#include "daemon/readers.h"
#include "daemon/schedule.h"

/* With no worker to spare, a batch gives way after this long.  A group has a turn for each of its shards. */
#define YIELD_TO_LIVE MSECS(10)
#define YIELD_TO_BACKLOG MSECS(200)

/* The task of a shard that runs alone is kept this long, to remember that. */
#define ALONE_MEMORY SECS(3600)

/* Can the task have a backlog of events, and so occupy a worker for long? */
static bool
applies_events(const TaskKey *key)
{
	return key->kind == TASK_SHARD || key->kind == TASK_REBUILD;
}

/*
 * Returns the first task near the head of a queue that the worker may take, or NULL.
 * Those before it belong to other roles, and are noted as passed over.
 */
static Task *
first_allowed(dlist_head *queue, const WorkerSlot *slot, TimestampTz now)
{
	dlist_iter iterator;
	int depth = SEARCH_DEPTH;

	dlist_foreach(iterator, queue)
	{
		Task *task = queue_task_at(iterator.cur);

		if (depth-- == 0)
			break;
		if (affinity_allows(task->role, slot->role))
			return task;
		if (task->passed_over_at == 0)
			task->passed_over_at = now;
	}
	return NULL;
}

static TimestampTz
passed_over_since(const Task *task)
{
	return task->passed_over_at != 0 ? task->passed_over_at : DT_NOEND;
}

/*
 * Chooses the worker's next task and takes it off its queue, or returns NULL.
 * That is a live one, unless the backlog is overdue.
 */
static Task *
pick(Database *database, const WorkerSlot *slot, TimestampTz now)
{
	Task *live = first_allowed(&database->live, slot, now);
	Task *backlog = first_allowed(&database->backlog, slot, now);
	Task *task;

	/*
	 * A new worker may have replaced another for the sake of a task that was passed
	 * over.  That comes first, or a busy role would claim each new worker in turn.
	 */
	if (live == NULL || backlog == NULL)
		task = live != NULL ? live : backlog;
	else if (!OidIsValid(slot->role) && passed_over_since(live) != passed_over_since(backlog))
		task = passed_over_since(live) < passed_over_since(backlog) ? live : backlog;
	else
		task = now - database->backlog_served_at > BACKLOG_PATIENCE ? backlog : live;

	if (backlog == NULL || task == backlog)
		database->backlog_served_at = now;
	if (task != NULL)
		dlist_delete(&task->link);
	return task;
}

/* Moves a task, which is on no list, to the worker's, and returns the job for it. */
static Job
start_task(WorkerSlot *slot, Task *task)
{
	Job job = {.key = task->key,
			   .flags = task->flags,
			   .exit_seq_id = task->exit_seq_id,
			   .from_backlog = task->state == TASK_BACKLOG,
			   .behind = task->behind,
			   .sharing = task->sharing,
			   .position = task->position,
			   .lazy_since = task->lazy_since,
			   .busy_until = task->busy_until,
			   .surveyed = task->surveyed};

	dlist_push_tail(&slot->tasks, &task->link);
	task->state = TASK_RUNNING;
	task->flags = 0;
	task->surveyed = 0;
	task->woken = false;
	task->passed_over_at = 0;
	return job;
}

/* May the task run in one transaction with other shards?  Not if it has a failure to record. */
static bool
may_share(const Task *task)
{
	return task->key.kind == TASK_SHARD && task->sharing == SHARES && !(task->flags & WAKE_EXITED);
}

/*
 * Gives the worker a task, and those near the head of its queue that can share its
 * transaction.  They must be shards of the same lane, and have about the same position if
 * they are behind.  Returns the number of jobs.
 */
static int
start_tasks(Database *database, WorkerSlot *slot, Task *first, Job *jobs)
{
	dlist_head *queue = first->state == TASK_LIVE ? &database->live : &database->backlog;
	int depth = may_share(first) ? SEARCH_DEPTH : 0;
	Oid role = OidIsValid(first->role) ? first->role : slot->role;
	dlist_mutable_iter iterator;
	int count = 0;

	Assert(dlist_is_empty(&slot->tasks));
	jobs[count++] = start_task(slot, first);
	dlist_foreach_modify(iterator, queue)
	{
		Task *task = queue_task_at(iterator.cur);

		if (depth-- == 0 || count == MAX_JOBS)
			break;
		if (may_share(task) && affinity_allows(task->role, role) &&
			task->key.lane == first->key.lane && task->key.relid == first->key.relid &&
			task->behind == first->behind &&
			(!task->behind || (task->position - first->position <= CAUGHT_UP / 2 &&
							   first->position - task->position <= CAUGHT_UP / 2)))
		{
			dlist_delete(&task->link);
			jobs[count++] = start_task(slot, task);
			if (OidIsValid(task->role))
				role = task->role;
		}
	}
	return count;
}

/*
 * Gives the worker its next jobs, and returns their number, which is at most MAX_JOBS.  If
 * there are none, the worker counts as asleep from now on, and must look again by
 * *sleep_until.
 */
int
schedule_take(WorkerSlot *slot, Job *jobs, TimestampTz *sleep_until)
{
	TimestampTz now = GetCurrentTimestamp();
	Database *database;
	TimestampTz next_due;
	Task *task;
	int count = 0;

	Assert(!slot->has_task);
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	database = shared_find_database(slot->database);
	if (database->upkeep_due <= now)
	{
		TaskKey key = queue_upkeep_key(database->oid);

		(void) queue_wake_locked(database, &key, WAKE_FORCE);
		database->upkeep_due = now + MSECS(settings_poll_interval);
	}
	next_due = queue_promote_due(database, now);
	*sleep_until = Min(next_due, database->upkeep_due);

	task = pick(database, slot, now);
	slot->asleep = task == NULL;
	if (task != NULL)
	{
		count = start_tasks(database, slot, task, jobs);
		pg_atomic_fetch_add_u64(&shared->tasks_taken, 1);

		slot->has_task = true;
		slot->task_count = count;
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
	}

	/* If we have found nothing, what is ready is for the worker of another role. */
	if (task == NULL || queue_wants_help(database, now))
		queue_notify(database);

	/* No commit wakes a mark that rests, and a shard that runs alone may take any time. */
	if (count == 1 && applies_events(&task->key) && next_due <= now + BACKLOG_PATIENCE)
		queue_hand_over_timer(database);
	LWLockRelease(&shared->lock);
	return count;
}

/*
 * Does with a task what its job asks for: queues it again, lets it wait, or removes it.  A
 * wake-up that came while it ran makes it ready again, unless it is to wait out a firm
 * delay.
 */
static void
finish_task(Database *database, const Job *job)
{
	Task *task = hash_search(shared_tasks, &job->key, HASH_FIND, NULL);

	Assert(LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));
	dlist_delete(&task->link);
	task->flags |= job->again_flags;
	task->sharing = job->sharing;
	task->position = job->position;
	task->lazy_since = job->lazy_since;
	task->busy_until = job->busy_until;
	if (job->again || job->at_once || job->due != 0)
		task->surveyed = Max(task->surveyed, job->surveyed);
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

/*
 * Hands back the tasks of finished jobs, and wakes the tasks that follow from them.  This
 * worker will take the first of those itself, so no other is woken yet.
 */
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
	{
		const Wake *wake = &followers->items[i];
		Task *task = NULL;

		/* A consumer's shard could only wait for its reader, which wakes it afterwards. */
		if ((wake->flags & WAKE_BULK) || !readers_wake_locked(&wake->key))
			task = queue_wake_locked(database, &wake->key, wake->flags);
		if (task != NULL)
			task->surveyed = Max(task->surveyed, wake->surveyed);
	}
	for (int i = 0; i < count; i++)
	{
		if (jobs[i].again)
			slot->needed_at = GetCurrentTimestamp();
		finish_task(database, &jobs[i]);
	}
	LWLockRelease(&shared->lock);
}

/*
 * Queues the tasks of an exiting worker again.  Unless we made it exit, the task that was
 * at work is marked with WAKE_EXITED, so that the next worker records a failure and backs
 * off.
 */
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
		(!dlist_is_empty(&database->backlog) && elapsed >= YIELD_TO_BACKLOG * slot->task_count);
	LWLockRelease(&shared->lock);
	return yield;
}

/*
 * Records that the code at work in this worker uses session state as the role, so
 * that its task goes to a suitable worker from now on.  If the use has been granted,
 * the worker is that role's.
 */
void
schedule_note_role(WorkerSlot *slot, Oid role, bool granted)
{
	dlist_iter iterator;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	if (granted)
		slot->role = role;
	dlist_foreach(iterator, &slot->tasks)
	{
		Task *task = queue_task_at(iterator.cur);

		/* What a group does with no projection at work, it does for all of them. */
		if (slot->task.projection != 0 && task->key.projection != slot->task.projection)
			continue;
		task->role = role;
		affinity_remember(&task->key, role);
	}
	LWLockRelease(&shared->lock);
}
