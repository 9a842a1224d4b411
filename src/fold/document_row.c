/*
 * document_row.c
 *		Keeps a document's JSON, attributes and metadata in step while rules change it.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/numeric.h"

#include "fold/document_row.h"
#include "rules/document.h"
#include "store/scan.h"

static void
set_column(Evaluator *evaluator, int column, Datum value)
{
	evaluator->values[column] = value;
	evaluator->nulls[column] = false;
}

static Jsonb *
get_object(const Document *document, Evaluator *evaluator)
{
	Jsonb *data =
		evaluator->nulls[document->data] ? NULL : DatumGetJsonbP(evaluator->values[document->data]);

	if (data == NULL || !JB_ROOT_IS_OBJECT(data))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a document must be a JSON object"));
	return data;
}

static Jsonb *
merge(Jsonb *left, Datum right)
{
	return DatumGetJsonbP(DirectFunctionCall2(jsonb_concat, JsonbPGetDatum(left), right));
}

static bool
same_scalar(const JsonbValue *a, const JsonbValue *b)
{
	if (a == NULL || b == NULL || a->type != b->type)
		return false;
	if (a->type == jbvNumeric)
		return DatumGetBool(DirectFunctionCall2(numeric_eq, NumericGetDatum(a->val.numeric),
												NumericGetDatum(b->val.numeric)));
	return a->type == jbvString && a->val.string.len == b->val.string.len &&
		   memcmp(a->val.string.val, b->val.string.val, a->val.string.len) == 0;
}

static int64
get_version(const Document *document, const Evaluator *evaluator)
{
	Datum version = evaluator->values[document->version];

	return evaluator->environment->columns[document->version].type == INT8OID
			   ? DatumGetInt64(version)
			   : DatumGetInt32(version);
}

/* Marten reads the id and the Version member from the JSON, not from the columns. */
static void
stamp(const Document *document, Evaluator *evaluator, Jsonb *data)
{
	JsonbValue has;
	JsonbValue wants;
	Jsonb *id_object;

	if (evaluator->nulls[document->id_object])
		expression_assign(evaluator, document->id_object, document->make_id_object);
	id_object = DatumGetJsonbP(evaluator->values[document->id_object]);
	if (!same_scalar(json_member(&data->root, document->id_key, &has),
					 json_member(&id_object->root, document->id_key, &wants)))
		data = merge(data, JsonbPGetDatum(id_object));

	if (json_member(&data->root, document->version_key, &has) != NULL)
	{
		JsonbPair pair = {{.type = jbvString}, {.type = jbvNumeric}, 0};
		JsonbValue object = {.type = jbvObject, .val.object = {1, &pair}};

		pair.key.val.string.val = unconstify(char *, document->version_key);
		pair.key.val.string.len = (int) strlen(document->version_key);
		pair.value.val.numeric = int64_to_numeric(get_version(document, evaluator));
		if (!same_scalar(&has, &pair.value))
			data = merge(data, JsonbPGetDatum(JsonbValueToJsonb(&object)));
	}
	set_column(evaluator, document->data, JsonbPGetDatum(data));
}

/* Fills the shape's attributes from the JSON. */
void
document_row_unpack(const Program *program, Evaluator *evaluator)
{
	const Document *document = program->document;
	HeapTupleData tuple = {0};
	bool isnull;

	if (document->shape == NULL)
		return;
	set_column(evaluator, document->data, JsonbPGetDatum(get_object(document, evaluator)));
	tuple.t_data =
		DatumGetHeapTupleHeader(expression_evaluate(evaluator, document->unpack, &isnull));
	tuple.t_len = HeapTupleHeaderGetDatumLength(tuple.t_data);
	heap_deform_tuple(&tuple, document->shape, evaluator->values + document->attributes.first,
					  evaluator->nulls + document->attributes.first);
}

/* Puts them back, among the keys that the shape lacks. */
void
document_row_pack(const Program *program, Evaluator *evaluator)
{
	const Document *document = program->document;
	bool isnull;
	Datum packed;

	if (document->shape == NULL)
		return;
	packed = expression_evaluate(evaluator, document->pack, &isnull);
	stamp(document, evaluator,
		  evaluator->nulls[document->data] ? DatumGetJsonbP(packed)
										   : merge(get_object(document, evaluator), packed));
}

/* The columns that follow from the event, whatever the rule. */
static void
set_metadata(const Program *program, Evaluator *evaluator)
{
	const Document *document = program->document;
	Datum version = evaluator->event->values[program->stream_keyed ? EVENT_VERSION : EVENT_SEQ_ID];

	if (program->environment.columns[document->version].type == INT4OID)
		version = DirectFunctionCall1(int84, version);
	set_column(evaluator, document->version, version);
	if (document->last_modified >= 0)
		set_column(evaluator, document->last_modified,
				   TimestampTzGetDatum(GetCurrentTransactionStartTimestamp()));
	if (document->dotnet_type >= 0 && (evaluator->nulls[document->dotnet_type] ||
									   !scan_text_equals(evaluator->values[document->dotnet_type],
														 program->projection->dotnet_type)))
		set_column(evaluator, document->dotnet_type, document->dotnet_type_value);
}

static bool
would_survive_json(const Document *document, const Evaluator *evaluator)
{
	for (int i = 0; i < document->shape->natts; i++)
	{
		int column = document->attributes.first + i;

		if (document->fidelities[i] != FIDELITY_EXACT && !evaluator->nulls[column] &&
			!fidelity_holds(document->fidelities[i], evaluator->values[column]))
			return false;
	}
	return true;
}

/* Completes the row after a rule.  False if the rule has deleted the document. */
bool
document_row_finish(const Program *program, Evaluator *evaluator, const Rule *rule)
{
	const Document *document = program->document;

	if (document->shape == NULL && !rule->restarts && evaluator->nulls[document->data])
		return false;

	set_metadata(program, evaluator);
	if (document->shape == NULL)
		stamp(document, evaluator, get_object(document, evaluator));
	else
	{
		if (rule->restarts)
			document_row_unpack(program, evaluator);
		foreach_ptr(Assignment, assignment, document->kept_attributes)
			expression_assign(evaluator, assignment->column, assignment->value);

		/* The next event must see what it would in another batch. */
		if (!would_survive_json(document, evaluator))
		{
			document_row_pack(program, evaluator);
			document_row_unpack(program, evaluator);
		}

		/* The JSON of a new document must not look NULL to the table's constraints. */
		if (document->pack_each_event)
			document_row_pack(program, evaluator);
		else if (evaluator->nulls[document->data])
			set_column(evaluator, document->data, document->empty_object);
	}
	expression_assign_all(evaluator, document->derived);
	return true;
}
