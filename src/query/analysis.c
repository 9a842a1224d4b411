/*
 * analysis.c
 *		Parses a projection's query, and refuses one that cannot be kept current.
 *
 * A query can be kept current if what FROM and WHERE make of each row of its table depends
 * on that row alone.  The table can then be read a range at a time.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "access/transam.h"
#include "catalog/pg_aggregate.h"
#include "catalog/pg_class.h"
#include "catalog/pg_language.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/analyze.h"
#include "parser/parse_coerce.h"
#include "parser/parser.h"
#include "parser/parsetree.h"
#include "rewrite/rewriteHandler.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/syscache.h"

#include "base/names.h"
#include "base/settings.h"
#include "query/analysis.h"

#define CHANGES_BY_ITSELF "Its value can change although no row has been appended."
#define FILTER_WHEN_READING                                                                        \
	"Store the value in a column of the events, or group by time and filter in a view of the target."
#define JOIN_IN_VIEW "Group by the id, and join in a view of the target."
#define DO_IN_VIEW "Leave it out, and apply it in a view of the target."

typedef struct Inspection
{
	const char *text;
	const RangeTblEntry *table; /* the one that may be read */
} Inspection;

/* Finds the columns of one range table entry that a query uses. */
typedef struct Usage
{
	const Query *query;
	int index;
	int depth;
	Bitmapset *columns;
} Usage;

typedef struct Inlining
{
	const CommonTableExpr *with;
	int depth;
} Inlining;

void
analysis_refuse(const char *construct, const char *reason, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("a query projection cannot use %s", construct),
			reason != NULL ? errdetail("%s", reason) : 0, errhint("%s", hint));
}

/* Makes a syntax error's position refer to the query. */
static void
report_position(void *text)
{
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(position);
		internalerrquery(text);
	}
}

/*
 * Does a stable function of the server depend on more than its arguments and the settings that
 * a projection records?  Most are stable only for the time zone or a type's output function.
 */
static bool
reads_environment(Oid function)
{
	static const char *const prefixes[] = {
		"pg_",		 "has_",	   "txid_",		   "current_",		"to_reg",
		"reg",		 "table_to_",  "schema_to_",   "database_to_",	"obj_desc",
		"col_desc",	 "shobj_desc", "row_security", "format_type",	"mxid_age",
		"enum_last", "enum_first", "enum_range",   "oidvectortypes"};
	const char *name = get_func_name(function);
	int nargs = get_func_nargs(function);

	for (size_t i = 0; i < lengthof(prefixes); i++)
	{
		if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0 && strncmp(name, "regexp", 6) != 0)
			return strcmp(name, "pg_typeof") != 0;
	}
	return (nargs == 0 && strstr(name, "_build_") == NULL) ||
		   (nargs == 1 && strcmp(name, "age") == 0);
}

/* Does a function always give the same result for the same arguments, under recorded settings? */
bool
analysis_is_repeatable(Oid function)
{
	char volatility = func_volatile(function);

	if (volatility != PROVOLATILE_STABLE)
		return volatility == PROVOLATILE_IMMUTABLE;
	if (function < FirstNormalObjectId)
		return !reads_environment(function);
	return strcmp(get_namespace_name(get_func_namespace(function)), EXTENSION_NAME) == 0 &&
		   get_func_nargs(function) > 0;
}

/* For check_functions_in_node(). */
static bool
check_function(Oid function, void *arg)
{
	if (analysis_is_repeatable(function))
		return false;
	analysis_refuse(psprintf("function %s()", get_func_name(function)), CHANGES_BY_ITSELF,
					function < FirstNormalObjectId
						? FILTER_WHEN_READING
						: "Declare it IMMUTABLE if it depends on its arguments alone. "
						  "Otherwise call it in a view of the target.");
}

/* Authors of aggregates in C often leave their functions unmarked, and only a superuser can add one. */
static void
check_support_function(Oid function)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	bool is_in_c;

	if (!HeapTupleIsValid(tuple))
		return;
	is_in_c = ((Form_pg_proc) GETSTRUCT(tuple))->prolang == ClanguageId;
	ReleaseSysCache(tuple);
	if (!is_in_c)
		(void) check_function(function, NULL);
}

/* An aggregate is always marked immutable, whatever its own functions are. */
static void
check_aggregate(const Aggref *call)
{
	HeapTuple tuple = SearchSysCache1(AGGFNOID, ObjectIdGetDatum(call->aggfnoid));
	FormData_pg_aggregate *form;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for aggregate %u", call->aggfnoid);
	form = (Form_pg_aggregate) GETSTRUCT(tuple);
	check_support_function(form->aggtransfn);
	check_support_function(form->aggcombinefn);
	check_support_function(form->aggfinalfn);
	ReleaseSysCache(tuple);
}

/* The parser has turned a literal such as 'today' into a constant, so only the text shows it. */
static void
check_literal(const Const *constant, Oid type, const char *text)
{
	static const char *const words[] = {"now", "today", "tomorrow", "yesterday"};
	const char *start;
	char *literal;

	type = getBaseType(type);
	if (OidIsValid(get_element_type(type)))
		type = get_element_type(type);
	if (type_is_multirange(type))
		type = get_multirange_range(type);
	if (type_is_range(type))
		type = get_range_subtype(type);
	if (constant->location < 0 || constant->constisnull ||
		TypeCategory(type) != TYPCATEGORY_DATETIME ||
		(start = strpbrk(text + constant->location, "'$")) == NULL)
		return;
	if (*start == '$')
		start = strchr(start + 1, '$');
	if (start == NULL)
		return;
	literal = pnstrdup(start + 1, strcspn(start + 1, "'$"));
	for (char *c = literal; *c != '\0'; c++)
		*c = (char) pg_ascii_tolower(*c);
	for (size_t i = 0; i < lengthof(words); i++)
	{
		if (strstr(literal, words[i]) != NULL)
			analysis_refuse(psprintf("the time '%s'", words[i]), CHANGES_BY_ITSELF,
							FILTER_WHEN_READING);
	}
}

/* Refuses whatever depends on something other than the row in hand, at any depth. */
static bool
inspect(Node *node, void *arg)
{
	const Inspection *inspection = arg;

	if (node == NULL)
		return false;
	if (IsA(node, RangeTblEntry))
	{
		const RangeTblEntry *entry = (RangeTblEntry *) node;

		if (entry->rtekind == RTE_RELATION && entry != inspection->table)
			analysis_refuse(psprintf("a join or subquery on %s", names_of_relation(entry->relid)),
							"It can read only its events table, once, in FROM.", JOIN_IN_VIEW);
		return false;
	}
	if (IsA(node, Query))
	{
		if (((Query *) node)->rowMarks != NIL)
			analysis_refuse("FOR UPDATE or FOR SHARE", NULL, "Leave it out.");
		return query_tree_walker((Query *) node, inspect, arg, QTW_EXAMINE_RTES_BEFORE);
	}
	if (IsA(node, SQLValueFunction))
		analysis_refuse("CURRENT_DATE, CURRENT_TIMESTAMP, CURRENT_USER or the like",
						CHANGES_BY_ITSELF, FILTER_WHEN_READING);
	if (IsA(node, Const))
		check_literal((Const *) node, exprType(node), inspection->text);
	if (IsA(node, CoerceViaIO) && IsA(((CoerceViaIO *) node)->arg, Const))
		check_literal((Const *) ((CoerceViaIO *) node)->arg, exprType(node), inspection->text);
	if (IsA(node, Aggref))
		check_aggregate((Aggref *) node);
	(void) check_functions_in_node(node, check_function, NULL);
	return expression_tree_walker(node, inspect, arg);
}

/* Refuses what neither the query nor a subquery around its table can have. */
static void
check_clauses(const Query *query)
{
	if (query->cteList != NIL)
		analysis_refuse("WITH that is recursive, writes, or is inside a subquery", NULL,
						"Write it as a subquery in FROM.");
	if (query->setOperations != NULL)
		analysis_refuse("UNION, INTERSECT or EXCEPT", NULL,
						"Create a projection for each part, and combine them in a view.");
	if (query->hasWindowFuncs)
		analysis_refuse("a window function", "A new row can change its value in any other row.",
						DO_IN_VIEW);
	if (query->limitCount != NULL || query->limitOffset != NULL)
		analysis_refuse("LIMIT or OFFSET", "A new row can change which other rows are kept.",
						DO_IN_VIEW);
	if (query->groupingSets != NIL)
		analysis_refuse("GROUPING SETS, ROLLUP or CUBE", NULL,
						"Group by all of the columns, and roll up in a view of the target.");
}

/* The path to the first table in a join tree, or NIL.  "is_optional": an outer join may replace its rows with NULLs. */
static List *
find_table(const Query *query, Node *node, bool is_optional)
{
	List *path = NIL;

	check_stack_depth();
	if (IsA(node, FromExpr))
	{
		foreach_ptr(Node, item, ((FromExpr *) node)->fromlist)
			path = path != NIL ? path : find_table(query, item, is_optional);
	}
	else if (IsA(node, JoinExpr))
	{
		const JoinExpr *join = (JoinExpr *) node;
		bool is_full = join->jointype == JOIN_FULL;

		path =
			find_table(query, join->larg, is_optional || is_full || join->jointype == JOIN_RIGHT);
		if (path == NIL)
			path = find_table(query, join->rarg,
							  is_optional || is_full || join->jointype == JOIN_LEFT);
	}
	else
	{
		int index = castNode(RangeTblRef, node)->rtindex;
		const RangeTblEntry *entry = rt_fetch(index, query->rtable);
		const Query *inner = entry->subquery;

		if (entry->rtekind == RTE_SUBQUERY)
			path = find_table(inner, (Node *) inner->jointree, false);
		if (entry->rtekind != RTE_RELATION && path == NIL)
			return NIL;
		if (is_optional)
			analysis_refuse("an outer join that keeps rows without an event", NULL, DO_IN_VIEW);
		if (path != NIL)
			check_clauses(inner);
		if (path != NIL && (inner->hasAggs || inner->groupClause != NIL || inner->havingQual ||
							inner->distinctClause != NIL || inner->sortClause != NIL))
			analysis_refuse(
				"a subquery that groups or sorts the events", NULL,
				"Make that subquery the projection, and the rest a view of its target.");
		path = lcons_int(index, path);
	}
	return path;
}

static bool
note_usage(Node *node, void *arg)
{
	Usage *usage = arg;

	if (node == NULL)
		return false;
	if (IsA(node, Var) && (int) ((Var *) node)->varlevelsup == usage->depth)
	{
		const Var *var = (Var *) node;
		const RangeTblEntry *entry = rt_fetch(var->varno, usage->query->rtable);
		int depth = usage->depth;

		if (var->varno == usage->index && var->varattno <= 0)
			analysis_refuse("a whole row or a system column of its table",
							"Its value changes when the table is altered or rewritten.",
							"Name the columns.");
		if (var->varno == usage->index)
			usage->columns = bms_add_member(usage->columns, var->varattno);
		usage->depth = 0;
		if (entry->rtekind == RTE_JOIN)
			(void) note_usage(var->varattno > 0 ? list_nth(entry->joinaliasvars, var->varattno - 1)
												: entry->joinaliasvars,
							  usage);
		usage->depth = depth;
	}
	if (!IsA(node, Query))
		return expression_tree_walker(node, note_usage, arg);
	usage->depth++;
	(void) query_tree_walker((Query *) node, note_usage, arg, QTW_IGNORE_JOINALIASES);
	usage->depth--;
	return false;
}

/* Follows the path, and returns the table's entry.  "columns" gets the numbers of those that are used. */
static const RangeTblEntry *
follow_path(const Analysis *analysis, Bitmapset **columns)
{
	Query *query = analysis->query;
	const RangeTblEntry *entry = NULL;
	ListCell *cell;

	foreach(cell, analysis->path)
	{
		Usage usage = {query, lfirst_int(cell), -1, NULL};

		(void) note_usage((Node *) query, &usage);
		*columns = usage.columns;
		entry = rt_fetch(usage.index, query->rtable);
		query = entry->subquery;
	}
	return entry;
}

static void
check_table(const RangeTblEntry *table)
{
	if (table->relkind != RELKIND_RELATION && table->relkind != RELKIND_PARTITIONED_TABLE)
		analysis_refuse(psprintf("%s, which is not a table", names_of_relation(table->relid)), NULL,
						"Name the table that holds the events.");
	if (table->tablesample != NULL)
		analysis_refuse("TABLESAMPLE", NULL, "Sample by a condition, such as id % 100 = 0.");
	if (!table->inh && table->relkind == RELKIND_PARTITIONED_TABLE)
		analysis_refuse("ONLY on a partitioned table", NULL, "Leave it out.");
}

/* Turns each reference to one WITH query of the outermost level into a subquery. */
static bool
inline_with(Node *node, void *arg)
{
	Inlining *inlining = arg;
	RangeTblEntry *entry = (RangeTblEntry *) node;

	if (node == NULL)
		return false;
	if (IsA(node, Query))
	{
		inlining->depth++;
		(void) query_tree_walker((Query *) node, inline_with, arg, QTW_EXAMINE_RTES_AFTER);
		inlining->depth--;
		return false;
	}
	if (!IsA(node, RangeTblEntry))
		return expression_tree_walker(node, inline_with, arg);
	if (entry->rtekind == RTE_CTE && (int) entry->ctelevelsup == inlining->depth &&
		strcmp(entry->ctename, inlining->with->ctename) == 0)
	{
		*entry = (RangeTblEntry){.type = T_RangeTblEntry,
								 .rtekind = RTE_SUBQUERY,
								 .subquery = copyObjectImpl(inlining->with->ctequery),
								 .eref = entry->eref,
								 .inFromCl = true};
		IncrementVarSublevelsUp((Node *) entry->subquery, inlining->depth, 1);
	}
	return false;
}

/* Rewrites the forms that are only other spellings. */
static void
simplify(Query *query)
{
	if (query->hasAggs && query->groupClause == NIL && list_length(query->groupingSets) == 1 &&
		linitial_node(GroupingSet, query->groupingSets)->kind == GROUPING_SET_EMPTY)
		query->groupingSets = NIL;
	if (query->hasRecursive || query->hasModifyingCTE)
		return;
	foreach_ptr(CommonTableExpr, with, query->cteList)
		(void) inline_with((Node *) query, &(Inlining){with, -1});
	query->cteList = NIL;
}

static Query *
parse_select(const char *text)
{
	ErrorContextCallback callback = {error_context_stack, report_position,
									 unconstify(char *, text)};
	List *statements;
	Query *query = NULL;

	error_context_stack = &callback;
	statements = raw_parser(text, RAW_PARSE_DEFAULT);
	if (list_length(statements) == 1 && IsA(linitial_node(RawStmt, statements)->stmt, SelectStmt))
		query = parse_analyze_fixedparams(linitial(statements), text, NULL, 0, NULL);
	error_context_stack = callback.previous;
	if (query == NULL || query->commandType != CMD_SELECT)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("query must be one SELECT, and nothing more"));
	compat_flatten_groups(query);
	simplify(query);
	return query;
}

/* Adds the columns that generated ones are computed from.  A virtual one changes with them alone. */
static Bitmapset *
add_generating_columns(Oid relid, Bitmapset *columns)
{
	Relation table = table_open(relid, NoLock);
	Bitmapset *sources = NULL;

	for (int i = -1; (i = bms_next_member(columns, i)) >= 0;)
	{
		if (TupleDescAttr(table->rd_att, i - 1)->attgenerated)
			pull_varattnos(build_column_default(table, i), 1, &sources);
	}
	for (int i = -1; (i = bms_next_member(sources, i)) >= 0;)
		columns = bms_add_member(columns, Max(i + FirstLowInvalidHeapAttributeNumber, 0));
	table_close(table, NoLock);
	return columns;
}

/* Parses with the caller's search path, and leaves the table locked. */
Analysis *
analysis_parse(const char *text)
{
	Analysis *analysis = palloc0(sizeof(Analysis));
	Query *query = analysis->query = parse_select(text);
	Bitmapset *used = NULL;
	Inspection inspection = {.text = text};

	check_clauses(query);
	analysis->path = find_table(query, (Node *) query->jointree, false);
	inspection.table = follow_path(analysis, &used);
	(void) inspect((Node *) query, &inspection);
	if (inspection.table == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("the query reads no table"),
				errhint("Name the table that holds the events in FROM."));
	check_table(inspection.table);

	analysis->relid = inspection.table->relid;
	used = add_generating_columns(analysis->relid, used);
	for (int i = 1; i <= list_length(inspection.table->eref->colnames); i++)
	{
		bool is_dropped = strVal(list_nth(inspection.table->eref->colnames, i - 1))[0] == '\0';
		char *name = is_dropped ? pstrdup("") : get_attname(analysis->relid, (AttrNumber) i, false);

		analysis->columns = lappend(analysis->columns, name);
		if (bms_is_member(i, used))
			analysis->read = lappend(analysis->read, name);
	}
	return analysis;
}

/* Is an expression of the outermost query just this column of the table, through any subqueries? */
bool
analysis_is_column(const Analysis *analysis, const Node *value, const char *column)
{
	const Query *query = analysis->query;
	const ListCell *cell;

	foreach(cell, analysis->path)
	{
		const Var *var = (const Var *) value;

		if (!IsA(value, Var) || var->varno != lfirst_int(cell) || var->varattno <= 0 ||
			var->varlevelsup > 0)
			return false;
		query = rt_fetch(var->varno, query->rtable)->subquery;
		if (query == NULL)
			return var->varattno == get_attnum(analysis->relid, column);
		value = (Node *) get_tle_by_resno(query->targetList, var->varattno)->expr;
	}
	return false;
}

static Var *
expose(Query *query, List *path, Oid relid, AttrNumber column)
{
	RangeTblEntry *entry = rt_fetch(linitial_int(path), query->rtable);
	Var *var = makeVar(linitial_int(path), column, InvalidOid, -1, InvalidOid, 0);
	TargetEntry *added;

	if (entry->rtekind == RTE_RELATION)
	{
		get_atttypetypmodcoll(relid, column, &var->vartype, &var->vartypmod, &var->varcollid);
		return var;
	}
	var = expose(entry->subquery, list_copy_tail(path, 1), relid, column);
	added =
		makeTargetEntry((Expr *) var, (AttrNumber) (list_length(entry->subquery->targetList) + 1),
						pstrdup("exposed"), false);
	entry->subquery->targetList = lappend(entry->subquery->targetList, added);
	entry->eref->colnames = lappend(entry->eref->colnames, makeString(added->resname));
	return makeVarFromTargetEntry(linitial_int(path), added);
}

/* An expression by which the outermost query gets a column of the table, through any subqueries. */
Expr *
analysis_expose(Analysis *analysis, const char *column)
{
	return (Expr *) expose(analysis->query, analysis->path, analysis->relid,
						   get_attnum(analysis->relid, column));
}

/* A copy of the query that reads a subquery, which has the table's columns, in place of the table. */
Query *
analysis_copy_over(const Analysis *analysis, Query *rows)
{
	Query *copy = copyObjectImpl(analysis->query);
	RangeTblEntry *entry = rt_fetch(linitial_int(analysis->path), copy->rtable);

	for (int i = 1; i < list_length(analysis->path); i++)
		entry = rt_fetch(list_nth_int(analysis->path, i), entry->subquery->rtable);
	*entry = (RangeTblEntry){.type = T_RangeTblEntry,
							 .rtekind = RTE_SUBQUERY,
							 .subquery = rows,
							 .eref = entry->eref,
							 .inFromCl = true};
	return copy;
}
