/*
 * fold.c
 *		Applies events to keyed rows in memory.
 *
 * For as many events as fit it computes the keys, loads those rows with one
 * statement, and runs the rules in event order.  Rows are written when the
 * attempt ends or memory is short.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/names.h"
#include "base/relations.h"
#include "base/settings.h"
#include "fold/fold.h"
#include "fold/row_keys.h"
#include "fold/step.h"
#include "fold/storage.h"
#include "rules/compile.h"
#include "store/reader.h"

#define FIRST_CHUNK_EVENTS 256

/* Several times what it takes to write a row of a table with a few indexes. */
#define TIMEOUT_USECS_PER_ROW 100

static void
report_rule(void *arg)
{
	const Fold *fold = arg;

	if (fold->rule != NULL)
		errcontext("%s", fold->rule->label);
}

/* Writes and forgets the rows in memory.  A format that packs makes them what the table stores first. */
static void
write_rows(Applier *applier)
{
	Fold *fold = (Fold *) applier;
	MemoryContext caller = MemoryContextSwitchTo(fold->evaluator->context->ecxt_per_tuple_memory);

	foreach_ptr(Row, row, fold->rows->rows)
	{
		CHECK_FOR_INTERRUPTS();
		if (!fold->program->packs || !row->present || !row->dirty)
			continue;
		ResetExprContext(fold->evaluator->context);
		step_check_out(fold, row);
		fold->program->format->pack(fold->program, fold->evaluator);
		rows_store(fold->rows, row, fold->evaluator->values, fold->evaluator->nulls);
	}
	storage_write(fold->rows);
	fold->must_write = false;
	MemoryContextSwitchTo(caller);
}

/*
 * Do the rows take more than so many quarters of batch_memory?  The rest is for the events and
 * the statements.
 */
static inline bool
has_used_quarters(const Fold *fold, int quarters)
{
	return fold->rows->context->mem_allocated > settings_batch_bytes() / 4 * quarters;
}

/*
 * Before rows are loaded or written: an error there is no single event's, unless each is
 * written at once.
 */
static void
blame_none(Fold *fold, const Event *events)
{
	fold->rule = NULL;
	applier_set_current(&fold->base, events, fold->program->per_event != NULL ? 1 : 0);
}

/* Applies as many of the events as fit into memory, and returns that number. */
static int
apply_some(Fold *fold, const Event *events, int count)
{
	Match *matches = MemoryContextAlloc(fold->match_context, count * sizeof(Match));
	int64 timeout = fold->base.projection->timeout;
	int matched = 0;
	int done = 0;

	do
	{
		step_match(fold, &events[matched], &matches[matched]);
	} while (++matched < count && list_length(fold->rows->unloaded) < 2 * MAX_CHUNK_EVENTS &&
			 !has_used_quarters(fold, 2));

	blame_none(fold, events);
	storage_load(fold->rows);

	do
	{
		step_apply(fold, &events[done], &matches[done]);
	} while (++done < matched && !has_used_quarters(fold, 3));

	blame_none(fold, events);
	/* A batch cannot end in the middle of writing its rows, so the timeout limits them too. */
	if ((fold->program->per_event != NULL && (fold->must_write || !fold->program->skips_writes)) ||
		has_used_quarters(fold, 2) ||
		(timeout > 0 && list_length(fold->rows->rows) >= timeout / TIMEOUT_USECS_PER_ROW))
	{
		if (fold->storage != NULL && fold->storage->is_final)
			fold->base.full = true;
		else
			write_rows(&fold->base);
	}
	return done;
}

/* Enters the rows that an event could change into the fold's list. */
static int
list_rows(Fold *fold, const Event *event)
{
	RowSet *rows = fold->rows;

	fold->rows = fold->listed;
	step_list_candidates(fold, event, rows_enter);
	fold->rows = rows;
	return 1;
}

static void
apply_all(Fold *fold, const Event *events, int count)
{
	for (int done = 0; done < count;)
	{
		/* Subqueries and functions must see what has been written so far. */
		CommandCounterIncrement();
		PushActiveSnapshot(GetTransactionSnapshot());
		MemoryContextReset(fold->match_context);
		if (fold->listed != NULL)
			done += list_rows(fold, events + done);
		else
			done += apply_some(fold, events + done,
							   fold->program->per_event != NULL ? 1 : count - done);
		PopActiveSnapshot();
	}
	applier_set_current(&fold->base, NULL, 0);
}

/*
 * Raises the current error again with the column's name, which the server's message about a
 * bad value lacks.
 */
static void
name_member(const Fold *fold, const Column *column)
{
	int index = (int) (column - fold->program->environment.columns);
	ErrorData *error = CopyErrorData();
	int category = ERRCODE_TO_CATEGORY(error->sqlerrcode);

	if (index == fold->program->json_column ||
		(category != ERRCODE_DATA_EXCEPTION && category != ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION))
		return;
	FlushErrorState();
	error->message = psprintf(column->is_member ? "member \"%s\": %s" : "column \"%s\": %s",
							  column->name, error->message);
	ReThrowError(error);
}

/* Runs rules in the evaluator's memory, and has an error say where it comes from. */
static void
apply(Applier *applier, Event *events, int count)
{
	Fold *fold = (Fold *) applier;
	ErrorContextCallback callback = {error_context_stack, report_rule, fold};
	MemoryContext caller = MemoryContextSwitchTo(fold->evaluator->context->ecxt_per_tuple_memory);

	fold->evaluator->column = NULL;
	PG_TRY();
	{
		error_context_stack = &callback;
		apply_all(fold, events, count);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller);
		if (fold->program->json_column >= 0 && fold->evaluator->column != NULL)
			name_member(fold, fold->evaluator->column);
		PG_RE_THROW();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(caller);
}

/* Is it known to have no rows, so that none need be loaded?  Should someone else insert one, blame() tells. */
bool
fold_is_empty(const Applier *applier)
{
	const Fold *fold = (const Fold *) applier;

	if (fold->storage != NULL)
		return fold->storage->is_empty;
	return !fold->program->target.partitioned && RelationGetNumberOfBlocks(fold->table) == 0;
}

static void
begin(Applier *applier)
{
	Fold *fold = (Fold *) applier;

	fold->evaluator = expression_begin(&fold->program->environment);
	fold->rows = rows_create(fold->program, fold->storage, fold_is_empty(applier));
	fold->rows->filter = fold->filter;
	fold->match_context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon matches",
												ALLOCSET_DEFAULT_SIZES);
	fold->checks = NULL;
	fold->rule = NULL;
	fold->archived = NIL;
}

static void
finish(Applier *applier)
{
	Fold *fold = (Fold *) applier;

	if (fold->archived != NIL && fold->storage == NULL)
		fold->program->format->archive(fold->program, applier->lane, fold->archived);
	write_rows(applier);
	expression_end(fold->evaluator);
	if (fold->checks != NULL)
		FreeExecutorState(fold->checks_state);
}

static void
close_table(Applier *applier)
{
	table_close(((Fold *) applier)->table, NoLock);
}

/* Finds the RuleList for a type of event, which becomes the event's tag; or NULL. */
static const void *
classify(const Applier *applier, const char *type, size_t length, bool listed)
{
	const Program *program = ((const Fold *) applier)->program;
	const RuleList *own;

	foreach_ptr(RuleList, list, program->rule_lists)
	{
		if (list->length == length && memcmp(list->type, type, length) == 0 &&
			(listed || !list->archives))
			return listed ? list : NULL;
	}
	if (program->format->classify != NULL &&
		(own = program->format->classify(program, type, length, listed)) != NULL)
		return own;
	return listed ? program->other_types : NULL;
}

/* Tells an event's own fault from a race with another writer, and from a mistake in the table. */
static FailureKind
blame(const Applier *applier, const ErrorData *error)
{
	const Fold *fold = (const Fold *) applier;
	const Target *target = &fold->program->target;
	int index;

	/* We looked for the key and found nothing, so someone else has inserted it since. */
	if (error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION && error->constraint_name != NULL &&
		names_contain(target->key_names, error->constraint_name))
		return FAILURE_TRANSIENT;

	/* A column is NOT NULL although no rule, default or trigger can ever give it a value. */
	if (error->sqlerrcode != ERRCODE_NOT_NULL_VIOLATION || error->column_name == NULL ||
		error->table_name == NULL || error->schema_name == NULL || fold->table->trigdesc != NULL ||
		!list_member_oid(
			target->relids,
			get_relname_relid(error->table_name, get_namespace_oid(error->schema_name, true))))
		return FAILURE_EVENT;
	index = target_find_column(target, error->column_name);
	return index >= 0 && !fold->program->environment.columns[index].assigned &&
				   fold->program->environment.columns[index].default_expr == NULL
			   ? FAILURE_SETUP
			   : FAILURE_EVENT;
}

/*
 * Opens a fold as an applier.  The caller is the projection's owner.  The target stays locked
 * until the transaction ends.
 */
Applier *
fold_open(const Projection *projection, const RowFormat *format)
{
	Fold *fold = palloc0(sizeof(Fold));
	const char *target = linitial(projection->tables);
	const Program *program;

	fold->table = target_open(target, ACL_SELECT | ACL_INSERT | ACL_UPDATE, RowExclusiveLock);
	fold->program = program = compile_program(projection, format, fold->table);
	if (program->deletes)
		relations_check_rights(program->target.relid, GetUserId(), ACL_DELETE);
	fold->base =
		(Applier){.begin = begin,
				  .apply = apply,
				  .flush = write_rows,
				  .finish = finish,
				  .close = close_table,
				  .classify = classify,
				  .blame = blame,
				  .list_keys = program->row_is_stream ? NULL : row_keys_list,
				  .keys_look_up = row_keys_look_up(program),
				  .merges_tenants = program->stream_keyed && !program->tenant_keyed,
				  .selection.fields = program->environment.fields,
				  .first_chunk = program->per_event != NULL ? 1 : FIRST_CHUNK_EVENTS,
				  .max_events = program->per_event != NULL ? MAX_SINGLY_WRITTEN_EVENTS : 0,
				  .buffers = program->per_event == NULL && !program->environment.has_volatile,
				  .shared_keys = store_is_partitioned(projection->store) && !program->tenant_keyed};
	fold->defers_checks = program->per_event != NULL && !program->skips_writes;
	return &fold->base;
}

const Program *
fold_program(const Applier *applier)
{
	return ((const Fold *) applier)->program;
}

/*
 * Makes the fold keep its rows in a storage, and never touch its target or archive a stream.  Nothing
 * there sees the rows between two events.  The fold must have its program to itself.
 */
void
fold_detach(Applier *applier, RowStorage *storage)
{
	Fold *fold = (Fold *) applier;
	Program *program = unconstify(Program *, fold->program);
	const TriggerDesc *triggers = fold->table->trigdesc;

	Assert(applier->projection->generation == 0);
	program->per_event = NULL;
	program->skips_writes = false;
	fold->storage = storage;
	fold->defers_checks =
		triggers != NULL && (triggers->trig_insert_before_row || triggers->trig_update_before_row);
	applier->first_chunk = FIRST_CHUNK_EVENTS;
	applier->max_events = 0;
	applier->buffers = !program->environment.has_volatile;
}

/* In an attempt of a stream-keyed fold, deletes the row that an event of this stream would have. */
bool
fold_delete_stream(Applier *applier, Event *event)
{
	Fold *fold = (Fold *) applier;
	Row *row = step_enter_default_row(fold, event);
	bool found;

	storage_load(fold->rows);
	found = row->present;
	rows_delete(fold->rows, row);
	storage_write(fold->rows);
	return found;
}
