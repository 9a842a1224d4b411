/*
 * json.h
 *		Reading members of a jsonb object.
 */
#ifndef PD_JSON_H
#define PD_JSON_H

#include "utils/jsonb.h"

/* The member, in *buffer; NULL if there is none or the container is no object. */
static inline JsonbValue *
json_member(JsonbContainer *container, const char *key, JsonbValue *buffer)
{
	if (!JsonContainerIsObject(container))
		return NULL;
	return getKeyJsonValueFromContainer(container, key, (int) strlen(key), buffer);
}

/* NULL unless the value is a string. */
static inline char *
json_string(const JsonbValue *value)
{
	if (value == NULL || value->type != jbvString)
		return NULL;
	return pnstrdup(value->val.string.val, value->val.string.len);
}

#endif
