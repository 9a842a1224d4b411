/*
 * statement.c
 *		Plans and runs the statements of a query projection.
 *
 * They are written as SQL, in which parameters stand for parts of the user's parsed query, so
 * that the user's text is never cut up.  SQL has no way to ask for an aggregate's state, but
 * the executor has, for parallel queries: a plan's Agg node is switched to that mode.  That
 * is also why the plans are kept here, and not in the server's plan cache.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/executor.h"
#include "executor/nodeAgg.h"
#include "jit/jit.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/cost.h"
#include "parser/analyze.h"
#include "parser/parser.h"
#include "storage/lmgr.h"
#include "tcop/tcopprot.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "base/changes.h"
#include "base/names.h"
#include "query/layout.h"
#include "query/statement.h"

/* The planner's estimate for rows in memory. */
#define ASSUMED_ROWS 100

/* A plan that a model keeps.  It holds while the system catalogs do not change. */
typedef struct Statement
{
	Drafter drafter;
	const Measure *measure;
	Oid relid;
	uint64 changes;
	MemoryContext context; /* of the next two; NULL if there is no plan */
	const char *sql;
	PlannedStmt *plan;
} Statement;

typedef struct Planner
{
	bool seqscan;
	bool bitmapscan;
	bool hashjoin;
	bool mergejoin;
	bool partitionwise_aggregate;
	bool jit;
	int workers;
} Planner;

typedef struct Receiver
{
	DestReceiver base;
	const Execution *execution;
	MemoryContext row_context;
} Receiver;

typedef struct Embedding
{
	const Draft *draft;
	Query *query; /* the innermost so far */
} Embedding;

/* Returns the text that stands for an expression.  Its Vars refer to the FROM of the SELECT that it is in. */
char *
statement_embed(Draft *draft, const void *expression)
{
	draft->expressions = lappend(draft->expressions, copyObjectImpl(expression));
	return psprintf("$%d", STATEMENT_PARAMS + list_length(draft->expressions));
}

/* Adds an empty set of rows that statements can read by name.  It spills to disk beyond work_mem. */
EphemeralNamedRelation
statement_add_rows(QueryEnvironment *environment, const char *name, TupleDesc desc)
{
	EphemeralNamedRelation rows = palloc0(sizeof(EphemeralNamedRelationData));

	rows->md = (EphemeralNamedRelationMetadataData){.name = pstrdup(name),
													.tupdesc = desc,
													.enrtype = ENR_NAMED_TUPLESTORE,
													.enrtuples = ASSUMED_ROWS};
	rows->reldata = tuplestore_begin_heap(false, false, work_mem);
	register_ENR(environment, rows);
	return rows;
}

static Node *
resolve_parameter(ParseState *state, ParamRef *reference)
{
	const Draft *draft = state->p_ref_hook_state;
	Param *param = makeNode(Param);
	int number = reference->number;
	const Node *value =
		number > STATEMENT_PARAMS
			? list_nth(draft->expressions, number - STATEMENT_PARAMS - 1)
			: (Node *) makeNullConst(number < STATEMENT_PARAMS ? INT8OID : TEXTARRAYOID, -1,
									 InvalidOid);

	param->paramkind = PARAM_EXTERN;
	param->paramid = number;
	param->paramtype = exprType(value);
	param->paramtypmod = exprTypmod(value);
	param->paramcollid = exprCollation(value);
	param->location = -1;
	return (Node *) param;
}

static void
set_up_parser(ParseState *state, void *draft)
{
	state->p_paramref_hook = resolve_parameter;
	state->p_ref_hook_state = draft;
}

static Query *
parse(const Draft *draft, const char *sql, QueryEnvironment *environment)
{
	return parse_analyze_withcb(linitial(raw_parser(sql, RAW_PARSE_DEFAULT)), sql, set_up_parser,
								unconstify(Draft *, draft), environment);
}

/* Puts the expressions in place of the parameters that stand for them. */
static Node *
embed(Node *node, void *arg)
{
	Embedding *embedding = arg;

	if (node == NULL)
		return NULL;
	if (IsA(node, Param) && ((Param *) node)->paramkind == PARAM_EXTERN &&
		((Param *) node)->paramid > STATEMENT_PARAMS)
	{
		node = list_nth(embedding->draft->expressions,
						((Param *) node)->paramid - STATEMENT_PARAMS - 1);
		embedding->query->hasAggs |= IsA(node, Aggref);
		return copyObjectImpl(node);
	}
	if (IsA(node, Query))
	{
		Embedding inner = {embedding->draft, copyObjectImpl(node)};

		return (Node *) query_tree_mutator(inner.query, embed, &inner, QTW_DONT_COPY_QUERY);
	}
	return expression_tree_mutator(node, embed, arg);
}

/*
 * The projection's query over those rows that meet the draft's condition.  If they are isolated,
 * its own conditions meet no other row, and cannot draw the planner to another index.
 *
 * As for any reader of events, the right to read them was checked on the store's table.
 */
static Query *
restrict_query(const Model *model, const Draft *draft, bool isolates_rows)
{
	List *columns = NIL;
	Query *rows;

	foreach_ptr(char, name, model->analysis->columns)
		columns = lappend(columns, name[0] != '\0' ? psprintf("e.%s", quote_identifier(name))
												   : pstrdup("NULL"));
	rows = parse(draft,
				 psprintf("SELECT %s FROM %s e WHERE %s%s", layout_join(columns),
						  names_of_relation(draft->relid), draft->condition,
						  isolates_rows ? " OFFSET 0" : ""),
				 NULL);
	compat_check_as_user(rows, store_describe_table(draft->relid).owner);
	return analysis_copy_over(model->analysis, rows);
}

static Query *
analyze(const Execution *execution, const Draft *draft, bool isolates_rows)
{
	Query *source =
		draft->condition != NULL ? restrict_query(execution->model, draft, isolates_rows) : NULL;
	Query *query;
	List *rewritten;

	if (draft->sql == NULL)
	{
		model_break_ties(execution->model, source);
		return source;
	}
	query = parse(draft, draft->sql, execution->environment);
	if (source != NULL)
		compat_flatten_groups(query);
	query = (Query *) embed((Node *) query, &(Embedding){draft, NULL});
	if (source != NULL)
	{
		Assert(query->rtable == NIL);
		query->rtable = source->rtable;
		query->jointree = source->jointree;
		query->hasSubLinks = source->hasSubLinks;
		return query;
	}
	rewritten = pg_rewrite_query(query);
	if (list_length(rewritten) != 1)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the tables of a query projection cannot have rules"));
	return linitial(rewritten);
}

static bool
split_calls(Node *node, void *split)
{
	if (node != NULL && IsA(node, Aggref))
	{
		((Aggref *) node)->aggsplit |= *(AggSplit *) split;
		return false;
	}
	return node != NULL && expression_tree_walker(node, split_calls, split);
}

/* Switches the plan's last aggregation.  The calls already have the types that they then take and give. */
static void
split_aggregation(Plan *plan, AggSplit split)
{
	while (plan != NULL && !IsA(plan, Agg))
		plan = plan->lefttree;
	if (plan == NULL)
		elog(ERROR, "the plan of a query projection has no aggregation");
	((Agg *) plan)->aggsplit |= split;
	(void) split_calls((Node *) list_make2(plan->targetlist, plan->qual), &split);
}

/* Returns the settings as they were. */
static Planner
set_planner(Planner wanted)
{
	Planner before = {enable_seqscan,
					  enable_bitmapscan,
					  enable_hashjoin,
					  enable_mergejoin,
					  enable_partitionwise_aggregate,
					  jit_enabled,
					  max_parallel_workers_per_gather};

	enable_seqscan = wanted.seqscan;
	enable_bitmapscan = wanted.bitmapscan;
	enable_hashjoin = wanted.hashjoin;
	enable_mergejoin = wanted.mergejoin;
	enable_partitionwise_aggregate = wanted.partitionwise_aggregate;
	jit_enabled = wanted.jit;
	max_parallel_workers_per_gather = wanted.workers;
	return before;
}

/*
 * A generic plan is for any range and any number of rows, and finds everything by index.  Any other
 * is the planner's choice, with as many workers as an index build.  Both end in a single Agg node.
 */
static PlannedStmt *
make_plan(Query *query, const Draft *draft, bool is_generic, ParamListInfo params)
{
	Planner saved = set_planner(is_generic ? (Planner){0}
										   : (Planner){true, true, true, true, false, false,
													   max_parallel_maintenance_workers});
	PlannedStmt *plan;

	PG_TRY();
	{
		plan = pg_plan_query(query, draft->sql != NULL ? draft->sql : "", CURSOR_OPT_PARALLEL_OK,
							 params);
	}
	PG_CATCH();
	{
		(void) set_planner(saved);
		PG_RE_THROW();
	}
	PG_END_TRY();
	(void) set_planner(saved);
	if (draft->split != AGGSPLIT_SIMPLE)
		split_aggregation(plan->planTree, draft->split);
	return plan;
}

static bool
receive_row(TupleTableSlot *slot, DestReceiver *self)
{
	const Receiver *receiver = (Receiver *) self;
	const Execution *execution = receiver->execution;
	TupleDesc desc = execution->into->md.tupdesc;
	MemoryContext caller = MemoryContextSwitchTo(receiver->row_context);
	Datum *values = palloc(desc->natts * sizeof(Datum));
	bool *nulls = palloc(desc->natts * sizeof(bool));

	Assert(slot->tts_tupleDescriptor->natts == desc->natts);
	slot_getallattrs(slot);
	memcpy(values, slot->tts_values, desc->natts * sizeof(Datum));
	memcpy(nulls, slot->tts_isnull, desc->natts * sizeof(bool));
	if (execution->hook != NULL)
		execution->hook(execution->model, values, nulls);
	tuplestore_putvalues(execution->into->reldata, desc, values, nulls);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(receiver->row_context);
	return true;
}

/* Rows are stored as they come, so a column of another type would be misread. */
static void
check_columns(DestReceiver *self, int operation, TupleDesc given)
{
	TupleDesc wanted = ((Receiver *) self)->execution->into->md.tupdesc;
	bool fits = given->natts == wanted->natts;

	for (int i = 0; fits && i < wanted->natts; i++)
		fits = getBaseType(TupleDescAttr(given, i)->atttypid) ==
			   getBaseType(TupleDescAttr(wanted, i)->atttypid);
	if (!fits)
		elog(ERROR, "a statement of a query projection returns other columns than expected");
}

static void
do_nothing(DestReceiver *self)
{
}

/* Puts a state in place of the aggregate's initial condition. */
static void
plant_seed(PlanState *node, const NullableDatum *seed)
{
	AggState *aggregation = (AggState *) node;

	if (!IsA(node, AggState) || aggregation->numtrans != 1)
		elog(ERROR, "the plan of a query projection is not that of one aggregate");
	aggregation->pertrans->initValue = seed->value;
	aggregation->pertrans->initValueIsNull = seed->isnull;
}

static void
execute(const Execution *execution, PlannedStmt *plan, const char *sql)
{
	MemoryContext context = AllocSetContextCreate(
		CurrentMemoryContext, "projection_daemon statement", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);
	Receiver receiver = {
		{receive_row, check_columns, do_nothing, do_nothing, DestNone},
		execution,
		AllocSetContextCreate(context, "projection_daemon row", ALLOCSET_DEFAULT_SIZES)};
	QueryDesc *query;

	CommandCounterIncrement();
	PushActiveSnapshot(execution->snapshot != InvalidSnapshot ? execution->snapshot
															  : GetLatestSnapshot());
	query = CreateQueryDesc(plan, sql != NULL ? sql : "", GetActiveSnapshot(), InvalidSnapshot,
							execution->into != NULL ? &receiver.base : None_Receiver,
							execution->params, execution->environment, 0);
	ExecutorStart(query, 0);
	if (execution->seed != NULL)
		plant_seed(query->planstate, execution->seed);
	compat_executor_run(query);
	ExecutorFinish(query);
	ExecutorEnd(query);
	FreeQueryDesc(query);
	PopActiveSnapshot();
	CommandCounterIncrement();
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

static Statement *
find_statement(Model *model, Drafter drafter, const Measure *measure, Oid relid)
{
	MemoryContext caller;
	Statement *added;

	foreach_ptr(Statement, statement, model->statements)
	{
		if (statement->drafter == drafter && statement->measure == measure &&
			statement->relid == relid)
			return statement;
	}
	caller = MemoryContextSwitchTo(GetMemoryChunkContext(model));
	added = palloc(sizeof(Statement));
	*added = (Statement){.drafter = drafter, .measure = measure, .relid = relid};
	model->statements = lappend(model->statements, added);
	MemoryContextSwitchTo(caller);
	return added;
}

/* Takes the locks that the executor expects, and returns whether the plan still holds. */
static bool
lock_plan(const Statement *statement)
{
	if (statement->changes != changes_count())
		return false;
	foreach_ptr(RangeTblEntry, entry, statement->plan->rtable)
	{
		if (entry->rtekind == RTE_RELATION)
			LockRelationOid(entry->relid, entry->rellockmode);
	}
	return statement->changes == changes_count();
}

/* Runs a statement with a plan that is kept.  The relid is for the draft, if it reads events. */
void
statement_run(const Execution *execution, Drafter drafter, const Measure *measure, Oid relid)
{
	Statement *statement = find_statement(execution->model, drafter, measure, relid);

	if (!lock_plan(statement))
	{
		MemoryContext work = AllocSetContextCreate(
			CurrentMemoryContext, "projection_daemon planning", ALLOCSET_DEFAULT_SIZES);
		MemoryContext caller = MemoryContextSwitchTo(work);
		uint64 changes = changes_count();
		Draft draft = {.relid = relid};
		PlannedStmt *plan;

		drafter(&draft, execution->model, measure);
		plan = make_plan(analyze(execution, &draft, true), &draft, true, NULL);
		statement->changes = 0;
		if (statement->context == NULL)
			statement->context = AllocSetContextCreate(
				GetMemoryChunkContext(statement), "projection_daemon plan", ALLOCSET_SMALL_SIZES);
		MemoryContextReset(statement->context);
		MemoryContextSwitchTo(statement->context);
		statement->plan = copyObjectImpl(plan);
		statement->sql = pstrdup(draft.sql);
		statement->changes = changes;
		MemoryContextSwitchTo(caller);
		MemoryContextDelete(work);
	}
	execute(execution, statement->plan, statement->sql);
}

/* Plans a statement over many rows for this one time, in the current memory context, and runs it. */
void
statement_run_once(const Execution *execution, const Draft *draft, bool isolates_rows)
{
	Query *query = analyze(execution, draft, isolates_rows);

	execute(execution, make_plan(query, draft, false, execution->params), draft->sql);
}
