/*
 * conventions.c
 *		Marten's conventions for documents: their tables, columns, keys, snapshots and archiving.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "base/names.h"
#include "marten/conventions.h"
#include "marten/marten.h"
#include "marten/streams.h"

#define TABLE_PREFIX "mt_doc_"

const DocumentColumn conventions_session_columns[] = {{"correlation_id", VARCHAROID},
													  {"causation_id", VARCHAROID},
													  {"last_modified_by", VARCHAROID},
													  {"headers", JSONBOID},
													  {NULL, InvalidOid}};

/* Spells a PascalCase JSON key as the application's serializer does. */
char *
conventions_json_key(JsonCasing casing, const char *pascal)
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

/* The name of a projection's document table, without its schema, and perhaps too long. */
char *
conventions_table_name(const char *projection, int version)
{
	return psprintf(TABLE_PREFIX "%s%s", names_fold(projection),
					version > 1 ? psprintf("_%d", version) : "");
}

/* The database's document tables, qualified; those with this name first. */
List *
conventions_list_tables(const char *first)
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
conventions_class_names(const char *projection, const char *table, const char *dotnet_type)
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
conventions_is_snapshot(const char *type, size_t length, List *class_names)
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
conventions_is_own_event(const char *type, size_t length)
{
	static const char archived[] = "archived";
	size_t tail = strlen(archived);

	return (length > 0 && type[length - 1] == '>') ||
		   (length >= tail && pg_strncasecmp(type + length - tail, archived, tail) == 0);
}

/* Is it one of Marten's columns, rather than a duplicated field? */
bool
conventions_is_own_column(const char *name)
{
	return strncmp(name, "mt_", strlen("mt_")) == 0;
}

/* Is the type, which has no zero byte, that of the event Archived, in any naming style? */
bool
conventions_is_archived(const char *type, size_t length)
{
	return (length == strlen("archived") && memcmp(type, "archived", length) == 0) ||
		   (length == strlen(MARTEN_NAMESPACE "Archived") &&
			memcmp(type, MARTEN_NAMESPACE "Archived", length) == 0);
}

/* An application's own class can have the same alias.  The .NET type is NULL after append(). */
bool
conventions_is_archived_class(const char *dotnet_type)
{
	return dotnet_type == NULL ||
		   strncmp(dotnet_type, MARTEN_NAMESPACE, strlen(MARTEN_NAMESPACE)) == 0 ||
		   strncmp(dotnet_type, "Marten.", strlen("Marten.")) == 0;
}

/* A projection must not do to the store what its owner could not. */
static bool
may_archive(const StoreTable *table)
{
	return pg_class_aclcheck(table->relid, GetUserId(), ACL_UPDATE) == ACLCHECK_OK ||
		   pg_attribute_aclcheck(table->relid, get_attnum(table->relid, "is_archived"), GetUserId(),
								 ACL_UPDATE) == ACLCHECK_OK;
}

/* Keeps appends off a stream until the transaction ends.  False if it is archived already, or gone. */
bool
conventions_lock_stream(const Store *store, Value stream, const char *tenant)
{
	if (store->columns.is_archived == NULL ||
		streams_run_for_tenant(
			store, store->streams.owner,
			psprintf("SELECT FROM %s WHERE id = $1%s AND is_archived IS NOT TRUE FOR UPDATE",
					 store->streams.name, streams_tenant_condition(store)),
			VALUES(stream, value_text(tenant)))
				.count == 0)
		return false;
	if (!may_archive(&store->events) || !may_archive(&store->streams))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied to archive a stream of store \"%s\"", store->name),
				errdetail("An Archived event archives the stream of a document."),
				errhint("GRANT UPDATE (is_archived) ON %s, %s TO %s;", store->events.name,
						store->streams.name,
						quote_identifier(GetUserNameFromId(GetUserId(), false))));
	return true;
}

/*
 * Archives a stream and its events in one statement, since with archived partitioning the
 * foreign key has is_archived in it.
 */
void
conventions_archive_stream(const Store *store, Value stream, const char *tenant)
{
	(void) streams_run_for_tenant(
		store, store->events.owner,
		psprintf("WITH stream AS (UPDATE %1$s SET is_archived = true WHERE id = $1%3$s)"
				 " UPDATE %2$s SET is_archived = true WHERE stream_id = $1%3$s",
				 store->streams.name, store->events.name, streams_tenant_condition(store)),
		VALUES(stream, value_text(tenant)));
}
