/*
 * own_ledger.c
 *		Positions and dead letters in the extension's own tables.
 *
 * It serves the stores that have no ledger, and the replicas, whose numbers
 * would mean nothing in their publisher's.  Nobody else reads it, so it keeps no
 * marks and no telemetry, which mark_state and shard_state have.
 */
#include "postgres.h"

#include "base/hints.h"
#include "catalog/own_ledger.h"
#include "catalog/tables.h"

#define POSITIONS "projection_daemon.ledger_position"
#define KEY "store = $1 AND shard = $2"
#define LETTERS "projection_daemon.ledger_letter"

static void
check_name(const char *name)
{
}

/* $1 is the store, $2 the shard, $3 the position and $4 the one expected. */
static SqlResult
run_on_row(const Store *store, const char *shard, const char *sql, int64 position, int64 expected)
{
	const Value *args = VALUES(value_text(store->name), value_text(shard), value_int8(position),
							   value_int8(expected));

	return strstr(sql, ROW_HINT) != NULL
			   ? tables_run_on_row("ledger_position", lane_id(store, shard), sql, args)
			   : tables_run(sql, args);
}

/* Whatever position it has is one that we have set. */
static int64
read_position(const Store *store, const char *shard, Telemetry *telemetry)
{
	SqlResult row = run_on_row(
		store, shard, "SELECT last_seq_id, ctid FROM " POSITIONS " WHERE " ROW_HINT KEY, 0, 0);

	if (telemetry != NULL)
		telemetry->lazy = row.count > 0;
	return sql_next(&row) ? sql_int8(&row) : NO_ENTRY;
}

static bool
write_position(const Store *store, const char *shard, LedgerWrite how, int64 expected,
			   int64 position, const Telemetry *telemetry)
{
	const char *sql;

	if (how == LEDGER_SWAP && expected != NO_ENTRY)
		sql = "UPDATE " POSITIONS " SET last_seq_id = $3"
			  " WHERE " ROW_HINT KEY " AND last_seq_id = $4 RETURNING ctid";
	else if (how == LEDGER_SWAP)
		sql = "INSERT INTO " POSITIONS " VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
	else if (how == LEDGER_SET && position == 0)
		sql = "DELETE FROM " POSITIONS " WHERE " KEY;
	else if (how == LEDGER_SET)
		sql = "INSERT INTO " POSITIONS " VALUES ($1, $2, $3)"
			  " ON CONFLICT (store, shard) DO UPDATE SET last_seq_id = $3";
	else
		return true;
	return run_on_row(store, shard, sql, position, expected).count > 0 || how != LEDGER_SWAP;
}

static List *
list_shards(const Store *store)
{
	SqlResult row =
		tables_run("SELECT array_agg(shard ORDER BY shard) FROM " POSITIONS " WHERE store = $1",
				   VALUES(value_text(store->name)));

	return sql_next(&row) ? sql_text_list(&row) : NIL;
}

static int64
read_floor(const Store *store, const char *projection, const char *tenant)
{
	return 0;
}

static bool
is_claimed(const Store *store, const char *identity)
{
	return false;
}

static TimestampTz
write_mark(const Lane *lane, const MarkNews *news, const Telemetry *telemetry)
{
	return 0;
}

static bool
write_heartbeat(const Store *store, List *shards, List *tenants, const Telemetry *telemetry)
{
	return true;
}

/* The members are the columns of the table. */
static Value
encode_letter(const Store *store, const Letter *letter)
{
	SqlResult row = tables_run(
		"SELECT jsonb_build_object('projection', $1, 'version', $2, 'tenant', $3, 'seq_id', $4,"
		" 'sqlstate', $5, 'message', $6, 'context', $7, 'failed_at', $8, 'stream', $9)",
		VALUES(value_text(letter->projection), value_int4(letter->version),
			   value_text(letter->tenant), value_int8(letter->seq_id), value_text(letter->sqlstate),
			   value_text(letter->message), value_text(letter->context),
			   value_time(letter->failed_at), value_text(letter->stream)));

	(void) sql_next(&row);
	return sql_value(&row);
}

static void
write_letter(const Store *store, const pg_uuid_t *id, Value encoded, bool replace)
{
	tables_run("INSERT INTO " LETTERS " SELECT $1, $2, projection, version, tenant, seq_id,"
			   " sqlstate, message, context, failed_at, stream"
			   " FROM jsonb_populate_record(NULL::" LETTERS ", $3)"
			   " ON CONFLICT (store, id) DO UPDATE SET (sqlstate, message, context, failed_at) ="
			   " (excluded.sqlstate, excluded.message, excluded.context, excluded.failed_at)"
			   " WHERE $4",
			   VALUES(value_text(store->name), value_uuid(id), encoded, value_bool(replace)));
}

/* Takes the projection, the version and the tenant. */
static Letter *
read_address(SqlResult *rows)
{
	Letter *letter = palloc0(sizeof(Letter));

	letter->projection = sql_text(rows);
	letter->version = sql_int4(rows);
	letter->tenant = sql_text(rows);
	return letter;
}

static List *
read_letters(const Store *store, const char *projection)
{
	List *letters = NIL;
	SqlResult rows = tables_run(
		"SELECT projection, version, tenant, id, seq_id, sqlstate, message, context, failed_at, stream"
		" FROM " LETTERS " WHERE store = $1 AND ($2 IS NULL OR lower(projection) = lower($2))"
		" ORDER BY seq_id, id",
		VALUES(value_text(store->name), value_text(projection)));

	while (sql_next(&rows))
	{
		Letter *letter = read_address(&rows);

		letter->id = *DatumGetUUIDP(sql_value(&rows).datum);
		letter->seq_id = sql_int8(&rows);
		letter->sqlstate = sql_text(&rows);
		letter->message = sql_text(&rows);
		letter->context = sql_text(&rows);
		letter->failed_at = sql_time(&rows);
		letter->stream = sql_text(&rows);
		letters = lappend(letters, letter);
	}
	return letters;
}

static List *
tally_letters(const Store *store)
{
	List *tallies = NIL;
	SqlResult rows = tables_run("SELECT projection, version, tenant, count(*) FROM " LETTERS
								" WHERE store = $1 GROUP BY 1, 2, 3",
								VALUES(value_text(store->name)));

	while (sql_next(&rows))
	{
		Letter *tally = read_address(&rows);

		tally->count = sql_int8(&rows);
		tallies = lappend(tallies, tally);
	}
	return tallies;
}

static int64
delete_letters(const Store *store, List *letters)
{
	int64 deleted = 0;

	foreach_ptr(Letter, letter, letters)
		deleted += (int64) tables_run("DELETE FROM " LETTERS " WHERE store = $1 AND id = $2",
									  VALUES(value_text(store->name), value_uuid(&letter->id)))
					   .count;
	return deleted;
}

/* For a store that is detached, whose name may next be given to other events. */
void
own_ledger_forget(const Store *store)
{
	tables_run("WITH positions AS (DELETE FROM " POSITIONS " WHERE store = $1)"
			   " DELETE FROM " LETTERS " WHERE store = $1",
			   VALUES(value_text(store->name)));
}

const LedgerRoutine own_ledger = {
	.keeps_lazy = true,
	.check_name = check_name,
	.read_position = read_position,
	.write_position = write_position,
	.list_shards = list_shards,
	.read_floor = read_floor,
	.is_claimed = is_claimed,
	.write_mark = write_mark,
	.write_heartbeat = write_heartbeat,
	.encode_letter = encode_letter,
	.write_letter = write_letter,
	.read_letters = read_letters,
	.tally_letters = tally_letters,
	.delete_letters = delete_letters,
};
