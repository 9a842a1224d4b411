/*
 * reader.c
 *		Reads a lane's events into memory, filtered, a chunk at a time.
 *
 * Only the fields that the caller uses are copied, and they are stored in the
 * plain form, so that no rule has to detoast them again.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "utils/memutils.h"

#include "base/compat.h"
#include "base/settings.h"
#include "base/sql.h"
#include "store/reader.h"
#include "store/scan.h"
#include "store/stream_filter.h"
#include "store/type_names.h"

/* A chunk ends after this many rows even if the filter let none through. */
#define MAX_CHUNK_ROWS 50000

/* More gaps than a shard keeps; the oldest are dropped as we go. */
#define MAX_GAPS 2000

#define BLOCK_BYTES 4000
#define UUID_TEXT_LEN 36

typedef struct ReaderState
{
	const EventFilter *filter;
	LaneScan *scan;
	StreamFilter *stream_filter;
	int next_excluded;
	EventField wanted[EVENT_NFIELDS];
	int nwanted;

	MemoryContext context;		 /* the caller's */
	MemoryContext chunk_context; /* reset by each read */
	char *free_space;
	Size free_bytes;
} ReaderState;

EventReader *
reader_open(const Lane *lane, const EventFilter *filter)
{
	EventReader *reader = palloc0(sizeof(EventReader));
	ReaderState *state = palloc0(sizeof(ReaderState));

	reader->state = state;
	state->filter = filter;
	state->context = CurrentMemoryContext;
	state->chunk_context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon events",
												 ALLOCSET_DEFAULT_SIZES);
	state->scan = scan_open_as_of(lane, ForwardScanDirection, filter->snapshot);
	if (filter->stream_type != NULL)
		state->stream_filter = stream_filter_open(lane->store, filter->stream_type);

	for (int field = EVENT_SEQ_ID + 1; field < EVENT_NFIELDS; field++)
	{
		if (filter->fields & FIELD(field))
			state->wanted[state->nwanted++] = field;
	}
	return reader;
}

void
reader_close(EventReader *reader)
{
	scan_close(reader->state->scan);
	MemoryContextDelete(reader->state->chunk_context);
}

void
reader_seek(EventReader *reader, int64 after, int64 upto)
{
	reader->position = after;
	reader->upto = upto;
	reader->state->next_excluded = 0;
	scan_seek(reader->state->scan, after, upto);
}

/* Small values are packed into blocks, which is much cheaper than palloc. */
static void *
allocate(EventReader *reader, Size size)
{
	ReaderState *state = reader->state;
	void *space;

	reader->bytes_read += size;
	size = MAXALIGN(size);
	if (size > BLOCK_BYTES / 4)
		return palloc(size);
	if (size > state->free_bytes)
	{
		state->free_space = palloc(BLOCK_BYTES);
		state->free_bytes = BLOCK_BYTES;
	}
	space = state->free_space;
	state->free_space += size;
	state->free_bytes -= size;
	return space;
}

static Datum
copy_varlena(EventReader *reader, Datum value)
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

static Datum
copy_uuid(EventReader *reader, Datum value)
{
	return PointerGetDatum(memcpy(allocate(reader, UUID_LEN), DatumGetPointer(value), UUID_LEN));
}

/* uuid_out() would be a tenth of the time that an array handler takes. */
static Datum
uuid_as_text(EventReader *reader, Datum value)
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

static Datum
copy_field(EventReader *reader, EventField field, Datum value)
{
	bool uuid_streams = !reader->state->scan->lane->store->text_streams;

	if (field == EVENT_VERSION || field == EVENT_TIMESTAMP)
		return value;
	if (field == EVENT_ID || (field == EVENT_STREAM_KEY && uuid_streams))
		return copy_uuid(reader, value);
	if (field == EVENT_STREAM_ID && uuid_streams)
		return uuid_as_text(reader, value);
	return copy_varlena(reader, value);
}

/* The row must be deformed. */
static inline bool
has_value(const LeafScan *row, AttrNumber column)
{
	return column != InvalidAttrNumber && !row->slot->tts_isnull[column - 1];
}

static inline Datum
get_value(const LeafScan *row, AttrNumber column)
{
	return row->slot->tts_values[column - 1];
}

static void
copy_event(EventReader *reader, const LeafScan *row, Event *event)
{
	ReaderState *state = reader->state;

	memset(event->nulls, true, sizeof(event->nulls));
	event->values[EVENT_SEQ_ID] = Int64GetDatum(row->seq_id);
	event->nulls[EVENT_SEQ_ID] = false;

	for (int i = 0; i < state->nwanted; i++)
	{
		EventField field = state->wanted[i];

		/* A binary event's data is a placeholder. */
		if (!has_value(row, row->columns[field]) ||
			(field == EVENT_DATA && has_value(row, row->columns[EVENT_BDATA])))
			continue;

		/* So is the empty .NET type that append() writes. */
		if (field == EVENT_DOTNET_TYPE && scan_text_equals(get_value(row, row->columns[field]), ""))
			continue;
		event->values[field] = copy_field(reader, field, get_value(row, row->columns[field]));
		event->nulls[field] = false;
	}
}

static bool
is_excluded(ReaderState *state, int64 seq_id)
{
	List *excluded = state->filter->excluded;

	for (; state->next_excluded < list_length(excluded); state->next_excluded++)
	{
		SeqRange *range = list_nth(excluded, state->next_excluded);

		if (range->last >= seq_id)
			return range->first <= seq_id;
	}
	return false;
}

static bool
is_of_tenants(const LeafScan *row, List *tenants)
{
	AttrNumber column = row->columns[EVENT_TENANT_ID];
	ListCell *cell;

	foreach(cell, tenants)
	{
		if (has_value(row, column) && scan_text_equals(get_value(row, column), lfirst(cell)))
			return true;
	}
	return tenants == NIL;
}

static inline bool
is_set(const LeafScan *row, AttrNumber column)
{
	return has_value(row, column) && DatumGetBool(get_value(row, column));
}

/* The event's tag, or NULL if it is not to be delivered. */
static const void *
filter_row(ReaderState *state, LeafScan *row)
{
	const EventFilter *filter = state->filter;
	const AttrNumber *columns = row->columns;
	const void *tag = filter;
	text *type;
	size_t length;

	slot_getallattrs(row->slot);
	if (!has_value(row, columns[EVENT_TYPE]) || is_set(row, row->is_skipped) ||
		(!filter->include_archived && is_set(row, row->is_archived)))
		return NULL;

	type = (text *) DatumGetPointer(get_value(row, columns[EVENT_TYPE]));
	if (!VARATT_IS_SHORT(type) || VARATT_IS_EXTERNAL(type))
		type = pg_detoast_datum_packed(type);
	length = VARSIZE_ANY_EXHDR(type);
	if (type_names_is_tombstone(VARDATA_ANY(type), length))
		return NULL;
	if (filter->classify != NULL)
		tag = filter->classify(filter->classify_arg, VARDATA_ANY(type), length);

	if (tag == NULL || is_excluded(state, row->seq_id) || !is_of_tenants(row, filter->tenants))
		return NULL;
	if (filter->not_before != 0 &&
		DatumGetTimestampTz(get_value(row, columns[EVENT_TIMESTAMP])) < filter->not_before)
		return NULL;
	if (state->stream_filter != NULL &&
		!(has_value(row, columns[EVENT_STREAM_KEY]) && has_value(row, columns[EVENT_TENANT_ID]) &&
		  stream_filter_passes(state->stream_filter, get_value(row, columns[EVENT_STREAM_KEY]),
							   get_value(row, columns[EVENT_TENANT_ID]))))
		return NULL;
	return tag;
}

/* The numbers after the position, up to last, have no row. */
static void
note_gap(EventReader *reader, int64 last)
{
	MemoryContext caller;

	if (reader->gap_step == 0 || last - reader->position < reader->gap_step ||
		last <= reader->gaps_after)
		return;

	caller = MemoryContextSwitchTo(reader->state->context);
	if (list_length(reader->gaps) == MAX_GAPS)
	{
		for (int i = 0; i < MAX_GAPS / 2; i++)
			pfree(list_nth(reader->gaps, i));
		reader->gaps = list_delete_first_n(reader->gaps, MAX_GAPS / 2);
	}
	reader->gaps = lappend(reader->gaps, event_range(reader->position + 1, last));
	MemoryContextSwitchTo(caller);
}

/*
 * Returns the next events, which last until the next call.  There may be none
 * although the end is not reached: compare position with upto.
 */
int
reader_read(EventReader *reader, int max_events, Event **events)
{
	ReaderState *state = reader->state;
	LaneScan *scan = state->scan;
	Size byte_limit = reader->bytes_read + settings_batch_bytes() / 8;
	int capacity = Min(max_events, MAX_CHUNK_EVENTS);
	int count = 0;
	int passed = 0;

	MemoryContextReset(state->chunk_context);
	state->free_bytes = 0;
	if (reader->upto - reader->position < capacity)
		capacity = (int) Max(reader->upto - reader->position, 1);
	*events = MemoryContextAlloc(state->chunk_context, capacity * sizeof(Event));

	while (scan->row != NULL && count < max_events && passed < MAX_CHUNK_ROWS &&
		   reader->bytes_read < byte_limit)
	{
		MemoryContext caller = MemoryContextSwitchTo(state->chunk_context);
		const void *tag = filter_row(state, scan->row);

		if (tag == NULL)
			passed++;
		else
		{
			if (count == capacity)
			{
				capacity *= 2;
				*events = repalloc(*events, capacity * sizeof(Event));
			}
			copy_event(reader, scan->row, &(*events)[count]);
			(*events)[count++].tag = tag;
			reader->bytes_read += sizeof(int64);
		}
		MemoryContextSwitchTo(caller);

		note_gap(reader, scan->row->seq_id - 1);
		reader->position = scan->row->seq_id;
		scan_advance(scan);
	}

	if (scan->row == NULL)
	{
		note_gap(reader, reader->upto);
		reader->position = reader->upto;
	}
	return count;
}

/* The event with this number, if there is one and it passes the filter. */
Event *
reader_read_one(EventReader *reader, int64 seq_id)
{
	Event *event;

	if (seq_id <= 0)
		return NULL;
	reader_seek(reader, seq_id - 1, seq_id);
	return reader_read(reader, 1, &event) > 0 ? event : NULL;
}

/* The same without a filter or a reader.  The event lasts as long as the caller's context. */
Event *
reader_fetch(const Lane *lane, int64 seq_id, uint32 fields)
{
	EventFilter filter = {.include_archived = true, .fields = fields};
	EventReader *reader = reader_open(lane, &filter);
	Event *event = reader_read_one(reader, seq_id);

	scan_close(reader->state->scan);
	return event;
}
