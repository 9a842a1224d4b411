/*
 * exchange.c
 *		The two kinds of part in a parallel attempt: reading a range into buckets, and folding a bucket.
 *
 * A range's file has each event in the bucket of every row that it could change.  So a
 * bucket's sections, taken in the order of the ranges, are its rows' events in order.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "utils/memutils.h"

#include "base/clock.h"
#include "fold/buckets.h"
#include "pass/exchange.h"

StaticAssertDecl(SECTION_WAITING < SPOOL_SECTIONS, "a range's sections must fit a spool");

/* Few enough to stay in the processor's cache between reading and writing them. */
#define READ_CHUNK_EVENTS 256
#define FOLD_CHUNK_EVENTS 1024

/* A part begins with few, and takes more while a chunk is done within this time. */
#define FIRST_CHUNK_EVENTS 8
#define CHUNK_DURATION MSECS(5)

/* Precedes the values of a spooled event, each of which is aligned as an int. */
typedef struct EventHeader
{
	int64 seq_id;
	uint32 buckets;
	uint16 fields; /* those that are not NULL */
	bool archived;
} EventHeader;

#define EVENT_HEADER_SIZE INTALIGN(offsetof(EventHeader, archived) + sizeof(bool))

/* The length of a field's values as the reader gives them, as in pg_type. */
static inline int
field_length(EventField field, const Store *store)
{
	if (field == EVENT_VERSION || field == EVENT_TIMESTAMP)
		return sizeof(int64);
	return field == EVENT_ID || (field == EVENT_STREAM_KEY && !store->text_streams) ? UUID_LEN : -1;
}

static void
spool_event(Participant *self, int bucket, const Event *event)
{
	const Store *store = self->job.applier->lane->store;
	EventHeader header = {event_seq_id(event), event->buckets, 0, event->archived};
	Size sizes[EVENT_NFIELDS];
	Size total = EVENT_HEADER_SIZE;
	char *next;

	for (uint32 rest = self->reader->fields; rest != 0; rest &= rest - 1)
	{
		EventField field = pg_rightmost_one_pos32(rest);
		int length = field_length(field, store);

		if (event->nulls[field])
			continue;
		header.fields |= FIELD(field);
		sizes[field] = length > 0 ? (Size) length : VARSIZE(DatumGetPointer(event->values[field]));
		total += INTALIGN(sizes[field]);
	}
	next = spool_reserve(self->spool, bucket, total);
	memcpy(next, &header, EVENT_HEADER_SIZE);
	next += EVENT_HEADER_SIZE;
	for (uint32 rest = header.fields; rest != 0; rest &= rest - 1)
	{
		EventField field = pg_rightmost_one_pos32(rest);
		const Datum *value = &event->values[field];

		memcpy(next,
			   field_length(field, store) == sizeof(int64) ? (const char *) value
														   : DatumGetPointer(*value),
			   sizes[field]);
		next += INTALIGN(sizes[field]);
	}
}

/* The reverse, without a copy.  Returns where the next event begins. */
static char *
restore_event(const Applier *applier, char *next, Event *event)
{
	EventHeader header;
	const text *type;

	memcpy(&header, next, EVENT_HEADER_SIZE);
	next += EVENT_HEADER_SIZE;
	memset(event->nulls, true, sizeof(event->nulls));
	event->values[EVENT_SEQ_ID] = Int64GetDatum(header.seq_id);
	event->nulls[EVENT_SEQ_ID] = false;
	event->buckets = header.buckets;
	event->archived = header.archived;
	for (uint32 rest = header.fields; rest != 0; rest &= rest - 1)
	{
		EventField field = pg_rightmost_one_pos32(rest);
		int length = field_length(field, applier->lane->store);

		if (length == sizeof(int64))
			memcpy(&event->values[field], next, sizeof(int64));
		else
			event->values[field] = PointerGetDatum(next);
		event->nulls[field] = false;
		next += INTALIGN(length > 0 ? (Size) length : VARSIZE(next));
	}

	Assert(!event->nulls[EVENT_TYPE]);
	type = (const text *) DatumGetPointer(event->values[EVENT_TYPE]);
	event->tag = applier->selection.classify(applier->selection.classify_arg, VARDATA(type),
											 VARSIZE(type) - VARHDRSZ);
	if (event->tag == NULL)
		elog(ERROR, "event " INT64_FORMAT " has no rules in this process", header.seq_id);
	return next;
}

static void
spool_numbers(Participant *self, int section, const SeqRange *numbers)
{
	*(SeqRange *) spool_reserve(self->spool, section, sizeof(SeqRange)) = *numbers;
}

/* The SeqRanges in one of the last two sections of a range that is done. */
List *
exchange_read_numbers(Participant *self, const Part *range, int section)
{
	SeqRange *numbers = (SeqRange *) spool_read(&range->file, &self->parts->files, section);
	List *list = NIL;

	for (Size i = 0; i < spool_section_size(&range->file, section) / sizeof(SeqRange); i++)
		list = lappend(list, &numbers[i]);
	return list;
}

/*
 * Takes the events that wait behind a letter out of a chunk, and notes their numbers for the
 * leader to park.  Returns how many are left.  An event that would hold a further key
 * concerns the ranges after it, which others have read already, so it fails the attempt.
 */
static int
set_aside_waiting(Participant *self, Event *events, int count)
{
	const EventKeys *keys = holds_list_keys(self->job.applier, events, count);
	int kept = 0;

	for (int i = 0; i < count; i++)
	{
		int64 behind = holds_find(self->job.holds, &keys[i]);

		if (behind == 0)
			events[kept++] = events[i];
		else if (holds_add(holds_create(self->job.holds), &keys[i], behind)->new_keys == 0)
			spool_numbers(self, SECTION_WAITING, event_range(keys[i].seq_id, keys[i].seq_id));
		else
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("event " INT64_FORMAT " waits, and holds further keys", keys[i].seq_id));
	}
	return kept;
}

/* Chooses the size of the next chunk by how long one has taken, so that a process can stop on time. */
static void
adapt_chunk(Participant *self, int count, TimestampTz started)
{
	int64 took = GetCurrentTimestamp() - started;

	if (took < CHUNK_DURATION && count == self->chunk)
		self->chunk = Min(self->chunk * 2, FOLD_CHUNK_EVENTS);
	else if (took > 4 * CHUNK_DURATION)
		self->chunk = Max(count / 2, 1);
}

/* Reads a chunk into the spool, and adds its counts to the result. */
static void
spool_chunk(Participant *self, Part *result)
{
	TimestampTz started = GetCurrentTimestamp();
	Event *events;
	int count = reader_read(self->reader, Min(self->chunk, READ_CHUNK_EVENTS), &events);
	MemoryContext caller = MemoryContextSwitchTo(self->reader->chunk_context);

	if (count > 0 && self->job.holds != NULL)
		count = set_aside_waiting(self, events, count);
	if (count > 0)
		buckets_of_events((Fold *) self->job.applier, events, count);
	MemoryContextSwitchTo(caller);

	adapt_chunk(self, count, started);
	result->events += count;
	for (int i = 0; i < count; i++)
	{
		for (uint32 rest = events[i].buckets; rest != 0; rest &= rest - 1, result->copies++)
			spool_event(self, pg_rightmost_one_pos32(rest), &events[i]);
		if (self->spool->bytes > self->parts->batch_bytes / 2)
			ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("a range of events outgrows batch_memory"));
	}
}

static SpoolFile
write_spool(Participant *self)
{
	SpoolFile file = spool_write(self->spool, &self->parts->files,
								 pg_atomic_fetch_add_u32(&self->parts->files_made, 1));

	spool_clear(self->spool);
	return file;
}

/* Begins an attempt of the fold for one part, in that part's memory.  Returns the caller's. */
static MemoryContext
begin_part(Participant *self, int bucket)
{
	Fold *fold = (Fold *) self->job.applier;
	MemoryContext caller = MemoryContextSwitchTo(self->part_context);

	MemoryContextReset(self->part_context);
	self->chunk = FIRST_CHUNK_EVENTS;
	fold->base.full = false;
	fold->base.begin(&fold->base);
	fold->rows->bucket = bucket;

	/* What the leader has written since then are other buckets' rows. */
	fold->rows->skip_loads = self->job.starts_empty;
	return caller;
}

/* Reads a range that this process has taken.  False if it has given up, and must do no other part. */
bool
exchange_read_range(Participant *self, Part *range)
{
	Reader *reader = self->reader;
	Part result = {.state = PART_DONE};
	MemoryContext caller = begin_part(self, ALL_BUCKETS);

	/* The scan's own memory must outlive the part. */
	MemoryContextSwitchTo(caller);
	reader_seek(reader, range->after, range->upto);
	while (reader->position < range->upto)
	{
		if (!self->may_go_on(self))
			return false;
		spool_chunk(self, &result);
	}
	foreach_ptr(SeqRange, gap, reader->gaps)
		spool_numbers(self, SECTION_GAPS, gap);
	list_free_deep(reader->gaps);
	reader->gaps = NIL;

	MemoryContextSwitchTo(self->part_context);
	self->job.applier->finish(self->job.applier);
	result.file = write_spool(self);
	MemoryContextSwitchTo(caller);
	parts_finish(self->parts, range, self->role, &result);
	return true;
}

/* Applies a bucket's events of one range. */
static bool
fold_section(Participant *self, const Part *range, int bucket, Event *events)
{
	Applier *applier = self->job.applier;
	char *section = spool_read(&range->file, &self->parts->files, bucket);
	char *end = section != NULL ? section + spool_section_size(&range->file, bucket) : NULL;

	for (char *next = section; next != end;)
	{
		TimestampTz started = GetCurrentTimestamp();
		int count = 0;

		while (next != end && count < self->chunk)
			next = restore_event(applier, next, &events[count++]);
		applier->apply(applier, events, count);
		adapt_chunk(self, count, started);
		pg_atomic_fetch_add_u64(&self->parts->copies_folded, count);
		if (applier->full || !self->may_go_on(self))
			return false;
	}
	if (section != NULL)
		pfree(section);
	return true;
}

/*
 * Folds a bucket that this process has taken.  The leader's fold writes the rows, and a worker's
 * puts them into the spool.  False if it has given up, and must do no other part.
 */
bool
exchange_fold_bucket(Participant *self, Part *bucket)
{
	Parts *parts = self->parts;
	int index = (int) (bucket - parts->buckets);
	Part result = {.state = self->role == PART_AT_LEADER ? PART_WRITTEN : PART_DONE};
	MemoryContext caller = begin_part(self, index);
	Event *events = palloc(FOLD_CHUNK_EVENTS * sizeof(Event));
	bool goes_on = true;

	for (int i = 0; i < parts->nranges && goes_on; i++)
		goes_on = fold_section(self, &parts->ranges[i], index, events);
	if (goes_on)
	{
		self->job.applier->finish(self->job.applier);
		if (result.state == PART_DONE)
			result.file = write_spool(self);
		parts_finish(parts, bucket, self->role, &result);
	}
	MemoryContextSwitchTo(caller);
	return goes_on;
}

/* Completes a participant that has its job, parts, role and callback, in the current memory context. */
void
exchange_begin(Participant *self)
{
	Selection selection = self->job.selection;

	/* An event's tag is a pointer, so each process finds it again by the type. */
	selection.fields |= FIELD(EVENT_TYPE);
	self->part_context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon part",
											   ALLOCSET_DEFAULT_SIZES);
	self->spool = spool_create();
	self->reader = reader_open(self->job.applier->lane, &selection, self->job.snapshot);
	self->reader->gap_step = self->job.gap_step;
	self->reader->gaps_after = self->job.gaps_after;
}

void
exchange_end(Participant *self)
{
	reader_close(self->reader);
	MemoryContextDelete(self->part_context);
}
