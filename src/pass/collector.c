/*
 * collector.c
 *		A consumer's applier, which keeps the events for a reader.
 *
 * An event has at most one key, which decides both its partition and what it waits for.
 * That is the value of the option "key" as text or, where there is none, the stream.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/typcache.h"

#include "catalog/upcaster_table.h"
#include "pass/collector.h"
#include "rules/upcast.h"
#include "rules/parse.h"

typedef struct Collector
{
	Applier base;
	MemoryContext context; /* of the rows */
	TupleDesc event_desc;
	Environment environment;
	Expression *key;		  /* NULL for the stream */
	bool calls_user_function; /* the key does */
	List *rows;				  /* HeapTuples of the type "event" */
	int finished;			  /* how many of those belong to attempts that have succeeded */
} Collector;

static bool
is_user_function(Oid function, void *arg)
{
	return function >= FirstNormalObjectId;
}

static bool
has_user_function(Node *node, void *arg)
{
	return node != NULL && (check_functions_in_node(node, is_user_function, arg) ||
							expression_tree_walker(node, has_user_function, arg));
}

/* Plans the key.  It must give the same value at any time, or an event could change its partition. */
static void
compile_key(Collector *collector, const Projection *projection)
{
	Scope scope = {.environment = &collector->environment, .label = "key", .row_name = ""};
	List *nodes = parse_values(&scope, projection->key);
	Node *text = list_length(nodes) == 1 ? parse_coerce(linitial(nodes), TEXTOID, -1) : NULL;

	if (text == NULL)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the key of a consumer must be one expression"),
				errhint("Join several values with ||."));
	if (!contain_mutable_functions(linitial(nodes)))
		collector->key = expression_plan(&collector->environment, text);
	if (collector->key == NULL || collector->environment.has_subquery)
		ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("the key of a consumer must depend on the event alone"),
				errhint("Use only IMMUTABLE functions, and no subquery."));
	expression_check_fields(&collector->environment);
	collector->calls_user_function = has_user_function(text, NULL);
}

/* The key of an event that has been upcast, or NULL.  It lasts until the next call. */
static text *
evaluate_key(Collector *collector, Evaluator *evaluator, const Event *event)
{
	MemoryContext caller;
	bool isnull;
	Datum key;
	text *plain;

	ResetExprContext(evaluator->context);
	evaluator->event = event;
	key = expression_evaluate(evaluator, collector->key, &isnull);
	caller = MemoryContextSwitchTo(evaluator->context->ecxt_per_tuple_memory);
	plain = isnull ? NULL : DatumGetTextPP(key);
	MemoryContextSwitchTo(caller);
	return plain;
}

/* Upcasts the events one by one, so that an error costs only its own event the key. */
static void
list_keys(Applier *applier, const Event *events, int count, const KeyVisitor *visitor)
{
	Collector *collector = (Collector *) applier;
	Evaluator *evaluator = expression_begin(&collector->environment);

	for (int i = 0; i < count; i++)
	{
		Event event = events[i];
		text *type = DatumGetTextPP(event.values[EVENT_TYPE]);
		const Upcaster *upcaster =
			upcaster_table_find(applier->lane->store, VARDATA_ANY(type), VARSIZE_ANY_EXHDR(type));
		Upcast *upcast = NULL;
		text *key;

		CHECK_FOR_INTERRUPTS();

		/* A key that does not read the payload must not depend on whether an upcaster fails. */
		if (upcaster != NULL && (collector->environment.fields & FIELD(EVENT_DATA)))
			upcast = upcast_begin(applier, &event, 1);
		else if (upcaster != NULL)
			event.values[EVENT_TYPE] = CStringGetTextDatum(upcaster->final_type);
		key = evaluate_key(collector, evaluator, &event);
		if (key != NULL)
			keys_add(visitor->list, hash_bytes_extended((unsigned char *) VARDATA_ANY(key),
														(int) VARSIZE_ANY_EXHDR(key), 0));
		upcast_end(upcast);
		if (visitor->event_done != NULL)
			visitor->event_done(visitor->arg);
	}
	expression_end(evaluator);
}

/* Drops the rows of an attempt that has failed. */
static void
begin(Applier *applier)
{
	Collector *collector = (Collector *) applier;

	collector->rows = list_truncate(collector->rows, collector->finished);
}

/* Keeps the events as rows.  One whose key cannot be computed fails here. */
static void
apply(Applier *applier, Event *events, int count)
{
	Collector *collector = (Collector *) applier;
	Evaluator *evaluator =
		collector->key != NULL ? expression_begin(&collector->environment) : NULL;

	for (int i = 0; i < count; i++)
	{
		MemoryContext caller;

		CHECK_FOR_INTERRUPTS();
		applier_set_current(applier, &events[i], 1);
		if (evaluator != NULL)
			(void) evaluate_key(collector, evaluator, &events[i]);
		caller = MemoryContextSwitchTo(collector->context);
		collector->rows =
			lappend(collector->rows,
					heap_form_tuple(collector->event_desc, events[i].values, events[i].nulls));
		MemoryContextSwitchTo(caller);
	}
	applier_set_current(applier, NULL, 0);
	if (evaluator != NULL)
		expression_end(evaluator);
}

static void
finish(Applier *applier)
{
	Collector *collector = (Collector *) applier;

	collector->finished = list_length(collector->rows);
}

static const void *
classify(const Applier *applier, const char *type, size_t length, bool listed)
{
	return listed ? applier : NULL;
}

/* The caller is the consumer's owner.  The rows will be in the current memory context. */
Applier *
collector_open(const Projection *projection)
{
	Collector *collector = palloc0(sizeof(Collector));

	collector->context = CurrentMemoryContext;
	collector->environment.store = projection->store;
	collector->event_desc = lookup_rowtype_tupdesc_copy(event_type_oid(), -1);
	if (collector->event_desc->natts != EVENT_NATTS)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("type projection_daemon.event has been altered"));
	if (projection->key != NULL)
		compile_key(collector, projection);
	collector->base = (Applier){.begin = begin,
								.apply = apply,
								.finish = finish,
								.classify = classify,
								.list_keys = collector->key != NULL ? list_keys : NULL,
								.has_one_key = true,
								.selection.fields = ALL_FIELDS | collector->environment.fields,
								.first_chunk = 128};
	return &collector->base;
}

/* For a pass that collects nothing: has it read no more of an event than its key needs. */
void
collector_read_only_keys(Applier *applier)
{
	const Collector *collector = (Collector *) applier;

	if (collector->key == NULL)
		applier->selection.fields = 0;
	else if (applier->apply_upcast == NULL)
		applier->selection.fields = collector->environment.fields | FIELD(EVENT_TYPE);
}

/* May the key's value rest on a function that is not built in, its own or an upcaster's? */
bool
collector_may_call_functions(const Applier *applier)
{
	const Collector *collector = (const Collector *) applier;

	return collector->key != NULL &&
		   (collector->calls_user_function || applier->apply_upcast != NULL);
}

/* The fields that the option "key" reads. */
uint32
collector_key_fields(const Applier *applier)
{
	return ((const Collector *) applier)->environment.fields;
}

/* The events of the attempts that have succeeded, in order. */
List *
collector_rows(const Applier *applier)
{
	const Collector *collector = (const Collector *) applier;

	return list_truncate(collector->rows, collector->finished);
}
