/*
 * type_names.h
 *		The types of Marten's own events, in each EventNamingStyle.
 *
 * FullTypeName spells a class with its namespace.  The other styles agree on
 * these types.  The names given here need not end in a zero byte.
 */
#ifndef PD_TYPE_NAMES_H
#define PD_TYPE_NAMES_H

#define MARTEN_NAMESPACE "JasperFx.Events."

extern bool type_names_find_compacted(const char **type, size_t *length);
extern bool type_names_is_class(const char *type, size_t length, const char *name);

/* Inline, since it is asked of every event that is read. */
static inline bool
type_names_is_tombstone(const char *type, size_t length)
{
	static const char alias[] = "tombstone";
	static const char full[] = MARTEN_NAMESPACE "Tombstone";

	return (length == sizeof(alias) - 1 && memcmp(type, alias, sizeof(alias) - 1) == 0) ||
		   (length == sizeof(full) - 1 && memcmp(type, full, sizeof(full) - 1) == 0);
}

#endif
