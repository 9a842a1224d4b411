/*
 * dotnet_write.c
 *		The JSON that .NET would write for an SQL value.
 *
 * A SQL value holds less than its JSON may: no offset, no seventh digit, no key
 * that a composite type lacks.  So each part of a value that is still what was
 * read from its origin is taken from there.
 */
#include "postgres.h"

#include <math.h>

#include "access/htup_details.h"
#include "access/transam.h"
#include "catalog/pg_type.h"
#include "common/base64.h"
#include "common/shortest_dec.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/typcache.h"

#include "dotnet/dotnet.h"
#include "dotnet/dotnet_time.h"
#include "dotnet/matching.h"

#define DECIMAL_MAX "79228162514264337593543950335"
#define DECIMAL_DIGITS 29

PG_FUNCTION_INFO_V1(pd_to_dotnet);

static Datum
parse_numeric(const char *text)
{
	return DirectFunctionCall3(numeric_in, CStringGetDatum(text), ObjectIdGetDatum(InvalidOid),
							   Int32GetDatum(-1));
}

/* Is the number within the range of .NET's decimal?  NaN and the infinities sort outside it. */
static bool
fits_decimal(Datum value)
{
	static Datum lowest = 0;
	static Datum highest = 0;

	if (highest == 0)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		lowest = parse_numeric("-" DECIMAL_MAX);
		highest = parse_numeric(DECIMAL_MAX);
		MemoryContextSwitchTo(caller);
	}
	return DatumGetBool(DirectFunctionCall2(numeric_le, value, highest)) &&
		   DatumGetBool(DirectFunctionCall2(numeric_ge, value, lowest));
}

static JsonbValue
write_numeric(Datum value, int32 typmod)
{
	Numeric number = DatumGetNumeric(value);
	bool is_wide = typmod >= 0 && (typmod - (int32) VARHDRSZ) >> 16 > DECIMAL_DIGITS;

	if (numeric_is_nan(number) || (!is_wide && !fits_decimal(value)))
		ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
				errmsg("the number is out of range for .NET's decimal"),
				errhint("For a wider type, declare a precision above %d, or double precision.",
						DECIMAL_DIGITS));
	return (JsonbValue){jbvNumeric, .val.numeric = number};
}

static double
as_double(Datum value, Oid type)
{
	return type == FLOAT4OID ? DatumGetFloat4(value) : DatumGetFloat8(value);
}

static JsonbValue
write_float(Datum value, Oid type)
{
	char *text = type == FLOAT4OID ? float_to_shortest_decimal(DatumGetFloat4(value))
								   : double_to_shortest_decimal(DatumGetFloat8(value));

	if (!isfinite(as_double(value, type)))
		ereport(ERROR, errcode(ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE),
				errmsg("JSON has no number %s", text),
				errhint("If your serializer reads it from a string, declare the member as text."));
	return (JsonbValue){jbvNumeric, .val.numeric = DatumGetNumeric(parse_numeric(text))};
}

static JsonbValue
write_bytes(Datum value)
{
	bytea *bytes = DatumGetByteaPP(value);
	int length = (int) VARSIZE_ANY_EXHDR(bytes);
	int room = pg_b64_enc_len(length);
	char *text = palloc(room + 1);

	text[pg_b64_encode((void *) VARDATA_ANY(bytes), length, text, room)] = '\0';
	return json_text(text);
}

/* An array's elements or, if it has several dimensions, its slices. */
static int
take_apart(Datum value, NullableDatum **elements)
{
	ArrayType *array = DatumGetArrayTypeP(value);
	int count = ARR_NDIM(array) > 0 ? ARR_DIMS(array)[0] : 0;
	ArrayIterator iterator = array_create_iterator(array, Max(ARR_NDIM(array) - 1, 0), NULL);

	*elements = palloc(count * sizeof(NullableDatum));
	for (int i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		(void) array_iterate(iterator, &(*elements)[i].value, &(*elements)[i].isnull);
	}
	return count;
}

/* The origin of each element of an array, or of each slice. */
static Origin *
find_origins(const NullableDatum *elements, int count, Oid type, int32 typmod, Origin origin,
			 bool nested)
{
	Origin *origins = palloc0(count * sizeof(Origin));
	JsonbContainer *list = dotnet_list(origin.json);
	JsonbValue *items;
	NullableDatum *read;
	int nitems;
	int *matches;

	/* An origin with other dimensions has no items of this type. */
	if (list == NULL || nested != json_is_array(getIthJsonbValueFromContainer(list, 0)))
		return origins;
	nitems = json_items(list, 0, &items);

	/* To a jsonb[], a list of lists has one dimension. */
	if (origin.read == NULL || nested != (ARR_NDIM(DatumGetArrayTypeP(origin.read->value)) > 1) ||
		take_apart(origin.read->value, &read) != nitems)
	{
		read = palloc(nitems * sizeof(NullableDatum));
		for (int i = 0; i < nitems; i++)
			read[i] = dotnet_read(&items[i], type, typmod);
	}

	matches = matching_find(elements, count, read, nitems, type);
	for (int i = 0; i < count; i++)
	{
		if (matches[i] >= 0)
			origins[i] = (Origin){&items[matches[i]], origin.stored, &read[matches[i]]};
	}
	return origins;
}

static JsonbValue
write_array(Datum value, Oid type, int32 typmod, Origin origin)
{
	ArrayType *array = DatumGetArrayTypeP(value);
	bool nested = ARR_NDIM(array) > 1;
	Oid item_type = nested ? type : ARR_ELEMTYPE(array);
	NullableDatum *elements;
	int count = take_apart(PointerGetDatum(array), &elements);
	Origin *origins = find_origins(elements, count, item_type, typmod, origin, nested);
	JsonbValue *items = palloc(count * sizeof(JsonbValue));

	for (int i = 0; i < count; i++)
		items[i] = dotnet_write(elements[i], item_type, typmod, origins[i]);
	return json_root(json_make_array(items, count));
}

/* A row's fields. */
static NullableDatum *
deform(Datum value, TupleDesc desc)
{
	HeapTupleHeader row = DatumGetHeapTupleHeader(value);
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(row), .t_data = row};
	NullableDatum *fields = palloc(desc->natts * sizeof(NullableDatum));
	Datum *values = palloc(desc->natts * sizeof(Datum));
	bool *nulls = palloc(desc->natts * sizeof(bool));

	heap_deform_tuple(&tuple, desc, values, nulls);
	for (int i = 0; i < desc->natts; i++)
		fields[i] = (NullableDatum){values[i], nulls[i]};
	return fields;
}

static JsonbValue
write_composite(Datum value, Origin origin)
{
	HeapTupleHeader row = DatumGetHeapTupleHeader(value);
	TupleDesc desc =
		lookup_rowtype_tupdesc_copy(HeapTupleHeaderGetTypeId(row), HeapTupleHeaderGetTypMod(row));
	JsonbContainer *object = json_is_object(origin.json) ? origin.json->val.binary.data : NULL;
	NullableDatum *fields = deform(PointerGetDatum(row), desc);
	NullableDatum *read =
		object != NULL && origin.read != NULL ? deform(origin.read->value, desc) : NULL;
	JsonbPair *pairs = palloc(desc->natts * sizeof(JsonbPair));
	Jsonb *result;
	int count = 0;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute field = TupleDescAttr(desc, i);
		const char *name = NameStr(field->attname);
		JsonbValue buffer;
		Origin part = {object != NULL ? json_member(object, name, &buffer) : NULL, origin.stored,
					   read != NULL ? &read[i] : NULL};

		if (field->attisdropped || (fields[i].isnull && object != NULL && part.json == NULL))
			continue;
		for (int other = 0; other < count && desc->tdtypeid == RECORDOID; other++)
		{
			if (strcmp(pairs[other].key.val.string.val, name) == 0)
				ereport(ERROR, errcode(ERRCODE_DUPLICATE_COLUMN),
						errmsg("the row has two columns named \"%s\"", name));
		}
		pairs[count].key = json_text(name);
		pairs[count++].value = dotnet_write(fields[i], field->atttypid, field->atttypmod, part);
	}
	result = json_set_members(object, pairs, count);
	return json_root(result);
}

/* Would .NET write this, and SQL not, for some value of the type? */
static bool
is_dotnet_spelling(const JsonbValue *json, Oid type)
{
	char *text = json_string(json);

	if (text == NULL)
		return false;
	if (type == FLOAT4OID || type == FLOAT8OID)
		return strcmp(text, "NaN") == 0 || strcmp(text + (text[0] == '-'), "Infinity") == 0;
	return dotnet_time_is_type(type) && dotnet_time_to_sql(text, type) != NULL;
}

/*
 * The JSON for a value.  The origin must be readable as this type.  The result may point into
 * it, or into the value.
 */
JsonbValue
dotnet_write(NullableDatum value, Oid type, int32 typmod, Origin origin)
{
	NullableDatum read;
	Oid base;
	Oid output;
	bool is_varlena;
	bool utc;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (value.isnull)
		return (JsonbValue){.type = jbvNull};
	base = type < FirstGenbkiObjectId ? type : getBaseTypeAndTypmod(type, &typmod);
	utc = dotnet_time_is_utc(type, base);

	/* A DateTime may come with or without a zone. */
	if (origin.json != NULL &&
		(origin.stored || is_dotnet_spelling(origin.json, utc ? TIMESTAMPOID : base)))
	{
		/* It is handed down, or each level of a nested value would read all below it again. */
		read = origin.read != NULL ? *origin.read
								   : dotnet_read(origin.json, utc ? type : base, typmod);
		origin.read = &read;
		if (matching_is_same(value, read, base))
			return *origin.json;
	}

	switch (base)
	{
		case JSONBOID:
			return json_root(DatumGetJsonbP(value.value));
		case JSONOID:
			return json_root(DatumGetJsonbP(
				DirectFunctionCall1(jsonb_in, CStringGetDatum(TextDatumGetCString(value.value)))));
		case TEXTOID:
		case VARCHAROID:
			return json_text(TextDatumGetCString(value.value));
		case BOOLOID:
			return (JsonbValue){jbvBool, .val.boolean = DatumGetBool(value.value)};
		case INT2OID:
			return (JsonbValue){jbvNumeric,
								.val.numeric = int64_to_numeric(DatumGetInt16(value.value))};
		case INT4OID:
			return (JsonbValue){jbvNumeric,
								.val.numeric = int64_to_numeric(DatumGetInt32(value.value))};
		case INT8OID:
			return (JsonbValue){jbvNumeric,
								.val.numeric = int64_to_numeric(DatumGetInt64(value.value))};
		case NUMERICOID:
			return write_numeric(value.value, typmod);
		case FLOAT4OID:
		case FLOAT8OID:
			return write_float(value.value, base);
		case BYTEAOID:
			return write_bytes(value.value);
		default:
			break;
	}
	if (dotnet_time_is_type(base))
		return json_text(dotnet_time_write(value.value, base, utc));
	if (type_is_array(base))
		return write_array(value.value, base, typmod, origin);
	if (type_is_rowtype(base))
		return write_composite(value.value, origin);
	getTypeOutputInfo(base, &output, &is_varlena);
	return json_text(OidOutputFunctionCall(output, value.value));
}

/*
 * Is the value, which is not NULL, sure to be written without an error and to
 * come back as it is, whatever its origin?  Then writing it can wait.
 */
bool
dotnet_is_exact(Datum value, Oid base_type)
{
	switch (base_type)
	{
		case TEXTOID:
		case VARCHAROID:
		case BOOLOID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case UUIDOID:
			return true;
		case NUMERICOID:
			return fits_decimal(value);
		case FLOAT4OID:
		case FLOAT8OID:
			return isnormal(as_double(value, base_type));
		case JSONBOID:
		{
			JsonbValue json = json_root(DatumGetJsonbP(value));

			return json_is_object(&json) ? dotnet_list(&json) == NULL : json.type != jbvNull;
		}
		case TEXTARRAYOID:
		case VARCHARARRAYOID:
		case INT4ARRAYOID:
		case INT8ARRAYOID:
		case UUIDARRAYOID:
		{
			AnyArrayType *array = DatumGetAnyArrayP(value);

			return AARR_NDIM(array) == 0 || (AARR_NDIM(array) == 1 && AARR_LBOUND(array)[0] == 1);
		}
		default:
			return false;
	}
}

/* Refuses a type whose JSON is not what its text suggests. */
void
dotnet_check_type(Oid type, const char *member)
{
	Oid cast;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	type = getBaseType(type);
	if (type_is_array(type))
		dotnet_check_type(get_element_type(type), member);
	else if (type_is_rowtype(type))
	{
		TupleDesc desc = lookup_rowtype_tupdesc_copy(type, -1);

		for (int i = 0; i < desc->natts; i++)
		{
			if (!TupleDescAttr(desc, i)->attisdropped)
				dotnet_check_type(TupleDescAttr(desc, i)->atttypid, member);
		}
	}
	else if (type >= FirstNormalObjectId &&
			 find_coercion_pathway(JSONOID, type, COERCION_EXPLICIT, &cast) == COERCION_PATH_FUNC)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("member \"%s\" cannot use type %s", member, format_type_be(type)),
				errdetail(
					"That type is written to JSON by a cast of its own, and cannot be read back."),
				errhint("Use jsonb or text."));
}

Datum
pd_to_dotnet(PG_FUNCTION_ARGS)
{
	JsonbValue json =
		dotnet_write(fcinfo->args[0], get_fn_expr_argtype(fcinfo->flinfo, 0), -1, NO_ORIGIN);

	PG_RETURN_JSONB_P(json_make(&json));
}
