/*
 * upcast.c
 *		Runs a store's upcasters on the events in hand.
 *
 * The type that an event ends up with is known without running anything, so the
 * reader selects by that.  The payloads change just before a chunk is applied,
 * where an error is put down to its event like a rule's.  Each upcaster takes all
 * its events of the chunk in one go, since changing the role and compiling cost
 * most.  So the events that are furthest from the end of their chain go first.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

#include "rules/upcast.h"
#include "rules/parse.h"

struct Upcast
{
	MemoryContext context; /* of this and the new values */
	Event *events;
	Event *stored; /* as they were read */
	int count;
};

/* An upcaster at work, as its owner. */
typedef struct Run
{
	RoleScope role;
	Environment environment;
	Node *analyzed;
	Expression *data;
	char *label;
} Run;

/* Becomes the upcaster's owner and compiles it, in that order, since even planning runs the user's code. */
static void
enter(Run *run, const Store *store, const Upcaster *upcaster)
{
	Scope scope = {.environment = &run->environment, .row_name = ""};
	List *nodes;
	Node *data;

	*run = (Run){.environment.store = store,
				 .label = psprintf("upcaster of \"%s\"", upcaster->event_type)};
	if (!SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(upcaster->owner)) ||
		!has_privs_of_role(store->events.owner, upcaster->owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("the %s belongs to a former owner of store \"%s\"", run->label, store->name),
				errhint("Create it again with replace => true."));
	role_enter_user_code(&run->role, upcaster->owner, upcaster->settings);

	scope.label = run->label;
	nodes = parse_values(&scope, upcaster->data);
	data = linitial(nodes);
	if (list_length(nodes) > 1 || (data = parse_coerce(data, JSONBOID, -1)) == NULL)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("data must be one expression of type jsonb"), errcontext("%s", run->label));
	run->analyzed = data;
	run->data = expression_plan(&run->environment, data);
	expression_check_fields(&run->environment);
}

/* Raises the error that its expression would meet when it is compiled. */
void
upcast_check(const Store *store, const Upcaster *upcaster)
{
	Run run;

	if (upcaster->data == NULL)
		return;
	enter(&run, store, upcaster);
	role_leave(&run.role);
}

/* The expression of an upcaster that has one, planned unless it has a subquery.  Adds the fields that it reads. */
Node *
upcast_describe(const Store *store, const Upcaster *upcaster, uint32 *fields)
{
	Run run;

	enter(&run, store, upcaster);
	role_leave(&run.role);
	*fields |= run.environment.fields;
	return run.data->expr != NULL ? (Node *) run.data->expr : run.analyzed;
}

static void
report_upcaster(void *label)
{
	errcontext("%s", (char *) label);
}

/* Frees what an earlier upcaster made, so that a chain needs no more memory than one link. */
static void
replace_payload(Upcast *upcast, int index, Datum data)
{
	MemoryContext caller = MemoryContextSwitchTo(upcast->context);
	Event *event = &upcast->events[index];
	Datum former = event->values[EVENT_DATA];

	event->values[EVENT_DATA] = PointerGetDatum(PG_DETOAST_DATUM_COPY(data));
	event->nulls[EVENT_DATA] = false;
	if (former != upcast->stored[index].values[EVENT_DATA])
		pfree(DatumGetPointer(former));
	MemoryContextSwitchTo(caller);
}

static void
change_payloads(Applier *applier, Upcast *upcast, const Upcaster *upcaster,
				const Upcaster **pending)
{
	ErrorContextCallback callback = {error_context_stack, report_upcaster, NULL};
	MemoryContext context = AllocSetContextCreate(upcast->context, "projection_daemon upcaster",
												  ALLOCSET_DEFAULT_SIZES);
	Evaluator *evaluator;
	Run run;

	MemoryContextSwitchTo(context);
	enter(&run, applier->projection->store, upcaster);
	callback.arg = run.label;
	error_context_stack = &callback;
	evaluator = expression_begin(&run.environment);
	for (int i = 0; i < upcast->count; i++)
	{
		Event *event = &upcast->events[i];
		Datum data;
		bool isnull;

		CHECK_FOR_INTERRUPTS();
		if (pending[i] != upcaster)
			continue;
		applier_set_current(applier, event, 1);
		ResetExprContext(evaluator->context);
		evaluator->event = event;
		data = expression_evaluate(evaluator, run.data, &isnull);
		if (isnull)
			ereport(
				ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("the upcaster's data is NULL"),
				errhint(
					"jsonb_set() and || give NULL if an argument is NULL, as a missing key is."));
		replace_payload(upcast, i, data);
	}
	expression_end(evaluator);
	error_context_stack = callback.previous;
	role_leave(&run.role);
	MemoryContextSwitchTo(upcast->context);
	MemoryContextDelete(context);
}

/* Takes the events that wait for the same upcaster as the first one a step further. */
static void
run_upcaster(Applier *applier, Upcast *upcast, const Upcaster **pending, int *steps, int first)
{
	const Upcaster *upcaster = pending[first];
	Datum type = CStringGetTextDatum(upcaster->to_type);

	applier_set_current(applier, &upcast->events[first], 1);
	if (upcaster->data != NULL)
		change_payloads(applier, upcast, upcaster, pending);
	for (int i = first; i < upcast->count; i++)
	{
		if (pending[i] != upcaster)
			continue;
		upcast->events[i].values[EVENT_TYPE] = type;
		pending[i] = upcaster->next;
		steps[i]--;
	}
}

/*
 * Changes the events in place until upcast_end(), or for good after an error.
 * They must have been read with the applier's selection.
 */
Upcast *
upcast_begin(Applier *applier, Event *events, int count)
{
	const Store *store = applier->projection->store;
	const Upcaster **pending;
	int *steps; /* that each event has yet to take */
	int most = 0;
	MemoryContext caller;
	Upcast *upcast;

	if (applier->apply_upcast == NULL)
		return NULL;
	caller = MemoryContextSwitchTo(AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon upcast", ALLOCSET_DEFAULT_SIZES));
	upcast = palloc(sizeof(Upcast));
	*upcast = (Upcast){CurrentMemoryContext, events, palloc(count * sizeof(Event)), count};
	memcpy(upcast->stored, events, count * sizeof(Event));

	pending = palloc(count * sizeof(Upcaster *));
	steps = palloc0(count * sizeof(int));
	for (int i = 0; i < count; i++)
	{
		text *type = DatumGetTextPP(events[i].values[EVENT_TYPE]);

		CHECK_FOR_INTERRUPTS();
		pending[i] = upcaster_table_find(store, VARDATA_ANY(type), VARSIZE_ANY_EXHDR(type));
		for (const Upcaster *step = pending[i]; step != NULL; step = step->next)
			steps[i]++;
		most = Max(most, steps[i]);
	}

	for (; most > 0; most--)
	{
		for (int first = 0; first < count; first++)
		{
			CHECK_FOR_INTERRUPTS();
			if (steps[first] == most)
				run_upcaster(applier, upcast, pending, steps, first);
		}
	}
	applier_set_current(applier, NULL, 0);
	MemoryContextSwitchTo(caller);
	return upcast;
}

void
upcast_end(Upcast *upcast)
{
	if (upcast == NULL)
		return;
	memcpy(upcast->events, upcast->stored, upcast->count * sizeof(Event));
	MemoryContextDelete(upcast->context);
}

static void
apply(Applier *applier, Event *events, int count)
{
	Upcast *upcast = upcast_begin(applier, events, count);

	applier->apply_upcast(applier, events, count);
	upcast_end(upcast);
}

/* Puts the upcasters before an applier whose selection is complete, if it takes any one's events. */
void
upcast_attach(Applier *applier)
{
	Selection *selection = &applier->selection;

	foreach_ptr(Upcaster, upcaster, applier->projection->store->upcasters)
	{
		if (selection->classify(selection->classify_arg, upcaster->event_type,
								strlen(upcaster->event_type)) == NULL)
			continue;
		selection->fields |= upcaster->changes_data ? ALL_FIELDS : FIELD(EVENT_TYPE);
		if (applier->apply_upcast == NULL)
		{
			applier->apply_upcast = applier->apply;
			applier->apply = apply;
		}
	}
}

/* Is expression_is_portable() true of each upcaster whose events the applier takes?  It compiles them. */
bool
upcast_is_portable(const Applier *applier)
{
	const Selection *selection = &applier->selection;
	const Store *store = applier->projection->store;

	foreach_ptr(Upcaster, upcaster, store->upcasters)
	{
		Run run;

		CHECK_FOR_INTERRUPTS();
		if (upcaster->data == NULL ||
			selection->classify(selection->classify_arg, upcaster->event_type,
								strlen(upcaster->event_type)) == NULL)
			continue;
		enter(&run, store, upcaster);
		role_leave(&run.role);
		if (!expression_is_portable(&run.environment))
			return false;
	}
	return true;
}
