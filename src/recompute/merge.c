/*
 * merge.c
 *		Writes the scratch rows of a rebuild's slices to the table.
 *
 * It goes through the fold's own statements, so rights, triggers and partitions
 * apply as in a batch.  A row that is still there is updated in the columns that
 * rules set, and never deleted and inserted again.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "agent/tracker.h"
#include "base/names.h"
#include "base/relations.h"
#include "catalog/losses.h"
#include "catalog/marks.h"
#include "catalog/parked.h"
#include "failures/dead_letters.h"
#include "fold/storage.h"
#include "recompute/bystanders.h"
#include "recompute/compare.h"
#include "recompute/merge.h"

/* The live shard waits for the merge, which therefore waits long for nobody. */
#define LOCK_TIMEOUT "50ms"

/* Makes the stored row what the computed one is. */
static void
take_over(Scratch *scratch, RowSet *table, Row *stored, Row *computed)
{
	const Program *program = scratch->program;
	Evaluator *evaluator = scratch->fold->evaluator;

	for (int i = 0; i < program->environment.ncolumns; i++)
	{
		const Row *from =
			!stored->present || program->environment.columns[i].assigned ? computed : stored;

		evaluator->values[i] = from->values[i];
		evaluator->nulls[i] = from->nulls[i];
	}
	if (!stored->present)
		expression_assign_all(evaluator, scratch->serials);

	/* Whoever follows the documents by that time must see this change. */
	if (program->modified_column >= 0)
		evaluator->values[program->modified_column] =
			TimestampTzGetDatum(GetCurrentTransactionStartTimestamp());
	rows_store(table, stored, evaluator->values, evaluator->nulls);
	stored->dirty = true;
}

/* The live shard may have changed a row since it was found to differ, so each is compared again. */
static void
merge_rows(Scratch *scratch, bool deletions_only)
{
	ExprContext *context = scratch->fold->evaluator->context;
	RowSet *table = rows_create(scratch->program, false);
	MemoryContext caller = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);

	foreach_ptr(Row, computed, scratch->rows->rows)
	{
		if (!deletions_only || !computed->present)
			(void) rows_enter(table, computed->values);
	}
	storage_load(table);
	foreach_ptr(Row, stored, table->rows)
	{
		Row *computed;

		CHECK_FOR_INTERRUPTS();
		ResetExprContext(context);
		computed = rows_find(scratch->rows, stored->values);
		if (!computed->present)
			rows_delete(table, stored);
		else if (!stored->present || compare_differs(scratch, stored, computed))
			take_over(scratch, table, stored, computed);
	}
	storage_write(table);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(table->context);
}

static void
merge_deletions(Work *work)
{
	merge_rows(work->scratch, true);
}

static void
merge_portion(Work *work)
{
	merge_rows(work->scratch, false);
}

static void
insert_portion(Work *work)
{
	foreach_ptr(Row, row, work->scratch->rows->rows)
		row->dirty = true;
	storage_write(work->scratch->rows);
}

/* Calls a function for each portion of each slice.  Returns the slices, as they are afterwards. */
static List *
for_each_portion(Work *work, Size portion, void (*use)(Work *work))
{
	List *slices = NIL;

	foreach_ptr(Slice, listed, slices_list(work->rebuild->id))
	{
		Slice *slice = slices_read(listed->rebuild, listed->first_hash);

		if (!work_adopt(work, slice))
			elog(ERROR, "a slice has become stale during its merge");
		work_roll_forward(work, slice, portion, use);
		slice->places = NIL;
		slices = lappend(slices, slice);
	}
	return slices;
}

/* Those that no slice has failed on. */
static void
delete_applied_letters(const Work *work, List *slices)
{
	List *applied = NIL;

	foreach_ptr(Cut, cut, work->replay.cuts)
	{
		foreach_ptr(Letter, letter, cut->letters)
		{
			bool failed = false;

			CHECK_FOR_INTERRUPTS();
			foreach_ptr(Slice, slice, slices)
				failed |= cut_find_letter(slice, letter) < 0;
			if (!failed)
				applied = lappend(applied, letter);
		}
	}
	(void) dead_letters_delete(work->extent.projection, applied);
}

/* The rows of archived streams are gone, and a retry must not start them in the middle. */
static void
forget_archived(const Work *work, const Cut *cut)
{
	const char *tenant = work->extent.tenant;
	List *archived =
		parked_read_archived(cut->shard, tenant != NULL ? list_make1(pstrdup(tenant)) : NIL);

	parked_forget(cut->shard, archived);
	(void) dead_letters_delete(work->extent.projection,
							   dead_letters_in_ranges(cut->letters, archived));
}

static void
merge_online(Work *work)
{
	const Projection *projection = work->extent.projection;
	Size portion = work->scratch->memory / 3;
	List *bystanders = work->rebuild->force ? NIL : bystanders_note(projection);

	foreach_ptr(Cut, cut, work->replay.cuts)
		tracker_change_shard(cut->shard, &(Transition){.kind = ON_MERGE});

	/* A row that goes may hold a unique value that a row of another portion needs. */
	if (work->scratch->program->target.per_event != NULL)
		(void) for_each_portion(work, portion, merge_deletions);
	delete_applied_letters(work, for_each_portion(work, portion, merge_portion));
	foreach_ptr(Cut, cut, work->replay.cuts)
		forget_archived(work, cut);
	bystanders_check(projection, bystanders);
	if (work->extent.tenant == NULL)
		losses_forget(projection);
	losses_watch(projection, false);
	ereport(LOG,
			errmsg("projection_daemon: \"%s\" has been rebuilt online",
				   names_with_tenant(projection->identity, work->extent.tenant)),
			errhidestmt(true));
}

/*
 * Each slice has read under snapshots of its own.  If they have not all met the
 * same events, one has landed late in between.
 */
static bool
have_same_events(const Slice *one, const Slice *other)
{
	List *holes = ((Place *) linitial(one->places))->holes;
	List *others = ((Place *) linitial(other->places))->holes;

	/* The older holes may have been left out, as their time ran out. */
	for (int i = 1; i <= Min(list_length(holes), list_length(others)); i++)
	{
		const SeqRange *a = list_nth(holes, list_length(holes) - i);
		const SeqRange *b = list_nth(others, list_length(others) - i);

		if (a->first != b->first || a->last != b->last)
			return false;
	}
	return one->events == other->events;
}

/* The whole backlog becomes one batch of the shard. */
static void
merge_fill(Work *work, const Slice *first)
{
	const Projection *projection = work->extent.projection;
	Shard *shard = ((Cut *) linitial(work->replay.cuts))->shard;
	Mark mark = marks_read(shard->lane);
	Transition batch = {.kind = ON_BATCH,
						.position = work->rebuild->fill_upto,
						.applied = first->events,
						.recovered = true,
						.holes_added = ((Place *) linitial(first->places))->holes};

	if (relations_has_rows(work->scratch->program->target.relid, "tenant_id", shard->lane->tenant))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the table is no longer empty"));
	losses_watch(projection, true);
	(void) for_each_portion(work, 0, insert_portion);
	losses_watch(projection, false);

	foreach_ptr(SeqRange, hole, batch.holes_added)
		hole->expires_at = mark_hole_expiry(&mark, hole->last);
	batch.rate = (double) (batch.position - shard->position) * USECS_PER_SEC /
				 (double) Max(GetCurrentTimestamp() - work->rebuild->started_at, 1);
	tracker_change_shard(shard, &batch);
}

/* The caller claimed the shards before it opened the work, and all slices are ready. */
void
merge_run(Work *work)
{
	bool fills = work->rebuild->fill_upto > 0;
	Slice *first = NULL;

	foreach_ptr(Slice, listed, slices_list(work->rebuild->id))
	{
		Slice *slice = slices_read(listed->rebuild, listed->first_hash);

		first = first != NULL ? first : slice;
		if (!work_adopt(work, slice))
			return;
		if (fills && !have_same_events(first, slice))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the events have changed"));
	}
	if (first == NULL)
		elog(ERROR, "a rebuild has no slices");

	(void) set_config_option("lock_timeout", LOCK_TIMEOUT, PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	if (fills)
		merge_fill(work, first);
	else
		merge_online(work);
	rebuilds_delete(work->rebuild->id);
}
