/*
 * expression.c
 *		SQL expressions over an event and a row, planned once and evaluated in memory.
 *
 * Each field of the event and each column of the row is a parameter.  The
 * whole event is a ROW() of its fields, which the planner takes apart again
 * when it inlines a function, so that only the fields in use are ever read.
 */
#include "postgres.h"

#include "catalog/pg_language.h"
#include "catalog/pg_type_d.h"
#include "executor/tstoreReceiver.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "rewrite/rewriteManip.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/expandeddatum.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "rules/expression.h"
#include "rules/shortcuts.h"

#define FIELD_PARAM(field) ((int) (field) + 1)
#define COLUMN_PARAM(column) ((column) + EVENT_NFIELDS + 1)

static Oid
field_type(const Environment *environment, int field)
{
	return field == EVENT_STREAM_KEY ? environment->stream_key_type : event_attributes[field].type;
}

static Node *
make_param(int id, Oid type, int32 typmod, Oid collation)
{
	Param *param = makeNode(Param);

	param->paramkind = PARAM_EXTERN;
	param->paramid = id;
	param->paramtype = type;
	param->paramtypmod = typmod;
	param->paramcollid = collation;
	param->location = -1;
	return (Node *) param;
}

Node *
expression_field(const Environment *environment, EventField field)
{
	Oid type = field_type(environment, field);

	return make_param(FIELD_PARAM(field), type, -1, get_typcollation(type));
}

Node *
expression_column(const Environment *environment, int column)
{
	const Column *c = &environment->columns[column];

	return make_param(COLUMN_PARAM(column), c->type, c->typmod, c->collation);
}

/* The whole event, as a value of its SQL type. */
Node *
expression_event(const Environment *environment)
{
	RowExpr *row = makeNode(RowExpr);

	for (int field = 0; field < EVENT_NATTS; field++)
		row->args = lappend(row->args, expression_field(environment, field));
	row->row_typeid = event_type_oid();
	row->row_format = COERCE_EXPLICIT_CAST;
	row->location = -1;
	return (Node *) row;
}

bool
expression_is_field(const Node *node, EventField field)
{
	return IsA(node, Param) && ((const Param *) node)->paramkind == PARAM_EXTERN &&
		   ((const Param *) node)->paramid == FIELD_PARAM(field);
}

typedef struct VarContext
{
	const Environment *environment;
	Oid relid;
} VarContext;

static Node *
replace_vars(Node *node, VarContext *context)
{
	if (node == NULL)
		return NULL;
	if (!IsA(node, Var))
		return expression_tree_mutator(node, replace_vars, context);
	if (((Var *) node)->varattno > 0)
		return expression_column(context->environment, ((Var *) node)->varattno - 1);

	if (((Var *) node)->varattno == 0)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a fold cannot write a table with an index on its whole row"));

	/* The only system column that is allowed there is tableoid. */
	return (Node *) makeConst(OIDOID, -1, InvalidOid, sizeof(Oid), ObjectIdGetDatum(context->relid),
							  false, true);
}

/* Adapts a generation or index expression of the target. */
Node *
expression_from_catalog(const Environment *environment, Node *stored, Oid relid)
{
	VarContext context = {environment, relid};

	return replace_vars(stored, &context);
}

/* Functions in C are taken not to read the target. */
static bool
note_function(Oid function, void *arg)
{
	Environment *environment = arg;
	HeapTuple tuple;
	Form_pg_proc proc;

	if (function < FirstNormalObjectId)
		return false;
	tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);
	proc = (Form_pg_proc) GETSTRUCT(tuple);
	if (proc->provolatile != PROVOLATILE_IMMUTABLE && proc->prolang != ClanguageId &&
		proc->prolang != INTERNALlanguageId)
		environment->opaque_function = function;
	ReleaseSysCache(tuple);
	return false;
}

typedef struct UseContext
{
	Environment *environment;
	Expression *expression;
} UseContext;

static void
note_payload_key(Expression *expression, Node *container, Node *key)
{
	if (expression_is_field(container, EVENT_DATA) && IsA(key, Const) &&
		((Const *) key)->consttype == TEXTOID && !((Const *) key)->constisnull)
		expression->payload_keys =
			lappend(expression->payload_keys, TextDatumGetCString(((Const *) key)->constvalue));
}

/* Records the fields, columns, payload keys and functions that an expression uses. */
static bool
note_uses(Node *node, UseContext *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, note_uses, context, 0);

	if (IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXTERN)
	{
		int id = ((Param *) node)->paramid;

		if (id < COLUMN_PARAM(0))
			context->environment->fields |= FIELD(id - FIELD_PARAM(0));
		else
			context->expression->columns =
				bms_add_member(context->expression->columns, id - COLUMN_PARAM(0));
	}
	else if (IsA(node, OpExpr) && (((OpExpr *) node)->opfuncid == F_JSONB_OBJECT_FIELD ||
								   ((OpExpr *) node)->opfuncid == F_JSONB_OBJECT_FIELD_TEXT))
		note_payload_key(context->expression, get_leftop(node), get_rightop(node));
	else if (IsA(node, SubscriptingRef))
		note_payload_key(context->expression, (Node *) ((SubscriptingRef *) node)->refexpr,
						 linitial(((SubscriptingRef *) node)->refupperindexpr));
	(void) check_functions_in_node(node, note_function, context->environment);
	return expression_tree_walker(node, note_uses, context);
}

/* The rewriter expands views and adds row security; the executor checks rights. */
static PlannedStmt *
plan_with_subquery(Node *node, UseContext *context)
{
	Query *query = makeNode(Query);
	PlannedStmt *plan;

	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->hasSubLinks = true;
	query->jointree = makeFromExpr(NIL, NULL);
	query->targetList = list_make1(makeTargetEntry((Expr *) node, 1, NULL, false));
	query = linitial_node(Query, QueryRewrite(query));
	(void) note_uses((Node *) query, context);

	plan = pg_plan_query(query, "", 0, NULL);
	context->environment->has_subquery = true;
	context->environment->relations =
		list_concat(context->environment->relations, plan->relationOids);
	return plan;
}

/* The node must have its collations assigned. */
Expression *
expression_plan(Environment *environment, Node *node)
{
	Expression *expression = palloc0(sizeof(Expression));
	UseContext context = {environment, expression};
	Oid opaque_before = environment->opaque_function;

	expression->number = environment->nexpressions++;
	expression->type = exprType(node);
	environment->has_volatile |= contain_volatile_functions(node);
	environment->opaque_function = InvalidOid;
	if (checkExprHasSubLink(node))
		expression->plan = plan_with_subquery(copyObject(node), &context);
	else
	{
		expression->expr = expression_planner((Expr *) node);
		(void) note_uses((Node *) expression->expr, &context);
	}
	expression->looks_up = (expression->plan != NULL && expression->plan->relationOids != NIL) ||
						   OidIsValid(environment->opaque_function);
	if (!OidIsValid(environment->opaque_function))
		environment->opaque_function = opaque_before;
	return expression;
}

Assignment *
expression_assignment(int column, Expression *value)
{
	Assignment *assignment = palloc(sizeof(Assignment));

	*assignment = (Assignment){column, value, false};
	return assignment;
}

/* The executor's way to the current event and row. */
static ParamExternData *
fetch_param(ParamListInfo params, int id, bool speculative, ParamExternData *param)
{
	const Evaluator *evaluator = params->paramFetchArg;

	param->pflags = 0;
	if (id < COLUMN_PARAM(0))
	{
		int field = id - FIELD_PARAM(0);

		param->ptype = field_type(evaluator->environment, field);
		param->value = evaluator->event->values[field];
		param->isnull = evaluator->event->nulls[field];
	}
	else
	{
		int column = id - COLUMN_PARAM(0);

		param->ptype = evaluator->environment->columns[column].type;
		param->value = evaluator->values[column];
		param->isnull = evaluator->nulls[column];
	}
	return param;
}

/* The evaluator lives in the current memory context. */
Evaluator *
expression_begin(const Environment *environment)
{
	Evaluator *evaluator = palloc0(sizeof(Evaluator));
	ParamListInfo params = makeParamList(0);

	params->paramFetch = fetch_param;
	params->paramFetchArg = evaluator;
	params->numParams = COLUMN_PARAM(environment->ncolumns - 1);

	evaluator->environment = environment;
	evaluator->values = palloc0(environment->ncolumns * sizeof(Datum));
	evaluator->nulls = palloc0(environment->ncolumns * sizeof(bool));
	evaluator->new_values = palloc(environment->ncolumns * sizeof(Datum));
	evaluator->new_nulls = palloc(environment->ncolumns * sizeof(bool));
	evaluator->states = palloc0(environment->nexpressions * sizeof(ExprState *));
	evaluator->context = CreateStandaloneExprContext();
	evaluator->context->ecxt_param_list_info = params;
	return evaluator;
}

void
expression_end(Evaluator *evaluator)
{
	FreeExprContext(evaluator->context, true);
}

/* For an expression with a subquery, under the active snapshot. */
static Datum
execute_plan(Evaluator *evaluator, const Expression *expression, bool *isnull)
{
	MemoryContext context = evaluator->context->ecxt_per_tuple_memory;
	MemoryContext caller = MemoryContextSwitchTo(context);
	Tuplestorestate *rows = tuplestore_begin_heap(false, false, MAX_KILOBYTES);
	DestReceiver *receiver = CreateDestReceiver(DestTuplestore);
	TupleTableSlot *slot;
	QueryDesc *query;
	Datum value;

	SetTuplestoreDestReceiverParams(receiver, rows, context, true, NULL, NULL);
	query = CreateQueryDesc(expression->plan, "", GetActiveSnapshot(), InvalidSnapshot, receiver,
							evaluator->context->ecxt_param_list_info, NULL, 0);
	ExecutorStart(query, 0);
	compat_executor_run(query);
	slot = MakeSingleTupleTableSlot(CreateTupleDescCopy(query->tupDesc), &TTSOpsMinimalTuple);
	ExecutorFinish(query);
	ExecutorEnd(query);
	FreeQueryDesc(query);

	/* The copy of the row stays until the per-tuple memory is reset. */
	(void) tuplestore_gettupleslot(rows, true, true, slot);
	value = slot_getattr(slot, 1, isnull);
	tuplestore_end(rows);
	MemoryContextSwitchTo(caller);
	return value;
}

/* The result lasts until the evaluator's per-tuple memory is reset. */
Datum
expression_evaluate(Evaluator *evaluator, const Expression *expression, bool *isnull)
{
	ExprState **state = &evaluator->states[expression->number];

	if (unlikely(expression->plan != NULL))
		return execute_plan(evaluator, expression, isnull);

	/* This is also where EXECUTE rights are checked, so in every batch. */
	if (unlikely(*state == NULL))
	{
		MemoryContext caller = MemoryContextSwitchTo(evaluator->context->ecxt_per_query_memory);

		*state = ExecInitExpr(expression->expr, NULL);
		shortcuts_install(*state);
		MemoryContextSwitchTo(caller);
	}
	return ExecEvalExprSwitchContext(*state, evaluator->context, isnull);
}

void
expression_assign(Evaluator *evaluator, int column, const Expression *expression)
{
	bool isnull;
	Datum value = expression_evaluate(evaluator, expression, &isnull);

	/* A function may change an expanded value in place, unless it is marked. */
	evaluator->values[column] =
		MakeExpandedObjectReadOnly(value, isnull, evaluator->environment->columns[column].length);
	evaluator->nulls[column] = isnull;
}

/* As in UPDATE, every expression sees the row as it was before. */
void
expression_assign_all(Evaluator *evaluator, List *assignments)
{
	int count = list_length(assignments);

	for (int i = 0; i < count; i++)
	{
		const Assignment *assignment = list_nth(assignments, i);

		evaluator->column = &evaluator->environment->columns[assignment->column];
		evaluator->new_values[i] =
			expression_evaluate(evaluator, assignment->value, &evaluator->new_nulls[i]);
	}
	evaluator->column = NULL;
	for (int i = 0; i < count; i++)
	{
		int column = ((Assignment *) list_nth(assignments, i))->column;

		evaluator->values[column] =
			MakeExpandedObjectReadOnly(evaluator->new_values[i], evaluator->new_nulls[i],
									   evaluator->environment->columns[column].length);
		evaluator->nulls[column] = evaluator->new_nulls[i];
	}
}
