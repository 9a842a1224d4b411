/*
 * own_ledger.c
 *		Positions and dead letters in the extension's own tables.
 *
 * It serves the stores that have no ledger, and the replicas, whose numbers
 * would mean nothing in their publisher's.  Nobody else reads it, so it keeps no
 * marks and no telemetry, which mark_state and shard_state have.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/fmgroids.h"
#include "utils/memutils.h"

#include "base/names.h"
#include "catalog/own_ledger.h"
#include "catalog/tables.h"

/* This ledger reserves no names. */
static void
check_name(const char *name)
{
}

/*
 * Reads a shard's position.  Nobody else writes here, so it is always reported as one that
 * we have set (Telemetry.lazy).
 */
static int64
read_position(const Store *store, const char *shard, Telemetry *telemetry)
{
	SqlResult row =
		tables_find(TABLE_LEDGER_POSITION, VALUES(value_text(store->name), value_text(shard)));

	if (telemetry != NULL)
		telemetry->lazy = row.count > 0;
	return sql_next(&row) ? sql_int8(&row) : NO_ENTRY;
}

/*
 * Sets or swaps a position; telemetry is not kept.  The shard's lock keeps the row as it
 * is between the read and the write.
 */
static bool
write_position(const Store *store, const char *shard, LedgerWrite how, int64 expected,
			   int64 position, const Telemetry *telemetry)
{
	const Value *key = VALUES(value_text(store->name), value_text(shard));
	SqlResult row;
	bool found;

	if (how != LEDGER_SWAP && how != LEDGER_SET)
		return true;
	row = tables_find(TABLE_LEDGER_POSITION, key);
	found = sql_next(&row);
	if (how == LEDGER_SWAP && (found ? sql_int8(&row) : NO_ENTRY) != expected)
		return false;

	if (how == LEDGER_SET && position == 0)
		(void) tables_delete(TABLE_LEDGER_POSITION, key);
	else if (found)
		return tables_update(TABLE_LEDGER_POSITION, tables_place(&row), "last_seq_id",
							 VALUES(value_int8(position)), true);
	else
		tables_insert(TABLE_LEDGER_POSITION, VALUES(key[0], key[1], value_int8(position)));
	return true;
}

static List *
list_shards(const Store *store)
{
	SqlResult rows = tables_select(TABLE_LEDGER_POSITION, VALUES(value_text(store->name)));
	List *shards = NIL;

	while (sql_next(&rows))
		shards = lappend(shards, sql_text(&rows));
	return shards;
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

/* Encodes a letter as a JSON object with a member for each column of the table. */
static Value
encode_letter(const Store *store, const Letter *letter)
{
	SqlResult row = sql_run(
		GetUserId(),
		"SELECT jsonb_build_object('projection', $1, 'version', $2, 'tenant', $3, 'seq_id', $4,"
		" 'sqlstate', $5, 'message', $6, 'context', $7, 'failed_at', $8, 'stream', $9)",
		VALUES(value_text(letter->projection), value_int4(letter->version),
			   value_text(letter->tenant), value_int8(letter->seq_id), value_text(letter->sqlstate),
			   value_text(letter->message), value_text(letter->context),
			   value_time(letter->failed_at), value_text(letter->stream)));

	(void) sql_next(&row);
	return sql_value(&row);
}

/* One member of an encoded letter, as a value of the given type. */
static Value
decode_member(Value encoded, const char *name, Oid type)
{
	JsonbValue buffer;
	const JsonbValue *json = json_member(&DatumGetJsonbP(encoded.datum)->root, name, &buffer);

	if (json == NULL || json->type == jbvNull)
		return value_null(type);
	if (type == TIMESTAMPTZOID)
		return value_of(type, OidInputFunctionCall(F_TIMESTAMPTZ_IN, json_string(json), type, -1));
	if (json->type != jbvNumeric)
		return value_text(json_string(json));
	return value_of(type, DirectFunctionCall1(type == INT4OID ? numeric_int4 : numeric_int8,
											  NumericGetDatum(json->val.numeric)));
}

static void
write_letter(const Store *store, const pg_uuid_t *id, Value encoded, bool replace)
{
	Value seq_id = decode_member(encoded, "seq_id", INT8OID);
	const Value *key = VALUES(value_text(store->name), seq_id, value_uuid(id));

	if (replace)
		(void) tables_delete(TABLE_LEDGER_LETTER, key);
	else if (tables_has(TABLE_LEDGER_LETTER, key))
		return;
	tables_insert(TABLE_LEDGER_LETTER,
				  VALUES(key[0], value_uuid(id), decode_member(encoded, "projection", TEXTOID),
						 decode_member(encoded, "version", INT4OID),
						 decode_member(encoded, "tenant", TEXTOID), seq_id,
						 decode_member(encoded, "sqlstate", TEXTOID),
						 decode_member(encoded, "message", TEXTOID),
						 decode_member(encoded, "context", TEXTOID),
						 decode_member(encoded, "failed_at", TIMESTAMPTZOID),
						 decode_member(encoded, "stream", TEXTOID)));
}

static void
visit_letters(const Store *store, const char *projection, LetterVisitor visit, void *arg)
{
	TableScan *scan = tables_scan(TABLE_LEDGER_LETTER, VALUES(value_text(store->name)), 0);
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon letter",
												  ALLOCSET_DEFAULT_SIZES);

	while (tables_next(scan))
	{
		MemoryContext caller = MemoryContextSwitchTo(context);
		Letter letter = {.id = *DatumGetUUIDP(sql_value(&scan->row).datum)};

		letter.projection = sql_text(&scan->row);
		letter.version = sql_int4(&scan->row);
		letter.tenant = sql_text(&scan->row);
		letter.seq_id = sql_int8(&scan->row);
		letter.sqlstate = sql_text(&scan->row);
		letter.message = sql_text(&scan->row);
		letter.context = sql_text(&scan->row);
		letter.failed_at = sql_time(&scan->row);
		letter.stream = sql_text(&scan->row);
		if (projection == NULL || names_match(projection, letter.projection))
			visit(&letter, arg);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(context);
	}
	MemoryContextDelete(context);
	tables_end(scan);
}

static int64
delete_letters(const Store *store, const LetterRef *letters, int count)
{
	Value name = value_text(store->name);
	int64 deleted = 0;

	for (int i = 0; i < count; i++)
		deleted += tables_delete(TABLE_LEDGER_LETTER, VALUES(name, value_int8(letters[i].seq_id),
															 value_uuid(&letters[i].id)));
	return deleted;
}

/*
 * Deletes the positions and letters of a store that is being detached, since its name may
 * next be given to other events.
 */
void
own_ledger_forget(const Store *store)
{
	(void) tables_delete(TABLE_LEDGER_POSITION, VALUES(value_text(store->name)));
	(void) tables_delete(TABLE_LEDGER_LETTER, VALUES(value_text(store->name)));
}

const LedgerRoutine own_ledger = {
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
	.visit_letters = visit_letters,
	.delete_letters = delete_letters,
};
