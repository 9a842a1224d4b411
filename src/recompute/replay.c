/*
 * replay.c
 *		Folds the events up to the cuts into a slice's scratch rows.
 *
 * Each slice reads all events, and applies those whose keys are its own.  It takes
 * them in the live shard's order: an event that has landed in a hole comes before
 * those that the slice has yet to pass.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "base/activity.h"
#include "base/attempt.h"
#include "base/clock.h"
#include "catalog/holes.h"
#include "fold/fold.h"
#include "pass/blame.h"
#include "recompute/replay.h"
#include "store/reader.h"

#define FIRST_CHUNK_EVENTS 16

/* Chunks grow until one takes this long. */
#define CHUNK_DURATION MSECS(5)

/* A pass over the events of one lane with position < seq_id <= upto. */
typedef struct Pass
{
	Replay *replay;
	const Cut *cut;
	List *excluded;
	int64 position;
	int64 upto;
	bool may_stop;

	Reader *reader; /* of the last attempt */
	List *faults;	/* SeqRanges of the events above the position that have failed */
	List *gaps;
	ReplayEnd end;
} Pass;

/* Empties the scratch rows, which from now on are those of this slice. */
void
replay_begin_slice(Scratch *scratch, const Slice *slice)
{
	rows_clear(scratch->rows);
	scratch->rows->first_hash = slice->first_hash;
	scratch->rows->last_hash = slice->last_hash;
	scratch->rows->closed = false;
}

/*
 * A stream can be archived while its row is under way, and the row must not stay
 * half done.  So an archived event goes to a row that has been begun, and to no other.
 */
static void
apply_with_archived(Scratch *scratch, Event *events, int count, const Selector *unarchived)
{
	Applier *applier = &scratch->fold->base;
	bool closed = scratch->rows->closed;
	int next = 0;

	for (int first = 0, end = 0; first < count; first = end)
	{
		bool archived = false;

		for (; end < count; end++)
		{
			bool this_one = next == unarchived->count ||
							event_seq_id(&unarchived->events[next]) != event_seq_id(&events[end]);

			if (end > first && this_one != archived)
				break;
			archived = this_one;
			next += archived ? 0 : 1;
		}
		scratch->rows->closed = closed || archived;
		applier->apply(applier, events + first, end - first);
	}
	scratch->rows->closed = closed;
}

/* Runs in a subtransaction. */
static void
run_attempt(void *arg)
{
	Pass *pass = arg;
	Replay *replay = pass->replay;
	const Extent *extent = &replay->scratch->extent;
	Applier *applier = &replay->scratch->fold->base;
	Selection selection = applier->selection;
	int chunk = FIRST_CHUNK_EVENTS;
	Selector *unarchived = NULL;
	Reader *reader;

	selection.excluded = event_merge_ranges(pass->excluded, pass->faults);
	if (extent->tenant != NULL && applier->lane->tenant == NULL)
		selection.tenants = list_make1(pstrdup(extent->tenant));
	reader = pass->reader = reader_open(applier->lane, NULL, replay->snapshot);
	if (replay->resumes && replay->scratch->program->stream_keyed && !selection.include_archived)
	{
		Selection all = selection;

		all.include_archived = true;
		(void) reader_add(reader, &all);
		unarchived = reader_add(reader, &selection);
	}
	else
		(void) reader_add(reader, &selection);
	reader->gap_step = replay->gap_step;
	reader->gaps_after = replay->gaps_after;
	reader_seek(reader, pass->position, pass->upto);
	while (pass->position < pass->upto && pass->end == REPLAY_DONE)
	{
		TimestampTz started = GetCurrentTimestamp();
		Event *events;
		int count = reader_read(reader, chunk, &events);

		if (unarchived != NULL)
			apply_with_archived(replay->scratch, events, count, unarchived);
		else if (count > 0)
			applier->apply(applier, events, count);
		replay->slice->events += unarchived != NULL ? unarchived->count : count;
		pass->position = reader->position;
		if (GetCurrentTimestamp() - started < CHUNK_DURATION)
			chunk = Min(chunk * 2, MAX_CHUNK_EVENTS);
		if (pass->may_stop && scratch_is_full(replay->scratch))
			pass->end = REPLAY_FULL;
		else if (pass->may_stop && replay->should_stop(replay))
			pass->end = REPLAY_STOPPED;
	}
	pass->gaps = reader->gaps;
	reader_close(reader);
}

/* Puts an error down to the event in hand, which the pass then leaves out. */
static void
settle_fault(Pass *pass, ErrorData *error, MemoryContext work)
{
	const Fold *fold = pass->replay->scratch->fold;
	MemoryContext caller;
	int preceding;
	int64 seq_id = pass->reader != NULL ? reader_blame(pass->reader, &preceding) : 0;
	int index = 0;

	if ((seq_id == 0 && fold->base.ncurrent != 1) || blame_classify(error) != FAILURE_EVENT)
		ReThrowError(error);
	if (seq_id == 0)
		seq_id = event_seq_id(fold->base.current);
	caller = MemoryContextSwitchTo(work);
	pass->replay->on_fault(pass->replay, pass->cut, seq_id, error);
	MemoryContextSwitchTo(caller);

	/* It may have failed on its way to the fold, which then has not had those before it. */
	pass->position = Max(pass->position, fold->done_seq_id);
	while (pass->faults != NIL && ((SeqRange *) linitial(pass->faults))->last <= pass->position)
	{
		pfree(linitial(pass->faults));
		pass->faults = list_delete_first(pass->faults);
	}
	while (index < list_length(pass->faults) &&
		   ((SeqRange *) list_nth(pass->faults, index))->last < seq_id)
		index++;
	pass->faults = list_insert_nth(pass->faults, index, event_range(seq_id, seq_id));
}

/* Adds the gaps that it passes to the place's holes. */
static void
run_pass(Pass *pass, Place *place)
{
	Fold *fold = pass->replay->scratch->fold;
	bool closed = fold->rows->closed;
	MemoryContext work = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon attempt",
											   ALLOCSET_DEFAULT_SIZES);

	while (pass->position < pass->upto && pass->end == REPLAY_DONE)
	{
		MemoryContext caller = MemoryContextSwitchTo(work);
		ErrorData *error;

		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(work);
		applier_set_current(&fold->base, NULL, 0);
		pass->reader = NULL;
		fold->match.nrows = 0;
		fold->done_seq_id = 0;
		error = attempt_run(run_attempt, pass);
		fold->rows->closed = closed;
		MemoryContextSwitchTo(caller);
		if (error != NULL)
			settle_fault(pass, error, work);
	}
	foreach_ptr(SeqRange, gap, pass->gaps)
		place->holes = lappend(place->holes, event_range(gap->first, gap->last));
	MemoryContextDelete(work);
}

static ReplayEnd
replay_lane(Replay *replay, const Cut *cut, Place *place)
{
	Pass whole = {.replay = replay, .cut = cut, .excluded = cut_list_excluded(cut, replay->slice)};
	Pass pass;

	replay->scratch->fold->base.lane = cut->shard->lane;
	if (replay->gap_step == 0)
	{
		foreach_ptr(SeqRange, hole, place->holes)
		{
			pass = whole;
			pass.position = hole->first - 1;
			pass.upto = hole->last;
			run_pass(&pass, place);
		}
	}
	place->holes = replay->gap_step != 0 ? list_copy(place->holes) : NIL;

	pass = whole;
	pass.position = place->position;
	pass.upto = cut->upto;
	pass.may_stop = replay->should_stop != NULL;
	run_pass(&pass, place);
	place->position = pass.position;

	foreach_ptr(SeqRange, hole, cut->holes)
	{
		if (hole->first <= place->position)
			place->holes =
				lappend(place->holes, event_range(hole->first, Min(hole->last, place->position)));
	}
	place->holes = list_copy_tail(place->holes, Max(list_length(place->holes) - MAX_HOLES, 0));
	return pass.end;
}

/* Moves the slice's places.  Afterwards the rows are packed. */
ReplayEnd
replay_run(Replay *replay)
{
	const Program *program = replay->scratch->program;
	bool may_read =
		OidIsValid(program->environment.opaque_function) || program->environment.has_subquery;
	ReplayEnd end = REPLAY_DONE;
	int64 scans = 0;

	if (may_read)
	{
		activity_start_counting();
		scans = activity_count_scans(replay->scratch->live);
	}
	for (int i = 0; i < list_length(replay->cuts) && end == REPLAY_DONE; i++)
		end = replay_lane(replay, list_nth(replay->cuts, i), list_nth(replay->slice->places, i));
	if (may_read && activity_count_scans(replay->scratch->live) != scans)
		scratch_refuse(
			program->projection,
			psprintf("A function that it calls reads table %s%s, where it finds the live rows.",
					 program->target.name,
					 program->projection->composite != NULL ? " or another member's" : ""));
	fold_pack_rows(&replay->scratch->fold->base);
	return end;
}

/* How far the slice's places are, from 0 to 1. */
double
replay_measure(const Replay *replay)
{
	double passed = 0;
	double total = 0;

	for (int i = 0; i < list_length(replay->cuts); i++)
	{
		const Cut *cut = list_nth(replay->cuts, i);

		passed += (double) (((Place *) list_nth(replay->slice->places, i))->position - cut->floor);
		total += (double) (cut->upto - cut->floor);
	}
	return total > 0 ? passed / total : 1;
}

/* Leaves the slice the lower half of its keys, and returns one for the upper. */
Slice *
replay_split(Slice *slice)
{
	Slice *upper = slices_copy(slice);

	if (slice->first_hash == slice->last_hash)
		ereport(
			ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
			errmsg("rows whose keys have the same hash do not fit into memory"),
			errhint(
				"Raise projection_daemon.batch_memory or, for verify(), maintenance_work_mem."));
	slice->last_hash = slice->first_hash + (slice->last_hash - slice->first_hash) / 2;
	upper->first_hash = slice->last_hash + 1;
	return upper;
}
