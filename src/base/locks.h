/*
 * locks.h
 *		The extension's own locks, and who holds or waits for a lock.
 */
#ifndef PD_LOCKS_H
#define PD_LOCKS_H

#include "nodes/pg_list.h"
#include "storage/lock.h"
#include "storage/lockdefs.h"

/* In the order in which they are taken; tables come last. */
typedef enum LockKind
{
	LOCK_DEFINITIONS, /* the database's set of stores and projections */
	LOCK_TENANTS,	  /* adding a tenant to a store */
	LOCK_PROJECTION,  /* shared for one shard, exclusive for all */
	LOCK_SHARD,		  /* ExclusiveLock for a batch, AccessExclusiveLock for control */
	LOCK_SHARED_KEYS, /* the same modes; for shards that must run one at a time */
	LOCK_MARK,		  /* refreshing a lane's mark */
	LOCK_REBUILD,	  /* a step of an online rebuild; only ever tried */
	LOCK_HISTORY	  /* keeps a rebuild and a removal of events apart; taken before a shard's */
} LockKind;

extern void locks_take(LockKind kind, uint64 id, LOCKMODE mode);
extern bool locks_try(LockKind kind, uint64 id, LOCKMODE mode);
extern void locks_release(LockKind kind, uint64 id, LOCKMODE mode);
extern bool locks_hold(LockKind kind, uint64 id, LOCKMODE mode);
extern List *locks_list_holders(LockKind kind, uint64 id, LOCKMODE mode);
extern int locks_find_waiter(LockKind kind, uint64 id, LOCKMODE mode);

/* These concern any heavyweight lock, not only ours. */
extern List *locks_list_conflicts(const LOCKTAG *tag, LOCKMODE mode);
extern List *locks_list_blockers(int pid);
extern bool locks_is_waiting(const PGPROC *proc);
extern bool locks_are_wanted(bool by_batches_too);
extern bool locks_hold_for_writing(Oid relid);

#endif
