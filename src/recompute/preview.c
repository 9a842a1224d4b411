/*
 * preview.c
 *		What a fold makes of one stream, starting from nothing.
 */
#include "postgres.h"

#include "utils/datum.h"

#include "base/attempt.h"
#include "catalog/upcaster_table.h"
#include "fold/fold.h"
#include "pass/user_code.h"
#include "recompute/preview.h"
#include "store/reader.h"
#include "store/source.h"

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

static PreviewStep *
add_step(Preview *preview, const Event *event, const char *outcome)
{
	PreviewStep *step = palloc0(sizeof(PreviewStep));

	step->seq_id = event_seq_id(event);
	step->version = DatumGetInt64(event->values[EVENT_VERSION]);
	step->type = pstrdup(
		upcaster_table_final_type(preview->projection->store, event_text(event, EVENT_TYPE)));
	step->change.outcome = outcome;
	preview->steps = lappend(preview->steps, step);
	return step;
}

/* False if the event has failed. */
static bool
preview_event(Preview *preview, const Event *event)
{
	ErrorData *error;

	preview->changes = NIL;
	error = preview->event != NULL ? attempt_run(apply_event, preview) : NULL;

	if (error != NULL)
	{
		char *context = attempt_error_context(error);

		add_step(preview, event, "failed")->error =
			context != NULL ? psprintf("%s (%s)", attempt_error_text(error), context)
							: attempt_error_text(error);
	}
	else if (preview->changes == NIL)
		(void) add_step(preview, event, "ignored");

	foreach_ptr(FoldChange, change, preview->changes)
		add_step(preview, event, change->outcome)->change.row =
			change->row != 0 ? datumCopy(change->row, false, -1) : 0;
	return error == NULL;
}

/* Takes back what an event has done to some of its rows before it failed on another. */
static void
start_over(Preview *preview, Reader *reader)
{
	fold_begin_detached(preview->applier);
	foreach_ptr(SeqRange, range, preview->applied)
	{
		Event *event = reader_read_one(reader, range->first);

		if (event != NULL)
			(void) fold_preview(preview->applier, event);
	}
}

/* Runs in a subtransaction that is rolled back. */
static void
fold_stream(void *arg)
{
	Preview *preview = arg;
	Applier *applier = user_code_open(preview->projection, preview->lane);
	Selection everything = {.include_archived = true,
							.fields = FIELD(EVENT_VERSION) | FIELD(EVENT_TYPE)};
	Reader *all = reader_open(preview->lane, &everything, InvalidSnapshot);
	Reader *taken = reader_open(preview->lane, &applier->selection, InvalidSnapshot);

	preview->applier = applier;
	fold_begin_detached(applier);
	foreach_ptr(SeqRange, range, preview->numbers)
	{
		int64 seq_id = range->first;
		Event *event = reader_read_one(all, seq_id);

		preview->event = reader_read_one(taken, seq_id);
		if (event == NULL)
			continue;
		if (preview_event(preview, event))
			preview->applied = lappend(preview->applied, range);
		else if (fold_preview_has_changed_rows(applier))
			start_over(preview, taken);
	}
	reader_close(taken);
	reader_close(all);
	user_code_close(applier);
}

/* Returns PreviewSteps, and changes nothing. */
List *
preview_stream(Choice *choice, const char *stream)
{
	Store *store = choice->projection->store;
	Preview preview = {.projection = choice->projection};
	const char *tenant;
	ErrorData *error;

	if (!projection_is_fold(choice->projection))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot preview \"%s\"", choice->projection->name),
				errdetail("Only a table or document projection has a row to show."));
	tenant = choice_stream_tenant(choice, stream);
	preview.lane = linitial(choice->lanes);
	lane_check_usable(preview.lane);
	preview.numbers =
		store->source->list_stream_events(store, store_parse_stream(store, stream), tenant);
	if (preview.numbers == NIL)
		store_report_unknown_stream(store, stream);

	/* A function that a rule calls may write. */
	error = attempt_and_roll_back(fold_stream, &preview);
	if (error != NULL)
		ReThrowError(error);
	return preview.steps;
}
