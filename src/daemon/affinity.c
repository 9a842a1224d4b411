/*
 * affinity.c
 *		Which workers may take the tasks whose code keeps session state.
 *
 * Once a role's code has used session state in a worker, no other role's code may
 * do so there; see base/session.c.  Nobody can tell beforehand whether a task's code
 * will, so we remember those that have.  The scheduler gives such a task only to a
 * worker that the same role has claimed, or that nobody has.
 *
 * This is a hint.  A task that reaches the wrong worker is stopped there, at the
 * price of a new process.
 */
#include "postgres.h"

#include "daemon/affinity.h"

/* All shards of a projection run the same code, so they share an entry. */
static TaskKey
entry_key(TaskKey key)
{
	if (key.kind == TASK_SHARD)
	{
		key.relid = InvalidOid;
		key.lane = 0;
	}
	return key;
}

/* Returns the entry for a task, or NULL. */
static Affinity *
find_entry(const TaskKey *key)
{
	TaskKey wanted = entry_key(*key);

	for (uint64 i = 0; i < Min(shared->affinities_added, MAX_AFFINITIES); i++)
	{
		if (memcmp(&shared->affinities[i].key, &wanted, sizeof(TaskKey)) == 0)
			return &shared->affinities[i];
	}
	return NULL;
}

/* Records that a task's code uses session state as the role.  The oldest entry makes room. */
void
affinity_remember(const TaskKey *key, Oid role)
{
	Affinity *entry;

	Assert(LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));

	/* The other kinds of task serve one projection or store after another. */
	if (key->kind != TASK_SHARD && key->kind != TASK_MARK)
		return;
	entry = find_entry(key);
	if (entry == NULL)
		entry = &shared->affinities[shared->affinities_added++ % MAX_AFFINITIES];
	*entry = (Affinity){entry_key(*key), role};
}

/* Returns the role as which a task's code is known to use session state, or InvalidOid. */
Oid
affinity_recall(const TaskKey *key)
{
	const Affinity *entry = find_entry(key);

	return entry != NULL ? entry->role : InvalidOid;
}
