/*
 * compare.c
 *		Compares a scratch row with the live one.
 *
 * An online rebuild compares exactly.  verify also meets rows that C# has written, whose sums
 * of floating-point numbers depend on the order of the additions, so it allows for rounding.
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/typcache.h"

#include "base/json_build.h"
#include "recompute/compare.h"

/* The most members that are named for one row. */
#define MAX_MEMBERS 100

/* The relative differences that count as rounding. */
#define DOUBLE_TOLERANCE 1e-12
#define REAL_TOLERANCE 1e-6

/* Where JSON has no declared type, a number with more decimal places than this is taken for a double. */
#define MAX_EXACT_SCALE 6

/*
 * Are two values the same?  For text and intervals that means their bytes, since equality may
 * hide a change of case, or a month that became 30 days.
 */
static bool
same_value(const Column *column, Datum left, Datum right)
{
	TypeCacheEntry *type;

	if (datum_image_eq(left, right, column->by_value, column->length))
		return true;
	if (TypeCategory(column->type) == TYPCATEGORY_STRING ||
		TypeCategory(column->type) == TYPCATEGORY_TIMESPAN)
		return false;
	type = lookup_type_cache(column->type, TYPECACHE_EQ_OPR_FINFO);
	return OidIsValid(type->eq_opr) &&
		   DatumGetBool(FunctionCall2Coll(&type->eq_opr_finfo, column->collation, left, right));
}

static bool
same_column(const Scratch *scratch, int index, const Row *stored, const Row *computed)
{
	if (stored->nulls[index] || computed->nulls[index])
		return stored->nulls[index] == computed->nulls[index];
	return same_value(&scratch->program->environment.columns[index], stored->values[index],
					  computed->values[index]);
}

/* Do two present rows differ?  Raises an error if the computed one rests on a default that the live one does not hold. */
bool
compare_differs(const Scratch *scratch, const Row *stored, const Row *computed)
{
	bool differs = false;

	for (int i = -1; !differs && (i = bms_next_member(scratch->compared, i)) >= 0;)
		differs = !same_column(scratch, i, stored, computed);
	for (int i = -1; differs && (i = bms_next_member(scratch->inputs, i)) >= 0;)
	{
		if (!same_column(scratch, i, stored, computed))
			scratch_refuse(
				scratch->program->projection,
				psprintf("A rule reads column \"%s\" of its own table, which no rule sets, "
						 "and which does not hold its default.",
						 scratch->program->environment.columns[i].name));
	}
	return differs;
}

/* Do two numbers of this type differ only by rounding?  A sum near 0 keeps the error of its terms. */
static bool
is_rounding(double left, double right, Oid type)
{
	double tolerance = type == FLOAT8OID ? DOUBLE_TOLERANCE : REAL_TOLERANCE;

	return (type == FLOAT8OID || type == FLOAT4OID) && isfinite(left) && isfinite(right) &&
		   fabs(left - right) <= tolerance * fmax(fmax(fabs(left), fabs(right)), 1);
}

static bool
has_long_fraction(Datum number)
{
	return DatumGetInt32(DirectFunctionCall1(numeric_min_scale, number)) > MAX_EXACT_SCALE;
}

/* Are two JSON values the same, but for rounding?  NULL is absent.  "type" is that of their numbers. */
static bool
same_json(const JsonbValue *left, const JsonbValue *right, Oid type)
{
	Datum a;
	Datum b;

	if (left == NULL || right == NULL)
		return false;
	if (left->type != jbvNumeric || right->type != jbvNumeric || json_equal(left, right))
		return json_equal(left, right);
	a = NumericGetDatum(left->val.numeric);
	b = NumericGetDatum(right->val.numeric);
	if (type == JSONBOID && (has_long_fraction(a) || has_long_fraction(b)))
		type = FLOAT8OID;
	return is_rounding(DatumGetFloat8(DirectFunctionCall1(numeric_float8_no_overflow, a)),
					   DatumGetFloat8(DirectFunctionCall1(numeric_float8_no_overflow, b)), type);
}

/* The type of the numbers in a column, or jsonb if they may have any. */
static Oid
number_type(const Column *column)
{
	Oid type = getBaseType(column->type);

	if (type_is_array(type))
		type = getBaseType(get_element_type(type));
	return type_is_rowtype(type) ? JSONBOID : type;
}

/* The same for a document's key, which need not be a declared member. */
static Oid
member_number_type(const Environment *environment, const char *name)
{
	for (int i = 0; i < environment->ncolumns; i++)
	{
		if (environment->columns[i].is_member && strcmp(environment->columns[i].name, name) == 0)
			return number_type(&environment->columns[i]);
	}
	return JSONBOID;
}

/* A place within a column's JSON. */
typedef struct Place
{
	const Environment *environment;
	const char *path; /* such as Lines[2].Quantity; empty for a whole document */
	Oid type;		  /* of the numbers there */
} Place;

static List *add_paths(List *paths, Place place, JsonbValue *left, JsonbValue *right);

/* For the keys of one object or, if only_own, those of them that the other lacks. */
static List *
add_member_paths(List *paths, Place place, JsonbContainer *one, JsonbContainer *other,
				 bool only_own)
{
	JsonbIterator *iterator = JsonbIteratorInit(one);
	JsonbValue key;

	(void) JsonbIteratorNext(&iterator, &key, true);
	while (JsonbIteratorNext(&iterator, &key, true) == WJB_KEY)
	{
		char *name = json_string(&key);
		Place member = {place.environment, name, place.type};
		JsonbValue value;
		JsonbValue buffer;
		JsonbValue *counterpart = json_member(other, name, &buffer);

		(void) JsonbIteratorNext(&iterator, &value, true);
		if (place.path[0] == '\0')
			member.type = member_number_type(place.environment, name);
		else
			member.path = psprintf("%s.%s", place.path, name);
		if (!only_own || counterpart == NULL)
			paths = add_paths(paths, member, &value, counterpart);
	}
	return paths;
}

/* Adds the deepest paths at which two values differ.  NULL is absent. */
static List *
add_paths(List *paths, Place place, JsonbValue *left, JsonbValue *right)
{
	JsonbContainer *a;
	JsonbContainer *b;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (list_length(paths) >= MAX_MEMBERS)
		return paths;
	if (!(json_is_object(left) && json_is_object(right)) &&
		!(json_is_array(left) && json_is_array(right)))
		return same_json(left, right, place.type)
				   ? paths
				   : lappend(paths, pstrdup(place.path[0] != '\0' ? place.path : "data"));
	a = left->val.binary.data;
	b = right->val.binary.data;
	if (JsonContainerIsObject(a))
		return add_member_paths(add_member_paths(paths, place, a, b, false), place, b, a, true);
	for (uint32 i = 0; i < Max(JsonContainerSize(a), JsonContainerSize(b)); i++)
		paths = add_paths(paths,
						  (Place){place.environment, psprintf("%s[%u]", place.path, i), place.type},
						  getIthJsonbValueFromContainer(a, i), getIthJsonbValueFromContainer(b, i));
	return paths;
}

/* The paths at which two values of a jsonb column differ. */
static List *
list_paths(Place place, Datum left, Datum right)
{
	JsonbValue a = json_root(DatumGetJsonbP(left));
	JsonbValue b = json_root(DatumGetJsonbP(right));

	return add_paths(NIL, place, &a, &b);
}

/* Do two values of a column, which are not NULL, differ only by rounding? */
static bool
differ_by_rounding(const Environment *environment, const Column *column, Datum left, Datum right)
{
	switch (getBaseType(column->type))
	{
		case FLOAT4OID:
			return is_rounding(DatumGetFloat4(left), DatumGetFloat4(right), FLOAT4OID);
		case FLOAT8OID:
			return is_rounding(DatumGetFloat8(left), DatumGetFloat8(right), FLOAT8OID);
		case JSONBOID:
			return list_paths((Place){environment, column->name, JSONBOID}, left, right) == NIL;
		default:
			return false;
	}
}

/* The columns in which two present rows differ by more than rounding, and for a document the paths within its JSON. */
List *
compare_list_members(const Scratch *scratch, const Row *stored, const Row *computed)
{
	const Environment *environment = &scratch->program->environment;
	List *members = NIL;

	for (int i = -1; (i = bms_next_member(scratch->compared, i)) >= 0;)
	{
		const Column *column = &environment->columns[i];
		bool both = !stored->nulls[i] && !computed->nulls[i];

		if (same_column(scratch, i, stored, computed))
			continue;
		if (both && i == scratch->program->json_column)
			members = list_concat(members, list_paths((Place){environment, "", JSONBOID},
													  stored->values[i], computed->values[i]));
		else if (!both ||
				 !differ_by_rounding(environment, column, stored->values[i], computed->values[i]))
			members = lappend(members, pstrdup(column->name));
	}
	return members;
}
