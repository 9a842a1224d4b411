/*
 * parking.c
 *		The events that a shard has parked: dead letters that hold keys, and those that wait behind them.
 *
 * Only their numbers are stored.  Each process works out the keys that they hold, and
 * keeps those until a definition, a function or the projection's table changes.  It
 * finds newly parked events by their higher numbers; any other change of the table is
 * announced.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/changes.h"
#include "base/memo.h"
#include "base/names.h"
#include "failures/parking.h"
#include "pass/pass.h"

/* The holds of a shard's parked events up to a number, as this process has worked them out. */
typedef struct KnownHolds
{
	uint64 changes; /* 0 while they are not valid */
	int64 upto;
	Holds *holds; /* in a memory context of their own */
} KnownHolds;

typedef struct WaitingCount
{
	uint64 letter;
	int64 count;
} WaitingCount;

#define LANE_KEY(projection, lane)                                                                 \
	value_text((projection)->store->name), value_text(lane_key(lane)),                             \
		value_text((projection)->identity)

/* Reads a Parked event, without its tenant, from the columns that follow the shard's key. */
static Parked
read_parked(SqlResult *row)
{
	Parked parked = {.behind = sql_int8(row), .place = *tables_place(row)};
	Value late;
	Value new_keys;

	parked.seq_id = sql_int8(row);
	late = sql_value(sql_skip_to(row, "late"));
	parked.late = !late.isnull && DatumGetBool(late.datum);
	new_keys = sql_value(sql_skip_to(row, "new_keys"));
	parked.new_keys =
		new_keys.isnull ? parked.behind == parked.seq_id : DatumGetInt32(new_keys.datum);
	return parked;
}

/* Has the projection parked events on this lane or, given NULL, on any? */
bool
parking_has_any(const Projection *projection, Lane *lane)
{
	ParkedTally tally;

	if (lane != NULL)
		return tables_has(TABLE_SHARD_PARKED, VALUES(LANE_KEY(projection, lane)));
	tally = parking_tally(projection, NULL);
	return tally.keys + tally.waiting > 0;
}

/*
 * Counts the parked keys and events on this lane or, given NULL, on all, including lanes that
 * the store no longer has.
 */
ParkedTally
parking_tally(const Projection *projection, Lane *lane)
{
	TableScan *scan = tables_scan(TABLE_SHARD_PARKED,
								  lane != NULL ? VALUES(LANE_KEY(projection, lane))
											   : VALUES(value_text(projection->store->name)),
								  0);
	ParkedTally tally = {0};

	while (tables_next(scan))
	{
		Parked parked;

		if (lane == NULL &&
			!scan_text_equals(sql_value(sql_skip_to(&scan->row, "projection")).datum,
							  projection->identity))
			continue;
		parked = read_parked(&scan->row);
		tally.keys += Max(parked.new_keys, parked.behind == parked.seq_id);
		tally.waiting += parked.behind != parked.seq_id;
	}
	tables_end(scan);
	return tally;
}

static uint64
hash_letter(const char *tenant, const char *identity, int64 seq_id)
{
	return names_hash(identity, names_hash(tenant, seq_id));
}

/* Counts the events behind each letter of a store, for parking_get_count(). */
HTAB *
parking_count_behind_letters(const Store *store)
{
	HASHCTL control = {
		.keysize = sizeof(uint64), .entrysize = sizeof(WaitingCount), .hcxt = CurrentMemoryContext};
	HTAB *counts = hash_create("projection_daemon waiting", 16, &control,
							   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	TableScan *scan = tables_scan(TABLE_SHARD_PARKED, VALUES(value_text(store->name)), 0);

	while (tables_next(scan))
	{
		char *tenant = sql_text(&scan->row);
		char *identity = sql_text(&scan->row);
		Parked parked = read_parked(&scan->row);
		uint64 letter = hash_letter(tenant, identity, parked.behind);
		bool found;
		WaitingCount *entry = hash_search(counts, &letter, HASH_ENTER, &found);

		entry->count = (found ? entry->count : 0) + (parked.behind != parked.seq_id);
		pfree(tenant);
		pfree(identity);
	}
	tables_end(scan);
	return counts;
}

/* How many events wait behind the letter of this event. */
int64
parking_get_count(HTAB *counts, const Projection *runner, const Lane *lane, int64 seq_id)
{
	uint64 letter = hash_letter(lane_key(lane), runner->identity, seq_id);
	const WaitingCount *entry = hash_search(counts, &letter, HASH_FIND, NULL);

	return entry != NULL ? entry->count : 0;
}

/* Up to so many of the Parked events above a number, in order and without their tenants. */
List *
parking_read(const Shard *shard, int64 after, int most)
{
	TableScan *scan = tables_scan(TABLE_SHARD_PARKED, VALUES(SHARD_KEY(shard)), after);
	List *events = NIL;

	while (list_length(events) < most && tables_next(scan))
	{
		events = lappend(events, palloc(sizeof(Parked)));
		*(Parked *) llast(events) = read_parked(&scan->row);
	}
	tables_end(scan);
	return events;
}

/* The numbers of a list of Parked events, which is in order, as SeqRanges. */
List *
parking_list_numbers(List *parked)
{
	List *numbers = NIL;

	foreach_ptr(Parked, event, parked)
		numbers = ranges_append(numbers, event->seq_id, event->seq_id);
	return numbers;
}

/* The numbers of the parked events of a kind, as SeqRanges. */
List *
parking_read_numbers(const Shard *shard, ParkedKind kind)
{
	TableScan *scan = tables_scan(TABLE_SHARD_PARKED, VALUES(SHARD_KEY(shard)), 0);
	List *numbers = NIL;

	while (tables_next(scan))
	{
		Parked parked = read_parked(&scan->row);

		if (kind == PARKED_ALL ||
			(kind == PARKED_LATE ? parked.late : parked.behind == parked.seq_id))
			numbers = ranges_append(numbers, parked.seq_id, parked.seq_id);
	}
	tables_end(scan);
	return numbers;
}

/* The tables whose changes can give the parked events other keys, or announce other events. */
static List *
list_sources(const Shard *shard)
{
	List *relids = list_make1_oid(tables_relid(TABLE_SHARD_PARKED));

	foreach_ptr(char, name, shard->projection->tables)
		relids = lappend_oid(relids, names_find_relation(name, true));
	return relids;
}

/* Adds the holds of the events that have been parked since this process last looked. */
static void
learn_holds(KnownHolds *known, const Shard *shard, Applier *applier)
{
	MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon parked", ALLOCSET_DEFAULT_SIZES));
	List *parked;

	while ((parked = parking_read(shard, known->upto, PARKED_PORTION)) != NIL)
	{
		pass_restore_holds(applier, known->holds, parked);
		known->upto = ((Parked *) llast(parked))->seq_id;
		MemoryContextReset(CurrentMemoryContext);
	}
	MemoryContextDelete(MemoryContextSwitchTo(caller));
}

/* Holds for a batch of the shard, which start with those of its parked events.  The applier is the shard's. */
Holds *
parking_get_holds(const Shard *shard, Applier *applier)
{
	static Memo memo;
	KnownHolds *known;
	uint64 changes;

	if (!parking_has_any(shard->projection, shard->lane))
		return holds_create(NULL);

	known = memo_get(&memo, shard->projection->generation, shard->id, sizeof(KnownHolds));
	changes = changes_count_for(list_sources(shard));
	if (known->changes != changes)
	{
		MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(
			GetMemoryChunkContext(known), "projection_daemon holds", ALLOCSET_SMALL_SIZES));

		if (known->holds != NULL)
			MemoryContextDelete(GetMemoryChunkContext(known->holds));
		*known = (KnownHolds){.holds = holds_create(NULL)};
		MemoryContextSwitchTo(caller);
	}
	known->changes = 0;
	learn_holds(known, shard, applier);
	known->changes = changes;
	return holds_create(known->holds);
}

static void
insert_parked(const Shard *shard, const Parked *event)
{
	tables_insert(TABLE_SHARD_PARKED,
				  VALUES(SHARD_KEY(shard), value_int8(event->behind), value_int8(event->seq_id),
						 value_text(event->tenant), UNCHANGED, value_bool(event->late), UNCHANGED,
						 value_int4(event->new_keys)));
}

/* Records events as Parked.  They are in order. */
void
parking_add(const Shard *shard, List *parked)
{
	foreach_ptr(Parked, event, parked)
	{
		CHECK_FOR_INTERRUPTS();
		insert_parked(shard, event);
	}
	if (parked != NIL && ((Parked *) linitial(parked))->seq_id <= shard->position)
		tables_announce_change(TABLE_SHARD_PARKED);
}

/* Changes the row of an event that has been read or, given NULL, removes it.  The caller announces the change of the table. */
void
parking_change(const Parked *stored, const Parked *now)
{
	ItemPointerData place = stored->place;

	if (now == NULL)
		(void) tables_remove(TABLE_SHARD_PARKED, &place, true);
	else
		(void) tables_update(TABLE_SHARD_PARKED, &place, "behind",
							 VALUES(value_int8(now->behind), UNCHANGED, UNCHANGED, UNCHANGED,
									UNCHANGED, UNCHANGED, value_int4(now->new_keys)),
							 true);
}

/* Records an event as Parked, in place of any row that it has.  The caller announces the change of the table. */
void
parking_put(const Shard *shard, const Parked *parked)
{
	(void) tables_delete(TABLE_SHARD_PARKED, VALUES(SHARD_KEY(shard), value_int8(parked->seq_id)));
	insert_parked(shard, parked);
}

/* Removes the events whose numbers are in the SeqRanges, and which are of these tenants unless that is NIL. */
void
parking_forget(const Shard *shard, List *numbers, List *tenants)
{
	TableScan *scan = tables_scan(TABLE_SHARD_PARKED, VALUES(SHARD_KEY(shard)), 0);
	bool any = false;

	while (tables_next(scan))
	{
		bool matches = ranges_contain(numbers, sql_int8(sql_skip_to(&scan->row, "seq_id")));
		Value tenant = sql_value(&scan->row);
		bool of_tenants = tenants == NIL;

		foreach_ptr(char, wanted, tenants)
			of_tenants |= !tenant.isnull && scan_text_equals(tenant.datum, wanted);
		if (matches && of_tenants)
			any |= tables_remove(TABLE_SHARD_PARKED, tables_place(&scan->row), true);
	}
	tables_end(scan);
	if (any)
		tables_announce_change(TABLE_SHARD_PARKED);
}
