/*
 * documents.c
 *		Marten's conventions for documents: their tables, columns, keys and snapshots.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/names.h"
#include "marten/documents.h"
#include "marten/marten.h"

#define TABLE_PREFIX "mt_doc_"

/* Spells a PascalCase JSON key as the application's serializer does. */
char *
documents_json_key(JsonCasing casing, const char *pascal)
{
	StringInfoData key;

	initStringInfo(&key);
	for (const char *c = pascal; *c != '\0'; c++)
	{
		bool lower = casing == CASING_SNAKE || (casing == CASING_CAMEL && c == pascal);

		if (casing == CASING_SNAKE && c != pascal && *c >= 'A' && *c <= 'Z')
			appendStringInfoChar(&key, '_');
		appendStringInfoChar(&key, (char) (lower ? pg_ascii_tolower(*c) : *c));
	}
	return key.data;
}

/* Without its schema, and perhaps too long. */
char *
documents_table_name(const char *projection, int version)
{
	return psprintf(TABLE_PREFIX "%s%s", names_fold(projection),
					version > 1 ? psprintf("_%d", version) : "");
}

/* The database's document tables, qualified; those with this name first. */
List *
documents_list_tables(const char *first)
{
	SqlResult row = sql_run_once(
		GetUserId(),
		"SELECT array_agg(format('%I.%I', nspname, relname) ORDER BY relname <> $1, nspname, relname)"
		" FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace"
		" WHERE relkind IN ('r', 'p') AND NOT relispartition"
		" AND starts_with(relname, '" TABLE_PREFIX "') AND relname <> '" LETTERS_TABLE "'",
		VALUES(value_text(first)));

	return sql_next(&row) ? sql_text_list(&row) : NIL;
}

/* What a document's class may be called, without its namespace.  dotnet_type may be NULL. */
List *
documents_class_names(const char *projection, const char *table, const char *dotnet_type)
{
	List *names = list_make1(pstrdup(projection));

	if (strncmp(table, TABLE_PREFIX, strlen(TABLE_PREFIX)) == 0)
	{
		char *name = pstrdup(table + strlen(TABLE_PREFIX));
		char *suffix = strrchr(name, '_');

		if (suffix != NULL && strspn(suffix + 1, "0123456789") == strlen(suffix + 1))
			*suffix = '\0';
		names = lappend(names, name);
	}
	if (dotnet_type != NULL)
	{
		const char *name = dotnet_type + strlen(dotnet_type);

		while (name > dotnet_type && name[-1] != '.' && name[-1] != '+')
			name--;
		names = lappend(names, pstrdup(name));
	}
	return names;
}

/* Is the type, which has no zero byte, Compacted<T> for one of these classes, in any naming style? */
bool
documents_is_snapshot(const char *type, size_t length, List *class_names)
{
	static const char prefix[] = "Compacted<";
	const char *end = type + length - 1;

	if (length == 0 || *end != '>')
		return false;
	if (length > strlen(MARTEN_NAMESPACE) &&
		pg_strncasecmp(type, MARTEN_NAMESPACE, strlen(MARTEN_NAMESPACE)) == 0)
		type += strlen(MARTEN_NAMESPACE);
	if (end - type < (ptrdiff_t) strlen(prefix) ||
		pg_strncasecmp(type, prefix, strlen(prefix)) != 0)
		return false;
	type += strlen(prefix);

	foreach_ptr(char, name, class_names)
	{
		ptrdiff_t wanted = (ptrdiff_t) strlen(name);

		if (end - type >= wanted && pg_strncasecmp(end - wanted, name, wanted) == 0 &&
			(end - type == wanted || end[-wanted - 1] == '.'))
			return true;
	}
	return false;
}

/* Might the type be one of those that concern a document although no rule names them? */
bool
documents_is_own_event(const char *type, size_t length)
{
	static const char archived[] = "archived";
	size_t tail = strlen(archived);

	return (length > 0 && type[length - 1] == '>') ||
		   (length >= tail && pg_strncasecmp(type + length - tail, archived, tail) == 0);
}
