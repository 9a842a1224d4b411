/*
 * watch.h
 *		The stores whose appends every backend watches, in shared memory.
 */
#ifndef PD_WATCH_H
#define PD_WATCH_H

#include "datatype/timestamp.h"

#include "store/store.h"

#define MAX_WATCHED_STORES 8192

/* A backend's copy of what it needs at commit. */
typedef struct WatchedStore
{
	Oid events;
	Oid namespace;
	Oid sequence; /* invalid if the store is partitioned */
	int slot;
} WatchedStore;

/* Numbers that may have been drawn for a later transaction to insert. */
typedef struct LooseNumbers
{
	int64 upto;
	TimestampTz drawn_at;
} LooseNumbers;

/* A stretch whose drawers have all ended, and which may be passed after a wait. */
typedef struct Grace
{
	int64 target;
	int64 loose_upto;
	TimestampTz ends_at;
	uint64 files; /* of the table and sequence that it was observed on */
} Grace;

/* How far Marten's mark row may go, and the wait for the holes above that. */
typedef struct RowHold
{
	uint64 files; /* of the table and sequence that it was observed on */
	int64 cleared;

	int64 upto;				 /* the sequence's value ... */
	TimestampTz read_at;	 /* ... at this time */
	TimestampTz drawn_after; /* no number above "cleared" is older; zero if unknown */
	TimestampTz stale_at;	 /* a transaction that begins later is not waited for */
	TransactionId next_xid;	 /* nor a prepared one from here on; invalid until needed */
} RowHold;

extern Size watch_shmem_size(void);
extern void watch_shmem_init(void);

extern bool watch_is_watched(const Store *store);
extern bool watch_store(const Store *store);
extern void watch_keep_only(Oid database, List *events, TimestampTz since);
extern int watch_list(const WatchedStore **stores);

extern void watch_note_loose(const WatchedStore *store);
extern bool watch_get_loose(const Store *store, LooseNumbers *loose);
extern void watch_share_grace(const Store *store, const Grace *grace);
extern Grace watch_get_grace(const Store *store);
extern void watch_share_row_hold(const Store *store, const RowHold *hold);
extern void watch_get_row_hold(const Store *store, RowHold *hold);

#endif
