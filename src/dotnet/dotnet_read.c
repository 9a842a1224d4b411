/*
 * dotnet_read.c
 *		SQL values from the JSON that .NET writes.
 *
 * Whatever is not in one of .NET's own formats goes to the type's input
 * function, as in jsonb_populate_record().
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_type.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "pgtime.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "dotnet/dotnet.h"
#include "dotnet/dotnet_time.h"

PG_FUNCTION_INFO_V1(pd_from_dotnet);

/*
 * The array that the value is, or NULL.  Json.NET wraps it in an object where
 * the collection's class is not the declared one.
 */
JsonbContainer *
dotnet_list(const JsonbValue *json)
{
	JsonbValue values;

	if (json_is_object(json))
		json = json_member(json->val.binary.data, "$values", &values);
	return json_is_array(json) ? json->val.binary.data : NULL;
}

static char *
as_json_text(const JsonbValue *json)
{
	Jsonb *whole = json_make(json);

	return JsonbToCString(NULL, &whole->root, (int) VARSIZE(whole));
}

/* A byte[] is Base64, or a list of numbers under CollectionStorage.AsArray. */
static Datum
read_bytes(const JsonbValue *json)
{
	JsonbValue *items;
	bytea *bytes;
	int count;

	if (json->type == jbvString)
		return DirectFunctionCall2(binary_decode, CStringGetTextDatum(json_string(json)),
								   CStringGetTextDatum("base64"));
	if (dotnet_list(json) == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("expected Base64 text or a JSON array of bytes"));

	count = json_items(dotnet_list(json), 0, &items);
	bytes = palloc(VARHDRSZ + count);
	SET_VARSIZE(bytes, VARHDRSZ + count);
	for (int i = 0; i < count; i++)
	{
		int32 byte = pg_strtoint32(as_json_text(&items[i]));

		CHECK_FOR_INTERRUPTS();
		if (byte < 0 || byte > PG_UINT8_MAX)
			ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
					errmsg("%d is out of range for a byte", byte));
		VARDATA(bytes)[i] = (char) byte;
	}
	return PointerGetDatum(bytes);
}

static Datum
read_array(const JsonbValue *json, Oid type, int32 typmod)
{
	Oid element = get_element_type(type);
	Oid base = getBaseType(element);
	ArrayBuildStateAny *state = NULL;
	JsonbValue *items;
	int count;
	bool nested;

	if (dotnet_list(json) == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION), errmsg("expected JSON array"));
	count = json_items(dotnet_list(json), 0, &items);
	nested = count > 0 && json_is_array(&items[0]) && base != JSONBOID && base != JSONOID &&
			 base != BYTEAOID && !type_is_array(base);

	state = initArrayResultAny(nested ? type : element, CurrentMemoryContext, false);
	for (int i = 0; i < count; i++)
	{
		NullableDatum item = dotnet_read(&items[i], nested ? type : element, typmod);

		state = accumArrayResultAny(state, item.value, item.isnull, nested ? type : element,
									CurrentMemoryContext);
	}
	return makeArrayResultAny(state, CurrentMemoryContext, false);
}

static Datum
read_composite(const JsonbValue *json, Oid type, int32 typmod)
{
	TupleDesc desc = lookup_rowtype_tupdesc_copy(type, typmod);
	Datum *values = palloc(desc->natts * sizeof(Datum));
	bool *nulls = palloc(desc->natts * sizeof(bool));

	if (!json_is_object(json))
		ereport(ERROR, errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("expected JSON object"));
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute field = TupleDescAttr(desc, i);
		NullableDatum value = {0, true};
		JsonbValue buffer;

		if (!field->attisdropped)
			value =
				dotnet_read(json_member(json->val.binary.data, NameStr(field->attname), &buffer),
							field->atttypid, field->atttypmod);
		values[i] = value.value;
		nulls[i] = value.isnull;
	}
	return HeapTupleGetDatum(heap_form_tuple(desc, values, nulls));
}

/* Reads a value that is not null as a type that is no domain. */
static Datum
read_value(const JsonbValue *json, Oid type, int32 typmod)
{
	char *text = type != JSONOID && type != JSONBOID ? json_string(json) : NULL;
	char *time = text != NULL && dotnet_time_is_type(type) ? dotnet_time_to_sql(text, type) : NULL;
	Oid input;
	Oid parameter;

	if (type == JSONBOID)
		return JsonbPGetDatum(json_make(json));
	if (type == NUMERICOID && json->type == jbvNumeric && typmod < 0)
		return NumericGetDatum(DatumGetNumericCopy(NumericGetDatum(json->val.numeric)));
	if (type == BYTEAOID && (text == NULL || text[0] != '\\'))
		return read_bytes(json);
	if (text == NULL && type_is_array(type) && get_array_type(get_element_type(type)) == type)
		return read_array(json, type, typmod);
	if (text == NULL && type_is_rowtype(type))
		return read_composite(json, type, typmod);

	if (text == NULL)
		text = as_json_text(json);
	getTypeInputInfo(type, &input, &parameter);
	return OidInputFunctionCall(input, time != NULL ? time : text, parameter, typmod);
}

/* Parses a timestamptz, in which a time without a zone is in UTC rather than in the session's. */
static Datum
parse_in_utc(const char *text, int32 typmod)
{
	pg_tz *zone = session_timezone;
	Datum value;

	session_timezone = pg_tzset("GMT");
	PG_TRY();
	{
		value = DirectFunctionCall3(timestamptz_in, CStringGetDatum(text),
									ObjectIdGetDatum(InvalidOid), Int32GetDatum(typmod));
	}
	PG_FINALLY();
	{
		session_timezone = zone;
	}
	PG_END_TRY();
	return value;
}

static Datum
read_utc_datetime(const JsonbValue *json, int32 typmod)
{
	const char *text = json->type == jbvString ? json_string(json) : as_json_text(json);
	const char *time = dotnet_time_to_sql(text, TIMESTAMPOID);

	return parse_in_utc(time != NULL ? time : text, typmod);
}

/*
 * Reads JSON, or NULL for a missing value, as an SQL type.  The result does not point into the
 * JSON.
 */
NullableDatum
dotnet_read(const JsonbValue *json, Oid type, int32 typmod)
{
	Oid base = type < FirstGenbkiObjectId ? type : getBaseTypeAndTypmod(type, &typmod);
	NullableDatum result = {0, json == NULL || json->type == jbvNull};

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (!result.isnull)
		result.value = dotnet_time_is_utc(type, base) ? read_utc_datetime(json, typmod)
													  : read_value(json, base, typmod);
	if (base != type)
		domain_check(result.value, result.isnull, type, NULL, NULL);
	return result;
}

/* from_dotnet().  The second argument gives only its type, with any modifier. */
Datum
pd_from_dotnet(PG_FUNCTION_ARGS)
{
	Node *call = fcinfo->flinfo->fn_expr;
	int32 typmod =
		call != NULL && IsA(call, FuncExpr) ? exprTypmod(lsecond(((FuncExpr *) call)->args)) : -1;
	JsonbValue json = {.type = jbvNull};
	NullableDatum result;

	if (!PG_ARGISNULL(0))
		json = json_root(PG_GETARG_JSONB_P(0));
	result = dotnet_read(&json, get_fn_expr_argtype(fcinfo->flinfo, 1), typmod);
	fcinfo->isnull = result.isnull;
	return result.value;
}
