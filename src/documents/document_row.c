/*
 * document_row.c
 *		Keeps a document's JSON and Marten's columns in step while rules change it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

#include "base/names.h"
#include "documents/document_row.h"
#include "documents/member_row.h"
#include "dotnet/dotnet.h"
#include "dotnet/dotnet_time.h"
#include "marten/conventions.h"
#include "rules/rules.h"
#include "store/scan.h"

/* The document's JSON, which must be an object.  The row keeps it detoasted. */
static JsonbContainer *
get_object(const Document *document, Evaluator *evaluator)
{
	Jsonb *data =
		evaluator->nulls[document->data] ? NULL : DatumGetJsonbP(evaluator->values[document->data]);

	if (data == NULL || !JB_ROOT_IS_OBJECT(data))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a document must be a JSON object"));
	evaluator->values[document->data] = JsonbPGetDatum(data);
	return &data->root;
}

static int64
get_version(const Program *program, const Datum *values)
{
	int column = document_of(program)->version;

	return program->environment.columns[column].type == INT8OID ? DatumGetInt64(values[column])
																: DatumGetInt32(values[column]);
}

/* Has an inline projection applied this event to the row already? */
bool
document_row_has_event(const Program *program, const Datum *values, const bool *nulls,
					   const Event *event)
{
	return document_of(program)->skips_inline && !nulls[document_of(program)->version] &&
		   get_version(program, values) >= DatumGetInt64(event->values[EVENT_VERSION]);
}

/* Has the first row a lower version than the second? */
bool
document_row_is_older(const Program *program, const Datum *values, const bool *nulls,
					  const Datum *other_values, const bool *other_nulls)
{
	int version = document_of(program)->version;

	return !other_nulls[version] &&
		   (nulls[version] || get_version(program, values) < get_version(program, other_values));
}

static JsonbValue
get_id(const Document *document, Evaluator *evaluator)
{
	if (evaluator->nulls[document->id_json])
	{
		JsonbValue id =
			dotnet_write((NullableDatum){evaluator->values[document->id], false},
						 evaluator->environment->columns[document->id].type, -1, NO_ORIGIN);

		expression_set(evaluator, document->id_json, JsonbPGetDatum(json_make(&id)));
	}
	return json_root(DatumGetJsonbP(evaluator->values[document->id_json]));
}

/* Could the value be a revision?  Marten takes an int or a long for that, and nothing else. */
static bool
is_whole_number(const JsonbValue *json)
{
	return json->type == jbvNumeric &&
		   DatumGetInt32(DirectFunctionCall1(numeric_scale, NumericGetDatum(json->val.numeric))) ==
			   0;
}

/*
 * Is the member the revision, rather than the application's own?  An evolve
 * function's null holds a place for the revision, unless it replaces something else.
 */
static bool
is_revision(const Document *document, JsonbContainer *data, const NullableDatum *previous)
{
	JsonbValue buffer;
	const JsonbValue *json = json_member(data, document->version_key, &buffer);

	if (document->version_is_named || json == NULL)
		return document->version_is_named;
	if (json->type != jbvNull || previous == NULL)
		return is_whole_number(json);
	json = previous->isnull ? NULL
							: json_member(&DatumGetJsonbP(previous->value)->root,
										  document->version_key, &buffer);
	return json == NULL || is_whole_number(json);
}

/*
 * Puts the id and the revision into the JSON, where Marten reads them.  "previous" is an
 * evolve function's state.
 */
static void
stamp(const Program *program, Evaluator *evaluator, bool with_version,
	  const NullableDatum *previous)
{
	const Document *document = document_of(program);
	JsonbContainer *data = get_object(document, evaluator);
	JsonbValue buffer;
	JsonbValue *has = json_member(data, document->id_key, &buffer);
	JsonbPair pairs[2] = {{json_text(document->id_key), get_id(document, evaluator), 0}};
	int count = 0;

	/* An object is a strong-typed id, whose inside we do not know. */
	if (has == NULL || !(json_is_object(has) || json_equal(has, &pairs[0].value)))
		count++;

	if (with_version && document->version_key != NULL && !evaluator->nulls[document->version] &&
		is_revision(document, data, previous))
		pairs[count++] = (JsonbPair){
			json_text(document->version_key),
			{jbvNumeric, .val.numeric = int64_to_numeric(get_version(program, evaluator->values))},
			0};

	if (count > 0)
		expression_set(evaluator, document->data,
					   JsonbPGetDatum(json_set_members(data, pairs, count)));
}

/* Before the first rule meets a row that is new, or has just been loaded. */
void
document_row_start(const Program *program, Evaluator *evaluator, bool is_new)
{
	const Document *document = document_of(program);

	if (document->members == NULL)
		return;
	if (is_new)
		expression_set(evaluator, document->data, document->empty_object);
	else
		stamp(program, evaluator, false, NULL);
	member_row_start(document, evaluator, is_new);
}

/* Before an expression over the row is evaluated. */
void
document_row_read(const Program *program, Evaluator *evaluator, const Expression *reader)
{
	if (document_of(program)->members != NULL)
		member_row_read(document_of(program), evaluator, reader);
}

/* Brings the JSON up to date, for whatever is about to look at it. */
static void
update_json(const Program *program, Evaluator *evaluator)
{
	if (document_of(program)->members == NULL)
		return;
	member_row_pack(document_of(program), evaluator);
	stamp(program, evaluator, true, NULL);
}

/* Leaves the row as it is to be stored, with each member in the JSON alone. */
void
document_row_pack(const Program *program, Evaluator *evaluator)
{
	update_json(program, evaluator);
	member_row_forget(document_of(program), evaluator);
}

/*
 * Raises an error if the table's column or the revision's member is too narrow for a revision
 * above 2^31.  Every later event would fail too, so this is no fault of the event.
 */
static void
check_large_revision(const Program *program, int64 revision)
{
	const Document *document = document_of(program);
	const Column *columns = program->environment.columns;
	char *remedy = NULL;

	if (columns[document->version].type == INT4OID)
		remedy = psprintf("ALTER TABLE %s ALTER " DOCUMENT_VERSION_COLUMN " TYPE bigint;",
						  program->target.name);
	else if (document->revision != NIL)
	{
		const Column *member = &columns[((Assignment *) linitial(document->revision))->column];

		if (getBaseType(member->type) == INT4OID)
			remedy =
				psprintf("Declare member \"%s\" as bigint, with replace => true.", member->name);
	}

	/* A paused shard shows no hint, so the remedy is the detail. */
	if (remedy != NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("revision " INT64_FORMAT " of a document does not fit an integer", revision),
				errdetail("%s", remedy));
}

/* Fills in Marten's own columns, after a rule has changed the document. */
static void
set_metadata(const Program *program, Evaluator *evaluator, bool is_new)
{
	const Document *document = document_of(program);
	Datum version = evaluator->event->values[program->stream_keyed ? EVENT_VERSION : EVENT_SEQ_ID];

	/* A retried or late event is older than those that the document has had meanwhile. */
	if (!is_new && !evaluator->nulls[document->version])
		version =
			Int64GetDatum(Max(DatumGetInt64(version), get_version(program, evaluator->values)));
	if (unlikely(DatumGetInt64(version) > PG_INT32_MAX))
		check_large_revision(program, DatumGetInt64(version));
	if (program->environment.columns[document->version].type == INT4OID)
		version = DirectFunctionCall1(int84, version);
	expression_set(evaluator, document->version, version);
	if (document->version_tag >= 0)
		expression_set(evaluator, document->version_tag, OidFunctionCall0(F_GEN_RANDOM_UUID));
	if (document->last_modified >= 0)
		expression_set(evaluator, document->last_modified,
					   TimestampTzGetDatum(GetCurrentTransactionStartTimestamp()));
	if (document->dotnet_type >= 0 && (evaluator->nulls[document->dotnet_type] ||
									   !scan_text_equals(evaluator->values[document->dotnet_type],
														 program->projection->dotnet_type)))
		expression_set(evaluator, document->dotnet_type, document->dotnet_type_value);
	if (document->revives)
		expression_set(evaluator, document->deleted, BoolGetDatum(false));
	for (int i = 0; i < list_length(document->cleared); i++)
		evaluator->nulls[list_nth_int(document->cleared, i)] = true;
}

/* Carries out the option "columns". */
static void
derive_columns(const Program *program, Evaluator *evaluator)
{
	List *derived = document_of(program)->derived;

	foreach_ptr(Assignment, assignment, derived)
		document_row_read(program, evaluator, assignment->value);
	expression_assign_all(evaluator, derived);

	foreach_ptr(Assignment, assignment, derived)
	{
		int column = assignment->column;

		if (!evaluator->nulls[column])
			evaluator->values[column] = dotnet_time_as_parameter(
				evaluator->values[column], program->environment.columns[column].type);
	}
}

/*
 * For an evolve function that has turned no document into none: does it pass over this
 * event, as with "ELSE state"?  Then it gives an empty document back unchanged too.
 */
static bool
passes_over_event(const Document *document, Evaluator *evaluator, const Rule *rule)
{
	expression_set(evaluator, document->data, document->empty_object);
	expression_assign_all(evaluator, rule->set);
	return !evaluator->nulls[document->data] &&
		   DatumGetBool(DirectFunctionCall2(jsonb_eq, evaluator->values[document->data],
											document->empty_object));
}

/* Raises an error unless the NULL that an evolve function has returned is meant. */
static void
check_deletion(const Program *program, Evaluator *evaluator, const Rule *rule, bool is_new)
{
	List *delete_on = program->projection->delete_on;
	char *type = event_text(evaluator->event, EVENT_TYPE);

	if (names_contain(delete_on, OTHER_TYPES) || names_contain(delete_on, type) ||
		(is_new && passes_over_event(document_of(program), evaluator, rule)))
		return;
	ereport(
		ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
		errmsg("the evolve function returned NULL for an event of type \"%s\"", type),
		errdetail("Only the types in delete_on may do so."),
		errhint("If this type is meant to delete the document, list it in the option delete_on. "
				"jsonb_set() and || give NULL if an argument is NULL, as a missing key is."));
}

/* Runs a rule's assignments, and completes the row.  False if that leaves no document. */
bool
document_row_apply(const Program *program, Evaluator *evaluator, const Rule *rule, bool is_new)
{
	const Document *document = document_of(program);
	List *assigned = rule->restarts ? NIL : rule->set;
	NullableDatum previous = {evaluator->values[document->data], evaluator->nulls[document->data]};

	if (document->members != NULL && !rule->restarts)
		member_row_assign(document, evaluator, rule->set);
	else
		expression_assign_all(evaluator, rule->set);
	if (evaluator->nulls[document->data] && !rule->restarts)
	{
		check_deletion(program, evaluator, rule, is_new);
		return false;
	}

	set_metadata(program, evaluator, is_new);
	if (document->members == NULL)
		stamp(program, evaluator, true, rule->restarts ? NULL : &previous);
	else
	{
		if (rule->restarts)
			document_row_start(program, evaluator, false);
		if (document->revision != NIL)
			member_row_assign(document, evaluator, document->revision);
		member_row_check(document, evaluator, assigned, is_new && !rule->restarts);
		if (document->pack_each_event)
			update_json(program, evaluator);
	}
	if (document->derived != NIL)
		derive_columns(program, evaluator);
	return true;
}

/* Marks the document as soft-deleted.  All else stays as it is, even the version. */
void
document_row_mark_deleted(const Program *program, Evaluator *evaluator)
{
	const Document *document = document_of(program);

	expression_set(evaluator, document->deleted, BoolGetDatum(true));
	if (document->deleted_at >= 0)
		expression_set(evaluator, document->deleted_at,
					   TimestampTzGetDatum(GetCurrentTransactionStartTimestamp()));
}
