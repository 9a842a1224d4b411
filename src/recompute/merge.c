/*
 * merge.c
 *		Makes the live rows, dead letters and parked events those of an online rebuild.
 *
 * It goes through the fold's own statements, so rights, triggers and partitions
 * apply as in a batch.  A row that is still there is updated in the columns that
 * rules set, so that whatever refers to it stays.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/guc.h"
#include "utils/memutils.h"
#include "utils/tuplestore.h"

#include "agent/tracker.h"
#include "base/names.h"
#include "base/settings.h"
#include "catalog/incidents.h"
#include "catalog/emptied.h"
#include "failures/parking.h"
#include "failures/skips.h"
#include "failures/unapplied.h"
#include "fold/storage.h"
#include "pass/deadline.h"
#include "recompute/bystanders.h"
#include "recompute/compare.h"
#include "recompute/merge.h"

/* The live shard waits for the merge, which therefore waits long for nobody. */
#define LOCK_TIMEOUT "50ms"

#define PORTION_ROWS 4096

typedef struct Merge
{
	OnlineStep *step;
	RowSet *computed; /* the portion in hand */
	bool only_deletes;

	/* If set, a row whose unique values change is deleted, and waits here to be inserted again. */
	Tuplestorestate *lifted;
} Merge;

/* Puts into the evaluator what the live row is to become: the computed one, with its own values where no rule gives any. */
static void
combine(Scratch *scratch, const Row *live, const Row *computed)
{
	const Program *program = scratch->program;
	Evaluator *evaluator = scratch->evaluator;

	for (int i = 0; i < program->environment.ncolumns; i++)
	{
		const Column *column = &program->environment.columns[i];
		const Row *from =
			!live->present || column->assigned || column->generated != NULL ? computed : live;

		evaluator->values[i] = from->values[i];
		evaluator->nulls[i] = from->nulls[i];
	}
	if (!live->present)
		expression_assign_all(evaluator, scratch->serials);

	/* Whoever follows the rows by that time must see this change. */
	if (program->modified_column >= 0)
		evaluator->values[program->modified_column] =
			TimestampTzGetDatum(GetCurrentTransactionStartTimestamp());
}

/* Gives a row the values that are in the evaluator. */
static void
store_row(RowSet *table, Row *row, const Evaluator *evaluator)
{
	rows_store(table, row, evaluator->values, evaluator->nulls);
	row->dirty = true;
}

static bool
is_full(const RowSet *portion)
{
	return list_length(portion->rows) >= PORTION_ROWS ||
		   portion->context->mem_allocated > settings_batch_bytes() / 4;
}

/* Gives the next part of the merge the projection's whole timeout. */
static void
renew_timeout(const OnlineStep *step)
{
	deadline_renew(step->extent.projection->timeout, step->extent.projection->timeout);
}

/* Writes the portion in hand.  The live shard may have changed a row since it was found to differ, so each is compared again. */
static void
merge_portion(Merge *merge)
{
	Scratch *scratch = merge->step->scratch;
	const Target *target = &scratch->program->target;
	Evaluator *evaluator = scratch->evaluator;
	ExprContext *context = evaluator->context;
	RowSet *table = rows_create(scratch->program, NULL, false);
	MemoryContext caller = MemoryContextSwitchTo(context->ecxt_per_tuple_memory);

	renew_timeout(merge->step);
	foreach_ptr(Row, computed, merge->computed->rows)
	{
		if (!merge->only_deletes || merge->lifted != NULL || !computed->present)
			(void) rows_enter(table, computed->values);
	}
	storage_load(table);
	foreach_ptr(Row, live, table->rows)
	{
		const Row *computed;

		CHECK_FOR_INTERRUPTS();
		ResetExprContext(context);
		computed = rows_find(merge->computed, live->values);
		if (!computed->present)
			rows_delete(table, live);
		if (!computed->present ||
			(live->present ? !compare_differs(scratch, live, computed) : merge->only_deletes))
			continue;
		combine(scratch, live, computed);
		if (!merge->only_deletes)
			store_row(table, live, evaluator);
		else if (rows_would_change(table, live, target->unique_columns, evaluator->values,
								   evaluator->nulls))
		{
			tuplestore_putvalues(merge->lifted, target->desc, evaluator->values, evaluator->nulls);
			rows_delete(table, live);
		}
	}
	storage_write(table);
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(table->context);
	rows_clear(merge->computed);
}

static void
add_to_portion(const Row *key, int64 number, void *arg)
{
	Merge *merge = arg;

	(void) rows_enter(merge->computed, key->values);
	storage_load(merge->computed);
	if (is_full(merge->computed))
		merge_portion(merge);
}

static void
merge_changes(Merge *merge, bool only_deletes)
{
	merge->only_deletes = only_deletes;
	saved_rows_visit_changes(&merge->step->rows, add_to_portion, merge);
	merge_portion(merge);
}

/* Inserts the rows that were deleted to free their unique values. */
static void
insert_lifted(Merge *merge)
{
	const Program *program = merge->step->scratch->program;
	Evaluator *evaluator = merge->step->scratch->evaluator;
	TupleDesc desc = program->target.desc;
	TupleTableSlot *slot = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	RowSet *table = rows_create(program, NULL, true);

	while (tuplestore_gettupleslot(merge->lifted, true, false, slot))
	{
		CHECK_FOR_INTERRUPTS();
		slot_getallattrs(slot);
		memset(evaluator->nulls, true, program->environment.ncolumns * sizeof(bool));
		memcpy(evaluator->values, slot->tts_values, desc->natts * sizeof(Datum));
		memcpy(evaluator->nulls, slot->tts_isnull, desc->natts * sizeof(bool));
		store_row(table, rows_enter(table, evaluator->values), evaluator);
		if (!is_full(table))
			continue;
		renew_timeout(merge->step);
		storage_write(table);
	}
	renew_timeout(merge->step);
	storage_write(table);
	ExecDropSingleTupleTableSlot(slot);
	tuplestore_end(merge->lifted);
}

/*
 * Writes the rows that differ.  Deletions come first, since a row that goes may hold a unique
 * value that another needs.
 */
static void
merge_rows(void *arg)
{
	Merge *merge = arg;
	const Target *target = &merge->step->scratch->program->target;

	merge->computed = rows_create(merge->step->scratch->program, &merge->step->rows.base, false);
	if (target->has_unique || target->per_event != NULL)
		merge_changes(merge, true);
	if (merge->lifted != NULL)
		insert_lifted(merge);
	merge_changes(merge, false);
}

/* Gives a shard the rebuild's dead letters and parked events in place of its own. */
static void
merge_failures(const OnlineStep *step, const Baseline *baseline)
{
	Shard *shard = baseline->shard;
	const Store *store = shard->lane->store;
	const Value *key = VALUES(value_int8(step->rebuild->id), value_text(lane_key(shard->lane)));
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon letter",
												  ALLOCSET_DEFAULT_SIZES);
	const char *tenant = shard->lane->tenant == NULL ? step->extent.tenant : NULL;
	Transition merged = {.kind = ON_MERGE};
	TableScan *scan;

	unapplied_begin_replay(shard, baseline->letters, tenant);
	(void) dead_letters_delete(
		store, dead_letters_filter(baseline->letters,
								   ranges_subtract(ranges_above(0), skips_read(shard)), tenant));
	parking_forget(shard, ranges_above(0), tenant != NULL ? list_make1(pstrdup(tenant)) : NIL);
	for (scan = tables_scan(TABLE_SCRATCH_FAILURE, key, 0); tables_next(scan);
		 MemoryContextReset(context))
	{
		MemoryContext caller = MemoryContextSwitchTo(context);
		Parked parked = {.seq_id = sql_int8(&scan->row)};
		Value id;

		renew_timeout(step);
		parked.behind = sql_int8(&scan->row);
		parked.tenant = sql_text(&scan->row);
		parked.new_keys = sql_int4(&scan->row);
		id = sql_value(&scan->row);
		if (!id.isnull)
			store->ledger->write_letter(store, DatumGetUUIDP(id.datum), sql_value(&scan->row),
										true);
		if (shard->projection->on_error == ON_ERROR_PARK)
			parking_put(shard, &parked);
		merged.replay_until = shard->position;
		MemoryContextSwitchTo(caller);
	}
	tables_end(scan);
	MemoryContextDelete(context);
	skips_restore_letters(shard, baseline->floor, shard->position);
	tracker_change_shard(shard, &merged);
}

/* Applies the last events and writes all, under the projection's timeout. */
static void
merge_in_time(void *arg)
{
	OnlineStep *step = arg;
	const Projection *projection = step->extent.projection;
	List *bystanders = step->rebuild->force ? NIL : bystanders_note(projection);
	Merge merge = {.step = step};
	ErrorData *error;

	Assert(step->progress.phase == PHASE_MERGING);
	(void) online_step_fold(step, false);
	step->scratch->fold->base.unseen = NIL;
	step->scratch->fold->base.last_seq_id = 0;

	/* Rows that have to swap unique values cannot be updated one after the other, so they are made anew. */
	error = attempt_run(merge_rows, &merge);
	if (error != NULL && error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION)
	{
		merge.lifted = tuplestore_begin_heap(false, false, work_mem);
		merge_rows(&merge);
	}
	else if (error != NULL)
		ReThrowError(error);
	bystanders_check(projection, bystanders);

	foreach_ptr(Baseline, baseline, step->baselines)
	{
		renew_timeout(step);
		merge_failures(step, baseline);
	}
	tables_announce_change(TABLE_SHARD_PARKED);
	if (step->extent.tenant == NULL)
		emptied_forget(projection);
	incidents_forget(projection, step->extent.tenant, NULL, step->rebuild->started_at);
	emptied_watch(projection, false);
}

/* Ends the rebuild.  The caller claimed the shards before it opened the step. */
void
merge_run(OnlineStep *step)
{
	(void) set_config_option("lock_timeout", LOCK_TIMEOUT, PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	deadline_run(step->extent.projection->timeout, merge_in_time, step);
	rebuilds_delete(step->rebuild);
	ereport(LOG,
			errmsg("projection_daemon: \"%s\" has been rebuilt online",
				   names_with_tenant(step->extent.projection->identity, step->extent.tenant)),
			errhidestmt(true));
}
