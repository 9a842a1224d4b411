/*
 * ownership.c
 *		Keeps the extension's SQL from meeting a table that is not the one it meant.
 *
 * A table is reached as its owner, but named in text.  The schema's owner can
 * make that name mean another table at any moment, and no lock prevents
 * it; its triggers would then run as the other role.  So each statement is
 * checked once its names are resolved and locked, before anything is planned.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_class.h"
#include "catalog/pg_namespace_d.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "parser/analyze.h"
#include "utils/syscache.h"

#include "base/ownership.h"

static post_parse_analyze_hook_type next_post_parse_analyze = NULL;

/* Raises an error unless the relation is the current user's or a system catalog. */
static void
check_relation(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	Form_pg_class class;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", relid);
	class = (Form_pg_class) GETSTRUCT(tuple);
	if (class->relowner != GetUserId() && class->relnamespace != PG_CATALOG_NAMESPACE)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("table \"%s\" has been replaced, or has changed its owner",
					   NameStr(class->relname)));
	ReleaseSysCache(tuple);
}

/* A tree walker that checks each relation of a query, those of its subqueries too. */
static bool
check_relations(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, check_relations, context, QTW_EXAMINE_RTES_BEFORE);
	if (!IsA(node, RangeTblEntry))
		return expression_tree_walker(node, check_relations, context);
	if (((RangeTblEntry *) node)->rtekind == RTE_RELATION)
		check_relation(((RangeTblEntry *) node)->relid);
	return false;
}

/* The parser's hook: checks the statements that begin with OWNERSHIP_PREFIX. */
static void
post_parse_analyze(ParseState *state, Query *query, JumbleState *jumble)
{
	if (state->p_sourcetext != NULL &&
		strncmp(state->p_sourcetext, OWNERSHIP_PREFIX, strlen(OWNERSHIP_PREFIX)) == 0)
		(void) check_relations((Node *) query, NULL);
	if (next_post_parse_analyze != NULL)
		next_post_parse_analyze(state, query, jumble);
}

void
ownership_install_hook(void)
{
	next_post_parse_analyze = post_parse_analyze_hook;
	post_parse_analyze_hook = post_parse_analyze;
}
