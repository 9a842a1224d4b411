/*
 * parking.c
 *		Keeps the events of a held key from the applier.
 *
 * An event that fails holds its keys: a fold's rows, or else its stream.  A later
 * event with a held key waits, and holds its own keys in turn.  An event whose keys
 * cannot be computed holds its stream, so every event is checked against that too.
 *
 * A hold counts only for events after the one that made it.  So a late event passes
 * what it precedes.  So too, the holds of an attempt that was rolled back can stay
 * in memory: the next attempt goes over the same events, and makes them again.
 */
#include "postgres.h"

#include "lib/qunique.h"
#include "miscadmin.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"

#include "agent/parking.h"
#include "base/attempt.h"
#include "catalog/parked.h"
#include "pass/blame.h"
#include "store/reader.h"

#define FIRST_KEYS 16

typedef struct Hold
{
	uint64 key;
	int64 seq_id; /* the first event that holds it */
	int64 behind;
} Hold;

struct Parking
{
	const Shard *shard;
	Applier *applier;
	List *released; /* by number */
	HTAB *holds;
	MemoryContext chunk_context;

	/* Of the chunk in hand. */
	Event *events;
	int count;
	int next;
	KeyList keys; /* of the next event */
	bool failed;  /* the one event has, and is parked whether or not it is held */
	Event *kept;  /* NULL as long as all are */
	int nkept;
	List *parked;
	const Event *stopper; /* the first that can be neither kept nor parked */
};

static void
hold_keys(Parking *parking, const Parked *event)
{
	for (int i = 0; i < event->nkeys; i++)
	{
		bool found;
		Hold *hold = hash_search(parking->holds, &event->keys[i], HASH_ENTER, &found);

		if (!found || hold->seq_id >= event->seq_id)
			*hold = (Hold){event->keys[i], event->seq_id, event->behind};
	}
}

/* It lasts as long as the current memory context.  "released" is NIL except in a release. */
Parking *
parking_open(const Shard *shard, Applier *applier, List *released)
{
	Parking *parking = palloc(sizeof(Parking));
	List *holders = parked_read_holders(shard);
	HASHCTL control = {
		.keysize = sizeof(uint64), .entrysize = sizeof(Hold), .hcxt = CurrentMemoryContext};

	*parking = (Parking){.shard = shard,
						 .applier = applier,
						 .released = released,
						 .keys = {palloc(FIRST_KEYS * sizeof(uint64)), 0, FIRST_KEYS}};
	parking->chunk_context = AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon parking", ALLOCSET_DEFAULT_SIZES);
	parking->holds = hash_create("projection_daemon holds", 2L * list_length(holders) + 1, &control,
								 HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	foreach_ptr(Parked, holder, holders)
	{
		CHECK_FOR_INTERRUPTS();
		hold_keys(parking, holder);
	}
	return parking;
}

static bool
is_idle(const Parking *parking)
{
	return hash_get_num_entries(parking->holds) == 0 && parking->released == NIL;
}

/* What parking_sift() needs of an event, besides what the applier does. */
uint32
parking_fields(const Parking *parking)
{
	return is_idle(parking) ? 0 : STREAM_KEY_FIELDS(parking->shard->lane->store);
}

static inline int64
released_number(const Parking *parking, int index)
{
	return ((Released *) list_nth(parking->released, index))->seq_id;
}

/* The index of the first released event above this number. */
static int
seek_released(const Parking *parking, int64 after)
{
	int low = 0;
	int high = list_length(parking->released);

	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (released_number(parking, middle) <= after)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static Released *
find_released(const Parking *parking, int64 seq_id)
{
	if (parking->released == NIL)
		return NULL;
	return list_nth(parking->released, seek_released(parking, seq_id - 1));
}

/* The next released events above this number that follow one another.  There must be one. */
SeqRange
parking_next_released(const Parking *parking, int64 after)
{
	int index = seek_released(parking, after);
	SeqRange run = {released_number(parking, index), released_number(parking, index), 0};

	while (++index < list_length(parking->released) && run.last - run.first < MAX_CHUNK_EVENTS &&
		   released_number(parking, index) == run.last + 1)
		run.last++;
	return run;
}

/* The earliest letter that holds any of the listed keys against this event, or 0. */
static int64
find_letter(const Parking *parking, int64 seq_id)
{
	int64 behind = 0;

	for (int i = 0; i < parking->keys.count; i++)
	{
		Hold *hold = hash_search(parking->holds, &parking->keys.keys[i], HASH_FIND, NULL);

		if (hold != NULL && hold->seq_id < seq_id && (behind == 0 || hold->behind < behind))
			behind = hold->behind;
	}
	return behind;
}

static int
compare_keys(const void *left, const void *right)
{
	uint64 a = *(const uint64 *) left;
	uint64 b = *(const uint64 *) right;

	return (a > b) - (a < b);
}

/* Parks an event with the first so many of the listed keys.  False if that would be too many. */
static bool
park(Parking *parking, const Event *event, int64 behind, int nkeys)
{
	uint64 *keys = parking->keys.keys;
	Parked *parked = palloc0(sizeof(Parked));
	int64 total = hash_get_num_entries(parking->holds);
	bool holds_first = false;
	int added = 0;

	parked->seq_id = event_seq_id(event);
	parked->behind = behind;
	parked->replay = parking->applier->replaying;
	parked->late = parking->released != NIL ? find_released(parking, parked->seq_id)->late
											: parking->applier->late;
	if (parking->shard->lane->store->tenancy == TENANCY_CONJOINED)
		parked->tenant = event_text(event, EVENT_TENANT_ID);

	qsort(keys, nkeys, sizeof(uint64), compare_keys);
	nkeys = (int) qunique(keys, nkeys, sizeof(uint64), compare_keys);
	for (int i = 0; i < nkeys; i++)
	{
		Hold *hold = hash_search(parking->holds, &keys[i], HASH_FIND, NULL);

		added += hold == NULL;
		holds_first |= hold == NULL || hold->seq_id >= parked->seq_id;
	}

	/* A release has no shard to pause, and cannot add more than the limit let in. */
	if (added > 0 && total + added > MAX_PARKED_KEYS && parking->released == NIL)
		return false;
	if (holds_first || behind == parked->seq_id)
	{
		parked->keys = memcpy(palloc(nkeys * sizeof(uint64)), keys, nkeys * sizeof(uint64));
		parked->nkeys = nkeys;
		hold_keys(parking, parked);
	}
	parking->parked = lappend(parking->parked, parked);
	return true;
}

/* Decides about the next event, whose keys have been listed as far as they could be. */
static void
place_event(Parking *parking, bool complete)
{
	const Applier *applier = parking->applier;
	Event *event = &parking->events[parking->next++];
	int64 seq_id = event_seq_id(event);
	Released *released = find_released(parking, seq_id);
	int nrows = parking->keys.count;
	int64 behind;

	keys_add_stream(&parking->keys, applier->lane->store, event, !applier->merges_tenants);
	behind = find_letter(parking, seq_id);

	if (parking->stopper != NULL)
		;
	else if (behind == 0 && !parking->failed)
	{
		if (released != NULL && released->refusal != NULL)
			parking->stopper = event;
		if (parking->kept != NULL)
			parking->kept[parking->nkept] = *event;
		parking->nkept++;
	}
	else
	{
		MemoryContext caller = MemoryContextSwitchTo(parking->chunk_context);
		bool by_rows = complete && applier->list_keys != NULL && (nrows > 0 || !parking->failed);
		bool has_letter = behind == 0 || (released != NULL && released->letter != NULL);

		if (parking->kept == NULL)
			parking->kept = memcpy(palloc(parking->count * sizeof(Event)), parking->events,
								   parking->nkept * sizeof(Event));
		if (!park(parking, event, has_letter ? seq_id : behind,
				  by_rows ? nrows : parking->keys.count))
			parking->stopper = event;
		MemoryContextSwitchTo(caller);
	}
	if (released != NULL)
		released->fate = behind != 0 ? FATE_HELD : parking->failed ? FATE_FAILED : FATE_APPLIED;
	parking->keys.count = 0;
}

static void
keys_listed(void *parking)
{
	place_event(parking, true);
}

static void
list_keys(void *arg)
{
	Parking *parking = arg;

	parking->applier->list_keys(parking->applier, &parking->events[parking->next],
								parking->count - parking->next,
								&(KeyVisitor){&parking->keys, keys_listed, parking});
}

/* Raises an error again, unless it is the event's own. */
static bool
has_failed(ErrorData *error)
{
	if (error != NULL && blame_classify(error) != FAILURE_EVENT)
		ReThrowError(error);
	return error != NULL;
}

static void
begin_chunk(Parking *parking, Event *events, int count, bool failed)
{
	parking->events = events;
	parking->count = count;
	parking->failed = failed;
	parking->next = parking->nkept = parking->keys.count = 0;
	parking->kept = NULL;
	parking->parked = NIL;
	parking->stopper = NULL;
}

/*
 * A key that cannot be computed does not fail its event here, since the rules may
 * never get to the one that has it.  If they do, the applier says so.
 */
static void
place_events(Parking *parking)
{
	while (parking->next < parking->count)
	{
		CHECK_FOR_INTERRUPTS();
		if (parking->applier->list_keys == NULL || has_failed(attempt_run(list_keys, parking)))
			place_event(parking, false);
	}
}

static char *
describe_limit(void)
{
	return psprintf("more than %d keys would be parked, which points to a broken rule",
					MAX_PARKED_KEYS);
}

/*
 * In an attempt, parks those of a chunk's events that have to wait.  *events becomes
 * the others, which last until the next call, and their number is returned.
 */
int
parking_sift(Parking *parking, Event **events, int count)
{
	MemoryContext caller;

	if (is_idle(parking))
		return count;
	MemoryContextReset(parking->chunk_context);
	caller = MemoryContextSwitchTo(parking->chunk_context);
	begin_chunk(parking, *events, count, false);
	place_events(parking);

	if (parking->stopper != NULL)
	{
		Released *released = find_released(parking, event_seq_id(parking->stopper));

		applier_set_current(parking->applier, parking->stopper, 1);
		ereport(ERROR,
				errcode(released != NULL ? ERRCODE_DATA_EXCEPTION : ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg_internal("%s", released != NULL ? released->refusal : describe_limit()));
	}
	parked_add(parking->shard, parking->parked);
	MemoryContextSwitchTo(caller);
	if (parking->kept != NULL)
		*events = parking->kept;
	return parking->nkept;
}

/* An event that the applier's selection cannot read has only its stream. */
static void
place_readable(void *arg)
{
	Parking *parking = arg;
	Applier *applier = parking->applier;
	Selection selection = applier->selection;
	Reader *reader;
	Event *event;

	selection.include_archived = true;
	selection.fields |= STREAM_KEY_FIELDS(applier->lane->store);
	reader = reader_open(applier->lane, &selection, InvalidSnapshot);
	event = reader_read_one(reader, event_seq_id(parking->events));
	if (event != NULL)
		applier->list_keys(applier, event, 1, &(KeyVisitor){&parking->keys, keys_listed, parking});
	reader_close(reader);
}

static void
write_letter(Parking *parking, Letter *letter)
{
	Released *released = find_released(parking, letter->seq_id);
	bool again = released != NULL && released->letter != NULL;

	if (again)
		letter->id = released->letter->id;
	ledger_write_letter(parking->shard->lane->store, letter, again);
	if (released == NULL)
		return;

	/* The caller of a release reads it, and allocated the list. */
	released->letter = MemoryContextAllocZero(GetMemoryChunkContext(released), sizeof(Letter));
	released->letter->id = letter->id;
	released->letter->message =
		MemoryContextStrdup(GetMemoryChunkContext(released), letter->message);
}

/*
 * Parks an event that has failed, and writes its letter unless it has to wait for an
 * earlier one anyway.  False if too many keys are parked: the letter then says so.
 */
bool
parking_settle(Parking *parking, Letter *letter)
{
	const Lane *lane = parking->shard->lane;
	Event *event = reader_fetch(lane, letter->seq_id, STREAM_KEY_FIELDS(lane->store));
	Event bare = {.values[EVENT_SEQ_ID] = Int64GetDatum(letter->seq_id)};
	Parked *parked;

	memset(bare.nulls, true, sizeof(bare.nulls));
	MemoryContextReset(parking->chunk_context);
	begin_chunk(parking, event != NULL ? event : &bare, 1, true);
	if (parking->applier->list_keys != NULL)
		(void) has_failed(attempt_run(place_readable, parking));
	if (parking->next == 0)
		place_event(parking, false);

	if (parking->stopper != NULL)
	{
		if (strcmp(letter->message, describe_limit()) != 0)
			letter->message =
				psprintf("%s; this event fails: %s", describe_limit(), letter->message);
		return false;
	}
	parked = linitial(parking->parked);
	parked_add(parking->shard, parking->parked);
	if (parked->behind == parked->seq_id)
		write_letter(parking, letter);
	return true;
}
