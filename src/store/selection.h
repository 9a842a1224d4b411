/*
 * selection.h
 *		Which events one consumer takes.
 */
#ifndef PD_SELECTION_H
#define PD_SELECTION_H

#include "store/scan.h"

/* Zeroed, it takes every event that is not archived, and only its number. */
typedef struct Selection
{
	/* Gives an event its tag, or NULL for a type that is not wanted.  Unset: all are. */
	const void *(*classify)(const void *arg, const char *type, size_t length);
	const void *classify_arg;

	const char *stream_type;
	bool include_archived;
	TimestampTz not_before; /* zero: any time */
	List *tenants;			/* NIL: all */
	List *excluded;			/* SeqRanges, ascending */
	bool lenient;			/* a field that a table's map fails on is NULL, instead of an error */
	uint32 fields;			/* those to fill in, besides seq_id */
	uint32 optional_fields; /* further ones, which are NULL where a table's map fails on them */
	bool tells_archived;	/* Event.archived is set although include_archived is */
} Selection;

/* A selection at work in one reader, with the events that it has taken of the last chunk. */
typedef struct Selector
{
	Selection selection;
	Event *events;
	int count;
	int capacity;

	const void *tag; /* for the row in hand */
	int64 at_fault;	 /* the event whose stream was missing, after that error */
	int next_excluded;
	int64 last_tested;			  /* against those */
	struct StreamAnswer *answers; /* whether recently seen streams are of the type */
} Selector;

extern uint32 selection_tested_fields(const Selection *selection);
extern bool selection_excludes(Selector *selector, int64 seq_id);
extern const void *selection_match(Selector *selector, const Store *store, const LeafScan *row,
								   const text *type);

#endif
