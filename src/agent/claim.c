/*
 * claim.c
 *		Locking a shard, for a batch or for control, and finding out who has.
 *
 * Read the projection's definition again once the lock is granted: it may have
 * changed meanwhile.
 */
#include "postgres.h"

#include "agent/claim.h"
#include "base/compat.h"
#include "base/locks.h"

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
	if (lane != NULL)
		take(projection_id, lane, AccessExclusiveLock);
	else
		locks_take(LOCK_PROJECTION, projection_id, ExclusiveLock);
}

/* The other transactions that have claimed the shard for control, as holders. */
List *
claim_list_controllers(const Shard *shard)
{
	return list_concat(locks_list_holders(LOCK_PROJECTION, shard->projection->id, ShareLock),
					   locks_list_holders(LOCK_SHARD, shard->id, AccessShareLock));
}

/* The pid of the other process that runs a batch of the shard, or 0. */
int
claim_find_runner(const Shard *shard)
{
	List *holders = locks_list_holders(LOCK_SHARD, shard->id, ShareLock);
	PGPROC *proc;

	if (holders == NIL || claim_list_controllers(shard) != NIL)
		return 0;
	proc = compat_vxid_proc(*(VirtualTransactionId *) linitial(holders));
	return proc != NULL ? proc->pid : 0;
}
