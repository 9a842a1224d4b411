/*
 * source.h
 *		The interface to a kind of event store: its lanes, its streams, and appending.
 *
 * A source says where the events are.  Reading them, and the mark, are the same
 * for every source, and go through Store.columns or Store.map, and each lane's
 * sequence.
 */
#ifndef PD_SOURCE_H
#define PD_SOURCE_H

#include "store/store.h"

typedef struct NewEvent
{
	Value stream;
	const char *tenant;
	Value type;
	Value data;
	Value stream_type;
	Value headers;
	Value correlation_id;
	Value causation_id;
	int64 expected_version; /* -1: any */
} NewEvent;

/* What is left of a lane's events, at a glance. */
typedef struct HistoryTotals
{
	int64 events;  /* rows, whether or not they are events */
	bool has_lost; /* some stream may lack events that it has had */
	bool has_archived;
} HistoryTotals;

typedef struct StreamHistory
{
	const char *tenant;
	const char *id;
	const char *type; /* may be NULL */
	bool archived;
	int64 lost;			  /* events that were deleted or compacted */
	const char *snapshot; /* the type of an event that stands for all of those, or NULL */
} StreamHistory;

/* What a trim has done to a lane. */
typedef struct Trimmed
{
	int64 deleted;
	int64 held_at; /* the first event that would have gone had it not been needed, or 0 */
} Trimmed;

typedef void (*StreamVisitor)(const StreamHistory *stream, void *arg);

/* Each callback does its own locking, and runs its SQL as the owner of the table. */
typedef struct SourceRoutine
{
	/* Fills in the store's description or its problem, from the system catalogs alone. */
	void (*describe)(Store *store);

	/* Raises the error for a store with a problem. */
	void (*report_problem)(const Store *store);

	/* At attach: checks the caller's rights to its other tables, and creates what is missing. */
	void (*prepare)(Store *store);

	/* Of a partitioned store: a Lane for each tenant, sorted, with its table, sequence and problem. */
	List *(*list_tenants)(Store *store);
	void (*create_tenant)(Store *store, const char *tenant);

	/* Is a row of this type no event, but there to fill a hole?  The type has no zero byte. */
	bool (*is_filler)(const char *type, size_t length);

	/* A stream's numbers, ascending, as SeqRanges of one. */
	List *(*list_stream_events)(const Store *store, Value stream, const char *tenant);

	/* The tenants that have a stream with this id. */
	List *(*list_stream_tenants)(const Store *store, Value stream);
	bool (*stream_has_type)(const Store *store, Value stream, const char *tenant, const char *type);

	/* The types among so many of the tenant's streams.  The tenant is NULL for all. */
	List *(*sample_stream_types)(const Store *store, const char *tenant, int count);
	bool (*has_streams)(const Store *store, const char *tenant);

	/*
	 * Unset if the source keeps no record of its streams beside their events.  The
	 * tenant and the stream may be NULL, for all.  Losses are counted only if asked for.
	 */
	HistoryTotals (*count_history)(const Store *store, const char *tenant);
	void (*visit_streams)(const Store *store, const char *tenant, const char *stream,
						  bool count_lost, StreamVisitor visit, void *arg);

	/* Deletes a stream; or the events before a time, but for the SeqRanges, of which the last has no end. */
	void (*remove_stream)(const Store *store, Value stream, const char *tenant);
	Trimmed (*trim)(const struct Lane *lane, TimestampTz before, List *needed);

	/* With the caller's rights.  Returns the stream's new version. */
	int64 (*append)(const Store *store, const NewEvent *event);
} SourceRoutine;

static inline void
source_check_usable(const Store *store)
{
	if (store->problem != NULL)
		store->source->report_problem(store);
}

#endif
