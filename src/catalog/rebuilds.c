/*
 * rebuilds.c
 *		The table of rebuilds that run beside their shards.
 *
 * A slice never writes its rebuild's row, so changing that waits only for a merge.
 * Whatever a worker then commits under the old id is swept away.
 */
#include "postgres.h"

#include "common/pg_prng.h"

#include "base/names.h"
#include "catalog/rebuilds.h"
#include "catalog/slices.h"
#include "catalog/tables.h"

#define SELECT_REBUILDS                                                                            \
	"SELECT id, store, projection, nullif(tenant, ''), fill_upto, force, state, started_at,"       \
	" sqlstate, message, (SELECT coalesce(sum(done * (last_hash - first_hash + 1)) / 2 ^ 32, 0)"   \
	"  FROM projection_daemon.rebuild_slice WHERE rebuild = id)"                                   \
	" FROM projection_daemon.rebuild_state WHERE "

#define OF_PROJECTION "store = $1 AND projection = $2"
#define NEW_ID "uuid_hash_extended(gen_random_uuid(), 0) | 1"

static const char *const state_words[] = {"running", "failed", "cancelled", NULL};

/* Takes the place of an earlier one for the same tenant.  The caller has claimed the shards. */
void
rebuilds_add(const Projection *projection, const char *tenant, int64 fill_upto, bool force)
{
	tables_run("INSERT INTO projection_daemon.rebuild_state"
			   " VALUES ($1, $2, coalesce($3, ''), $4, " NEW_ID
			   ", $5, 'running', clock_timestamp(), 0)"
			   " ON CONFLICT (store, projection, tenant) DO UPDATE"
			   " SET (fill_upto, id, force, state, started_at, exits, sqlstate, message) ="
			   " ($4, excluded.id, $5, 'running', excluded.started_at, 0, NULL, NULL)",
			   VALUES(value_text(projection->store->name), value_text(projection->identity),
					  value_text(tenant), value_int8(fill_upto), value_bool(force)));
}

static List *
read_rebuilds(SqlResult rows)
{
	List *rebuilds = NIL;

	while (sql_next(&rows))
	{
		Rebuild *rebuild = palloc(sizeof(Rebuild));

		rebuild->id = sql_int8(&rows);
		rebuild->store = sql_text(&rows);
		rebuild->identity = sql_text(&rows);
		rebuild->tenant = sql_text(&rows);
		rebuild->fill_upto = sql_int8(&rows);
		rebuild->force = sql_bool(&rows);
		rebuild->state = names_parse_word("state", sql_text(&rows), state_words);
		rebuild->started_at = sql_time(&rows);
		rebuild->sqlstate = sql_text(&rows);
		rebuild->message = sql_text(&rows);
		rebuild->progress = DatumGetFloat8(sql_value(&rows).datum);
		rebuilds = lappend(rebuilds, rebuild);
	}
	return rebuilds;
}

List *
rebuilds_list(const Projection *projection)
{
	return read_rebuilds(
		tables_run(SELECT_REBUILDS OF_PROJECTION " ORDER BY tenant",
				   VALUES(value_text(projection->store->name), value_text(projection->identity))));
}

/* The database's, oldest first. */
List *
rebuilds_list_running(void)
{
	return read_rebuilds(tables_run(SELECT_REBUILDS "state = 'running' ORDER BY started_at", NULL));
}

/* NULL unless it is still running under this id. */
Rebuild *
rebuilds_find(int64 id)
{
	List *found = read_rebuilds(
		tables_run(SELECT_REBUILDS "id = $1 AND state = 'running'", VALUES(value_int8(id))));

	return found != NIL ? linitial(found) : NULL;
}

/*
 * Until the end of the transaction, nobody can end it or start it again, and so
 * nobody sweeps its slices.  False unless it is still running under this id.
 */
bool
rebuilds_lock(int64 id)
{
	return tables_run("SELECT FROM projection_daemon.rebuild_state"
					  " WHERE id = $1 AND state = 'running' FOR UPDATE",
					  VALUES(value_int8(id)))
			   .count > 0;
}

/* Does it concern this tenant or, given NULL, any? */
bool
rebuilds_covers(const Rebuild *rebuild, const char *tenant)
{
	return tenant == NULL || rebuild->tenant == NULL || strcmp(rebuild->tenant, tenant) == 0;
}

/*
 * What has been computed for this tenant or, given NULL, for any is void.  An
 * online rebuild starts again, and a fill is left for its shard to offer anew.
 */
void
rebuilds_restart(const Projection *projection, const char *tenant)
{
	tables_run("WITH fills AS (DELETE FROM projection_daemon.rebuild_state WHERE " OF_PROJECTION
			   "  AND ($3 IS NULL OR tenant IN ('', $3)) AND fill_upto > 0)"
			   " UPDATE projection_daemon.rebuild_state SET id = " NEW_ID
			   ", started_at = clock_timestamp()"
			   " WHERE " OF_PROJECTION " AND ($3 IS NULL OR tenant IN ('', $3))"
			   " AND fill_upto = 0 AND state = 'running'",
			   VALUES(value_text(projection->store->name), value_text(projection->identity),
					  value_text(tenant)));
}

void
rebuilds_end(int64 id, RebuildState state, const char *sqlstate, const char *message)
{
	tables_run(
		"UPDATE projection_daemon.rebuild_state SET (state, sqlstate, message) = ($2, $3, $4)"
		" WHERE id = $1",
		VALUES(value_int8(id), value_text(state_words[state]), value_text(sqlstate),
			   value_text(message)));
	slices_sweep();
}

/* Notes that a worker has exited while at it, and returns how many have. */
int
rebuilds_count_exit(int64 id)
{
	SqlResult row = tables_run(
		"UPDATE projection_daemon.rebuild_state SET exits = exits + 1 WHERE id = $1 RETURNING exits",
		VALUES(value_int8(id)));

	return sql_next(&row) ? sql_int4(&row) : 0;
}

/* Its slices stay until the next sweep. */
void
rebuilds_delete(int64 id)
{
	tables_run("DELETE FROM projection_daemon.rebuild_state WHERE id = $1", VALUES(value_int8(id)));
}

/* That of this very tenant or, given NULL, all.  So too one of all tenants that was cancelled. */
void
rebuilds_forget(const Projection *projection, const char *tenant)
{
	if (tables_run("DELETE FROM projection_daemon.rebuild_state WHERE " OF_PROJECTION
				   " AND ($3 IS NULL OR tenant = $3 OR (tenant = '' AND state = 'cancelled'))",
				   VALUES(value_text(projection->store->name), value_text(projection->identity),
						  value_text(tenant)))
			.count > 0)
		slices_sweep();
}
