/*
 * names.c
 *		Shard identities, option words and the names of database objects.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_collation_d.h"
#include "common/hashfn.h"
#include "parser/scansup.h"
#include "utils/builtins.h"
#include "utils/formatting.h"
#include "utils/lsyscache.h"

#include "base/compat.h"
#include "base/names.h"

#define MAX_NAMES_LISTED 20
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/*
 * Returns a projection's identity, such as "Totals:V2:All".  On a store without tenant
 * partitions, that is also the name of its shard.
 */
char *
names_identity(const char *projection, int version)
{
	return version > 1 ? psprintf("%s:V%d:All", projection, version)
					   : psprintf("%s:All", projection);
}

/*
 * Returns the name of one tenant's shard or mark, given the store-wide one.  The tenant
 * may be NULL.
 */
char *
names_with_tenant(const char *name, const char *tenant)
{
	return tenant != NULL ? psprintf("%s:%s", name, tenant) : pstrdup(name);
}

/* Hashes a name into an id.  The result is never zero, which callers use for "none". */
uint64
names_hash(const char *name, uint64 seed)
{
	uint64 hash = hash_bytes_extended((const unsigned char *) name, (int) strlen(name), seed);

	return hash != 0 ? hash : 1;
}

/* Returns a name in lower case, by the database's collation. */
char *
names_fold(const char *name)
{
	return str_tolower(name, strlen(name), DEFAULT_COLLATION_OID);
}

/* Are two names equal without regard to case? */
bool
names_match(const char *left, const char *right)
{
	return pg_strcasecmp(left, right) == 0 || strcmp(names_fold(left), names_fold(right)) == 0;
}

/* Like strcmp(), for names that may be NULL, which sorts first. */
int
names_compare(const char *left, const char *right)
{
	return left == NULL || right == NULL ? (left != NULL) - (right != NULL) : strcmp(left, right);
}

/* Does a list of strings have exactly this one? */
bool
names_contain(List *names, const char *name)
{
	ListCell *cell;

	foreach(cell, names)
	{
		if (strcmp(lfirst(cell), name) == 0)
			return true;
	}
	return false;
}

static int
compare_names(const ListCell *left, const ListCell *right)
{
	return strcmp(lfirst(left), lfirst(right));
}

/* Sorts a list of strings by their bytes, and returns a new list without the duplicates. */
List *
names_as_set(List *names)
{
	List *set = NIL;

	list_sort(names, compare_names);
	foreach_ptr(char, name, names)
	{
		if (set == NIL || strcmp(llast(set), name) != 0)
			set = lappend(set, name);
	}
	return set;
}

/* Returns a copy without surrounding white space, or the byte-order mark of a pasted file. */
char *
names_trim(const char *text)
{
	size_t length;

	for (;;)
	{
		if (scanner_isspace(*text))
			text++;
		else if (GetDatabaseEncoding() == PG_UTF8 && strncmp(text, BYTE_ORDER_MARK, 3) == 0)
			text += 3;
		else
			break;
	}
	length = strlen(text);
	while (length > 0 && scanner_isspace(text[length - 1]))
		length--;
	return pnstrdup(text, length);
}

/* Formats a list of strings for a message: quoted, with commas, and cut short if there are many. */
char *
names_join(List *names)
{
	StringInfoData text;
	ListCell *cell;

	if (names == NIL)
		return pstrdup("none");

	initStringInfo(&text);
	foreach(cell, names)
	{
		if (foreach_current_index(cell) == MAX_NAMES_LISTED)
		{
			appendStringInfo(&text, " and %d more", list_length(names) - MAX_NAMES_LISTED);
			break;
		}
		appendStringInfo(&text, "%s\"%s\"", text.len > 0 ? ", " : "", (char *) lfirst(cell));
	}
	return text.data;
}

/*
 * Returns the index of an option's value among the NULL-terminated words that the option
 * takes.  For any other value it raises an error that lists them.
 */
int
names_parse_word(const char *option, const char *word, const char *const *words)
{
	const char *trimmed = names_trim(word);
	List *known = NIL;

	for (int i = 0; words[i] != NULL; i++)
	{
		if (pg_strcasecmp(trimmed, words[i]) == 0)
			return i;
		known = lappend(known, pstrdup(words[i]));
	}
	ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("invalid value for %s: \"%s\"", option, word),
			errhint("Valid values are %s.", names_join(known)));
}

/* Returns a relation's name, qualified and quoted. */
char *
names_of_relation(Oid relid)
{
	char *name = get_rel_name(relid);

	if (name == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid));
	return quote_qualified_identifier(get_namespace_name(get_rel_namespace(relid)), name);
}

/*
 * Finds a relation by the name that names_of_relation() gave.  It takes no lock, and needs
 * no right on the schema.
 */
Oid
names_find_relation(const char *name, bool missing_ok)
{
	RangeVar *parts = makeRangeVarFromNameList(compat_parse_name(name));
	Oid namespace = get_namespace_oid(parts->schemaname, true);
	Oid relid = get_relname_relid(parts->relname, namespace);

	if (!OidIsValid(relid) && !missing_ok)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE), errmsg("table %s does not exist", name));
	return relid;
}
