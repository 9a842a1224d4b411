/*
 * document.c
 *		What makes a fold's rows Marten documents.
 *
 * An evolve function is a rule for every event type that assigns "data".  A
 * shape's attributes are further columns of the row in memory: they are taken
 * out of the JSON when the row is first used, and put back before it is
 * written.  One hidden column holds {"Id": ...}, and another the version if
 * the table has no column for it.
 */
#include "postgres.h"

#include "catalog/pg_collation_d.h"
#include "catalog/pg_type.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "applier/function.h"
#include "marten/documents.h"
#include "rules/document.h"

#define HIDDEN_COLUMNS 2

/* Locks the type until the transaction ends. */
static TupleDesc
read_shape(const Projection *projection)
{
	Oid type = DatumGetObjectId(DirectFunctionCall1(regtypein, CStringGetDatum(projection->shape)));

	if (get_typtype(type) != TYPTYPE_COMPOSITE)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("shape %s is not a composite type", projection->shape),
				errhint("Create one with CREATE TYPE ... AS (...)."));

	LockRelationOid(get_typ_typrelid(type), AccessShareLock);
	return lookup_rowtype_tupdesc_copy(type, -1);
}

int
document_extra_columns(const Projection *projection)
{
	return HIDDEN_COLUMNS + (projection->shape != NULL ? read_shape(projection)->natts : 0);
}

/* A column that we fill, so that the "columns" option may not. */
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
	Node *key = (Node *) makeConst(TEXTOID, -1, DEFAULT_COLLATION_OID, -1,
								   CStringGetTextDatum(document->id_key), false, false);

	document->data = claim_column(program, "data", JSONBOID, JSONBOID, true);
	document->version = claim_column(program, DOCUMENT_VERSION_COLUMN, INT8OID, INT4OID, false);
	document->last_modified =
		claim_column(program, DOCUMENT_MODIFIED_COLUMN, TIMESTAMPTZOID, TIMESTAMPTZOID, false);
	document->dotnet_type =
		program->projection->dotnet_type != NULL
			? claim_column(program, DOCUMENT_TYPE_COLUMN, VARCHAROID, TEXTOID, false)
			: -1;
	document->dotnet_type_value = value_text(program->projection->dotnet_type).datum;

	/* Marten can be told to do without each of its metadata columns. */
	environment->columns[hidden_version] = (Column){
		.type = INT8OID, .typmod = -1, .length = sizeof(int64), .by_value = FLOAT8PASSBYVAL};
	if (document->version < 0)
		document->version = hidden_version;

	/* The state of a new document is NULL, whatever default the column has. */
	environment->columns[document->data].initial = NULL;

	document->id = target_find_column(&program->target, "id");
	if (document->id < 0 || !environment->columns[document->id].is_key)
		ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("table %s is not a document table of a projection", program->target.name),
				errdetail("It needs a column id in its primary key."));

	document->id_object = environment->ncolumns - 1;
	environment->columns[document->id_object] =
		(Column){.type = JSONBOID, .typmod = -1, .length = -1};
	document->make_id_object = expression_plan(
		environment, parse_call(F_JSONB_BUILD_OBJECT_ANY, JSONBOID,
								list_make2(key, expression_column(environment, document->id))));
}

/* Ties the shape's attribute of this name, if there is one, to a column of the table. */
static void
keep_attribute(Program *program, Document *document, const char *name, int source)
{
	Environment *environment = &program->environment;

	for (int i = document->attributes.first; i < document->attributes.end; i++)
	{
		Column *column = &environment->columns[i];
		Node *value;

		if (column->name == NULL || strcmp(column->name, name) != 0)
			continue;
		value = parse_coerce(expression_column(environment, source), column->type, column->typmod);
		if (value == NULL)
			ereport(
				ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg(
					"attribute \"%s\" of the shape is of type %s, but must hold a value of type %s",
					name, format_type_be(column->type),
					format_type_be(environment->columns[source].type)));

		column->read_only = "written by the projection itself";
		document->kept_attributes =
			lappend(document->kept_attributes,
					expression_assignment(i, expression_plan(environment, value)));
		if (source == document->id)
			column->initial = ((Assignment *) llast(document->kept_attributes))->value;
	}
}

static Node *
attribute_default(Form_pg_attribute attribute)
{
	Node *value = attribute->attisdropped ? NULL : get_typdefault(attribute->atttypid);

	return value != NULL ? parse_coerce(value, attribute->atttypid, attribute->atttypmod) : NULL;
}

/* Makes the shape's attributes the columns that rules see. */
static void
describe_shape(Program *program, Document *document)
{
	Environment *environment = &program->environment;
	TupleDesc shape = read_shape(program->projection);
	int first = program->target.desc->natts;
	List *defaults = NIL;

	document->shape = shape;
	program->shape_relid = get_typ_typrelid(shape->tdtypeid);
	document->empty_object = value_jsonb("{}").datum;
	document->fidelities = palloc(shape->natts * sizeof(Fidelity));
	document->attributes = (ColumnRange){first, first + shape->natts};
	for (int i = 0; i < shape->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(shape, i);
		Node *value = attribute_default(attribute);

		target_describe_column(environment, first + i, attribute, value);
		if (value == NULL && !attribute->attisdropped)
			value = (Node *) makeNullConst(attribute->atttypid, attribute->atttypmod,
										   attribute->attcollation);
		defaults = lappend(defaults, value);
		document->fidelities[i] =
			attribute->attisdropped ? FIDELITY_EXACT : fidelity_of_attribute(attribute);
	}
	keep_attribute(program, document, document->id_key, document->id);
	keep_attribute(program, document, document->version_key, document->version);

	/* A key that a stored document lacks takes the attribute's default. */
	document->unpack = expression_plan(
		environment, parse_call(F_JSONB_POPULATE_RECORD, shape->tdtypeid,
								list_make2(parse_row(defaults, shape->tdtypeid),
										   expression_column(environment, document->data))));
	document->pack = expression_plan(
		environment, parse_row_as_json(environment, document->attributes, shape->tdtypeid));

	program->scope.row_name = get_rel_name(program->shape_relid);
	program->scope.readable = program->scope.assignable = document->attributes;
}

/* A rule that replaces the whole document. */
static Rule *
make_data_rule(Program *program, const char *label, Node *data)
{
	Rule *rule = palloc0(sizeof(Rule));

	rule->label = label;
	rule->key = program->key;
	rule->inserts = true;
	rule->set = list_make1(expression_assignment(program->document->data,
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

	if (get_func_nargs(function) == 3)
		args =
			lappend(args, parse_coerce(expression_column(environment, document->id), TEXTOID, -1));
	program->other_types = palloc0(sizeof(RuleList));
	program->other_types->rules =
		list_make1(make_data_rule(program, psprintf("evolve function %s", get_func_name(function)),
								  parse_call(function, JSONBOID, args)));
	program->deletes = true;
}

void
document_describe(Program *program)
{
	Document *document = palloc0(sizeof(Document));
	JsonCasing casing = program->projection->store->casing;

	program->document = document;
	document->id_key = documents_json_key(casing, "Id");
	document->version_key = documents_json_key(casing, "Version");
	describe_table(program, document);
	if (program->projection->shape != NULL)
		describe_shape(program, document);
	else
		describe_evolve(program, document);
}

/* Adds the rule that restarts a document from a compacted stream's snapshot. */
static void
describe_snapshot(Program *program, Document *document)
{
	const Projection *projection = program->projection;
	const char *table = get_rel_name(program->target.relid);
	Value key = value_text(documents_json_key(projection->store->casing, "Snapshot"));
	Rule *rule =
		make_data_rule(program, "snapshot of a compacted stream",
					   parse_call(F_JSONB_OBJECT_FIELD, JSONBOID,
								  list_make2(expression_field(&program->environment, EVENT_DATA),
											 makeConst(TEXTOID, -1, DEFAULT_COLLATION_OID, -1,
													   key.datum, false, false))));

	rule->restarts = true;
	document->snapshot.rules = list_make1(rule);

	document->class_names = documents_class_names(projection->name, table, projection->dotnet_type);
}

void
document_complete(Program *program)
{
	Document *document = program->document;
	Environment *environment = &program->environment;
	Scope scope = {environment,
				   "columns",
				   get_rel_name(program->target.relid),
				   {0, environment->ncolumns},
				   {0, program->target.desc->natts}};

	if (program->projection->columns != NULL)
		document->derived = parse_assignments(&scope, program->projection->columns);
	if (program->stream_keyed)
		describe_snapshot(program, document);

	document->pack_each_event = program->target.has_checks || program->target.has_generated ||
								program->target.index_expressions != NIL;
	foreach_ptr(Assignment, assignment, document->derived)
		document->pack_each_event |= bms_is_member(document->data, assignment->value->columns);

	environment->fields |= FIELD(EVENT_VERSION);
	program->row_as_json =
		expression_plan(environment, expression_column(environment, document->data));
}
