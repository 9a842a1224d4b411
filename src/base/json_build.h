/*
 * json_build.h
 *		Taking one level of a jsonb apart, and putting one together.
 */
#ifndef PD_JSON_BUILD_H
#define PD_JSON_BUILD_H

#include "utils/fmgrprotos.h"

#include "base/json.h"

/* In all of these, a value is a scalar or a jbvBinary, and may point into its source. */
extern JsonbValue json_root(Jsonb *json);
extern JsonbValue json_text(const char *string);
extern int json_items(JsonbContainer *array, int spare, JsonbValue **items);
extern JsonbValue *json_find(JsonbContainer *object, const char *key, int length,
							 JsonbValue *buffer);
extern int json_compare_keys(const void *left, const void *right);
extern Jsonb *json_make(const JsonbValue *value);
extern Jsonb *json_make_object(const JsonbValue *children, int count);
extern Jsonb *json_make_array(const JsonbValue *items, int count);
extern Jsonb *json_set_members(JsonbContainer *object, JsonbPair *pairs, int count);
extern Jsonb *json_merge(JsonbContainer *object, JsonbContainer *patch);

/* Compares bytes for equality.  Keys and ids are short, and mostly differ at the end. */
static inline bool
json_same_bytes(const char *a, const char *b, int length)
{
	if (length > 16)
		return memcmp(a, b, length) == 0;
	while (length > 0 && a[length - 1] == b[length - 1])
		length--;
	return length == 0;
}

/* Are two values equal, as the operator = of jsonb has it? */
static inline bool
json_equal(const JsonbValue *a, const JsonbValue *b)
{
	if (a->type != b->type)
		return false;
	switch (a->type)
	{
		case jbvString:
			return a->val.string.len == b->val.string.len &&
				   json_same_bytes(a->val.string.val, b->val.string.val, a->val.string.len);
		case jbvNumeric:
			return DatumGetBool(DirectFunctionCall2(numeric_eq, NumericGetDatum(a->val.numeric),
													NumericGetDatum(b->val.numeric)));
		case jbvBool:
			return a->val.boolean == b->val.boolean;
		case jbvBinary:
			return compareJsonbContainers(a->val.binary.data, b->val.binary.data) == 0;
		default:
			return true;
	}
}

static inline bool
json_is_object(const JsonbValue *value)
{
	return value != NULL && value->type == jbvBinary &&
		   JsonContainerIsObject(value->val.binary.data);
}

static inline bool
json_is_array(const JsonbValue *value)
{
	return value != NULL && value->type == jbvBinary &&
		   JsonContainerIsArray(value->val.binary.data);
}

#endif
