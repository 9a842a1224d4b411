/*
 * lists.c
 *		The SQL functions on lists: JSON arrays of objects that one member identifies.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"

#include "dotnet/dotnet.h"
#include "dotnet/dotnet_time.h"

PG_FUNCTION_INFO_V1(pd_list_get);
PG_FUNCTION_INFO_V1(pd_list_update);
PG_FUNCTION_INFO_V1(pd_list_remove);
PG_FUNCTION_INFO_V1(pd_list_upsert);

/* A list, and what to look for in it. */
typedef struct Search
{
	JsonbValue *items; /* with room for one more */
	int count;
	text *member;
	JsonbValue wanted;
	Oid type; /* of the SQL value that it came from; invalid for NULL, which equals nothing */
} Search;

/* A jsonb argument, with JSON's null for NULL. */
static JsonbValue
read_json(FunctionCallInfo fcinfo, int argument)
{
	return PG_ARGISNULL(argument) ? (JsonbValue){.type = jbvNull}
								  : json_root(PG_GETARG_JSONB_P(argument));
}

/* Reads the first two arguments: the list, and the member that identifies its items. */
static Search
read_list(FunctionCallInfo fcinfo)
{
	JsonbValue list = read_json(fcinfo, 0);
	Search search = {.type = JSONBOID};

	if (list.type != jbvNull && dotnet_list(&list) == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a list must be a JSON array, not a JSON %s", JsonbTypeName(&list)));
	if (PG_ARGISNULL(1))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("member must not be null"));
	search.count = json_items(dotnet_list(&list), 1, &search.items);
	search.member = PG_GETARG_TEXT_PP(1);
	return search;
}

/* Reads those and the third, the value to look for. */
static Search
read_search(FunctionCallInfo fcinfo)
{
	Search search = read_list(fcinfo);
	Oid type = get_fn_expr_argtype(fcinfo->flinfo, 2);

	search.type = PG_ARGISNULL(2) ? InvalidOid : type == JSONBOID ? type : getBaseType(type);
	search.wanted = dotnet_write(fcinfo->args[2], search.type, -1, NO_ORIGIN);
	return search;
}

static JsonbValue
read_object(FunctionCallInfo fcinfo, int argument, const char *name)
{
	JsonbValue object = read_json(fcinfo, argument);

	if (!json_is_object(&object))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must be a JSON object, not a JSON %s", name, JsonbTypeName(&object)));
	return object;
}

static inline JsonbValue *
get_member(const Search *search, const JsonbValue *item, JsonbValue *buffer)
{
	if (!json_is_object(item))
		return NULL;
	return json_find(item->val.binary.data, VARDATA_ANY(search->member),
					 (int) VARSIZE_ANY_EXHDR(search->member), buffer);
}

/* Text is compared with what ->> gives, and a time with the time that is meant. */
static bool
matches(const Search *search, const JsonbValue *item)
{
	JsonbValue buffer;
	const JsonbValue *found = OidIsValid(search->type) ? get_member(search, item, &buffer) : NULL;
	Oid type = search->type;

	CHECK_FOR_INTERRUPTS();
	if (found == NULL)
		return false;
	if ((type == TEXTOID || type == VARCHAROID) && found->type != jbvString)
		buffer = dotnet_write(dotnet_read(found, TEXTOID, -1), TEXTOID, -1, NO_ORIGIN);
	else if (dotnet_time_is_type(type) && found->type == jbvString &&
			 dotnet_time_to_sql(json_string(found), type) != NULL &&
			 !json_equal(found, &search->wanted))
		buffer = dotnet_write(dotnet_read(found, type, -1), type, -1, NO_ORIGIN);
	return json_equal(&buffer, &search->wanted);
}

/* The index of the first item that matches, or else the number of items. */
static int
find_first(const Search *search)
{
	int i = 0;

	while (i < search->count && !matches(search, &search->items[i]))
		i++;
	return i;
}

Datum
pd_list_get(PG_FUNCTION_ARGS)
{
	Search search = read_search(fcinfo);
	int found = find_first(&search);

	if (found == search.count)
		PG_RETURN_NULL();
	PG_RETURN_JSONB_P(json_make(&search.items[found]));
}

Datum
pd_list_update(PG_FUNCTION_ARGS)
{
	Search search = read_search(fcinfo);
	JsonbValue patch = read_object(fcinfo, 3, "patch");

	for (int i = 0; i < search.count; i++)
	{
		JsonbValue *item = &search.items[i];

		if (matches(&search, item))
			*item = json_root(json_merge(item->val.binary.data, patch.val.binary.data));
	}
	PG_RETURN_JSONB_P(json_make_array(search.items, search.count));
}

Datum
pd_list_remove(PG_FUNCTION_ARGS)
{
	Search search = read_search(fcinfo);
	int kept = 0;

	for (int i = 0; i < search.count; i++)
	{
		if (!matches(&search, &search.items[i]))
			search.items[kept++] = search.items[i];
	}
	PG_RETURN_JSONB_P(json_make_array(search.items, kept));
}

Datum
pd_list_upsert(PG_FUNCTION_ARGS)
{
	Search search = read_list(fcinfo);
	JsonbValue item = read_object(fcinfo, 2, "item");
	int place;

	if (get_member(&search, &item, &search.wanted) == NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the item has no member \"%s\"", text_to_cstring(search.member)),
				errhint("JSON keys are matched exactly, with their case."));
	place = find_first(&search);
	search.items[place] = item;
	PG_RETURN_JSONB_P(json_make_array(search.items, Max(search.count, place + 1)));
}
