/*
 * store.h
 *		The shape of a Marten event store.
 */
#ifndef PD_STORE_H
#define PD_STORE_H

#include "nodes/pg_list.h"

#define EVENTS_TABLE "mt_events"
#define STREAMS_TABLE "mt_streams"
#define PROGRESSION_TABLE "mt_event_progression"
#define LETTERS_TABLE "mt_doc_deadletterevent"
#define FLOORS_TABLE "mt_event_projection_floors"
#define REGISTRY_TABLE "mt_tenant_partitions"
#define EVENTS_SEQUENCE "mt_events_sequence"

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

typedef struct Store
{
	/* as attached */
	const char *name;
	JsonCasing casing;
	AppendMode append_mode;
	int64 gap_grace;
	const char *registry_name; /* NULL: look for it */
	bool armed;

	/* read from the system catalogs; the rest is valid only without a problem */
	const char *problem;
	Oid namespace;
	StoreTable events;
	StoreTable streams;
	StoreTable progression;
	StoreTable registry;
	Oid sequence; /* the store-wide one */
	Tenancy tenancy;
	bool text_streams;
	bool has_telemetry;
	bool has_failure_columns;

	struct LaneSet *lanes; /* loaded by lane.c on first use */
	uint64 reconciled;	   /* the generation of them that upkeep has seen */
} Store;

extern void store_read_shape(Store *store);
extern void store_check_usable(const Store *store);
extern StoreTable store_find_table(const Store *store, const char *name);
extern bool store_is_owned_by(const Store *store, Oid role);
extern bool store_may_select(const StoreTable *table, Oid role);
extern void store_check_readable(const StoreTable *table, Oid role);
extern char *store_json_key(JsonCasing casing, const char *pascal);

static inline bool
store_is_partitioned(const Store *store)
{
	return store->tenancy == TENANCY_PARTITIONED;
}

#endif
