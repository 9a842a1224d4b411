/*
 * document.c
 *		What makes a fold's rows Marten documents.
 *
 * An evolve function is a rule for every event type that assigns "data".  Rules
 * assign members instead, which are further columns of the row in memory.  One
 * hidden column holds the id as JSON, and another the version if the table has
 * no column for it.
 */
#include "postgres.h"

#include "catalog/pg_collation_d.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

#include "applier/function.h"
#include "documents/document.h"
#include "documents/inline.h"
#include "marten/conventions.h"
#include "rules/counters.h"

#define HIDDEN_COLUMNS 2

int
document_extra_columns(const Projection *projection)
{
	return HIDDEN_COLUMNS + members_count_columns(projection);
}

/*
 * Finds a column that we fill, and keeps the option "columns" from setting it.  -1 if an
 * optional one is missing.
 */
static int
claim_column(Program *program, const char *name, Oid type, Oid other_type, bool required)
{
	int index = target_find_column(&program->target, name);
	Column *column = index >= 0 ? &program->environment.columns[index] : NULL;

	if (column == NULL && !required)
		return -1;
	if (column == NULL || (column->type != type && column->type != other_type) ||
		column->read_only != NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("table %s is not a document table of a projection", program->target.name),
				errdetail("It needs a column %s of type %s.", name, format_type_be(type)),
				errhint("Register the document in Marten as an async projection, or let "
						"create_document_projection() create the table."));
	column->read_only = "written by the projection itself";
	column->assigned = true;
	return index;
}

/* Finds the columns of a document table, and adds the hidden ones. */
static void
describe_table(Program *program, Document *document)
{
	Environment *environment = &program->environment;
	int hidden_version = environment->ncolumns - HIDDEN_COLUMNS;
	int version = target_find_column(&program->target, DOCUMENT_VERSION_COLUMN);

	document->data = claim_column(program, "data", JSONBOID, JSONBOID, true);
	document->version = document->version_tag = -1;
	if (version >= 0 && environment->columns[version].type == UUIDOID)
		document->version_tag =
			claim_column(program, DOCUMENT_VERSION_COLUMN, UUIDOID, UUIDOID, false);
	else
		document->version = claim_column(program, DOCUMENT_VERSION_COLUMN, INT8OID, INT4OID, false);
	document->last_modified =
		claim_column(program, DOCUMENT_MODIFIED_COLUMN, TIMESTAMPTZOID, TIMESTAMPTZOID, false);
	document->dotnet_type =
		program->projection->dotnet_type != NULL
			? claim_column(program, DOCUMENT_TYPE_COLUMN, VARCHAROID, TEXTOID, false)
			: -1;
	document->dotnet_type_value = value_text(program->projection->dotnet_type).datum;

	/* Marten can be told to do without each of its metadata columns. */
	environment->columns[hidden_version] = HIDDEN_INT8_COLUMN;
	if (document->version < 0)
		document->version = hidden_version;

	/* The state of a new document is NULL, whatever default the column has. */
	environment->columns[document->data].initial = NULL;

	document->id = target_find_column(&program->target, "id");
	if (document->id < 0 || !environment->columns[document->id].is_key)
		ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("table %s is not a document table of a projection", program->target.name),
				errdetail("It needs a column id in its primary key."));

	document->id_json = environment->ncolumns - 1;
	environment->columns[document->id_json] =
		(Column){.type = JSONBOID, .typmod = -1, .length = -1};
}

/* Ties a member to a column of the table, and returns the expression that fills it. */
static Expression *
tie_member(Program *program, int member, int source)
{
	Environment *environment = &program->environment;
	Column *column = &environment->columns[member];
	Node *value =
		parse_coerce(expression_column(environment, source), column->type, column->typmod);

	if (value == NULL)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("member \"%s\" is of type %s, but must hold a value of type %s",
					   column->name, format_type_be(column->type),
					   format_type_be(environment->columns[source].type)));
	column->read_only = "written by the projection itself";
	return expression_plan(environment, value);
}

/* Makes the members columns of the row, and fills the id's from the key. */
static void
describe_members(Program *program, Document *document)
{
	Column *columns = program->environment.columns;
	int id;

	document->members = members_describe(program);
	program->scope.id_name = document->id_key;
	program->scope.id_column = document->id;

	/* A strong-typed id that is stored as an object is for the rules to build. */
	id = members_find(program, document->members, document->id_key);
	if (id >= 0 && columns[id].type != JSONBOID && !type_is_rowtype(columns[id].type))
		columns[id].initial = tie_member(program, id, document->id);
}

/*
 * Ties the revision to its member.  One called Version is the application's own if it is no
 * number, or a rule assigns it.
 */
static void
describe_revision(Program *program, Document *document)
{
	int member = members_find(program, document->members, document->version_key);
	const Column *column = member >= 0 ? &program->environment.columns[member] : NULL;

	if (column == NULL)
		return;
	if (document->version_is_named && column->assigned)
		ereport(ERROR, errcode(ERRCODE_INVALID_COLUMN_REFERENCE),
				errmsg("cannot assign member \"%s\"", column->name),
				errdetail("As version_member, it is written by the projection itself."));
	if (!document->version_is_named &&
		(column->assigned || TypeCategory(column->type) != TYPCATEGORY_NUMERIC))
		document->version_key = NULL;
	else
		document->revision = list_make1(
			expression_assignment(member, tie_member(program, member, document->version)));
}

/* A column of Marten's that the option "columns" may fill instead; -1 if the table has none. */
static int
find_metadata(const Program *program, const char *name, Oid type)
{
	int index = target_find_column(&program->target, name);
	const Column *column = index >= 0 ? &program->environment.columns[index] : NULL;

	return column != NULL && column->read_only == NULL && column->type == type ? index : -1;
}

/*
 * Takes a column of metadata for us to fill.  False if there is none, or the option "columns"
 * sets it.
 */
static bool
take_metadata(Program *program, int index)
{
	if (index < 0 || program->environment.columns[index].assigned)
		return false;
	program->environment.columns[index].assigned = true;
	return true;
}

/* Marten's daemon stores a document as not deleted, and from a session without metadata. */
static void
describe_metadata(Program *program, Document *document)
{
	document->deleted = find_metadata(program, DOCUMENT_DELETED_COLUMN, BOOLOID);
	document->deleted_at = find_metadata(program, DOCUMENT_DELETED_AT_COLUMN, TIMESTAMPTZOID);
	document->revives = take_metadata(program, document->deleted);
	if (take_metadata(program, document->deleted_at))
		document->cleared = list_make1_int(document->deleted_at);

	for (const DocumentColumn *known = conventions_session_columns; known->name != NULL; known++)
	{
		int index = find_metadata(program, known->name, known->type);

		if (index >= 0 && program->environment.columns[index].default_expr == NULL &&
			take_metadata(program, index))
			document->cleared = lappend_int(document->cleared, index);
	}
}

/* A rule that replaces the whole document. */
static Rule *
make_data_rule(Program *program, const char *label, Node *data)
{
	Rule *rule = palloc0(sizeof(Rule));

	rule->label = label;
	rule->key = program->key;
	rule->inserts = true;
	rule->set = list_make1(expression_assignment(document_of(program)->data,
												 expression_plan(&program->environment, data)));
	return rule;
}

/* Makes the function the rule for every type of event. */
static void
describe_evolve(Program *program, Document *document)
{
	Environment *environment = &program->environment;
	Oid function = function_find(program->projection->handler, FUNCTION_EVOLVE);
	List *args =
		list_make2(expression_column(environment, document->data), expression_event(environment));
	Oid opaque_function = environment->opaque_function;
	Node *call;
	Node *body;

	if (get_func_nargs(function) == 3)
		args =
			lappend(args, parse_coerce(expression_column(environment, document->id), TEXTOID, -1));
	call = parse_call(function, JSONBOID, args);
	body = inline_immutable((FuncExpr *) call);
	program->other_types = palloc0(sizeof(RuleList));
	program->other_types->rules =
		list_make1(make_data_rule(program, psprintf("evolve function %s", get_func_name(function)),
								  body != NULL ? body : call));
	program->deletes = true;

	/* IMMUTABLE vouches for the functions that it calls, too. */
	if (body != NULL)
		environment->opaque_function = opaque_function;
	environment->fields |= FIELD(EVENT_TYPE);
}

/* Begins a document's program, before its rules are compiled: its table, and its members or function. */
void
document_describe(Program *program)
{
	Document *document = palloc0(sizeof(Document));
	const Projection *projection = program->projection;
	JsonCasing casing = projection->store->casing;

	program->details = document;
	document->empty_object = value_jsonb("{}").datum;
	document->id_key =
		projection->id_member != NULL ? projection->id_member : conventions_json_key(casing, "Id");
	if (projection->version_member == NULL)
		document->version_key = conventions_json_key(casing, "Version");
	else if (projection->version_member[0] != '\0')
		document->version_key = projection->version_member;
	document->version_is_named = projection->version_member != NULL;
	if (document->version_key != NULL && strcmp(document->id_key, document->version_key) == 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("member \"%s\" cannot be both the id and the revision", document->id_key),
				errhint("Pass another id_member or version_member."));

	describe_table(program, document);

	/* Marten keeps no revision in such a document, so a member called Version is the application's. */
	if (document->version_tag >= 0 && !document->version_is_named)
		document->version_key = NULL;
	if (projection->rules != NULL)
		describe_members(program, document);
	else
		describe_evolve(program, document);
}

/* Adds the rule that restarts a document from a compacted stream's snapshot. */
static void
describe_snapshot(Program *program, Document *document)
{
	const Projection *projection = program->projection;
	const char *table = get_rel_name(program->target.relid);
	Value key = value_text(conventions_json_key(projection->store->casing, "Snapshot"));
	Rule *rule =
		make_data_rule(program, "snapshot of a compacted stream",
					   parse_call(F_JSONB_OBJECT_FIELD, JSONBOID,
								  list_make2(expression_field(&program->environment, EVENT_DATA),
											 makeConst(TEXTOID, -1, DEFAULT_COLLATION_OID, -1,
													   key.datum, false, false))));

	rule->restarts = true;
	document->snapshot.rules = list_make1(rule);

	document->class_names =
		conventions_class_names(projection->name, table, projection->dotnet_type);
}

/* A rule that only raises the revision of a document that exists. */
static Rule *
make_revision_rule(const Key *key)
{
	Rule *rule = palloc(sizeof(Rule));

	*rule = (Rule){.label = "raising the revision", .key = key};
	return rule;
}

/*
 * Marten raises the revision for each event that a projection takes, whatever its method
 * does.  So a list whose rules may all pass over a document gets a last one that does that.
 */
static void
keep_revision(const Program *program, RuleList *list)
{
	const Rule *last = llast(list->rules);
	Rule *rule;

	if (last->where == NULL && !last->only_inserts)
		return;
	rule = make_revision_rule(last->key);
	if (!program->stream_keyed && !rule_depends_on_row(last))
	{
		/* Conditions on the event that choose among keys say which documents it is for. */
		foreach_ptr(Rule, other, list->rules)
			if (other->key != last->key)
				return;

		/* The condition may be there to keep out the events that have no key. */
		rule->guesses_key = true;
	}
	list->rules = lappend(list->rules, rule);
}

/* An Archived event counts for a document, and so raises its version, even if no rule takes it. */
static void
describe_archived(Program *program, Document *document)
{
	document->unlisted_archived =
		(RuleList){.rules = list_make1(make_revision_rule(program->key)), .archives = true};
	document->archived = document->unlisted_archived;
	if (program->other_types != NULL)
		document->archived.rules = program->other_types->rules;
	foreach_ptr(RuleList, list, program->rule_lists)
		list->archives = conventions_is_archived(list->type, list->length);
}

/* Finishes a document's program once its rules are compiled: Marten's own columns and events. */
void
document_complete(Program *program)
{
	Document *document = document_of(program);
	Environment *environment = &program->environment;
	Scope scope = {.environment = environment,
				   .label = "columns",
				   .row_name = get_rel_name(program->target.relid),
				   .readable = {0, environment->ncolumns},
				   .assignable = {0, program->target.desc->natts},
				   .id_name = document->id_key,
				   .id_column = document->id};
	Rule derived = {.label = "columns", .inserts = true};

	if (program->projection->columns != NULL)
		document->derived = derived.set = parse_assignments(&scope, program->projection->columns);
	counters_check(program, list_make1(&derived));
	describe_metadata(program, document);
	if (document->members != NULL && document->version_key != NULL)
		describe_revision(program, document);
	if (document->version_tag < 0)
	{
		foreach_ptr(RuleList, list, program_all_lists(program))
			keep_revision(program, list);
	}

	document->owns_stream = program->stream_keyed && document->version_tag < 0;
	if (document->owns_stream)
	{
		uint32 named_fields = environment->named_fields;

		/* Only Marten's own event makes that rule read the payload, so a map need not have one. */
		describe_snapshot(program, document);
		environment->named_fields = named_fields;
		describe_archived(program, document);
		document->skips_inline = program->projection->start_from == START_INLINE_TO_ASYNC &&
								 document->version < program->target.desc->natts;
	}

	document->pack_each_event = program->target.has_checks || program->target.has_generated ||
								program->target.index_expressions != NIL;
	foreach_ptr(Assignment, assignment, document->derived)
		document->pack_each_event |= bms_is_member(document->data, assignment->value->columns);

	environment->fields |= FIELD(EVENT_VERSION);
	program->packs = document->members != NULL;
	program->soft_deletes = document->deleted >= 0;
	program->json_column = document->data;
	program->modified_column = document->last_modified;
}
