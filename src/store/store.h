/*
 * store.h
 *		An event store: where its events are, and who knows how to reach them.
 */
#ifndef PD_STORE_H
#define PD_STORE_H

#include "base/compat.h"
#include "base/sql.h"
#include "store/event.h"

typedef enum Tenancy
{
	TENANCY_SINGLE,
	TENANCY_CONJOINED,
	TENANCY_PARTITIONED
} Tenancy;

typedef enum JsonCasing
{
	CASING_PASCAL,
	CASING_CAMEL,
	CASING_SNAKE
} JsonCasing;

typedef enum AppendMode
{
	APPEND_AUTO,
	APPEND_QUICK,
	APPEND_RICH
} AppendMode;

/* Whether a lane's rows have their final numbers.  Only a replica's can lack them. */
typedef enum ArrivalState
{
	ARRIVAL_ORDERED,	 /* every row has its number for good; so it is on any other store */
	ARRIVAL_UNNUMBERED,	 /* an initial copy is complete, and arrival_number() is due */
	ARRIVAL_UNGUARDED,	 /* arrival_add_triggers() is due */
	ARRIVAL_COPYING,	 /* an initial copy is under way */
	ARRIVAL_UNSUBSCRIBED /* a partition is not in the subscription yet */
} ArrivalState;

struct Lane;

extern const char *const store_tenancy_words[];
extern const char *const store_casing_words[];
extern const char *const store_append_mode_words[];

/*
 * A table can carry triggers, so each is reached as its own owner.  That is
 * the store's owner unless someone has handed the tables out singly.
 */
typedef struct StoreTable
{
	Oid relid; /* invalid if there is no such table */
	Oid owner;
	const char *name; /* qualified and quoted */
} StoreTable;

/* The columns of the events table, by name.  NULL where the store has none. */
typedef struct ColumnMap
{
	const char *fields[EVENT_NFIELDS];
	const char *is_skipped;
	const char *is_archived;
} ColumnMap;

/* The kind of a map that attach_table() was given, as opposed to one that was recognized. */
#define TABLE_KIND "table"

/* How the rows of any table become events.  Objects are named in qualified, quoted text. */
typedef struct TableMap
{
	const char *kind;
	const char *events;
	const char *columns; /* a SET list */
	const char *filter;
	const char *sequence; /* NULL: the column's own */
	Oid owner;			  /* of the table, when it was attached */
	List *settings;
	pg_uuid_t id_seed; /* random; with a row's number, it gives the id that the map lacks */

	/* From map_inspect(). */
	const char *number_column;
	List *fields; /* the names of those that are set */
	bool uuid_streams;
	bool
		type_may_fail; /* finding out whether a row is an event, and of which type, can raise an error */
} TableMap;

typedef struct Store
{
	/* As attached. */
	const char *name;
	JsonCasing casing;
	AppendMode append_mode;
	int64 gap_grace;
	const char *registry_name; /* NULL: look for it */
	TableMap *map;			   /* NULL for Marten's tables */
	bool replica;			   /* its events come through a subscription; see arrival.c */
	bool restored;			   /* from a dump, and nothing runs until resume_after_restore() */
	uint64 generation;		   /* of this copy of the definitions; see memo.c */
	List *upcasters;		   /* see catalog/upcaster_table.c */
	const struct SourceRoutine *source;
	const struct LedgerRoutine *ledger;

	/* As its source describes it.  With a problem, only what says so can be relied on. */
	const char *problem;
	Oid namespace;
	const char *events_name;  /* for messages, even with a problem */
	const char *streams_name; /* likewise */
	StoreTable events;
	StoreTable streams; /* what a filter on the stream's type reads */
	List *relids;		/* all the tables and sequences that the description rests on */
	ColumnMap columns;
	Oid sequence; /* the store-wide one */
	Tenancy tenancy;
	bool text_streams;
	bool has_telemetry; /* its ledger keeps an agent's status */
	void *details;		/* the source's own */

	/* Of a replica. */
	const char *published_number; /* the column with the publisher's numbers */
	const char *published_tenant; /* the tenant's, if each counts for itself there */
	bool lacks_arrival;			  /* its only problem is that it has no numbers of its own */
	ArrivalState (*arrival_state)(const struct Lane *lane); /* NULL on any other store */

	struct LaneSet *lanes; /* loaded by lane.c on first use */
} Store;

extern StoreTable store_describe_table(Oid relid);
extern StoreTable store_find_table(const Store *store, const char *name);
extern bool store_is_owned_by(const Store *store, Oid role);
extern bool store_may_select(const StoreTable *table, Oid role);
extern void store_check_readable(const StoreTable *table, Oid role);

/* Stream ids, which are uuid or text. */
extern Value store_parse_stream(const Store *store, const char *stream);
extern char *store_format_stream(const Store *store, Datum stream);
COMPAT_NORETURN extern void store_report_unknown_stream(const Store *store, const char *stream);

static inline bool
store_is_partitioned(const Store *store)
{
	return store->tenancy == TENANCY_PARTITIONED;
}

/* Are its positions and dead letters in the extension's tables? */
static inline bool
store_has_own_ledger(const Store *store)
{
	return store->map != NULL || store->replica;
}

/* The type in which the events table holds a field. */
static inline Oid
store_column_type(const Store *store, EventField field)
{
	if (field == EVENT_STREAM_ID || field == EVENT_STREAM_KEY)
		return store->text_streams ? TEXTOID : UUIDOID;
	return event_attributes[field].type;
}

static inline bool
store_is_runnable(const Store *store)
{
	return !store->restored && store->problem == NULL;
}

#endif
