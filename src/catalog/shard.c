/*
 * shard.c
 *		A shard: its position in the store's ledger, and our own row beside it.
 */
#include "postgres.h"

#include "base/hints.h"
#include "base/names.h"
#include "catalog/shard.h"
#include "catalog/tables.h"

#define SHARD_COLUMNS                                                                               \
	"stopped, last_seq_id, rebuilding, replay_until, replay_tenants, replay_seq_id, attempts,"      \
	" next_retry_at, failure_kind, failure_sqlstate, failure_message, failure_context,"             \
	" failure_seq_id, failure_event_type, failure_tenant, conflict_at, events_total, errors_total," \
	" rate, running_on_node, heartbeat"
#define SHARD_VALUES                                                                               \
	"$4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24"

static const char *const failure_words[] = {"none",		"event", "transient", "setup",
											"conflict", "exit",	 NULL};

uint64
shard_id(uint64 projection_id, const Lane *lane)
{
	return names_hash(lane_key(lane), projection_id);
}

/*
 * Runs a statement in which $1 to $3 are the shard's key, SHARD_KEY, and more may follow.
 * One with a ROW_HINT is on the shard's row of shard_state.
 */
SqlResult
shard_run(const Shard *shard, const char *sql, const Value *more)
{
	Value args[SQL_MAX_ARGS + 1] = {value_text(shard->lane->store->name),
									value_text(lane_key(shard->lane)),
									value_text(shard->projection->identity)};

	for (int i = 0; more != NULL && OidIsValid(more[i].type); i++)
		args[3 + i] = more[i];
	return strstr(sql, ROW_HINT) != NULL ? tables_run_on_row("shard_state", shard->id, sql, args)
										 : tables_run(sql, args);
}

/* Takes SHARD_COLUMNS and valid_until, in that order. */
static void
read_state(Shard *shard, SqlResult *row)
{
	Value stopped = sql_value(row);
	Failure *failure = &shard->failure;

	shard->stored = true;
	if (!stopped.isnull)
		shard->stop = DatumGetBool(stopped.datum) ? STOP_YES : STOP_NO;
	shard->published = sql_int8(row);
	shard->rebuilding = sql_bool(row);
	shard->replay_until = sql_int8(row);
	shard->replay_tenants = sql_text_list(row);
	shard->replay_seq_id = sql_int8(row);
	shard->attempts = sql_int4(row);
	shard->next_retry_at = sql_time(row);
	failure->kind = names_parse_word("failure_kind", sql_text(row), failure_words);
	failure->sqlstate = sql_text(row);
	failure->message = sql_text(row);
	failure->context = sql_text(row);
	failure->seq_id = sql_int8(row);
	failure->event_type = sql_text(row);
	failure->tenant = sql_text(row);
	shard->conflict_at = sql_time(row);
	shard->events_total = sql_int8(row);
	shard->errors_total = sql_int8(row);
	shard->rate = DatumGetFloat8(sql_value(row).datum);
	shard->telemetry.node = sql_int4(row);
	shard->telemetry.heartbeat = sql_time(row);
	shard->valid_until = sql_int8_or(row, ALWAYS_VALID);
}

/* Our row alone, for when the ledger cannot be read.  The position is the one last published. */
Shard *
shard_read_own(Projection *projection, Lane *lane)
{
	Shard *shard = palloc(sizeof(Shard));
	SqlResult row;

	*shard = (Shard){.projection = projection,
					 .lane = lane,
					 .identity = names_with_tenant(projection->identity, lane->tenant),
					 .id = shard_id(projection->id, lane),
					 .valid_until = ALWAYS_VALID};
	row = shard_run(shard,
					"SELECT " SHARD_COLUMNS ", valid_until, ctid FROM projection_daemon.shard_state"
					" WHERE " ROW_HINT SHARD_KEY,
					NULL);
	if (sql_next(&row))
		read_state(shard, &row);
	shard->position = shard->published;
	shard->state = shard_derive_state(shard);
	return shard;
}

/* Completes what shard_read_own() gave. */
void
shard_read_ledger(Shard *shard)
{
	const Store *store = shard->lane->store;
	int64 position = store->ledger->read_position(store, shard->identity, &shard->telemetry);

	shard->has_entry = position != NO_ENTRY;
	shard->position = Max(position, 0);
	if (shard->telemetry.lazy && shard->stored)
		shard->published = Max(shard->published, shard->position);
}

/* Whoever means to change the shard takes its lock first. */
Shard *
shard_read(Projection *projection, Lane *lane)
{
	Shard *shard = shard_read_own(projection, lane);

	shard_read_ledger(shard);
	return shard;
}

/*
 * valid_until is left out: shard_invalidate() writes it without the shard's
 * lock, and must not be overwritten.
 */
void
shard_write(const Shard *shard)
{
	const Failure *failure = &shard->failure;
	const Value *values = VALUES(
		value_if(shard->stop != STOP_INHERIT, value_bool(shard->stop == STOP_YES)),
		value_int8(shard->published), value_bool(shard->rebuilding),
		value_int8(shard->replay_until), value_text_list(shard->replay_tenants),
		value_int8(shard->replay_seq_id), value_int4(shard->attempts),
		value_time(shard->next_retry_at), value_text(failure_words[failure->kind]),
		value_text(failure->sqlstate), value_text(failure->message), value_text(failure->context),
		value_int8(failure->seq_id), value_text(failure->event_type), value_text(failure->tenant),
		value_time(shard->conflict_at), value_int8(shard->events_total),
		value_int8(shard->errors_total), value_float8(shard->rate),
		value_nonzero(shard->telemetry.node), value_time(shard->telemetry.heartbeat));

	if (!shard->stored || shard_run(shard,
									"UPDATE projection_daemon.shard_state SET (" SHARD_COLUMNS
									") = (" SHARD_VALUES ")"
									" WHERE " ROW_HINT SHARD_KEY " RETURNING ctid",
									values)
								  .count == 0)
		shard_run(
			shard,
			"INSERT INTO projection_daemon.shard_state (store, tenant, projection, " SHARD_COLUMNS
			")"
			" VALUES ($1, $2, $3, " SHARD_VALUES ")",
			values);
}

ShardState
shard_derive_state(const Shard *shard)
{
	if (shard->stop == STOP_INHERIT ? shard->projection->stopped : shard->stop == STOP_YES)
		return SHARD_STOPPED;
	if (shard->failure.kind != FAILURE_NONE)
		return SHARD_FAILED;
	if (shard->replay_tenants != NIL)
		return SHARD_REBUILDING_TENANTS;
	return shard->rebuilding ? SHARD_REBUILDING : SHARD_LIVE;
}

/* The state, in the words of the views and the ledger. */
const char *
shard_status(const Shard *shard)
{
	if (shard->state == SHARD_STOPPED)
		return STATUS_STOPPED;
	return shard->state == SHARD_FAILED ? STATUS_PAUSED : STATUS_RUNNING;
}

/* How far its events have been applied, even if someone has since taken the position back. */
int64
shard_applied_upto(const Shard *shard)
{
	return Max(shard->position, Min(shard->published, shard->valid_until));
}

/* Those of a store's projections whose shard on this lane no operator has stopped. */
List *
shard_list_running(List *projections, const Lane *lane)
{
	List *running = NIL;
	List *stopped = NIL;
	List *started = NIL;

	/* Only a tenant's shard has a say of its own. */
	if (lane->tenant != NULL && projections != NIL)
	{
		SqlResult rows =
			tables_run("SELECT stopped, projection FROM projection_daemon.shard_state"
					   " WHERE store = $1 AND tenant = $2 AND stopped IS NOT NULL",
					   VALUES(value_text(lane->store->name), value_text(lane->tenant)));

		while (sql_next(&rows))
		{
			List **list = sql_bool(&rows) ? &stopped : &started;

			*list = lappend(*list, sql_text(&rows));
		}
	}

	foreach_ptr(Projection, projection, projections)
		if (projection->stopped ? names_contain(started, projection->identity)
								: !names_contain(stopped, projection->identity))
			running = lappend(running, projection);
	return running;
}

/* In both statements below, $2 lists the stopped projections. */
#define BEATING "store = $1 AND NOT coalesce(stopped, projection = ANY ($2), false)"

static Value
stopped_identities(List *projections)
{
	List *identities = NIL;

	foreach_ptr(Projection, projection, projections)
		if (projection->stopped)
			identities = lappend(identities, unconstify(char *, projection->identity));
	return value_text_list(identities);
}

/* The identities of a store's shards that have started and are not stopped. */
List *
shard_list_beating(const Store *store, List *projections)
{
	SqlResult row =
		tables_run("SELECT array_agg(projection || CASE WHEN $3 THEN ':' || tenant ELSE '' END)"
				   " FROM projection_daemon.shard_state WHERE " BEATING,
				   VALUES(value_text(store->name), stopped_identities(projections),
						  value_bool(store_is_partitioned(store))));

	return sql_next(&row) ? sql_text_list(&row) : NIL;
}

/* The heartbeat of a store whose ledger has no place for it. */
void
shard_beat(const Store *store, List *projections, const Telemetry *telemetry)
{
	tables_run("UPDATE projection_daemon.shard_state SET running_on_node = $3, heartbeat = $4"
			   " WHERE ctid = ANY (ARRAY(SELECT ctid FROM projection_daemon.shard_state"
			   "  WHERE " BEATING " FOR NO KEY UPDATE SKIP LOCKED))",
			   VALUES(value_text(store->name), stopped_identities(projections),
					  value_nonzero(telemetry->node), value_time(telemetry->heartbeat)));
}

/* The lane's numbers above this one will be drawn again, for other events. */
void
shard_invalidate(const Lane *lane, int64 valid_until)
{
	tables_run(
		"WITH holes AS (DELETE FROM projection_daemon.shard_hole"
		"  WHERE store = $1 AND tenant = $2 AND first_seq_id > $3),"
		" skips AS (DELETE FROM projection_daemon.shard_skip"
		"  WHERE store = $1 AND tenant = $2 AND seq_id > $3),"
		" parked AS (DELETE FROM projection_daemon.shard_parked"
		"  WHERE store = $1 AND tenant = $2 AND seq_id > $3)"
		" UPDATE projection_daemon.shard_state SET valid_until = least(valid_until, $3)"
		" WHERE store = $1 AND tenant = $2",
		VALUES(value_text(lane->store->name), value_text(lane_key(lane)), value_int8(valid_until)));
}

/* The position has been set anew since the reset. */
void
shard_revalidate(Shard *shard)
{
	if (shard->valid_until != ALWAYS_VALID)
		shard_run(shard,
				  "UPDATE projection_daemon.shard_state SET valid_until = NULL WHERE " SHARD_KEY,
				  NULL);
	shard->valid_until = ALWAYS_VALID;
}

/* Deletes our rows of a store's shards.  The projection or the tenant may be NULL, for all. */
void
shard_delete(const Store *store, const Projection *projection, const char *tenant)
{
	static const char *const tables[] = {"shard_state", "shard_hole", "shard_skip", "shard_parked"};

	for (size_t i = 0; i < lengthof(tables); i++)
		tables_run(psprintf("DELETE FROM projection_daemon.%s WHERE store = $1%s%s", tables[i],
							projection != NULL ? " AND projection = $2" : "",
							tenant != NULL ? " AND tenant = $3" : ""),
				   VALUES(value_text(store->name),
						  value_text(projection != NULL ? projection->identity : NULL),
						  value_text(tenant)));
}
