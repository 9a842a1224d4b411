/*
 * progression.c
 *		Marten's progression rows and start floors.
 *
 * Older versions of Marten lack the telemetry columns, or drop them, so each
 * statement is put together from the columns that the store has.  All writes
 * take the same parameters: $1 the name, $2 the position, $3 the position
 * expected, from $4 the telemetry, and $12 the time.
 *
 * No column can say that a position is ours, and other writers leave the
 * telemetry as it is.  So a lazy position signs last_updated, which they do set:
 * its last three digits repeat as the microseconds.  A signature that matches by
 * chance hides a rival daemon for one batch.
 *
 * Nor can a node number say whose the telemetry is, since both daemons may have the same, or
 * none.  So our heartbeats are whole milliseconds.  Earlier releases' are not, but those are
 * older than the server's start.
 */
#include "postgres.h"

#include "access/xact.h"
#include "executor/executor.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"

#include "base/clock.h"
#include "base/hints.h"
#include "base/names.h"
#include "base/settings.h"
#include "marten/direct.h"
#include "marten/marten.h"
#include "marten/progression.h"

#define SIGNATURES 1000

/* Holds for a row that another daemon's agent has stamped, unless it has stopped since. */
#define FOREIGN_STAMP                                                                              \
	"(agent_status <> '" STATUS_STOPPED "' AND heartbeat > pg_postmaster_start_time()"             \
	" AND heartbeat <> date_trunc('milliseconds', heartbeat))"

/* FOREIGN_STAMP, for a row that has been read. */
static bool
has_foreign_stamp(const ProgressionRow *row)
{
	return row->status != NULL && strcmp(row->status, STATUS_STOPPED) != 0 &&
		   row->heartbeat > PgStartTime && !TIMESTAMP_NOT_FINITE(row->heartbeat) &&
		   row->heartbeat % MSECS(1) != 0;
}

static TimestampTz
signed_heartbeat(const Telemetry *telemetry)
{
	return (telemetry->heartbeat + MSECS(1) - 1) / MSECS(1) * MSECS(1);
}

/* The value for last_updated, which is signed if the position is lazy. */
static TimestampTz
time_of_update(int64 position, const Telemetry *telemetry)
{
	TimestampTz now = GetCurrentTransactionStartTimestamp();

	return telemetry->lazy ? now - now % SIGNATURES + position % SIGNATURES : now;
}

static const char *
column_list(const Store *store)
{
	return psprintf(
		"last_updated%s%s",
		store->has_telemetry ? ", agent_status, running_on_node, heartbeat, pause_reason" : "",
		marten_of(store)->has_failure_columns ? ", failure_category, failure_event_sequence,"
												" failure_event_type, failure_event_tenant_id"
											  : "");
}

static const char *
value_list(const Store *store)
{
	return psprintf(
		"$12%s%s", store->has_telemetry ? ", $4, $5, $6, $7" : "",
		marten_of(store)->has_failure_columns ? ", $8, $9, left($10, 500), left($11, 500)" : "");
}

static char *
insert_sql(const Store *store)
{
	return psprintf("INSERT INTO %s (name, last_seq_id, %s) VALUES ($1, $2, %s)"
					" ON CONFLICT (name) DO NOTHING RETURNING ctid",
					marten_of(store)->progression.name, column_list(store), value_list(store));
}

static char *
update_sql(const Store *store, const char *position, const char *condition)
{
	return psprintf("UPDATE %s SET (last_seq_id, %s) = ROW(%s, %s) WHERE " ROW_HINT
					"name = $1 AND %s RETURNING ctid",
					marten_of(store)->progression.name, column_list(store), position,
					value_list(store), condition);
}

/* A condition that passes over the row rather than wait for its lock. */
static char *
unless_locked(const Store *store)
{
	return psprintf("EXISTS (SELECT FROM %s WHERE " ROW_HINT
					"name = $1 FOR NO KEY UPDATE SKIP LOCKED)",
					marten_of(store)->progression.name);
}

static SqlResult
run_on_row(const Store *store, const char *name, const char *sql, const Value *args)
{
	const StoreTable *table = &marten_of(store)->progression;

	return strstr(sql, ROW_HINT) != NULL
			   ? hints_run(table->owner, table->relid, names_hash(name, 0), sql, args)
			   : sql_run(table->owner, sql, args);
}

/* Runs one of the statements above.  False if it wrote no row. */
static bool
write_row(const Store *store, const char *sql, const char *name, int64 position, int64 expected,
		  const Telemetry *telemetry)
{
	static const char *const categories[] = {[FAILURE_EVENT] = "ApplyEvent",
											 [FAILURE_TRANSIENT] = "Other",
											 [FAILURE_SETUP] = "Other",
											 [FAILURE_CONFLICT] = "ProgressionOutOfOrder",
											 [FAILURE_EXIT] = "Other"};
	const Failure *failure = &telemetry->failure;
	const Value *args = VALUES(value_text(name), value_int8(position), value_int8(expected),
							   value_text(telemetry->status), value_nonzero(telemetry->node),
							   value_time(signed_heartbeat(telemetry)),
							   value_text(failure->message), value_text(categories[failure->kind]),
							   value_if(failure->seq_id != 0, value_int8(failure->seq_id)),
							   value_text(failure->event_type), value_text(failure->tenant),
							   value_time(time_of_update(position, telemetry)));

	return run_on_row(store, name, sql, args).count > 0;
}

/* Like write_row() for a row that is at the expected position, by the shortcut.  False if that does not apply. */
static bool
swap_directly(const Store *store, const char *name, int64 position, int64 expected,
			  const Telemetry *telemetry, bool wait)
{
	ProgressionRow row = {position, time_of_update(position, telemetry), telemetry->status,
						  telemetry->node, signed_heartbeat(telemetry)};

	return telemetry->failure.kind == FAILURE_NONE &&
		   direct_swap(store, name, expected, &row, wait);
}

/* Reads a row with SQL.  Its position is NO_ENTRY if there is none. */
static ProgressionRow
select_row(const Store *store, const char *name)
{
	ProgressionRow row = {.position = NO_ENTRY};
	SqlResult found = run_on_row(
		store, name,
		psprintf("SELECT greatest(last_seq_id, 0), last_updated%s, ctid FROM %s WHERE " ROW_HINT
				 "name = $1",
				 store->has_telemetry
					 ? ", agent_status::text, running_on_node::int, heartbeat::timestamptz"
					 : "",
				 marten_of(store)->progression.name),
		VALUES(value_text(name)));

	if (!sql_next(&found))
		return row;
	row.position = sql_int8(&found);
	row.updated = sql_time(&found);
	if (store->has_telemetry)
	{
		row.status = sql_text(&found);
		row.node = sql_int4(&found);
		row.heartbeat = sql_time(&found);
	}
	return row;
}

/* Returns a row's position, or NO_ENTRY, and fills in its telemetry unless that is NULL. */
int64
progression_read(const Store *store, const char *name, Telemetry *telemetry)
{
	ProgressionRow row;

	if (!direct_read(store, name, &row))
		row = select_row(store, name);
	if (telemetry != NULL)
		telemetry->lazy = row.updated != 0 && row.updated % SIGNATURES == row.position % SIGNATURES;
	if (store->has_telemetry && telemetry != NULL)
	{
		telemetry->status = row.status;
		telemetry->node = row.node;
		telemetry->heartbeat = row.heartbeat;
		telemetry->foreign = has_foreign_stamp(&row);
	}
	return row.position;
}

/* The rows of shards, whoever runs them. */
List *
progression_list_names(const Store *store)
{
	List *names = NIL;
	SqlResult rows = sql_run_once(
		marten_of(store)->progression.owner,
		psprintf(
			"SELECT name FROM %s WHERE NOT starts_with(name, 'HighWater') ORDER BY name COLLATE \"C\"",
			marten_of(store)->progression.name),
		NULL);

	while (sql_next(&rows))
		names = lappend(names, sql_text(&rows));
	return names;
}

/* The lasting start floor that Marten keeps for a projection, or 0. */
int64
progression_read_floor(const Store *store, const char *projection, const char *tenant)
{
	StoreTable floors = store_find_table(store, FLOORS_TABLE);
	SqlResult row;

	if (!OidIsValid(floors.relid))
		return 0;
	row = sql_run(
		floors.owner,
		psprintf("SELECT greatest(floor::bigint, 0) FROM %s WHERE name = $1 AND tenant_id = $2",
				 floors.name),
		VALUES(value_text(projection), value_text(tenant != NULL ? tenant : "")));
	return sql_next(&row) ? sql_int8(&row) : 0;
}

/*
 * The ledger's write_position.  A NULL position would break Marten's readers, so none is
 * written or left.
 */
bool
progression_write(const Store *store, const char *name, LedgerWrite how, int64 expected,
				  int64 position, const Telemetry *telemetry)
{
	if (how == LEDGER_SWAP)
		return swap_directly(store, name, position, expected, telemetry, true) ||
			   write_row(store,
						 expected != NO_ENTRY
							 ? update_sql(store, "$2", "greatest(last_seq_id, 0) = $3")
							 : insert_sql(store),
						 name, position, expected, telemetry);

	if (how != LEDGER_SET)
	{
		const char *condition = how == LEDGER_DESCRIBE ? "true" : unless_locked(store);

		/* A rival stamps its row only as it starts, so the stamp stays until a batch has met it. */
		if (store->has_telemetry && telemetry->failure.kind != FAILURE_CONFLICT)
			condition = psprintf("%s AND " FOREIGN_STAMP " IS NOT TRUE", condition);
		(void) write_row(store, update_sql(store, "coalesce(last_seq_id, 0)", condition), name, 0,
						 0, telemetry);
	}
	else if (position == 0)
		sql_run(marten_of(store)->progression.owner,
				psprintf("DELETE FROM %s WHERE name = $1", marten_of(store)->progression.name),
				VALUES(value_text(name)));
	else if (!write_row(store, update_sql(store, "$2", "true"), name, position, 0, telemetry) &&
			 !write_row(store, insert_sql(store), name, position, 0, telemetry))
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("progression row \"%s\" was created concurrently", name));
	return true;
}

/*
 * Others write the mark rows too, and believe them, so a row is only ever
 * raised unless the store was reset.  One that is locked waits for next time.
 */
void
progression_raise_mark(const Store *store, const char *name, int64 mark, bool reset,
					   const Telemetry *telemetry)
{
	ProgressionRow row;
	char *update;

	if (!reset && direct_read(store, name, &row) &&
		swap_directly(store, name, Max(row.position, mark), row.position, telemetry, false))
		return;
	update = update_sql(store, reset ? "$2" : "greatest(last_seq_id, $2)", unless_locked(store));
	if (!write_row(store, update, name, mark, 0, telemetry) &&
		progression_read(store, name, NULL) == NO_ENTRY)
		(void) write_row(store, insert_sql(store), name, mark, 0, telemetry);
}

/*
 * Writes heartbeat and node on many rows, passing over those that are locked.
 * Returns false if it had to.  Marten's health check reads the age of a mark
 * from last_updated.  A shard's row that a batch has just stamped needs none, and one
 * with a rival's stamp keeps that for the next batch to see.
 */
static bool
beat_rows(const Store *store, List *names, bool are_marks, const Telemetry *telemetry)
{
	const char *table = marten_of(store)->progression.name;
	const char *due =
		are_marks
			? "name = ANY ($1)"
			: "name = ANY ($1) AND (heartbeat > $4 AND running_on_node IS NOT DISTINCT FROM $2) IS NOT TRUE"
			  " AND " FOREIGN_STAMP " IS NOT TRUE";
	SqlResult row;

	if (names == NIL || (!store->has_telemetry && !are_marks))
		return true;
	row = sql_run(
		marten_of(store)->progression.owner,
		psprintf("WITH beaten AS (UPDATE %s SET last_updated = %s%s WHERE ctid = ANY (ARRAY("
				 "  SELECT ctid FROM %s WHERE %s FOR NO KEY UPDATE SKIP LOCKED))"
				 "  RETURNING 1)"
				 " SELECT count(*) = cardinality($1)"
				 " OR count(*) >= (SELECT count(*) FROM %s WHERE %s) FROM beaten",
				 table, are_marks ? "now()" : "last_updated",
				 store->has_telemetry ? ", running_on_node = $2, heartbeat = $3" : "", table, due,
				 table, due),
		VALUES(value_text_list(names), value_nonzero(telemetry->node),
			   value_time(signed_heartbeat(telemetry)),
			   value_time(telemetry->heartbeat - MSECS(settings_heartbeat_interval) / 2)));
	return sql_next(&row) && sql_bool(&row);
}

bool
progression_beat(const Store *store, List *shards, List *tenants, const Telemetry *telemetry)
{
	List *marks = NIL;
	bool complete = beat_rows(store, shards, false, telemetry);

	foreach_ptr(char, tenant, tenants)
		marks = lappend(
			marks, names_with_tenant(MARK_ROW_NAME, store_is_partitioned(store) ? tenant : NULL));
	return beat_rows(store, marks, true, telemetry) && complete;
}

/*
 * If the UPDATE is the one with which Marten's daemon moves a position, returns the row's name and
 * sets the table; else returns NULL.  Its parameters are the new position, the name and the old one.
 */
const char *
progression_recognize_swap(const QueryDesc *query, Oid *table)
{
	const PlannedStmt *plan = query->plannedstmt;
	const ParamExternData *params;
	const char *name;

	if (query->params == NULL || query->params->numParams != 3 ||
		query->params->paramFetch != NULL || plan->resultRelations == NIL ||
		(query->estate->es_top_eflags & EXEC_FLAG_EXPLAIN_ONLY) != 0)
		return NULL;
	params = query->params->params;
	if (params[0].ptype != INT8OID || params[1].ptype != VARCHAROID || params[1].isnull ||
		params[2].ptype != INT8OID)
		return NULL;
	*table = rt_fetch(linitial_int(plan->resultRelations), plan->rtable)->relid;
	name = get_rel_name(*table);
	return name != NULL && strcmp(name, PROGRESSION_TABLE) == 0
			   ? TextDatumGetCString(params[1].value)
			   : NULL;
}

/* Does the store, which may be of any kind, keep its positions in this table? */
bool
progression_is_table(const Store *store, Oid table)
{
	return !store_has_own_ledger(store) && store->problem == NULL &&
		   marten_of(store)->progression.relid == table;
}
