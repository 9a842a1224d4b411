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

#include "applier/composite.h"
#include "base/attempt.h"
#include "store/reader.h"

typedef struct Stage
{
	Applier *applier;
	Reader *reader; /* each stage selects for itself */
} Stage;

typedef struct Composite
{
	Applier base;
	const StageAccess *access;
	Stage *current; /* the last to have run */
	int nstages;
	Stage stages[FLEXIBLE_ARRAY_MEMBER];
} Composite;

static Applier *
enter_stage(Composite *composite, int index)
{
	composite->current = &composite->stages[index];
	composite->base.stage = composite->current->applier->projection;
	composite->access->enter(composite->current->applier);
	return composite->current->applier;
}

static void
begin(Applier *applier)
{
	Composite *composite = (Composite *) applier;

	for (int i = 0; i < composite->nstages; i++)
	{
		Applier *stage = enter_stage(composite, i);

		stage->replaying = applier->replaying;
		stage->retrying = applier->retrying;
		stage->selection.include_archived |= applier->retrying;
		composite->stages[i].reader =
			reader_open(applier->lane, &stage->selection, InvalidSnapshot);
		stage->begin(stage);
		composite->access->leave(stage);
	}
}

static void
report_stage(void *arg)
{
	errcontext("stage \"%s\" of composite \"%s\"", ((Applier *) arg)->stage->name,
			   ((Applier *) arg)->projection->name);
}

static void
apply(Applier *applier, Event *events, int count)
{
	Composite *composite = (Composite *) applier;
	ErrorContextCallback callback = {error_context_stack, report_stage, applier};

	error_context_stack = &callback;
	for (int e = 0; e < count; e++)
	{
		CHECK_FOR_INTERRUPTS();
		applier_set_current(applier, &events[e], 1);
		for (int i = 0; i < composite->nstages; i++)
		{
			Event *event = reader_read_one(composite->stages[i].reader, event_seq_id(&events[e]));
			Applier *stage;

			if (event == NULL)
				continue;
			stage = enter_stage(composite, i);
			stage->apply(stage, event, 1);
			if (stage->flush != NULL)
				stage->flush(stage);
			composite->access->leave(stage);
		}
	}
	applier_set_current(applier, NULL, 0);
	error_context_stack = callback.previous;
}

static void
finish(Applier *applier)
{
	Composite *composite = (Composite *) applier;

	for (int i = 0; i < composite->nstages; i++)
	{
		Applier *stage = enter_stage(composite, i);

		stage->finish(stage);
		composite->access->leave(stage);
		reader_close(composite->stages[i].reader);
	}
}

static void
close_stages(Applier *applier)
{
	Composite *composite = (Composite *) applier;

	for (int i = 0; i < composite->nstages; i++)
		composite->access->close(enter_stage(composite, i));
}

static const void *
classify(const Applier *applier, const char *type, size_t length, bool listed)
{
	const Composite *composite = (const Composite *) applier;

	for (int i = 0; i < composite->nstages; i++)
	{
		const Selection *selection = &composite->stages[i].applier->selection;

		if (selection->classify(selection->classify_arg, type, length) != NULL)
			return applier;
	}
	return NULL;
}

static FailureKind
blame(const Applier *applier, const ErrorData *error)
{
	const Applier *stage = ((const Composite *) applier)->current->applier;

	return stage->blame != NULL ? stage->blame(stage, error) : FAILURE_EVENT;
}

typedef struct StageKeys
{
	Composite *composite;
	Applier *stage;
	int64 seq_id;
	KeyList *list;
} StageKeys;

static void
list_stage_keys(void *arg)
{
	StageKeys *keys = arg;
	Applier *stage = keys->stage;
	Selection selection = stage->selection;
	Reader *reader;
	Event *event;

	selection.include_archived = true;
	keys->composite->access->enter(stage);
	reader = reader_open(stage->lane, &selection, InvalidSnapshot);
	event = reader_read_one(reader, keys->seq_id);
	if (event != NULL)
		stage->list_keys(stage, event, 1, &(KeyVisitor){.list = keys->list});
	reader_close(reader);
	keys->composite->access->leave(stage);
}

/* The stream, and the rows of each stage.  One stage's error must not hide the others' keys. */
static void
list_keys(Applier *applier, const Event *events, int count, const KeyVisitor *visitor)
{
	Composite *composite = (Composite *) applier;

	for (int e = 0; e < count; e++)
	{
		CHECK_FOR_INTERRUPTS();
		keys_add_stream(visitor->list, applier->lane->store, &events[e], !applier->merges_tenants);
		for (int i = 0; i < composite->nstages; i++)
		{
			StageKeys keys = {composite, composite->stages[i].applier, event_seq_id(&events[e]),
							  visitor->list};

			if (keys.stage->list_keys != NULL)
				(void) attempt_run(list_stage_keys, &keys);
		}
		visitor->event_done(visitor->arg);
	}
}

/* The caller is the composite's owner.  Each stage runs as its own. */
Applier *
composite_open(const Projection *projection, Lane *lane, const StageAccess *access)
{
	Composite *composite =
		palloc0(offsetof(Composite, stages) + list_length(projection->members) * sizeof(Stage));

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
		Applier *stage = composite->stages[composite->nstages++].applier =
			access->open(member, lane);

		/* The keys are listed before any stage has had the event. */
		if (projection->on_error == ON_ERROR_PARK && stage->keys_look_up && composite->nstages > 1)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("composite \"%s\" cannot park, because \"%s\" looks up its keys",
						   projection->name, member->name),
					errdetail("The rows of an event that waits would not be known."),
					errhint("Take the key from the event, or give the members another on_error."));
		composite->base.shared_keys |= stage->shared_keys;
		composite->base.merges_tenants |= stage->merges_tenants;
		access->leave(stage);
	}
	return &composite->base;
}
