/*
 * shared.c
 *		The daemon's shared memory: databases, tasks and worker slots.
 */
#include "postgres.h"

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

Size
shared_size(void)
{
	return header_size() + hash_estimate_size(MAX_DATABASES, sizeof(Database)) +
		   hash_estimate_size(TASK_ENTRIES, sizeof(Task));
}

/* True if this process has created the memory rather than attached to it. */
bool
shared_init(void)
{
	HASHCTL databases = {.keysize = sizeof(Oid), .entrysize = sizeof(Database)};
	HASHCTL tasks = {.keysize = sizeof(TaskKey), .entrysize = sizeof(Task)};
	int flags = HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE;
	bool found;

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

Database *
shared_find_database(Oid oid)
{
	Assert(LWLockHeldByMe(&shared->lock));
	return hash_search(shared_databases, &oid, HASH_FIND, NULL);
}

/* NULL if there are too many. */
Database *
shared_enter_database(Oid oid)
{
	bool found;
	Database *database = hash_search(shared_databases, &oid, HASH_ENTER_NULL, &found);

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

/* It must have no worker. */
void
shared_remove_database(Database *database)
{
	dlist_head *const queues[] = {&database->live, &database->backlog, &database->waiting};

	for (size_t i = 0; i < lengthof(queues); i++)
	{
		while (!dlist_is_empty(queues[i]))
			hash_search(shared_tasks, dlist_container(Task, link, dlist_pop_head_node(queues[i])),
						HASH_REMOVE, NULL);
	}
	dlist_delete(&database->link);
	hash_search(shared_databases, &database->oid, HASH_REMOVE, NULL);
}

void
shared_wake_launcher(void)
{
	if (shared->launcher != NULL)
		SetLatch(shared->launcher);
}
