/*
 * retry.c
 *		Applying dead letters after all, or giving them up.
 *
 * A letter is deleted in the transaction that applies its event, under the
 * shard's lock, so it applies once.  The position is not involved.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "agent/claim.h"
#include "agent/consumer.h"
#include "agent/dead_letters.h"
#include "agent/tracker.h"
#include "base/attempt.h"
#include "base/names.h"
#include "catalog/holes.h"
#include "catalog/rebuilds.h"
#include "catalog/skips.h"
#include "control/retry.h"
#include "daemon/wake.h"
#include "fold/fold.h"
#include "fold/rows.h"
#include "store/reader.h"
#include "store/source.h"

typedef struct Retries
{
	Shard *shard;
	Applier *applier;
	List *retries;
	List *all; /* the shard's letters, by number */
	int next;  /* the first of those that no retry has passed */
	List *holes;
	List *skips;
	bool out_of_order;
	Transition outcome;

	/* Arguments and results of the functions that attempt_run() calls. */
	Retry *retry;
	Event *event;
	int count;
	bool found;
} Retries;

static ErrorData *
try_step(AttemptFunction step, Retries *retries)
{
	ErrorData *error = attempt_run(step, retries);

	attempt_rethrow_cancel(error);
	return error;
}

static void
enter_keys(void *arg)
{
	Retries *retries = arg;

	retries->retry->rows = fold_enter_keys(retries->applier, retries->event);
}

static void
note_keys(void *arg)
{
	Retries *retries = arg;

	for (; retries->count > 0; retries->count--, retries->event++)
		fold_note_keys(retries->applier, retries->event);
}

/* An event whose key cannot be computed has changed no row. */
static void
note_range(Retries *retries, Reader *reader, int64 after, int64 upto)
{
	reader_seek(reader, after, upto);
	while (reader->position < upto)
	{
		retries->count = reader_read(reader, MAX_CHUNK_EVENTS, &retries->event);
		while (retries->count > 0 && try_step(note_keys, retries) != NULL)
		{
			retries->count--;
			retries->event++;
		}
	}
}

/* Notes the keys of the later events of this event's stream. */
static void
note_stream(Retries *retries, Reader *reader, const Event *event)
{
	const Shard *shard = retries->shard;
	int64 seq_id = event_seq_id(event);
	Value stream = value_of(shard->lane->store->text_streams ? TEXTOID : UUIDOID,
							event->values[EVENT_STREAM_KEY]);

	foreach_ptr(SeqRange, range,
				shard->lane->store->source->list_stream_events(shard->lane->store, stream,
															   event_text(event, EVENT_TENANT_ID)))
	{
		int64 later = range->first;

		if (later > seq_id && later <= shard->position)
			note_range(retries, reader, later - 1, later);
	}
}

/* Finds, for each letter's rows, the last event that has been applied to them. */
static void
survey_keys(Retries *retries)
{
	Shard *shard = retries->shard;
	Applier *applier = retries->applier;
	bool by_stream = fold_program(applier)->stream_keyed;
	Selection letters = applier->selection;
	Selection applied = applier->selection;
	Reader *letter_reader;
	Reader *applied_reader;
	List *unapplied = NIL;

	foreach_ptr(Letter, letter, retries->all)
		unapplied = lappend(unapplied, event_range(letter->seq_id, letter->seq_id));
	applied.excluded =
		event_merge_ranges(event_merge_ranges(retries->holes, retries->skips), unapplied);
	letters.fields |= FIELD(EVENT_STREAM_KEY) | FIELD(EVENT_TENANT_ID);
	letters.lenient = applied.lenient = true;
	letter_reader = reader_open(shard->lane, &letters, InvalidSnapshot);
	applied_reader = reader_open(shard->lane, &applied, InvalidSnapshot);

	fold_begin_detached(applier);
	foreach_ptr(Retry, retry, retries->retries)
	{
		Event *event = reader_read_one(letter_reader, retry->letter->seq_id);

		retries->retry = retry;
		retries->event = event;
		if (event != NULL && try_step(enter_keys, retries) == NULL && by_stream &&
			!event->nulls[EVENT_STREAM_KEY])
			note_stream(retries, applied_reader, event);
	}
	if (!by_stream)
		note_range(retries, applied_reader, ((Retry *) linitial(retries->retries))->letter->seq_id,
				   shard->position);
	reader_close(applied_reader);
	reader_close(letter_reader);
}

static bool
is_among(Letter *letter, List *ranges)
{
	return dead_letters_in_ranges(list_make1(letter), ranges) != NIL;
}

/* Why the letter may not be applied now, or NULL. */
static const char *
find_refusal(const Retries *retries, const Retry *retry)
{
	const Shard *shard = retries->shard;
	const Letter *letter = retry->letter;
	bool replaying = letter->tenant != NULL && names_contain(shard->replay_tenants, letter->tenant);

	if (letter->seq_id > (replaying ? shard->replay_seq_id : shard->position) ||
		is_among(retry->letter, retries->holes))
		return "the shard has not passed this event yet";
	if (shard->position > shard->valid_until)
		return "the store has been reset";
	if (shard->projection->kind == KIND_COMPOSITE && !retries->out_of_order &&
		letter->seq_id < shard->position)
		return "the stages of a composite would see later events; call rebuild(), or pass out_of_order => true";

	foreach_ptr(Row, row, retry->rows)
	{
		if (row->last_seq_id > letter->seq_id)
			return psprintf(
				"event " INT64_FORMAT " has been applied to the same key since; %s",
				row->last_seq_id,
				is_among(retry->letter, retries->skips)
					? "a rebuild skips this one too, so pass out_of_order => true and then call rebuild()"
					: "call rebuild() with the stream, or pass out_of_order => true");
		if (row->held)
			return "an earlier dead letter of the same key is still waiting";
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
	else if ((error = try_step(apply_letter, retries)) != NULL)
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
		message = "the event is gone, or the projection no longer takes it";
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

/* Both lists are of the locked shard's letters, by number.  Returns a Retry for each chosen one. */
static List *
retry_shard(Shard *shard, List *chosen, List *all, bool out_of_order)
{
	Retries retries = {.shard = shard,
					   .all = all,
					   .holes = holes_read(shard),
					   .skips = skips_read(shard),
					   .out_of_order = out_of_order,
					   .outcome.kind = ON_LETTERS};
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon retry",
												  ALLOCSET_DEFAULT_SIZES);
	Retry *previous = NULL;

	foreach_ptr(Letter, letter, chosen)
	{
		retries.retries = lappend(retries.retries, palloc0(sizeof(Retry)));
		((Retry *) llast(retries.retries))->letter = letter;
	}
	retries.applier = consumer_open(shard->projection, shard->lane);
	retries.applier->selection.include_archived = retries.applier->retrying = true;
	if (retries.applier->shared_keys)
		claim_keys_for_control(shard->projection->id);
	if (projection_is_fold(shard->projection) && !out_of_order)
		survey_keys(&retries);

	foreach_ptr(Retry, retry, retries.retries)
	{
		int64 seq_id = retry->letter->seq_id;

		CHECK_FOR_INTERRUPTS();
		if (previous != NULL && previous->letter->seq_id == seq_id)
		{
			retry->outcome = previous->outcome;
			retry->message = previous->message;
			continue;
		}
		retry_one(&retries, retry, scratch);
		if (retry->message == NULL)
			retries.outcome.settled = lappend(retries.outcome.settled, event_range(seq_id, seq_id));
		foreach_ptr(Row, row, retry->rows)
			row->held |= retry->message != NULL;
		previous = retry;
	}
	consumer_close(retries.applier);
	MemoryContextDelete(scratch);
	tracker_change_shard(shard, &retries.outcome);
	return retries.retries;
}

/* All of the letters or, given an id, that one. */
static List *
with_id(List *letters, const pg_uuid_t *id)
{
	if (id == NULL)
		return letters;
	foreach_ptr(Letter, letter, letters)
	{
		if (memcmp(&letter->id, id, sizeof(pg_uuid_t)) == 0)
			return list_make1(letter);
	}
	return NIL;
}

/* The caller has locked the shards.  Returns Retries. */
List *
retry_letters(const Choice *choice, const pg_uuid_t *id, bool out_of_order)
{
	List *letters = dead_letters_read(choice->projection);
	List *results = NIL;

	foreach_ptr(Lane, lane, choice->lanes)
	{
		List *chosen = with_id(
			dead_letters_of_tenant(letters, lane->tenant != NULL ? lane->tenant : choice->tenant),
			id);

		if (chosen == NIL)
			continue;
		lane_check_usable(lane);
		results = list_concat(results, retry_shard(shard_read(choice->projection, lane), chosen,
												   dead_letters_of_tenant(letters, lane->tenant),
												   out_of_order));
	}
	return results;
}

/* The letters that name the stream, which may be gone, and those of its present events. */
static List *
of_stream(Choice *choice, List *letters, const char *stream)
{
	Store *store = choice->projection->store;
	Value key = store_parse_stream(store, stream);
	const char *spelt = store_format_stream(store, key.datum);
	const char *tenant = choice->tenant;
	bool tenanted = store->tenancy != TENANCY_SINGLE;
	List *named = NIL;
	List *unnamed = NIL;

	foreach_ptr(Letter, letter, dead_letters_of_tenant(letters, tenanted ? tenant : NULL))
	{
		CHECK_FOR_INTERRUPTS();
		if (letter->stream != NULL && strcmp(letter->stream, spelt) == 0)
			named = lappend(named, letter);
	}
	if (tenant == NULL && named != NIL && store->source->list_stream_tenants(store, key) == NIL)
		tenant = ((Letter *) linitial(named))->tenant;
	else
	{
		tenant = choice_stream_tenant(choice, stream);
		foreach_ptr(Letter, letter,
					dead_letters_in_ranges(
						dead_letters_of_tenant(letters, ((Lane *) linitial(choice->lanes))->tenant),
						store->source->list_stream_events(store, key, tenant)))
		{
			if (letter->stream == NULL)
				unnamed = lappend(unnamed, letter);
		}
	}

	foreach_ptr(Letter, letter, named)
	{
		if (tenanted && tenant != NULL && letter->tenant != NULL &&
			strcmp(letter->tenant, tenant) != 0)
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("several tenants have or had a stream \"%s\"", stream),
					errhint("Pass tenant, such as \"%s\" or \"%s\".", tenant, letter->tenant));
	}
	return list_concat(named, unnamed);
}

/* Gives up the letters that match, and returns their number.  Both conditions may be NULL. */
int64
retry_discard(Choice *choice, const pg_uuid_t *id, const char *stream)
{
	Store *store = choice->projection->store;
	List *letters = dead_letters_read(choice->projection);

	letters = stream != NULL ? of_stream(choice, letters, stream)
							 : dead_letters_of_tenant(letters, choice->tenant);

	/* A tenant that is gone and has left no letters is a mistake, which this raises. */
	if (letters == NIL && choice->tenant != NULL && store_is_partitioned(store))
		(void) choice_find_tenant(store, choice->tenant);
	letters = with_id(letters, id);
	skips_blank_letters(store, letters);

	/* Some slices of an online rebuild may have left these events out already. */
	if (letters != NIL)
	{
		rebuilds_restart(choice->projection,
						 store->tenancy != TENANCY_SINGLE ? choice->tenant : NULL);
		wake_shards(choice->projection, choice->lanes);
	}
	return dead_letters_delete(choice->projection, letters);
}
