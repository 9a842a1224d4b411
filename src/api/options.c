/*
 * options.c
 *		From the arguments of a create function to a definition.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/array.h"

#include "api/options.h"
#include "api/resolve.h"
#include "applier/function.h"
#include "base/names.h"
#include "base/role.h"
#include "catalog/receipts.h"
#include "query/layout.h"
#include "rules/rules.h"
#include "store/ledger.h"

#define MAX_BATCH_SIZE 1000000
#define MAX_VERSION 999999999
#define MAX_MEMBER_NAME_BYTES 500
#define MAX_LIST_LENGTH 1000

static char *
read_name(const Args *args)
{
	char *name = args_required_text(args, "name");

	if (strlen(name) > MAX_PROJECTION_NAME_BYTES)
		ereport(ERROR, errcode(ERRCODE_NAME_TOO_LONG),
				errmsg("a projection's name can have at most %d bytes", MAX_PROJECTION_NAME_BYTES));
	if (strcmp(name, names_trim(name)) != 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_NAME),
				errmsg("projection name \"%s\" begins or ends with white space", name));
	return name;
}

static void
check_list_length(const char *option, int length, bool may_be_empty)
{
	if (length == 0 && !may_be_empty)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must not be empty", option));
	if (length > MAX_LIST_LENGTH)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("%s can have at most %d elements", option, MAX_LIST_LENGTH));
}

/* Reads start_from, start_sequence and start_time, of which at most one may be given. */
static void
read_start(const Args *args, Projection *projection)
{
	Value time = args_value(args, "start_time");
	bool has_word = !args_value(args, "start_from").isnull;

	if (has_word)
		projection->start_from = args_word(args, "start_from", projection_start_words);
	projection->start_sequence =
		args_number(args, "start_sequence", 0, PG_INT64_MAX - 1, NO_START_SEQUENCE);
	projection->start_time = time.isnull ? NO_START_TIME : DatumGetTimestampTz(time.datum);

	if (has_word + (projection->start_sequence != NO_START_SEQUENCE) + !time.isnull > 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a projection has only one start"),
				errhint("Pass one of start_from, start_sequence and start_time."));
	if (!time.isnull && TIMESTAMP_NOT_FINITE(projection->start_time))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value for start_time: \"%s\"", args_text(args, "start_time")),
				errhint("It must be finite."));
	if (!time.isnull && projection->start_time > GetCurrentTimestamp())
		projection->not_before = projection->start_time;
}

/* The options that every kind of projection has. */
static void
read_common(const Args *args, Projection *projection)
{
	List *after = args_text_list(args, "after");
	ListCell *cell;

	projection->event_types = args_text_list(args, "event_types");
	check_list_length("event_types", list_length(projection->event_types),
					  args_value(args, "event_types").isnull);
	if (names_contain(projection->event_types, ""))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("an event type must not be empty"));
	projection->event_types = names_as_set(projection->event_types);

	check_list_length("after", list_length(after), true);
	foreach(cell, after)
	{
		const char *name = lfirst(cell);
		bool is_self = names_match(name, projection->identity) ||
					   (projection->version == 1 && names_match(name, projection->name));

		lfirst(cell) = pstrdup(is_self ? projection->identity
									   : resolve_by_name(projection->store, name)->identity);
	}
	projection->after = names_as_set(after);

	if (!args_value(args, "stream_type").isnull)
		projection->stream_type = args_required_text(args, "stream_type");
	projection->include_archived =
		projection->kind == KIND_QUERY || args_flag(args, "include_archived");
	projection->batch_size = (int) args_number(args, "batch_size", 1, MAX_BATCH_SIZE, 0);
	projection->timeout = args_duration(args, "timeout");
	projection->on_error = args_word(args, "on_error", projection_on_error_words);
	projection->stopped = args_flag(args, "paused");
	projection->owner = GetUserId();
	projection->settings = role_capture_settings();
	read_start(args, projection);
}

/* Resolves an argument that names a function, and returns its qualified signature. */
static char *
read_function(const Args *args, const char *name, FunctionUse use)
{
	return format_procedure_qualified(function_resolve(args_required_text(args, name), use));
}

/* Returns an argument that holds SQL text, trimmed, or NULL. */
static char *
read_sql(const Args *args, const char *name)
{
	char *text = args_text(args, name);

	if (text != NULL && strlen(text) > (size_t) MAX_RULES_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("%s is longer than %d bytes", name, MAX_RULES_BYTES));
	return text != NULL ? names_trim(text) : NULL;
}

static List *
read_tables(const Args *args)
{
	ArrayType *array = DatumGetArrayTypeP(args_required(args, "tables"));
	Datum *tables;
	int count;
	List *names = NIL;

	if (array_contains_nulls(array))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("tables must not contain null"));
	deconstruct_array(array, REGCLASSOID, sizeof(Oid), true, TYPALIGN_INT, &tables, NULL, &count);
	if (count == 0)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("tables must not be empty"),
			errhint(
				"A projection that owns no table is a subscription: call create_subscription()."));
	check_list_length("tables", count, false);
	for (int i = 0; i < count; i++)
		names = lappend(names, names_of_relation(DatumGetObjectId(tables[i])));
	return names_as_set(names);
}

/* Reads an option that names a member of a JSON document. */
static char *
read_member_name(const Args *args, const char *option, bool may_be_empty)
{
	char *name = may_be_empty || args_value(args, option).isnull ? args_text(args, option)
																 : args_required_text(args, option);

	if (name != NULL && strlen(name) > MAX_MEMBER_NAME_BYTES)
		ereport(ERROR, errcode(ERRCODE_NAME_TOO_LONG),
				errmsg("%s can have at most %d bytes", option, MAX_MEMBER_NAME_BYTES));
	return name;
}

static void
read_delete_on(const Args *args, Projection *projection)
{
	Value types = args_value(args, "delete_on");

	if (types.isnull)
		return;
	if (projection->handler == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("delete_on is for an evolve function"),
				errhint("Give each of those types the rule \"DELETE\"."));
	check_list_length("delete_on", list_length(args_text_list(args, "delete_on")), true);
	projection->delete_on = names_as_set(args_text_list(args, "delete_on"));
	foreach_ptr(char, type, projection->delete_on)
	{
		if (projection->event_types != NIL && strcmp(type, OTHER_TYPES) != 0 &&
			!names_contain(projection->event_types, type))
			ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("type \"%s\" is in delete_on, but not in event_types", type));
	}
}

/* Reads the options that only a document projection has. */
static void
read_document(const Args *args, Projection *projection)
{
	bool has_evolve = OidIsValid(args_value(args, "evolve").type);
	bool has_shape = !args_value(args, "shape").isnull;

	projection->members_text = read_sql(args, "members");
	if (!has_evolve && !has_shape && projection->members_text == NULL)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("members and shape must not both be null"),
				errhint("Pass members, a list as in CREATE TABLE, or else evolve."));
	if (projection->members_text != NULL && (has_evolve || has_shape))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("members cannot be combined with %s", has_evolve ? "evolve" : "shape"));
	if (projection->members_text != NULL && projection->members_text[0] == '\0')
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("members must not be empty"));
	if (has_evolve)
		projection->handler = read_function(args, "evolve", FUNCTION_EVOLVE);
	else
		projection->rules = rules_normalize(args_required_text(args, "rules"));
	if (has_shape)
		projection->shape = format_type_be_qualified(args_type(args, "shape"));
	projection->id_member = read_member_name(args, "id_member", false);
	projection->version_member = read_member_name(args, "version_member", true);
	read_delete_on(args, projection);
	projection->columns = read_sql(args, "columns");
	projection->tenant_key = read_sql(args, "tenant_key");
	projection->dotnet_type = args_text(args, "dotnet_type");
}

/*
 * Reads the options of a query projection.  It never parks, since the order of events does not
 * matter to it.
 */
static void
read_query(const Args *args, Projection *projection)
{
	projection->query = read_sql(args, "query");
	projection->tables = layout_name_tables(args_required_text(args, "target"));
	if (projection->on_error == ON_ERROR_PARK)
		projection->on_error = ON_ERROR_DEAD_LETTER;
}

/*
 * Reads the name, and derives the identity.  If the name exists in another case, that
 * spelling is kept, since the progression rows have it.
 */
static void
read_identity(const Args *args, Projection *projection)
{
	projection->name = read_name(args);
	projection->store->ledger->check_name(projection->name);

	foreach_ptr(Projection, other, cache_list_definitions(cache_get(), projection->store))
		if (names_match(other->name, projection->name))
			projection->name = other->name;
	projection_set_identity(projection);
}

/*
 * Builds a definition from a create function's arguments.  They are checked only against
 * each other; validate.c compares them with the database.
 */
Projection *
options_read(const Args *args, Store *store, ProjectionKind kind)
{
	Projection *projection = palloc0(sizeof(Projection));

	projection->store = store;
	projection->kind = kind;
	(void) args_required(args, "version");
	projection->version = (int) args_number(args, "version", 1, MAX_VERSION, 1);
	read_identity(args, projection);
	read_common(args, projection);
	projection->key = read_sql(args, "key");

	if (kind == KIND_QUERY)
		read_query(args, projection);
	else if (kind == KIND_CONSUMER)
	{
		(void) args_required(args, "partitions");
		projection->partitions = (int) args_number(args, "partitions", 1, MAX_PARTITIONS, 1);
	}
	else if (!projection_is_fold(projection))
		projection->handler = read_function(args, "handler", FUNCTION_HANDLER);
	if (kind == KIND_PROJECTION)
		projection->tables = read_tables(args);
	else if (kind == KIND_TABLE)
	{
		projection->tables =
			list_make1(names_of_relation(DatumGetObjectId(args_required(args, "target"))));
		projection->rules = rules_normalize(args_required_text(args, "rules"));
	}
	else if (kind == KIND_DOCUMENT)
		read_document(args, projection);
	return projection;
}

/*
 * Builds a composite's definition, with its stages in the order given, but without linking
 * its members.  If they all have one version, that is the composite's too, as in Marten.
 */
Projection *
options_read_composite(const Args *args, Store *store)
{
	Projection *composite = palloc(sizeof(Projection));
	List *names;

	*composite = (Projection){.store = store,
							  .kind = KIND_COMPOSITE,
							  .start_sequence = NO_START_SEQUENCE,
							  .start_time = NO_START_TIME,
							  .owner = GetUserId(),
							  .settings = role_capture_settings()};
	(void) args_required(args, "projections");
	names = args_text_list(args, "projections");
	check_list_length("projections", list_length(names), false);
	foreach_ptr(char, name, names)
	{
		Projection *member = resolve_by_name(store, name);
		char *identity = pstrdup(member->identity);

		if (names_contain(composite->stages, identity))
			ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
					errmsg("projection \"%s\" is listed twice", name));
		composite->version =
			composite->stages == NIL || composite->version == member->version ? member->version : 1;
		composite->stages = lappend(composite->stages, identity);
	}
	read_identity(args, composite);
	return composite;
}
