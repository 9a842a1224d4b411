/*
 * incidents.h
 *		What has happened to the events that a projection has passed.
 */
#ifndef PD_INCIDENTS_H
#define PD_INCIDENTS_H

#include "catalog/shard.h"

typedef enum IncidentKind
{
	INCIDENT_REMOVED,	 /* events that it has applied are gone, so a rebuild needs force */
	INCIDENT_ADOPTED,	 /* likewise: it began with rows that none of its events gave */
	INCIDENT_UNRECORDED, /* it has passed events that nobody guarded, which may be gone */
	INCIDENT_CHANGED,	 /* events that it has applied were updated; health() gives the rebuild */
	INCIDENT_REDEFINED,	 /* likewise for a function that its query calls */
	INCIDENT_MISSED,	 /* it will never get these events, and stops until someone decides */
	INCIDENT_ARRIVED,	 /* these came below the mark, and are missed if it has passed them */
	INCIDENT_RESET		 /* the lane or a tenant began anew; it stops if it has kept rows */
} IncidentKind;

/* Sets of incident kinds. */
#define INCIDENTS(kind) (1 << (kind))
#define INCIDENTS_ALL (INCIDENTS(INCIDENT_RESET + 1) - 1)

/* Beyond so many tenants or streams, an EventSpan stands for any. */
#define SPAN_MAX_NAMES 128

/* The hashes of some tenants or streams. */
typedef struct NameSet
{
	bool any;
	int count;
	uint64 hashes[SPAN_MAX_NAMES];
} NameSet;

/* Bounds of some events, which may cover others too.  Zeroed, it has none. */
typedef struct EventSpan
{
	int64 first; /* 0 if there are none */
	int64 last;
	TimestampTz first_time; /* infinite where it is not known */
	TimestampTz last_time;
	NameSet tenants;
	NameSet streams;
} EventSpan;

typedef struct Incident
{
	IncidentKind kind;
	const char *lane_key;
	EventSpan span;
	Oid detached;  /* the partition that has taken the events with it, if any */
	uint64 digest; /* of those, to tell whether they come back as they were */
	uint32 fields; /* a change counts only if the projection reads one of these; 0 if in any case */
	TimestampTz noted_at;
	bool is_own; /* this transaction has noted it */
	ItemPointerData place;
} Incident;

extern EventSpan incidents_span(int64 first, int64 last);
extern void incidents_add_name(NameSet *set, const char *name);
extern bool incidents_has_name(const NameSet *set, const char *name);
extern void incidents_drop_name(NameSet *set, const char *name);
extern void incidents_widen(EventSpan *span, const EventSpan *other);

/* A projection here is never a composite, whose members each have their own incidents. */
extern void incidents_note(const Projection *projection, const Lane *lane, IncidentKind kind,
						   const EventSpan *span);
extern void incidents_add(const Projection *projection, const Lane *lane, Incident noted);
extern List *incidents_list(const Projection *projection, const Lane *lane, int kinds);
extern bool incidents_delete(const Incident *incident);
extern void incidents_note_tenant_gone(const Projection *projection, const char *tenant,
									   const EventSpan *span);
extern List *incidents_list_returned(const Projection *projection, const Shard *shard);

/* These take a composite for its members. */
extern void incidents_note_reset(Projection *projection, Lane *lane, bool all_gone);
extern void incidents_forget(const Projection *projection, const char *tenant, const char *stream,
							 TimestampTz before);
extern List *incidents_list_arrived(const Shard *shard);
extern bool incidents_may_stop(const Shard *shard);
extern List *incidents_check_shard(const Shard *shard, bool has_events);
COMPAT_NORETURN extern void incidents_refuse_missed(const Projection *projection,
													const EventSpan *span);
extern bool incidents_accept(const Shard *shard);
extern void incidents_accept_rewind(const Shard *shard, int64 floor);

#endif
