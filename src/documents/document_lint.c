/*
 * document_lint.c
 *		Finds where a document projection does not fit the table and documents that Marten has made.
 *
 * None of it is an error in SQL or in .NET: C# reads a default, or a query misses a document.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "miscadmin.h"

#include "base/json_build.h"
#include "base/names.h"
#include "base/problem.h"
#include "documents/document.h"
#include "documents/document_lint.h"
#include "marten/conventions.h"

#define SAMPLE_DOCUMENTS 20
#define MAX_KEYS 2000

/* A key of the stored documents. */
typedef struct StoredKey
{
	char *name;
	char *bare;		  /* it and the keys above it, as a column's name might spell them */
	char *path;		  /* SQL that gives its value */
	bool is_top;	  /* a member of the document itself */
	bool replaces_id; /* it holds the id of a document that lacks the id's member */
} StoredKey;

/* In lower case, and without underscores. */
static char *
bare_name(const char *name)
{
	char *bare = pstrdup(name);
	char *end = bare;

	for (; *name != '\0'; name++)
	{
		if (*name != '_')
			*end++ = (char) pg_ascii_tolower(*name);
	}
	*end = '\0';
	return bare;
}

/* Finds or adds the key.  "parent" is NULL for a member of the document itself. */
static StoredKey *
enter_key(List **keys, const StoredKey *parent, const char *name)
{
	char *path =
		psprintf("%s->%s", parent != NULL ? parent->path : "data", quote_literal_cstr(name));
	StoredKey *key;

	CHECK_FOR_INTERRUPTS();
	foreach_ptr(StoredKey, known, *keys)
		if (strcmp(known->path, path) == 0)
			return known;
	key = palloc(sizeof(StoredKey));
	*key = (StoredKey){pstrdup(name),
					   psprintf("%s%s", parent != NULL ? parent->bare : "", bare_name(name)), path,
					   parent == NULL, false};
	*keys = lappend(*keys, key);
	return key;
}

/* "lost_id" is the document's id if no member of the expected name holds it, else NULL. */
static void
enter_object(List **keys, const StoredKey *parent, JsonbContainer *object, const char *lost_id)
{
	JsonbIterator *iterator = JsonbIteratorInit(object);
	StoredKey *key = NULL;
	JsonbIteratorToken token;
	JsonbValue value;

	check_stack_depth();
	while ((token = JsonbIteratorNext(&iterator, &value, true)) != WJB_DONE &&
		   list_length(*keys) < MAX_KEYS)
	{
		if (token == WJB_KEY)
			key = enter_key(keys, parent, json_string(&value));
		if (token != WJB_VALUE || key == NULL)
			continue;
		if (json_is_object(&value) && strlen(key->bare) < NAMEDATALEN)
			enter_object(keys, key, value.val.binary.data, NULL);
		else if (lost_id != NULL && (value.type == jbvString || value.type == jbvNumeric))
			key->replaces_id |= strcmp(lost_id, value.type == jbvString
													? json_string(&value)
													: numeric_normalize(value.val.numeric)) == 0;
	}
}

/* The caller is the projection's owner.  A policy might refuse a query that names no tenant. */
static List *
sample_keys(const Program *program)
{
	List *keys = NIL;
	SqlResult rows;

	if (program->target.tenant_setting != NULL)
		return NIL;
	rows = sql_run_once(SQL_AS_CALLER,
						psprintf("SELECT id::pg_catalog.text, data FROM %s LIMIT %d",
								 program->target.name, SAMPLE_DOCUMENTS),
						NULL);
	while (sql_next(&rows))
	{
		char *id = sql_text(&rows);
		Value data = sql_value(&rows);
		JsonbContainer *object = data.isnull ? NULL : &DatumGetJsonbP(data.datum)->root;
		JsonbValue buffer;

		if (object != NULL && JsonContainerIsObject(object))
			enter_object(&keys, NULL, object,
						 json_member(object, document_of(program)->id_key, &buffer) == NULL ? id
																							: NULL);
	}
	return keys;
}

static List *
check_stored_key(List *findings, const Program *program, const StoredKey *key)
{
	const Members *members = document_of(program)->members;

	if (key->replaces_id)
		return lint_add(
			findings,
			(LintFinding){"unmatched_member", true, WARNING,
						  psprintf("stored documents have their id in \"%s\", and no member \"%s\"",
								   key->name, document_of(program)->id_key),
						  psprintf("Pass id_member => %s, with replace => true.",
								   quote_literal_cstr(key->name))});
	if (members == NULL || members_find(program, members, key->name) >= 0)
		return findings;

	for (int i = members->range.first; i < members->range.end; i++)
	{
		const char *name = program->environment.columns[i].name;

		if (name != NULL && pg_strcasecmp(name, key->name) == 0)
			findings = lint_add(
				findings,
				(LintFinding){
					"unmatched_member", true, WARNING,
					psprintf("member \"%s\" differs from the stored documents' \"%s\" only by case",
							 name, key->name),
					psprintf("Declare it as \"%s\", in double quotes, with replace => true.",
							 key->name)});
	}
	return findings;
}

/* The key that Marten has named a column after, or NULL. */
static const StoredKey *
find_source(List *keys, const char *column)
{
	char *bare = bare_name(column);

	foreach_ptr(StoredKey, key, keys)
		if (strcmp(key->bare, bare) == 0)
			return key;
	return NULL;
}

/* The member's name, were the column's made from it. */
static char *
guess_source(JsonCasing casing, const char *column)
{
	StringInfoData name;

	initStringInfo(&name);
	for (const char *c = column; *c != '\0'; c++)
	{
		if (*c != '_')
			appendStringInfoChar(&name,
								 (char) (c == column || c[-1] == '_' ? pg_ascii_toupper(*c) : *c));
	}
	return psprintf("data->%s", quote_literal_cstr(conventions_json_key(casing, name.data)));
}

/* Could a trigger fill the columns? */
static bool
has_before_trigger(Oid relid)
{
	Relation table = table_open(relid, NoLock);
	bool found = table->trigdesc != NULL && table->trigdesc->trig_insert_before_row;

	table_close(table, NoLock);
	return found;
}

/* Does the option "columns" assign it? */
static bool
is_derived(const Document *document, int column)
{
	foreach_ptr(Assignment, assignment, document->derived)
		if (assignment->column == column)
			return true;
	return false;
}

static List *
check_columns(List *findings, const Program *program, List *keys)
{
	const Projection *projection = program->projection;
	List *names = NIL;
	StringInfoData text;

	initStringInfo(&text);
	appendStringInfoString(&text, projection->columns != NULL ? projection->columns : "");
	for (int i = 0; i < program->target.desc->natts; i++)
	{
		const Column *column = &program->environment.columns[i];
		const StoredKey *source;

		if (column->name == NULL || column->read_only != NULL ||
			is_derived(document_of(program), i))
			continue;
		if (strcmp(column->name, DOCUMENT_SUBCLASS_COLUMN) == 0)
			findings = lint_add(
				findings,
				(LintFinding){
					"unfilled_column", true, WARNING,
					"nothing fills column " DOCUMENT_SUBCLASS_COLUMN
					", so C# reads each new document as the base class",
					"Add " DOCUMENT_SUBCLASS_COLUMN
					" = CASE e.type WHEN 'an_event' THEN 'subclass_alias' ELSE " DOCUMENT_SUBCLASS_COLUMN
					" END to the option columns."});

		/* A column of the session's metadata is a duplicated field if a member has its name. */
		source = find_source(keys, column->name);
		if (conventions_is_own_column(column->name) || column->default_expr != NULL ||
			(column->assigned && source == NULL))
			continue;
		names = lappend(names, pstrdup(column->name));
		appendStringInfo(
			&text, "%s%s = %s", text.len > 0 ? ", " : "", quote_identifier(column->name),
			source != NULL ? source->path : guess_source(projection->store->casing, column->name));
	}

	if (names == NIL)
		return findings;
	return lint_add(
		findings,
		(LintFinding){
			"unfilled_column", true, WARNING,
			psprintf(
				"nothing fills these columns of table %s, so queries on them miss documents: %s",
				program->target.name, names_join(names)),
			psprintf("Pass columns => $$%s$$, with replace => true, and rebuild.", text.data)});
}

/* Returns LintFindings. */
List *
document_lint(const Program *program)
{
	const Members *members = document_of(program)->members;
	List *keys = sample_keys(program);
	List *findings = NIL;

	foreach_ptr(StoredKey, key, keys)
		if (key->is_top)
			findings = check_stored_key(findings, program, key);
	if (program->projection->start_from == START_INLINE_TO_ASYNC &&
		!document_of(program)->skips_inline)
		findings = lint_add(
			findings,
			(LintFinding){
				"inline_overlap", false, NOTICE,
				"its documents do not know their streams' versions, so it would apply again what an inline projection applies",
				"There is nothing to do if no inline projection has run since it was registered. Otherwise, rebuild."});

	if (has_before_trigger(program->target.relid))
		return findings;
	for (int i = 0; members != NULL && i < members->range.end - members->range.first; i++)
	{
		const char *name = program->environment.columns[members->range.first + i].name;

		if (name != NULL)
			(void) enter_key(&keys, NULL, name);
	}
	return check_columns(findings, program, keys);
}
