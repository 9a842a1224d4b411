/*
 * model.c
 *		A query, taken apart into its keys, what is stored for each group, and its results.
 *
 * An aggregate that the server could compute in parallel has a state, into which that of
 * later events is combined.  With DISTINCT its inputs are stored too, to tell which are new.
 * Any other aggregate, and any with ORDER BY, is computed from its stored inputs, so it does
 * not matter in which order events are applied.  If it takes them in the order of the events,
 * it keeps a running state, and needs the earlier ones only when an event comes out of turn.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/transam.h"
#include "catalog/heap.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_proc.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_agg.h"
#include "parser/parse_clause.h"
#include "parser/parse_coerce.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

#include "base/changes.h"
#include "base/memo.h"
#include "base/names.h"
#include "query/model.h"
#include "store/map.h"

typedef struct CachedModel
{
	uint64 changes;
	Model *model; /* in a memory context of its own */
} CachedModel;

/* A slot has the base type, since a domain might refuse the NULL that it holds in other parts. */
static Slot *
add_slot(Model *model, SlotRole role, const char *prefix, Oid type, Oid collation)
{
	Slot *slot = palloc0(sizeof(Slot));

	if (get_typtype(type) == TYPTYPE_PSEUDO)
		analysis_refuse(psprintf("a value of type %s", format_type_be(type)),
						"No table can store it.", "Use its fields, or cast it to a named type.");
	if (list_length(model->slots) >= MaxHeapAttributeNumber - 1)
		ereport(ERROR, errcode(ERRCODE_TOO_MANY_COLUMNS),
				errmsg("the query has too many keys and aggregates"));
	model->slots = lappend(model->slots, slot);
	slot->role = role;
	slot->name = role == SLOT_PART || role == SLOT_SEAL
					 ? prefix
					 : psprintf("%s%d", prefix, list_length(model_list_slots(model, role)));
	slot->var = makeVar(1, (AttrNumber) list_length(model->slots), getBaseType(type), -1,
						!type_is_collatable(type) ? InvalidOid
						: OidIsValid(collation)	  ? collation
												  : get_typcollation(type),
						0);
	return slot;
}

static Slot *
add_slot_for(Model *model, SlotRole role, const char *prefix, Expr *source)
{
	Slot *slot =
		add_slot(model, role, prefix, exprType((Node *) source), exprCollation((Node *) source));

	slot->source = source;
	return slot;
}

/* A column that holds the value of an expression, as of the expression's own type. */
static Expr *
read_as(AttrNumber column, const Node *original)
{
	Oid type = exprType(original);
	Oid collation = exprCollation(original);

	return (Expr *) makeRelabelType(
		(Expr *) makeVar(1, column, getBaseType(type), -1, collation, 0), type,
		exprTypmod(original), collation, COERCE_IMPLICIT_CAST);
}

/* Stored rows are found by a hash of such values, and the target's by their order. */
static void
check_comparable(const Expr *value, Oid equality)
{
	Oid type = exprType((const Node *) value);
	const TypeCacheEntry *entry = lookup_type_cache(
		getBaseType(type), TYPECACHE_EQ_OPR | TYPECACHE_LT_OPR | TYPECACHE_HASH_EXTENDED_PROC);

	if (!OidIsValid(entry->hash_extended_proc) || !OidIsValid(entry->lt_opr) ||
		(OidIsValid(equality) && equality != entry->eq_opr))
		analysis_refuse(psprintf("type %s in GROUP BY or DISTINCT", format_type_be(type)),
						"Its values must have a default order and a hash function.",
						"Cast it, for example to text or numeric.");
}

/* The column of the events table that holds the tenant, or NULL. */
static const char *
find_tenant_column(const Store *store)
{
	Relation table;
	AttrNumber column;

	if (store->map == NULL)
		return store->columns.fields[EVENT_TENANT_ID];
	table = table_open(store->events.relid, AccessShareLock);
	column = map_compile(store, table)->columns[EVENT_TENANT_ID];
	table_close(table, NoLock);
	return column > 0 ? get_attname(store->events.relid, column, false) : NULL;
}

/* Adds the keys, each of which has to be a column of the target. */
static void
add_keys(Model *model, List *clauses)
{
	const Analysis *analysis = model->analysis;

	foreach_ptr(SortGroupClause, clause, clauses)
	{
		const TargetEntry *entry = get_sortgroupclause_tle(clause, analysis->query->targetList);
		Slot *slot;

		if (list_member(model->results, entry->expr))
			continue;
		if (entry->resjunk)
			analysis_refuse("a key that is not in its select list",
							"The target's rows could not be told apart.",
							"Select each expression of GROUP BY or DISTINCT ON as it stands.");
		slot = add_slot_for(model, SLOT_KEY, "key", entry->expr);
		check_comparable(entry->expr, clause->eqop);
		model->results = lappend(model->results, entry->expr);

		/* A tenant's rebuild clears both tables by this name. */
		if (model->tenant_column != NULL && strcmp(entry->resname, "tenant_id") == 0 &&
			entry->resorigtbl == analysis->relid &&
			entry->resorigcol == get_attnum(analysis->relid, model->tenant_column))
		{
			slot->name = entry->resname;
			model->tenant_keyed = true;
		}
	}
	model->nkeys = list_length(model->results);
}

/* Gives an aggregate's argument slots, and returns the expression that reads it back. */
static Expr *
store_input(Model *model, Measure *measure, Expr *argument)
{
	Slot *slot;

	if (IsA(argument, Const))
		return argument;
	if (IsA(argument, RowExpr))
	{
		RowExpr *row = copyObjectImpl(argument);
		ListCell *cell;

		foreach(cell, row->args)
			lfirst(cell) = store_input(model, measure, lfirst(cell));
		return (Expr *) row;
	}
	slot = add_slot_for(model, SLOT_INPUT, "input", argument);
	slot->measure = measure;
	if (measure->call->aggdistinct != NIL)
		check_comparable(argument, InvalidOid);
	return read_as(slot->var->varattno, (Node *) argument);
}

/* Appends a value to a sort order, and to its target list. */
static void
sort_also_by(List **order, List **targets, Expr *value, SortByDir direction)
{
	TargetEntry *entry =
		makeTargetEntry(value, (AttrNumber) (list_length(*targets) + 1), NULL, true);
	SortBy by = {.type = T_SortBy, .sortby_dir = direction, .location = -1};

	*targets = lappend(*targets, entry);
	*order = addTargetToSortList(make_parsestate(NULL), entry, *order, *targets, &by);
}

/* Stores a measure's inputs.  Where its own order leaves a choice, that of the events decides. */
static void
store_inputs(Model *model, Measure *measure)
{
	Aggref *call = measure->over_inputs = copyObjectImpl(measure->call);
	Slot *ordinal;

	measure->part = list_length(model->measures);
	call->aggfilter = NULL;
	foreach_ptr(TargetEntry, argument, call->args)
		argument->expr = store_input(model, measure, argument->expr);
	if (call->aggdistinct != NIL || call->aggstar)
		return;
	sort_also_by(&call->aggorder, &call->args,
				 measure->running != NULL ? (Expr *) model->input_number->var
										  : store_input(model, measure, model->number),
				 SORTBY_ASC);
	ordinal = add_slot(model, SLOT_INPUT, "input", INT8OID, InvalidOid);
	ordinal->measure = measure;
	sort_also_by(&call->aggorder, &call->args, (Expr *) ordinal->var, SORTBY_ASC);
}

/* The call's row of pg_aggregate, with the actual type of its state. */
static FormData_pg_aggregate
read_aggregate(Aggref *call)
{
	HeapTuple tuple = SearchSysCache1(AGGFNOID, ObjectIdGetDatum(call->aggfnoid));
	Oid arguments[FUNC_MAX_ARGS];
	int count = get_aggregate_argtypes(call, arguments);
	FormData_pg_aggregate form;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for aggregate %u", call->aggfnoid);
	form = *(Form_pg_aggregate) GETSTRUCT(tuple);
	ReleaseSysCache(tuple);
	form.aggtranstype =
		resolve_aggregate_transtype(call->aggfnoid, form.aggtranstype, arguments, count);
	return form;
}

/* Can its states be stored, and combined in any order? */
static bool
can_combine(const Aggref *call, const FormData_pg_aggregate *form)
{
	const char *name = get_func_name(call->aggfnoid);

	if (!OidIsValid(form->aggcombinefn) ||
		(form->aggtranstype == INTERNALOID
			 ? !OidIsValid(form->aggserialfn) || !OidIsValid(form->aggdeserialfn)
			 : get_typtype(form->aggtranstype) == TYPTYPE_PSEUDO))
		return false;

	/* Only that mark promises that pieces give the same result, but an internal state has no other way. */
	if (form->aggtranstype != INTERNALOID && func_parallel(call->aggfnoid) != PROPARALLEL_SAFE)
		return false;

	/* Of the server's aggregates that can be combined, only these show the order of their inputs. */
	if (strcmp(name, "array_agg") == 0 || strcmp(name, "string_agg") == 0)
		return false;
	return call->aggorder == NIL ||
		   (call->aggfnoid < FirstNormalObjectId && strcmp(name, "any_value") != 0);
}

/* Do the inputs of a later event come after all others, and can the state before them be stored? */
static bool
can_run_on(const Model *model, const Aggref *call, const FormData_pg_aggregate *form)
{
	SortGroupClause *first;
	Node *value;

	if (call->aggdistinct != NIL || get_typtype(form->aggtranstype) == TYPTYPE_PSEUDO ||
		get_typtype(call->aggtype) == TYPTYPE_PSEUDO)
		return false;
	if (call->aggorder == NIL)
		return true;
	first = linitial(call->aggorder);
	value = get_sortgroupclause_expr(first, call->args);
	return analysis_is_column(model->analysis, value, model->number_column) &&
		   first->sortop == lookup_type_cache(exprType(value), TYPECACHE_LT_OPR)->lt_opr;
}

static void
add_running_state(Model *model, Measure *measure, const FormData_pg_aggregate *form)
{
	const Aggref *call = measure->call;

	if (model->last_number == NULL)
	{
		model->last_number = add_slot(model, SLOT_STATE, "state", INT8OID, InvalidOid);
		model->input_number = add_slot(model, SLOT_INPUT, "input", INT8OID, InvalidOid);
	}
	measure->running = add_slot(model, SLOT_STATE, "state", form->aggtranstype, call->inputcollid);
	measure->value = add_slot(model, SLOT_STATE, "state", call->aggtype, call->aggcollid);
	measure->is_strict = func_strict(form->aggtransfn);
}

/* The aggregate and its arguments' types, in words that a dump keeps. */
static char *
describe_call(const Aggref *call)
{
	char *words = format_procedure_qualified(call->aggfnoid);
	ListCell *cell;

	foreach(cell, call->aggargtypes)
		words = psprintf("%s %s", words, format_type_be_qualified(lfirst_oid(cell)));
	return words;
}

static void
add_measure(Model *model, Aggref *call)
{
	Measure *measure = palloc0(sizeof(Measure));
	FormData_pg_aggregate form = read_aggregate(call);
	Oid type = form.aggtranstype;

	if (AGGKIND_IS_ORDERED_SET(call->aggkind))
		analysis_refuse(psprintf("%s() WITHIN GROUP", get_func_name(call->aggfnoid)),
						"It would sort all values of a group again for each event.",
						"Use an approximation such as tdigest_percentile(), or count each value "
						"and compute it in a view of the target.");
	measure->call = call;
	model->measures = lappend(model->measures, measure);
	model->results = lappend(model->results, call);
	if (can_combine(call, &form))
	{
		measure->state = add_slot(model, SLOT_STATE, "state", type == INTERNALOID ? BYTEAOID : type,
								  call->inputcollid);
		measure->state->measure = measure;
		measure->state->signature = type == INTERNALOID ? describe_call(call) : NULL;
	}
	else if (can_run_on(model, call, &form))
		add_running_state(model, measure, &form);
	if (measure->state == NULL || call->aggdistinct != NIL)
		store_inputs(model, measure);
}

/* Notes how many inputs of each measure an expression needs.  (array_agg(...))[n] needs the first n. */
static bool
note_kept_inputs(Node *node, void *arg)
{
	const Model *model = arg;
	int needed = ALL_INPUTS;

	if (node == NULL)
		return false;
	if (IsA(node, SubscriptingRef))
	{
		const SubscriptingRef *part = (SubscriptingRef *) node;
		const Aggref *call = (Aggref *) part->refexpr;
		const Const *last = linitial(part->refupperindexpr);

		if (IsA(call, Aggref) && call->aggfnoid == F_ARRAY_AGG_ANYNONARRAY &&
			call->aggdistinct == NIL && list_length(part->refupperindexpr) == 1 && last != NULL &&
			IsA(last, Const) && !last->constisnull)
		{
			(void) note_kept_inputs((Node *) part->reflowerindexpr, arg);
			needed = Max(DatumGetInt32(last->constvalue), 1);
			node = (Node *) part->refexpr;
		}
	}
	if (!IsA(node, Aggref))
		return expression_tree_walker(node, note_kept_inputs, arg);
	foreach_ptr(Measure, measure, model->measures)
	{
		if (equal(measure->call, node))
			measure->kept = Max(measure->kept, needed);
	}
	return false;
}

/* Rewrites an expression of the select list or of HAVING to read a group's results, and adds its measures. */
static Node *
over_results(Node *node, void *arg)
{
	Model *model = arg;

	if (node == NULL)
		return NULL;
	if (IsA(node, Aggref) && !list_member(model->results, node))
		add_measure(model, (Aggref *) node);
	foreach_ptr(Node, result, model->results)
	{
		if (equal(result, node))
			return (Node *) read_as((AttrNumber) (foreach_current_index(result) + 1), node);
	}
	if (IsA(node, Var))
		analysis_refuse("a column that is neither grouped nor aggregated", NULL,
						"Add it to GROUP BY.");
	if (IsA(node, SubLink))
		analysis_refuse("a subquery outside of FROM, WHERE and the aggregates", NULL,
						"Select the aggregates, and apply the subquery in a view of the target.");
	if (IsA(node, GroupingFunc))
		analysis_refuse("GROUPING()", NULL, "Leave it out.");
	return expression_tree_mutator(node, over_results, arg);
}

/* The slot that holds an expression of a DISTINCT ON query, which is added if need be. */
static const Slot *
keep_value(Model *model, Expr *value)
{
	foreach_ptr(Slot, slot, model->slots)
	{
		if (equal(slot->source, value))
			return slot;
	}
	model->results = lappend(model->results, value);
	return add_slot_for(model, SLOT_STATE, "state", value);
}

/* An item of ORDER BY that sorts a value as the clause does. */
char *
model_write_order(const char *value, const SortGroupClause *clause)
{
	HeapTuple tuple = SearchSysCache1(OPEROID, ObjectIdGetDatum(clause->sortop));
	Form_pg_operator form;
	char *item;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for operator %u", clause->sortop);
	form = (Form_pg_operator) GETSTRUCT(tuple);
	item = psprintf("%s USING OPERATOR(%s.%s) NULLS %s", value,
					quote_identifier(get_namespace_name(form->oprnamespace)),
					NameStr(form->oprname), clause->nulls_first ? "FIRST" : "LAST");
	ReleaseSysCache(tuple);
	return item;
}

/* For DISTINCT ON, a group's state is its first row so far.  Of rows that tie, the latest wins. */
static void
keep_first_row(Model *model)
{
	const Query *query = model->analysis->query;

	foreach_ptr(TargetEntry, entry, query->targetList)
		(void) keep_value(model, entry->expr);
	foreach_ptr(SortGroupClause, clause, query->sortClause)
	{
		const Slot *slot =
			keep_value(model, (Expr *) get_sortgroupclause_expr(clause, query->targetList));

		if (slot->role != SLOT_KEY)
			model->order = lappend(model->order, model_write_order(slot->name, clause));
	}
	model->first_number = keep_value(model, model->number);
	model->order = lappend(model->order, psprintf("%s DESC", model->first_number->name));
}

static void
add_outputs(Model *model)
{
	const Query *query = model->analysis->query;
	List *keys = model_list_slots(model, SLOT_KEY);

	foreach_ptr(TargetEntry, entry, query->targetList)
	{
		Output *output;

		if (entry->resjunk)
			continue;
		output = palloc(sizeof(Output));
		*output =
			(Output){entry->resname, (Expr *) over_results((Node *) entry->expr, model), NULL};
		foreach_ptr(Slot, key, keys)
		{
			if (equal(key->source, entry->expr))
				output->key = key;
		}
		keys = list_delete_ptr(keys, unconstify(Slot *, output->key));
		model->outputs = lappend(model->outputs, output);
	}
	model->having = (Expr *) over_results(query->havingQual, model);
	(void) note_kept_inputs((Node *) list_make2(query->targetList, query->havingQual), model);
	if (model->outputs == NIL)
		analysis_refuse("an empty select list", NULL, "Select the keys and the aggregates.");
}

/* Refuses a query that does not group this store's events. */
static void
check_query(const Analysis *analysis, const Store *store)
{
	const Query *query = analysis->query;
	const char *flags[] = {store->columns.is_archived, store->columns.is_skipped};
	bool groups = query->hasAggs || query->groupClause != NIL;

	if (analysis->relid != store->events.relid)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the query reads table %s, but the events of store \"%s\" are in %s",
					   names_of_relation(analysis->relid), store->name, store->events_name));
	for (size_t i = 0; i < lengthof(flags); i++)
	{
		if (flags[i] != NULL && names_contain(analysis->read, flags[i]))
			analysis_refuse(psprintf("column %s", flags[i]),
							"It changes after the event has been counted.",
							"Group by stream_id, and join the streams in a view of the target.");
	}
	if (query->hasTargetSRFs)
		analysis_refuse("a set-returning function in its select list", NULL, "Move it to FROM.");
	if (groups && query->hasDistinctOn)
		analysis_refuse("DISTINCT ON together with GROUP BY or aggregates", NULL,
						"Leave it out, and apply it in a view of the target.");
	if (!groups && (query->distinctClause == NIL || query->havingQual != NULL))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a query projection needs GROUP BY, an aggregate or DISTINCT"),
				errhint("For a row for each event, create a view, or a table projection."));
}

/* The caller has become the projection's owner.  The model is in the current memory context. */
Model *
model_build(const Projection *projection)
{
	const Store *store = projection->store;
	Model *model = palloc0(sizeof(Model));
	const Query *query;
	Node *number;

	model->analysis = analysis_parse(projection->query);
	query = model->analysis->query;
	check_query(model->analysis, store);
	model->target = linitial(projection->tables);
	model->state_table = lsecond(projection->tables);
	model->secret = projection->secret;
	model->tenant_column = find_tenant_column(store);
	model->number_column = store->columns.fields[EVENT_SEQ_ID];
	number = (Node *) analysis_expose(model->analysis, model->number_column);
	model->number = (Expr *) coerce_to_target_type(NULL, number, exprType(number), INT8OID, -1,
												   COERCION_EXPLICIT, COERCE_EXPLICIT_CAST, -1);

	/* A tenant is added under an exclusive lock on this table, and only its partitions are read. */
	if (store_is_partitioned(store))
		UnlockRelationOid(store->events.relid, AccessShareLock);

	/* Groups differ in their keys, so a DISTINCT on top of them has nothing to do. */
	(void) add_slot(model, SLOT_PART, "part", INT4OID, InvalidOid);
	add_keys(model, query->hasAggs || query->groupClause != NIL ? query->groupClause
																: query->distinctClause);
	if (query->hasDistinctOn)
		keep_first_row(model);
	add_outputs(model);
	if (!query->hasDistinctOn)
		model->first_number = add_slot(model, SLOT_STATE, "state", INT8OID, InvalidOid);
	(void) add_slot(model, SLOT_SEAL, "seal", BYTEAOID, InvalidOid);
	return model;
}

/* This process's model of a projection whose tables are locked.  It lasts until the transaction ends. */
Model *
model_get(const Projection *projection)
{
	static Memo models;
	CachedModel *cached =
		memo_get(&models, projection->generation, projection->id, sizeof(CachedModel));
	uint64 changes = changes_count();
	MemoryContext context;
	MemoryContext caller;
	Model *model;

	if (cached->changes == changes)
		return cached->model;
	context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon query",
									ALLOCSET_START_SMALL_SIZES);
	caller = MemoryContextSwitchTo(context);
	model = model_build(projection);
	MemoryContextSwitchTo(caller);

	if (cached->model != NULL)
		MemoryContextSetParent(GetMemoryChunkContext(cached->model), TopTransactionContext);
	MemoryContextSetParent(context, GetMemoryChunkContext(cached));
	*cached = (CachedModel){changes, model};
	return model;
}

/* The slots that have one of these SlotRoles. */
List *
model_list_slots(const Model *model, int roles)
{
	List *slots = NIL;

	foreach_ptr(Slot, slot, model->slots)
	{
		if (slot->role & roles)
			slots = lappend(slots, slot);
	}
	return slots;
}

/* The names of the target's key columns, of which a total has none. */
List *
model_list_key_columns(const Model *model)
{
	List *names = NIL;

	foreach_ptr(Output, output, model->outputs)
	{
		if (output->key != NULL)
			names = lappend(names, unconstify(char *, output->name));
	}
	return names;
}

static bool
order_aggregates(Node *node, void *arg)
{
	const Model *model = arg;

	if (node == NULL || !IsA(node, Aggref))
		return node != NULL && expression_tree_walker(node, order_aggregates, arg);
	foreach_ptr(Measure, measure, model->measures)
	{
		Aggref *call = (Aggref *) node;

		if (measure->state == NULL && call->aggdistinct == NIL && !call->aggstar &&
			equal(measure->call, call))
			sort_also_by(&call->aggorder, &call->args, model->number, SORTBY_ASC);
	}
	return false;
}

/* Makes a copy of the query choose as the projection does wherever SQL leaves the order open. */
void
model_break_ties(const Model *model, Query *query)
{
	(void) order_aggregates((Node *) list_make2(query->targetList, query->havingQual),
							unconstify(Model *, model));
	if (!query->hasDistinctOn)
		return;
	foreach_ptr(SortGroupClause, key, query->distinctClause)
	{
		if (get_sortgroupref_clause_noerr(key->tleSortGroupRef, query->sortClause) == NULL)
			query->sortClause = lappend(query->sortClause, key);
	}
	sort_also_by(&query->sortClause, &query->targetList, model->number, SORTBY_DESC);
}
