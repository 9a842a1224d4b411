/*
 * wipes.c
 *		Makes an assignment fail where a NULL operand would wipe the value that it builds on.
 *
 * In "total = total + amount", one event without an amount would lose all the earlier
 * ones.  So the expression becomes "total + coalesce(amount, FAIL)", which costs one
 * jump.  That is done to each call that has the column's own value, or a part of it,
 * among its arguments.  A NULL that the rule asks for is no operand of such a call, and
 * so is still assigned: "x = NULL", an arm of a CASE, or nullif().  Nor is anything done
 * where the rule itself deals with a NULL: in a condition, or before coalesce()'s last argument.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "rewrite/rewriteManip.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "rules/wipes.h"

/* Where in an assignment's expression we are. */
typedef struct Place
{
	const Environment *environment;
	int column;
	bool is_result; /* a NULL here makes the whole value NULL */
} Place;

static Node *guard(Node *node, Place *place);

/* The arguments of an operator or function, or NULL for another node.  Sets *is_strict. */
static List **
call_arguments(Node *node, bool *is_strict)
{
	*is_strict = false;
	if (IsA(node, BoolExpr))
	{
		*is_strict = ((BoolExpr *) node)->boolop == NOT_EXPR;
		return &((BoolExpr *) node)->args;
	}
	if (IsA(node, FuncExpr))
	{
		*is_strict = func_strict(((FuncExpr *) node)->funcid);
		return &((FuncExpr *) node)->args;
	}
	if (!IsA(node, OpExpr))
		return NULL;
	set_opfuncid((OpExpr *) node);
	*is_strict = func_strict(((OpExpr *) node)->opfuncid);
	return &((OpExpr *) node)->args;
}

/* The input of a node that passes a NULL on, as a cast does; or NULL for another node. */
static Node *
passed_on(Node *node)
{
	switch (nodeTag(node))
	{
		case T_RelabelType:
			return (Node *) ((RelabelType *) node)->arg;
		case T_CoerceViaIO:
			return (Node *) ((CoerceViaIO *) node)->arg;
		case T_CoerceToDomain:
			return (Node *) ((CoerceToDomain *) node)->arg;
		case T_ArrayCoerceExpr:
			return (Node *) ((ArrayCoerceExpr *) node)->arg;
		case T_CollateExpr:
			return (Node *) ((CollateExpr *) node)->arg;
		case T_NamedArgExpr:
			return (Node *) ((NamedArgExpr *) node)->arg;
		case T_NullIfExpr:
			return linitial(((NullIfExpr *) node)->args);
		default:
			return NULL;
	}
}

/* Is the node a NULL that the rule spells out? */
static bool
is_null_literal(Node *node)
{
	return IsA(node, Const) && ((Const *) node)->constisnull;
}

/* What a strict call does to a value among its arguments. */
static OwnUse
use_of_call(Node *call)
{
	OpExpr *operation = (OpExpr *) call;
	char *name;

	if (IsA(call, FuncExpr) && (((FuncExpr *) call)->funcformat == COERCE_IMPLICIT_CAST ||
								((FuncExpr *) call)->funcformat == COERCE_EXPLICIT_CAST))
		return OWN_COPIED;
	if (IsA(call, FuncExpr) && (((FuncExpr *) call)->funcid == F_JSONB_SET ||
								((FuncExpr *) call)->funcid == F_JSONB_INSERT))
		return OWN_ADDED_TO;
	if (!IsA(call, OpExpr) || list_length(operation->args) != 2)
		return OWN_CHANGED;
	name = get_opname(operation->opno);
	return strcmp(name, "+") == 0 || strcmp(name, "||") == 0 ||
				   (strcmp(name, "-") == 0 && operation->opresulttype != JSONBOID)
			   ? OWN_ADDED_TO
			   : OWN_CHANGED;
}

/* What the expression does with the column's value, if it is sure to be NULL when that is. */
static OwnUse
find_own_use(Node *node, int column)
{
	OwnUse use = OWN_NOT_NEEDED;
	bool is_strict;
	List **args = call_arguments(node, &is_strict);

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (expression_is_column(node, column))
		return OWN_COPIED;
	if (passed_on(node) != NULL)
		return find_own_use(passed_on(node), column);
	if (IsA(node, SubLink) && ((SubLink *) node)->subLinkType == EXPR_SUBLINK)
	{
		Query *query = castNode(Query, ((SubLink *) node)->subselect);

		return find_own_use((Node *) linitial_node(TargetEntry, query->targetList)->expr, column);
	}
	if (IsA(node, CaseExpr))
	{
		List *results = list_make1(((CaseExpr *) node)->defresult);

		foreach_ptr(CaseWhen, arm, ((CaseExpr *) node)->args)
			results = lappend(results, arm->result);
		foreach_ptr(Node, result, results)
		{
			OwnUse part = find_own_use(result, column);

			if (part == OWN_NOT_NEEDED && !is_null_literal(strip_implicit_coercions(result)))
				return OWN_NOT_NEEDED;
			use = Max(use, part);
		}
		return use;
	}
	for (int i = 0; is_strict && i < list_length(*args); i++)
	{
		OwnUse part = find_own_use(list_nth(*args, i), column);

		use = Max(use, part);
	}
	return use == OWN_NOT_NEEDED ? use : Max(use, use_of_call(node));
}

/* Has the expression a nullif(), or a NULL that is spelt out? */
static bool
may_clear(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, may_clear, context, 0);
	return IsA(node, NullIfExpr) || is_null_literal(node) ||
		   expression_tree_walker(node, may_clear, context);
}

/* The value, or an error if it is NULL.  With "if_set", only if the column has a value to lose. */
static Node *
or_fail(Node *value, const Place *place, bool if_set)
{
	Node *failure = expression_wipe_failure(exprType(value));
	CoalesceExpr *result;

	/* A column's own NOT NULL will object, unless a trigger mends the row first. */
	if ((place->is_result && place->environment->columns[place->column].required) ||
		(IsA(value, Const) && !((Const *) value)->constisnull))
		return value;

	/* The server expects to find a named argument directly under its call. */
	if (IsA(value, NamedArgExpr))
	{
		NamedArgExpr *named = (NamedArgExpr *) value;

		named->arg = (Expr *) or_fail((Node *) named->arg, place, if_set);
		return value;
	}
	if (if_set)
	{
		NullTest *is_set = makeNode(NullTest);
		CaseWhen *arm = makeNode(CaseWhen);
		CaseExpr *choice = makeNode(CaseExpr);

		is_set->arg = (Expr *) expression_column(place->environment, place->column);
		is_set->nulltesttype = IS_NOT_NULL;
		arm->expr = (Expr *) is_set;
		arm->result = (Expr *) failure;
		choice->casetype = exprType(value);
		choice->args = list_make1(arm);
		choice->defresult = (Expr *) makeNullConst(exprType(value), -1, InvalidOid);
		choice->location = arm->location = is_set->location = -1;
		failure = (Node *) choice;
	}
	result = makeNode(CoalesceExpr);
	result->coalescetype = exprType(value);
	result->coalescecollid = exprCollation(value);
	result->args = list_make2(value, failure);
	result->location = -1;
	return (Node *) result;
}

/* Does the expression, or a query in it, read the column that is being assigned? */
static bool
reads_own(Node *node, Place *place)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, reads_own, place, 0);
	return expression_is_column(node, place->column) ||
		   expression_tree_walker(node, reads_own, place);
}

/* Guards a call that has the column's own value among its arguments. */
static Node *
guard_call(Node *call, List *args, bool is_strict, const Place *place)
{
	Place inner = *place;
	bool has_subject = false;
	ListCell *cell;

	/* Arithmetic on an element or a key, as in "m['a'] = m['a'] + 1", has no default to start from. */
	bool counts_part = !place->is_result && IsA(call, OpExpr) &&
					   TypeCategory(exprType(call)) == TYPCATEGORY_NUMERIC;

	inner.is_result &= is_strict;
	foreach(cell, args)
	{
		bool is_own = reads_own(lfirst(cell), &inner);
		Node *arg = is_own ? guard(lfirst(cell), &inner) : lfirst(cell);

		/* The first argument with the column's value is what is built on, and the rest are operands. */
		if (is_strict && (!is_own || has_subject || counts_part))
			arg = or_fail(arg, place, is_own);
		has_subject |= is_own;
		lfirst(cell) = arg;
	}

	/* A function that takes NULL may well cope with it, so only its result tells. */
	return is_strict || !place->is_result ? call : or_fail(call, place, true);
}

/* Returns the expression with its guards.  It may change the one that it is given. */
static Node *
guard(Node *node, Place *place)
{
	Place inner = *place;
	bool is_strict;
	List **args;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (!reads_own(node, place) || IsA(node, NullTest) || IsA(node, BooleanTest) ||
		IsA(node, DistinctExpr) || IsA(node, FromExpr) || IsA(node, Aggref))
		return node;
	if ((args = call_arguments(node, &is_strict)) != NULL)
		return guard_call(node, *args, is_strict, place);

	if (IsA(node, CaseExpr))
	{
		CaseExpr *choice = (CaseExpr *) node;

		foreach_ptr(CaseWhen, arm, choice->args)
			arm->result = (Expr *) guard((Node *) arm->result, place);
		choice->defresult = (Expr *) guard((Node *) choice->defresult, place);
		return node;
	}
	if (IsA(node, CoalesceExpr))
	{
		List *choices = ((CoalesceExpr *) node)->args;

		llast(choices) = guard(llast(choices), place);
		return node;
	}

	inner.is_result &= passed_on(node) != NULL;
	if (IsA(node, Query))
		return (Node *) query_tree_mutator((Query *) node, guard, &inner, 0);

	/* A look-up that finds no row gives NULL too. */
	if (IsA(node, SubLink) && place->is_result &&
		find_own_use(node, place->column) != OWN_NOT_NEEDED)
		return or_fail(expression_tree_mutator(node, guard, &inner), place, true);
	return expression_tree_mutator(node, guard, &inner);
}

/* Plans the assignment of an analyzed value to a column, with the guards that it needs. */
Assignment *
wipes_plan_assignment(Environment *environment, int column, Node *value)
{
	Place place = {environment, column, true};
	Assignment *assignment = expression_assignment(column, NULL);

	/* Planning shows what is inside the SQL functions that can be inlined, but makes a subquery a plan. */
	if (!checkExprHasSubLink(value))
	{
		assignment->value = expression_plan(environment, value);
		value = (Node *) assignment->value->expr;
	}
	assignment->own_use = find_own_use(value, column);
	assignment->may_clear = may_clear(value, NULL);
	value = guard(copyObject(value), &place);
	if (assignment->value != NULL)
		assignment->value->expr = (Expr *) value;
	else
		assignment->value = expression_plan(environment, value);
	return assignment;
}
