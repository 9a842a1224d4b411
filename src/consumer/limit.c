/*
 * limit.c
 *		How many of the rows of receive() the calling statement will look at.
 *
 * The executor takes a function's whole result before a LIMIT or PL/pgSQL's INTO drops most of
 * it, and acknowledge() would cover events that nobody has seen.  So these lower max_events.
 * They also do so from outside a wrapper, which is any function that returns SETOF event.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"

#include "base/compat.h"
#include "consumer/limit.h"
#include "consumer/statement.h"

typedef struct LimitSearch
{
	const ExprContext *call;
	Oid event_type;
	int64 most;
} LimitSearch;

static bool
calls_wrapper(Node *node, void *event_type)
{
	if (node == NULL)
		return false;
	if (IsA(node, FuncExpr) && ((FuncExpr *) node)->funcretset &&
		((FuncExpr *) node)->funcresulttype == *(Oid *) event_type)
		return true;
	return expression_tree_walker(node, calls_wrapper, event_type);
}

/* Does the node make the call or, in a statement around the caller, that of a wrapper? */
static bool
is_source(const PlanState *node, LimitSearch *search)
{
	if (node->state == search->call->ecxt_estate)
		return node->ps_ExprContext == search->call;
	if (IsA(node, FunctionScanState))
		return calls_wrapper((Node *) ((FunctionScan *) node->plan)->functions,
							 &search->event_type);
	return IsA(node, ProjectSetState) &&
		   calls_wrapper((Node *) node->plan->targetlist, &search->event_type);
}

static bool returns_events(const PlanState *node, LimitSearch *search);

static bool
any_returns_events(PlanState **nodes, int count, LimitSearch *search)
{
	for (int i = 0; i < count; i++)
	{
		if (returns_events(nodes[i], search))
			return true;
	}
	return false;
}

/* Does the node pass on the call's rows?  An aggregate without groups has seen all of them. */
static bool
returns_events(const PlanState *node, LimitSearch *search)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (node == NULL || (IsA(node, AggState) && ((Agg *) node->plan)->aggstrategy == AGG_PLAIN))
		return false;
	if (IsA(node, SubqueryScanState))
		return returns_events(((SubqueryScanState *) node)->subplan, search);
	if (IsA(node, CteScanState))
		return returns_events(((CteScanState *) node)->cteplanstate, search);
	if (IsA(node, AppendState))
		return any_returns_events(((AppendState *) node)->appendplans,
								  ((AppendState *) node)->as_nplans, search);
	if (IsA(node, MergeAppendState))
		return any_returns_events(((MergeAppendState *) node)->mergeplans,
								  ((MergeAppendState *) node)->ms_nplans, search);
	return is_source(node, search) || returns_events(outerPlanState(node), search) ||
		   returns_events(innerPlanState(node), search);
}

/*
 * A Limit has computed its count and offset by the time that it asks for its first row.  It may
 * have had some rows already, from an earlier branch of a UNION.
 */
static bool
visit_node(PlanState *node, LimitSearch *search)
{
	const LimitState *limit;

	if (node == NULL)
		return false;
	limit = IsA(node, LimitState) ? (LimitState *) node : NULL;
	if (limit != NULL && !limit->noCount && limit->count > 0 &&
		limit->count - limit->position < search->most - limit->offset &&
		returns_events(node, search))
		search->most = Max(limit->count - limit->position + limit->offset, 1);
	return planstate_tree_walker(node, visit_node, search);
}

static void
visit_statement(PlanState *plan, uint64 rows, void *arg)
{
	LimitSearch *search = arg;

	if (rows != 0 && rows < (uint64) search->most && returns_events(plan, search))
		search->most = (int64) rows;
	(void) visit_node(plan, search);
}

/* Returns max_events, or less if the statement in whose context the call runs wants fewer rows. */
int
limit_max_events(const ExprContext *call, Oid event_type, int max_events)
{
	LimitSearch search = {.call = call, .event_type = event_type, .most = max_events};

	statement_visit_plans(call->ecxt_estate, visit_statement, &search);
	return (int) search.most;
}
