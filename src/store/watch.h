/*
 * watch.h
 *		The stores whose appends every backend watches, in shared memory.
 */
#ifndef PD_WATCH_H
#define PD_WATCH_H

#include "datatype/timestamp.h"

#include "utils/relcache.h"

#include "store/lane.h"

#define MAX_WATCHED_STORES 8192

/* A backend's copy of what it needs at commit. */
typedef struct WatchedStore
{
	Oid events;
	Oid namespace;			  /* of its partitions; invalid if they may be anywhere */
	Oid sequence;			  /* invalid if the store is partitioned */
	AttrNumber number_column; /* invalid if the store is a replica */
	AttrNumber tenant_column; /* invalid unless it is partitioned */
	int slot;
} WatchedStore;

/* Numbers that may have been drawn for a later transaction to insert. */
typedef struct LooseNumbers
{
	int64 upto;
	TimestampTz drawn_at;
} LooseNumbers;

/* What one process that refreshes a store's mark leaves for the next. */
typedef enum WatchNote
{
	NOTE_OF_MARK,
	NOTE_OF_LEDGER,
	WATCH_NOTES
} WatchNote;

#define WATCH_NOTE_BYTES 64

extern Size watch_shmem_size(void);
extern void watch_shmem_init(void);

extern bool watch_is_watched(const Store *store);
extern bool watch_store(const Store *store);
extern void watch_keep_only(Oid database, List *events, TimestampTz since);
extern int watch_list(const WatchedStore **stores);

/* What watch_get_mark() gives until a mark has been set. */
#define MARK_UNKNOWN PG_INT64_MAX

extern const WatchedStore *watch_find_numbered(Relation relation);
extern void watch_set_mark(const Lane *lane, int64 mark);
extern void watch_offer_mark(const Lane *lane, int64 mark);
extern int64 watch_get_mark(const WatchedStore *store, const char *tenant, size_t length);

extern void watch_note_loose(const WatchedStore *store);
extern bool watch_get_loose(const Store *store, LooseNumbers *loose);
extern void watch_put_note(const Store *store, WatchNote which, const void *note, Size size);
extern void watch_get_note(const Store *store, WatchNote which, void *note, Size size);

#endif
