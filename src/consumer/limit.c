/*
 * limit.c
 *		How many of the rows of receive() the calling statement will look at.
 *
 * The executor takes a function's whole result before a LIMIT or PL/pgSQL's INTO drops most of
 * it, and acknowledge() would cover events that nobody has seen.  So these lower max_events.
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
	int64 most;
} LimitSearch;

/* Does the node pass on the call's rows?  An aggregate without groups has seen all of them. */
static bool
returns_events(const PlanState *node, const ExprContext *call)
{
	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (node == NULL || (IsA(node, AggState) && ((Agg *) node->plan)->aggstrategy == AGG_PLAIN))
		return false;
	if (IsA(node, SubqueryScanState))
		return returns_events(((SubqueryScanState *) node)->subplan, call);
	if (IsA(node, CteScanState))
		return returns_events(((CteScanState *) node)->cteplanstate, call);
	return node->ps_ExprContext == call || returns_events(outerPlanState(node), call) ||
		   returns_events(innerPlanState(node), call);
}

/* A Limit has computed its count and offset by the time that it asks for its first row. */
static bool
visit_node(PlanState *node, LimitSearch *search)
{
	const LimitState *limit = IsA(node, LimitState) ? (LimitState *) node : NULL;

	if (limit != NULL && !limit->noCount && limit->count > 0 &&
		limit->count < search->most - limit->offset && returns_events(node, search->call))
		search->most = limit->count + limit->offset;
	return planstate_tree_walker(node, visit_node, search);
}

/* Returns max_events, or less if the statement in whose context the call runs wants fewer rows. */
int
limit_max_events(const ExprContext *call, int max_events)
{
	LimitSearch search = {.call = call, .most = max_events};
	uint64 rows;
	PlanState *plan = statement_find_plan(call->ecxt_estate, &rows);

	if (rows != 0 && rows < (uint64) max_events && returns_events(plan, call))
		search.most = (int64) rows;
	if (plan != NULL)
		(void) visit_node(plan, &search);

	/* The WITH queries that write and that nothing has read run after the plan. */
	else if (call->ecxt_estate != NULL)
	{
		foreach_ptr(PlanState, writer, call->ecxt_estate->es_auxmodifytables)
			(void) visit_node(writer, &search);
	}
	return (int) search.most;
}
