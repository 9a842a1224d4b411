/*
 * crash.c
 *		Carries the running tasks across a crash of the server.
 *
 * A handler that crashes its backend makes the postmaster start everything
 * afresh, and would do so again at once, for ever.  Committing a note before
 * each batch would cost a flush.  Instead the postmaster copies the slots'
 * tasks out of the old shared memory, and puts them into the new one as tasks
 * whose worker has exited.  That memory may be corrupt, so only plain numbers
 * are copied, and a key that means nothing makes a task that does nothing.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/ipc.h"

#include "base/settings.h"
#include "daemon/crash.h"
#include "daemon/queue.h"

typedef struct Suspect
{
	TaskKey key;
	int64 seq_id;
} Suspect;

static Suspect suspects[MAX_WORKERS_LIMIT];
static int nsuspects = 0;

/*
 * Copies the tasks that were running user code into the postmaster's own memory.  It runs
 * just before the postmaster gives up the old shared memory.
 */
static void
remember_suspects(int code, Datum arg)
{
	Assert(!IsUnderPostmaster);
	nsuspects = 0;
	for (int i = 0; i < settings_max_workers; i++)
	{
		const WorkerSlot *slot = &shared->slots[i];

		if (shared_slot_is_applying(slot))
			suspects[nsuspects++] = (Suspect){slot->task, slot->seq_id};
	}
}

/*
 * Queues the tasks that were running at the last crash, if any, marked so that a worker
 * records a failure for them.  The postmaster calls it on new shared memory.  No other
 * process exists yet, so it takes no lock.
 */
void
crash_init(void)
{
	Assert(!IsUnderPostmaster);
	for (int i = 0; i < nsuspects; i++)
	{
		Task *task = queue_wake_locked(shared_enter_database(suspects[i].key.database),
									   &suspects[i].key, WAKE_EXITED);

		task->exit_seq_id = suspects[i].seq_id;
	}
	on_shmem_exit(remember_suspects, (Datum) 0);
}
