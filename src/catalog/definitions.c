/*
 * definitions.c
 *		The tables of stores and projections.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

#include "base/clock.h"
#include "base/memo.h"
#include "base/names.h"
#include "catalog/definitions.h"
#include "catalog/sources.h"
#include "catalog/tables.h"

/* How a column is kept in a Projection. */
typedef enum FieldType
{
	AS_TEXT,
	AS_JSON,
	AS_LIST,
	AS_BOOL,
	AS_NUMBER, /* an int; 0 for NULL */
	AS_WORD,   /* an enum */
	AS_DURATION,
	AS_SEQUENCE, /* NO_START_SEQUENCE for NULL */
	AS_TIME,	 /* NO_START_TIME for NULL */
	AS_MOMENT,	 /* 0 for NULL */
	AS_ROLE
} FieldType;

typedef struct Field
{
	const char *column;
	size_t offset;
	FieldType type;
	bool defining; /* a create call says it, so it tells whether two calls are the same */
	const char *const *words;
} Field;

#define OPTION(name, type)                                                                         \
	{                                                                                              \
#name, offsetof(Projection, name), type, true, NULL                                        \
	}
#define WORD(name, words)                                                                          \
	{                                                                                              \
#name, offsetof(Projection, name), AS_WORD, true, words                                    \
	}
#define STATE(name, type)                                                                          \
	{                                                                                              \
#name, offsetof(Projection, name), type, false, NULL                                       \
	}

/* The columns of projection_definition after the store, in order.  Its view finds them here by name. */
/* clang-format off */
static const Field fields[] = {
	STATE(name, AS_TEXT),
	STATE(version, AS_NUMBER),
	WORD(kind, projection_kind_words),
	OPTION(handler, AS_TEXT),
	OPTION(tables, AS_LIST),
	OPTION(rules, AS_JSON),
	OPTION(key, AS_TEXT),
	OPTION(shape, AS_TEXT),
	OPTION(columns, AS_TEXT),
	OPTION(dotnet_type, AS_TEXT),
	OPTION(tenant_key, AS_TEXT),
	OPTION(event_types, AS_LIST),
	OPTION(stream_type, AS_TEXT),
	OPTION(include_archived, AS_BOOL),
	OPTION(batch_size, AS_NUMBER),
	OPTION(timeout, AS_DURATION),
	OPTION(after, AS_LIST),
	WORD(on_error, projection_on_error_words),
	WORD(start_from, projection_start_words),
	OPTION(start_sequence, AS_SEQUENCE),
	OPTION(start_time, AS_TIME),
	STATE(owner, AS_ROLE),
	STATE(settings, AS_LIST),
	STATE(not_before, AS_MOMENT),
	STATE(adopted, AS_BOOL),
	STATE(stopped, AS_BOOL),
	OPTION(stages, AS_LIST),
	{"members", offsetof(Projection, members_text), AS_TEXT, true, NULL},
	OPTION(id_member, AS_TEXT),
	OPTION(version_member, AS_TEXT),
	OPTION(delete_on, AS_LIST),
	STATE(old_defaults, AS_BOOL),
	STATE(former_columns, AS_LIST),
	OPTION(query, AS_TEXT),
	STATE(read_columns, AS_LIST),
	STATE(secret, AS_TEXT),
	OPTION(partitions, AS_NUMBER),
};
/* clang-format on */

#define PROJECTION_KEY(projection)                                                                 \
	value_text((projection)->store->name), value_text((projection)->name),                         \
		value_int4((projection)->version)

static int64
next_interval(SqlResult *rows)
{
	return clock_interval_usecs(DatumGetIntervalP(sql_value(rows).datum));
}

/* Reads all attached stores, and has each described by its source. */
List *
definitions_read_stores(uint64 generation)
{
	List *stores = NIL;
	SqlResult rows = tables_select(TABLE_STORE_DEFINITION, NULL);

	while (sql_next(&rows))
	{
		Store *store = palloc0(sizeof(Store));

		store->name = sql_text(&rows);
		store->casing = names_parse_word("json_casing", sql_text(&rows), store_casing_words);
		store->append_mode =
			names_parse_word("append_mode", sql_text(&rows), store_append_mode_words);
		store->gap_grace = next_interval(&rows);
		store->registry_name = sql_text(&rows);
		store->restored = !tables_has(TABLE_ARMED_STORE, VALUES(value_text(store->name)));
		store->generation = generation;
		sources_read(store);
		sources_describe(store);
		stores = lappend(stores, store);
	}
	return stores;
}

/*
 * The stores as append() needs them, from the two columns that every release has.
 * Each is taken for Marten's, so a mapped table comes back with a problem.
 */
List *
definitions_read_bare_stores(void)
{
	List *stores = NIL;
	SqlResult rows = tables_select(TABLE_STORE_DEFINITION, NULL);

	while (sql_next(&rows))
	{
		Store *store = palloc0(sizeof(Store));

		store->name = sql_text(&rows);
		store->registry_name = sql_text(sql_skip_to(&rows, "tenant_registry"));
		sources_describe(store);
		stores = lappend(stores, store);
	}
	return stores;
}

Store *
definitions_find_store(List *stores, const char *name)
{
	foreach_ptr(Store, store, stores)
		if (strcmp(store->name, name) == 0)
			return store;
	return NULL;
}

/* Have our tables been emptied, as by a tool that resets a database, and no store attached since? */
bool
definitions_are_lost(void)
{
	return !tables_has(TABLE_INSTALLATION, NULL);
}

void
definitions_save_store(const Store *store)
{
	tables_put(TABLE_STORE_DEFINITION, 1,
			   VALUES(value_text(store->name), value_text(store_casing_words[store->casing]),
					  value_text(store_append_mode_words[store->append_mode]),
					  value_interval(store->gap_grace), value_text(store->registry_name)));
	sources_save(store);
	if (definitions_are_lost())
		tables_insert(TABLE_INSTALLATION, VALUES(NO_MORE_VALUES));
	tables_announce_change(TABLE_PROJECTION_DEFINITION);
}

/*
 * Lets a store run, first giving it today's defaults if an earlier release has dumped it.
 * This permission is left out of dumps, so a restored store waits until it is given again.
 */
void
definitions_release_store(const Store *store)
{
	(void) sql_run(tables_owner(), "SELECT projection_daemon.adopt_defaults($1)",
				   VALUES(value_text(store->name)));
	tables_put(TABLE_ARMED_STORE, 1, VALUES(value_text(store->name)));
	tables_announce_change(TABLE_PROJECTION_DEFINITION);
}

void
definitions_delete_store(const Store *store)
{
	sources_delete(store);
	(void) tables_delete(TABLE_ARMED_STORE, VALUES(value_text(store->name)));
	(void) tables_delete(TABLE_STORE_DEFINITION, VALUES(value_text(store->name)));
	tables_announce_change(TABLE_PROJECTION_DEFINITION);
}

/* Reads the next column of a row into its field of the projection. */
static void
read_field(Projection *projection, const Field *field, SqlResult *row)
{
	void *place = (char *) projection + field->offset;

	switch (field->type)
	{
		case AS_TEXT:
		case AS_JSON:
			*(char **) place = sql_text(row);
			break;
		case AS_LIST:
			*(List **) place = sql_text_list(row);
			break;
		case AS_BOOL:
			*(bool *) place = sql_bool(row);
			break;
		case AS_NUMBER:
		case AS_ROLE:
			*(int32 *) place = sql_int4(row);
			break;
		case AS_WORD:
			*(int *) place = names_parse_word(field->column, sql_text(row), field->words);
			break;
		case AS_DURATION:
			*(int64 *) place = next_interval(row);
			break;
		case AS_SEQUENCE:
			*(int64 *) place = sql_int8_or(row, NO_START_SEQUENCE);
			break;
		case AS_TIME:
		case AS_MOMENT:
			*(TimestampTz *) place = sql_int8_or(row, field->type == AS_TIME ? NO_START_TIME : 0);
			break;
	}
}

/* A field of the projection, as the value of its column. */
static Value
field_value(const Projection *projection, const Field *field)
{
	const void *place = (const char *) projection + field->offset;

	switch (field->type)
	{
		case AS_TEXT:
			return value_text(*(char *const *) place);
		case AS_JSON:
			return value_jsonb(*(char *const *) place);
		case AS_LIST:
			return value_text_list(*(List *const *) place);
		case AS_BOOL:
			return value_bool(*(const bool *) place);
		case AS_NUMBER:
			return value_nonzero(*(const int32 *) place);
		case AS_ROLE:
			return value_role(*(const Oid *) place);
		case AS_WORD:
			return value_text(field->words[*(const int *) place]);
		case AS_DURATION:
			return value_interval(*(const int64 *) place);
		case AS_SEQUENCE:
			return value_if(*(const int64 *) place != NO_START_SEQUENCE,
							value_int8(*(const int64 *) place));
		case AS_TIME:
			return value_if(*(const int64 *) place != NO_START_TIME,
							value_of(TIMESTAMPTZOID, TimestampTzGetDatum(*(const int64 *) place)));
		case AS_MOMENT:
			return value_time(*(const int64 *) place);
	}
	pg_unreachable();
}

/* The value of one column of a projection's row. */
Value
definitions_get_column(const Projection *projection, const char *column)
{
	for (size_t i = 0; i < lengthof(fields); i++)
	{
		if (strcmp(fields[i].column, column) == 0)
			return field_value(projection, &fields[i]);
	}
	elog(ERROR, "a projection has no column \"%s\"", column);
}

/*
 * Returns the definition in a row whose store has been read.  Each change makes a process
 * read all rows again, so it remembers what it has made of them, by their contents.  The
 * generation is the memo's, and *parsed counts the rows that were new to it.
 */
static const Projection *
parse_row(SqlResult *row, Store *store, uint64 generation, int *parsed)
{
	static Memo known;
	HeapTuple tuple = row->tuples[row->next_row - 1];
	uint64 contents = hash_bytes_extended((unsigned char *) tuple->t_data + SizeofHeapTupleHeader,
										  (int) (tuple->t_len - SizeofHeapTupleHeader), 0);
	Projection *projection = memo_get(&known, generation, contents, sizeof(Projection));

	if (projection->name == NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(projection));
		Projection read = {.store = store};

		(*parsed)++;
		for (size_t i = 0; i < lengthof(fields); i++)
			read_field(&read, &fields[i], row);
		projection_set_identity(&read);
		*projection = read;
		MemoryContextSwitchTo(caller);
	}
	return projection;
}

/*
 * Reads the definitions of these stores' projections, sorted by store, name and version.
 * Their strings must not be changed, and last until the end of the transaction
 * that next calls this.
 */
List *
definitions_read_projections(List *stores)
{
	static uint64 generation = 1;
	static int parsed = 0;
	List *projections = NIL;
	SqlResult rows = tables_select(TABLE_PROJECTION_DEFINITION, NULL);

	/* Begin afresh once most of what is remembered has been replaced or dropped. */
	if ((uint64) parsed > 2 * rows.count)
	{
		generation++;
		parsed = 0;
	}
	while (sql_next(&rows))
	{
		Store *store = definitions_find_store(stores, sql_text(&rows));
		Projection *projection;

		/* A parallel restore may not have loaded its store yet. */
		if (store == NULL)
			continue;
		projection = palloc(sizeof(Projection));
		*projection = *parse_row(&rows, store, generation, &parsed);
		for (size_t i = 0; i < lengthof(fields); i++)
		{
			List **list = (List **) ((char *) projection + fields[i].offset);

			if (fields[i].type == AS_LIST)
				*list = list_copy(*list);
		}
		projection->store = store;
		projection->generation = store->generation;
		projections = lappend(projections, projection);
	}
	return projections;
}

/* The names of the options in which a definition differs from the stored one, sorted. */
List *
definitions_list_changes(const Projection *projection)
{
	SqlResult row = tables_select(TABLE_PROJECTION_DEFINITION, VALUES(PROJECTION_KEY(projection)));
	List *changes = NIL;

	if (!sql_next(&row))
		return NIL;
	for (size_t i = 0; i < lengthof(fields); i++)
	{
		Value stored = sql_value(sql_skip_to(&row, fields[i].column));
		Value given = field_value(projection, &fields[i]);

		if (fields[i].defining &&
			(stored.isnull || given.isnull
				 ? stored.isnull != given.isnull
				 : !datum_image_eq(stored.datum, given.datum, get_typbyval(given.type),
								   get_typlen(given.type))))
			changes = lappend(changes, pstrdup(fields[i].column));
	}
	return names_as_set(changes);
}

void
definitions_save_projection(const Projection *projection)
{
	Value row[lengthof(fields) + 2] = {value_text(projection->store->name)};

	for (size_t i = 0; i < lengthof(fields); i++)
		row[i + 1] = field_value(projection, &fields[i]);
	tables_put(TABLE_PROJECTION_DEFINITION, 3, row);
	tables_announce_change(TABLE_PROJECTION_DEFINITION);
}

void
definitions_delete_projection(const Projection *projection)
{
	(void) tables_delete(TABLE_PROJECTION_DEFINITION, VALUES(PROJECTION_KEY(projection)));
	tables_announce_change(TABLE_PROJECTION_DEFINITION);
}
