/*
 * json.h
 *		Reading members of a jsonb object.
 */
#ifndef PD_JSON_H
#define PD_JSON_H

#include "utils/jsonb.h"

/* Finds an object's member, and returns it in *buffer.  NULL if there is none, or no object. */
static inline JsonbValue *
json_member(JsonbContainer *container, const char *key, JsonbValue *buffer)
{
	if (!JsonContainerIsObject(container))
		return NULL;
	return getKeyJsonValueFromContainer(container, key, (int) strlen(key), buffer);
}

/* Returns a copy of a string value, or NULL for any other value. */
static inline char *
json_string(const JsonbValue *value)
{
	if (value == NULL || value->type != jbvString)
		return NULL;
	return pnstrdup(value->val.string.val, value->val.string.len);
}

#endif
