/*
 * work.c
 *		One transaction's work on a rebuild that runs beside its shards.
 *
 * A slice of an online rebuild is folded up to the live position, and compared with
 * the table under the same snapshot.  From then on only the rows that differ are
 * kept.  The others need no further thought: the live shard applies the same rules
 * to the same rows, so they stay equal.  A slice of a fill is folded up to a fixed
 * number, and all of its rows are kept.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/sortsupport.h"
#include "utils/typcache.h"

#include "base/clock.h"
#include "base/locks.h"
#include "base/relations.h"
#include "catalog/marks.h"
#include "failures/dead_letters.h"
#include "marten/row_security.h"
#include "pass/deadline.h"
#include "recompute/compare.h"
#include "recompute/parts.h"
#include "recompute/work.h"

/* A step's snapshot holds back vacuum, and a restart loses its work. */
#define STEP_DURATION SECS(5)

/* A step gives way to other tasks only once it has been worth loading and saving its rows. */
#define WORK_PER_LOAD 4
#define USECS_PER_SAVED_ROW 2
#define MAX_PATIENCE MSECS(100)

/* A slice that is no further behind than this is left for the merge to bring up to date. */
#define MERGE_DISTANCE 10000

/* Each slice reads all events, so with more of them ordinary batches are quicker. */
#define MAX_FILL_SLICES 16

/* Raises an error unless the table's rows can be merged into. */
void
work_check_online(const Scratch *scratch)
{
	const Program *program = scratch->program;

	scratch_check_recomputable(scratch);
	if (!scratch->independent)
		scratch_refuse(
			program->projection,
			"A rule's condition on one row of its own table decides whether an event goes to a row under another key.");
	if (check_enable_rls(program->target.relid, InvalidOid, true) == RLS_ENABLED &&
		!row_security_is_by_tenant_only(scratch->fold->table))
		scratch_refuse(program->projection,
					   psprintf("Row-level security may hide rows of table %s from role \"%s\".",
								program->target.name, GetUserNameFromId(GetUserId(), false)));
	relations_check_rights(program->target.relid, GetUserId(), ACL_DELETE);
}

/* An event that was a dead letter and fails again stays one.  Any other ends the rebuild. */
static void
keep_letter(Replay *replay, const Cut *cut, int64 seq_id, ErrorData *error)
{
	Slice *slice = replay->slice;
	bool kept = false;

	foreach_ptr(Letter, letter,
				dead_letters_in_ranges(cut->letters, list_make1(event_range(seq_id, seq_id))))
	{
		int index = cut_find_letter(slice, letter);

		if (index >= 0)
			slice->letters = list_delete_nth_cell(slice->letters, index);
		kept = true;
	}
	if (kept)
		return;
	error->message = psprintf("event " INT64_FORMAT " of shard \"%s\" fails: %s", seq_id,
							  cut->shard->identity, error->message);
	ReThrowError(error);
}

/* A fill goes ahead of its shard, which must stand still meanwhile. */
static void
aim_fill(Work *work)
{
	Cut *cut = linitial(work->replay.cuts);
	Shard *shard = cut->shard;
	Mark mark = marks_read(shard->lane);
	LaneState state = lane_lock(shard->lane);

	lane_unlock(state.leaves);
	work->stale = shard->position != cut->floor || shard->state == SHARD_STOPPED ||
				  shard->valid_until != ALWAYS_VALID || !mark_is_observed_on(&mark, &state);
	cut->upto = work->rebuild->fill_upto;
	work->scratch->fold->base.replaying = cut->upto <= shard->replay_until;
	if (shard->lane->store->append_mode != APPEND_QUICK && !shard->lane->shares_sequence)
	{
		work->replay.gap_step = state.sequence.increment;
		work->replay.gaps_after = mark_hole_horizon(&mark);
	}
}

/* Completes a Work that has its rebuild, options and extent.  The caller holds the projection's lock. */
void
work_open(Work *work)
{
	work->scratch = scratch_open(&work->extent);
	work->replay = (Replay){.scratch = work->scratch,
							.snapshot = RegisterSnapshot(GetLatestSnapshot()),
							.on_fault = keep_letter,
							.arg = work};
	work->replay.cuts = cut_read(&work->extent, work->replay.snapshot);
	if (work->rebuild->fill_upto > 0)
		aim_fill(work);
	else
	{
		work_check_online(work->scratch);
		cut_check_mergeable(work->replay.cuts);
	}
}

void
work_close(Work *work)
{
	UnregisterSnapshot(work->replay.snapshot);
	scratch_close(work->scratch);
}

static int
compare_ids(const ListCell *left, const ListCell *right)
{
	return strcmp(lfirst(left), lfirst(right));
}

/*
 * An event that reaches several rows is all or nothing, which slices cannot agree on.
 * One that is parked stays so, with those behind it.
 */
static List *
list_letters_to_apply(const Work *work)
{
	List *ids = NIL;

	foreach_ptr(Cut, cut, work->replay.cuts)
	{
		List *skipped =
			dead_letters_in_ranges(cut->letters, event_merge_ranges(cut->skips, cut->parked));

		foreach_ptr(Letter, letter, cut->letters)
		{
			CHECK_FOR_INTERRUPTS();
			if (!work->scratch->fans_out && !list_member_ptr(skipped, letter) &&
				(work->extent.tenant == NULL ||
				 (letter->tenant != NULL && strcmp(letter->tenant, work->extent.tenant) == 0)))
				ids = lappend(ids, cut_letter_id(letter));
		}
	}
	list_sort(ids, compare_ids);
	return ids;
}

/* Makes a rebuild's first slices. */
void
work_plan(Work *work)
{
	uint64 count = work->options->slices;
	Slice slice = {.rebuild = work->rebuild->id,
				   .layout = scratch_layout(work->scratch),
				   .letters = list_letters_to_apply(work)};

	for (uint64 i = 0; i < count; i++)
	{
		slice.first_hash = (uint32) ((i << 32) / count);
		slice.last_hash = (uint32) (((i + 1) << 32) / count - 1);
		slices_write(&slice);
	}
}

/* Makes a slice the one in hand.  False if the work is stale. */
bool
work_adopt(Work *work, Slice *slice)
{
	work->stale |=
		slice->layout != scratch_layout(work->scratch) || !cut_align(work->replay.cuts, slice);
	work->replay.slice = slice;
	replay_begin_slice(work->scratch, slice);
	return !work->stale;
}

static void
store_part(Datum part, void *slice)
{
	slices_add_part(slice, part);
}

/* Loads further parts until the rows take this much memory.  False if there were none. */
static bool
load_parts(Work *work, int *after, int upto, Size memory)
{
	bool any = false;
	bytea *part;

	while ((!any || work->scratch->rows->context->mem_allocated < memory) &&
		   (part = slices_read_part(work->replay.slice, after, upto)) != NULL)
	{
		parts_load(work->scratch, part);
		any = true;
	}
	return any;
}

/*
 * Brings the rows that the slice in hand has kept up to the cuts, a portion at a
 * time, and calls a function for each portion.  The slice's places are moved too.
 */
void
work_roll_forward(Work *work, Slice *slice, Size portion, void (*use)(Work *work))
{
	List *places = slice->places;
	int upto = slices_last_part(slice);
	int after = 0;

	work->replay.should_stop = NULL;
	work->replay.resumes = true;
	while (load_parts(work, &after, upto, portion))
	{
		slice->places = places;
		slice->places = slices_copy(slice)->places;
		work->scratch->rows->closed = true;
		if (work->rebuild->fill_upto == 0)
			(void) replay_run(&work->replay);
		use(work);
		replay_begin_slice(work->scratch, slice);
	}
}

/*
 * Giving way costs saving the rows and loading them again.  So other tasks first
 * get about as long to find another worker.
 */
static bool
should_give_way(Work *work, TimestampTz now)
{
	int64 elapsed = now - work->started;

	if (work->options->should_yield == NULL || !work->options->should_yield(elapsed))
		work->wanted_since = 0;
	else if (work->wanted_since == 0)
		work->wanted_since = now;
	return work->wanted_since != 0 && elapsed >= WORK_PER_LOAD * work->load_time &&
		   now - work->wanted_since >=
			   Min(list_length(work->scratch->rows->rows) * USECS_PER_SAVED_ROW, MAX_PATIENCE);
}

static bool
should_stop(Replay *replay)
{
	Work *work = replay->arg;
	TimestampTz now = GetCurrentTimestamp();
	int64 elapsed = now - work->started;
	int64 timeout = work->extent.projection->timeout;

	return elapsed >= STEP_DURATION || (timeout > 0 && elapsed >= timeout / 4) ||
		   locks_are_wanted(true) || should_give_way(work, now);
}

/* A comparison cannot be taken up again, so giving way means doing the step again. */
static void
give_way(void *arg)
{
	if (locks_are_wanted(true))
		ereport(ERROR, errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("canceling a step of a rebuild, whose locks are wanted"));
}

static void
keep_difference(Scratch *scratch, const Row *stored, const Row *computed, void *writer)
{
	parts_add(writer, computed != NULL ? computed
									   : &(Row){.values = stored->values, .nulls = stored->nulls});
}

/* A row, and the beginning of its key in a form that is quick to compare. */
typedef struct SortedRow
{
	Datum prefix;
	Row *row;
} SortedRow;

static int
compare_rows(const void *left, const void *right, void *arg)
{
	const SortedRow *a = left;
	const SortedRow *b = right;
	SortSupport support = arg;
	int order = ApplySortComparator(a->prefix, false, b->prefix, false, support);

	if (order == 0 && support->abbrev_converter != NULL)
		order = ApplySortAbbrevFullComparator(a->row->values[support->ssup_attno], false,
											  b->row->values[support->ssup_attno], false, support);
	return order;
}

/* By the last column of the key, so that the merge finds few pages of the index at a time. */
static void
sort_rows(Scratch *scratch)
{
	const Target *target = &scratch->program->target;
	int index = target->keys[target->nkeys - 1].column;
	const Column *column = &scratch->program->environment.columns[index];
	Oid less = lookup_type_cache(column->type, TYPECACHE_LT_OPR)->lt_opr;
	List *rows = scratch->rows->rows;
	SortedRow *sorted = palloc(list_length(rows) * sizeof(SortedRow));
	SortSupportData support = {.ssup_cxt = CurrentMemoryContext,
							   .ssup_collation = column->collation,
							   .ssup_attno = (AttrNumber) index,
							   .abbreviate = true};

	if (!OidIsValid(less))
		return;
	PrepareSortSupportFromOrderingOp(less, &support);
	for (int i = 0; i < list_length(rows); i++)
	{
		Row *row = list_nth(rows, i);
		Datum key = row->values[index];

		sorted[i] = (SortedRow){
			support.abbrev_converter != NULL ? support.abbrev_converter(key, &support) : key, row};
	}
	qsort_interruptible(sorted, list_length(rows), sizeof(SortedRow), compare_rows, &support);
	for (int i = 0; i < list_length(rows); i++)
		lfirst(list_nth_cell(rows, i)) = sorted[i].row;
	pfree(sorted);
}

typedef struct Folding
{
	Replay *replay;
	ReplayEnd end;
} Folding;

static void
run_replay(void *arg)
{
	Folding *folding = arg;

	folding->end = replay_run(folding->replay);
}

/* Takes a slice further, and splits it, saves it, or finishes with its fold. */
static void
fold_slice(Work *work, Slice *slice)
{
	Scratch *scratch = work->scratch;
	bool fills = work->rebuild->fill_upto > 0;
	int upto = slices_last_part(slice);
	int after = 0;
	TimestampTz loading = GetCurrentTimestamp();
	Folding folding = {.replay = &work->replay};

	work->replay.resumes = load_parts(work, &after, upto, SIZE_MAX);
	work->started = GetCurrentTimestamp();
	work->load_time = work->started - loading;
	work->replay.should_stop = should_stop;
	deadline_run(work->extent.projection->timeout, run_replay, &folding);
	slice->done = replay_measure(&work->replay);
	if (fills && scratch->fold->archived != NIL)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("only a batch can archive a stream"));

	if (folding.end == REPLAY_FULL)
	{
		Slice *upper = replay_split(slice);

		if (fills &&
			slice->last_hash - slice->first_hash < PG_UINT32_MAX / (2 * MAX_FILL_SLICES) + 1)
			ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("the rows need too many slices"));
		parts_save(scratch, upper, store_part, upper);
		slices_write(upper);
	}
	if (folding.end == REPLAY_DONE && !fills)
	{
		PartWriter *writer = parts_begin(scratch, store_part, slice);

		(void) compare_slice(scratch, work->replay.snapshot, give_way, keep_difference, writer);
		parts_end(writer);
	}
	else
	{
		if (folding.end == REPLAY_DONE)
			sort_rows(scratch);
		parts_save(scratch, slice, store_part, slice);
	}
	slices_delete_parts(slice, upto);
	if (folding.end == REPLAY_DONE)
		slice->state = fills ? SLICE_READY : SLICE_COMPARED;
}

static void
save_portion(Work *work)
{
	give_way(NULL);
	parts_save(work->scratch, work->replay.slice, store_part, work->replay.slice);
}

/* The other slices may have taken long, and the merge should not have to make up for that. */
static void
refresh_slice(Work *work, Slice *slice)
{
	int upto = slices_last_part(slice);
	int64 behind = 0;

	for (int i = 0; i < list_length(slice->places); i++)
		behind += ((Cut *) list_nth(work->replay.cuts, i))->upto -
				  ((Place *) list_nth(slice->places, i))->position;
	if (behind > MERGE_DISTANCE)
	{
		work_roll_forward(work, slice, work->scratch->memory / 2, save_portion);
		slices_delete_parts(slice, upto);
	}
	slice->state = SLICE_READY;
}

/* The caller has locked the slice, and read it since. */
void
work_step(Work *work, Slice *slice)
{
	if (!work_adopt(work, slice))
		return;
	if (slice->state == SLICE_FOLDING)
		fold_slice(work, slice);
	else
		refresh_slice(work, slice);
	slices_write(slice);
}
