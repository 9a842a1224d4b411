/*
 * retry.c
 *		Applying dead letters after all.
 *
 * A letter is deleted in the transaction that applies its event, under the
 * shard's lock, so it applies once.  The position is not involved.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "agent/claim.h"
#include "agent/dead_letters.h"
#include "agent/retry.h"
#include "agent/tracker.h"
#include "apply/fold.h"
#include "base/attempt.h"
#include "base/names.h"
#include "catalog/holes.h"
#include "catalog/skips.h"
#include "store/streams.h"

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
note_range(Retries *retries, EventReader *reader, int64 after, int64 upto)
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

static void
note_stream(Retries *retries, EventReader *reader, const Event *event)
{
	const Shard *shard = retries->shard;
	int64 seq_id = event_seq_id(event);
	Value stream = value_of(shard->lane->store->text_streams ? TEXTOID : UUIDOID,
							event->values[EVENT_STREAM_KEY]);
	ListCell *cell;

	foreach(cell,
			streams_list_events(shard->lane->store, stream, event_text(event, EVENT_TENANT_ID)))
	{
		int64 later = ((SeqRange *) lfirst(cell))->first;

		if (later > seq_id && later <= shard->progress.position)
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
	EventFilter letters = applier->filter;
	EventFilter applied = applier->filter;
	EventReader *letter_reader;
	EventReader *applied_reader;
	List *unapplied = NIL;
	ListCell *cell;

	foreach(cell, retries->all)
		unapplied = lappend(unapplied, event_range(((Letter *) lfirst(cell))->seq_id,
												   ((Letter *) lfirst(cell))->seq_id));
	applied.excluded =
		event_merge_ranges(event_merge_ranges(retries->holes, retries->skips), unapplied);
	letters.fields |= FIELD(EVENT_STREAM_KEY) | FIELD(EVENT_TENANT_ID);
	letter_reader = reader_open(shard->lane, &letters);
	applied_reader = reader_open(shard->lane, &applied);

	fold_begin_detached(applier);
	foreach(cell, retries->retries)
	{
		Event *event = reader_read_one(letter_reader, ((Retry *) lfirst(cell))->letter->seq_id);

		retries->retry = lfirst(cell);
		retries->event = event;
		if (event != NULL && try_step(enter_keys, retries) == NULL && by_stream)
			note_stream(retries, applied_reader, event);
	}
	if (!by_stream)
		note_range(retries, applied_reader, ((Retry *) linitial(retries->retries))->letter->seq_id,
				   shard->progress.position);
	reader_close(applied_reader);
	reader_close(letter_reader);
}

static bool
is_among(Letter *letter, List *ranges)
{
	return dead_letters_in_ranges(list_make1(letter), ranges) != NIL;
}

static const char *
find_refusal(const Retries *retries, const Retry *retry)
{
	const Shard *shard = retries->shard;
	const Letter *letter = retry->letter;
	bool replaying = letter->tenant != NULL && names_contain(shard->replay_tenants, letter->tenant);
	ListCell *cell;

	if (letter->seq_id > (replaying ? shard->replay_seq_id : shard->progress.position) ||
		is_among(retry->letter, retries->holes))
		return "the shard has not passed this event yet";
	if (shard->progress.position > shard->valid_until)
		return "the store has been reset";

	foreach(cell, retry->rows)
	{
		const Row *row = lfirst(cell);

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
	EventReader *reader = reader_open(applier->lane, &applier->filter);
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

/* Marten can leave several letters for one event, and all of them are settled. */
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
	letters_delete(retries->shard->lane->store, settled);
	skips_remove(retries->shard, letter->seq_id);
	retries->shard->events_total++;
}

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

		updated.version = retries->shard->projection->version;
		letters_set_error(&updated, error);
		letters_write(store, &updated.id, letters_to_json(store, &updated), true);
		retries->shard->errors_total++;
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

static void
retry_all(Applier *applier, void *arg)
{
	Retries *retries = arg;
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon retry",
												  ALLOCSET_DEFAULT_SIZES);
	Retry *previous = NULL;
	ListCell *cell;
	ListCell *row;

	retries->applier = applier;
	applier->filter.include_archived = true;
	if (applier->shared_keys)
		claim_turn_for_control(applier->projection->id);
	if (projection_is_fold(applier->projection) && !retries->out_of_order)
		survey_keys(retries);

	foreach(cell, retries->retries)
	{
		Retry *retry = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		if (previous != NULL && previous->letter->seq_id == retry->letter->seq_id)
		{
			retry->outcome = previous->outcome;
			retry->message = previous->message;
			continue;
		}
		retry_one(retries, retry, scratch);
		foreach(row, retry->message != NULL ? retry->rows : NIL)
			((Row *) lfirst(row))->held = true;
		previous = retry;
	}
	MemoryContextDelete(scratch);
}

/* Both lists are of the locked shard's letters, by number.  Returns a Retry for each chosen one. */
List *
retry_letters(Shard *shard, List *chosen, List *all, bool out_of_order)
{
	Retries retries = {.shard = shard,
					   .all = all,
					   .holes = holes_read(shard),
					   .skips = skips_read(shard),
					   .out_of_order = out_of_order};
	ListCell *cell;

	foreach(cell, chosen)
	{
		Retry *retry = palloc0(sizeof(Retry));

		retry->letter = lfirst(cell);
		retries.retries = lappend(retries.retries, retry);
	}
	applier_run(shard->projection, shard->lane, retry_all, &retries);
	tracker_publish_shard(shard, TRACK_STATUS, shard->progress.position);
	return retries.retries;
}
