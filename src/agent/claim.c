/*
 * claim.c
 *		Locking a shard, for a batch or for control, and finding out who has.
 *
 * Read the projection's definition again once the lock is granted: it may have
 * changed meanwhile.
 */
#include "postgres.h"

#include "utils/guc.h"

#include "agent/claim.h"
#include "base/attempt.h"
#include "base/clock.h"
#include "base/locks.h"
#include "base/names.h"

/* Less than the launcher lets a batch wait for a lock. */
#define KEYS_PATIENCE MSECS(200)

/* How often this process has claimed shards for control. */
static uint64 controls = 0;

static void
take(uint64 projection_id, const Lane *lane, LOCKMODE mode)
{
	locks_take(LOCK_PROJECTION, projection_id, ShareLock);
	locks_take(LOCK_SHARD, shard_id(projection_id, lane), mode);
}

bool
claim_try_for_batch(uint64 projection_id, const Lane *lane)
{
	return locks_try(LOCK_PROJECTION, projection_id, ShareLock) &&
		   locks_try(LOCK_SHARD, shard_id(projection_id, lane), ExclusiveLock);
}

void
claim_for_batch(uint64 projection_id, const Lane *lane)
{
	take(projection_id, lane, ExclusiveLock);
}

/* Without a lane, all shards.  The stronger mode only tells control from a batch. */
void
claim_for_control(uint64 projection_id, const Lane *lane)
{
	controls++;
	if (lane != NULL)
		take(projection_id, lane, AccessExclusiveLock);
	else
		locks_take(LOCK_PROJECTION, projection_id, ExclusiveLock);
}

/* A count that each claim for control raises. */
uint64
claim_count_controls(void)
{
	return controls;
}

/* For a consumer's reader.  It keeps out control functions, but neither a batch nor other readers. */
bool
claim_try_for_reader(uint64 projection_id, const Lane *lane)
{
	return locks_try(LOCK_PROJECTION, projection_id, ShareLock) &&
		   locks_try(LOCK_SHARD, shard_id(projection_id, lane), AccessShareLock);
}

static uint64
partition_id(uint64 projection_id, const Lane *lane, int partition)
{
	return names_hash("partition", shard_id(projection_id, lane) + partition);
}

/* For a reader that has claimed the shard: takes one of its partitions, unless another has it. */
bool
claim_try_partition(uint64 projection_id, const Lane *lane, int partition)
{
	return locks_try(LOCK_SHARD, partition_id(projection_id, lane, partition), ExclusiveLock);
}

void
claim_release_partition(uint64 projection_id, const Lane *lane, int partition)
{
	locks_release(LOCK_SHARD, partition_id(projection_id, lane, partition), ExclusiveLock);
}

/* Does another transaction hold this partition of a consumer's shard? */
bool
claim_has_reader(const Shard *shard, int partition)
{
	return locks_list_holders(LOCK_SHARD,
							  partition_id(shard->projection->id, shard->lane, partition),
							  ExclusiveLock) != NIL;
}

/* Runs in a subtransaction, so that the lock timeout ends only the wait. */
static void
await_keys(void *arg)
{
	const Projection *projection = arg;
	int64 patience =
		projection->timeout > 0 ? Min(KEYS_PATIENCE, projection->timeout / 4) : KEYS_PATIENCE;
	int level = NewGUCNestLevel();

	(void) set_config_option("lock_timeout", psprintf("%d", (int) Max(patience / MSECS(1), 1)),
							 PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	locks_take(LOCK_SHARED_KEYS, projection->id, ExclusiveLock);
	AtEOXact_GUC(false, level);
}

/*
 * For a batch whose rows other tenants' shards can meet.  Waiting in the lock
 * manager makes another batch give way, and serves the waiters in order.  A
 * control function does not give way, so it is not worth a worker's time.
 */
bool
claim_keys_for_batch(const Projection *projection, bool wait_for_ever)
{
	ErrorData *error = NULL;

	if (wait_for_ever)
		locks_take(LOCK_SHARED_KEYS, projection->id, ExclusiveLock);
	else if (!locks_try(LOCK_SHARED_KEYS, projection->id, ExclusiveLock))
	{
		if (locks_list_holders(LOCK_SHARED_KEYS, projection->id, AccessShareLock) != NIL)
			return false;
		error = attempt_run(await_keys, unconstify(Projection *, projection));
	}
	if (error != NULL && error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
		ReThrowError(error);
	return error == NULL;
}

void
claim_keys_for_control(uint64 projection_id)
{
	locks_take(LOCK_SHARED_KEYS, projection_id, AccessExclusiveLock);
}

/* Has this transaction claimed the shard, in any way? */
bool
claim_is_held(const Shard *shard)
{
	return locks_hold(LOCK_SHARD, shard->id, ExclusiveLock) ||
		   locks_hold(LOCK_SHARD, shard->id, AccessShareLock) || claim_is_for_control(shard);
}

/* Has this transaction claimed the shard for control? */
bool
claim_is_for_control(const Shard *shard)
{
	return locks_hold(LOCK_SHARD, shard->id, AccessExclusiveLock) ||
		   locks_hold(LOCK_PROJECTION, shard->projection->id, ExclusiveLock);
}

/* The other transactions that have claimed the shard for control, as holders. */
List *
claim_list_controllers(const Shard *shard)
{
	uint64 projection_id = shard->projection->id;
	List *holders = locks_list_holders(LOCK_PROJECTION, projection_id, ShareLock);

	holders = list_concat(holders, locks_list_holders(LOCK_SHARD, shard->id, AccessShareLock));
	return list_concat(holders,
					   locks_list_holders(LOCK_SHARED_KEYS, projection_id, AccessShareLock));
}

/* The pid of a process that waits to control all shards, behind which no batch starts, or 0. */
int
claim_find_waiting_controller(const Shard *shard)
{
	return locks_find_waiter(LOCK_PROJECTION, shard->projection->id, ExclusiveLock);
}

/* The pid of another process that runs a batch of the shard or, as a reader, has its events; or 0. */
int
claim_find_runner(const Shard *shard)
{
	List *holders = locks_list_holders(LOCK_SHARD, shard->id, AccessExclusiveLock);
	PGPROC *proc;

	if (holders == NIL || claim_list_controllers(shard) != NIL)
		return 0;
	proc = compat_vxid_proc(*(VirtualTransactionId *) linitial(holders));
	return proc != NULL ? proc->pid : 0;
}
