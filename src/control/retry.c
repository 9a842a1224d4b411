/*
 * retry.c
 *		Applying dead letters after all, and the events that are parked behind them.
 *
 * A letter is deleted in the transaction that applies its event, under the
 * shard's lock, so it applies once.  The position is not involved.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "agent/claim.h"
#include "agent/tracker.h"
#include "base/attempt.h"
#include "base/names.h"
#include "catalog/holes.h"
#include "catalog/parked.h"
#include "catalog/skips.h"
#include "control/release.h"
#include "control/retry.h"
#include "daemon/wake.h"
#include "failures/dead_letters.h"
#include "fold/rows.h"
#include "pass/user_code.h"
#include "store/reader.h"

#define BEHIND_EARLIER "an earlier dead letter of the same key is still waiting"
#define GONE "the event is gone, or the projection no longer takes it"

typedef struct Retries
{
	Shard *shard;
	Applier *applier;
	List *retries;
	List *all; /* the shard's letters, by number */
	int next;  /* the first of those that no retry has passed */
	List *holes;
	List *skips;
	List *parked; /* SeqRanges, as they were before the call */
	bool out_of_order;
	Transition outcome;

	/* The argument and the result of apply_letter(). */
	Retry *retry;
	bool found;
} Retries;

/* The events below the position that no row has had, as SeqRanges. */
static List *
list_unapplied(const Retries *retries)
{
	List *letters = NIL;

	foreach_ptr(Letter, letter, retries->all)
		letters = lappend(letters, event_range(letter->seq_id, letter->seq_id));
	return event_merge_ranges(event_merge_ranges(retries->holes, retries->skips),
							  list_concat(letters, retries->parked));
}

static bool
is_among(Letter *letter, List *ranges)
{
	return letter != NULL && dead_letters_in_ranges(list_make1(letter), ranges) != NIL;
}

/* Why the letter may not be applied now, or NULL. */
static const char *
find_refusal(const Retries *retries, const Retry *retry)
{
	const Shard *shard = retries->shard;
	const Letter *letter = retry->letter;
	bool replaying = letter != NULL && letter->tenant != NULL &&
					 names_contain(shard->replay_tenants, letter->tenant);

	if (retry->seq_id > (replaying ? shard->replay_seq_id : shard->position) ||
		is_among(retry->letter, retries->holes))
		return "the shard has not passed this event yet";
	if (shard->position > shard->valid_until)
		return "the store has been reset";
	if (shard->projection->kind == KIND_COMPOSITE && !retries->out_of_order && !retry->parked &&
		retry->seq_id < shard->position)
		return "the stages of a composite would see later events; call rebuild(), or pass out_of_order => true";

	foreach_ptr(Row, row, retry->rows)
	{
		if (row->last_seq_id > retry->seq_id)
			return psprintf(
				"event " INT64_FORMAT " has been applied to the same key since; %s",
				row->last_seq_id,
				is_among(retry->letter, retries->skips)
					? "a rebuild skips this one too, so pass out_of_order => true and then call rebuild()"
					: "call rebuild() with the stream, or pass out_of_order => true");
		if (row->held || (row->released && !retry->parked))
			return BEHIND_EARLIER;
	}
	return NULL;
}

static void
apply_letter(void *arg)
{
	Retries *retries = arg;
	Applier *applier = retries->applier;
	Reader *reader = reader_open(applier->lane, &applier->selection, InvalidSnapshot);
	Event *event = reader_read_one(reader, retries->retry->letter->seq_id);

	retries->found = event != NULL;
	if (event != NULL)
	{
		applier->begin(applier);
		applier->apply(applier, event, 1);
		applier->finish(applier);
	}
	reader_close(reader);
}

/* Another daemon can leave several letters for one event, and all of them are settled. */
static void
settle(Retries *retries, const Letter *letter)
{
	List *settled = NIL;

	for (; retries->next < list_length(retries->all); retries->next++)
	{
		Letter *other = list_nth(retries->all, retries->next);

		if (other->seq_id > letter->seq_id)
			break;
		if (other->seq_id == letter->seq_id)
			settled = lappend(settled, other);
	}
	dead_letters_delete(retries->shard->projection, settled);
	retries->outcome.applied++;
}

/* Applies one letter in a subtransaction, and sets its outcome. */
static void
retry_one(Retries *retries, Retry *retry, MemoryContext scratch)
{
	Store *store = retries->shard->lane->store;
	MemoryContext caller = MemoryContextSwitchTo(scratch);
	const char *message = find_refusal(retries, retry);
	ErrorData *error = NULL;

	retries->retry = retry;
	if (message != NULL)
		retry->outcome = "refused";
	else if ((error = attempt_run(apply_letter, retries)) != NULL)
	{
		Letter updated = *retry->letter;

		updated.projection = retries->applier->stage->name;
		updated.version = retries->applier->stage->version;
		letter_set_error(&updated, error);
		ledger_write_letter(store, &updated, true);
		retries->outcome.errors++;
		retry->outcome = "failed";
		message = updated.message;
	}
	else if (!retries->found)
	{
		retry->outcome = "missing";
		message = GONE;
	}
	else
	{
		settle(retries, retry->letter);
		retry->outcome = "applied";
	}

	MemoryContextSwitchTo(caller);
	retry->message = message != NULL ? pstrdup(message) : NULL;
	MemoryContextReset(scratch);
}

static Retry *
new_retry(int64 seq_id, Letter *letter, bool parked)
{
	Retry *retry = palloc(sizeof(Retry));

	*retry = (Retry){.seq_id = seq_id, .letter = letter, .parked = parked};
	return retry;
}

static int
compare_retries(const ListCell *left, const ListCell *right)
{
	int64 a = ((Retry *) lfirst(left))->seq_id;
	int64 b = ((Retry *) lfirst(right))->seq_id;

	return (a > b) - (a < b);
}

/* One for each event, though another daemon can leave several letters for it. */
static List *
list_retries(List *letters, List *parked)
{
	List *parked_letters = dead_letters_in_ranges(letters, parked);
	List *retries = NIL;
	int next = 0;

	foreach_ptr(Letter, letter, letters)
	{
		bool is_parked =
			next < list_length(parked_letters) && list_nth(parked_letters, next) == letter;

		next += is_parked;
		if (retries == NIL || ((Retry *) llast(retries))->seq_id != letter->seq_id)
			retries = lappend(retries, new_retry(letter->seq_id, letter, is_parked));
	}
	return retries;
}

/* The parked events whose letters are gone, whoever has deleted them. */
static List *
list_given_up(const Shard *shard, List *letters)
{
	List *given_up = NIL;
	int next = 0;

	foreach_ptr(SeqRange, event, parked_read_letters(shard))
	{
		while (next < list_length(letters) &&
			   ((Letter *) list_nth(letters, next))->seq_id < event->first)
			next++;
		if (next == list_length(letters) ||
			((Letter *) list_nth(letters, next))->seq_id != event->first)
			given_up = lappend(given_up, event);
	}
	return given_up;
}

/* Adds the events that may have waited long enough.  A letter whose event is gone still holds. */
static void
add_waiting(Retries *retries, List *given_up)
{
	Selection selection = retries->applier->selection;
	List *letters = NIL;
	Reader *reader;

	selection.lenient = true;
	reader = reader_open(retries->shard->lane, &selection, InvalidSnapshot);
	foreach_ptr(Retry, retry, retries->retries)
	{
		if (retry->parked && reader_read_one(reader, retry->seq_id) != NULL)
			letters = lappend(letters, event_range(retry->seq_id, retry->seq_id));
		else if (retry->parked)
		{
			retry->outcome = "missing";
			retry->message = GONE;
		}
	}
	reader_close(reader);
	letters = event_merge_ranges(letters, given_up);
	if (letters == NIL)
		return;

	/* With several keys to an event, one letter's can be entangled with any other's. */
	foreach_ptr(SeqRange, event,
				parked_take_waiting(retries->shard, letters, retries->applier->list_keys != NULL))
		retries->retries = lappend(retries->retries, new_retry(event->first, NULL, true));
	list_sort(retries->retries, compare_retries);
}

/* Both lists are by number. */
static void
copy_flags(List *retries, List *unusual)
{
	int next = 0;

	foreach_ptr(Retry, retry, retries)
	{
		for (; next < list_length(unusual); next++)
		{
			const Parked *event = list_nth(unusual, next);

			if (event->seq_id > retry->seq_id)
				break;
			retry->replay = event->seq_id == retry->seq_id && event->replay;
			retry->late = event->seq_id == retry->seq_id && event->late;
		}
	}
}

/* Applies the letters that hold nothing, and returns the Retries that a release has to decide. */
static List *
retry_in_order(Retries *retries)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon retry",
												  ALLOCSET_DEFAULT_SIZES);
	List *parked = NIL;

	foreach_ptr(Retry, retry, retries->retries)
	{
		CHECK_FOR_INTERRUPTS();
		if (retry->outcome != NULL)
			continue;
		if (!retry->parked)
			retry_one(retries, retry, scratch);
		else if ((retry->message = find_refusal(retries, retry)) != NULL && retry->letter != NULL)
			retry->outcome = "refused";
		else
			parked = lappend(parked, retry);

		if (retry->message == NULL && !retry->parked)
			retries->outcome.settled =
				lappend(retries->outcome.settled, event_range(retry->seq_id, retry->seq_id));
		foreach_ptr(Row, row, retry->rows)
		{
			row->held |= retry->message != NULL;
			row->released |= retry->parked;
		}
	}
	MemoryContextDelete(scratch);
	return parked;
}

/* Gives the parked Retries their outcomes.  Returns those that have become letters. */
static List *
release(Retries *retries, List *parked)
{
	List *released = NIL;
	List *letters = NIL;
	List *failed = NIL;

	foreach_ptr(Retry, retry, parked)
	{
		Released *event = palloc(sizeof(Released));

		*event = (Released){retry->seq_id, retry->letter, retry->message,
							retry->replay, retry->late,	  FATE_UNSEEN};
		released = lappend(released, event);
		if (retry->letter != NULL)
			letters = lappend(letters, event_range(retry->seq_id, retry->seq_id));
	}
	parked_forget(retries->shard, letters);
	release_apply(retries->shard, released);

	retries->next = 0;
	foreach_ptr(Retry, retry, parked)
	{
		const Released *event = list_nth(released, foreach_current_index(retry));

		CHECK_FOR_INTERRUPTS();
		switch (event->fate)
		{
			case FATE_APPLIED:
				retry->outcome = "applied";
				if (retry->letter != NULL)
					settle(retries, retry->letter);
				else
					retries->outcome.applied++;
				break;
			case FATE_FAILED:
				if (retry->letter == NULL)
					failed = lappend(failed, retry);
				retry->letter = event->letter;
				retry->outcome = "failed";
				retry->message = event->letter->message;
				retries->outcome.errors++;
				break;
			case FATE_HELD:
				retry->outcome = "refused";
				retry->message = BEHIND_EARLIER;
				break;
			case FATE_UNSEEN:
				retry->outcome = "missing";
				retry->message = GONE;
				break;
		}
	}
	return failed;
}

/* A Retry for each of the letters, with the outcome of its event's. */
static List *
list_outcomes(List *letters, List *retries)
{
	List *outcomes = NIL;
	int next = 0;

	foreach_ptr(Letter, letter, letters)
	{
		Retry *outcome = palloc(sizeof(Retry));

		while (((Retry *) list_nth(retries, next))->seq_id < letter->seq_id)
			next++;
		*outcome = *(Retry *) list_nth(retries, next);
		outcome->letter = letter;
		outcomes = lappend(outcomes, outcome);
	}
	return outcomes;
}

static void
open_applier(Retries *retries)
{
	retries->applier = user_code_open(retries->shard->projection, retries->shard->lane);
	retries->applier->selection.include_archived = retries->applier->retrying = true;
}

/*
 * Both lists are of the locked shard's letters, by number.  Returns a Retry for each
 * chosen one, and then for each new one.
 */
static List *
retry_shard(Shard *shard, List *chosen, List *all, bool out_of_order)
{
	Retries retries = {
		.shard = shard, .all = all, .out_of_order = out_of_order, .outcome.kind = ON_LETTERS};
	List *given_up = list_given_up(shard, all);
	List *failed = NIL;

	if (chosen == NIL && given_up == NIL)
		return NIL;
	retries.holes = holes_read(shard);
	retries.skips = skips_read(shard);
	retries.parked = parked_read_ranges(shard);
	retries.retries = list_retries(chosen, retries.parked);
	parked_forget(shard, given_up);

	if (chosen != NIL || parked_count_waiting(shard->projection, shard->lane) > 0)
	{
		List *unusual = retries.parked != NIL ? parked_read_unusual(shard) : NIL;
		List *parked;

		lane_check_usable(shard->lane);
		open_applier(&retries);
		if (retries.applier->shared_keys)
			claim_keys_for_control(shard->projection->id);
		add_waiting(&retries, given_up);
		copy_flags(retries.retries, unusual);
		user_code_close(retries.applier);
		if (!out_of_order && retries.retries != NIL)
			order_survey(shard, retries.retries, list_unapplied(&retries));
		open_applier(&retries);
		parked = retry_in_order(&retries);
		user_code_close(retries.applier);
		if (parked != NIL)
			failed = release(&retries, parked);
	}
	tracker_change_shard(shard, &retries.outcome);

	/* It may have paused for want of room. */
	if (retries.parked != NIL && shard->failure.kind == FAILURE_EVENT)
	{
		tracker_change_shard(shard, &(Transition){.kind = ON_RETRY});
		wake_shards(shard->projection, list_make1(shard->lane));
	}
	return list_concat(list_outcomes(chosen, retries.retries), failed);
}

static List *
retry_shards(const Choice *choice, bool any, const pg_uuid_t *id, bool out_of_order)
{
	List *letters = dead_letters_read(choice->projection);
	List *results = NIL;

	foreach_ptr(Lane, lane, choice->lanes)
	{
		const char *tenant = lane->tenant != NULL ? lane->tenant : choice->tenant;
		List *chosen =
			any ? dead_letters_with_id(dead_letters_of_tenant(letters, tenant), id) : NIL;

		CHECK_FOR_INTERRUPTS();
		if (chosen != NIL ||
			(choice->projection->on_error == ON_ERROR_PARK && parked_any(choice->projection, lane)))
			results = list_concat(
				results, retry_shard(shard_read(choice->projection, lane), chosen,
									 dead_letters_of_tenant(letters, lane->tenant), out_of_order));
	}
	return results;
}

/* The caller has locked the shards.  Returns Retries. */
List *
retry_letters(const Choice *choice, const pg_uuid_t *id, bool out_of_order)
{
	return retry_shards(choice, true, id, out_of_order);
}

/* Applies only what has waited behind letters that are gone.  Returns a Retry for each new letter. */
List *
retry_release(const Choice *choice)
{
	return retry_shards(choice, false, NULL, false);
}
