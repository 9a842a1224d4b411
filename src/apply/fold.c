/*
 * fold.c
 *		Applies events to keyed rows in memory.
 *
 * For a stretch of events it computes the keys, loads those rows with one
 * statement, and runs the rules in event order.  Rows are written when the run
 * ends or memory is short.  The result must not depend on where that happens,
 * so every check that the table would make is made after each event.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "utils/array.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "apply/document.h"
#include "apply/fold.h"
#include "apply/storage.h"
#include "base/compat.h"
#include "base/names.h"
#include "base/settings.h"

#define FIRST_CHUNK_EVENTS 256

/* An event's first rule that may apply, and the rows that it concerns. */
typedef struct Match
{
	int rule; /* -1: none */
	int nrows;
	Row **rows;
	Row *only_row;
} Match;

typedef struct Fold
{
	Applier base;
	const Program *program;
	Relation table;

	/* Of the current run. */
	Evaluator *evaluator;
	RowSet *rows;
	MemoryContext match_context;
	ResultRelInfo *checks; /* with the two below, set up on first use */
	EState *checks_state;
	TupleTableSlot *checks_slot;
	const Rule *rule; /* being evaluated, for the error's context */
	bool previewing;
	List *changes;
} Fold;

static void
report_rule(void *arg)
{
	const Fold *fold = arg;

	if (fold->rule != NULL)
		errcontext("%s", fold->rule->label);
}

static bool
holds(Fold *fold, const Expression *condition)
{
	bool isnull;
	Datum value = expression_evaluate(fold->evaluator, condition, &isnull);

	return !isnull && DatumGetBool(value);
}

static inline bool
depends_on_row(const Rule *rule)
{
	return rule->where != NULL && rule->where->columns != NULL;
}

/* Is the rule ruled out by a condition on the event alone?  Its key may then be meaningless. */
static inline bool
is_ruled_out(Fold *fold, const Rule *rule)
{
	fold->rule = rule;
	return rule->where != NULL && !depends_on_row(rule) && !holds(fold, rule->where);
}

static void
report_null_key(const Fold *fold, int column)
{
	ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			errmsg("the event's key for column \"%s\" is null",
				   fold->program->environment.columns[column].name));
}

static void
fan_out(Fold *fold, int index, Row *(*get_row)(RowSet *, const Datum *), Match *match)
{
	Datum *key = fold->evaluator->values;
	ArrayType *array = DatumGetArrayTypeP(key[index]);
	int count = ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array));
	ArrayIterator elements = array_create_iterator(array, 0, NULL);
	bool isnull;

	if (count > MAX_FAN_OUT)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("the event has %d keys, and the limit is %d", count, MAX_FAN_OUT));
	if (array_contains_nulls(array))
		report_null_key(fold, index);

	match->rows = MemoryContextAlloc(fold->match_context, count * sizeof(Row *));
	match->nrows = 0;
	while (array_iterate(elements, &key[index], &isnull))
	{
		Row *row = get_row(fold->rows, key);

		CHECK_FOR_INTERRUPTS();
		if (row != NULL && !row->listed)
		{
			row->listed = true;
			match->rows[match->nrows++] = row;
		}
	}
	for (int i = 0; i < match->nrows; i++)
		match->rows[i]->listed = false;
}

static void
match_rows(Fold *fold, const Key *key, Row *(*get_row)(RowSet *, const Datum *), Match *match)
{
	const Target *target = &fold->program->target;
	Evaluator *evaluator = fold->evaluator;

	for (int i = 0; i < target->nkeys; i++)
	{
		int column = target->keys[i].column;

		evaluator->values[column] =
			expression_evaluate(evaluator, key->parts[i], &evaluator->nulls[column]);
		if (evaluator->nulls[column])
			report_null_key(fold, column);
	}

	if (key->fan_out >= 0)
		fan_out(fold, target->keys[key->fan_out].column, get_row, match);
	else
	{
		match->only_row = get_row(fold->rows, evaluator->values);
		match->rows = &match->only_row;
		match->nrows = match->only_row != NULL ? 1 : 0;
	}
}

/* Everything that the event's rules allocate goes into the context that this resets. */
static void
start_event(Fold *fold, const Event *event)
{
	CHECK_FOR_INTERRUPTS();
	ResetExprContext(fold->evaluator->context);
	applier_set_current(&fold->base, event);
	fold->evaluator->event = event;
}

static void
match_event(Fold *fold, const Event *event, Match *match)
{
	List *rules = ((const RuleList *) event->tag)->rules;

	start_event(fold, event);
	for (match->rule = 0; match->rule < list_length(rules); match->rule++)
	{
		const Rule *rule = list_nth(rules, match->rule);

		if (!is_ruled_out(fold, rule))
		{
			match_rows(fold, rule->key, rows_enter, match);
			return;
		}
	}
}

/* Gives the evaluator its working copy: the row as it stands, or a new one. */
static void
check_out(Fold *fold, Row *row)
{
	const Environment *environment = &fold->program->environment;
	Evaluator *evaluator = fold->evaluator;

	memcpy(evaluator->values, row->values, environment->ncolumns * sizeof(Datum));
	memcpy(evaluator->nulls, row->nulls, environment->ncolumns * sizeof(bool));
	if (row->present)
	{
		if (fold->program->document != NULL && !row->unpacked)
			document_unpack(fold->program, evaluator);
		return;
	}

	for (int i = 0; i < environment->ncolumns; i++)
	{
		if (environment->columns[i].initial != NULL && !environment->columns[i].is_key)
			expression_assign(evaluator, i, environment->columns[i].initial);
	}
}

/* The server's own check, for its own messages. */
static void
run_constraints(Fold *fold)
{
	TupleDesc desc = fold->program->target.desc;

	if (fold->checks == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(fold->rows));

		fold->checks_state = CreateExecutorState();
		fold->checks_slot = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
		fold->checks = makeNode(ResultRelInfo);
		InitResultRelInfo(fold->checks, fold->table, 0, NULL, 0);
		MemoryContextSwitchTo(caller);
	}

	ExecClearTuple(fold->checks_slot);
	memcpy(fold->checks_slot->tts_values, fold->evaluator->values, desc->natts * sizeof(Datum));
	memcpy(fold->checks_slot->tts_isnull, fold->evaluator->nulls, desc->natts * sizeof(bool));
	ExecStoreVirtualTuple(fold->checks_slot)->tts_tableOid = fold->program->target.relid;
	ResetPerTupleExprContext(fold->checks_state);
	ExecConstraints(fold->checks, fold->checks_slot, fold->checks_state);
}

static void
complete_row(Fold *fold, bool is_new)
{
	const Program *program = fold->program;
	Evaluator *evaluator = fold->evaluator;
	bool check = program->target.has_checks;

	for (int i = 0; i < program->environment.ncolumns; i++)
	{
		const Column *column = &program->environment.columns[i];

		if (column->generated != NULL)
			expression_assign(evaluator, i, column->generated);
		if (!evaluator->nulls[i])
			continue;
		if (is_new && column->domain_check != NULL)
			expression_assign(evaluator, i, column->domain_check);
		check |= column->not_null;
	}

	/* The write follows at once, and a trigger may yet mend the row. */
	if (program->per_event != NULL && !fold->previewing)
		return;
	if (check)
		run_constraints(fold);
	for (int i = 0; i < list_length(program->target.index_expressions); i++)
		(void) holds(fold, list_nth(program->target.index_expressions, i));
}

static void
note_change(Fold *fold, const Row *row, bool was_present)
{
	MemoryContext caller = MemoryContextSwitchTo(fold->match_context);
	FoldChange *change = palloc0(sizeof(FoldChange));

	if (row->present)
	{
		bool isnull;

		check_out(fold, unconstify(Row *, row));
		if (fold->program->document != NULL)
			document_pack(fold->program, fold->evaluator);
		change->row = PointerGetDatum(PG_DETOAST_DATUM_COPY(
			expression_evaluate(fold->evaluator, fold->program->row_as_json, &isnull)));
		change->outcome = was_present ? "updated" : "inserted";
	}
	else
		change->outcome = was_present ? "deleted" : "ignored";
	fold->changes = lappend(fold->changes, change);
	MemoryContextSwitchTo(caller);
}

/* False if the rule's condition does not hold for this row. */
static bool
apply_rule(Fold *fold, const Rule *rule, Row *row)
{
	bool was_present = row->present;
	bool writes = !rule->deletes && (was_present || rule->inserts);

	if (writes || depends_on_row(rule))
		check_out(fold, row);
	if (depends_on_row(rule) && !holds(fold, rule->where))
		return false;

	if (writes)
	{
		expression_assign_all(fold->evaluator, rule->set);
		writes = fold->program->document == NULL ||
				 document_finish(fold->program, fold->evaluator, rule);
	}
	if (writes)
	{
		complete_row(fold, !was_present);
		rows_store(fold->rows, row, fold->evaluator->values, fold->evaluator->nulls);
		row->dirty = row->unpacked = true;
	}
	else if (was_present)
		rows_delete(fold->rows, row);

	if (unlikely(fold->previewing))
		note_change(fold, row, was_present);
	return true;
}

/*
 * Each row takes the first rule whose condition holds for it.  A rule with
 * another key is tried only if none before it has applied.
 */
static void
apply_event(Fold *fold, const Event *event, Match *match)
{
	List *rules = ((const RuleList *) event->tag)->rules;
	const Key *key = NULL;
	bool applied = false;

	start_event(fold, event);
	for (int i = match->rule; i < list_length(rules) && !(applied && match->nrows == 0); i++)
	{
		const Rule *rule = list_nth(rules, i);
		int waiting = 0;

		fold->rule = rule;
		if (i > match->rule && is_ruled_out(fold, rule))
			continue;
		if (i > match->rule && rule->key != key)
		{
			if (applied)
				break;
			match_rows(fold, rule->key, rows_enter, match);
			storage_load(fold->rows);
		}
		key = rule->key;

		for (int r = 0; r < match->nrows; r++)
		{
			if (!apply_rule(fold, rule, match->rows[r]))
				match->rows[waiting++] = match->rows[r];
		}
		applied |= waiting < match->nrows || !depends_on_row(rule);
		match->nrows = waiting;
	}
}

static void
write_rows(Fold *fold)
{
	ListCell *cell;

	foreach(cell, fold->program->projection->shape != NULL ? fold->rows->rows : NIL)
	{
		Row *row = lfirst(cell);

		CHECK_FOR_INTERRUPTS();
		if (!row->present || !row->dirty)
			continue;
		ResetExprContext(fold->evaluator->context);
		check_out(fold, row);
		document_pack(fold->program, fold->evaluator);
		rows_store(fold->rows, row, fold->evaluator->values, fold->evaluator->nulls);
	}
	storage_write(fold->rows);
}

/* The rest of batch_memory is for the events and the statements. */
static inline bool
has_used_quarters(const Fold *fold, int quarters)
{
	return fold->rows->context->mem_allocated > settings_batch_bytes() / 4 * quarters;
}

/* From here on, an error is no single event's, unless the stretch is one event. */
static void
blame_none(Fold *fold, const Event *events)
{
	fold->rule = NULL;
	fold->base.current = fold->program->per_event != NULL ? events : NULL;
}

/* Applies as many of the events as fit into memory, and returns that number. */
static int
apply_stretch(Fold *fold, const Event *events, int count)
{
	Match *matches = MemoryContextAlloc(fold->match_context, count * sizeof(Match));
	int matched = 0;
	int done = 0;

	do
	{
		match_event(fold, &events[matched], &matches[matched]);
	} while (++matched < count && list_length(fold->rows->unloaded) < 2 * MAX_CHUNK_EVENTS &&
			 !has_used_quarters(fold, 2));

	blame_none(fold, events);
	storage_load(fold->rows);

	do
	{
		apply_event(fold, &events[done], &matches[done]);
	} while (++done < matched && !has_used_quarters(fold, 3));

	blame_none(fold, events);
	if (fold->program->per_event != NULL || has_used_quarters(fold, 2))
		write_rows(fold);
	return done;
}

static void
apply(Applier *applier, Event *events, int count)
{
	Fold *fold = (Fold *) applier;
	ErrorContextCallback callback = {error_context_stack, report_rule, fold};
	MemoryContext caller = MemoryContextSwitchTo(fold->evaluator->context->ecxt_per_tuple_memory);

	error_context_stack = &callback;
	for (int done = 0; done < count;)
	{
		/* Subqueries and functions must see what has been written so far. */
		CommandCounterIncrement();
		PushActiveSnapshot(GetTransactionSnapshot());
		MemoryContextReset(fold->match_context);
		done +=
			apply_stretch(fold, events + done, fold->program->per_event != NULL ? 1 : count - done);
		PopActiveSnapshot();
	}
	applier->current = NULL;
	error_context_stack = callback.previous;
	MemoryContextSwitchTo(caller);
}

static void
begin_run(Fold *fold, bool skip_loads)
{
	fold->evaluator = expression_begin(&fold->program->environment);
	fold->rows = rows_create(fold->program, skip_loads);
	fold->match_context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon matches",
												ALLOCSET_DEFAULT_SIZES);
	fold->checks = NULL;
	fold->rule = NULL;
	fold->previewing = false;
}

static void
begin(Applier *applier)
{
	Fold *fold = (Fold *) applier;

	/* Should someone else insert a row meanwhile, is_race() tells. */
	begin_run(fold,
			  !fold->program->target.partitioned && RelationGetNumberOfBlocks(fold->table) == 0);
}

static void
finish(Applier *applier)
{
	Fold *fold = (Fold *) applier;
	MemoryContext caller = MemoryContextSwitchTo(fold->evaluator->context->ecxt_per_tuple_memory);

	write_rows(fold);
	MemoryContextSwitchTo(caller);
	expression_end(fold->evaluator);
	if (fold->checks != NULL)
		FreeExecutorState(fold->checks_state);
}

static void
close_table(Applier *applier)
{
	table_close(((Fold *) applier)->table, NoLock);
}

static const void *
classify(const Applier *applier, const char *type, size_t length, bool listed)
{
	const Program *program = ((const Fold *) applier)->program;
	const RuleList *rules = NULL;
	ListCell *cell;

	foreach(cell, program->rule_lists)
	{
		const RuleList *list = lfirst(cell);

		if (list->length == length && memcmp(list->type, type, length) == 0)
			return listed ? list : NULL;
	}
	if (program->document != NULL)
		rules = document_snapshot_rules(program, type, length);
	return rules == NULL && listed ? program->other_types : rules;
}

/* We looked for the key and found nothing, so someone else has inserted it since. */
static bool
is_race(const Applier *applier, const ErrorData *error)
{
	return error->sqlerrcode == ERRCODE_UNIQUE_VIOLATION && error->constraint_name != NULL &&
		   names_contain(((const Fold *) applier)->program->target.key_names,
						 error->constraint_name);
}

Applier *
fold_open(Projection *projection)
{
	Fold *fold = palloc0(sizeof(Fold));
	const char *target = linitial(projection->tables);
	const Program *program;

	fold->table = target_open(target, ACL_SELECT | ACL_INSERT | ACL_UPDATE, RowExclusiveLock);
	fold->program = program = program_get(projection, fold->table);
	fold->base =
		(Applier){.begin = begin,
				  .apply = apply,
				  .finish = finish,
				  .close = close_table,
				  .classify = classify,
				  .is_race = is_race,
				  .filter.fields = program->environment.fields,
				  .first_chunk = program->per_event != NULL ? 1 : FIRST_CHUNK_EVENTS,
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
	begin_run((Fold *) applier, true);
}

/* Applies one event in a detached run.  The FoldChanges last until the next call. */
List *
fold_preview(Applier *applier, Event *event)
{
	Fold *fold = (Fold *) applier;
	ErrorContextCallback callback = {error_context_stack, report_rule, fold};
	MemoryContext caller = MemoryContextSwitchTo(fold->evaluator->context->ecxt_per_tuple_memory);
	Match match;

	MemoryContextReset(fold->match_context);
	fold->previewing = true;
	fold->changes = NIL;
	error_context_stack = &callback;
	match_event(fold, event, &match);
	apply_event(fold, event, &match);
	error_context_stack = callback.previous;
	MemoryContextSwitchTo(caller);
	return fold->changes;
}

/* The rows that the event could change, whatever they hold. */
static List *
list_candidates(Fold *fold, Event *event, Row *(*get_row)(RowSet *, const Datum *) )
{
	List *rows = NIL;
	ListCell *cell;

	MemoryContextReset(fold->match_context);
	start_event(fold, event);
	foreach(cell, ((const RuleList *) event->tag)->rules)
	{
		const Rule *rule = lfirst(cell);
		Match match;

		if (is_ruled_out(fold, rule))
			continue;
		match_rows(fold, rule->key, get_row, &match);
		for (int i = 0; i < match.nrows; i++)
			rows = lappend(rows, match.rows[i]);
		if (!depends_on_row(rule))
			break;
	}
	return rows;
}

/* In a detached run, returns the event's Rows, for fold_note_keys() to mark. */
List *
fold_enter_keys(Applier *applier, Event *event)
{
	return list_candidates((Fold *) applier, event, rows_enter);
}

/* Sets last_seq_id in those rows entered so far that this event concerns. */
void
fold_note_keys(Applier *applier, Event *event)
{
	List *rows = list_candidates((Fold *) applier, event, rows_find);
	ListCell *cell;

	foreach(cell, rows)
	{
		Row *row = lfirst(cell);

		row->last_seq_id = Max(row->last_seq_id, event_seq_id(event));
	}
	list_free(rows);
}

/* In a run of a stream-keyed fold, deletes the row that an event of this stream would have. */
bool
fold_delete_stream(Applier *applier, Event *event)
{
	Fold *fold = (Fold *) applier;
	Match match;
	bool found;

	start_event(fold, event);
	match_rows(fold, fold->program->key, rows_enter, &match);
	storage_load(fold->rows);
	found = match.only_row->present;
	rows_delete(fold->rows, match.only_row);
	storage_write(fold->rows);
	return found;
}
