/*
 * marks.c
 *		The table of marks.
 *
 * These rows are what batches trust.  What a ledger shows of a mark is output
 * only: imports and other daemons move that past holes.
 */
#include "postgres.h"

#include "utils/array.h"

#include "base/hints.h"
#include "catalog/marks.h"
#include "catalog/tables.h"

#define MARK_COLUMNS                                                                               \
	"mark, sequence_value, sequence_file, table_file, witness_seq_id, witness_id, history,"        \
	" blocked_since, holders, running_on_node"
#define MARK_VALUES "$3, $4, $5, $6, $7, $8, $9, $10, $11, $12"

/* The history is stored as pairs of a number and a time. */
static void
unpack_history(Mark *mark, Datum history)
{
	Datum *numbers;
	int count;

	deconstruct_array(DatumGetArrayTypeP(history), INT8OID, sizeof(int64), FLOAT8PASSBYVAL,
					  TYPALIGN_DOUBLE, &numbers, NULL, &count);
	for (int i = 0; i + 1 < count && mark->nsteps < MARK_HISTORY_STEPS; i += 2)
		mark->steps[mark->nsteps++] =
			(MarkStep){DatumGetInt64(numbers[i]), DatumGetInt64(numbers[i + 1])};
}

static Value
pack_history(const Mark *mark)
{
	Datum numbers[2 * MARK_HISTORY_STEPS];
	int count = 0;

	for (int i = 0; i < mark->nsteps; i++)
	{
		numbers[count++] = Int64GetDatum(mark->steps[i].upto);
		numbers[count++] = Int64GetDatum(mark->steps[i].since);
	}
	return value_of(INT8ARRAYOID,
					PointerGetDatum(construct_array(numbers, count, INT8OID, sizeof(int64),
													FLOAT8PASSBYVAL, TYPALIGN_DOUBLE)));
}

/* A lane without a row has its mark at 0. */
Mark
marks_read(const Lane *lane)
{
	Mark mark = {0};
	SqlResult row =
		tables_run_on_row("mark_state", lane->id,
						  "SELECT " MARK_COLUMNS ", ctid FROM projection_daemon.mark_state"
						  " WHERE " ROW_HINT "store = $1 AND tenant = $2",
						  VALUES(value_text(lane->store->name), value_text(lane_key(lane))));

	if (!sql_next(&row))
		return mark;
	mark.stored = true;
	mark.value = sql_int8(&row);
	mark.sequence_value = sql_int8(&row);
	mark.sequence_file = sql_int8(&row);
	mark.table_file = sql_int8(&row);
	mark.witness_seq_id = sql_int8(&row);
	mark.witness_id = *DatumGetUUIDP(sql_value(&row).datum);
	unpack_history(&mark, sql_value(&row).datum);
	mark.blocked_since = sql_time(&row);
	mark.holder_ids = sql_text_list(&row);
	mark.node = sql_int4(&row);
	return mark;
}

void
marks_write(const Lane *lane, const Mark *mark)
{
	tables_run_on_row(
		"mark_state", lane->id,
		mark->stored ? "UPDATE projection_daemon.mark_state SET (" MARK_COLUMNS ") = (" MARK_VALUES
					   ")"
					   " WHERE " ROW_HINT "store = $1 AND tenant = $2 RETURNING ctid"
					 : "INSERT INTO projection_daemon.mark_state (store, tenant, " MARK_COLUMNS ")"
					   " VALUES ($1, $2, " MARK_VALUES ") RETURNING ctid",
		VALUES(value_text(lane->store->name), value_text(lane_key(lane)), value_int8(mark->value),
			   value_int8(mark->sequence_value), value_int8(mark->sequence_file),
			   value_int8(mark->table_file), value_int8(mark->witness_seq_id),
			   value_uuid(&mark->witness_id), pack_history(mark), value_time(mark->blocked_since),
			   value_text_list(mark->holder_ids), value_nonzero(mark->node)));
}

/* Whoever has a row locked is writing the node number too. */
void
marks_stamp(const Store *store, int node)
{
	tables_run(
		"UPDATE projection_daemon.mark_state SET running_on_node = $2"
		" WHERE store = $1 AND tenant = ANY (ARRAY(SELECT tenant FROM projection_daemon.mark_state"
		"  WHERE store = $1 AND running_on_node IS DISTINCT FROM $2 FOR NO KEY UPDATE SKIP LOCKED))",
		VALUES(value_text(store->name), value_nonzero(node)));
}

List *
marks_list_tenants(const Store *store)
{
	SqlResult row =
		tables_run("SELECT array_agg(tenant ORDER BY tenant) FROM projection_daemon.mark_state"
				   " WHERE store = $1",
				   VALUES(value_text(store->name)));

	return sql_next(&row) ? sql_text_list(&row) : NIL;
}

/* One tenant's mark or, given NULL, all. */
void
marks_delete(const Store *store, const char *tenant)
{
	tables_run(
		"DELETE FROM projection_daemon.mark_state WHERE store = $1 AND ($2 IS NULL OR tenant = $2)",
		VALUES(value_text(store->name), value_text(tenant)));
}
