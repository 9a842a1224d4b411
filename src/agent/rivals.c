/*
 * rivals.c
 *		Another daemon that runs one of our shards.
 *
 * Both daemons move the position only from the value that they have read, so the loser of a
 * race should roll back.  But Marten counts the rows of a whole batch of statements.  If the
 * projection's own SQL has written any, it overlooks that it has lost, and commits the events
 * a second time.  So a hook in its session fails the statement that has found no position to move.
 * Its agent has the old position in memory, so that goes on after we pause or hand back the projection.
 *
 * That protects whatever rolls back.  A subscription's or consumer's effects outside the database
 * do not, so such a shard stops at the first sign of a rival, until an operator resumes it.  So does
 * every shard on a server without the hook.  There are four signs:
 *
 * - the position has gone ahead of the one that we wrote;
 * - the ledger has another agent's stamp, which Marten writes only if it is told to;
 * - a session holds the lock of a HotCold daemon, which Wolverine does not take;
 * - the hook has failed a statement.  That transaction rolls back, so the note is in shared memory.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"

#include "agent/rivals.h"
#include "applier/blame.h"
#include "base/names.h"
#include "base/settings.h"
#include "catalog/cache.h"
#include "marten/progression.h"

/* A note may push out another shard's, whose rival then leaves a new one when it next loses. */
#define NOTE_SLOTS 256

typedef enum NoteKind
{
	NOTE_LOST_RACE,	  /* on a shard */
	NOTE_HANDED_BACK, /* on a projection */
	NOTE_KINDS
} NoteKind;

static ExecutorFinish_hook_type next_executor_finish = NULL;

/* What stands for a shard or a projection in a note. */
static uint64
note_for(const Store *store, const char *identity)
{
	return names_hash(identity, names_hash(store->name, MyDatabaseId));
}

/* The place of a note.  The array is small enough for the server's spare shared memory. */
static pg_atomic_uint64 *
slot_for(NoteKind kind, uint64 note)
{
	static pg_atomic_uint64 *slots = NULL;

	if (slots == NULL)
	{
		bool found;

		LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
		slots = ShmemInitStruct("projection_daemon rivals",
								NOTE_KINDS * NOTE_SLOTS * sizeof(*slots), &found);
		for (int i = 0; !found && i < NOTE_KINDS * NOTE_SLOTS; i++)
			pg_atomic_init_u64(&slots[i], 0);
		LWLockRelease(AddinShmemInitLock);
	}
	return &slots[(uint64) kind * NOTE_SLOTS + note % NOTE_SLOTS];
}

static void
leave_note(NoteKind kind, const Store *store, const char *identity)
{
	uint64 note = note_for(store, identity);

	pg_atomic_write_u64(slot_for(kind, note), note);
}

static bool
has_note(NoteKind kind, const Store *store, const char *identity)
{
	uint64 note = note_for(store, identity);

	return pg_atomic_read_u64(slot_for(kind, note)) == note;
}

/* Is the store's entry a shard of a projection that is ours, or was?  If we run it, notes the lost race. */
static bool
meets_rival(const Catalog *catalog, const Store *store, const char *entry)
{
	List *projections = cache_list_projections(catalog, store);
	char *identity = pstrdup(entry);

	/* A tenant may follow the projection's identity, and either may have colons. */
	for (char *end = strchr(identity, '\0'); end != NULL; end = strrchr(identity, ':'))
	{
		CHECK_FOR_INTERRUPTS();
		*end = '\0';
		foreach_ptr(Projection, projection, projections)
		{
			if (strcmp(projection->identity, identity) != 0)
				continue;
			if (!projection->stopped)
				leave_note(NOTE_LOST_RACE, store, entry);
			return true;
		}
		if (has_note(NOTE_HANDED_BACK, store, identity))
			return true;
	}
	return false;
}

/* Raises an error if the entry, which a statement has failed to move, is one that we may have moved. */
static void
refuse_lost_swap(Oid table, const char *entry)
{
	char *other_version;
	Catalog *catalog = cache_try_get(&other_version);

	if (catalog == NULL)
		return;
	foreach_ptr(Store, store, catalog->stores)
	{
		if (progression_is_table(store, table) && meets_rival(catalog, store, entry))
			ereport(
				ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("projection_daemon runs shard \"%s\", and has moved its position", entry),
				errdetail("This transaction would apply events a second time."),
				errhint("Take the projection out of one of the two daemons."));
	}
}

static void
executor_finish(QueryDesc *query)
{
	const char *entry;
	Oid table;

	if (next_executor_finish != NULL)
		next_executor_finish(query);
	else
		standard_ExecutorFinish(query);
	if (query->operation == CMD_UPDATE && query->estate->es_processed == 0 &&
		(entry = progression_recognize_swap(query, &table)) != NULL)
		refuse_lost_swap(table, entry);
}

void
rivals_install_hook(void)
{
	next_executor_finish = ExecutorFinish_hook;
	ExecutorFinish_hook = executor_finish;
}

/* Has a rival stamped the shard's entry, or lost a race, since we last recorded one? */
bool
rivals_left_trace(const Shard *shard)
{
	return shard->telemetry.foreign ||
		   has_note(NOTE_LOST_RACE, shard->lane->store, shard->identity);
}

/* For the tracker, once it has recorded the rival.  A stamp goes when ours is written. */
void
rivals_forget_trace(const Shard *shard)
{
	uint64 note = note_for(shard->lane->store, shard->identity);

	(void) pg_atomic_compare_exchange_u64(slot_for(NOTE_LOST_RACE, note), &note, 0);
}

/* Keeps the hook on the rows of a projection that is dropped with its progress. */
void
rivals_note_hand_back(const Projection *projection)
{
	leave_note(NOTE_HANDED_BACK, projection->store, projection->identity);
}

/* Could a rival that loses a race leave effects behind? */
static bool
is_unprotected(const Projection *projection)
{
	foreach_ptr(Projection, part, projection_parts(projection))
		if (part->kind == KIND_SUBSCRIPTION || part->kind == KIND_CONSUMER)
			return true;
	return !settings_preloaded;
}

/* Has another writer moved the position ahead?  No daemon goes beyond the numbers that have been drawn. */
static bool
is_overtaken(const Shard *shard)
{
	return shard->stored && shard->valid_until == ALWAYS_VALID &&
		   shard->position > shard->published &&
		   shard->position <= lane_lock(shard->lane).sequence.value;
}

/* Has the shard a rival beside which it must not run?  Resuming it sets its attempts to 0. */
bool
rivals_must_stop(const Shard *shard)
{
	const Store *store = shard->lane->store;

	if (shard->state == SHARD_STOPPED || store_has_own_ledger(store) ||
		!is_unprotected(shard->projection))
		return false;
	return (shard->failure.kind == FAILURE_CONFLICT && shard->attempts > 0) ||
		   is_overtaken(shard) || rivals_left_trace(shard) ||
		   store->ledger->is_claimed(store, shard->projection->identity);
}

/* Raises the error with which such a shard pauses. */
void
rivals_check(const Shard *shard)
{
	if (rivals_must_stop(shard))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_IN_USE),
			errmsg(
				"another daemon runs shard \"%s\" too, so an event could take effect twice; take the projection out of that daemon, and call resume()",
				shard->identity),
			err_generic_string(PG_DIAG_CONSTRAINT_NAME, POSITION_CONFLICT));
}
