/*
 * event.h
 *		Events in memory, and ranges of their numbers.
 */
#ifndef PD_EVENT_H
#define PD_EVENT_H

#include "datatype/timestamp.h"
#include "nodes/pg_list.h"

#include "base/json.h"

/* The attributes of the SQL type "event", in order, and one more. */
typedef enum EventField
{
	EVENT_SEQ_ID,
	EVENT_ID,
	EVENT_STREAM_ID,
	EVENT_VERSION,
	EVENT_TYPE,
	EVENT_DATA,
	EVENT_TIMESTAMP,
	EVENT_TENANT_ID,
	EVENT_HEADERS,
	EVENT_CORRELATION_ID,
	EVENT_CAUSATION_ID,
	EVENT_USER_NAME,
	EVENT_DOTNET_TYPE,
	EVENT_BDATA,
	EVENT_STREAM_KEY, /* the stream id as stored: uuid or text */
	EVENT_NFIELDS
} EventField;

#define EVENT_FIRST_OPTIONAL EVENT_HEADERS
#define EVENT_NATTS EVENT_STREAM_KEY

/* Sets of fields. */
#define FIELD(field) (1U << (field))
#define ALL_FIELDS (FIELD(EVENT_NATTS) - 1)

typedef struct EventAttribute
{
	const char *name;
	Oid type;
} EventAttribute;

extern const EventAttribute event_attributes[EVENT_NFIELDS];

typedef struct Event
{
	Datum values[EVENT_NFIELDS];
	bool nulls[EVENT_NFIELDS]; /* also the fields that nobody asked for */
	const void *tag;		   /* from the selection's classify function */
	uint32 buckets; /* in a parallel attempt, a bit for each bucket that it has been put into */
	bool archived;	/* known only to a selection that tells_archived */
} Event;

/* Sequence numbers, both ends included. */
typedef struct SeqRange
{
	int64 first;
	int64 last;
	TimestampTz expires_at; /* of a shard's hole */
} SeqRange;

extern bool event_column_fits(Oid actual, Oid wanted);
extern Oid event_type_oid(void);
extern char *event_text(const Event *event, EventField field);
extern SeqRange *event_range(int64 first, int64 last);

static inline int64
event_seq_id(const Event *event)
{
	return DatumGetInt64(event->values[EVENT_SEQ_ID]);
}

#endif
