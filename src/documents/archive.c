/*
 * archive.c
 *		Archives the streams whose documents have met an Archived event.
 *
 * That happens when the attempt ends.  It would hide the stream's later events from a
 * projection that leaves out archived ones, so there such a stream is left as it is.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "documents/archive.h"
#include "marten/conventions.h"
#include "store/reader.h"
#include "store/source.h"

static void
archive_stream(const Program *program, const Lane *lane, int64 seq_id)
{
	const Store *store = lane->store;
	Event *event = reader_fetch(
		lane, seq_id, FIELD(EVENT_STREAM_KEY) | FIELD(EVENT_TENANT_ID) | FIELD(EVENT_DOTNET_TYPE));
	Value stream;
	char *tenant;
	List *numbers;

	if (event == NULL || !conventions_is_archived_class(event_text(event, EVENT_DOTNET_TYPE)))
		return;
	stream = value_of(store_column_type(store, EVENT_STREAM_KEY), event->values[EVENT_STREAM_KEY]);
	tenant = event_text(event, EVENT_TENANT_ID);
	if (!conventions_lock_stream(store, stream, tenant))
		return;

	numbers = program->projection->include_archived
				  ? NIL
				  : store->source->list_stream_events(store, stream, tenant);
	if (numbers == NIL || ((SeqRange *) llast(numbers))->last <= seq_id)
		conventions_archive_stream(store, stream, tenant);
}

/* Archives the streams of these Archived events, which are SeqRanges of one. */
void
archive_streams(const Program *program, const Lane *lane, List *events)
{
	MemoryContext context;
	MemoryContext caller;

	/* The rows of a mapped table are its application's, and those of a replica its publisher's. */
	if (store_has_own_ledger(lane->store))
		return;
	context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon archive",
									ALLOCSET_DEFAULT_SIZES);
	caller = MemoryContextSwitchTo(context);

	foreach_ptr(SeqRange, number, events)
	{
		CHECK_FOR_INTERRUPTS();
		archive_stream(program, lane, number->first);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}
