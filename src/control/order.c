/*
 * order.c
 *		Finds out whether events that are to be retried have been overtaken.
 */
#include "postgres.h"

#include "base/attempt.h"
#include "control/order.h"
#include "fold/fold.h"
#include "fold/rows.h"
#include "pass/blame.h"
#include "pass/user_code.h"
#include "store/reader.h"
#include "store/source.h"

typedef struct Order
{
	const Shard *shard;
	Applier *applier;

	/* Arguments and results of the functions that attempt_run() calls. */
	Event *event;
	int count;
	List *rows; /* of the event in hand, as far as its keys could be computed */
} Order;

static ErrorData *
try_step(AttemptFunction step, Order *order)
{
	ErrorData *error = attempt_run(step, order);

	if (error != NULL && blame_classify(error) == FAILURE_TRANSIENT)
		ReThrowError(error);
	return error;
}

static void
enter_keys(void *arg)
{
	Order *order = arg;

	fold_list_rows(order->applier, order->event, true, &order->rows);
}

/* Marks the rows of the event in hand, and moves on to the next. */
static void
pass_event(Order *order)
{
	foreach_ptr(Row, row, order->rows)
		row->last_seq_id = Max(row->last_seq_id, event_seq_id(order->event));
	list_free(order->rows);
	order->rows = NIL;
	order->count--;
	order->event++;
}

static void
note_keys(void *arg)
{
	Order *order = arg;

	while (order->count > 0)
	{
		fold_list_rows(order->applier, order->event, false, &order->rows);
		pass_event(order);
	}
}

static void
note_range(Order *order, Reader *reader, int64 after, int64 upto)
{
	reader_seek(reader, after, upto);
	while (reader->position < upto)
	{
		order->count = reader_read(reader, MAX_CHUNK_EVENTS, &order->event);
		while (order->count > 0 && try_step(note_keys, order) != NULL)
			pass_event(order);
	}
}

/* Notes the keys of the later events of this event's stream. */
static void
note_stream(Order *order, Reader *reader, const Event *event)
{
	const Shard *shard = order->shard;
	int64 seq_id = event_seq_id(event);
	Value stream = value_of(shard->lane->store->text_streams ? TEXTOID : UUIDOID,
							event->values[EVENT_STREAM_KEY]);

	foreach_ptr(SeqRange, range,
				shard->lane->store->source->list_stream_events(shard->lane->store, stream,
															   event_text(event, EVENT_TENANT_ID)))
	{
		int64 later = range->first;

		if (later > seq_id && later <= shard->position)
			note_range(order, reader, later - 1, later);
	}
}

static void
survey_fold(Order *order, List *retries, List *unapplied)
{
	const Shard *shard = order->shard;
	Applier *applier = order->applier;
	bool per_stream = applier->list_keys == NULL;

	/* A mapped table may have no index to find a stream by. */
	bool by_stream = per_stream && shard->lane->store->map == NULL;
	Selection letters = applier->selection;
	Selection applied;
	Reader *letter_reader;
	Reader *applied_reader;
	int64 first = 0;

	letters.include_archived = letters.lenient = true;
	applied = letters;
	applied.excluded = unapplied;
	letters.fields |= FIELD(EVENT_STREAM_KEY) | FIELD(EVENT_TENANT_ID);
	letter_reader = reader_open(shard->lane, &letters, InvalidSnapshot);
	applied_reader = reader_open(shard->lane, &applied, InvalidSnapshot);

	fold_begin_detached(applier);
	foreach_ptr(Retry, retry, retries)
	{
		Event *event;

		if (per_stream && retry->letter == NULL)
			continue;
		event = order->event = reader_read_one(letter_reader, retry->seq_id);
		if (event == NULL)
			continue;
		(void) try_step(enter_keys, order);
		retry->rows = list_concat(retry->rows, order->rows);
		order->rows = NIL;

		/* Its stream has been held from the start, so nothing can have overtaken it. */
		if (per_stream && retry->parked && !retry->late)
			continue;
		first = first > 0 ? first : retry->seq_id;
		if (by_stream && !event->nulls[EVENT_STREAM_KEY])
			note_stream(order, applied_reader, event);
	}
	if (!by_stream && first > 0)
		note_range(order, applied_reader, first, shard->position);
	reader_close(applied_reader);
	reader_close(letter_reader);
}

/*
 * Gives each Retry its rows in the shard's folds, and finds the last event that has been
 * applied to each of those.  Retries and unapplied SeqRanges are both by number.
 */
void
order_survey(const Shard *shard, List *retries, List *unapplied)
{
	foreach_ptr(Projection, part, projection_parts(shard->projection))
	{
		Order order = {.shard = shard};

		if (!projection_is_fold(part))
			continue;
		order.applier = user_code_open(part, shard->lane);
		survey_fold(&order, retries, unapplied);
		user_code_close(order.applier);
	}
}
