/*
 * locks.c
 *		The extension's own locks.
 *
 * They are advisory locks that last to the end of the transaction.  The SQL
 * functions for advisory locks put 1 or 2 into the tag's last field, so ours,
 * which count from LOCK_CLASS, can meet neither a user's nor Marten's.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/compat.h"
#include "base/locks.h"

#define LOCK_CLASS 28770

static LOCKTAG
make_tag(LockKind kind, uint64 id)
{
	LOCKTAG tag;

	SET_LOCKTAG_ADVISORY(tag, MyDatabaseId, (uint32) (id >> 32), (uint32) id, LOCK_CLASS + kind);
	return tag;
}

static bool
acquire(LockKind kind, uint64 id, LOCKMODE mode, bool nowait)
{
	LOCKTAG tag = make_tag(kind, id);

	return LockAcquire(&tag, mode, false, nowait) != LOCKACQUIRE_NOT_AVAIL;
}

void
locks_take(LockKind kind, uint64 id, LOCKMODE mode)
{
	(void) acquire(kind, id, mode, false);
}

bool
locks_try(LockKind kind, uint64 id, LOCKMODE mode)
{
	return acquire(kind, id, mode, true);
}

/* Do we hold this lock while someone else waits for it? */
bool
locks_wanted(LockKind kind, uint64 id, LOCKMODE mode)
{
	LOCKTAG tag = make_tag(kind, id);

	return compat_lock_held(&tag, mode) && LockHasWaiters(&tag, mode, false);
}

/* Does this transaction hold the lock that INSERT and nextval() take? */
bool
locks_hold_for_writing(Oid relid)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
	return compat_lock_held(&tag, RowExclusiveLock);
}
