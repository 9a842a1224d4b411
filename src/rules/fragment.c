/*
 * fragment.c
 *		A piece of a user's SQL in the server's parser, and what its names mean.
 *
 * The server's grammar has no entry point for a SET list or a column list, so a
 * fragment is parsed inside a fixed statement, which is never run.  Names are
 * resolved only after the parser has failed to, so that a subquery's own columns
 * come first, as they do in UPDATE.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "common/keywords.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parser.h"
#include "utils/catcache.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/names.h"
#include "base/settings.h"
#include "rules/fragment.h"

/* Members that are JSON keys have capitals, which people do not quote. */
int
fragment_find_column(const Environment *environment, ColumnRange range, const char *name)
{
	int found = -1;
	int matches = 0;

	for (int i = range.first; i < range.end; i++)
	{
		const char *candidate = environment->columns[i].name;

		if (candidate == NULL || pg_strcasecmp(candidate, name) != 0)
			continue;
		if (strcmp(candidate, name) == 0)
			return i;
		found = i;
		matches++;
	}
	return matches == 1 ? found : -1;
}

/* The word that starts here, if SQL reserves it and it is also a column's name; else NULL. */
static char *
find_reserved_column(const Scope *scope, const char *text, const char **column_name)
{
	char *word =
		pnstrdup(text, strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz"));
	int keyword = ScanKeywordLookup(word, &ScanKeywords);
	int column = fragment_find_column(scope->environment, scope->readable, word);

	if (keyword < 0 || column < 0 || ScanKeywordCategories[keyword] == UNRESERVED_KEYWORD ||
		ScanKeywordCategories[keyword] == COL_NAME_KEYWORD)
		return NULL;
	*column_name = scope->environment->columns[column].name;
	return word;
}

/* Makes the error's position refer to the user's text. */
static void
report_position(void *arg)
{
	Fragment *fragment = arg;
	const char *text = fragment->text;
	int position = Max(geterrposition() - (int) strlen(fragment->prefix), 1);
	const char *column;

	if (geterrposition() == 0)
	{
		errcontext("%s", fragment->scope->label);
		return;
	}
	errposition(0);
	internalerrposition(position);
	internalerrquery(text);
	errcontext("%s, at character %d", fragment->scope->label, position);

	text += position > 1 ? pg_mbcharcliplen(text, (int) strlen(text), position - 1) : 0;
	if (geterrcode() == ERRCODE_SYNTAX_ERROR &&
		find_reserved_column(fragment->scope, text, &column) != NULL)
		errhint("This is a keyword of SQL.  Write the column as \"%s\", in double quotes.", column);
}

static int
find_field(const char *name)
{
	for (int field = 0; field < EVENT_NATTS; field++)
	{
		if (strcmp(event_attributes[field].name, name) == 0)
			return field;
	}
	return -1;
}

static Node *
resolve_field(ParseState *state, const Scope *scope, const ColumnRef *ref, const char *name)
{
	List *known = NIL;

	if (find_field(name) >= 0)
		return expression_field(scope->environment, find_field(name));
	for (int field = 0; field < EVENT_NATTS; field++)
		known = lappend(known, pstrdup(event_attributes[field].name));
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN), errmsg("an event has no field \"%s\"", name),
			errdetail("Its fields are %s.", names_join(known)),
			errhint("Read a key of the payload with e.data->>'Key'."),
			parser_errposition(state, ref->location));
}

/* The parser's hook for a name: a column of the row, or the event or one of its fields. */
static Node *
resolve_name(ParseState *state, ColumnRef *ref, Node *resolved)
{
	const Scope *scope = state->p_ref_hook_state;
	const char *qualifier = list_length(ref->fields) == 2 ? strVal(linitial(ref->fields)) : NULL;
	const char *name;
	Node *node = NULL;
	int column;

	if (resolved != NULL || list_length(ref->fields) > 2 || !IsA(llast(ref->fields), String))
		return NULL;
	name = strVal(llast(ref->fields));
	column = fragment_find_column(scope->environment, scope->readable, name);

	if (qualifier != NULL && strcmp(qualifier, "e") == 0)
		node = resolve_field(state, scope, ref, name);
	else if (column >= 0 && (qualifier == NULL || strcmp(qualifier, scope->row_name) == 0))
		node = expression_column(scope->environment, column);
	else if (qualifier == NULL && strcmp(name, "e") == 0)
		return expression_event(scope->environment);

	if (node == NULL && qualifier == NULL && find_field(name) >= 0)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_COLUMN), errmsg("column \"%s\" does not exist", name),
			errhint("The event's field is e.%s.", name), parser_errposition(state, ref->location));

	if (node != NULL)
		castNode(Param, node)->location = ref->location;
	return node;
}

/* The first schema of the search path, other than ours, that has a function of this name; or ours. */
static char *
find_schema(const char *function)
{
	CatCList *candidates = SearchSysCacheList1(PROCNAMEARGSNSP, CStringGetDatum(function));
	List *path = fetch_search_path(true);
	Oid ours = get_namespace_oid(EXTENSION_NAME, false);
	Oid found = ours;

	for (int i = 0; i < list_length(path) && found == ours; i++)
	{
		for (int c = 0; c < candidates->n_members; c++)
		{
			Oid schema = ((Form_pg_proc) GETSTRUCT(&candidates->members[c]->tuple))->pronamespace;

			if (schema == list_nth_oid(path, i) && !isAnyTempNamespace(schema))
				found = schema;
		}
	}
	ReleaseSysCacheList(candidates);
	return get_namespace_name(found);
}

/* The server's input functions refuse a TimeSpan of a day, and take Base64 for the bytes themselves. */
static void
read_cast_as_dotnet(TypeCast *cast)
{
	const char *type = strVal(llast(cast->typeName->names));
	A_Expr *operation = (A_Expr *) cast->arg;
	TypeCast *sample = makeNode(TypeCast);
	A_Const *null = makeNode(A_Const);
	FuncCall *json;

	if ((strcmp(type, "interval") != 0 && strcmp(type, "bytea") != 0) ||
		cast->typeName->arrayBounds != NIL || !IsA(operation, A_Expr) ||
		operation->kind != AEXPR_OP || strcmp(strVal(llast(operation->name)), "->>") != 0)
		return;
	null->isnull = true;
	null->location = sample->location = -1;
	sample->arg = (Node *) null;
	sample->typeName = makeTypeNameFromNameList(cast->typeName->names);
	json = makeFuncCall(SystemFuncName("to_jsonb"), list_make1(operation), COERCE_EXPLICIT_CALL,
						cast->location);
	cast->arg =
		(Node *) makeFuncCall(list_make2(makeString(EXTENSION_NAME), makeString("from_dotnet")),
							  list_make2(json, sample), COERCE_EXPLICIT_CALL, cast->location);
}

/*
 * Some keywords are values by themselves, so that "Prev = User" would store the
 * role's name and not the member.  Only capitals show that the keyword is meant.
 */
static void
check_keyword_value(const Fragment *fragment, Node *node)
{
	int location;
	const char *column;
	char *word;

	if (IsA(node, SQLValueFunction))
		location = ((SQLValueFunction *) node)->location;
	else if (IsA(node, SetToDefault) || IsA(node, A_Const) ||
			 (IsA(node, FuncCall) && ((FuncCall *) node)->args == NIL))
		location = exprLocation(node);
	else
		return;
	if (location < 0)
		return;
	word = find_reserved_column(fragment->scope, fragment->state->p_sourcetext + location, &column);
	if (word != NULL && strcmp(word, asc_toupper(word, strlen(word))) != 0)
		ereport(ERROR, errcode(ERRCODE_AMBIGUOUS_COLUMN),
				errmsg("\"%s\" is both a column and a keyword of SQL", word),
				errhint("Write the column as \"%s\", in double quotes, or the keyword as %s.",
						column, asc_toupper(word, strlen(word))),
				parser_errposition(fragment->state, location));
}

/* Our functions for rules need no schema, and yield to a user's of the same name. */
static bool
adapt_tree(Node *node, void *fragment)
{
	static const char *const names[] = {"list_get",	   "list_update", "list_remove",
										"list_upsert", "from_dotnet", "to_dotnet"};

	if (node == NULL)
		return false;
	CHECK_FOR_INTERRUPTS();
	check_keyword_value(fragment, node);
	for (size_t i = 0; IsA(node, FuncCall) && i < lengthof(names); i++)
	{
		FuncCall *call = (FuncCall *) node;

		if (list_length(call->funcname) == 1 &&
			strcmp(strVal(linitial(call->funcname)), names[i]) == 0)
			call->funcname =
				list_make2(makeString(find_schema(names[i])), linitial(call->funcname));
	}

	if (IsA(node, TypeCast) && ((const Fragment *) fragment)->scope->reads_json &&
		((TypeCast *) node)->typeName->typmods == NIL)
		read_cast_as_dotnet((TypeCast *) node);

	/* The server's walker knows only what a query can hold. */
	if (IsA(node, CreateStmt))
		return adapt_tree((Node *) ((CreateStmt *) node)->tableElts, fragment);
	if (IsA(node, ColumnDef))
		return adapt_tree((Node *) ((ColumnDef *) node)->constraints, fragment);
	if (IsA(node, Constraint))
		return adapt_tree(((Constraint *) node)->raw_expr, fragment);
	return !IsA(node, TableLikeClause) && raw_expression_tree_walker(node, adapt_tree, fragment);
}

/* Returns the one statement that the three texts make, not yet analyzed. */
Node *
fragment_begin(Fragment *fragment, const Scope *scope, const char *prefix, const char *text,
			   const char *suffix)
{
	char *statement = psprintf("%s%s%s", prefix, text, suffix);
	List *statements;

	*fragment = (Fragment){scope,
						   text,
						   prefix,
						   make_parsestate(NULL),
						   {error_context_stack, report_position, fragment}};
	fragment->state->p_sourcetext = statement;
	fragment->state->p_post_columnref_hook = resolve_name;
	fragment->state->p_ref_hook_state = unconstify(Scope *, scope);
	error_context_stack = &fragment->callback;

	statements = raw_parser(statement, RAW_PARSE_DEFAULT);
	if (list_length(statements) != 1)
		ereport(
			ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg("unexpected text after a semicolon"),
			errhint("Separate assignments with commas."),
			parser_errposition(fragment->state, lsecond_node(RawStmt, statements)->stmt_location));
	(void) adapt_tree(linitial_node(RawStmt, statements)->stmt, fragment);
	return linitial_node(RawStmt, statements)->stmt;
}

void
fragment_end(Fragment *fragment)
{
	error_context_stack = fragment->callback.previous;
	free_parsestate(fragment->state);
}
