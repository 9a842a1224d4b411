/*
 * shard.c
 *		A shard: its position in the store's ledger, and our own row beside it.
 */
#include "postgres.h"

#include "base/names.h"
#include "catalog/shard.h"
#include "catalog/tables.h"
#include "store/scan.h"

static const char *const failure_words[] = {"none",		"event", "transient", "setup",
											"conflict", "exit",	 NULL};

uint64
shard_id(uint64 projection_id, const Lane *lane)
{
	return names_hash(lane_key(lane), projection_id);
}

/* Fills a shard from the columns of shard_state that follow the key. */
static void
read_state(Shard *shard, SqlResult *row)
{
	Value stopped = sql_value(row);
	Failure *failure = &shard->failure;

	shard->stored = true;
	if (!stopped.isnull)
		shard->stop = DatumGetBool(stopped.datum) ? STOP_YES : STOP_NO;
	shard->published = sql_int8(row);
	shard->valid_until = sql_int8_or(row, ALWAYS_VALID);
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
	failure->member = sql_text(row);
}

/*
 * Reads a shard from our own row alone, which works even if the ledger cannot be read.
 * Its position is the one that we last published.
 */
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
	row = tables_find(TABLE_SHARD_STATE, VALUES(SHARD_KEY(shard)));
	if (sql_next(&row))
		read_state(shard, &row);
	shard->position = shard->published;
	shard->state = shard_derive_state(shard);
	return shard;
}

/* Adds the ledger's position and telemetry to a shard from shard_read_own(). */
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

/* Reads a shard from our row and the ledger.  A caller that means to change it claims it first. */
Shard *
shard_read(Projection *projection, Lane *lane)
{
	Shard *shard = shard_read_own(projection, lane);

	shard_read_ledger(shard);
	return shard;
}

/* Stores our row.  It leaves valid_until alone, which shard_invalidate() writes without the shard's lock. */
void
shard_write(const Shard *shard)
{
	const Failure *failure = &shard->failure;
	SqlResult row = tables_find(TABLE_SHARD_STATE, VALUES(SHARD_KEY(shard)));
	const Value *values = VALUES(
		SHARD_KEY(shard),
		value_if(shard->stop != STOP_INHERIT, value_bool(shard->stop == STOP_YES)),
		value_int8(shard->published), UNCHANGED, value_bool(shard->rebuilding),
		value_int8(shard->replay_until), value_text_list(shard->replay_tenants),
		value_int8(shard->replay_seq_id), value_int4(shard->attempts),
		value_time(shard->next_retry_at), value_text(failure_words[failure->kind]),
		value_text(failure->sqlstate), value_text(failure->message), value_text(failure->context),
		value_int8(failure->seq_id), value_text(failure->event_type), value_text(failure->tenant),
		value_time(shard->conflict_at), value_int8(shard->events_total),
		value_int8(shard->errors_total), value_float8(shard->rate),
		value_nonzero(shard->telemetry.node), value_time(shard->telemetry.heartbeat),
		value_text(failure->member));

	if (!sql_next(&row) ||
		!tables_update(TABLE_SHARD_STATE, tables_place(&row), NULL, values, true))
		tables_insert(TABLE_SHARD_STATE, values);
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

	/* Only a tenant's shard can be stopped or started apart from its projection. */
	if (lane->tenant != NULL && projections != NIL)
	{
		SqlResult rows = tables_select(
			TABLE_SHARD_STATE, VALUES(value_text(lane->store->name), value_text(lane->tenant)));

		while (sql_next(&rows))
		{
			char *identity = sql_text(&rows);
			Value stop = sql_value(&rows);
			List **list = DatumGetBool(stop.datum) ? &stopped : &started;

			if (!stop.isnull)
				*list = lappend(*list, identity);
		}
	}

	foreach_ptr(Projection, projection, projections)
		if (projection->stopped ? names_contain(started, projection->identity)
								: !names_contain(stopped, projection->identity))
			running = lappend(running, projection);
	return running;
}

/*
 * Returns the identities of a store's shards that have started and are not stopped.  Where
 * the ledger has no place for their heartbeat, this writes it, passing over busy rows.
 */
List *
shard_beat(const Store *store, List *projections, const Telemetry *telemetry)
{
	SqlResult rows = tables_select(TABLE_SHARD_STATE, VALUES(value_text(store->name)));
	List *stopped = NIL;
	List *beating = NIL;

	foreach_ptr(Projection, projection, projections)
	{
		if (projection->stopped)
			stopped = lappend(stopped, unconstify(char *, projection->identity));
	}
	while (sql_next(&rows))
	{
		char *tenant = sql_text(&rows);
		char *identity = sql_text(&rows);
		Value stop = sql_value(&rows);

		if (stop.isnull ? names_contain(stopped, identity) : DatumGetBool(stop.datum))
			continue;
		beating = lappend(beating,
						  names_with_tenant(identity, store_is_partitioned(store) ? tenant : NULL));
		if (!store->has_telemetry)
			(void) tables_update(
				TABLE_SHARD_STATE, tables_place(&rows), "running_on_node",
				VALUES(value_nonzero(telemetry->node), value_time(telemetry->heartbeat)), false);
	}
	return beating;
}

/* Tells a lane's shards, or only one, that its numbers above this one will be drawn again, for other events. */
void
shard_invalidate(const Lane *lane, const Projection *only, int64 valid_until)
{
	SqlResult rows = tables_select(
		TABLE_SHARD_STATE, VALUES(value_text(lane->store->name), value_text(lane_key(lane)),
								  only != NULL ? value_text(only->identity) : NO_MORE_VALUES));

	while (sql_next(&rows))
	{
		if (tables_lock(TABLE_SHARD_STATE, &rows) &&
			sql_int8_or(sql_skip_to(&rows, "valid_until"), ALWAYS_VALID) > valid_until)
			(void) tables_update(TABLE_SHARD_STATE, tables_place(&rows), "valid_until",
								 VALUES(value_int8(valid_until)), true);
	}
}

/* Forgets a reset of the store, since the position has been set anew. */
void
shard_revalidate(Shard *shard)
{
	SqlResult row = tables_find(TABLE_SHARD_STATE, VALUES(SHARD_KEY(shard)));

	if (shard->valid_until != ALWAYS_VALID && sql_next(&row))
		(void) tables_update(TABLE_SHARD_STATE, tables_place(&row), "valid_until",
							 VALUES(value_null(INT8OID)), true);
	shard->valid_until = ALWAYS_VALID;
}

/* Deletes a store's rows from a table that is keyed by shard.  The projection or the tenant may be NULL, for all. */
void
shard_delete(PrivateTable table, const Store *store, const Projection *projection,
			 const char *tenant)
{
	TableScan *scan = tables_scan(
		table,
		VALUES(value_text(store->name), tenant != NULL ? value_text(tenant) : NO_MORE_VALUES), 0);

	while (tables_next(scan))
	{
		if (projection == NULL ||
			scan_text_equals(sql_value(sql_skip_to(&scan->row, "projection")).datum,
							 projection->identity))
			(void) tables_remove(table, tables_place(&scan->row), true);
	}
	tables_end(scan);
}
