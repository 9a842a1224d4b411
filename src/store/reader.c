/*
 * reader.c
 *		Reads a lane's events into memory, a chunk at a time, for one consumer or several.
 *
 * Each row is read once and shown to every selection.  Only the fields that
 * one of them uses are copied, and they are stored in the plain form, so that
 * no rule has to detoast them again.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "miscadmin.h"

#include "base/settings.h"
#include "store/ranges.h"
#include "store/reader.h"
#include "store/source.h"

/* A chunk ends after this many rows even if no selection took any. */
#define MAX_CHUNK_ROWS 50000

/* More gaps than a shard keeps; the oldest are dropped as we go. */
#define MAX_GAPS 2000

#define FIRST_CAPACITY 16
#define BLOCK_BYTES 4000
#define UUID_TEXT_LEN 36

/*
 * Opens a reader in the current memory context.  Without a snapshot it takes a new one.
 * The selection may be NULL, if reader_add() follows.
 */
Reader *
reader_open(const Lane *lane, const Selection *selection, Snapshot snapshot)
{
	Reader *reader = palloc0(sizeof(Reader));

	reader->chunk_context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon events",
												  ALLOCSET_DEFAULT_SIZES);
	reader->scan = scan_open(lane, ForwardScanDirection, snapshot);
	if (selection != NULL)
		(void) reader_add(reader, selection);
	return reader;
}

/* Adds a consumer.  Each read leaves its events in the Selector that this returns. */
Selector *
reader_add(Reader *reader, const Selection *selection)
{
	Selector *selector = palloc0(sizeof(Selector));

	selector->selection = *selection;
	reader->selectors = lappend(reader->selectors, selector);
	reader->fields |= (selection->fields | selection->optional_fields) & ~FIELD(EVENT_SEQ_ID);
	reader->optional_fields |= selection->optional_fields;
	reader->tested_fields |= selection_tested_fields(selection);
	if (reader->scan->mapper != NULL)
		reader->scan->mapper->lenient = selection->lenient;
	return selector;
}

void
reader_close(Reader *reader)
{
	scan_close(reader->scan);
	reader->scan = NULL;
	MemoryContextDelete(reader->chunk_context);
}

/*
 * If the scan has reached the end of one of the ranges, moves it to the next range that
 * has a row.
 */
static void
seek_next_range(Reader *reader, int64 after)
{
	while (reader->scan->row == NULL && reader->next_range < list_length(reader->only))
	{
		const SeqRange *range = list_nth(reader->only, reader->next_range++);

		CHECK_FOR_INTERRUPTS();
		if (range->first > reader->upto)
			return;
		scan_seek(reader->scan, Max(range->first - 1, after), Min(range->last, reader->upto));
	}
}

/* The next reads are of the events with after < seq_id <= upto that lie in the SeqRanges; of all, given NIL. */
void
reader_seek_within(Reader *reader, int64 after, int64 upto, List *only)
{
	reader->position = after;
	reader->upto = upto;
	reader->only = only;
	reader->taken = reader->next_event = 0;
	reader->next_range = ranges_seek(only, after + 1);
	reader->scan->row = NULL;
	if (only == NIL)
		scan_seek(reader->scan, after, upto);
	seek_next_range(reader, after);
}

void
reader_seek(Reader *reader, int64 after, int64 upto)
{
	reader_seek_within(reader, after, upto, NIL);
}

/*
 * Allocates memory for a value of the chunk.  Small values are packed into blocks, which
 * is much cheaper than palloc.
 */
static void *
allocate(Reader *reader, Size size)
{
	void *space;

	reader->bytes_read += size;
	size = MAXALIGN(size);
	if (size > BLOCK_BYTES / 4)
		return palloc(size);
	if (size > reader->free_bytes)
	{
		reader->free_space = palloc(BLOCK_BYTES);
		reader->free_bytes = BLOCK_BYTES;
	}
	space = reader->free_space;
	reader->free_space += size;
	reader->free_bytes -= size;
	return space;
}

/* Copies a value into the chunk, detoasted and with a full header. */
static Datum
copy_varlena(Reader *reader, Datum value)
{
	struct varlena *stored = (struct varlena *) DatumGetPointer(value);
	struct varlena *copy;
	Size length;

	if (VARATT_IS_EXTERNAL(stored) || VARATT_IS_COMPRESSED(stored))
	{
		copy = detoast_attr(stored);
		reader->bytes_read += VARSIZE(copy);
		return PointerGetDatum(copy);
	}

	length = VARSIZE_ANY_EXHDR(stored);
	copy = allocate(reader, VARHDRSZ + length);
	SET_VARSIZE(copy, VARHDRSZ + length);
	memcpy(VARDATA(copy), VARDATA_ANY(stored), length);
	return PointerGetDatum(copy);
}

/*
 * Formats a uuid as text in the chunk.  uuid_out() would be a tenth of the time that an
 * array handler takes.
 */
static Datum
uuid_as_text(Reader *reader, Datum value)
{
	static const int groups[] = {4, 2, 2, 2, 6};
	const char *bytes = DatumGetPointer(value);
	text *result = allocate(reader, VARHDRSZ + UUID_TEXT_LEN);
	char *digits = VARDATA(result);

	SET_VARSIZE(result, VARHDRSZ + UUID_TEXT_LEN);
	for (size_t i = 0; i < lengthof(groups); bytes += groups[i++])
	{
		if (i > 0)
			*digits++ = '-';
		digits += hex_encode(bytes, groups[i], digits);
	}
	return PointerGetDatum(result);
}

/* Copies the fields in use out of a deformed row. */
static void
copy_event(Reader *reader, const LeafScan *row, Event *event)
{
	bool uuid_streams = !reader->scan->lane->store->text_streams;

	memset(event->nulls, true, sizeof(event->nulls));
	event->values[EVENT_SEQ_ID] = Int64GetDatum(row->seq_id);
	event->nulls[EVENT_SEQ_ID] = false;
	event->buckets = 0;
	event->archived = scan_has_value(row, row->is_archived) &&
					  DatumGetBool(scan_get_value(row, row->is_archived));
	reader->bytes_read += sizeof(int64);

	for (uint32 rest = reader->fields; rest != 0; rest &= rest - 1)
	{
		EventField field = pg_rightmost_one_pos32(rest);
		Datum value;

		/* A binary event's data is a placeholder, and so is an empty .NET type. */
		if (!scan_has_value(row, row->columns[field]) ||
			(field == EVENT_DATA && row->mapped == NULL &&
			 scan_has_value(row, row->columns[EVENT_BDATA])))
			continue;
		value = scan_get_value(row, row->columns[field]);
		if (field == EVENT_DOTNET_TYPE && scan_text_equals(value, ""))
			continue;

		if (field == EVENT_ID || (field == EVENT_STREAM_KEY && uuid_streams))
			value = PointerGetDatum(
				memcpy(allocate(reader, UUID_LEN), DatumGetPointer(value), UUID_LEN));
		else if (field == EVENT_STREAM_ID && uuid_streams)
			value = uuid_as_text(reader, value);
		else if (field != EVENT_VERSION && field != EVENT_TIMESTAMP)
			value = copy_varlena(reader, value);
		event->values[field] = value;
		event->nulls[field] = false;
	}
}

/*
 * Works out the fields of a mapped row that the selections test.  Returns false if the row
 * is no event, or if every selection excludes its number, as happens once the map has
 * failed on it.
 */
static bool
map_row(Reader *reader, LeafScan *row)
{
	bool wanted = false;

	foreach_ptr(Selector, selector, reader->selectors)
		wanted |= selector->selection.excluded == NIL || !selection_excludes(selector, row->seq_id);
	if (!wanted || !mapper_begin_row(row->mapped, row->seq_id))
		return false;
	mapper_fill(row->mapped, reader->tested_fields);
	return true;
}

/* Works out the fields of a mapped row that the selections which have taken it use. */
static void
map_fields(Reader *reader, LeafScan *row)
{
	Mapper *mapper = reader->scan->mapper;
	bool lenient = mapper->lenient;

	foreach_ptr(Selector, selector, reader->selectors)
	{
		reader->wanting = selector;
		if (selector->tag != NULL)
			mapper_fill(row->mapped, selector->selection.fields);
	}
	reader->wanting = NULL;
	if (reader->optional_fields == 0)
		return;
	mapper->lenient = true;
	mapper_fill(row->mapped, reader->optional_fields);
	mapper->lenient = lenient;
}

/* Gives the row's event to each selection that takes it.  False if none does. */
static bool
offer_row(Reader *reader, LeafScan *row)
{
	const Store *store = reader->scan->lane->store;
	const Event *copied = NULL;
	bool taken = false;
	text *type;

	if (row->mapped == NULL)
		slot_getallattrs(row->slot);
	else if (!map_row(reader, row))
		return false;
	if (!scan_has_value(row, row->columns[EVENT_TYPE]) ||
		(scan_has_value(row, row->is_skipped) &&
		 DatumGetBool(scan_get_value(row, row->is_skipped))))
		return false;
	type = (text *) DatumGetPointer(scan_get_value(row, row->columns[EVENT_TYPE]));
	if (!VARATT_IS_SHORT(type) || VARATT_IS_EXTERNAL(type))
		type = pg_detoast_datum_packed(type);
	if (store->source->is_filler(VARDATA_ANY(type), VARSIZE_ANY_EXHDR(type)))
		return false;

	foreach_ptr(Selector, selector, reader->selectors)
		taken |= (selector->tag = selection_match(selector, store, row, type)) != NULL;
	if (!taken)
		return false;
	if (row->mapped != NULL)
		map_fields(reader, row);

	foreach_ptr(Selector, selector, reader->selectors)
	{
		Event *event;

		if (selector->tag == NULL)
			continue;
		if (selector->events == NULL)
			selector->events = palloc(selector->capacity * sizeof(Event));
		else if (selector->count == selector->capacity)
			selector->events =
				repalloc(selector->events, (selector->capacity *= 2) * sizeof(Event));
		event = &selector->events[selector->count++];
		if (copied != NULL)
			*event = *copied;
		else
			copy_event(reader, row, event);
		event->tag = selector->tag;
		copied = event;
	}
	return true;
}

/* Adds a gap to a list of earlier ones, in the current memory context, and drops what no shard would keep. */
List *
reader_keep_gap(List *gaps, int64 first, int64 last)
{
	if (list_length(gaps) == MAX_GAPS)
	{
		for (int i = 0; i < MAX_GAPS / 2; i++)
			pfree(list_nth(gaps, i));
		gaps = list_delete_first_n(gaps, MAX_GAPS / 2);
	}
	return ranges_append(gaps, first, last);
}

/*
 * Records that the numbers after the position, up to "last", have no row, if gaps are
 * being collected.
 */
static void
note_gap(Reader *reader, int64 last)
{
	MemoryContext caller;

	if (reader->gap_step == 0 || last - reader->position < reader->gap_step ||
		last <= reader->gaps_after)
		return;

	caller = MemoryContextSwitchTo(GetMemoryChunkContext(reader));
	reader->gaps = reader_keep_gap(reader->gaps, reader->position + 1, last);
	MemoryContextSwitchTo(caller);
}

/*
 * Reads the next chunk, which lasts until the next call, and returns how many
 * of its events someone takes.  *events gets the first selection's.  There may
 * be none although the end is not reached: compare position with upto.
 */
int
reader_read(Reader *reader, int max_events, Event **events)
{
	LaneScan *scan = reader->scan;
	Size byte_limit = reader->bytes_read + settings_batch_bytes() / 8;
	MemoryContext caller = MemoryContextSwitchTo(reader->chunk_context);
	int passed = 0;

	MemoryContextReset(reader->chunk_context);
	reader->free_bytes = 0;
	reader->taken = 0;
	foreach_ptr(Selector, selector, reader->selectors)
	{
		selector->capacity = Max(selector->count, FIRST_CAPACITY);
		selector->events = NULL;
		selector->count = 0;
	}

	while (scan->row != NULL && reader->taken < max_events && passed < MAX_CHUNK_ROWS &&
		   reader->bytes_read < byte_limit)
	{
		if (offer_row(reader, scan->row))
			reader->taken++;
		else
			passed++;
		note_gap(reader, scan->row->seq_id - 1);
		reader->position = scan->row->seq_id;

		/* What the scan allocates must outlive the chunk. */
		MemoryContextSwitchTo(caller);
		scan_advance(scan);
		if (unlikely(scan->row == NULL))
			seek_next_range(reader, reader->position);
		MemoryContextSwitchTo(reader->chunk_context);
	}
	MemoryContextSwitchTo(caller);
	if (scan->mapper != NULL)
		mapper_rest(scan->mapper);
	if (scan->row == NULL)
	{
		note_gap(reader, reader->upto);
		reader->position = reader->upto;
	}
	*events = ((Selector *) linitial(reader->selectors))->events;
	return reader->taken;
}

/* For a reader with one selection: its next event, which lasts until the next call; or NULL at the end. */
Event *
reader_next(Reader *reader)
{
	Event *events = ((Selector *) linitial(reader->selectors))->events;

	Assert(list_length(reader->selectors) == 1);
	while (reader->next_event == reader->taken)
	{
		if (reader->position >= reader->upto)
			return NULL;
		(void) reader_read(reader, MAX_CHUNK_EVENTS, &events);
		reader->next_event = 0;
	}
	return &events[reader->next_event++];
}

/*
 * Goes over the next rows without making events of them, and returns how many the first selection
 * does not exclude.  *ranges gets SeqRanges that hold just those, or "singly" one for each.  They
 * last until the next call.
 */
int
reader_skim(Reader *reader, int max_rows, bool singly, List **ranges)
{
	LaneScan *scan = reader->scan;
	Selector *selector = linitial(reader->selectors);
	int64 step = Max(reader->gap_step, 1);
	SeqRange *open = NULL;
	int count = 0;

	MemoryContextReset(reader->chunk_context);
	*ranges = NIL;
	while (scan->row != NULL && count < max_rows)
	{
		int64 seq_id = scan->row->seq_id;
		List *others = selector->selection.excluded;
		bool excluded = others != NIL && selection_excludes(selector, seq_id);
		int64 upto = !excluded && selector->next_excluded < list_length(others)
						 ? ((SeqRange *) list_nth(others, selector->next_excluded))->first - 1
						 : PG_INT64_MAX;

		note_gap(reader, seq_id - 1);
		reader->position =
			scan_pass_run(scan, step, excluded || singly ? 1 : max_rows - count, upto);
		if (!excluded && open == NULL)
		{
			MemoryContext caller = MemoryContextSwitchTo(reader->chunk_context);

			*ranges = lappend(*ranges, open = event_range(seq_id, seq_id));
			MemoryContextSwitchTo(caller);
		}
		if (!excluded)
		{
			open->last = reader->position;
			count += (int) ((reader->position - seq_id) / step + 1);
		}
		if (excluded || singly || scan->row == NULL)
			open = NULL;
		if (unlikely(scan->row == NULL))
			seek_next_range(reader, reader->position);
	}
	if (scan->row == NULL)
	{
		note_gap(reader, reader->upto);
		reader->position = reader->upto;
	}
	return count;
}

/*
 * After an error in a read: the number of the row that the table's map or a selection
 * failed on, or 0.  *preceding gets how many events that read had taken before it.
 */
int64
reader_blame(const Reader *reader, int *preceding)
{
	*preceding = reader->taken;
	foreach_ptr(Selector, selector, reader->selectors)
	{
		if (selector->at_fault != 0)
			return selector->at_fault;
	}
	return reader->scan != NULL && reader->scan->mapper != NULL ? reader->scan->mapper->at_fault
																: 0;
}

/* The event with this number, archived or not, in the current memory context; or NULL.  A field that cannot be read is NULL. */
Event *
reader_fetch(const Lane *lane, int64 seq_id, uint32 fields)
{
	Reader *reader;
	Event *event = NULL;

	if (seq_id <= 0)
		return NULL;
	reader =
		reader_open(lane, &(Selection){.include_archived = true, .lenient = true, .fields = fields},
					InvalidSnapshot);
	reader_seek(reader, seq_id - 1, seq_id);
	(void) reader_read(reader, 1, &event);
	scan_close(reader->scan);
	return event;
}
