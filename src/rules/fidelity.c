/*
 * fidelity.c
 *		Whether a value is the same after a trip through JSON.
 *
 * A shape's attributes make that trip between two batches.  Where it would
 * change one, they have to make it after each event too.
 */
#include "postgres.h"

#include <math.h>

#include "access/transam.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "base/json.h"
#include "rules/fidelity.h"

static Fidelity fidelity_of_type(Oid type, const char *attribute);

static Fidelity
fidelity_of_composite(Oid type, const char *attribute)
{
	TupleDesc desc = lookup_rowtype_tupdesc_copy(type, -1);
	Fidelity result = FIDELITY_EXACT;

	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute field = TupleDescAttr(desc, i);

		if (!field->attisdropped && fidelity_of_type(field->atttypid, attribute) != FIDELITY_EXACT)
			result = FIDELITY_UNKNOWN;
	}
	return result;
}

/* The cases are those of to_jsonb(). */
static Fidelity
fidelity_of_type(Oid type, const char *attribute)
{
	Oid cast;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	type = getBaseType(type);
	if (type == JSONBOID)
		return FIDELITY_JSONB;
	if (type == FLOAT4OID || type == FLOAT8OID)
		return type == FLOAT4OID ? FIDELITY_FLOAT4 : FIDELITY_FLOAT8;
	if (type == JSONOID)
		return FIDELITY_UNKNOWN;
	if (type_is_array(type))
		return fidelity_of_type(get_element_type(type), attribute) == FIDELITY_EXACT
				   ? FIDELITY_ARRAY
				   : FIDELITY_UNKNOWN;
	if (type_is_rowtype(type))
		return fidelity_of_composite(type, attribute);

	if (type >= FirstNormalObjectId &&
		find_coercion_pathway(JSONOID, type, COERCION_EXPLICIT, &cast) == COERCION_PATH_FUNC)
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("attribute \"%s\" of the shape cannot use type %s", attribute,
					   format_type_be(type)),
				errdetail(
					"That type is written to JSON by a cast of its own, and cannot be read back."),
				errhint("Use jsonb or text."));
	return FIDELITY_EXACT;
}

Fidelity
fidelity_of_attribute(Form_pg_attribute attribute)
{
	return fidelity_of_type(attribute->atttypid, NameStr(attribute->attname));
}

static bool
has_default_bounds(Datum value)
{
	AnyArrayType *array = DatumGetAnyArrayP(value);

	for (int i = 0; i < AARR_NDIM(array); i++)
	{
		if (AARR_LBOUND(array)[i] != 1)
			return false;
	}
	return true;
}

/* Is this value, which is not NULL, sure to come back as it is? */
bool
fidelity_holds(Fidelity fidelity, Datum value)
{
	JsonbValue scalar;

	if (fidelity == FIDELITY_JSONB)
		return !JsonbExtractScalar(&DatumGetJsonbP(value)->root, &scalar) || scalar.type != jbvNull;
	if (fidelity == FIDELITY_ARRAY)
		return has_default_bounds(value);
	if (fidelity == FIDELITY_FLOAT4 || fidelity == FIDELITY_FLOAT8)
	{
		double number = fidelity == FIDELITY_FLOAT4 ? DatumGetFloat4(value) : DatumGetFloat8(value);

		return number != 0 || !signbit(number);
	}
	return fidelity == FIDELITY_EXACT;
}
