/*
 * kept.h
 *		The rows that a replica's publisher has deleted, and that a shard still needs.
 */
#ifndef PD_KEPT_H
#define PD_KEPT_H

#include "executor/tuptable.h"

#include "store/lane.h"

/*
 * Gets each row that the publisher has deleted or truncated just before it goes, whether at
 * once or, after it has been kept, in a refresh of the mark.  It may come back in this transaction.
 */
typedef void (*RemovalHook)(Relation leaf, TupleTableSlot *row);

extern RemovalHook kept_removal_hook;

/* "root" is the store's table, and the row is one of the leaf's. */
extern bool kept_keep(Oid root, Relation leaf, TupleTableSlot *row);
extern bool kept_gives_way(Oid root, Relation leaf, TupleTableSlot *row);
extern void kept_note_removal(Relation leaf, TupleTableSlot *row);
extern bool kept_release(Oid root, Relation leaf, TupleTableSlot *row);

extern void kept_before_truncate(Oid root, Oid relid, bool is_replicated);
extern void kept_after_truncate(void);

typedef enum PurgeOutcome
{
	PURGE_DONE,	   /* no row is kept */
	PURGE_WAITING, /* those that are left are still needed */
	PURGE_MORE	   /* call again */
} PurgeOutcome;

extern PurgeOutcome kept_purge(const Lane *lane);
extern void kept_purge_all(const Store *store);
extern int64 kept_count(const Store *store);

#endif
