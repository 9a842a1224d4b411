/*
 * preview.c
 *		preview(): what a fold makes of one stream, starting from nothing.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "utils/datum.h"

#include "api/choose.h"
#include "apply/fold.h"
#include "base/attempt.h"
#include "store/streams.h"

PG_FUNCTION_INFO_V1(pd_preview);

typedef struct Step
{
	int64 seq_id;
	int64 version;
	char *type;
	FoldChange change;
	char *error;
} Step;

typedef struct Preview
{
	Projection *projection;
	Lane *lane;
	List *numbers;
	List *steps;

	Applier *applier;
	Event *event;
	List *changes;
	List *applied; /* the numbers whose events have been applied */
} Preview;

static void
apply_event(void *arg)
{
	Preview *preview = arg;

	preview->changes = fold_preview(preview->applier, preview->event);
}

static Step *
add_step(Preview *preview, const Event *event, const char *outcome)
{
	Step *step = palloc0(sizeof(Step));

	step->seq_id = event_seq_id(event);
	step->version = DatumGetInt64(event->values[EVENT_VERSION]);
	step->type = event_text(event, EVENT_TYPE);
	step->change.outcome = outcome;
	preview->steps = lappend(preview->steps, step);
	return step;
}

/* False if the event has failed. */
static bool
preview_event(Preview *preview, const Event *event)
{
	ErrorData *error;
	ListCell *cell;

	preview->changes = NIL;
	error = preview->event != NULL ? attempt_run(apply_event, preview) : NULL;
	attempt_rethrow_cancel(error);

	if (error != NULL)
	{
		char *context = attempt_error_context(error);

		add_step(preview, event, "failed")->error =
			context != NULL ? psprintf("%s (%s)", attempt_error_text(error), context)
							: attempt_error_text(error);
	}
	else if (preview->changes == NIL)
		(void) add_step(preview, event, "ignored");

	foreach(cell, preview->changes)
	{
		FoldChange *change = lfirst(cell);

		add_step(preview, event, change->outcome)->change.row =
			change->row != 0 ? datumCopy(change->row, false, -1) : 0;
	}
	return error == NULL;
}

/* Takes back what an event has done to some of its rows before it failed on another. */
static void
start_over(Preview *preview, EventReader *reader)
{
	ListCell *cell;

	fold_begin_detached(preview->applier);
	foreach(cell, preview->applied)
	{
		Event *event = reader_read_one(reader, ((SeqRange *) lfirst(cell))->first);

		if (event != NULL)
			(void) fold_preview(preview->applier, event);
	}
}

static void
preview_stream(Applier *applier, void *arg)
{
	Preview *preview = arg;
	EventFilter everything = {.include_archived = true,
							  .fields = FIELD(EVENT_VERSION) | FIELD(EVENT_TYPE)};
	EventReader *all = reader_open(preview->lane, &everything);
	EventReader *taken = reader_open(preview->lane, &applier->filter);
	ListCell *cell;

	preview->applier = applier;
	fold_begin_detached(applier);
	foreach(cell, preview->numbers)
	{
		int64 seq_id = ((SeqRange *) lfirst(cell))->first;
		Event *event = reader_read_one(all, seq_id);

		preview->event = reader_read_one(taken, seq_id);
		if (event == NULL)
			continue;
		if (preview_event(preview, event))
			preview->applied = lappend(preview->applied, lfirst(cell));
		else if (fold_preview_is_spoilt(applier))
			start_over(preview, taken);
	}
	reader_close(taken);
	reader_close(all);
}

static void
open_and_preview(void *arg)
{
	Preview *preview = arg;

	applier_run(preview->projection, preview->lane, preview_stream, preview);
}

Datum
pd_preview(PG_FUNCTION_ARGS)
{
	Args args = args_of(fcinfo);
	char *stream = args_required_text(&args, "stream");
	Choice choice = choose_shards(&args, CHOOSE_ANY_TENANT);
	Store *store = choice.projection->store;
	Preview preview = {.projection = choice.projection};
	const char *tenant;
	ErrorData *error;
	ListCell *cell;

	if (!projection_is_fold(choice.projection))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot preview \"%s\"", choice.projection->name),
				errdetail("Only a table or document projection has a row to show."));
	tenant = choose_stream_tenant(&choice, stream);
	preview.lane = linitial(choice.lanes);
	lane_check_usable(preview.lane);
	preview.numbers = streams_list_events(store, streams_parse_id(store, stream), tenant);
	if (preview.numbers == NIL)
		streams_report_unknown(store, stream);

	/* A function that a rule calls may write. */
	error = attempt_and_roll_back(open_and_preview, &preview);
	if (error != NULL)
		ReThrowError(error);

	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, preview.steps)
	{
		Step *step = lfirst(cell);

		args_return_row(
			fcinfo, VALUES(value_int8(step->seq_id), value_int8(step->version),
						   value_text(step->type), value_text(step->change.outcome),
						   value_if(step->change.row != 0, value_of(JSONBOID, step->change.row)),
						   value_text(step->error)));
	}
	return (Datum) 0;
}
