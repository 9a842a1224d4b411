/*
 * row_filter.c
 *		The argument "rows": a condition over a fold's key.
 *
 * It reads only the key, so it is known before a row is computed whether that is wanted.  It is
 * parsed and evaluated as the projection's owner, under the projection's settings.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "executor/executor.h"
#include "optimizer/optimizer.h"
#include "parser/parse_clause.h"
#include "parser/parse_collate.h"
#include "parser/parse_relation.h"
#include "parser/parser.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "base/names.h"
#include "recompute/row_filter.h"

/* Makes the error's position refer to the user's text. */
static void
report_position(void *condition)
{
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(condition);
	}
	errcontext("argument \"rows\"");
}

/* The expression that is all of a text. */
static Node *
parse_alone(const char *condition)
{
	SelectStmt *select = castNode(
		SelectStmt, linitial_node(RawStmt, raw_parser(condition, RAW_PARSE_PLPGSQL_EXPR))->stmt);
	SelectStmt *bare = makeNode(SelectStmt);
	ResTarget *item = list_length(select->targetList) == 1 ? linitial(select->targetList) : NULL;

	/* A lone * is a select list, but no expression. */
	bare->targetList = select->targetList;
	if (item == NULL || item->name != NULL || !equal(select, bare) ||
		(IsA(item->val, ColumnRef) && IsA(linitial(((ColumnRef *) item->val)->fields), A_Star)))
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("rows must be one condition, and nothing more"));
	return item->val;
}

/* Raises an error unless the condition gives one answer for each key. */
static void
check_condition(Relation table, List *keys, const ParseState *state, Node *condition)
{
	Bitmapset *read = NULL;

	if (state->p_hasSubLinks || contain_volatile_functions(condition))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("rows cannot have a subquery or a volatile function"));
	pull_varattnos(condition, 1, &read);
	foreach_ptr(char, name, keys)
		read = bms_del_member(read, get_attnum(RelationGetRelid(table), name) -
										FirstLowInvalidHeapAttributeNumber);
	if (!bms_is_empty(read))
		ereport(ERROR, errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
				errmsg("rows can read only the key of table %s",
					   names_of_relation(RelationGetRelid(table))),
				errdetail("That is: %s.", names_join(keys)));
}

/* Parses a condition over these columns of a table.  *sql gets it as the server spells it. */
Node *
row_filter_parse(Oid relid, List *keys, const char *condition, const char **sql)
{
	ErrorContextCallback callback = {error_context_stack, report_position,
									 unconstify(char *, condition)};
	Relation table = table_open(relid, AccessShareLock);
	ParseState *state = make_parsestate(NULL);
	Node *node;

	error_context_stack = &callback;
	state->p_sourcetext = condition;
	addNSItemToQuery(
		state, addRangeTableEntryForRelation(state, table, AccessShareLock, NULL, false, true),
		false, true, true);
	node = transformWhereClause(state, parse_alone(condition), EXPR_KIND_WHERE, "rows");
	assign_expr_collations(state, node);
	check_condition(table, keys, state, node);
	error_context_stack = callback.previous;

	*sql = deparse_expression(node, deparse_context_for(RelationGetRelationName(table), relid),
							  false, false);
	free_parsestate(state);
	table_close(table, NoLock);
	return node;
}

static bool
passes(const KeyFilter *base, const Datum *key)
{
	const RowFilter *filter = (const RowFilter *) base;
	TupleTableSlot *slot = filter->context->ecxt_scantuple;

	for (int i = 0; i < filter->target->nkeys; i++)
	{
		int column = filter->target->keys[i].column;

		slot->tts_values[column] = key[column];
		slot->tts_isnull[column] = false;
	}
	return ExecQualAndReset(filter->state, filter->context);
}

/* Compiles a condition in the current memory context.  The program's applier is open. */
RowFilter *
row_filter_open(const Program *program, const char *condition)
{
	Relation table = table_open(program->target.relid, AccessShareLock);
	RowFilter *filter = palloc0(sizeof(RowFilter));
	List *keys = NIL;
	Node *node;

	for (int i = 0; i < program->target.nkeys; i++)
		keys = lappend(keys,
					   pstrdup(program->environment.columns[program->target.keys[i].column].name));
	node = row_filter_parse(program->target.relid, keys, condition, &filter->sql);
	filter->base.passes = passes;
	filter->target = &program->target;
	filter->state = ExecInitQual(list_make1(expression_planner((Expr *) node)), NULL);
	filter->context = CreateStandaloneExprContext();
	filter->context->ecxt_scantuple = ExecStoreAllNullTuple(
		MakeSingleTupleTableSlot(CreateTupleDescCopy(table->rd_att), &TTSOpsVirtual));
	table_close(table, NoLock);
	return filter;
}

/* The same for a scratch fold, which from then on computes no other rows.  NULL without a condition. */
RowFilter *
row_filter_for_scratch(Scratch *scratch, const char *condition)
{
	RowFilter *filter;

	if (condition == NULL)
		return NULL;
	if (!scratch->program->independent)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot compute only some rows of \"%s\"", scratch->extent.projection->name),
				errdetail("A condition on one row decides whether an event goes to another."),
				errhint("Leave out rows."));
	scratch_check_recomputable(scratch);
	filter = row_filter_open(scratch->program, condition);
	scratch->fold->filter = &filter->base;
	return filter;
}
