/*
 * query.c
 *		The applier that keeps the result of a SELECT current.
 *
 * It takes ranges of numbers rather than events, and has the executor read them.  Each call
 * runs the statements of steps.c, and leaves both tables written.
 */
#include "postgres.h"

#include "executor/tuptable.h"
#include "miscadmin.h"
#include "storage/lock.h"
#include "utils/memutils.h"

#include "applier/blame.h"
#include "base/memo.h"
#include "base/relations.h"
#include "query/layout.h"
#include "query/query.h"
#include "query/seal.h"
#include "query/steps.h"
#include "store/holders.h"

#define FIRST_CHUNK_EVENTS 2048

/* An executor's memory does not grow with the rows, so only time limits a batch. */
#define MAX_BATCH_EVENTS 100000000

/* From so many events on, a range is worth a plan of its own. */
#define PLANNED_EVENTS 20000

typedef struct QueryApplier
{
	Applier base;
	Model *model;
	bool writes_target;
} QueryApplier;

typedef struct EarlierWriters
{
	bool are_listed;
	List *holders; /* those that had not ended at the last look */
} EarlierWriters;

/* The sets of rows that steps.c names, for the length of one call. */
typedef struct Workspace
{
	Execution execution;
	MemoryContext caller;
	EphemeralNamedRelation inputs, fresh, delta, loaded, combined, merged, results;
} Workspace;

/* Switches to a memory context that close_workspace() deletes. */
static Workspace
open_workspace(Model *model)
{
	MemoryContext caller = MemoryContextSwitchTo(AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon query step", ALLOCSET_DEFAULT_SIZES));
	QueryEnvironment *environment = create_queryEnv();
	TupleDesc slots = layout_describe_slots(model, true);

	return (Workspace){{.model = model, .environment = environment},
					   caller,
					   statement_add_rows(environment, "inputs", slots),
					   statement_add_rows(environment, "fresh", slots),
					   statement_add_rows(environment, "delta", slots),
					   statement_add_rows(environment, "loaded", slots),
					   statement_add_rows(environment, "combined", slots),
					   statement_add_rows(environment, "merged", slots),
					   statement_add_rows(environment, "results", steps_describe_results(model))};
}

static void
close_workspace(const Workspace *work)
{
	EphemeralNamedRelation sets[] = {work->inputs,	 work->fresh,  work->delta,	 work->loaded,
									 work->combined, work->merged, work->results};

	for (size_t i = 0; i < lengthof(sets); i++)
		tuplestore_end(sets[i]->reldata);
	MemoryContextDelete(MemoryContextSwitchTo(work->caller));
}

/* Runs a step that reads no events. */
static void
run_step(const Workspace *work, Drafter step, const Measure *measure, EphemeralNamedRelation into,
		 RowHook hook)
{
	Execution execution = work->execution;

	execution.into = into;
	execution.hook = hook;
	statement_run(&execution, step, measure, InvalidOid);
}

/* A Drafter for the rows of a range: their groups or, given a measure, its inputs. */
static void
draft_scan(Draft *draft, const Model *model, const Measure *measure)
{
	const char *number = quote_identifier(model->number_column);

	(measure != NULL ? steps_scan_inputs : steps_scan_groups)(draft, model, measure);
	draft->condition =
		psprintf("%s OPERATOR(pg_catalog.>=) $1 AND %s OPERATOR(pg_catalog.<=) $2", number, number);
	if (model->tenant_column != NULL)
		draft->condition =
			psprintf("%s AND ($3 IS NULL OR %s::pg_catalog.text OPERATOR(pg_catalog.=) ANY ($3))",
					 draft->condition, quote_identifier(model->tenant_column));
}

static void
scan(const Execution *execution, const Measure *measure, Oid relid, bool is_large)
{
	Draft draft = {.relid = relid};

	if (!is_large)
	{
		statement_run(execution, draft_scan, measure, relid);
		return;
	}
	draft_scan(&draft, execution->model, measure);
	statement_run_once(execution, &draft, false);
}

/* Adds what the events of one range give to "delta", and stores the inputs that are kept. */
static void
read_range(const Workspace *work, const Lane *lane, const RangeChunk *chunk, const SeqRange *range)
{
	Value params[STATEMENT_PARAMS] = {
		value_int8(range->first), value_int8(range->last),
		value_text_list(lane->tenant != NULL ? list_make1(pstrdup(lane->tenant)) : chunk->tenants)};
	bool is_large = Min(chunk->count, range->last - range->first) >= PLANNED_EVENTS;
	Execution execution = work->execution;

	execution.snapshot = chunk->snapshot;
	execution.params = makeParamList(STATEMENT_PARAMS);
	for (int i = 0; i < STATEMENT_PARAMS; i++)
		execution.params->params[i] =
			(ParamExternData){params[i].datum, params[i].isnull, PARAM_FLAG_CONST, params[i].type};
	execution.into = work->delta;
	scan(&execution, NULL, lane->relid, is_large);

	execution.into = work->inputs;
	foreach_ptr(Measure, measure, execution.model->measures)
	{
		if (measure->part == 0)
			continue;
		scan(&execution, measure, lane->relid, is_large);
		run_step(work, steps_store_inputs, measure, measure->state != NULL ? work->fresh : NULL,
				 NULL);
		if (tuplestore_tuple_count(work->fresh->reldata) > 0)
			run_step(work, steps_aggregate_inputs, measure, work->delta, NULL);
		tuplestore_clear(work->inputs->reldata);
		tuplestore_clear(work->fresh->reldata);
	}
}

/* Copies one value from the only row of "delta" into a group's row, and empties "delta". */
static void
take_result(const Workspace *work, const Slot *slot, Datum *values, bool *nulls)
{
	TupleTableSlot *row = MakeSingleTupleTableSlot(work->delta->md.tupdesc, &TTSOpsMinimalTuple);
	int i = slot->var->varattno - 1;

	if (!tuplestore_gettupleslot(work->delta->reldata, true, true, row))
		elog(ERROR, "an aggregate of a query projection has given no row");
	values[i] = slot_getattr(row, i + 1, &nulls[i]);
	tuplestore_clear(work->delta->reldata);
}

/* Takes the new inputs of one group into a measure's running state, or all of them if one is out of turn. */
static void
run_measure(const Workspace *work, const Measure *measure, Datum *values, bool *nulls)
{
	int number = work->execution.model->input_number->var->varattno - 1;
	int running = measure->running->var->varattno - 1;
	NullableDatum seed = {values[running], nulls[running]};
	Execution execution = work->execution;
	bool starts_anew = nulls[number];

	/* To a strict function, a NULL to start from means that there has been no input. */
	nulls[number] |= seed.isnull && measure->is_strict;
	execution.seed = nulls[number] ? NULL : &seed;
	execution.into = work->delta;
	tuplestore_clear(work->fresh->reldata);
	tuplestore_putvalues(work->fresh->reldata, work->fresh->md.tupdesc, values, nulls);
	nulls[number] = starts_anew;

	statement_run(&execution, steps_run_state, measure, InvalidOid);
	take_result(work, measure->running, values, nulls);
	statement_run(&execution, steps_run_value, measure, InvalidOid);
	take_result(work, measure->value, values, nulls);
}

/* Copies the groups in "combined" to "merged", with their running states brought up to date. */
static void
run_measures(const Workspace *work)
{
	TupleDesc desc = work->combined->md.tupdesc;
	TupleTableSlot *group = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon group",
												  ALLOCSET_DEFAULT_SIZES);

	tuplestore_clear(work->delta->reldata);
	while (tuplestore_gettupleslot(work->combined->reldata, true, false, group))
	{
		MemoryContext caller = MemoryContextSwitchTo(context);

		CHECK_FOR_INTERRUPTS();
		slot_getallattrs(group);
		foreach_ptr(Measure, measure, work->execution.model->measures)
		{
			if (measure->running != NULL)
				run_measure(work, measure, group->tts_values, group->tts_isnull);
		}
		tuplestore_putvalues(work->merged->reldata, desc, group->tts_values, group->tts_isnull);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}
	ExecDropSingleTupleTableSlot(group);
}

/* Gives the target the rows of the groups in "merged". */
static void
write_target(void *arg)
{
	const Workspace *work = arg;
	const Model *model = work->execution.model;

	run_step(work, steps_finalize, NULL, work->results, NULL);
	if (model->having != NULL || model->nkeys == 0)
		run_step(work, steps_delete_rows, NULL, NULL, NULL);
	run_step(work, steps_write_rows, NULL, NULL, NULL);
}

static void
apply_ranges(Applier *applier, const RangeChunk *chunk)
{
	const QueryApplier *query = (QueryApplier *) applier;
	Workspace work = open_workspace(query->model);

	/* Only a key with the tenant lets a tenant be rebuilt. */
	Assert(chunk->tenants == NIL || query->model->tenant_keyed);
	foreach_ptr(SeqRange, range, chunk->ranges)
		read_range(&work, applier->lane, chunk, range);
	if (tuplestore_tuple_count(work.delta->reldata) > 0)
	{
		run_step(&work, steps_load, NULL, work.loaded, seal_check);
		run_step(&work, steps_combine, NULL,
				 query->model->last_number != NULL ? work.combined : work.merged, seal_set);
		if (query->model->last_number != NULL)
			run_measures(&work);
		run_step(&work, steps_store_groups, NULL, NULL, NULL);
		if (query->writes_target)
			write_target(&work);
	}
	close_workspace(&work);
}

static void
begin(Applier *applier)
{
	const QueryApplier *query = (QueryApplier *) applier;

	if (query->writes_target)
		layout_check_target(query->model);
}

static void
finish(Applier *applier)
{
}

/* The query itself says which rows count. */
static const void *
classify(const Applier *applier, const char *type, size_t length, bool listed)
{
	return applier;
}

/*
 * May a shard read its first rows?  Not until those who were writing the table when the projection
 * appeared have ended, since nothing has guarded their updates and deletes.
 */
bool
query_may_start(const Projection *projection, const Lane *lane, bool waits)
{
	static Memo memo;
	EarlierWriters *writers =
		memo_get(&memo, projection->generation, lane->id, sizeof(EarlierWriters));

	if (!writers->are_listed)
	{
		List *holders = holders_list(lane);
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(writers));

		foreach_ptr(VirtualTransactionId, holder, holders)
			writers->holders =
				lappend(writers->holders, memcpy(palloc(sizeof(*holder)), holder, sizeof(*holder)));
		MemoryContextSwitchTo(caller);
		writers->are_listed = true;
	}
	if (waits)
		holders_wait(writers->holders);
	writers->holders = holders_drop_ended(writers->holders);
	return writers->holders == NIL;
}

/* The caller is the projection's owner.  The lane is NULL if no event will be applied. */
Applier *
query_open(const Projection *projection, const Lane *lane)
{
	QueryApplier *query = palloc0(sizeof(QueryApplier));

	/* The locks come first, so that no column changes under the model. */
	if (lane != NULL)
		(void) lane_lock_leaves(lane);
	foreach_ptr(char, name, projection->tables)
		(void) relations_lock(name, lane != NULL ? RowExclusiveLock : AccessShareLock, NULL, NULL);
	query->model = model_get(projection);
	query->writes_target = true;
	query->base = (Applier){.begin = begin,
							.apply_ranges = apply_ranges,
							.finish = finish,
							.classify = classify,
							.first_chunk = FIRST_CHUNK_EVENTS,
							.max_events = MAX_BATCH_EVENTS,
							.buffers = true,
							.shared_keys = store_is_partitioned(projection->store) &&
										   !query->model->tenant_keyed};
	layout_check_state(query->model);
	if (lane == NULL)
		begin(&query->base);
	return &query->base;
}

/* Makes the applier work by a model of the caller's, and perhaps leave the target to query_fill_target(). */
void
query_divert(Applier *applier, Model *model, bool writes_target)
{
	QueryApplier *query = (QueryApplier *) applier;

	query->model = model;
	query->writes_target = writes_target;
}

/*
 * Writes the rows of all groups, which the target must lack.  If it "adapts" the target, it does so
 * as late as can be.  The caller is the projection's owner.
 */
void
query_fill_target(Model *model, bool adapts)
{
	Workspace work = open_workspace(model);
	Execution execution = work.execution;
	Draft draft = {0};

	layout_check_state(model);
	execution.into = work.merged;
	execution.hook = seal_check;
	steps_load_all(&draft, model, NULL);
	statement_run_once(&execution, &draft, false);
	if (adapts)
		layout_adapt_target(model);
	layout_check_target(model);

	/* A total over no rows may have no value, as when it divides by their count. */
	if (tuplestore_tuple_count(work.merged->reldata) == 0)
		(void) blame_attempt(write_target, &work);
	else
		write_target(&work);
	close_workspace(&work);
}

Model *
query_model(const Applier *applier)
{
	return ((const QueryApplier *) applier)->model;
}
