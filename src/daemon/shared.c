/*
 * shared.c
 *		The daemon's shared memory: databases, tasks and worker slots.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "storage/shmem.h"

#include "base/settings.h"
#include "daemon/shared.h"

/* There is always room for each database's upkeep task. */
#define TASK_ENTRIES (MAX_TASKS + MAX_DATABASES)

Shared *shared = NULL;
static HTAB *shared_databases = NULL;
HTAB *shared_tasks = NULL;

static Size
header_size(void)
{
	return offsetof(Shared, slots) + settings_max_workers * sizeof(WorkerSlot);
}

/* Returns the shared memory that shared_init() needs. */
Size
shared_size(void)
{
	return header_size() + hash_estimate_size(MAX_DATABASES, sizeof(Database)) +
		   hash_estimate_size(TASK_ENTRIES, sizeof(Task));
}

/* Creates the shared memory, or attaches to it.  Returns true if it has created it. */
bool
shared_init(void)
{
	HASHCTL databases = {.keysize = sizeof(Oid), .entrysize = sizeof(Database)};
	HASHCTL tasks = {.keysize = sizeof(TaskKey), .entrysize = sizeof(Task)};
	int flags = HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE;
	bool found;

	Assert(LWLockHeldByMeInMode(AddinShmemInitLock, LW_EXCLUSIVE));
	shared = ShmemInitStruct("projection_daemon", header_size(), &found);
	if (!found)
	{
		memset(shared, 0, header_size());
		pg_atomic_init_u64(&shared->tasks_taken, 0);
		dlist_init(&shared->databases);
		LWLockInitialize(&shared->lock, LWLockNewTrancheId());
	}
	LWLockRegisterTranche(shared->lock.tranche, "projection_daemon");
	shared_databases = ShmemInitHash("projection_daemon databases", MAX_DATABASES, MAX_DATABASES,
									 &databases, flags);
	shared_tasks =
		ShmemInitHash("projection_daemon tasks", TASK_ENTRIES, TASK_ENTRIES, &tasks, flags);
	return !found;
}

/* Returns a database's entry, or NULL.  One that has a worker or is blocked always has an entry. */
Database *
shared_find_database(Oid oid)
{
	Assert(LWLockHeldByMe(&shared->lock));
	return hash_search(shared_databases, &oid, HASH_FIND, NULL);
}

/* Returns a database's entry, which it adds if need be, or NULL if there are too many. */
Database *
shared_enter_database(Oid oid)
{
	bool found;
	Database *database = hash_search(shared_databases, &oid, HASH_ENTER_NULL, &found);

	Assert(!IsUnderPostmaster || LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));
	if (database != NULL && !found)
	{
		*database = (Database){.oid = oid, .scan = shared->scan, .upkeep.stamped_node = -1};
		dlist_push_tail(&shared->databases, &database->link);
		dlist_init(&database->live);
		dlist_init(&database->backlog);
		dlist_init(&database->waiting);
		shared->scan_wanted = true;
	}
	return database;
}

/* Removes a database's entry and its tasks.  It must have no worker, so no task is running. */
void
shared_remove_database(Database *database)
{
	dlist_head *const queues[] = {&database->live, &database->backlog, &database->waiting};

	Assert(LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));
	for (size_t i = 0; i < lengthof(queues); i++)
	{
		while (!dlist_is_empty(queues[i]))
			hash_search(shared_tasks, dlist_container(Task, link, dlist_pop_head_node(queues[i])),
						HASH_REMOVE, NULL);
	}
	dlist_delete(&database->link);
	hash_search(shared_databases, &database->oid, HASH_REMOVE, NULL);
}

/* Wakes the launcher, if it is running. */
void
shared_wake_launcher(void)
{
	Assert(LWLockHeldByMe(&shared->lock));
	if (shared->launcher != NULL)
		SetLatch(shared->launcher);
}

/* Has the launcher read pg_database again. */
void
shared_request_scan(void)
{
	Assert(LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));
	shared->scan_wanted = true;
	shared_wake_launcher();
}
