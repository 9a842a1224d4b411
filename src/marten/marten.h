/*
 * marten.h
 *		Marten's event store, as a source and a ledger.
 *
 * This folder is the only one that knows Marten's tables, names and rules.
 */
#ifndef PD_MARTEN_H
#define PD_MARTEN_H

#include "store/store.h"

#define EVENTS_TABLE "mt_events"
#define STREAMS_TABLE "mt_streams"
#define PROGRESSION_TABLE "mt_event_progression"
#define LETTERS_TABLE "mt_doc_deadletterevent"
#define FLOORS_TABLE "mt_event_projection_floors"
#define REGISTRY_TABLE "mt_tenant_partitions"
#define EVENTS_SEQUENCE "mt_events_sequence"
#define MARK_ROW_NAME "HighWaterMark"

/* The naming style FullTypeName puts this before the types of Marten's own events. */
#define MARTEN_NAMESPACE "JasperFx.Events."

/* A store's details. */
typedef struct Marten
{
	StoreTable progression;
	StoreTable registry;
	bool has_failure_columns;
} Marten;

static inline Marten *
marten_of(const Store *store)
{
	return store->details;
}

#endif
