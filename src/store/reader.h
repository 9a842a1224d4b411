/*
 * reader.h
 *		Reads a lane's events into memory, a chunk at a time, for one consumer or several.
 */
#ifndef PD_READER_H
#define PD_READER_H

#include "store/selection.h"

#define MAX_CHUNK_EVENTS 2048

typedef struct Reader
{
	/* Everything up to here has been returned or passed over. */
	int64 position;
	int64 upto;
	Size bytes_read;

	/* Set gap_step to the sequence's increment to collect the gaps above gaps_after. */
	int64 gap_step;
	int64 gaps_after;
	List *gaps;

	/* After an error of the map: the selection that wanted the field, if it was one alone. */
	Selector *wanting;

	/* Private. */
	List *only; /* see reader_seek_within() */
	int next_range;
	int next_event; /* of the chunk, for reader_next() */
	uint32 optional_fields;
	LaneScan *scan;
	List *selectors;
	uint32 fields;
	uint32 tested_fields;
	int taken;					 /* events of the chunk so far */
	MemoryContext chunk_context; /* reset by each read */
	char *free_space;
	Size free_bytes;
} Reader;

extern Reader *reader_open(const Lane *lane, const Selection *selection, Snapshot snapshot);
extern Selector *reader_add(Reader *reader, const Selection *selection);
extern void reader_seek(Reader *reader, int64 after, int64 upto);
extern void reader_seek_within(Reader *reader, int64 after, int64 upto, List *only);
extern int reader_read(Reader *reader, int max_events, Event **events);
extern Event *reader_next(Reader *reader);
extern int reader_skim(Reader *reader, int max_rows, bool singly, List **ranges);
extern List *reader_keep_gap(List *gaps, int64 first, int64 last);
extern int64 reader_blame(const Reader *reader, int *preceding);
extern void reader_close(Reader *reader);

extern Event *reader_fetch(const Lane *lane, int64 seq_id, uint32 fields);

#endif
