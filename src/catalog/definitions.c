/*
 * definitions.c
 *		The tables of stores and projections.
 */
#include "postgres.h"

#include "base/clock.h"
#include "base/names.h"
#include "catalog/definitions.h"
#include "catalog/tables.h"

/* What a create call says, and so what makes two calls identical: $4 to $22. */
#define DEFINING_COLUMNS                                                                           \
	"kind, handler, tables, rules, key, shape, columns, dotnet_type, tenant_key, event_types,"     \
	" stream_type, include_archived, batch_size, timeout, after, on_error, start_from,"            \
	" start_sequence, start_time"
#define DEFINING_VALUES                                                                            \
	"$4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22"

#define STATE_COLUMNS "owner, settings, not_before, adopted, stopped"
#define STATE_VALUES "$23, $24, $25, $26, $27"

#define PROJECTION_KEY "store = $1 AND name = $2 AND version = $3"

static int64
next_interval(SqlResult *rows)
{
	return clock_interval_usecs(DatumGetIntervalP(sql_value(rows).datum));
}

List *
definitions_read_stores(void)
{
	List *stores = NIL;
	SqlResult rows =
		tables_run("SELECT store, json_casing, append_mode, gap_grace, tenant_registry,"
				   " EXISTS (SELECT FROM projection_daemon.armed_store a WHERE a.store = s.store)"
				   " FROM projection_daemon.store_definition s ORDER BY store",
				   NULL);

	while (sql_next(&rows))
	{
		Store *store = palloc0(sizeof(Store));

		store->name = sql_text(&rows);
		store->casing = names_parse_word("json_casing", sql_text(&rows), store_casing_words);
		store->append_mode =
			names_parse_word("append_mode", sql_text(&rows), store_append_mode_words);
		store->gap_grace = next_interval(&rows);
		store->registry_name = sql_text(&rows);
		store->armed = sql_bool(&rows);
		store_read_shape(store);
		stores = lappend(stores, store);
	}
	return stores;
}

Store *
definitions_find_store(List *stores, const char *name)
{
	ListCell *cell;

	foreach(cell, stores)
	{
		if (strcmp(((Store *) lfirst(cell))->name, name) == 0)
			return lfirst(cell);
	}
	return NULL;
}

/* Have our tables been emptied, as by a tool that resets a database, and no store attached since? */
bool
definitions_are_lost(void)
{
	return tables_run("SELECT FROM projection_daemon.installation", NULL).count == 0;
}

void
definitions_save_store(const Store *store)
{
	tables_run("INSERT INTO projection_daemon.store_definition VALUES ($1, $2, $3, $4, $5)"
			   " ON CONFLICT (store) DO UPDATE"
			   " SET (json_casing, append_mode, gap_grace, tenant_registry) = ($2, $3, $4, $5)",
			   VALUES(value_text(store->name), value_text(store_casing_words[store->casing]),
					  value_text(store_append_mode_words[store->append_mode]),
					  value_interval(store->gap_grace), value_text(store->registry_name)));
	if (definitions_are_lost())
		tables_run("INSERT INTO projection_daemon.installation DEFAULT VALUES", NULL);
	tables_announce_change();
}

void
definitions_arm_store(const Store *store)
{
	tables_run("INSERT INTO projection_daemon.armed_store VALUES ($1) ON CONFLICT DO NOTHING",
			   VALUES(value_text(store->name)));
	tables_announce_change();
}

void
definitions_delete_store(const Store *store)
{
	tables_run("WITH disarmed AS (DELETE FROM projection_daemon.armed_store WHERE store = $1)"
			   " DELETE FROM projection_daemon.store_definition WHERE store = $1",
			   VALUES(value_text(store->name)));
	tables_announce_change();
}

static void
read_projection(SqlResult *rows, Projection *p)
{
	p->name = sql_text(rows);
	p->version = sql_int4(rows);
	p->kind = names_parse_word("kind", sql_text(rows), projection_kind_words);
	p->handler = sql_text(rows);
	p->tables = sql_text_list(rows);
	p->rules = sql_text(rows);
	p->key = sql_text(rows);
	p->shape = sql_text(rows);
	p->columns = sql_text(rows);
	p->dotnet_type = sql_text(rows);
	p->tenant_key = sql_text(rows);
	p->event_types = sql_text_list(rows);
	p->stream_type = sql_text(rows);
	p->include_archived = sql_bool(rows);
	p->batch_size = sql_int4(rows);
	p->timeout = next_interval(rows);
	p->after = sql_text_list(rows);
	p->on_error = names_parse_word("on_error", sql_text(rows), projection_on_error_words);
	p->start_from = names_parse_word("start_from", sql_text(rows), projection_start_words);
	p->start_sequence = sql_int8_or(rows, NO_START_SEQUENCE);
	p->start_time = sql_int8_or(rows, NO_START_TIME);
	p->owner = DatumGetObjectId(sql_value(rows).datum);
	p->settings = sql_text_list(rows);
	p->not_before = sql_time(rows);
	p->adopted = sql_bool(rows);
	p->stopped = sql_bool(rows);
	projection_set_identity(p);
}

List *
definitions_read_projections(List *stores)
{
	List *projections = NIL;
	SqlResult rows = tables_run("SELECT store, name, version, " DEFINING_COLUMNS ", " STATE_COLUMNS
								" FROM projection_daemon.projection_definition ORDER BY 1, 2, 3",
								NULL);

	while (sql_next(&rows))
	{
		Projection *projection = palloc0(sizeof(Projection));

		/* A parallel restore may not have loaded its store yet. */
		projection->store = definitions_find_store(stores, sql_text(&rows));
		if (projection->store == NULL)
			continue;
		read_projection(&rows, projection);
		projections = lappend(projections, projection);
	}
	return projections;
}

Value
definitions_start_time(const Projection *projection)
{
	return value_if(projection->start_time != NO_START_TIME,
					value_of(TIMESTAMPTZOID, TimestampTzGetDatum(projection->start_time)));
}

static SqlResult
run_with_definition(const char *sql, const Projection *p)
{
	return tables_run(
		sql, VALUES(value_text(p->store->name), value_text(p->name), value_int4(p->version),
					value_text(projection_kind_words[p->kind]), value_text(p->handler),
					value_text_list(p->tables), value_jsonb(p->rules), value_text(p->key),
					value_text(p->shape), value_text(p->columns), value_text(p->dotnet_type),
					value_text(p->tenant_key), value_text_list(p->event_types),
					value_text(p->stream_type), value_bool(p->include_archived),
					value_nonzero(p->batch_size), value_interval(p->timeout),
					value_text_list(p->after), value_text(projection_on_error_words[p->on_error]),
					value_text(projection_start_words[p->start_from]),
					value_if(p->start_sequence != NO_START_SEQUENCE, value_int8(p->start_sequence)),
					definitions_start_time(p), value_role(p->owner), value_text_list(p->settings),
					value_time(p->not_before), value_bool(p->adopted), value_bool(p->stopped)));
}

/* The names of the columns in which a definition differs from the stored one. */
List *
definitions_list_changes(const Projection *projection)
{
	SqlResult row = run_with_definition(
		"SELECT array_agg(c.key ORDER BY c.key) FROM projection_daemon.projection_definition stored,"
		" jsonb_each((SELECT to_jsonb(v) FROM (VALUES (" DEFINING_VALUES ")) v (" DEFINING_COLUMNS
		"))) c"
		" WHERE " PROJECTION_KEY " AND c.value <> to_jsonb(stored) -> c.key",
		projection);

	return sql_next(&row) ? sql_text_list(&row) : NIL;
}

void
definitions_save_projection(const Projection *projection)
{
	run_with_definition("INSERT INTO projection_daemon.projection_definition"
						" (store, name, version, " DEFINING_COLUMNS ", " STATE_COLUMNS ")"
						" VALUES ($1, $2, $3, " DEFINING_VALUES ", " STATE_VALUES ")"
						" ON CONFLICT (store, name, version) DO UPDATE"
						" SET (" DEFINING_COLUMNS ", " STATE_COLUMNS ")"
						" = (" DEFINING_VALUES ", " STATE_VALUES ")",
						projection);
	tables_announce_change();
}

void
definitions_delete_projection(const Projection *projection)
{
	run_with_definition("DELETE FROM projection_daemon.projection_definition WHERE " PROJECTION_KEY,
						projection);
	tables_announce_change();
}
