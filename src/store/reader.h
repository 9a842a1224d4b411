/*
 * reader.h
 *		Reads a lane's events into memory, filtered, a chunk at a time.
 */
#ifndef PD_READER_H
#define PD_READER_H

#include "utils/snapshot.h"

#include "store/event.h"
#include "store/lane.h"

#define MAX_CHUNK_EVENTS 2048

typedef struct EventFilter
{
	/* Returns NULL for a type that is not wanted.  Unset: all are. */
	const void *(*classify)(const void *arg, const char *type, size_t length);
	const void *classify_arg;

	const char *stream_type;
	bool include_archived;
	TimestampTz not_before; /* zero: any time */
	List *tenants;			/* NIL: all */
	List *excluded;			/* SeqRanges, ascending */
	Snapshot snapshot;		/* unset: a new one */
	uint32 fields;			/* those to fill in, besides seq_id */
} EventFilter;

typedef struct EventReader
{
	/* Everything up to here has been returned or passed over. */
	int64 position;
	int64 upto;
	Size bytes_read;

	/* Set gap_step to the sequence's increment to collect the gaps above gaps_after. */
	int64 gap_step;
	int64 gaps_after;
	List *gaps;

	struct ReaderState *state;
} EventReader;

extern EventReader *reader_open(const Lane *lane, const EventFilter *filter);
extern void reader_seek(EventReader *reader, int64 after, int64 upto);
extern int reader_read(EventReader *reader, int max_events, Event **events);
extern Event *reader_read_one(EventReader *reader, int64 seq_id);
extern void reader_close(EventReader *reader);

extern Event *reader_fetch(const Lane *lane, int64 seq_id, uint32 fields);

#endif
