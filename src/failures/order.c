/*
 * order.c
 *		Finds out whether events that have not been applied have been overtaken.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "failures/order.h"
#include "failures/parking.h"
#include "failures/skips.h"
#include "failures/unapplied.h"
#include "pass/pass.h"
#include "pass/user_code.h"
#include "store/reader.h"
#include "store/source.h"

/* The last event that has been applied to a key. */
typedef struct LastEvent
{
	uint64 key;
	int64 seq_id;
} LastEvent;

static void
enter_keys(const EventKeys *event, void *survey)
{
	for (int i = 0; i < holds_count_own_keys(event, false); i++)
		((LastEvent *) hash_search(survey, &event->keys[i], HASH_ENTER, NULL))->seq_id = 0;
}

static void
note_applied(const EventKeys *event, void *survey)
{
	for (int i = 0; i < holds_count_own_keys(event, false); i++)
	{
		LastEvent *last = hash_search(survey, &event->keys[i], HASH_FIND, NULL);

		if (last != NULL)
			last->seq_id = Max(last->seq_id, event->seq_id);
	}
}

/* Visits the keys of the events with after < seq_id <= upto that are in "only", unless that is NIL, and not excluded. */
static void
visit_keys(Applier *applier, int64 after, int64 upto, List *only, List *excluded, KeysVisitor visit,
		   void *arg)
{
	Pass pass = pass_make(applier);

	pass.position = after;
	pass.upto = upto;
	pass.only = only;
	pass.excluded = excluded;
	pass_list_keys(&pass, visit, arg);
}

/* Surveys the later events of each event's stream, where an index finds those. */
static void
survey_streams(const Shard *shard, Applier *applier, List *numbers, List *unapplied, HTAB *survey)
{
	const Store *store = shard->lane->store;

	foreach_ptr(SeqRange, range, numbers)
	{
		for (int64 seq_id = range->first; seq_id <= range->last; seq_id++)
		{
			Event *event =
				reader_fetch(shard->lane, seq_id, FIELD(EVENT_STREAM_KEY) | FIELD(EVENT_TENANT_ID));
			List *stream = NIL;

			CHECK_FOR_INTERRUPTS();
			if (event != NULL && !event->nulls[EVENT_STREAM_KEY])
				stream = store->source->list_stream_events(
					store,
					value_of(store_column_type(store, EVENT_STREAM_KEY),
							 event->values[EVENT_STREAM_KEY]),
					event_text(event, EVENT_TENANT_ID));
			if (stream != NIL)
				visit_keys(applier, seq_id, shard->position, stream, unapplied, note_applied,
						   survey);
			MemoryContextReset(CurrentMemoryContext);
		}
	}
}

/* Surveys all applied events above a number, a portion of the parked ones at a time. */
static void
survey_lane(const Shard *shard, Applier *applier, int64 after, List *unapplied, HTAB *survey)
{
	while (after < shard->position)
	{
		List *parked = parking_read(shard, after, PARKED_PORTION);
		int64 upto = list_length(parked) == PARKED_PORTION
						 ? Min(((Parked *) llast(parked))->seq_id, shard->position)
						 : shard->position;

		visit_keys(
			applier, after, upto, NIL,
			ranges_union(ranges_intersect(list_make1(event_range(after + 1, upto)), unapplied),
						 parking_list_numbers(parked)),
			note_applied, survey);
		MemoryContextReset(CurrentMemoryContext);
		after = upto;
	}
}

/*
 * Finds the last applied event of each key that the events with these numbers have and, if
 * asked, that the parked events have.  The applier is the shard's, and the letters are its lane's.
 */
HTAB *
order_survey(const Shard *shard, Applier *applier, Letters letters, List *numbers, bool with_parked)
{
	HASHCTL control = {
		.keysize = sizeof(uint64), .entrysize = sizeof(LastEvent), .hcxt = CurrentMemoryContext};
	HTAB *survey =
		hash_create("projection_daemon order", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	List *unapplied =
		ranges_union(ranges_union(unapplied_read_left_out(shard), unapplied_read_discarded(shard)),
					 dead_letters_numbers(letters));
	int64 first = numbers != NIL ? ((SeqRange *) linitial(numbers))->first : PG_INT64_MAX;
	MemoryContext caller = CurrentMemoryContext;

	/* A stream that is a plain column is always known, so only a late event can have been overtaken while it was parked. */
	bool by_stream = applier->list_keys == NULL && shard->lane->store->map == NULL;
	List *parked;

	if (with_parked && by_stream)
		numbers = ranges_union(numbers, parking_read_numbers(shard, PARKED_LATE));
	if (numbers != NIL && by_stream)
		unapplied = ranges_union(unapplied, parking_read_numbers(shard, PARKED_ALL));
	MemoryContextSwitchTo(
		AllocSetContextCreate(caller, "projection_daemon survey", ALLOCSET_DEFAULT_SIZES));
	if (numbers != NIL)
		visit_keys(applier, 0, PG_INT64_MAX, numbers, NIL, enter_keys, survey);
	for (int64 after = 0;
		 with_parked && !by_stream && (parked = parking_read(shard, after, PARKED_PORTION)) != NIL;)
	{
		first = Min(first, ((Parked *) linitial(parked))->seq_id);
		after = ((Parked *) llast(parked))->seq_id;
		visit_keys(applier, 0, after, parking_list_numbers(parked), NIL, enter_keys, survey);
		MemoryContextReset(CurrentMemoryContext);
	}
	if (by_stream)
		survey_streams(shard, applier, numbers, unapplied, survey);
	else
		survey_lane(shard, applier, first, unapplied, survey);
	MemoryContextDelete(MemoryContextSwitchTo(caller));
	return survey;
}

/* The number of a later event that has been applied to one of this event's keys, or 0. */
int64
order_find_overtaker(HTAB *survey, const EventKeys *event)
{
	for (int i = 0; i < holds_count_own_keys(event, false); i++)
	{
		const LastEvent *last = hash_search(survey, &event->keys[i], HASH_FIND, NULL);

		if (last != NULL && last->seq_id > event->seq_id)
			return last->seq_id;
	}
	return 0;
}

typedef struct Adoption
{
	const Shard *shard;
	HTAB *survey;
	Holds *holds;
} Adoption;

static void
park_unless_overtaken(const EventKeys *event, void *arg)
{
	const Adoption *adoption = arg;

	if (order_find_overtaker(adoption->survey, event) == 0)
		parking_add(adoption->shard, list_make1(holds_add(adoption->holds, event, event->seq_id)));
}

/*
 * For a shard that goes on from another's position, and parks: makes the letters that it finds
 * hold their keys.  For one that later events have overtaken already, that would be too late.
 */
void
order_park_letters(const Shard *shard, Letters all)
{
	Letters letters = dead_letters_of_lane(all, shard->lane);
	List *numbers = ranges_subtract(dead_letters_numbers(letters),
									ranges_union(skips_read(shard), ranges_above(shard->position)));
	Adoption adoption = {shard, NULL, holds_create(NULL)};
	Applier *applier;

	parking_forget(shard, ranges_above(0), NIL);
	if (numbers == NIL || shard->projection->on_error != ON_ERROR_PARK)
		return;
	applier = user_code_open(shard->projection, shard->lane);
	adoption.survey = order_survey(shard, applier, letters, numbers, false);
	visit_keys(applier, 0, shard->position, numbers, NIL, park_unless_overtaken, &adoption);
	user_code_close(applier);
}
