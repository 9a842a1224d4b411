/*
 * archive.c
 *		Archives the streams whose documents have met an Archived event.
 *
 * That happens when the attempt ends.  It hides the stream's later events, if
 * any were appended meanwhile, so those are applied first.  Otherwise it would
 * depend on the batch's end whether the document has them.  A composite's stage
 * cannot run ahead of the others, nor does a retry or a late event know which of
 * them have been applied.  So these leave such a stream as it is.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "fold/archive.h"
#include "marten/documents.h"
#include "store/reader.h"
#include "store/source.h"

/* The attempt does not know this event.  Narrowing puts its error down to the Archived one. */
static void
apply_unblamed(Applier *applier, Event *event)
{
	PG_TRY();
	{
		applier->apply(applier, event, 1);
	}
	PG_CATCH();
	{
		applier_set_current(applier, NULL, 0);
		PG_RE_THROW();
	}
	PG_END_TRY();
	applier_set_current(applier, NULL, 0);
}

static void
apply_later_events(Applier *applier, List *numbers, int64 after)
{
	Reader *reader = reader_open(applier->lane, &applier->selection, InvalidSnapshot);

	foreach_ptr(SeqRange, number, numbers)
	{
		Event *event = number->first > after ? reader_read_one(reader, number->first) : NULL;

		if (event != NULL)
			apply_unblamed(applier, event);
	}
	reader_close(reader);
}

static void
archive_stream(Fold *fold, int64 seq_id, int64 last_applied)
{
	const Store *store = fold->base.lane->store;
	Event *event =
		reader_fetch(fold->base.lane, seq_id,
					 FIELD(EVENT_STREAM_KEY) | FIELD(EVENT_TENANT_ID) | FIELD(EVENT_DOTNET_TYPE));
	Value stream;
	char *tenant;
	List *numbers;
	int64 last;

	if (event == NULL || !documents_is_archived_class(event_text(event, EVENT_DOTNET_TYPE)))
		return;
	stream = value_of(store_column_type(store, EVENT_STREAM_KEY), event->values[EVENT_STREAM_KEY]);
	tenant = event_text(event, EVENT_TENANT_ID);
	if (!documents_lock_stream(store, stream, tenant))
		return;

	numbers = store->source->list_stream_events(store, stream, tenant);
	last = numbers != NIL ? ((SeqRange *) llast(numbers))->first : 0;
	if ((fold->base.projection->composite != NULL || fold->base.retrying || fold->base.late) &&
		last > seq_id)
		return;
	if (!fold->base.selection.include_archived && last > last_applied)
	{
		apply_later_events(&fold->base, numbers, last_applied);
		fold->base.ran_ahead = true;
	}
	documents_archive_stream(store, stream, tenant);
}

/* Call it before the rows are written. */
void
archive_streams(Fold *fold)
{
	int64 last_applied = fold->last_seq_id;
	MemoryContext context;
	MemoryContext caller;

	/* The rows of a mapped table are its application's, and those of a replica its publisher's. */
	if (fold->archived == NIL || store_has_own_ledger(fold->base.lane->store))
		return;
	context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon archive",
									ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(context);
	fold->archiving = true;
	foreach_ptr(SeqRange, number, fold->archived)
	{
		CHECK_FOR_INTERRUPTS();
		archive_stream(fold, number->first, last_applied);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}
