/*
 * steps.c
 *		The statements that take events into a query projection's tables.
 *
 * They hand rows on in memory, in sets that have the state table's columns and a place:
 *
 *   events -> "inputs" -> state table, and the new ones to "fresh" -> "delta"
 *   events -> "delta"     the state of each group in these events alone
 *   "delta" and the stored states of its groups -> "loaded"
 *   "loaded" -> "merged"  one row for each group, which goes to the state table
 *                         (by way of "combined", if running states have to follow)
 *   "merged" -> "results" the final values, from which the target's rows are computed
 */
#include "postgres.h"

#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "query/layout.h"
#include "query/steps.h"

#define EQUALS " OPERATOR(pg_catalog.=) "
#define NO_PLACE "NULL::pg_catalog.tid"

/* Only rows with a place have their seal checked, so it is never NULL, whatever "s" turns out to be. */
#define PLACE "COALESCE(s.ctid, '(0,0)'::pg_catalog.tid) AS place"

static char *
list_slots(const Model *model, int roles, const char *prefix)
{
	return layout_list(model_list_slots(model, roles), prefix);
}

static char *
null_for(Draft *draft, const Slot *slot)
{
	return statement_embed(draft, makeNullConst(slot->var->vartype, -1, slot->var->varcollid));
}

/* A select list with a value for each slot, under its name, and a place.  An unset value is NULL. */
static char *
select_slots(Draft *draft, const Model *model, const char **values, const char *place)
{
	List *items = NIL;

	foreach_ptr(Slot, slot, model->slots)
	{
		const char *value = values[foreach_current_index(slot)];

		items = lappend(
			items, psprintf("%s AS %s", value != NULL ? value : null_for(draft, slot), slot->name));
	}
	return psprintf("%s, %s AS place", layout_join(items), place);
}

/* Values for select_slots(): part 0, and the keys, from the events or from a set of rows. */
static const char **
start_values(Draft *draft, const Model *model, bool from_events)
{
	const char **values = palloc0(list_length(model->slots) * sizeof(char *));

	values[0] = "0";
	foreach_ptr(Slot, key, model_list_slots(model, SLOT_KEY))
		values[key->var->varattno - 1] =
			from_events ? statement_embed(draft, key->source) : key->name;
	return values;
}

static char *
group_by_keys(const Model *model)
{
	return model->nkeys > 0 ? psprintf("GROUP BY %s", list_slots(model, SLOT_KEY, "")) : "";
}

/* A condition that two lists of values are the same, NULLs too.  An index on the hash of the first serves it. */
static char *
match(const char *stored, const char *wanted)
{
	return psprintf("%s" EQUALS "%s AND pg_catalog.record_eq(ROW(%s), ROW(%s))",
					layout_hash(stored), layout_hash(wanted), stored, wanted);
}

/* A condition that row "s" of the state table is in this part, and of the group of row "d". */
static char *
match_group(const Model *model, int part)
{
	return match(
		list_slots(model, SLOT_PART | SLOT_KEY, "s."),
		psprintf("%d%s%s", part, model->nkeys > 0 ? ", " : "", list_slots(model, SLOT_KEY, "d.")));
}

/* The model's condition on the target's key, as one on the slots of row "d". */
char *
steps_write_only(const Model *model)
{
	List *keys = NIL;

	if (model->only == NULL)
		return "true";
	foreach_ptr(Output, output, model->outputs)
	{
		if (output->key != NULL)
			keys = lappend(
				keys, psprintf("d.%s AS %s", output->key->name, quote_identifier(output->name)));
	}
	return psprintf("(SELECT %s FROM (SELECT %s) k)", model->only, layout_join(keys));
}

/* A copy of a call that gives the measure's state instead of its value.  The order does not matter to it. */
static Aggref *
giving_state(const Measure *measure, const Aggref *call)
{
	Aggref *copy = copyObjectImpl(call);

	copy->aggtype = measure->state->var->vartype;
	copy->aggcollid = measure->state->var->varcollid;
	if (copy->aggorder != NIL)
		copy->args = list_truncate(copy->args, list_length(copy->aggargtypes));
	copy->aggdistinct = copy->aggorder = NIL;
	return copy;
}

/* A call that gives the measure's state over no rows.  Not every aggregate can combine a NULL. */
static Aggref *
giving_empty_state(const Measure *measure)
{
	Aggref *call = giving_state(measure, measure->call);

	foreach_ptr(TargetEntry, argument, call->args)
	{
		const Node *value = (Node *) argument->expr;

		argument->expr = (Expr *) makeNullConst(exprType(value), -1, exprCollation(value));
	}
	call->aggfilter = (Expr *) makeBoolConst(false, false);
	return call;
}

/* A call that takes the measure's states instead of its arguments. */
static Aggref *
taking_states(const Measure *measure)
{
	Aggref *call = copyObjectImpl(measure->call);
	Expr *state = (Expr *) measure->state->var;

	/* A deserialization function need not expect a toasted value, and appending nothing expands one. */
	if (measure->state->signature != NULL)
		state = (Expr *) makeFuncExpr(
			F_BYTEACAT, BYTEAOID,
			list_make2(state, makeConst(BYTEAOID, -1, InvalidOid, -1, CStringGetTextDatum(""),
										false, false)),
			InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
	call->args = list_make1(makeTargetEntry(state, 1, NULL, false));
	call->aggdistinct = call->aggorder = NIL;
	call->aggfilter = NULL;
	call->aggstar = call->aggvariadic = false;
	return call;
}

/* For DISTINCT ON: selects the first row of each group. */
static char *
select_first(Draft *draft, const Model *model, bool from_events, const char *place)
{
	const char **values = start_values(draft, model, from_events);
	const char *keys = list_slots(model, SLOT_KEY, "");

	foreach_ptr(Slot, slot, model_list_slots(model, SLOT_STATE))
		values[slot->var->varattno - 1] =
			from_events ? statement_embed(draft, slot->source) : slot->name;
	return psprintf("SELECT DISTINCT ON (%s) %s %s ORDER BY %s, %s", keys,
					select_slots(draft, model, values, place), from_events ? "" : "FROM loaded",
					keys, layout_join(model->order));
}

/*
 * Gives each group's states: from the events, or else from the new inputs of one measure.
 * HAVING leaves out a total over nothing, and keeps the planner from turning max() into a scan.
 */
static void
aggregate(Draft *draft, const Model *model, const Measure *of_inputs)
{
	const char **values = start_values(draft, model, of_inputs == NULL);

	if (of_inputs == NULL)
		values[model->first_number->var->varattno - 1] =
			psprintf("pg_catalog.min(%s)", statement_embed(draft, model->number));
	if (of_inputs == NULL && model->last_number != NULL)
		values[model->last_number->var->varattno - 1] =
			psprintf("pg_catalog.max(%s)", statement_embed(draft, model->number));
	foreach_ptr(Measure, measure, model->measures)
	{
		if (measure->state == NULL)
			continue;
		values[measure->state->var->varattno - 1] = statement_embed(
			draft, measure == of_inputs ? giving_state(measure, measure->over_inputs)
				   : of_inputs == NULL && measure->part == 0 ? giving_state(measure, measure->call)
															 : giving_empty_state(measure));
	}
	draft->split = AGGSPLIT_INITIAL_SERIAL;
	draft->sql = psprintf("SELECT %s %s %s HAVING pg_catalog.count(*) OPERATOR(pg_catalog.>) 0",
						  select_slots(draft, model, values, NO_PLACE),
						  of_inputs != NULL ? "FROM fresh" : "", group_by_keys(model));
}

/* Events to "delta". */
void
steps_scan_groups(Draft *draft, const Model *model, const Measure *measure)
{
	if (model->order != NIL)
		draft->sql = select_first(draft, model, true, NO_PLACE);
	else
		aggregate(draft, model, NULL);
}

/* Events to "inputs".  FILTER is applied in the select list, so that it meets only rows that pass WHERE. */
void
steps_scan_inputs(Draft *draft, const Model *model, const Measure *measure)
{
	const char **values = start_values(draft, model, true);
	const char *filter = measure->call->aggfilter != NULL
							 ? statement_embed(draft, measure->call->aggfilter)
							 : "true";
	List *grouped = model_list_slots(model, SLOT_PART | SLOT_KEY);
	List *arguments = NIL;

	foreach_ptr(TargetEntry, argument, measure->call->args)
	{
		if (measure->is_strict && !argument->resjunk)
			arguments = lappend(arguments, statement_embed(draft, argument->expr));
	}
	if (arguments != NIL)
		filter = psprintf("CASE WHEN %s THEN pg_catalog.num_nulls(%s)" EQUALS "0 END", filter,
						  layout_join(arguments));
	if (measure->running != NULL)
		values[model->input_number->var->varattno - 1] = statement_embed(draft, model->number);
	values[0] = psprintf("CASE WHEN %s THEN %d END", filter, measure->part);
	foreach_ptr(Slot, slot, model_list_slots(model, SLOT_INPUT))
	{
		if (slot->measure != measure)
			continue;
		values[slot->var->varattno - 1] =
			slot->source != NULL
				? psprintf("CASE WHEN %s THEN %s END", filter, statement_embed(draft, slot->source))
				: "pg_catalog.row_number() OVER ()";
		grouped = lappend(grouped, slot);
	}
	draft->sql = psprintf(
		"SELECT %s %s", select_slots(draft, model, values, NO_PLACE),
		measure->call->aggdistinct != NIL ? psprintf("GROUP BY %s", layout_list(grouped, "")) : "");
}

/* A query for the rows of a set in this part, and for the stored ones of their groups. */
static char *
select_with_stored(const Model *model, const char *set, int part)
{
	char *rows = psprintf("%s d WHERE part" EQUALS "%d AND %s", set, part, steps_write_only(model));

	return psprintf("SELECT stored.* FROM (SELECT DISTINCT %s FROM %s) d,"
					" LATERAL (SELECT s.*, " PLACE " FROM %s s WHERE %s OFFSET 0) stored"
					" UNION ALL SELECT * FROM %s",
					list_slots(model, SLOT_PART | SLOT_KEY, ""), rows, model->state_table,
					match_group(model, part), rows);
}

/* "inputs" to the state table, which is left with only the first few of each group. */
static void
store_first_inputs(Draft *draft, const Model *model, const Measure *measure)
{
	const Aggref *call = measure->over_inputs;
	List *order = NIL;

	foreach_ptr(SortGroupClause, clause, call->aggorder)
		order = lappend(
			order,
			model_write_order(statement_embed(draft, get_sortgroupclause_expr(clause, call->args)),
							  clause));
	draft->sql = psprintf(
		"WITH ranked AS (SELECT *, pg_catalog.row_number() OVER (PARTITION BY %s ORDER BY %s)"
		"  OPERATOR(pg_catalog.<=) %d AS is_kept FROM (%s) candidates),"
		" displaced AS (DELETE FROM %s s USING ranked d"
		"  WHERE NOT d.is_kept AND d.place IS NOT NULL AND s.ctid" EQUALS "d.place)"
		" INSERT INTO %s SELECT %s FROM ranked WHERE is_kept AND place IS NULL",
		list_slots(model, SLOT_PART | SLOT_KEY, ""), layout_join(order), measure->kept,
		select_with_stored(model, "inputs", measure->part), model->state_table, model->state_table,
		list_slots(model, ALL_SLOTS, ""));
}

/* "inputs" to the state table and, if they go into a state, the new ones to "fresh". */
void
steps_store_inputs(Draft *draft, const Model *model, const Measure *measure)
{
	List *distinct = layout_distinct_slots(model);
	const char *is_new = "";

	if (measure->kept != ALL_INPUTS)
	{
		store_first_inputs(draft, model, measure);
		return;
	}
	if (measure->call->aggdistinct != NIL)
		is_new = psprintf(
			"AND NOT EXISTS (SELECT FROM %s s WHERE %s AND %s AND %s OFFSET 0)", model->state_table,
			match_group(model, measure->part),
			model->input_number != NULL ? psprintf("s.%s IS NULL", model->input_number->name)
										: "true",
			distinct != NIL ? match(layout_list(distinct, "s."), layout_list(distinct, "d."))
							: "true");
	draft->sql =
		psprintf("INSERT INTO %s SELECT %s FROM inputs d WHERE part IS NOT NULL AND %s %s %s",
				 model->state_table, list_slots(model, ALL_SLOTS, ""), steps_write_only(model),
				 is_new, measure->state != NULL ? "RETURNING *, " NO_PLACE : "");
}

/* "fresh" to "delta". */
void
steps_aggregate_inputs(Draft *draft, const Model *model, const Measure *measure)
{
	aggregate(draft, model, measure);
}

/* "delta", and the stored rows of its groups, to "loaded". */
void
steps_load(Draft *draft, const Model *model, const Measure *measure)
{
	draft->sql = select_with_stored(model, "delta", 0);
}

/* The stored rows of all groups to "merged". */
void
steps_load_all(Draft *draft, const Model *model, const Measure *measure)
{
	draft->sql =
		psprintf("SELECT * FROM (SELECT s.*, " PLACE " FROM %s s) d WHERE part" EQUALS "0 AND %s",
				 model->state_table, steps_write_only(model));
}

/*
 * Values for select_slots() that carry a group's running states on.  In place of an input's
 * number they have that of the last event in those states, unless a new one comes before it.
 */
static void
carry_running_states(const Model *model, const char **values)
{
	const char *last = model->last_number->name;
	char *stored = psprintf("pg_catalog.max(CASE WHEN place IS NOT NULL THEN %s END)", last);

	values[model->last_number->var->varattno - 1] = psprintf("pg_catalog.max(%s)", last);
	values[model->input_number->var->varattno - 1] =
		psprintf("CASE WHEN %s OPERATOR(pg_catalog.<)"
				 " pg_catalog.min(CASE WHEN place IS NULL THEN %s END) THEN %s END",
				 stored, model->first_number->name, stored);
	foreach_ptr(Measure, measure, model->measures)
	{
		if (measure->running != NULL)
			values[measure->running->var->varattno - 1] = psprintf(
				"(SELECT s.%s FROM %s s WHERE s.ctid" EQUALS "pg_catalog.max(loaded.place))",
				measure->running->name, model->state_table);
	}
}

/* "loaded" to "merged". */
void
steps_combine(Draft *draft, const Model *model, const Measure *measure)
{
	const char **values;

	if (model->order != NIL)
	{
		draft->sql = select_first(draft, model, false,
								  psprintf("pg_catalog.max(place) OVER (PARTITION BY %s)",
										   list_slots(model, SLOT_KEY, "")));
		return;
	}
	values = start_values(draft, model, false);
	values[model->first_number->var->varattno - 1] =
		psprintf("pg_catalog.min(%s)", model->first_number->name);
	foreach_ptr(Measure, each, model->measures)
	{
		if (each->state != NULL)
			values[each->state->var->varattno - 1] =
				statement_embed(draft, giving_state(each, taking_states(each)));
	}
	if (model->last_number != NULL)
		carry_running_states(model, values);
	draft->split = AGGSPLIT_INITIAL_SERIAL | AGGSPLIT_FINAL_DESERIAL;
	draft->sql =
		psprintf("SELECT %s FROM loaded %s",
				 select_slots(draft, model, values, "pg_catalog.max(place)"), group_by_keys(model));
}

/* Takes the inputs of the one group in "fresh", after the number that it has, and gives this slot. */
static void
run_on(Draft *draft, const Model *model, const Measure *measure, const Slot *result)
{
	const char **values = palloc0(list_length(model->slots) * sizeof(char *));
	const char *number = model->input_number->name;
	Aggref *call = copyObjectImpl(measure->over_inputs);

	if (result == measure->running)
	{
		call->aggtype = result->var->vartype;
		call->aggcollid = result->var->varcollid;
		draft->split = AGGSPLIT_INITIAL_SERIAL;
	}
	values[result->var->varattno - 1] = statement_embed(draft, call);
	draft->sql =
		psprintf("SELECT %s FROM (SELECT s.* FROM fresh d, LATERAL (SELECT * FROM %s s"
				 " WHERE %s AND s.%s OPERATOR(pg_catalog.>) COALESCE(d.%s, 0) OFFSET 0) s) s",
				 select_slots(draft, model, values, NO_PLACE), model->state_table,
				 match_group(model, measure->part), number, number);
}

void
steps_run_state(Draft *draft, const Model *model, const Measure *measure)
{
	run_on(draft, model, measure, measure->running);
}

void
steps_run_value(Draft *draft, const Model *model, const Measure *measure)
{
	run_on(draft, model, measure, measure->value);
}

/* "merged" to the state table.  Equal keys can be spelt differently, and DISTINCT ON shows its row's. */
void
steps_store_groups(Draft *draft, const Model *model, const Measure *measure)
{
	int changing = SLOT_STATE | SLOT_SEAL | (model->order != NIL ? SLOT_KEY : 0);

	draft->sql = psprintf("WITH changed AS (UPDATE %s s SET (%s) = ROW(%s) FROM merged d"
						  " WHERE d.place IS NOT NULL AND s.ctid" EQUALS "d.place)"
						  " INSERT INTO %s SELECT %s FROM merged WHERE place IS NULL",
						  model->state_table, list_slots(model, changing, ""),
						  list_slots(model, changing, "d."), model->state_table,
						  list_slots(model, ALL_SLOTS, ""));
}

/* The columns of "results".  The keys have their slots' names. */
TupleDesc
steps_describe_results(const Model *model)
{
	TupleDesc desc = CreateTemplateTupleDesc(list_length(model->results));

	foreach_ptr(Node, result, model->results)
	{
		AttrNumber number = (AttrNumber) (foreach_current_index(result) + 1);

		TupleDescInitEntry(desc, number,
						   number <= model->nkeys ? ((Slot *) list_nth(model->slots, number))->name
												  : psprintf("result%d", number),
						   getBaseType(exprType(result)), -1, 0);
		TupleDescInitEntryCollation(desc, number, exprCollation(result));
	}
	return desc;
}

/* "merged" to "results".  A measure without a state is NULL there. */
void
steps_finalize(Draft *draft, const Model *model, const Measure *measure)
{
	List *items = NIL;

	foreach_ptr(Slot, slot, model_list_slots(model, SLOT_KEY | SLOT_STATE))
	{
		if (slot->source != NULL)
			items = lappend(items, unconstify(char *, slot->name));
	}
	foreach_ptr(Measure, each, model->measures)
	{
		const Aggref *call = each->call;

		if (each->state != NULL)
			draft->split = AGGSPLIT_FINAL_DESERIAL;
		items = lappend(
			items, each->state != NULL
					   ? statement_embed(draft, taking_states(each))
					   : statement_embed(draft, makeNullConst(call->aggtype, -1, call->aggcollid)));
	}

	/* A total has its row even if there is no state yet. */
	draft->sql = psprintf("SELECT %s %s %s", items != NIL ? layout_join(items) : "",
						  model->nkeys > 0 || draft->split != AGGSPLIT_SIMPLE ? "FROM merged" : "",
						  draft->split != AGGSPLIT_SIMPLE ? group_by_keys(model) : "");
}

/* The value, for the group of row "d", of a measure whose states are not combined. */
static char *
select_value(Draft *draft, const Model *model, const Measure *measure)
{
	char *computed =
		psprintf("(SELECT %s FROM %s s WHERE %s)", statement_embed(draft, measure->over_inputs),
				 model->state_table, match_group(model, measure->part));
	char *stored;

	if (measure->value == NULL)
		return computed;
	stored = psprintf("(SELECT s.%s FROM %s s WHERE %s)", measure->value->name, model->state_table,
					  match_group(model, 0));

	/* A total has its row even if there is no state yet. */
	return model->nkeys > 0
			   ? stored
			   : psprintf("(CASE WHEN EXISTS %s THEN %s ELSE %s END)", stored, stored, computed);
}

/* A FROM item for "results", with the measures that are computed from their inputs filled in. */
static char *
complete_results(Draft *draft, const Model *model)
{
	TupleDesc desc = steps_describe_results(model);
	List *items = NIL;
	bool is_complete = true;

	for (int i = 0; i < desc->natts; i++)
	{
		const Measure *measure = model->measures != NIL && i >= model->nkeys
									 ? list_nth(model->measures, i - model->nkeys)
									 : NULL;

		if (measure == NULL || measure->state != NULL)
		{
			items = lappend(items, psprintf("d.%s", NameStr(TupleDescAttr(desc, i)->attname)));
			continue;
		}
		is_complete = false;
		items = lappend(items, psprintf("%s::%s", select_value(draft, model, measure),
										format_type_extended(TupleDescAttr(desc, i)->atttypid, -1,
															 FORMAT_TYPE_TYPEMOD_GIVEN |
																 FORMAT_TYPE_FORCE_QUALIFY)));
	}
	return is_complete
			   ? "results"
			   : psprintf("(SELECT %s FROM results d OFFSET 0) results", layout_join(items));
}

/* Deletes the target's rows that HAVING no longer takes, or the row of a total. */
void
steps_delete_rows(Draft *draft, const Model *model, const Measure *measure)
{
	List *names = model_list_key_columns(model);
	List *keys = NIL;

	foreach_ptr(Output, output, model->outputs)
	{
		if (output->key != NULL)
			keys = lappend(keys, statement_embed(draft, output->value));
	}
	draft->sql = psprintf("DELETE FROM %s t", model->target);
	if (keys != NIL)
		draft->sql =
			psprintf("%s USING (SELECT %s FROM %s WHERE %s IS NOT TRUE OFFSET 0) d (%s) WHERE %s",
					 draft->sql, layout_join(keys), complete_results(draft, model),
					 statement_embed(draft, model->having), layout_list_names(names, ""),
					 match(layout_list_names(names, "t."), layout_list_names(names, "d.")));
}

/* "results" to the target.  A row that has not changed is not written. */
void
steps_write_rows(Draft *draft, const Model *model, const Measure *measure)
{
	List *values = NIL;
	List *others = NIL;
	const char *computed;

	foreach_ptr(Output, output, model->outputs)
	{
		values = lappend(values, statement_embed(draft, output->value));
		if (output->key == NULL || model->order != NIL)
			others = lappend(others, unconstify(char *, output->name));
	}
	draft->sql = psprintf("INSERT INTO %s AS t SELECT %s FROM %s WHERE %s", model->target,
						  layout_join(values), complete_results(draft, model),
						  model->having != NULL ? statement_embed(draft, model->having) : "true");
	if (model->nkeys == 0)
		return;
	computed = layout_list_names(others, "excluded.");
	draft->sql = psprintf(
		"%s ON CONFLICT (%s) DO %s", draft->sql,
		layout_list_names(model_list_key_columns(model), ""),
		others == NIL
			? "NOTHING"
			: psprintf(
				  "UPDATE SET (%s) = ROW(%s) WHERE pg_catalog.record_image_ne(ROW(%s), ROW(%s))",
				  layout_list_names(others, ""), computed, layout_list_names(others, "t."),
				  computed));
}
