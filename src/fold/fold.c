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
#include "rules/conversion.h"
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

/* Makes each row in memory what the table would store. */
void
fold_pack_rows(Applier *applier)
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
	MemoryContextSwitchTo(caller);
}

/* Writes and forgets the rows in memory. */
static void
write_rows(Fold *fold)
{
	fold_pack_rows(&fold->base);
	storage_write(fold->rows);
	fold->must_write = false;
}

/* The rest of batch_memory is for the events and the statements. */
static inline bool
has_used_quarters(const Fold *fold, int quarters)
{
	return fold->rows->context->mem_allocated > settings_batch_bytes() / 4 * quarters;
}

/* From here on, an error is no single event's, unless each is written at once. */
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
		write_rows(fold);
	return done;
}

/* One at a time, so that an error leaves the rows as the events before it have made them. */
static int
apply_in_memory(Fold *fold, const Event *events, int count)
{
	for (int i = 0; i < count; i++)
	{
		MemoryContextReset(fold->match_context);
		step_match(fold, &events[i], &fold->match);
		if (fold->match.nrows > 0)
			step_apply(fold, &events[i], &fold->match);
		fold->match.nrows = 0;
		fold->done_seq_id = event_seq_id(&events[i]);
	}
	return count;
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
		if (fold->in_memory)
			done += apply_in_memory(fold, events + done, count - done);
		else
			done += apply_some(fold, events + done,
							   fold->program->per_event != NULL ? 1 : count - done);
		PopActiveSnapshot();
	}
	applier_set_current(&fold->base, NULL, 0);
}

/* The server's message about a bad value does not say whose it is. */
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
	error->message = psprintf(index < fold->program->target.desc->natts ? "column \"%s\": %s"
																		: "member \"%s\": %s",
							  column->name, error->message);
	ReThrowError(error);
}

/* Runs rules in the evaluator's memory, and has an error say where it comes from. */
static void
run_rules(Fold *fold, void (*work)(Fold *, const Event *, int), const Event *events, int count)
{
	ErrorContextCallback callback = {error_context_stack, report_rule, fold};
	MemoryContext caller = MemoryContextSwitchTo(fold->evaluator->context->ecxt_per_tuple_memory);

	fold->evaluator->column = NULL;
	PG_TRY();
	{
		error_context_stack = &callback;
		work(fold, events, count);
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

static void
apply(Applier *applier, Event *events, int count)
{
	Fold *fold = (Fold *) applier;

	run_rules(fold, apply_all, events, count);
}

static void
begin_attempt(Fold *fold, bool skip_loads)
{
	fold->evaluator = expression_begin(&fold->program->environment);
	fold->rows = rows_create(fold->program, skip_loads);
	fold->match_context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon matches",
												ALLOCSET_DEFAULT_SIZES);
	fold->checks = NULL;
	fold->rule = NULL;
	fold->previewing = false;
	fold->archived = NIL;
}

static void
begin(Applier *applier)
{
	Fold *fold = (Fold *) applier;

	/* Should someone else insert a row meanwhile, blame() tells. */
	begin_attempt(fold, !fold->program->target.partitioned &&
							RelationGetNumberOfBlocks(fold->table) == 0);
}

static void
flush(Applier *applier)
{
	Fold *fold = (Fold *) applier;
	MemoryContext caller = MemoryContextSwitchTo(fold->evaluator->context->ecxt_per_tuple_memory);
	write_rows(fold);
	MemoryContextSwitchTo(caller);
}

static void
finish(Applier *applier)
{
	Fold *fold = (Fold *) applier;

	if (fold->archived != NIL)
		fold->program->format->archive(fold->program, applier->lane, fold->archived);
	flush(applier);
	expression_end(fold->evaluator);
	if (fold->checks != NULL)
		FreeExecutorState(fold->checks_state);
}

static void
close_table(Applier *applier)
{
	table_close(((Fold *) applier)->table, NoLock);
}

/* An event's tag is the RuleList for its type. */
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

/* The caller is the projection's owner.  The target stays locked until the transaction ends. */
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
				  .flush = flush,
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
	return &fold->base;
}

const Program *
fold_program(const Applier *applier)
{
	return ((const Fold *) applier)->program;
}

void
fold_begin_detached(Applier *applier)
{
	begin_attempt((Fold *) applier, true);
}

static void
preview_one(Fold *fold, const Event *event, int count)
{
	Match match;

	step_match(fold, event, &match);
	step_apply(fold, event, &match);
}

/* Applies one event in a detached attempt.  The FoldChanges last until the next call. */
List *
fold_preview(Applier *applier, Event *event)
{
	Fold *fold = (Fold *) applier;
	Conversion *upcast;

	MemoryContextReset(fold->match_context);
	fold->previewing = true;
	fold->changes = NIL;
	upcast = conversion_begin(applier, event, 1);
	run_rules(fold, preview_one, event, 1);
	conversion_end(upcast);
	return fold->changes;
}

/* After an error in fold_preview(): had the event changed a row by then? */
bool
fold_preview_has_changed_rows(const Applier *applier)
{
	return ((const Fold *) applier)->changes != NIL;
}

/*
 * In a detached attempt, adds the Rows that an event concerns to a list, which keeps
 * those found before an error.  Unless "enter" is set, only rows entered so far count.
 */
void
fold_list_rows(Applier *applier, Event *event, bool enter, List **rows)
{
	Conversion *upcast = conversion_begin(applier, event, 1);

	step_list_candidates((Fold *) applier, event, enter ? rows_enter : rows_find, rows);
	conversion_end(upcast);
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
