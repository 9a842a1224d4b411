/*
 * type_names.c
 *		The types of Marten's own events, in each EventNamingStyle.
 */
#include "postgres.h"

#include "store/type_names.h"

/* The length of the prefix if the type starts with it, in any case; otherwise 0. */
static size_t
match_prefix(const char *type, size_t length, const char *prefix)
{
	size_t wanted = strlen(prefix);

	return length > wanted && pg_strncasecmp(type, prefix, wanted) == 0 ? wanted : 0;
}

/* If the type is Compacted<T>, narrows it to T and returns true. */
bool
type_names_find_compacted(const char **type, size_t *length)
{
	size_t prefix;

	if (*length == 0 || (*type)[*length - 1] != '>')
		return false;
	prefix = match_prefix(*type, *length, "Compacted<");
	if (prefix == 0)
		prefix = match_prefix(*type, *length, MARTEN_NAMESPACE "Compacted<");
	if (prefix == 0)
		return false;
	*type += prefix;
	*length -= prefix + 1;
	return true;
}

/* Is the type the class of this name, in any case, and in whatever namespace or outer class? */
bool
type_names_is_class(const char *type, size_t length, const char *name)
{
	size_t wanted = strlen(name);

	return length >= wanted && pg_strncasecmp(type + length - wanted, name, wanted) == 0 &&
		   (length == wanted || type[length - wanted - 1] == '.');
}
