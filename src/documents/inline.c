/*
 * inline.c
 *		Inlines an IMMUTABLE evolve function.
 *
 * The planner inlines a SQL function of one expression, unless the function is
 * IMMUTABLE and its body only STABLE, as any with jsonb_build_object() is.  It
 * has to, since the result might go into an index.  Ours goes into a document,
 * and a call takes nearly as long as all else that an event needs.
 */
#include "postgres.h"

#include "catalog/pg_language.h"
#include "executor/functions.h"
#include "catalog/pg_proc.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/analyze.h"
#include "tcop/tcopprot.h"
#include "utils/builtins.h"
#include "utils/syscache.h"

#include "documents/inline.h"

/* The function's statement, analyzed, or NULL if it has several. */
static Query *
read_body(HeapTuple function, FuncExpr *call)
{
	bool isnull;
	Datum body = SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosqlbody, &isnull);
	ParseState *state;
	List *statements;

	if (!isnull)
	{
		Node *node = stringToNode(TextDatumGetCString(body));

		statements = IsA(node, List) ? linitial((List *) node) : list_make1(node);
		return list_length(statements) == 1 ? linitial(statements) : NULL;
	}

	state = make_parsestate(NULL);
	state->p_sourcetext =
		TextDatumGetCString(SysCacheGetAttr(PROCOID, function, Anum_pg_proc_prosrc, &isnull));
	statements = pg_parse_query(state->p_sourcetext);
	if (list_length(statements) != 1 || !IsA(linitial_node(RawStmt, statements)->stmt, SelectStmt))
		return NULL;
	sql_fn_parser_setup(state,
						prepare_sql_fn_parse_info(function, (Node *) call, call->inputcollid));
	return transformTopLevelStmt(state, linitial(statements));
}

/* The one expression that the statement consists of, or NULL. */
static Node *
sole_expression(const Query *query)
{
	if (query == NULL || query->commandType != CMD_SELECT || query->hasAggs ||
		query->hasWindowFuncs || query->hasTargetSRFs || query->hasSubLinks ||
		query->cteList != NIL || query->rtable != NIL || query->jointree->quals != NULL ||
		query->groupClause != NIL || query->groupingSets != NIL || query->havingQual != NULL ||
		query->limitCount != NULL || query->limitOffset != NULL ||
		list_length(query->targetList) != 1)
		return NULL;
	return (Node *) linitial_node(TargetEntry, query->targetList)->expr;
}

static Node *
substitute(Node *node, List *args)
{
	if (node != NULL && IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXTERN)
		return copyObject(list_nth(args, ((Param *) node)->paramid - 1));
	return expression_tree_mutator(node, substitute, args);
}

/*
 * The function's body over the call's arguments, or NULL.  The function must not
 * be strict, the caller has checked the right to execute it, and the arguments
 * are cheap to evaluate again.
 */
Node *
inline_immutable(FuncExpr *call)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(call->funcid));
	Form_pg_proc function;
	Node *body = NULL;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", call->funcid);
	function = (Form_pg_proc) GETSTRUCT(tuple);
	if (function->prolang == SQLlanguageId && function->provolatile == PROVOLATILE_IMMUTABLE &&
		!function->prosecdef && heap_attisnull(tuple, Anum_pg_proc_proconfig, NULL) &&
		!FmgrHookIsNeeded(call->funcid))
		body = sole_expression(read_body(tuple, call));
	ReleaseSysCache(tuple);

	if (body == NULL || exprType(body) != call->funcresulttype || contain_volatile_functions(body))
		return NULL;
	return substitute(body, call->args);
}
