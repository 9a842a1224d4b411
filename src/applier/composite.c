/*
 * composite.c
 *		Applies each event through several projections in order.
 *
 * Each stage writes its rows before the next one runs, and all stages see an event
 * before any sees the next.  So what a stage reads of the others is the same
 * wherever batches are cut.  To a batch the whole is one applier: an event that
 * fails in a stage is applied by none.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "applier/blame.h"
#include "applier/composite.h"

typedef struct Composite
{
	Applier base;
	const StageAccess *access;
} Composite;

/* Becomes a stage's owner, and makes the stage the one that an error is put down to. */
static void
enter_stage(Applier *composite, Applier *stage)
{
	composite->at_work = stage;
	((Composite *) composite)->access->enter(stage);
}

static void
leave_stage(Applier *composite, Applier *stage)
{
	((Composite *) composite)->access->leave(stage);
}

static int
compare_number(const void *seq_id, const void *event)
{
	return (*(const int64 *) seq_id > event_seq_id(event)) -
		   (*(const int64 *) seq_id < event_seq_id(event));
}

/* A stage's own copy of an event of the chunk, or NULL if it does not take it. */
static Event *
find_event(const Applier *stage, int64 seq_id)
{
	if (stage->selector->count == 0)
		return NULL;
	return bsearch(&seq_id, stage->selector->events, stage->selector->count, sizeof(Event),
				   compare_number);
}

static void
begin(Applier *applier)
{
	foreach_ptr(Applier, stage, applier->stages)
	{
		enter_stage(applier, stage);
		stage->begin(stage);
		leave_stage(applier, stage);
	}
}

static void
report_stage(void *arg)
{
	errcontext("stage \"%s\" of composite \"%s\"", ((Applier *) arg)->at_work->projection->name,
			   ((Applier *) arg)->projection->name);
}

/* Takes each event through all the stages that want it, before the next event. */
static void
apply(Applier *applier, Event *events, int count)
{
	ErrorContextCallback callback = {error_context_stack, report_stage, applier};

	error_context_stack = &callback;
	for (int i = 0; i < count; i++)
	{
		int64 seq_id = event_seq_id(&events[i]);

		CHECK_FOR_INTERRUPTS();
		applier_set_current(applier, &events[i], 1);
		foreach_ptr(Applier, stage, applier->stages)
		{
			Event *event = find_event(stage, seq_id);

			/*
			 * Subscriptions get no replays: a rebuild clears the other members' tables,
			 * but cannot take back what a subscription has done.
			 */
			if (event == NULL ||
				(stage->projection->kind == KIND_SUBSCRIPTION && applier_is_replay(stage, seq_id)))
				continue;
			enter_stage(applier, stage);
			stage->apply(stage, event, 1);
			if (stage->flush != NULL)
				stage->flush(stage);
			leave_stage(applier, stage);
		}
	}
	applier_set_current(applier, NULL, 0);
	error_context_stack = callback.previous;
}

static void
finish(Applier *applier)
{
	foreach_ptr(Applier, stage, applier->stages)
	{
		enter_stage(applier, stage);
		stage->finish(stage);
		leave_stage(applier, stage);
	}
}

static void
close_stages(Applier *applier)
{
	foreach_ptr(Applier, stage, applier->stages)
	{
		enter_stage(applier, stage);
		((Composite *) applier)->access->close(stage);
	}
}

/* A composite takes an event type if any stage does. */
static const void *
classify(const Applier *applier, const char *type, size_t length, bool listed)
{
	foreach_ptr(Applier, stage, applier->stages)
	{
		if (stage->selection.classify(stage->selection.classify_arg, type, length) != NULL)
			return applier;
	}
	return NULL;
}

/* Asks the stage that was at work whose fault an error is. */
static FailureKind
blame(const Applier *applier, const ErrorData *error)
{
	const Applier *stage = applier->at_work;

	return stage != applier && stage->blame != NULL ? stage->blame(stage, error) : FAILURE_EVENT;
}

typedef struct StageKeys
{
	Applier *composite;
	Applier *stage;
	const Event *event;
	KeyList *list;
} StageKeys;

static void
list_stage_keys(void *arg)
{
	StageKeys *keys = arg;

	enter_stage(keys->composite, keys->stage);
	keys->stage->list_keys(keys->stage, keys->event, 1, &(KeyVisitor){.list = keys->list});
	leave_stage(keys->composite, keys->stage);
}

/*
 * Lists each event's keys: its stream, and its rows in every stage.  Each stage is asked
 * in a subtransaction, so that a fault in one does not hide the others' keys.
 */
static void
list_keys(Applier *applier, const Event *events, int count, const KeyVisitor *visitor)
{
	for (int i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		keys_add_stream(visitor->list, applier->lane->store, &events[i], !applier->merges_tenants);
		foreach_ptr(Applier, stage, applier->stages)
		{
			StageKeys keys = {applier, stage, find_event(stage, event_seq_id(&events[i])),
							  visitor->list};

			if (stage->list_keys != NULL && keys.event != NULL)
				(void) blame_attempt(list_stage_keys, &keys);
		}
		visitor->event_done(visitor->arg);
	}
}

/*
 * Opens a composite's applier and its stages.  The caller has become the composite's
 * owner; each stage runs as its own.
 */
Applier *
composite_open(const Projection *projection, Lane *lane, const StageAccess *access)
{
	Composite *composite = palloc0(sizeof(Composite));

	if (list_length(projection->members) != list_length(projection->stages))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("a member of composite \"%s\" does not exist", projection->name));
	composite->base = (Applier){.begin = begin,
								.apply = apply,
								.finish = finish,
								.close = close_stages,
								.classify = classify,
								.blame = blame,
								.list_keys = list_keys,
								.first_chunk = 1,
								.max_events = MAX_SINGLY_WRITTEN_EVENTS};
	composite->access = access;
	foreach_ptr(Projection, member, projection->members)
	{
		Applier *stage = access->open(member, lane);

		/* Keys are listed before any stage has had the event, when a look-up may not find them yet. */
		composite->base.cannot_park |= stage->keys_look_up && composite->base.stages != NIL;
		composite->base.stages = lappend(composite->base.stages, stage);
		composite->base.keys_look_up |= stage->keys_look_up;
		composite->base.shared_keys |= stage->shared_keys;
		composite->base.merges_tenants |= stage->merges_tenants;
		access->leave(stage);
	}
	return &composite->base;
}
