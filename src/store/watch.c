/*
 * watch.c
 *		The stores whose appends every backend watches, in shared memory.
 *
 * A committing backend must know, at next to no cost, whether it touched an
 * event store.  It keeps a copy of its database's entries and compares one
 * counter to learn that the copy is out of date.
 *
 * An entry also records loose numbers.  A client may draw its numbers in one
 * transaction and insert them in another, so that for a moment no lock stands
 * for them.
 */
#include "postgres.h"

#include "catalog/partition.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#include "store/sequence.h"
#include "store/watch.h"

typedef struct WatchEntry
{
	Oid database; /* invalid if the slot is free */
	WatchedStore store;
	TimestampTz watched_since;
	int64 mark; /* no lower than the stored one; read without the lock */
	LooseNumbers loose;
	int64 loose_file; /* the sequence's, when they were drawn */
	char notes[WATCH_NOTES][WATCH_NOTE_BYTES];
} WatchEntry;

/* The marks of partitioned stores are cached.  A tenant's may be in any of a few slots from its hash on. */
#define TENANT_SLOTS 32768
#define TENANT_PROBES 8

/* It is read without the lock, so its key is 0 while it is being given to another tenant. */
typedef struct TenantMark
{
	uint64 key;
	int64 mark;
} TenantMark;

typedef struct WatchTable
{
	LWLock lock;
	pg_atomic_uint64 generation;
	int nslots; /* no slot from here on is in use */
	WatchEntry entries[MAX_WATCHED_STORES];
	TenantMark tenants[TENANT_SLOTS];
} WatchTable;

static WatchTable *table = NULL;

static WatchedStore *my_stores = NULL;
static int my_count = 0;
static uint64 my_generation = 0;

Size
watch_shmem_size(void)
{
	return sizeof(WatchTable);
}

void
watch_shmem_init(void)
{
	bool found;

	table = ShmemInitStruct("projection_daemon stores", sizeof(WatchTable), &found);
	if (!found)
	{
		LWLockInitialize(&table->lock, LWLockNewTrancheId());
		pg_atomic_init_u64(&table->generation, 0);
		table->nslots = 0;
		memset(table->tenants, 0, sizeof(table->tenants));
	}
	LWLockRegisterTranche(table->lock.tranche, "projection_daemon stores");
}

/* It runs at commit, so it must not fail: without memory, nothing is watched. */
static void
copy_my_stores(void)
{
	int count = 0;

	LWLockAcquire(&table->lock, LW_SHARED);
	for (int i = 0; i < table->nslots; i++)
		count += table->entries[i].database == MyDatabaseId;

	if (my_stores != NULL)
		pfree(my_stores);
	my_count = 0;
	my_stores = MemoryContextAllocExtended(TopMemoryContext, count * sizeof(WatchedStore),
										   MCXT_ALLOC_NO_OOM);
	if (my_stores != NULL)
	{
		for (int i = 0; i < table->nslots; i++)
		{
			if (table->entries[i].database == MyDatabaseId)
				my_stores[my_count++] = table->entries[i].store;
		}
		my_generation = pg_atomic_read_u64(&table->generation);
	}
	LWLockRelease(&table->lock);
}

/* This database's stores.  The array lasts until the next call of a function here. */
int
watch_list(const WatchedStore **stores)
{
	if (table != NULL && OidIsValid(MyDatabaseId) &&
		pg_atomic_read_u64(&table->generation) != my_generation)
		copy_my_stores();
	*stores = my_stores;
	return my_count;
}

/* Marten keeps its partitions in the store's schema.  Other tables' may be anywhere. */
static Oid
partition_namespace(const Store *store)
{
	return store_has_own_ledger(store) ? InvalidOid : store->namespace;
}

static const WatchedStore *
find_store(const Store *store)
{
	const WatchedStore *stores;
	int count = watch_list(&stores);

	for (int i = 0; i < count; i++)
	{
		if (stores[i].events == store->events.relid &&
			stores[i].sequence == (store_is_partitioned(store) ? InvalidOid : store->sequence) &&
			stores[i].namespace == partition_namespace(store))
			return &stores[i];
	}
	return NULL;
}

/* Returns NULL, without the lock, if the slot has been given away. */
static WatchEntry *
lock_entry(const WatchedStore *store, LWLockMode mode)
{
	WatchEntry *entry;

	if (store == NULL)
		return NULL;
	entry = &table->entries[store->slot];
	LWLockAcquire(&table->lock, mode);
	if (entry->database == MyDatabaseId && entry->store.events == store->events)
		return entry;
	LWLockRelease(&table->lock);
	return NULL;
}

/* The table's entry, or else a free one.  Needs the lock. */
static int
choose_slot(Oid events)
{
	int free_slot = table->nslots;

	for (int i = table->nslots - 1; i >= 0; i--)
	{
		WatchEntry *entry = &table->entries[i];

		if (entry->database == MyDatabaseId && entry->store.events == events)
			return i;
		if (!OidIsValid(entry->database))
			free_slot = i;
	}
	return free_slot;
}

bool
watch_is_watched(const Store *store)
{
	return find_store(store) != NULL;
}

/* False without the preload, or if the table is full. */
bool
watch_store(const Store *store)
{
	WatchedStore watched = {
		store->events.relid,
		partition_namespace(store),
		(store_is_partitioned(store) ? InvalidOid : store->sequence),
		!store->replica ? get_attnum(store->events.relid, store->columns.fields[EVENT_SEQ_ID])
						: InvalidAttrNumber,
		store_is_partitioned(store)
			? get_attnum(store->events.relid, store->columns.fields[EVENT_TENANT_ID])
			: InvalidAttrNumber,
		0};
	bool watchable;

	if (table == NULL)
		return false;
	if (watch_is_watched(store))
		return true;

	LWLockAcquire(&table->lock, LW_EXCLUSIVE);
	watched.slot = choose_slot(watched.events);
	watchable = watched.slot < MAX_WATCHED_STORES;
	if (watchable)
	{
		/* Nobody saw how the numbers so far were drawn. */
		table->entries[watched.slot] = (WatchEntry){
			.database = MyDatabaseId,
			.store = watched,
			.mark = MARK_UNKNOWN,
			.watched_since = GetCurrentTimestamp(),
			.loose = {OidIsValid(watched.sequence) ? PG_INT64_MAX : 0, GetCurrentTimestamp()}};
		table->nslots = Max(table->nslots, watched.slot + 1);
		pg_atomic_fetch_add_u64(&table->generation, 1);
	}
	LWLockRelease(&table->lock);

	/* Those drawn from here on are seen, so the doubt ends at the sequence's value. */
	if (watchable && OidIsValid(watched.sequence))
		watch_note_loose(&watched);
	return watchable;
}

/*
 * Forgets a database's stores, but for those with the given events tables and
 * those added since the given time, whose attach_store() may not have
 * committed yet.  A store that is forgotten too early is watched again by the
 * next look at its mark.
 */
void
watch_keep_only(Oid database, List *events, TimestampTz since)
{
	LWLockAcquire(&table->lock, LW_EXCLUSIVE);
	for (int i = 0; i < table->nslots; i++)
	{
		WatchEntry *entry = &table->entries[i];

		if (entry->database == database && entry->watched_since < since &&
			!list_member_oid(events, entry->store.events))
		{
			entry->database = InvalidOid;
			pg_atomic_fetch_add_u64(&table->generation, 1);
		}
	}
	LWLockRelease(&table->lock);
}

/* Call before the locks are released, so that whoever waits for them finds the note. */
void
watch_note_loose(const WatchedStore *store)
{
	WatchedStore watched = *store;
	SequenceState sequence;
	WatchEntry *entry;

	if (!sequence_read(watched.sequence, &sequence))
		return;
	entry = lock_entry(&watched, LW_EXCLUSIVE);
	if (entry == NULL)
		return;
	if (entry->loose.upto == PG_INT64_MAX || entry->loose.upto < sequence.value ||
		entry->loose_file != sequence.file)
		entry->loose.upto = sequence.value;
	entry->loose_file = sequence.file;
	entry->loose.drawn_at = GetCurrentTimestamp();
	LWLockRelease(&table->lock);
}

/* False if the store cannot be watched. */
bool
watch_get_loose(const Store *store, LooseNumbers *loose)
{
	WatchEntry *entry = watch_store(store) ? lock_entry(find_store(store), LW_SHARED) : NULL;

	if (entry == NULL)
		return false;
	*loose = entry->loose;
	LWLockRelease(&table->lock);
	return true;
}

/* Lets a wait outlive the worker that began it, when databases share the workers. */
void
watch_put_note(const Store *store, WatchNote which, const void *note, Size size)
{
	WatchEntry *entry = lock_entry(find_store(store), LW_EXCLUSIVE);

	Assert(size <= WATCH_NOTE_BYTES);
	if (entry == NULL)
		return;
	memcpy(entry->notes[which], note, size);
	LWLockRelease(&table->lock);
}

/* Zeroes if none has been put.  Leaves *note alone if the store is not watched. */
void
watch_get_note(const Store *store, WatchNote which, void *note, Size size)
{
	WatchEntry *entry = lock_entry(find_store(store), LW_SHARED);

	if (entry == NULL)
		return;
	memcpy(note, entry->notes[which], size);
	LWLockRelease(&table->lock);
}

/* The store whose events table this is or is a partition of, unless that is a replica; or NULL.  It lasts as watch_list()'s array does. */
const WatchedStore *
watch_find_numbered(Relation relation)
{
	const WatchedStore *stores;
	int count = watch_list(&stores);
	List *ancestors = NIL;

	for (int i = 0; i < count; i++)
	{
		if (stores[i].number_column == InvalidAttrNumber)
			continue;
		if (ancestors == NIL && relation->rd_rel->relispartition)
			ancestors = get_partition_ancestors(RelationGetRelid(relation));
		if (stores[i].events == RelationGetRelid(relation) ||
			list_member_oid(ancestors, stores[i].events))
			return &stores[i];
	}
	return NULL;
}

/* Never 0. */
static uint64
tenant_key(Oid events, const char *tenant, size_t length)
{
	return hash_bytes_extended((const unsigned char *) tenant, (int) length,
							   (uint64) MyDatabaseId << 32 | events) |
		   UINT64CONST(1) << 63;
}

/* The slot that has this key or, failing that, the one to put it in. */
static volatile TenantMark *
find_tenant_slot(uint64 key)
{
	for (int i = 0; i < TENANT_PROBES; i++)
	{
		volatile TenantMark *slot = &table->tenants[(key + i) % TENANT_SLOTS];

		if (slot->key == key || slot->key == 0)
			return slot;
	}
	return &table->tenants[(key + (key >> 32) % TENANT_PROBES) % TENANT_SLOTS];
}

/* Caches a tenant's mark.  Only a refresh of the mark may replace the one that is there. */
static void
put_tenant_mark(const Lane *lane, int64 mark, bool replace)
{
	uint64 key = tenant_key(lane->store->events.relid, lane->tenant, strlen(lane->tenant));
	volatile TenantMark *slot;

	if (table == NULL)
		return;
	LWLockAcquire(&table->lock, LW_EXCLUSIVE);
	slot = find_tenant_slot(key);
	if (slot->key != key)
	{
		slot->key = 0;
		pg_write_barrier();
		slot->mark = mark;
		pg_write_barrier();
		slot->key = key;
	}
	else if (replace)
		slot->mark = mark;
	LWLockRelease(&table->lock);
}

/* The same for any lane. */
static void
put_mark(const Lane *lane, int64 mark, bool replace)
{
	WatchEntry *entry;

	if (lane->tenant != NULL)
		put_tenant_mark(lane, mark, replace);
	else if ((entry = lock_entry(find_store(lane->store), LW_EXCLUSIVE)) != NULL)
	{
		if (replace || entry->mark == MARK_UNKNOWN)
			entry->mark = mark;
		LWLockRelease(&table->lock);
	}
}

/* Tells appending sessions how far a lane's mark is.  Call it before a higher mark is committed. */
void
watch_set_mark(const Lane *lane, int64 mark)
{
	put_mark(lane, mark, true);
}

/* For a session that has had to read a lane's stored mark. */
void
watch_offer_mark(const Lane *lane, int64 mark)
{
	put_mark(lane, mark, false);
}

/*
 * A row above this number is an ordinary append.  The tenant is NULL unless the store is
 * partitioned.  Each append asks, so it takes no lock; 64 bits are read at once.
 */
int64
watch_get_mark(const WatchedStore *store, const char *tenant, size_t length)
{
	volatile TenantMark *slot;
	uint64 key;
	int64 mark;

	if (tenant == NULL)
		return *(volatile int64 *) &table->entries[store->slot].mark;
	key = tenant_key(store->events, tenant, length);
	slot = find_tenant_slot(key);
	if (slot->key != key)
		return MARK_UNKNOWN;
	pg_read_barrier();
	mark = slot->mark;
	pg_read_barrier();
	return slot->key == key ? mark : MARK_UNKNOWN;
}
