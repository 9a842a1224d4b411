/*
 * holds.c
 *		The keys that failed events hold against later ones.
 *
 * An event that fails holds its keys: a fold's rows, or else its stream.  A later event
 * with a held key waits, and holds its own keys in turn.  An event whose rows cannot be
 * computed holds its stream, so every event is checked against that too.
 *
 * Holds live in memory only.  They are worked out from the parked events under the
 * definitions of the moment, so no change of a key, a type or a map can outdate them.
 *
 * A hold counts only for events after the one that made it.  So a late event passes
 * what it precedes.  So too, the holds of an attempt that was rolled back can stay:
 * the next attempt goes over the same events, and makes them again.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "applier/blame.h"
#include "pass/holds.h"

#define FIRST_KEYS 64

/* Every event is looked up while any key is held.  A key is a hash already. */
#define SH_PREFIX holdhash
#define SH_ELEMENT_TYPE Hold
#define SH_KEY_TYPE uint64
#define SH_KEY key
#define SH_HASH_KEY(table, key) ((uint32) (key))
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

struct Holds
{
	holdhash_hash *table; /* NULL until there is a hold */
	const Holds *earlier;
	int64 count; /* of the keys, with those of "earlier" */
};

/* The keys of a chunk's events, while they are being listed. */
typedef struct Listing
{
	Applier *applier;
	const Event *events;
	int count;
	EventKeys *result;
	int done;
	KeyList list;
	int first; /* in the list, of the event in hand */
} Listing;

/* Completes the keys of the event in hand with its stream, and goes on to the next. */
static void
end_event(Listing *listing, bool has_rows)
{
	const Applier *applier = listing->applier;
	const Event *event = &listing->events[listing->done];
	int rows = has_rows ? listing->list.count - listing->first : -1;

	if (rows <= 0 || !applier->has_one_key)
		keys_add_stream(&listing->list, applier->lane->store, event, !applier->merges_tenants);
	listing->result[listing->done++] =
		(EventKeys){.seq_id = event_seq_id(event),
					.tenant = applier->lane->store->tenancy == TENANCY_CONJOINED
								  ? event_text(event, EVENT_TENANT_ID)
								  : NULL,
					.count = listing->list.count - listing->first,
					.rows = rows};
	listing->first = listing->list.count;
}

static void
rows_listed(void *listing)
{
	end_event(listing, true);
}

static void
list_rest(void *arg)
{
	Listing *listing = arg;

	listing->applier->list_keys(listing->applier, &listing->events[listing->done],
								listing->count - listing->done,
								&(KeyVisitor){&listing->list, rows_listed, listing});
}

/*
 * Works out the keys of a chunk's events, in the current memory context.  A key that
 * cannot be computed fails no event here, since the rules may never get to the one
 * that has it.
 */
EventKeys *
holds_list_keys(Applier *applier, const Event *events, int count)
{
	Listing listing = {.applier = applier,
					   .events = events,
					   .count = count,
					   .result = palloc(count * sizeof(EventKeys)),
					   .list = {palloc(FIRST_KEYS * sizeof(uint64)), 0, FIRST_KEYS}};
	uint64 *keys;

	while (listing.done < count)
	{
		CHECK_FOR_INTERRUPTS();
		if (applier->list_keys == NULL || !blame_attempt(list_rest, &listing))
			end_event(&listing, false);
	}
	keys = listing.list.keys;
	for (int i = 0; i < count; keys += listing.result[i++].count)
		listing.result[i].keys = keys;
	return listing.result;
}

/* How many of its first keys an event holds: its rows or, where those are not known, its stream too. */
int
holds_count_own_keys(const EventKeys *event, bool failed)
{
	return event->rows > 0 || (event->rows == 0 && !failed) ? event->rows : event->count;
}

/* They last as long as the current memory context.  They include "earlier", if given, and leave it as it is. */
Holds *
holds_create(const Holds *earlier)
{
	Holds *holds = palloc(sizeof(Holds));

	*holds = (Holds){.earlier = earlier, .count = earlier != NULL ? earlier->count : 0};
	return holds;
}

int64
holds_count(const Holds *holds)
{
	return holds->count;
}

/* The hold on a key that counts from the lowest number, or NULL. */
static const Hold *
find_hold(const Holds *holds, uint64 key)
{
	const Hold *first = NULL;

	for (; holds != NULL; holds = holds->earlier)
	{
		const Hold *hold = holds->table != NULL ? holdhash_lookup(holds->table, key) : NULL;

		if (hold != NULL && (first == NULL || hold->seq_id < first->seq_id))
			first = hold;
	}
	return first;
}

/* The number of the earliest dead letter that the event has to wait for, or 0. */
int64
holds_find(const Holds *holds, const EventKeys *event)
{
	int64 behind = 0;

	for (int i = 0; i < event->count; i++)
	{
		const Hold *hold = find_hold(holds, event->keys[i]);

		if (hold != NULL && hold->seq_id < event->seq_id && (behind == 0 || hold->behind < behind))
			behind = hold->behind;
	}
	return behind;
}

static int
compare_keys(const void *left, const void *right)
{
	return (*(const uint64 *) left > *(const uint64 *) right) -
		   (*(const uint64 *) left < *(const uint64 *) right);
}

/* Makes an event that waits behind a letter, or is that letter's, hold its keys.  Given no holds, it only describes it. */
Parked *
holds_add(Holds *holds, const EventKeys *event, int64 behind)
{
	int count = holds != NULL ? holds_count_own_keys(event, behind == event->seq_id) : 0;
	Parked *parked = palloc(sizeof(Parked));

	Assert(behind > 0 && behind <= event->seq_id);
	*parked = (Parked){.seq_id = event->seq_id, .behind = behind, .tenant = event->tenant};
	qsort(event->keys, count, sizeof(uint64), compare_keys);
	for (int i = 0; i < count; i++)
	{
		const Hold *before = find_hold(holds, event->keys[i]);
		Hold *hold;
		bool found;

		if ((before != NULL && before->seq_id < event->seq_id) ||
			(i > 0 && event->keys[i] == event->keys[i - 1]))
			continue;
		if (holds->table == NULL)
			holds->table = holdhash_create(GetMemoryChunkContext(holds), FIRST_KEYS, NULL);
		holds->count += before == NULL;
		parked->new_keys++;
		hold = holdhash_insert(holds->table, event->keys[i], &found);
		hold->seq_id = event->seq_id;
		hold->behind = behind;
	}
	return parked;
}

/* Lists each Hold, for another process.  The holds may be NULL. */
List *
holds_export(const Holds *holds)
{
	List *exported = NIL;

	for (; holds != NULL; holds = holds->earlier)
	{
		holdhash_iterator iterator;
		Hold *hold;

		if (holds->table == NULL)
			continue;
		holdhash_start_iterate(holds->table, &iterator);
		while ((hold = holdhash_iterate(holds->table, &iterator)) != NULL)
			exported = lappend(exported, hold);
	}
	return exported;
}

/* The reverse, or NULL if there are none. */
Holds *
holds_import(List *exported)
{
	Holds *holds;

	if (exported == NIL)
		return NULL;
	holds = holds_create(NULL);
	holds->table = holdhash_create(CurrentMemoryContext, list_length(exported), NULL);
	foreach_ptr(Hold, given, exported)
	{
		bool found;
		Hold *hold = holdhash_insert(holds->table, given->key, &found);

		if (!found || given->seq_id < hold->seq_id)
			*hold = *given;
		holds->count += !found;
	}
	return holds;
}
