/*
 * compare.c
 *		Compares a scratch row with the live one.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "parser/parse_coerce.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/typcache.h"

#include "recompute/compare.h"

/* The most members that are named for one row. */
#define MAX_MEMBERS 100

/* Equality would hide a change of case under some collations, and a month that became 30 days. */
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

static bool
same_json(JsonbValue *left, JsonbValue *right)
{
	return left != NULL && right != NULL &&
		   compareJsonbContainers(&JsonbValueToJsonb(left)->root,
								  &JsonbValueToJsonb(right)->root) == 0;
}

static List *add_paths(List *paths, const char *path, JsonbValue *left, JsonbValue *right);

/* For the keys of one object or, if only_own, those of them that the other lacks. */
static List *
add_member_paths(List *paths, const char *path, JsonbContainer *one, JsonbContainer *other,
				 bool only_own)
{
	JsonbIterator *iterator = JsonbIteratorInit(one);
	JsonbIteratorToken token;
	JsonbValue key;

	while ((token = JsonbIteratorNext(&iterator, &key, true)) != WJB_DONE)
	{
		JsonbValue value;
		JsonbValue buffer;
		JsonbValue *counterpart;
		char *name;

		if (token != WJB_KEY)
			continue;
		name = json_string(&key);
		(void) JsonbIteratorNext(&iterator, &value, true);
		counterpart = json_member(other, name, &buffer);
		if (!only_own || counterpart == NULL)
			paths = add_paths(paths, path[0] != '\0' ? psprintf("%s.%s", path, name) : name, &value,
							  counterpart);
	}
	return paths;
}

/* Adds the deepest paths, such as Lines[2].Quantity, at which two values differ.  NULL is absent. */
static List *
add_paths(List *paths, const char *path, JsonbValue *left, JsonbValue *right)
{
	JsonbContainer *a = left != NULL && left->type == jbvBinary ? left->val.binary.data : NULL;
	JsonbContainer *b = right != NULL && right->type == jbvBinary ? right->val.binary.data : NULL;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (list_length(paths) >= MAX_MEMBERS)
		return paths;
	if (a == NULL || b == NULL || JsonContainerIsScalar(a) || JsonContainerIsScalar(b) ||
		JsonContainerIsObject(a) != JsonContainerIsObject(b))
		return same_json(left, right) ? paths
									  : lappend(paths, pstrdup(path[0] != '\0' ? path : "data"));
	if (JsonContainerIsObject(a))
		return add_member_paths(add_member_paths(paths, path, a, b, false), path, b, a, true);
	for (uint32 i = 0; i < Max(JsonContainerSize(a), JsonContainerSize(b)); i++)
		paths = add_paths(paths, psprintf("%s[%u]", path, i), getIthJsonbValueFromContainer(a, i),
						  getIthJsonbValueFromContainer(b, i));
	return paths;
}

/* The columns in which two present rows differ, and for a document the paths within its JSON. */
List *
compare_list_members(const Scratch *scratch, const Row *stored, const Row *computed)
{
	const Program *program = scratch->program;
	List *members = NIL;

	for (int i = -1; (i = bms_next_member(scratch->compared, i)) >= 0;)
	{
		JsonbValue left;
		JsonbValue right;

		if (same_column(scratch, i, stored, computed))
			continue;
		if (i != program->json_column || stored->nulls[i] || computed->nulls[i])
		{
			members = lappend(members, pstrdup(program->environment.columns[i].name));
			continue;
		}
		JsonbToJsonbValue(DatumGetJsonbP(stored->values[i]), &left);
		JsonbToJsonbValue(DatumGetJsonbP(computed->values[i]), &right);
		members = add_paths(members, "", &left, &right);
	}
	return members;
}
