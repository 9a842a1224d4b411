/*
 * map.c
 *		Compiles the expressions that make an event of a table's row.
 *
 * The SET list and the filter are parsed behind a fixed prefix, as a statement
 * that is never run.  Parsing and planning can call functions, so they happen
 * as the table's owner, like the evaluation in mapper.c.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_authid_d.h"
#include "catalog/pg_collation_d.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_relation.h"
#include "parser/parser.h"
#include "pgtime.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#include "base/changes.h"
#include "base/memo.h"
#include "base/names.h"
#include "store/map.h"

typedef struct Fragment
{
	const char *argument;
	const char *prefix;
	const char *text;
} Fragment;

typedef struct CachedMap
{
	uint64 changes;
	CompiledMap *compiled; /* in a memory context of its own */
} CachedMap;

static const EventAttribute extra_fields[] = {
	{"stream_type", TEXTOID}, {"is_archived", BOOLOID}, {"filter", BOOLOID}};

static const EventAttribute *
attribute_of(int field)
{
	return field < EVENT_NFIELDS ? &event_attributes[field] : &extra_fields[field - EVENT_NFIELDS];
}

/* Makes the error's position refer to the user's text. */
static void
report_position(void *arg)
{
	const Fragment *fragment = arg;
	int position = geterrposition();

	if (position > 0)
	{
		errposition(0);
		internalerrposition(Max(position - (int) strlen(fragment->prefix), 1));
		internalerrquery(fragment->text);
	}
	errcontext("argument \"%s\" of attach_table()", fragment->argument);
}

/* Returns the event's field that an item of the SET list assigns, or raises an error. */
static int
find_field(ParseState *state, const ResTarget *target)
{
	List *known = NIL;

	for (int field = 0; field < MAP_FILTER; field++)
	{
		if (field == EVENT_STREAM_KEY)
			continue;
		if (strcmp(attribute_of(field)->name, target->name) == 0)
			return field;
		known = lappend(known, pstrdup(attribute_of(field)->name));
	}
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
			errmsg("an event has no field \"%s\"", target->name),
			errdetail("These can be set: %s.", names_join(known)),
			errhint("The event's field goes to the left of \"=\", and the table's column to the "
					"right."),
			parser_errposition(state, target->location));
}

/*
 * Converts a field's value as an assignment would, and also: a time without a zone is
 * UTC, and text converts to anything.  So do bytes to JSON, if they are UTF-8.
 */
static Node *
convert(ParseState *state, Node *value, const char *name, Oid type)
{
	Oid source = getBaseType(exprType(value));
	int location = exprLocation(value);
	Node *result;

	if (source == TIMESTAMPOID && type == TIMESTAMPTZOID)
		return (Node *) makeRelabelType((Expr *) value, type, -1, InvalidOid, COERCE_IMPLICIT_CAST);
	if (source == BYTEAOID && type == JSONBOID)
	{
		Const *encoding =
			makeConst(NAMEOID, -1, C_COLLATION_OID, NAMEDATALEN,
					  DirectFunctionCall1(namein, CStringGetDatum("UTF8")), false, false);

		value = (Node *) makeFuncExpr(F_CONVERT_FROM, TEXTOID, list_make2(value, encoding),
									  InvalidOid, InvalidOid, COERCE_EXPLICIT_CALL);
		source = TEXTOID;
	}
	result = coerce_to_target_type(state, value, exprType(value), type, -1,
								   TypeCategory(source) == TYPCATEGORY_STRING ? COERCION_EXPLICIT
																			  : COERCION_ASSIGNMENT,
								   COERCE_IMPLICIT_CAST, -1);
	if (result == NULL)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("%s is of type %s but expression is of type %s", name, format_type_be(type),
					   format_type_be(source)),
				errhint("You will need to rewrite or cast the expression."),
				parser_errposition(state, location));
	return result;
}

/*
 * For a map whose timestamp has no zone: raises an error unless this zone, in which rows
 * may be written, is UTC.
 */
static void
check_zone(const char *name)
{
	pg_tz *zone = pg_tzset(name);
	long offset;

	if (zone == NULL || !pg_get_timezone_offset(zone, &offset) || offset != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_OBJECT_DEFINITION),
				errmsg("the map's timestamp has no time zone"),
				errdetail("It could be in UTC, or in %s, which now() would write.", name),
				errhint("Name its zone, as in: timestamp = created_at AT TIME ZONE %s.",
						quote_literal_cstr(name)));
}

/*
 * The same check for the zone that a new session of the table's owner gets, since a
 * deploy job may run in UTC where the application does not.  Only a superuser sees the files.
 */
static void
check_default_zone(Oid owner)
{
	SqlResult row =
		sql_run_once(BOOTSTRAP_SUPERUSERID,
					 "SELECT split_part(c, '=', 2), (setrole = 0)::int * 2 + (setdatabase = 0)::int"
					 " FROM pg_db_role_setting, unnest(setconfig) c"
					 " WHERE setdatabase IN (0, $1) AND setrole IN (0, $2)"
					 " AND lower(split_part(c, '=', 1) COLLATE \"C\") = 'timezone'"
					 " UNION ALL SELECT setting, 4 FROM pg_file_settings"
					 " WHERE lower(name COLLATE \"C\") = 'timezone' AND applied ORDER BY 2",
					 VALUES(value_of(OIDOID, MyDatabaseId), value_of(OIDOID, owner)));

	if (sql_next(&row))
		check_zone(sql_text(&row));
}

/* Plans one field's expression, of the type in which the reader expects it. */
static Expr *
analyze_field(CompiledMap *compiled, ParseState *state, Relation table, int field, Node *raw)
{
	const EventAttribute *attribute = attribute_of(field);
	Node *value = transformExpr(state, raw, EXPR_KIND_UPDATE_SOURCE);
	Oid type = attribute->type;

	if (state->p_hasSubLinks)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the expression for %s cannot have a subquery", attribute->name),
				errhint("Put the query into a STABLE function, and call that."));
	if (field == EVENT_SEQ_ID)
		return (Expr *) value;
	if (field == EVENT_STREAM_ID && getBaseType(exprType(value)) == UUIDOID)
		type = UUIDOID;
	if (field == EVENT_TIMESTAMP && getBaseType(exprType(value)) == TIMESTAMPOID)
	{
		compiled->assumes_utc = true;
		check_zone(pg_get_timezone_name(session_timezone));
	}
	value = convert(state, value, attribute->name, type);
	assign_expr_collations(state, value);
	value = (Node *) expression_planner((Expr *) compat_expand_generated(value, table));
	if (contain_volatile_functions(value))
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the expression for %s cannot call a volatile function", attribute->name),
				errdetail("A row must give the same event each time that it is read."),
				errhint("Declare the function STABLE or IMMUTABLE, if it is."));
	return (Expr *) value;
}

/* Adds the fields that one argument sets.  In it, the table goes by the name of the root. */
static void
analyze(CompiledMap *compiled, Fragment fragment, Relation table, Oid root)
{
	ErrorContextCallback callback = {error_context_stack, report_position, &fragment};
	bool is_filter = strcmp(fragment.argument, "filter") == 0;
	ParseState *state = make_parsestate(NULL);
	List *statements;
	UpdateStmt *update;

	error_context_stack = &callback;
	state->p_sourcetext = psprintf("%s%s", fragment.prefix, fragment.text);
	statements = raw_parser(state->p_sourcetext, RAW_PARSE_DEFAULT);
	update = castNode(UpdateStmt, linitial_node(RawStmt, statements)->stmt);
	if (list_length(statements) > 1 || update->whereClause != NULL || update->fromClause != NIL ||
		compat_has_returning(update) || (is_filter && list_length(update->targetList) > 1))
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
				errmsg("%s must be %s, and nothing more", fragment.argument,
					   is_filter ? "one condition" : "a SET list"));
	addNSItemToQuery(state,
					 addRangeTableEntryForRelation(state, table, AccessShareLock,
												   makeAlias(get_rel_name(root), NIL), false, true),
					 false, true, true);

	foreach_ptr(ResTarget, target, update->targetList)
	{
		int field = is_filter ? MAP_FILTER : find_field(state, target);

		if (compiled->fields[field] != NULL || target->indirection != NIL ||
			IsA(target->val, MultiAssignRef))
			ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR),
					errmsg("field \"%s\" must be set once, whole and by itself", target->name),
					parser_errposition(state, target->location));
		compiled->fields[field] = analyze_field(compiled, state, table, field, target->val);
	}
	error_context_stack = callback.previous;
	free_parsestate(state);
}

/* Compiles a map's columns and filter for one table.  The caller has become the table's owner. */
static CompiledMap *
compile(const TableMap *map, Relation table, Oid root)
{
	CompiledMap *compiled = palloc0(sizeof(CompiledMap));

	analyze(compiled, (Fragment){"columns", "UPDATE t SET ", map->columns}, table, root);
	if (map->filter != NULL)
		analyze(compiled, (Fragment){"filter", "UPDATE t SET filter = ", map->filter}, table, root);
	for (int field = 0; field < MAP_NFIELDS; field++)
	{
		Expr *value = compiled->fields[field];

		while (value != NULL && IsA(value, RelabelType))
			value = ((RelabelType *) value)->arg;
		if (value != NULL && IsA(value, Var) && ((Var *) value)->varattno > 0)
			compiled->columns[field] = ((Var *) value)->varattno;
	}
	return compiled;
}

static bool
has_uuid_streams(const CompiledMap *compiled)
{
	return compiled->fields[EVENT_STREAM_ID] != NULL &&
		   exprType((Node *) compiled->fields[EVENT_STREAM_ID]) == UUIDOID;
}

/* Becomes the table's owner, under the settings of the attach, until role_leave(). */
void
map_enter(const Store *store, RoleScope *scope)
{
	role_enter_user_code(scope, store->map->owner, store->map->settings);
}

/* Checks a new map, and fills in what follows from its text.  The table's owner is its owner. */
void
map_inspect(TableMap *map, Oid relid)
{
	Relation table = table_open(relid, AccessShareLock);
	CompiledMap *compiled;
	RoleScope scope;

	if (strlen(map->columns) + (map->filter != NULL ? strlen(map->filter) : 0) > MAX_MAP_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("columns and filter are too long"),
				errdetail("Together they have at most %d bytes.", MAX_MAP_BYTES),
				errhint("Move a part into a function."));
	role_enter_user_code(&scope, map->owner, map->settings);
	compiled = compile(map, table, relid);
	role_leave(&scope);

	if (compiled->assumes_utc)
	{
		check_zone(pg_get_timezone_name(session_timezone));
		check_default_zone(map->owner);
	}
	if (compiled->columns[EVENT_SEQ_ID] == InvalidAttrNumber)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("columns must set seq_id to a column of table %s", map->events),
				errdetail("Events are read in the order of a column that a sequence fills."),
				errhint("If the table has none, add one: ALTER TABLE %s ADD seq_id bigint "
						"GENERATED ALWAYS AS IDENTITY UNIQUE;",
						map->events));
	map->number_column = get_attname(relid, compiled->columns[EVENT_SEQ_ID], false);
	map->uuid_streams = has_uuid_streams(compiled);
	map->type_may_fail = contain_leaked_vars(
		(Node *) list_make3(compiled->fields[MAP_FILTER], compiled->fields[EVENT_TYPE],
							compiled->fields[MAP_IS_ARCHIVED]));
	map->fields = NIL;
	for (int field = 0; field < MAP_FILTER; field++)
	{
		if (compiled->fields[field] != NULL)
			map->fields = lappend(map->fields, pstrdup(attribute_of(field)->name));
	}
	table_close(table, NoLock);
}

/*
 * Returns the store's map, compiled for its table or a partition, which the caller has
 * locked.  The result is cached, and lasts at least until the transaction ends.
 */
const CompiledMap *
map_compile(const Store *store, Relation table)
{
	static Memo maps;
	CachedMap *cached =
		memo_get(&maps, store->generation, RelationGetRelid(table), sizeof(CachedMap));
	uint64 changes = changes_count();
	MemoryContext context;
	MemoryContext caller;
	CompiledMap *compiled;
	RoleScope scope;

	if (cached->changes == changes)
		return cached->compiled;

	context =
		AllocSetContextCreate(CurrentMemoryContext, "projection_daemon map", ALLOCSET_SMALL_SIZES);
	caller = MemoryContextSwitchTo(context);
	map_enter(store, &scope);
	compiled = compile(store->map, table, store->events.relid);
	role_leave(&scope);
	MemoryContextSwitchTo(caller);
	if (has_uuid_streams(compiled) != store->map->uuid_streams)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the stream ids of store \"%s\" have changed their type", store->name),
				errhint("Attach the store again."));

	if (cached->compiled != NULL)
		MemoryContextSetParent(GetMemoryChunkContext(cached->compiled), TopTransactionContext);
	MemoryContextSetParent(context, GetMemoryChunkContext(cached));
	*cached = (CachedMap){changes, compiled};
	return compiled;
}

/* Do the store's events have this field?  A store without a map has them all. */
bool
map_has_field(const Store *store, const char *name)
{
	return store->map == NULL || names_contain(store->map->fields, name);
}

/*
 * Raises an error unless the store's events have the field.  For a feature that would take
 * no event, or the wrong ones, without it.
 */
void
map_require_field(const Store *store, const char *name)
{
	if (!map_has_field(store, name))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the events of store \"%s\" have no %s", store->name, name),
				errhint("Call attach_table() again, and set %s in columns.", name));
}
