/*
 * expression.c
 *		SQL expressions over an event and a row, planned once and evaluated in memory.
 *
 * Each field of the event and each column of the row is a parameter.  The
 * whole event is a ROW() of its fields, which the planner takes apart again
 * when it inlines a function, so that only the fields in use are ever read.
 * A few further parameters make checks, which therefore happen only if evaluation reaches them.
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
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/expandeddatum.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/json_build.h"
#include "base/names.h"
#include "dotnet/dotnet.h"
#include "dotnet/dotnet_time.h"
#include "rules/expression.h"
#include "dotnet/shortcuts.h"
#include "store/map.h"

#define FIELD_PARAM(field) ((int) (field) + 1)
#define OBJECT_PARAM FIELD_PARAM(EVENT_NFIELDS) /* the payload, which must be an object */
#define DECODED_PARAM (OBJECT_PARAM + 1)		/* the payload, which must not be encoded twice */
#define WIPE_PARAM (OBJECT_PARAM + 2)			/* always an error; see wipes.c */
#define COLUMN_PARAM(column) ((column) + WIPE_PARAM + 1)

/* The SQL type in which expressions see a field. */
static Oid
field_type(const Environment *environment, int field)
{
	return field == EVENT_STREAM_KEY ? store_column_type(environment->store, EVENT_STREAM_KEY)
									 : event_attributes[field].type;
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

/* Is the node this column of the row, and nothing more? */
bool
expression_is_column(const Node *node, int column)
{
	return IsA(node, Param) && ((const Param *) node)->paramkind == PARAM_EXTERN &&
		   ((const Param *) node)->paramid == COLUMN_PARAM(column);
}

/* A node of any type that raises an error when it is evaluated, about the column being assigned. */
Node *
expression_wipe_failure(Oid type)
{
	return make_param(WIPE_PARAM, type, -1, InvalidOid);
}

/* Raises an error if an expression so far reads a field that the store's events never have. */
void
expression_check_fields(const Environment *environment)
{
	for (int field = 0; field < EVENT_NFIELDS; field++)
	{
		if ((environment->named_fields & FIELD(field) & ~MAP_DEFAULTED_FIELDS) != 0)
			map_require_field(
				environment->store,
				event_attributes[field == EVENT_STREAM_KEY ? EVENT_STREAM_ID : field].name);
	}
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

/* Notes a user's function that may read the target.  Functions in C are taken not to. */
static bool
note_function(Oid function, void *arg)
{
	Environment *environment = arg;
	HeapTuple tuple;
	Form_pg_proc proc;

	environment->reads_settings |=
		function == F_CURRENT_SETTING_TEXT || function == F_CURRENT_SETTING_TEXT_BOOL;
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

/* Is the node what expression_event() gives? */
static bool
is_whole_event(Node *node)
{
	List *fields = IsA(node, RowExpr) ? ((RowExpr *) node)->args : NIL;

	foreach_ptr(Node, field, fields)
	{
		if (!IsA(field, Param) || ((Param *) field)->paramid > DECODED_PARAM)
			return false;
	}
	return list_length(fields) == EVENT_NATTS &&
		   expression_is_field(linitial(fields), EVENT_SEQ_ID);
}

/* Notes the key in e.data->'Key', for health() to compare with the events. */
static void
note_payload_key(Expression *expression, Node *key)
{
	if (key != NULL && IsA(key, Const) && ((Const *) key)->consttype == TEXTOID &&
		!((Const *) key)->constisnull)
		expression->payload_keys =
			lappend(expression->payload_keys, TextDatumGetCString(((Const *) key)->constvalue));
}

/* The parameter as which a path is to get the payload, by its first step.  The empty path decodes a string. */
static int
choose_param_for_path(Node *path)
{
	Datum step;
	bool isnull;

	if (!IsA(path, Const) || ((Const *) path)->constisnull)
		return DECODED_PARAM;
	step = array_get_element(((Const *) path)->constvalue, 1, &(int){1}, -1, -1, false,
							 TYPALIGN_INT, &isnull);
	if (isnull)
		return FIELD_PARAM(EVENT_DATA);
	return strspn(TextDatumGetCString(step), "-0123456789") > 0 ? DECODED_PARAM : OBJECT_PARAM;
}

/* The parameter as which a function should get the payload, by what it does with its arguments. */
static int
choose_payload_param(Oid function, List *args)
{
	switch (function)
	{
		case F_JSONB_OBJECT_FIELD:
		case F_JSONB_OBJECT_FIELD_TEXT:
			return OBJECT_PARAM;

		case F_JSONB_EXTRACT_PATH:
		case F_JSONB_EXTRACT_PATH_TEXT:
			return choose_param_for_path(llast(args));

			/* These work on an array too. */
		case F_JSONB_EXISTS:
		case F_JSONB_EXISTS_ANY:
		case F_JSONB_EXISTS_ALL:
		case F_JSONB_CONTAINS:
		case F_JSONB_CONTAINED:
			return DECODED_PARAM;
		default:
			break;
	}

	/* A user's function may read keys, for all we know. */
	if (function >= FirstNormalObjectId ||
		(list_length(args) > 1 && exprType(lsecond(args)) == JSONPATHOID))
		return DECODED_PARAM;
	return FIELD_PARAM(EVENT_DATA);
}

/* Where the node reads keys of the payload, gives it a parameter that first checks the payload. */
static void
check_payload_in(Node *node, Expression *expression)
{
	List *args = NIL;
	int id = DECODED_PARAM;
	ListCell *cell;

	if (IsA(node, SubscriptingRef))
	{
		SubscriptingRef *ref = (SubscriptingRef *) node;
		Node *key = linitial(ref->refupperindexpr);

		if (expression_is_field((Node *) ref->refexpr, EVENT_DATA) && exprType(key) != INT4OID)
		{
			note_payload_key(expression, key);
			ref->refexpr = (Expr *) make_param(OBJECT_PARAM, JSONBOID, -1, InvalidOid);
		}
	}
	else if (IsA(node, OpExpr))
		id = choose_payload_param(((OpExpr *) node)->opfuncid, args = ((OpExpr *) node)->args);
	else if (IsA(node, FuncExpr) && (args = ((FuncExpr *) node)->args) != NIL)
		id = choose_payload_param(((FuncExpr *) node)->funcid, args);

	foreach(cell, args)
	{
		RowExpr *event = lfirst(cell);

		if (expression_is_field(lfirst(cell), EVENT_DATA))
		{
			if (id == OBJECT_PARAM)
				note_payload_key(expression, llast(args));
			lfirst(cell) = make_param(id, JSONBOID, -1, InvalidOid);
		}
		else if (id == DECODED_PARAM && is_whole_event((Node *) event))
			lfirst(list_nth_cell(event->args, EVENT_DATA)) =
				make_param(id, JSONBOID, -1, InvalidOid);
	}
}

/* Records the fields, columns, payload keys and functions that an expression uses, and adds the payload's checks. */
static bool
note_uses(Node *node, UseContext *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, note_uses, context, 0);
	if (is_whole_event(node))
	{
		context->environment->fields |= ALL_FIELDS;
		return false;
	}

	if (IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXTERN)
	{
		int id = ((Param *) node)->paramid;

		if (id >= COLUMN_PARAM(0))
			context->expression->columns =
				bms_add_member(context->expression->columns, id - COLUMN_PARAM(0));
		else if (id != WIPE_PARAM)
		{
			uint32 field = FIELD(id >= OBJECT_PARAM ? EVENT_DATA : id - FIELD_PARAM(0));

			context->environment->fields |= field;
			context->environment->named_fields |= field;
		}
	}
	check_payload_in(node, context->expression);
	(void) check_functions_in_node(node, note_function, context->environment);
	return expression_tree_walker(node, note_uses, context);
}

/*
 * Plans an expression as a query.  The rewriter expands views and adds row security; the
 * executor checks rights.
 */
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

/* Plans an analyzed expression, which must have its collations assigned, and notes what it uses. */
Expression *
expression_plan(Environment *environment, Node *node)
{
	Expression *expression = palloc0(sizeof(Expression));
	UseContext context = {environment, expression};
	Oid opaque_before = environment->opaque_function;

	expression->number = environment->nexpressions++;
	expression->type = exprType(node);
	environment->opaque_function = InvalidOid;
	if (checkExprHasSubLink(node))
		expression->plan = plan_with_subquery(copyObject(node), &context);
	else
	{
		expression->expr = expression_planner((Expr *) node);
		(void) note_uses((Node *) expression->expr, &context);
	}

	/* A function that has been inlined counts by what it does, not by how it was declared. */
	environment->has_volatile |=
		contain_volatile_functions(expression->plan != NULL ? node : (Node *) expression->expr);
	expression->looks_up = (expression->plan != NULL && expression->plan->relationOids != NIL) ||
						   OidIsValid(environment->opaque_function);
	if (!OidIsValid(environment->opaque_function))
		environment->opaque_function = opaque_before;
	return expression;
}

/* The assignment of a planned value to a column of the row. */
Assignment *
expression_assignment(int column, Expression *value)
{
	Assignment *assignment = palloc(sizeof(Assignment));

	*assignment = (Assignment){.column = column, .value = value};
	return assignment;
}

/*
 * Raises an error if the event's payload hides its keys, which would all read as NULL.
 * Unless an object is needed, only an object that was encoded twice counts.
 */
static void
check_payload(Evaluator *evaluator, bool needs_object)
{
	const Event *event = evaluator->event;
	const Store *store = evaluator->environment->store;
	const char *form = "binary";
	bool is_encoded = false;

	if (!event->nulls[EVENT_DATA])
	{
		Jsonb *payload = DatumGetJsonbP(event->values[EVENT_DATA]);
		JsonbValue root;

		if (likely(JB_ROOT_IS_OBJECT(payload)))
			return;
		root = json_root(payload);
		is_encoded = root.type == jbvString && names_trim(json_string(&root))[0] == '{';
		form = psprintf("a JSON %s", JsonbTypeName(&root));
	}

	/* An event without any payload really has no keys. */
	else if (!map_has_field(store, "bdata"))
		return;
	if (!needs_object && !is_encoded)
		return;

	/* It is not the fault of the member that is being assigned. */
	evaluator->column = NULL;
	ereport(
		ERROR, errcode(ERRCODE_SQL_JSON_OBJECT_NOT_FOUND),
		errmsg("the event's payload is %s, not an object", form),
		errdetail(is_encoded ? "It seems to have been encoded twice."
							 : "The projection reads its keys."),
		errhint(
			is_encoded
				? "Mend the event, or decode it with (data #>> '{}')::jsonb in the map or in an upcaster."
				: "Mend the event, or test jsonb_typeof(e.data) before reading a key."));
}

/* Raises the error for an assignment in which a NULL would take the place of a running value. */
COMPAT_NORETURN static void
report_wipe(Evaluator *evaluator, bool is_null_already)
{
	const char *name = evaluator->column->name;

	evaluator->column = NULL;
	if (is_null_already)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("\"%s\" is computed from itself, but is NULL in this row", name),
				errdetail("It would stay NULL. The row may be older than the default."),
				errhint("Call rebuild(), or give the row a value."));
	ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
			errmsg("a NULL operand would wipe the value of \"%s\"", name),
			errdetail("A key that the payload lacks reads as NULL."),
			errhint("Mend the event, or say what a NULL means with coalesce() or CASE."));
}

/* Gives the executor a field of the current event or a column of the current row. */
static ParamExternData *
fetch_param(ParamListInfo params, int id, bool speculative, ParamExternData *param)
{
	Evaluator *evaluator = params->paramFetchArg;

	param->pflags = 0;
	if (id < COLUMN_PARAM(0))
	{
		int field = id < OBJECT_PARAM ? id - FIELD_PARAM(0) : EVENT_DATA;

		if (id == WIPE_PARAM)
			report_wipe(evaluator, false);
		if (id >= OBJECT_PARAM)
			check_payload(evaluator, id == OBJECT_PARAM);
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

/* Makes an evaluator for the environment's expressions, in the current memory context. */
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
	evaluator->sources = palloc(environment->ncolumns * sizeof(JsonbValue));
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

/* Evaluates an expression that has a subquery, under the active snapshot. */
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

/*
 * Evaluates an expression for the current event and row.  The result lasts until the per-tuple
 * memory is reset.
 */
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

/* Replaces the jsonb that is being assigned to a column with a value of the column's type. */
static void
read_json(Evaluator *evaluator, int index, Datum *value, bool *isnull)
{
	const Column *column = &evaluator->environment->columns[index];
	JsonbValue *json = &evaluator->sources[index];
	NullableDatum read;

	*json = *isnull ? (JsonbValue){.type = jbvNull} : json_root(DatumGetJsonbP(*value));
	read = dotnet_read(json, column->type, column->typmod);
	*isnull = read.isnull;
	*value = read.isnull || column->is_member ? read.value
											  : dotnet_time_as_parameter(read.value, column->type);
}

/* Carries out a SET list.  As in UPDATE, every expression sees the row as it was before. */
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
		if (assignment->from_json)
			read_json(evaluator, assignment->column, &evaluator->new_values[i],
					  &evaluator->new_nulls[i]);
		if (unlikely(assignment->needs_value && evaluator->nulls[assignment->column]))
			report_wipe(evaluator, true);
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
