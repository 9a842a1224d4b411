/*
 * order.c
 *		Finds out whether events that are to be retried have been overtaken.
 */
#include "postgres.h"

#include "base/attempt.h"
#include "control/order.h"
#include "fold/fold.h"
#include "fold/rows.h"
#include "store/reader.h"
#include "store/source.h"

typedef struct Order
{
	const Shard *shard;
	Applier *applier;

	/* Arguments and results of the functions that attempt_run() calls. */
	Retry *retry;
	Event *event;
	int count;
} Order;

static ErrorData *
try_step(AttemptFunction step, Order *order)
{
	ErrorData *error = attempt_run(step, order);

	attempt_rethrow_cancel(error);
	return error;
}

static void
enter_keys(void *arg)
{
	Order *order = arg;

	order->retry->rows = fold_enter_keys(order->applier, order->event);
}

static void
note_keys(void *arg)
{
	Order *order = arg;

	for (; order->count > 0; order->count--, order->event++)
		fold_note_keys(order->applier, order->event);
}

/* An event whose key cannot be computed has changed no row. */
static void
note_range(Order *order, Reader *reader, int64 after, int64 upto)
{
	reader_seek(reader, after, upto);
	while (reader->position < upto)
	{
		order->count = reader_read(reader, MAX_CHUNK_EVENTS, &order->event);
		while (order->count > 0 && try_step(note_keys, order) != NULL)
		{
			order->count--;
			order->event++;
		}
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

/*
 * Gives each of a fold's Retries its rows, and finds the last event that has been applied
 * to each of those.  Retries and unapplied SeqRanges are both by number.
 */
void
order_survey(const Shard *shard, Applier *applier, List *retries, List *unapplied)
{
	Order *order = &(Order){.shard = shard, .applier = applier};
	bool by_stream = fold_program(applier)->stream_keyed;
	Selection letters = applier->selection;
	Selection applied = applier->selection;
	Reader *letter_reader;
	Reader *applied_reader;

	applied.excluded = unapplied;
	letters.fields |= FIELD(EVENT_STREAM_KEY) | FIELD(EVENT_TENANT_ID);
	letters.lenient = applied.lenient = true;
	letter_reader = reader_open(shard->lane, &letters, InvalidSnapshot);
	applied_reader = reader_open(shard->lane, &applied, InvalidSnapshot);

	fold_begin_detached(applier);
	foreach_ptr(Retry, retry, retries)
	{
		Event *event;

		/* The stream has been held ever since it began to wait. */
		if (by_stream && retry->letter == NULL)
			continue;
		event = reader_read_one(letter_reader, retry->seq_id);
		order->retry = retry;
		order->event = event;
		if (event != NULL && try_step(enter_keys, order) == NULL && by_stream &&
			!event->nulls[EVENT_STREAM_KEY])
			note_stream(order, applied_reader, event);
	}
	if (!by_stream)
		note_range(order, applied_reader, ((Retry *) linitial(retries))->seq_id, shard->position);
	reader_close(applied_reader);
	reader_close(letter_reader);
}
