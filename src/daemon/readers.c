/*
 * readers.c
 *		The sessions that wait in receive(), and waking one of them.
 *
 * Any reader of a shard can take any of its partitions, so a wake-up goes to one reader, and
 * that one wakes the next if it sees more work than it takes.  A reader listens before it looks
 * for events, and hands on a wake-up that it will not act on.  So none is lost.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/proc.h"
#include "storage/shmem.h"
#include "utils/wait_event.h"

#include "base/clock.h"
#include "base/locks.h"
#include "daemon/queue.h"
#include "daemon/readers.h"

/* The launcher calls once a second, but a busy one far more often. */
#define ALERT_INTERVAL MSECS(500)

typedef struct Listener
{
	dlist_node link;
	Latch *latch;
	Oid database;
	uint64 projection;
	uint64 lane;	 /* 0 for any */
	bool woken;		 /* since it last began to look */
	bool is_content; /* it sleeps, and its last look met no partition that another holds */
	TaskKey woken_for;
} Listener;

/* The lock of "shared" covers it. */
typedef struct Listeners
{
	dlist_head listening; /* the latest first, whose caches are warm */
	Listener of_process[FLEXIBLE_ARRAY_MEMBER];
} Listeners;

static Listeners *listeners = NULL;

/* This process's entry while it listens. */
static Listener *mine = NULL;

/* Is it looking for events because of a wake-up? */
static bool is_answering = false;

Size
readers_shmem_size(void)
{
	return offsetof(Listeners, of_process) + MaxBackends * sizeof(Listener);
}

void
readers_shmem_init(void)
{
	bool found;

	listeners = ShmemInitStruct("projection_daemon listeners", readers_shmem_size(), &found);
	if (!found)
		dlist_init(&listeners->listening);
}

/*
 * Wakes one reader that waits for a shard's events, and returns whether there was one.  One that
 * has been woken for the shard already, and has yet to look, will do.
 */
static bool
wake_one(const TaskKey *key, bool even_if_content)
{
	Listener *chosen = NULL;
	dlist_iter iterator;

	Assert(LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));
	if (key->kind != TASK_SHARD)
		return false;
	dlist_foreach(iterator, &listeners->listening)
	{
		Listener *listener = dlist_container(Listener, link, iterator.cur);

		if (listener->projection != key->projection || listener->database != key->database ||
			(listener->lane != 0 && listener->lane != key->lane))
			continue;
		if (listener->woken && listener->woken_for.lane == key->lane)
			return true;
		if (chosen == NULL && !listener->woken && (even_if_content || !listener->is_content))
			chosen = listener;
	}
	if (chosen == NULL)
		return false;
	chosen->woken = true;
	chosen->woken_for = *key;
	SetLatch(chosen->latch);
	return true;
}

bool
readers_wake_locked(const TaskKey *key)
{
	return wake_one(key, true);
}

/* Wakes a reader only if it may have found a partition taken.  It cannot fail. */
void
readers_wake_rival(const TaskKey *key)
{
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	(void) wake_one(key, false);
	LWLockRelease(&shared->lock);
}

/* Wakes any one reader, for a caller without the lock.  It cannot fail. */
void
readers_wake(const TaskKey *key)
{
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	(void) readers_wake_locked(key);
	LWLockRelease(&shared->lock);
}

/* Has all readers of this database look again, and so notice a consumer that is gone.  It cannot fail. */
void
readers_wake_all(void)
{
	dlist_iter iterator;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	dlist_foreach(iterator, &listeners->listening)
	{
		Listener *listener = dlist_container(Listener, link, iterator.cur);

		if (listener->database != MyDatabaseId || listener->woken)
			continue;
		listener->woken = true;
		listener->woken_for = queue_upkeep_key(MyDatabaseId);
		SetLatch(listener->latch);
	}
	LWLockRelease(&shared->lock);
}

/*
 * Has this process woken for a consumer's events on one lane or, given 0, on any.  Call it before
 * each look.  Returns the lane that it has been woken for since the last call, or 0.
 */
uint64
readers_listen(uint64 projection_id, uint64 lane_id)
{
	uint64 woken_for;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	if (mine == NULL)
	{
		Assert(MyProc - ProcGlobal->allProcs < MaxBackends);
		mine = &listeners->of_process[MyProc - ProcGlobal->allProcs];
		*mine = (Listener){.latch = MyLatch, .database = MyDatabaseId};
		dlist_push_head(&listeners->listening, &mine->link);
	}
	mine->projection = projection_id;
	mine->lane = lane_id;
	is_answering = mine->woken;
	woken_for = mine->woken ? mine->woken_for.lane : 0;
	mine->woken = mine->is_content = false;
	LWLockRelease(&shared->lock);
	return woken_for;
}

/* Sleeps until a time at most, and returns whether there has been a wake-up.  It may return early without one. */
bool
readers_sleep(TimestampTz until, bool is_content)
{
	bool woken;

	is_answering = false;
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	mine->is_content = is_content;
	woken = mine->woken;
	LWLockRelease(&shared->lock);
	if (woken)
		return true;

	/* The look may have reset the latch, but not since "woken" was read. */
	CHECK_FOR_INTERRUPTS();
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 clock_msecs_until(until), PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();

	LWLockAcquire(&shared->lock, LW_SHARED);
	woken = mine->woken;
	LWLockRelease(&shared->lock);
	return woken;
}

/*
 * For the launcher: while some process waits for a lock, has each sleeping reader check whether
 * it is the cause.  The lock manager tells no holder, and so the readers need not poll.
 */
void
readers_alert_if_blocking(void)
{
	static TimestampTz alerted_at = 0;
	bool has_waiter = false;
	dlist_iter iterator;

	if (GetCurrentTimestamp() - alerted_at < ALERT_INTERVAL)
		return;
	for (int i = 0; i < MaxBackends && !has_waiter; i++)
		has_waiter = locks_is_waiting(GetPGProcByNumber(i));
	if (!has_waiter)
		return;
	alerted_at = GetCurrentTimestamp();
	LWLockAcquire(&shared->lock, LW_SHARED);
	dlist_foreach(iterator, &listeners->listening)
		SetLatch(dlist_container(Listener, link, iterator.cur)->latch);
	LWLockRelease(&shared->lock);
}

/* Stops listening, if it does.  "has_looked" is false where the last look has left a wake-up unanswered. */
void
readers_leave(bool has_looked)
{
	TaskKey key;
	bool is_unanswered;

	if (mine == NULL)
		return;
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	dlist_delete(&mine->link);
	key = mine->woken_for;
	is_unanswered = (mine->woken || (is_answering && !has_looked)) && !readers_wake_locked(&key);
	LWLockRelease(&shared->lock);
	mine = NULL;
	is_answering = false;

	/* The wake-up may have been in place of the shard's own. */
	if (is_unanswered)
		queue_wake(key, 0);
}
