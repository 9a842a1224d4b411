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

#include "base/names.h"
#include "base/settings.h"
#include "rules/fragment.h"

/*
 * The column with this name, or -1.  Case counts only between candidates, since people do not
 * quote members.
 */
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
	if (column < 0 && scope->id_name != NULL && pg_strcasecmp(name, scope->id_name) == 0)
		column = scope->id_column;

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

/* Is the node, which is not analyzed yet, the text of a JSON value? */
static bool
is_json_text(Node *node)
{
	const char *name = "";

	if (IsA(node, A_Expr) && ((A_Expr *) node)->kind == AEXPR_OP)
		name = strVal(llast(((A_Expr *) node)->name));
	else if (IsA(node, FuncCall))
		name = strVal(llast(((FuncCall *) node)->funcname));
	else if (IsA(node, CoalesceExpr))
		return is_json_text(linitial(((CoalesceExpr *) node)->args));
	else if (IsA(node, A_Expr) && ((A_Expr *) node)->kind == AEXPR_NULLIF)
		return is_json_text(((A_Expr *) node)->lexpr);
	return strcmp(name, "->>") == 0 || strcmp(name, "#>>") == 0 ||
		   strcmp(name, "jsonb_extract_path_text") == 0;
}

/*
 * Sends a cast through from_dotnet() where the type's input function would misread .NET's
 * text: the days of a TimeSpan as a fraction, a DateTime without a zone as local time, and
 * Base64 as the bytes themselves.  from_dotnet() takes the server's own formats too.  But any
 * word may pass for Base64, so only a cast to bytea of a JSON value is read in that way.
 */
static void
read_cast_as_dotnet(TypeCast *cast)
{
	const char *type = strVal(llast(cast->typeName->names));
	bool is_time = strcmp(type, "interval") == 0 || strcmp(type, "utc_datetime") == 0;
	bool may_be_text = !IsA(cast->arg, A_Const) && !IsA(cast->arg, A_Expr);
	TypeCast *sample;
	A_Const *null;
	FuncCall *json;

	if (cast->typeName->arrayBounds != NIL ||
		!(is_json_text(cast->arg) ? is_time || strcmp(type, "bytea") == 0 : is_time && may_be_text))
		return;
	null = makeNode(A_Const);
	null->isnull = true;
	null->location = -1;
	sample = makeNode(TypeCast);
	*sample = *cast;
	sample->arg = (Node *) null;
	json = makeFuncCall(SystemFuncName("to_jsonb"), list_make1(cast->arg), COERCE_EXPLICIT_CALL,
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

/*
 * Prepares a fragment's raw tree: checks its keywords, adapts its casts, and gives our functions
 * for rules their schema, unless the user has one of the same name.
 */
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

	if (IsA(node, TypeCast))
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
