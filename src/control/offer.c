/*
 * offer.c
 *		A consumer's retry: offers its dead letters, and what has waited for them, to the readers again.
 *
 * The events become ones that the shard has yet to pass: its position goes back to the first of
 * them, and a receipt covers all the others from there on.  So they come in order, before the
 * later events of their keys, and count as lag until they are acknowledged.
 */
#include "postgres.h"

#include "agent/tracker.h"
#include "control/offer.h"
#include "failures/parking.h"
#include "pass/pass.h"
#include "pass/user_code.h"
#include "store/ranges.h"

typedef struct Found
{
	List *numbers;
	MemoryContext context;
} Found;

static void
note_found(const EventKeys *event, void *arg)
{
	Found *found = arg;
	MemoryContext caller = MemoryContextSwitchTo(found->context);

	found->numbers = ranges_append(found->numbers, event->seq_id, event->seq_id);
	MemoryContextSwitchTo(caller);
}

/* Those of the numbers at which there is an event that the consumer takes. */
static List *
list_taken(const Shard *shard, List *numbers)
{
	Found found = {NIL, CurrentMemoryContext};
	Applier *applier;
	Pass pass;

	if (numbers == NIL)
		return NIL;
	applier = user_code_open(shard->projection, shard->lane);
	pass = pass_make(applier);
	pass.only = numbers;
	pass.upto = PG_INT64_MAX;
	pass_list_keys(&pass, note_found, &found);
	user_code_close(applier);
	return found.numbers;
}

/* The parked events that wait for none of these letters, which are given as numbers. */
static List *
list_released(const Shard *shard, List *letters)
{
	List *numbers = NIL;
	List *parked;

	for (int64 after = 0; (parked = parking_read(shard, after, PARKED_PORTION)) != NIL;)
	{
		foreach_ptr(Parked, event, parked)
		{
			if (!ranges_contain(letters, event->behind))
				numbers = ranges_append(numbers, event->seq_id, event->seq_id);
		}
		after = ((Parked *) llast(parked))->seq_id;
		list_free_deep(parked);
	}
	return numbers;
}

/* In place of retry_run().  A letter whose event is gone stays, and so does what waits for it. */
void
offer_letters(Retry *retry, Shard *shard)
{
	Letters letters = retry->letters;
	List *chosen = list_taken(shard, retry_list_chosen(retry, letters));
	List *offered = ranges_union(
		chosen, list_released(shard, ranges_subtract(dead_letters_numbers(letters), chosen)));

	if (shard->position > shard->valid_until)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the store of shard \"%s\" has been reset", shard->identity),
				errhint("Call rewind()."));
	for (int i = 0; i < letters.count; i++)
	{
		LetterRef *letter = &letters.items[i];
		bool found = ranges_contain(chosen, letter->seq_id);

		if (retry_list_chosen(retry, (Letters){letter, 1}) != NIL)
			retry->report(&(RetryOutcome){&letter->id, letter->seq_id,
										  found ? "offered" : "missing", found ? NULL : RETRY_GONE},
						  retry->arg);
	}
	if (offered == NIL)
		return;
	(void) dead_letters_delete(shard->lane->store, dead_letters_filter(letters, chosen, NULL));
	tracker_change_shard(shard, &(Transition){.kind = ON_OFFER, .numbers = offered});
}
