/*
 * retry.c
 *		Sends dead letters, and the events that are parked behind them, through a pass again.
 *
 * A letter is deleted in the transaction that applies its event, under the shard's
 * lock, so it applies once.  The position is not involved.  What is still held is parked
 * again, and an event that fails becomes a letter with the rest behind it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/memutils.h"

#include "base/names.h"
#include "failures/holes.h"
#include "failures/order.h"
#include "failures/parking.h"
#include "failures/retry.h"
#include "failures/skips.h"
#include "failures/unapplied.h"
#include "pass/pass.h"

#define BEHIND_EARLIER "an earlier dead letter of the same key is still waiting"

typedef enum Fate
{
	FATE_UNSEEN,
	FATE_APPLIED,
	FATE_HELD,
	FATE_REFUSED,
	FATE_FAILED
} Fate;

/* An event that goes through the pass. */
typedef struct RetryItem
{
	Parked stored;	 /* its "behind" is 0 unless it is parked */
	Letters letters; /* none if it has only waited */
	bool chosen;	 /* else, if it has a letter, it only holds its keys */
	Fate fate;
	Parked parked; /* what it is afterwards, unless it has been applied */
	const char *message;
	const pg_uuid_t *new_id; /* of the letter that it has become */
} RetryItem;

typedef struct Sweep
{
	Retry *retry;
	const Shard *shard;
	Letters letters; /* the lane's */
	bool *seen;		 /* for each of those, whether the pass has met its event */
	List *holes;
	List *skips;
	HTAB *survey; /* NULL if the order does not matter */
	Pass pass;

	/* The portion in hand. */
	MemoryContext context;
	List *items;
	List *numbers; /* of each item, as a SeqRange of one */

	int64 missing; /* events that waited, and are gone */
	int64 first_missing;
} Sweep;

static bool
is_chosen(const Retry *retry, const LetterRef *letter)
{
	return retry->any &&
		   (retry->id == NULL || memcmp(retry->id, &letter->id, sizeof(pg_uuid_t)) == 0) &&
		   (retry->tenant == NULL || names_compare(letter->tenant, retry->tenant) == 0);
}

/* The numbers of the chosen letters, as SeqRanges. */
List *
retry_list_chosen(const Retry *retry, Letters letters)
{
	List *numbers = NIL;

	for (int i = 0; i < letters.count; i++)
	{
		if (is_chosen(retry, &letters.items[i]))
			numbers = ranges_append(numbers, letters.items[i].seq_id, letters.items[i].seq_id);
	}
	return numbers;
}

/*
 * Turns to a shard, whose lane the letters are of, and gives up the parked letters that are
 * gone, whoever has deleted them.  Returns whether there are any of those, or any to apply.
 */
bool
retry_prepare(Retry *retry, const Shard *shard, Letters letters)
{
	List *parked = parking_read_numbers(shard, PARKED_LETTERS);
	List *given_up = ranges_subtract(parked, dead_letters_numbers(letters));
	List *chosen = retry_list_chosen(retry, letters);

	parking_forget(shard, given_up, NIL);
	unapplied_note_discarded(shard, given_up);
	retry->shard = shard;
	retry->letters = letters;
	retry->unparked = ranges_subtract(chosen, parked);
	retry->releases =
		ranges_intersect(chosen, parked) != NIL ||
		(given_up != NIL && parking_tally(shard->projection, shard->lane).waiting > 0);
	retry->applied = retry->errors = 0;
	return given_up != NIL || chosen != NIL;
}

static RetryItem *
find_item(const Sweep *sweep, int64 seq_id)
{
	return list_nth(sweep->items, ranges_seek(sweep->numbers, seq_id));
}

/* Records what the pass has done with an event.  An attempt that is repeated does so again. */
static RetryItem *
set_fate(Sweep *sweep, int64 seq_id, Fate fate, const Parked *parked)
{
	RetryItem *item = find_item(sweep, seq_id);

	item->fate = fate;
	if (item->letters.count > 0)
		sweep->seen[item->letters.items - sweep->letters.items] = true;
	if (parked != NULL)
	{
		item->parked = *parked;

		if (parked->tenant != NULL)
			item->parked.tenant = MemoryContextStrdup(sweep->context, parked->tenant);
	}
	return item;
}

/* Why the event may not be applied now, or NULL. */
static const char *
find_refusal(const Sweep *sweep, const RetryItem *item, const EventKeys *event)
{
	const Shard *shard = sweep->shard;
	bool is_rebuilt = event->tenant != NULL && names_contain(shard->replay_tenants, event->tenant);
	int64 overtaker = sweep->survey != NULL ? order_find_overtaker(sweep->survey, event) : 0;

	if (event->seq_id > (is_rebuilt ? shard->replay_seq_id : shard->position) ||
		ranges_contain(sweep->holes, event->seq_id))
		return "the shard has not passed this event yet";
	if (shard->position > shard->valid_until)
		return "the store has been reset";
	if (shard->projection->kind == KIND_COMPOSITE && !sweep->retry->out_of_order &&
		item->stored.behind == 0 && event->seq_id < shard->position)
		return "the stages of a composite would see later events; call rebuild(), or pass out_of_order => true";
	if (overtaker == 0)
		return NULL;
	return psprintf(
		"event " INT64_FORMAT " has been applied to the same key since; %s", overtaker,
		ranges_contain(sweep->skips, event->seq_id)
			? "a rebuild skips this one too, so pass out_of_order => true and then call rebuild()"
		: shard->projection->tables == NIL
			? "pass out_of_order => true"
			: "call rebuild() with the stream, or pass out_of_order => true");
}

/* For the pass: decides about an event that no key holds back. */
static int64
find_obstacle(Pass *pass, const EventKeys *event)
{
	Sweep *sweep = pass->arg;
	RetryItem *item = set_fate(sweep, event->seq_id, FATE_APPLIED, NULL);
	Letters before = dead_letters_at(sweep->letters, item->stored.behind);
	const char *refusal;

	/* A letter whose event is gone has no keys to hold, and still keeps back what has waited for it. */
	if (item->letters.count == 0 && before.count > 0 &&
		!sweep->seen[before.items - sweep->letters.items])
		return item->stored.behind;
	if (item->letters.count > 0 && !item->chosen)
		return event->seq_id;
	refusal = find_refusal(sweep, item, event);
	if (refusal == NULL)
		return 0;
	item->message = MemoryContextStrdup(sweep->context, refusal);
	return event->seq_id;
}

static void
note_parked(Pass *pass, List *parked)
{
	foreach_ptr(Parked, event, parked)
		(void) set_fate(pass->arg, event->seq_id,
						event->behind == event->seq_id ? FATE_REFUSED : FATE_HELD, event);
}

/* Stores the letter of an item that has failed, under the id that it has had. */
static void
write_letter(Sweep *sweep, RetryItem *item, Letter *letter)
{
	if (item->letters.count > 0)
		letter->id = item->letters.items[0].id;
	else
		item->new_id = memcpy(MemoryContextAlloc(sweep->context, sizeof(pg_uuid_t)), &letter->id,
							  sizeof(pg_uuid_t));
	ledger_write_letter(sweep->shard->lane->store, letter, true);
	item->fate = FATE_FAILED;
	item->message = MemoryContextStrdup(sweep->context, letter->message);
	sweep->retry->errors++;
}

/*
 * For the pass: stores the letter of an event that has failed.  An error that is not the
 * event's own is raised, which leaves every letter as it was.
 */
static bool
note_fault(Pass *pass, const Fault *fault)
{
	Sweep *sweep = pass->arg;
	RetryItem *item;

	if (fault->kind != FAILURE_EVENT)
		ReThrowError(fault->error);
	item = set_fate(sweep, fault->seq_id, FATE_FAILED, fault->parked);
	if (item->chosen || item->letters.count == 0)
		write_letter(
			sweep, item,
			dead_letters_make(sweep->shard->lane, fault->projection, fault->seq_id, fault->error));
	return true;
}

/* Tells the caller what has become of each chosen letter of an item, or of its new one. */
static void
report(const Sweep *sweep, const RetryItem *item)
{
	static const char *const words[] = {[FATE_UNSEEN] = "missing",
										[FATE_APPLIED] = "applied",
										[FATE_HELD] = "refused",
										[FATE_REFUSED] = "refused",
										[FATE_FAILED] = "failed"};
	RetryOutcome outcome = {item->new_id, item->stored.seq_id, words[item->fate],
							item->fate == FATE_UNSEEN	 ? RETRY_GONE
							: item->fate == FATE_HELD	 ? BEHIND_EARLIER
							: item->fate == FATE_APPLIED ? NULL
														 : item->message};

	if (outcome.id != NULL)
		sweep->retry->report(&outcome, sweep->retry->arg);
	for (int i = 0; i < item->letters.count; i++)
	{
		outcome.id = &item->letters.items[i].id;
		if (is_chosen(sweep->retry, &item->letters.items[i]))
			sweep->retry->report(&outcome, sweep->retry->arg);
	}
}

/* Makes the tables say what has become of an event, but for deleting its letters. */
static void
record(Sweep *sweep, RetryItem *item)
{
	const Shard *shard = sweep->shard;
	int64 seq_id = item->stored.seq_id;
	bool has_waited = item->letters.count == 0;
	bool leaves = item->fate == FATE_APPLIED || (item->fate == FATE_UNSEEN && has_waited);

	/* One that has waited and may not be applied needs a letter, or nobody could decide about it. */
	if (item->fate == FATE_REFUSED && has_waited)
	{
		Letter *letter = dead_letters_make(
			shard->lane, linitial(projection_parts(shard->projection)), seq_id, NULL);

		letter->sqlstate = unpack_sql_state(ERRCODE_DATA_EXCEPTION);
		letter->message = item->message;
		write_letter(sweep, item, letter);
	}
	if (item->fate == FATE_UNSEEN && has_waited && sweep->missing++ == 0)
		sweep->first_missing = seq_id;
	if (item->fate == FATE_APPLIED && ranges_contain(sweep->skips, seq_id))
		skips_remove(shard, seq_id);
	if (!has_waited)
		item->parked.behind = seq_id;
	if (item->stored.behind != 0 &&
		(leaves || (item->fate != FATE_UNSEEN && (item->parked.behind != item->stored.behind ||
												  item->parked.new_keys != item->stored.new_keys))))
		parking_change(&item->stored, leaves ? NULL : &item->parked);
	report(sweep, item);
}

static void
add_item(Sweep *sweep, Parked stored)
{
	RetryItem *item = palloc0(sizeof(RetryItem));

	item->stored = stored;
	item->letters = dead_letters_at(sweep->letters, stored.seq_id);
	for (int i = 0; i < item->letters.count; i++)
		item->chosen |= is_chosen(sweep->retry, &item->letters.items[i]);
	sweep->items = lappend(sweep->items, item);
	sweep->numbers = lappend(sweep->numbers, event_range(stored.seq_id, stored.seq_id));
}

/* Takes the items in hand through the pass, and frees them. */
static void
run_portion(Sweep *sweep)
{
	Letters applied = {palloc(sizeof(LetterRef)), 0};

	pass_run_over(&sweep->pass, ranges_union(sweep->numbers, NIL));
	foreach_ptr(RetryItem, item, sweep->items)
	{
		CHECK_FOR_INTERRUPTS();
		record(sweep, item);
		if (item->fate != FATE_APPLIED || item->letters.count == 0)
			continue;
		applied.items =
			repalloc(applied.items,
					 pg_nextpower2_32(applied.count + item->letters.count) * sizeof(LetterRef));
		memcpy(applied.items + applied.count, item->letters.items,
			   item->letters.count * sizeof(LetterRef));
		applied.count += item->letters.count;
	}
	(void) dead_letters_delete(sweep->shard->lane->store, applied);
	sweep->items = sweep->numbers = NIL;
	MemoryContextReset(sweep->context);
}

/* Retries letters that hold nothing against the shard's new events. */
static void
sweep_unparked(Sweep *sweep, List *numbers)
{
	foreach_ptr(SeqRange, range, numbers)
	{
		for (int64 seq_id = range->first; seq_id <= range->last; seq_id++)
		{
			add_item(sweep, (Parked){.seq_id = seq_id});
			if (list_length(sweep->items) == PARKED_PORTION)
				run_portion(sweep);
		}
	}
	run_portion(sweep);
}

/*
 * Retries the parked events.  It takes all of them, since an event with several keys can wait
 * behind several letters.
 */
static void
sweep_parked(Sweep *sweep)
{
	List *parked;

	for (int64 after = 0; (parked = parking_read(sweep->shard, after, PARKED_PORTION)) != NIL;)
	{
		after = ((Parked *) llast(parked))->seq_id;
		foreach_ptr(Parked, event, parked)
			add_item(sweep, *event);
		run_portion(sweep);
	}
	tables_announce_change(TABLE_SHARD_PARKED);
}

/* Applies the letters, and releases what has waited, with the shard's applier. */
void
retry_run(Retry *retry, Applier *applier)
{
	const Shard *shard = retry->shard;
	Letters letters = retry->letters;

	/* Without parking, only rows have an order that is kept. */
	bool keeps_order =
		!retry->out_of_order && (projection_is_fold(shard->projection) || applier->stages != NIL);
	Sweep sweep = {.retry = retry,
				   .shard = shard,
				   .letters = letters,
				   .seen = palloc0(letters.count * sizeof(bool)),
				   .holes = holes_read(shard),
				   .skips = skips_read(shard)};
	Holds *parked_holds = holds_create(NULL);
	HTAB *survey = NULL;
	MemoryContext caller;

	if (!retry->out_of_order)
		survey = order_survey(shard, applier, letters, keeps_order ? retry->unparked : NIL,
							  retry->releases);
	unapplied_describe_replays(shard, applier, true);

	sweep.pass = pass_make(applier);
	sweep.pass.retrying = true;
	sweep.pass.on_fault = note_fault;
	sweep.pass.find_obstacle = find_obstacle;
	sweep.pass.on_parked = note_parked;
	sweep.pass.arg = &sweep;
	sweep.pass.holds = keeps_order ? holds_create(NULL) : NULL;
	sweep.survey = keeps_order ? survey : NULL;
	sweep.context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon retry",
										  ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(sweep.context);
	sweep_unparked(&sweep, retry->unparked);

	sweep.pass.holds = parked_holds;
	sweep.survey = survey;
	if (retry->releases)
		sweep_parked(&sweep);
	MemoryContextDelete(MemoryContextSwitchTo(caller));

	retry->applied = sweep.pass.applied;
	if (sweep.missing > 0)
		ereport(
			WARNING, errcode(ERRCODE_WARNING),
			errmsg("events that waited in shard \"%s\" are gone, or no longer taken: " INT64_FORMAT,
				   shard->identity, sweep.missing),
			errdetail("The first was event " INT64_FORMAT ".", sweep.first_missing));
}
