/*
 * step.c
 *		One event's way through a fold's rules.
 *
 * The result must not depend on when rows are written, so every check that the
 * table would make is made after each event.  A rule works on a copy of the
 * row, which an error therefore leaves as it was.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/datum.h"
#include "utils/memutils.h"

#include "applier/blame.h"
#include "fold/step.h"
#include "fold/storage.h"

static bool
holds(Fold *fold, const Expression *condition)
{
	bool isnull;
	Datum value = expression_evaluate(fold->evaluator, condition, &isnull);

	return !isnull && DatumGetBool(value);
}

static inline bool
where_reads_row(const Rule *rule)
{
	return rule->where != NULL && rule->where->columns != NULL;
}

/* Is the rule ruled out by a condition on the event alone?  Its key may then be meaningless. */
static inline bool
is_ruled_out(Fold *fold, const Rule *rule)
{
	fold->rule = rule;
	return rule->where != NULL && !where_reads_row(rule) && !holds(fold, rule->where);
}

COMPAT_NORETURN static void
report_null_key(const Fold *fold, int column)
{
	ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			errmsg("the event's key for column \"%s\" is null",
				   fold->program->environment.columns[column].name));
}

/* Enters a row for each distinct element of the key's array. */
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

/* Evaluates a key for the current event, and gets its rows. */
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

/* The arguments of match_rows(), for a key that may fail. */
typedef struct Guess
{
	Fold *fold;
	const Key *key;
	Row *(*get_row)(RowSet *, const Datum *);
	Match *match;
} Guess;

static void
try_key(void *arg)
{
	Guess *guess = arg;

	match_rows(guess->fold, guess->key, guess->get_row, guess->match);
}

/* Gets the rows that a rule concerns for the current event. */
static inline void
match_rule(Fold *fold, const Rule *rule, Row *(*get_row)(RowSet *, const Datum *), Match *match)
{
	if (likely(!rule->guesses_key))
		match_rows(fold, rule->key, get_row, match);
	else if (!blame_attempt(try_key, &(Guess){fold, rule->key, get_row, match}))
		match->nrows = 0;
}

/* Makes the event the current one, and frees what the rules have allocated for the one before. */
static void
start_event(Fold *fold, const Event *event)
{
	CHECK_FOR_INTERRUPTS();
	ResetExprContext(fold->evaluator->context);
	applier_set_current(&fold->base, event, 1);
	fold->evaluator->event = event;
	fold->rows->event_buckets = event->buckets;
}

/* Finds the event's rows without reading them, so that many can be loaded at once. */
void
step_match(Fold *fold, const Event *event, Match *match)
{
	List *rules = ((const RuleList *) event->tag)->rules;

	start_event(fold, event);
	for (match->rule = 0; match->rule < list_length(rules); match->rule++)
	{
		const Rule *rule = list_nth(rules, match->rule);

		if (!is_ruled_out(fold, rule))
		{
			match_rule(fold, rule, rows_enter, match);
			return;
		}
	}
}

/* Gives the evaluator its working copy: the row as it stands, or a new one. */
void
step_check_out(Fold *fold, Row *row)
{
	const Environment *environment = &fold->program->environment;
	Evaluator *evaluator = fold->evaluator;

	memcpy(evaluator->values, row->values, environment->ncolumns * sizeof(Datum));
	memcpy(evaluator->nulls, row->nulls, environment->ncolumns * sizeof(bool));
	for (int i = 0; !row->present && i < environment->ncolumns; i++)
	{
		if (environment->columns[i].initial != NULL && !environment->columns[i].is_key)
			expression_assign(evaluator, i, environment->columns[i].initial);
	}
	if (fold->program->format->start != NULL && !(row->present && row->started))
		fold->program->format->start(fold->program, evaluator, !row->present);
}

/*
 * Checks the working copy's NOT NULL and CHECK constraints, with the server's code and so with
 * its messages.
 */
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

/* After a rule: generated columns, domains, and the checks that a write would make. */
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

	if (fold->defers_checks)
		return;
	if (check)
		run_constraints(fold);
	for (int i = 0; i < list_length(program->target.index_expressions); i++)
		(void) holds(fold, list_nth(program->target.index_expressions, i));
}

/* Tells whoever follows the fold what a rule has made of a row. */
static void
note_change(Fold *fold, Row *row, bool was_present, bool written)
{
	Datum json = 0;
	bool isnull;

	if (written)
	{
		step_check_out(fold, row);
		if (fold->program->packs)
			fold->program->format->pack(fold->program, fold->evaluator);
		json = expression_evaluate(fold->evaluator, fold->program->row_as_json, &isnull);
	}
	fold->on_change(fold->on_change_arg,
					written ? (was_present ? "updated" : "inserted")
							: (was_present ? "deleted" : "ignored"),
					json);
}

/* Checks the evaluator's working copy, and makes it the row. */
static void
check_in(Fold *fold, Row *row)
{
	complete_row(fold, !row->present);
	if (fold->storage != NULL && fold->storage->check != NULL)
		fold->storage->check(fold->rows, row, fold->evaluator->values, fold->evaluator->nulls);
	if (fold->program->skips_writes &&
		rows_would_change(fold->rows, row, fold->program->target.unique_columns,
						  fold->evaluator->values, fold->evaluator->nulls))
		fold->must_write = true;
	rows_store(fold->rows, row, fold->evaluator->values, fold->evaluator->nulls);
	row->dirty = row->started = true;
}

static void
delete_row(Fold *fold, Row *row)
{
	if (!fold->program->soft_deletes)
	{
		if (fold->storage != NULL && fold->storage->check != NULL)
			fold->storage->check(fold->rows, row, NULL, NULL);
		rows_delete(fold->rows, row);
		return;
	}
	step_check_out(fold, row);
	fold->program->format->mark_deleted(fold->program, fold->evaluator);
	check_in(fold, row);
}

/* Applies a rule to one row.  False if the rule does not hold for that row. */
static bool
apply_rule(Fold *fold, const Rule *rule, Row *row, bool archives)
{
	const Program *program = fold->program;
	Evaluator *evaluator = fold->evaluator;
	const RowFormat *format = program->format;
	bool was_present = row->present;
	bool writes = !rule->deletes && (was_present || rule->inserts);

	/* A retried event is older than the document's version, and yet not in it. */
	if (format->has_event != NULL && was_present && !fold->base.retrying &&
		format->has_event(program, row->values, row->nulls, evaluator->event))
		return true;

	if (unlikely(fold->skips_archived) && evaluator->event->archived && !was_present)
		return true;

	if (rule->only_inserts && was_present)
		return false;
	if (writes || where_reads_row(rule))
		step_check_out(fold, row);
	if (where_reads_row(rule))
	{
		if (format->read != NULL)
			format->read(program, evaluator, rule->where);
		if (!holds(fold, rule->where))
			return false;
	}

	/* An empty rule leaves a table's row unwritten.  A document still gets a new revision. */
	if (writes && was_present && rule->set == NIL && format->assign == NULL)
		return true;

	if (writes && format->assign != NULL)
		writes = format->assign(program, evaluator, rule, !was_present);
	else if (writes)
		expression_assign_all(evaluator, rule->set);
	if (writes)
		check_in(fold, row);
	else if (was_present)
		delete_row(fold, row);
	fold->must_write |= row->present != was_present;

	if (unlikely(fold->on_change != NULL))
		note_change(fold, row, was_present, writes);
	if (unlikely(archives) && (was_present || writes))
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(fold->rows));
		int64 seq_id = event_seq_id(evaluator->event);

		fold->archived = lappend(fold->archived, event_range(seq_id, seq_id));
		MemoryContextSwitchTo(caller);
	}
	return true;
}

/*
 * Each row takes the first rule whose condition holds for it.  A rule with
 * another key is tried only if none before it has applied.
 */
void
step_apply(Fold *fold, const Event *event, Match *match)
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
			match_rule(fold, rule, rows_enter, match);
			storage_load(fold->rows);
		}
		key = rule->key;

		for (int r = 0; r < match->nrows; r++)
		{
			/* One event can have thousands of rows. */
			if (r > 0)
				start_event(fold, event);
			if (!apply_rule(fold, rule, match->rows[r], ((const RuleList *) event->tag)->archives))
				match->rows[waiting++] = match->rows[r];
		}
		applied |= waiting < match->nrows || !rule_depends_on_row(rule);
		match->nrows = waiting;
	}
}

/* Calls a function with the key of each row that the event could change, whatever the rows hold. */
void
step_list_candidates(Fold *fold, const Event *event, Row *(*get_row)(RowSet *, const Datum *) )
{
	MemoryContextReset(fold->match_context);
	start_event(fold, event);
	foreach_ptr(Rule, rule, ((const RuleList *) event->tag)->rules)
	{
		Match match;

		if (is_ruled_out(fold, rule))
			continue;
		match_rule(fold, rule, get_row, &match);
		if (!rule_depends_on_row(rule))
			break;
	}
}

/* The row that the projection's own key gives, which must not fan out. */
Row *
step_enter_default_row(Fold *fold, const Event *event)
{
	Match match = {0};

	start_event(fold, event);
	match_rows(fold, fold->program->key, rows_enter, &match);
	return match.only_row;
}
