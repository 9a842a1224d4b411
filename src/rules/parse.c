/*
 * parse.c
 *		Parses and type-checks the SQL fragments of a projection.
 *
 * A fragment is refused unless it consists of the one clause that is asked for.
 */
#include "postgres.h"

#include "catalog/pg_collation_d.h"
#include "catalog/pg_type_d.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_func.h"
#include "parser/parse_target.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/names.h"
#include "base/settings.h"
#include "rules/parse.h"
#include "rules/wipes.h"

/* One value of "(a, b) = ROW(...)" or "(a, b) = (SELECT ...)", still unanalyzed. */
static Node *
pick_source(ParseState *state, const MultiAssignRef *ref)
{
	SubLink *link = (SubLink *) copyObject(ref->source);
	RangeSubselect *from = makeNode(RangeSubselect);
	SelectStmt *select = makeNode(SelectStmt);
	ResTarget *target = makeNode(ResTarget);
	ColumnRef *column = makeNode(ColumnRef);
	int width = -1;

	if (IsA(ref->source, RowExpr))
		width = list_length(((RowExpr *) ref->source)->args);
	else if (IsA(link, SubLink) && link->subLinkType == EXPR_SUBLINK)
	{
		SubLink *probe = copyObject(link);

		probe->subLinkType = MULTIEXPR_SUBLINK;
		probe = (SubLink *) transformExpr(state, (Node *) probe, EXPR_KIND_UPDATE_SOURCE);
		width = count_nonjunk_tlist_entries(castNode(Query, probe->subselect)->targetList);
		if (contain_volatile_functions(probe->subselect))
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("a sub-SELECT for a list of columns cannot call a volatile function"),
					errdetail("It is run once for each column."),
					errhint("Declare the function STABLE or IMMUTABLE, if it is."),
					parser_errposition(state, link->location));
	}
	if (width != ref->ncolumns)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("a list of %d columns needs a ROW() or sub-SELECT of as many values",
					   ref->ncolumns),
				parser_errposition(state, exprLocation(ref->source)));
	if (IsA(ref->source, RowExpr))
		return list_nth(((RowExpr *) ref->source)->args, ref->colno - 1);

	from->subquery = link->subselect;
	from->alias = makeAlias("source", NIL);
	for (int i = 1; i <= ref->ncolumns; i++)
		from->alias->colnames = lappend(from->alias->colnames, makeString(psprintf("c%d", i)));
	column->fields = list_make1(list_nth(from->alias->colnames, ref->colno - 1));
	column->location = target->location = -1;
	target->val = (Node *) column;
	select->targetList = list_make1(target);
	select->fromClause = list_make1(from);
	link->subselect = (Node *) select;
	return (Node *) link;
}

/* The column to the left of "=".  Raises an error unless a rule may set it. */
static int
find_assignable(const Fragment *fragment, const ResTarget *target)
{
	const Scope *scope = fragment->scope;
	int column = fragment_find_column(scope->environment, scope->assignable, target->name);
	const char *refusal = column >= 0 ? scope->environment->columns[column].read_only : NULL;

	if (column < 0)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column \"%s\" of \"%s\" does not exist", target->name, scope->row_name),
				target->indirection != NIL
					? errhint("The column to the left of \"=\" takes no table name.")
					: 0,
				parser_errposition(fragment->state, target->location));
	if (refusal != NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
				errmsg("cannot assign column \"%s\"", target->name),
				errdetail("It is %s.", refusal),
				parser_errposition(fragment->state, target->location));
	return column;
}

/* Stands for a jsonb value until the parser knows the type of the part that it is assigned to. */
typedef struct JsonParam
{
	Param param;
	Node *json;
} JsonParam;

/* The parser's hook for converting a parameter: reads a JsonParam as that type, in .NET's format. */
static Node *
read_json_param(ParseState *state, Param *param, Oid type, int32 typmod, int location)
{
	Node *json;
	Oid types[] = {JSONBOID, ANYELEMENTOID};
	List *name = list_make2(makeString(EXTENSION_NAME), makeString("from_dotnet"));

	/* Any other is a field or a column in a subscript. */
	if (param->paramtype != UNKNOWNOID)
		return NULL;
	json = ((JsonParam *) param)->json;
	if (type == JSONBOID)
		return json;
	return parse_call(LookupFuncName(name, lengthof(types), types, false), type,
					  list_make2(json, makeNullConst(type, typmod, get_typcollation(type))));
}

/* Is the column a dictionary, as a default that is a JSON object shows? */
static bool
is_dictionary(const Column *column)
{
	Node *initial =
		column->initial != NULL ? strip_implicit_coercions((Node *) column->initial->expr) : NULL;
	const Const *value = initial != NULL && IsA(initial, Const) ? (Const *) initial : NULL;

	return value != NULL && value->consttype == JSONBOID && !value->constisnull &&
		   JB_ROOT_IS_OBJECT(DatumGetJsonbP(value->constvalue));
}

/* Converts the first subscripts of a path in jsonb to text, which finds an array's element just as well. */
static void
make_keys(List *path, int count)
{
	for (int i = 0; i < count; i++)
		lfirst(list_nth_cell(path, i)) = parse_coerce(list_nth(path, i), TEXTOID, -1);
}

/*
 * Makes an assignment to a path in jsonb create an object for each key that lacks one.
 *
 * Where a level is missing, the server creates an array, padded with nulls, if the subscript
 * looks like a number.  Only for a path's first subscript does it go by the type.  So each
 * key begins a path of its own, in a nested assignment.  In a dictionary, an integer is a key too.
 */
static void
nest_json_path(Node *node, bool in_dictionary)
{
	SubscriptingRef *ref = (SubscriptingRef *) node;
	SubscriptingRef *inner;
	CaseTestExpr *old_value;
	List *path;
	int split = 1;

	check_stack_depth();
	if (IsA(node, CoerceToDomain))
		nest_json_path((Node *) ((CoerceToDomain *) node)->arg, in_dictionary);
	else if (IsA(node, FieldStore))
		nest_json_path(linitial(((FieldStore *) node)->newvals), false);
	if (!IsA(node, SubscriptingRef) || ref->refassgnexpr == NULL)
		return;
	if (ref->refcontainertype != JSONBOID)
	{
		nest_json_path((Node *) ref->refassgnexpr, false);
		return;
	}

	path = ref->refupperindexpr;
	if (in_dictionary)
		make_keys(path, list_length(path));
	while (split < list_length(path) && exprType(list_nth(path, split)) == INT4OID)
		split++;
	if (split == list_length(path))
		return;

	old_value = makeNode(CaseTestExpr);
	old_value->typeId = JSONBOID;
	old_value->typeMod = -1;
	inner = makeNode(SubscriptingRef);
	*inner = *ref;
	inner->refexpr = (Expr *) old_value;
	inner->refupperindexpr = list_copy_tail(path, split);
	nest_json_path((Node *) inner, false);
	ref->refassgnexpr = (Expr *) inner;
	ref->refupperindexpr = list_truncate(path, split);

	/* The server fetches the old value only by text.  A NULL column must still become an array for an integer. */
	if (exprType(linitial(path)) == INT4OID && IsA(ref->refexpr, Param))
	{
		CoalesceExpr *list = makeNode(CoalesceExpr);

		list->coalescetype = JSONBOID;
		list->args = list_make2(ref->refexpr, makeConst(JSONBOID, -1, InvalidOid, -1,
														value_jsonb("[]").datum, false, false));
		list->location = -1;
		ref->refexpr = (Expr *) list;
	}
	make_keys(path, split);
}

/* The column's value after an assignment to a field, an element or a key of it. */
static Node *
assign_part(ParseState *state, const Column *column, const ResTarget *target, Node *base,
			Node *source)
{
	JsonParam json = {
		{.xpr.type = T_Param, .paramtype = UNKNOWNOID, .paramtypmod = -1, .location = -1}, source};
	Node *value;

	state->p_expr_kind = EXPR_KIND_UPDATE_TARGET;
	state->p_coerce_param_hook = read_json_param;
	value = transformAssignmentIndirection(state, base, column->name, false, column->type,
										   column->typmod, column->collation, target->indirection,
										   list_head(target->indirection),
										   exprType(source) == JSONBOID ? (Node *) &json : source,
										   COERCION_ASSIGNMENT, target->location);
	state->p_coerce_param_hook = NULL;
	state->p_expr_kind = EXPR_KIND_NONE;
	nest_json_path(value, is_dictionary(column));
	return value;
}

/* "base" is the column's value, with earlier assignments to its parts. */
static Node *
analyze_assignment(ParseState *state, const Column *column, const ResTarget *target, Node *base)
{
	Node *source = target->val;
	Node *value;

	if (IsA(source, MultiAssignRef))
		source = pick_source(state, (MultiAssignRef *) source);
	if (IsA(source, SetToDefault) && target->indirection == NIL)
		source = column->default_expr != NULL ? copyObject(column->default_expr)
											  : (Node *) makeNullConst(UNKNOWNOID, -1, InvalidOid);
	else
		source = transformExpr(state, source, EXPR_KIND_UPDATE_SOURCE);

	if (target->indirection != NIL)
		return assign_part(state, column, target, base, source);

	/* JSON is converted as it is assigned, so that a document can keep its spelling. */
	if (exprType(source) == JSONBOID)
		return source;

	value = coerce_to_target_type(state, source, exprType(source), column->type, column->typmod,
								  COERCION_ASSIGNMENT, COERCE_IMPLICIT_CAST, -1);
	if (value == NULL)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("column \"%s\" is of type %s but expression is of type %s", column->name,
					   format_type_be(column->type), format_type_be(exprType(source))),
				errhint("You will need to rewrite or cast the expression."),
				parser_errposition(state, exprLocation(source)));
	return value;
}

/* Is the first word SET, and not a column of that name? */
static bool
starts_with_set(const char *text)
{
	if (pg_strncasecmp(text, "set", 3) != 0 || !(scanner_isspace(text[3]) || text[3] == '('))
		return false;
	for (text += 3; scanner_isspace(*text); text++)
		;
	return strchr("=[.", *text) == NULL;
}

/* Parses and plans a SET list, with or without that word.  Returns Assignments. */
List *
parse_assignments(const Scope *scope, const char *text)
{
	Environment *environment = scope->environment;
	Node **values = palloc0(environment->ncolumns * sizeof(Node *));
	bool *whole = palloc0(environment->ncolumns * sizeof(bool));
	List *assignments = NIL;
	Fragment fragment;
	UpdateStmt *update;
	ListCell *cell;

	text = names_trim(text);
	update =
		castNode(UpdateStmt,
				 fragment_begin(&fragment, scope,
								starts_with_set(text) ? "UPDATE t " : "UPDATE t SET ", text, ""));
	if (update->whereClause != NULL || update->fromClause != NIL || compat_has_returning(update))
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("a SET list cannot have a FROM, WHERE or RETURNING clause"),
				errhint("Write a condition as {\"set\": ..., \"where\": ...}."),
				parser_errposition(fragment.state, exprLocation(update->whereClause)));

	foreach(cell, update->targetList)
	{
		ResTarget *target = lfirst_node(ResTarget, cell);
		int column = find_assignable(&fragment, target);

		if (values[column] != NULL && (whole[column] || target->indirection == NIL))
			ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
					errmsg("multiple assignments to same column \"%s\"", target->name),
					parser_errposition(fragment.state, target->location));
		whole[column] = target->indirection == NIL;
		values[column] = analyze_assignment(
			fragment.state, &environment->columns[column], target,
			values[column] != NULL ? values[column] : expression_column(environment, column));
	}

	for (int column = 0; column < environment->ncolumns; column++)
	{
		if (values[column] == NULL)
			continue;
		assign_expr_collations(fragment.state, values[column]);
		assignments =
			lappend(assignments, wipes_plan_assignment(environment, column, values[column]));
		((Assignment *) llast(assignments))->from_json =
			exprType(values[column]) == JSONBOID && environment->columns[column].type != JSONBOID;
		environment->columns[column].assigned = true;
	}
	fragment_end(&fragment);
	return assignments;
}

/* The analyzed expressions of a fragment that is a select list and nothing more. */
static List *
analyze_list(Fragment *fragment, const Scope *scope, const char *text, ParseExprKind kind)
{
	Node *statement = fragment_begin(fragment, scope, "SELECT ", names_trim(text), "");
	SelectStmt *bare = makeNode(SelectStmt);
	List *nodes = NIL;
	ListCell *cell;

	bare->targetList = castNode(SelectStmt, statement)->targetList;
	bare->limitOption = castNode(SelectStmt, statement)->limitOption;
	if (bare->targetList == NIL || !equal(bare, statement))
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("expected an SQL expression, found \"%s\"", fragment->text));

	foreach(cell, bare->targetList)
	{
		ResTarget *target = lfirst_node(ResTarget, cell);

		/* transformExpr() expects its caller to have expanded this. */
		if (IsA(target->val, ColumnRef) &&
			IsA(linitial(((ColumnRef *) target->val)->fields), A_Star))
			ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
					errmsg("expected an SQL expression, found \"*\""),
					parser_errposition(fragment->state, target->location));
		if (target->name != NULL)
			ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
					errmsg("unexpected \"%s\" after the expression", target->name),
					parser_errposition(fragment->state, target->location));
		nodes = lappend(nodes, transformExpr(fragment->state, target->val, kind));
	}
	return nodes;
}

Expression *
parse_condition(const Scope *scope, const char *text)
{
	Fragment fragment;
	List *nodes;
	Node *condition;
	Expression *expression;

	text = names_trim(text);
	if (pg_strncasecmp(text, "where", 5) == 0 && scanner_isspace(text[5]))
		text += 5;
	nodes = analyze_list(&fragment, scope, text, EXPR_KIND_WHERE);
	if (list_length(nodes) > 1)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("expected one condition, found a list"),
				errhint("Join conditions with AND."));
	condition = coerce_to_boolean(fragment.state, linitial(nodes), "WHERE");
	assign_expr_collations(fragment.state, condition);
	expression = expression_plan(scope->environment, condition);
	fragment_end(&fragment);
	return expression;
}

/* A list of expressions, in parentheses or not.  Returns nodes for parse_coerce(). */
List *
parse_values(const Scope *scope, const char *text)
{
	Fragment fragment;
	List *nodes = analyze_list(&fragment, scope, text, EXPR_KIND_UPDATE_SOURCE);

	if (list_length(nodes) == 1 && IsA(linitial(nodes), RowExpr) &&
		linitial_node(RowExpr, nodes)->row_typeid == RECORDOID)
		nodes = linitial_node(RowExpr, nodes)->args;
	if (nodes == NIL)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("expected an SQL expression, found an empty row"));
	assign_list_collations(fragment.state, nodes);
	fragment_end(&fragment);
	return nodes;
}

/*
 * As an assignment would, except that text, which is how JSON yields a key,
 * converts to anything.  NULL if the types do not fit.
 */
Node *
parse_coerce(Node *node, Oid type, int32 typmod)
{
	Oid source = exprType(node);
	Node *result = coerce_to_target_type(NULL, node, source, type, typmod, COERCION_ASSIGNMENT,
										 COERCE_IMPLICIT_CAST, -1);

	if (result == NULL && (TypeCategory(source) == TYPCATEGORY_STRING || source == TEXTARRAYOID))
		result = coerce_to_target_type(NULL, node, source, type, typmod, COERCION_EXPLICIT,
									   COERCE_EXPLICIT_CAST, -1);
	if (result != NULL)
		assign_expr_collations(NULL, result);
	return result;
}

/* A call whose arguments have the right types already. */
Node *
parse_call(Oid function, Oid result_type, List *args)
{
	return (Node *) makeFuncExpr(function, result_type, args, get_typcollation(result_type),
								 DEFAULT_COLLATION_OID, COERCE_EXPLICIT_CALL);
}

/* to_jsonb() of columns that make up a composite type. */
Node *
parse_row_as_json(const Environment *environment, ColumnRange range, Oid type)
{
	RowExpr *row = makeNode(RowExpr);

	for (int i = range.first; i < range.end; i++)
		row->args = lappend(row->args, environment->columns[i].name != NULL
										   ? expression_column(environment, i)
										   : (Node *) makeNullConst(INT4OID, -1, InvalidOid));
	row->row_typeid = type;
	row->row_format = COERCE_EXPLICIT_CAST;
	row->location = -1;
	return parse_call(F_TO_JSONB, JSONBOID, list_make1(row));
}
