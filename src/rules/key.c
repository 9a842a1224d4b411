/*
 * key.c
 *		How an event finds its rows.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "nodes/nodeFuncs.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "base/names.h"
#include "rules/key.h"
#include "rules/rules.h"

/* Analyzes a key's expressions, which see the event and nothing of the row. */
static List *
parse_key(Environment *environment, const char *text, const char *label)
{
	Scope scope = {.environment = environment, .label = label, .row_name = ""};

	return parse_values(&scope, text);
}

/* The expression for a key column tenant_id. */
static Node *
default_tenant(Program *program)
{
	const char *tenant_key = program->projection->tenant_key;
	List *nodes;

	if (tenant_key == NULL)
		return expression_field(&program->environment, EVENT_TENANT_ID);
	program->uses_tenant_key = true;
	nodes = parse_key(&program->environment, tenant_key, "tenant_key");
	if (list_length(nodes) != 1)
		ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg("tenant_key must be one expression"));
	return linitial(nodes);
}

static int
find_tenant_part(const Program *program)
{
	int column = target_find_column(&program->target, "tenant_id");

	for (int i = 0; i < program->target.nkeys; i++)
	{
		if (program->target.keys[i].column == column)
			return i;
	}
	return -1;
}

static bool
is_json(Oid type)
{
	return type == JSONBOID || type == JSONOID;
}

/* Converts one expression of a key to its column's type, or to an array of that. */
static void
plan_part(Program *program, Key *key, int part, Node *node, const char *label)
{
	const Column *column = &program->environment.columns[program->target.keys[part].column];
	bool fans_out = type_is_array_domain(exprType(node)) && !type_is_array_domain(column->type);
	Oid type = fans_out ? get_array_type(column->type) : column->type;
	Node *value;

	if (fans_out && (!program->format->fans_out || key->fan_out >= 0 || !OidIsValid(type)))
		ereport(
			ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg("key column \"%s\" is of type %s but expression is an array", column->name,
				   format_type_be(column->type)),
			errhint("Only a document projection applies an event to many keys, for one column."),
			errcontext("%s", label));

	/* JSON converts to text with its quotes. */
	value = parse_coerce(node, type, column->typmod);
	if (value == NULL ||
		(is_json(exprType(node)) && TypeCategory(column->type) == TYPCATEGORY_STRING))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("key column \"%s\" is of type %s but expression is of type %s", column->name,
					   format_type_be(column->type), format_type_be(exprType(node))),
				errhint("Take a JSON key as text, with ->>, or cast the expression."),
				errcontext("%s", label));
	if (fans_out)
		key->fan_out = part;
	key->parts[part] = expression_plan(&program->environment, value);
}

/* Raises the error for a default key under which one tenant's events would change another's row. */
COMPAT_NORETURN static void
refuse_shared_rows(const Program *program)
{
	ereport(
		ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
		errmsg("tenants that use the same stream id would share a row of table %s",
			   program->target.name),
		errdetail("Store \"%s\" has tenants, and the table's primary key has no column tenant_id.",
				  program->projection->store->name),
		errhint(
			"Put a column tenant_id into the primary key. If tenants are meant to share rows, pass key => 'e.stream_id'."));
}

/* Plans an expression for each column of the primary key, from a key's text or else from the stream's id. */
static Key *
compile(Program *program, const char *text, const char *label)
{
	Environment *environment = &program->environment;
	const Target *target = &program->target;
	Key *key = palloc0(sizeof(Key));
	int tenant_part = find_tenant_part(program);
	int nparts = target->nkeys - (tenant_part >= 0 ? 1 : 0);
	Oid stream_type = store_column_type(environment->store, EVENT_STREAM_KEY);
	List *nodes = text != NULL ? parse_key(environment, text, label) : NIL;
	bool by_stream = text == NULL && nparts == 1;

	/* Here the default has to be asked for by name, and then it is the default in every way. */
	if (environment->store->tenancy != TENANCY_SINGLE && tenant_part < 0 && nparts == 1)
	{
		if (text == NULL)
			refuse_shared_rows(program);
		by_stream =
			list_length(nodes) == 1 && expression_is_field(linitial(nodes), EVENT_STREAM_ID);
	}
	if (by_stream)
	{
		/* The stored form saves a conversion for each event, where the column has that type. */
		const Column *column = &environment->columns[target->keys[tenant_part == 0].column];
		Oid type = getBaseType(column->type);

		/* As an integer, say, '7' and '07' are one key. */
		program->row_is_stream &= type == TEXTOID || type == VARCHAROID
									  ? get_collation_isdeterministic(column->collation)
									  : type == stream_type;
		nodes = list_make1(expression_field(environment, type == stream_type ? EVENT_STREAM_KEY
																			 : EVENT_STREAM_ID));
	}

	if (tenant_part >= 0 && list_length(nodes) == nparts)
		nodes = list_insert_nth(nodes, tenant_part, default_tenant(program));
	if (list_length(nodes) != target->nkeys)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg_plural("table %s needs a key of %d expression",
							  "table %s needs a key of %d expressions", nparts, target->name,
							  nparts),
				errhint("Give key an expression for each column of the primary key but tenant_id."),
				errcontext("%s", label));

	program->stream_keyed &= by_stream;
	program->row_is_stream &= program->stream_keyed;
	program->tenant_keyed &=
		tenant_part >= 0 && expression_is_field(list_nth(nodes, tenant_part), EVENT_TENANT_ID);

	key->fan_out = -1;
	for (int part = 0; part < target->nkeys; part++)
		plan_part(program, key, part, list_nth(nodes, part), label);
	return key;
}

/*
 * Compiles a key.  The text is NULL for the default one, and may leave out a tenant_id column.
 * Rules with the same text get the same Key, and so are tried in order on each row.
 */
const Key *
key_compile(Program *program, const char *text, const char *label)
{
	const char *trimmed;
	Key *key;

	if (text == NULL)
		return compile(program, NULL, label);
	trimmed = names_trim(text);
	foreach_ptr(Key, other, program->keys)
		if (strcmp(other->text, trimmed) == 0)
			return other;
	key = compile(program, text, label);
	key->text = trimmed;
	program->keys = lappend(program->keys, key);
	return key;
}

/* The expressions of a document projection's key, before its table is known. */
static List *
parse_document_key(const Projection *projection)
{
	Environment environment = {.store = projection->store};
	const char *text = projection->key;

	if (text == NULL && projection->rules != NULL)
		text = rules_common_key(projection->rules);
	return text != NULL ? parse_key(&environment, text, "key")
						: list_make1(expression_field(&environment, EVENT_STREAM_KEY));
}

bool
key_is_one_value(const Projection *projection)
{
	return list_length(parse_document_key(projection)) == 1;
}

/* The type of the id column for a document table that does not exist yet. */
Oid
key_document_type(const Projection *projection)
{
	Oid type = exprType(llast(parse_document_key(projection)));

	if (type_is_array_domain(type))
		type = get_base_element_type(type);
	return type == UNKNOWNOID || is_json(type) ? TEXTOID : type;
}
