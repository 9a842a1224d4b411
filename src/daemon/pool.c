/*
 * pool.c
 *		Worker slots, as workers and other backends use them.
 */
#include "postgres.h"

#include <signal.h>

#include "miscadmin.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"

#include "base/settings.h"
#include "daemon/pool.h"
#include "daemon/schedule.h"

/* A database's second worker exits after this long without live work. */
#define SPARE_LIFETIME SECS(30)

/* A command that needs the database waits this long for batches to end, and that long in all. */
#define BATCH_PATIENCE MSECS(100)
#define EXIT_PATIENCE SECS(5)

/* A worker that max_worker_processes has refused is reported for this long. */
#define SHORTAGE_MEMORY SECS(5)

WorkerSlot *my_slot = NULL;

/*
 * Gives up the worker's slot and tasks when it exits.  The transaction has been aborted by
 * now, so the next worker finds the shards unlocked.
 */
static void
detach(int code, Datum arg)
{
	WorkerSlot *slot = (WorkerSlot *) DatumGetPointer(arg);
	Database *database;

	LWLockReleaseAll();
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	database = shared_find_database(slot->database);
	if (code != 0 && !slot->connected && !slot->terminated)
		database->no_worker_before = GetCurrentTimestamp() + FAILED_START_DELAY;
	schedule_abandon(slot);

	slot->pid = 0;
	slot->detached = true;
	if (slot->orphaned)
		slot->database = InvalidOid;
	queue_notify(database);
	shared_wake_launcher();
	LWLockRelease(&shared->lock);
}

/*
 * Takes the slot that the launcher has reserved for this new worker.  Returns NULL if the
 * slot has been taken back meanwhile.
 */
WorkerSlot *
pool_attach(int index, uint32 generation)
{
	WorkerSlot *slot = &shared->slots[index];

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	if (slot->generation == generation && OidIsValid(slot->database) && slot->leave_since == 0)
	{
		slot->pid = MyProcPid;
		slot->proc = MyProc;
		dlist_init(&slot->tasks);
		if (slot->has_missed_reload)
			ConfigReloadPending = true;
		before_shmem_exit(detach, PointerGetDatum(slot));
	}
	else
		slot = NULL;
	LWLockRelease(&shared->lock);
	return slot;
}

/* Counts a database's workers that are running or starting, and not leaving. */
int
pool_count_workers(Oid oid)
{
	int count = 0;

	Assert(LWLockHeldByMe(&shared->lock));
	for (int i = 0; i < settings_max_workers; i++)
		count += shared_slot_serves(&shared->slots[i], oid);
	return count;
}

/* Has the database a worker that is running or starting? */
bool
pool_has_worker(Oid oid)
{
	bool result;

	LWLockAcquire(&shared->lock, LW_SHARED);
	result = pool_count_workers(oid) > 0;
	LWLockRelease(&shared->lock);
	return result;
}

/*
 * Should the worker exit, because it has been asked to or is no longer needed?  It asks
 * between jobs.  Once the answer is yes, it no longer counts as a worker, and must exit.
 */
bool
pool_should_leave(WorkerSlot *slot)
{
	TimestampTz now = GetCurrentTimestamp();
	Database *database;
	bool leave;

	Assert(!slot->has_task);
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	slot->connected = true;
	database = shared_find_database(slot->database);
	leave = slot->leave_since != 0 || !settings_enabled;
	if (!leave && !queue_has_ready(database))
		leave = !database->has_stores ||
				(now - slot->needed_at > SPARE_LIFETIME && pool_count_workers(slot->database) > 1);
	if (leave && slot->leave_since == 0)
		slot->leave_since = now;
	LWLockRelease(&shared->lock);
	return leave;
}

/* Announces that the worker exits in the middle of its tasks, and that they are not to blame. */
void
pool_resign(WorkerSlot *slot)
{
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	slot->leave_since = GetCurrentTimestamp();
	slot->terminated = true;
	LWLockRelease(&shared->lock);
}

/*
 * Keeps new workers out of a database until pool_unblock_database().  Returns false if
 * there is no room for its entry; then it gets no worker anyway, and must not be
 * unblocked.
 */
bool
pool_block_database(Oid oid)
{
	Database *database;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	database = shared_enter_database(oid);
	if (database != NULL)
		database->blockers++;
	LWLockRelease(&shared->lock);
	return database != NULL;
}

/*
 * Asks a database's workers to exit after their current job, or with "terminate" at once.
 * Returns how many are still there.
 */
static int
dismiss_workers(Oid oid, bool terminate)
{
	int remaining = 0;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	for (int i = 0; i < settings_max_workers; i++)
	{
		WorkerSlot *slot = &shared->slots[i];

		if (slot->database != oid || slot->pid == MyProcPid)
			continue;
		if (slot->leave_since == 0)
			slot->leave_since = GetCurrentTimestamp();
		if (slot->pid == 0)
			continue;

		remaining++;
		SetLatch(&slot->proc->procLatch);
		if (terminate && !slot->terminated)
		{
			slot->terminated = true;
			(void) kill(slot->pid, SIGTERM);
		}
	}
	LWLockRelease(&shared->lock);
	return remaining;
}

/*
 * Sends the workers of a blocked database away, and waits for them.  If one is still there
 * after EXIT_PATIENCE, the command is left to deal with it as with any other session.
 */
void
pool_await_workers(Oid oid)
{
	TimestampTz started = GetCurrentTimestamp();
	int64 waited = 0;

	while (dismiss_workers(oid, waited >= BATCH_PATIENCE) > 0 && waited < EXIT_PATIENCE)
	{
		clock_poll_pause(started);
		waited = GetCurrentTimestamp() - started;
	}
}

/*
 * Undoes pool_block_database().  The command may have dropped or changed the database, so
 * the launcher reads pg_database again before it starts a worker there.
 */
void
pool_unblock_database(Oid oid)
{
	TaskKey key = queue_upkeep_key(oid);
	Database *database;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	database = shared_find_database(oid);
	Assert(database != NULL && database->blockers > 0);
	database->blockers--;
	database->listed = false;
	(void) queue_wake_locked(database, &key, WAKE_WRITTEN | WAKE_FORCE);
	shared_request_scan();
	LWLockRelease(&shared->lock);
}

/* Has max_worker_processes lately kept a database without a worker? */
bool
pool_is_short_of_slots(void)
{
	bool result;

	if (shared == NULL)
		return false;
	LWLockAcquire(&shared->lock, LW_SHARED);
	result = shared->short_of_slots_at != 0 &&
			 GetCurrentTimestamp() - shared->short_of_slots_at < SHORTAGE_MEMORY;
	LWLockRelease(&shared->lock);
	return result;
}

/* Is the launcher running?  The server does not start it if max_worker_processes is too low. */
bool
pool_has_launcher(void)
{
	return shared->launcher != NULL;
}
