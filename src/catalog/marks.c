/*
 * marks.c
 *		The table of marks.
 *
 * These rows are what batches trust.  What a ledger shows of a mark is output
 * only: imports and other daemons move that past holes.
 */
#include "postgres.h"

#include "utils/array.h"

#include "base/locks.h"
#include "catalog/marks.h"
#include "catalog/tables.h"

/* Reads a mark's history from its array, which has pairs of a number and a time. */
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
	return value_int8_array(numbers, count);
}

/* Reads a lane's stored mark.  A lane without a row has its mark at 0. */
Mark
marks_read(const Lane *lane)
{
	Mark mark = {0};
	SqlResult row = tables_find(TABLE_MARK_STATE,
								VALUES(value_text(lane->store->name), value_text(lane_key(lane))));

	if (!sql_next(&row))
		return mark;
	mark.stored = true;
	mark.place = *tables_place(&row);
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

/*
 * Stores a lane's mark.  The caller holds the mark's lock, and has read the mark since
 * taking it.
 */
void
marks_write(const Lane *lane, const Mark *mark)
{
	const Value *row =
		VALUES(value_text(lane->store->name), value_text(lane_key(lane)), value_int8(mark->value),
			   value_int8(mark->sequence_value), value_int8(mark->sequence_file),
			   value_int8(mark->table_file), value_int8(mark->witness_seq_id),
			   value_uuid(&mark->witness_id), pack_history(mark), value_time(mark->blocked_since),
			   value_text_list(mark->holder_ids), value_nonzero(mark->node));
	ItemPointerData place = mark->place;

	Assert(locks_hold(LOCK_MARK, lane->id, ExclusiveLock));
	if (mark->stored)
		(void) tables_update(TABLE_MARK_STATE, &place, NULL, row, true);
	else
		tables_insert(TABLE_MARK_STATE, row);
}

/* Returns the tenants that have a mark, sorted. */
List *
marks_list_tenants(const Store *store)
{
	SqlResult rows = tables_select(TABLE_MARK_STATE, VALUES(value_text(store->name)));
	List *tenants = NIL;

	while (sql_next(&rows))
		tenants = lappend(tenants, sql_text(&rows));
	return tenants;
}

/*
 * Writes the node number on a store's marks, and returns their tenants.  A row that is
 * being changed is passed over, since its writer sets the number too.
 */
List *
marks_stamp(const Store *store, int node)
{
	SqlResult rows = tables_select(TABLE_MARK_STATE, VALUES(value_text(store->name)));
	List *tenants = NIL;

	while (sql_next(&rows))
	{
		tenants = lappend(tenants, sql_text(&rows));
		if (sql_int4(sql_skip_to(&rows, "running_on_node")) != node)
			(void) tables_update(TABLE_MARK_STATE, tables_place(&rows), "running_on_node",
								 VALUES(value_nonzero(node)), false);
	}
	return tenants;
}

/* Deletes one tenant's mark or, given NULL, all. */
void
marks_delete(const Store *store, const char *tenant)
{
	(void) tables_delete(
		TABLE_MARK_STATE,
		VALUES(value_text(store->name), tenant != NULL ? value_text(tenant) : NO_MORE_VALUES));
}
