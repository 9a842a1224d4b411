/*
 * preview.c
 *		What a fold makes of one stream, starting from nothing.
 */
#include "postgres.h"

#include "utils/datum.h"

#include "base/attempt.h"
#include "catalog/upcaster_table.h"
#include "recompute/memory_rows.h"
#include "recompute/preview.h"
#include "store/reader.h"
#include "store/source.h"

typedef struct Preview
{
	Extent extent;
	List *numbers;
	MemoryContext context; /* of the steps */
	List *steps;

	/* The event in hand, and how many steps precede it. */
	PreviewStep event;
	int before;
} Preview;

/* Adds a step for the event in hand. */
static void
add_step(void *arg, const char *outcome, Datum row)
{
	Preview *preview = arg;
	MemoryContext caller = MemoryContextSwitchTo(preview->context);
	PreviewStep *step = palloc(sizeof(PreviewStep));

	*step = preview->event;
	step->outcome = outcome;
	step->row = row != 0 ? PointerGetDatum(PG_DETOAST_DATUM_COPY(row)) : 0;
	preview->steps = lappend(preview->steps, step);
	MemoryContextSwitchTo(caller);
}

/* An event that fails has one step, whatever it has done to other rows by then. */
static bool
note_fault(Pass *pass, const Fault *fault)
{
	Preview *preview = pass->arg;

	if (fault->kind != FAILURE_EVENT)
		ReThrowError(fault->error);
	preview->steps = list_truncate(preview->steps, preview->before);
	preview->event.error =
		MemoryContextStrdup(preview->context, attempt_error_with_context(fault->error));
	add_step(preview, "failed", 0);
	return true;
}

/* Takes the events through the fold one at a time.  Runs in a subtransaction that is rolled back. */
static void
fold_stream(void *arg)
{
	Preview *preview = arg;
	Lane *lane = linitial(preview->extent.lanes);
	MemoryRows rows;
	Scratch *scratch = memory_rows_open(&rows, &preview->extent);
	Pass pass = scratch_make_pass(scratch, lane);

	scratch->fold->on_change = add_step;
	scratch->fold->on_change_arg = pass.arg = preview;
	scratch->fold->defers_checks = false;
	pass.applier->replay_until = 0;
	pass.on_fault = note_fault;
	foreach_ptr(SeqRange, number, preview->numbers)
	{
		Event *event = reader_fetch(lane, number->first, FIELD(EVENT_VERSION) | FIELD(EVENT_TYPE));

		if (event == NULL)
			continue;
		preview->event = (PreviewStep){
			.seq_id = number->first,
			.version = DatumGetInt64(event->values[EVENT_VERSION]),
			.type = pstrdup(upcaster_table_final_type(lane->store, event_text(event, EVENT_TYPE)))};
		preview->before = list_length(preview->steps);
		pass_run_over(&pass, list_make1(number));
		if (list_length(preview->steps) == preview->before)
			add_step(preview, "ignored", 0);
	}
	scratch_close(scratch);
}

/* Returns PreviewSteps, and changes nothing. */
List *
preview_stream(Choice *choice, const char *stream)
{
	Store *store = choice->projection->store;
	Preview preview = {.context = CurrentMemoryContext};
	const char *tenant;
	ErrorData *error;

	if (!projection_is_fold(choice->projection))
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot preview \"%s\"", choice->projection->name),
				errdetail("Only a table or document projection has a row to show."));
	tenant = choice_stream_tenant(choice, stream);
	preview.extent = scratch_extent(choice->projection, choice->lanes, NULL);
	lane_check_usable(linitial(choice->lanes));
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
