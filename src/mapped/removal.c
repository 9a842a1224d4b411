/*
 * removal.c
 *		Deleting a mapped table's events: a stream's, or the old ones.
 *
 * The statements run as the table's owner, under the settings of its map.  A row that does not
 * pass the map's filter is no event, and stays.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "partitioning/partbounds.h"
#include "partitioning/partdesc.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/partcache.h"
#include "utils/rel.h"

#include "base/attempt.h"
#include "base/ownership.h"
#include "base/relations.h"
#include "mapped/lookup.h"
#include "mapped/removal.h"
#include "store/lane.h"
#include "store/map.h"
#include "store/ranges.h"

/* Writers queue behind a wait for the table's lock, so it is short.  It is below deadlock_timeout too. */
#define DROP_LOCK_TIMEOUT "300ms"

/* The statements of a trim.  In them the table is "t", $1 is the time, and $2 the needed numbers. */
typedef struct Trim
{
	const Store *store;
	const char *number;
	const char *is_old; /* and an event */
	const char *may_go;
	Value args[3];
	char *names; /* of the partitions to drop */
} Trim;

/* Runs a statement as the current role, which may meet only that role's tables. */
static SqlResult
run(const char *sql, const Value *args)
{
	return sql_run_once(SQL_AS_CALLER, psprintf(OWNERSHIP_PREFIX "%s", sql), args);
}

/* Deletes the events of a tenant's stream. */
void
removal_of_stream(const Store *store, Value stream, const char *tenant)
{
	List *numbers = lookup_stream_events(store, stream, tenant);
	Datum *array = palloc(list_length(numbers) * sizeof(Datum));
	RoleScope scope;

	foreach_ptr(SeqRange, number, numbers)
		array[foreach_current_index(number)] = Int64GetDatum(number->first);
	map_enter(store, &scope);
	(void) run(psprintf("DELETE FROM %s WHERE %s OPERATOR(pg_catalog.=) ANY ($1)",
						store->events.name, quote_identifier(store->columns.fields[EVENT_SEQ_ID])),
			   VALUES(value_int8_array(array, list_length(numbers))));
	role_leave(&scope);
}

/* The time that the map gives a row with this value in one column, if that is all that it reads; otherwise infinity. */
static TimestampTz
time_at(Expr *time, Relation table, AttrNumber column, Datum value)
{
	Bitmapset *read = NULL;
	TupleTableSlot *slot;
	ExprContext *context;
	bool isnull;
	Datum result;

	pull_varattnos((Node *) time, 1, &read);
	if (!bms_equal(read, bms_make_singleton(column - FirstLowInvalidHeapAttributeNumber)))
		return DT_NOEND;
	slot = MakeSingleTupleTableSlot(table->rd_att, &TTSOpsVirtual);
	(void) ExecStoreAllNullTuple(slot);
	slot->tts_values[column - 1] = value;
	slot->tts_isnull[column - 1] = false;
	context = CreateStandaloneExprContext();
	context->ecxt_scantuple = slot;
	result = ExecEvalExprSwitchContext(ExecInitExpr(time, NULL), context, &isnull);
	FreeExprContext(context, true);
	ExecDropSingleTupleTableSlot(slot);
	return isnull ? DT_NOEND : DatumGetTimestampTz(result);
}

/*
 * The OIDs of the partitions that no new row is expected in: ranges of times that end by "before" and
 * are past, or ranges of numbers that end below the first needed one.
 */
static List *
list_closed_partitions(const Store *store, Relation table, TimestampTz before, int64 first_needed)
{
	const CompiledMap *map = map_compile(store, table);
	PartitionKey key =
		table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE ? RelationGetPartitionKey(table) : NULL;
	PartitionDesc partitions;
	PartitionBoundInfo bounds;
	AttrNumber column;
	List *closed = NIL;

	if (key == NULL || key->strategy != PARTITION_STRATEGY_RANGE || key->partnatts != 1 ||
		(column = key->partattrs[0]) == InvalidAttrNumber)
		return NIL;
	partitions = RelationGetPartitionDesc(table, true);
	bounds = partitions->boundinfo;

	/* Each bound is the upper one of the partition at its index, if there is one. */
	for (int i = 0; bounds != NULL && i < bounds->ndatums; i++)
	{
		Datum upper = bounds->datums[i][0];
		bool is_closed;

		if (bounds->indexes[i] < 0 || bounds->kind[i][0] != PARTITION_RANGE_DATUM_VALUE)
			continue;
		if (column == map->columns[EVENT_SEQ_ID] && !store->replica)
			is_closed =
				(key->parttyplen[0] == sizeof(int64) ? DatumGetInt64(upper)
													 : DatumGetInt32(upper)) <= first_needed;
		else
			is_closed = time_at(map->fields[EVENT_TIMESTAMP], table, column, upper) <=
						Min(before, GetCurrentTimestamp());
		if (is_closed)
			closed = lappend_oid(closed, partitions->oids[bounds->indexes[i]]);
	}
	return closed;
}

/* Runs in a subtransaction, since it may not get its locks, and something may depend on a partition. */
static void
drop_partitions(void *arg)
{
	const Trim *trim = arg;
	int level = NewGUCNestLevel();

	(void) set_config_option("lock_timeout", DROP_LOCK_TIMEOUT, PGC_USERSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	(void) run(psprintf("DROP TABLE %s", trim->names), NULL);
	AtEOXact_GUC(false, level);
}

/* Deletes the rows that may go, except those of some tables.  $3 is those, and the bound lets an index serve. */
static int64
delete_rows(const Trim *trim, List *spared, int64 below)
{
	return (int64) run(
			   psprintf("DELETE FROM %s t WHERE %s AND t.tableoid::bigint <> ALL ($3) AND %s < $4",
						trim->store->events.name, trim->may_go, trim->number),
			   VALUES(trim->args[0], trim->args[1], value_oid_list(spared), value_int8(below)))
		.count;
}

/*
 * Removes the events that are older than a time, if the map has one, and not needed.  Partitions
 * are dropped last, since the lock that this takes on the table lasts until the commit.
 */
Trimmed
removal_of_old(const Lane *lane, TimestampTz before, List *needed)
{
	const Store *store = lane->store;
	Relation table = table_open(store->events.relid, AccessShareLock);
	Expr *const *fields = map_compile(store, table)->fields;
	Trim trim = {
		.store = store,
		.args = {value_of(TIMESTAMPTZOID, TimestampTzGetDatum(before)), ranges_to_value(needed)}};
	int64 first_needed = ((SeqRange *) linitial(needed))->first;
	int64 all_needed = ((SeqRange *) llast(needed))->first;
	Trimmed result = {0};
	List *dropped = NIL;
	int64 in_partitions = 0;
	List *closed;
	RoleScope scope;
	SqlResult row;
	ListCell *cell;

	map_enter(store, &scope);
	trim.number = psprintf("t.%s", quote_identifier(store->columns.fields[EVENT_SEQ_ID]));
	trim.is_old =
		psprintf("(%s) AND (%s) < $1", lookup_expression_sql(fields[MAP_FILTER], table, "true"),
				 lookup_expression_sql(fields[EVENT_TIMESTAMP], table, "'-infinity'::timestamptz"));
	trim.may_go = psprintf("%s AND NOT %s::bigint <@ $2", trim.is_old, trim.number);
	closed = list_closed_partitions(store, table, before, first_needed);
	table_close(table, NoLock);

	row = run(
		psprintf(
			"SELECT min(%2$s)::bigint FROM %1$s t WHERE %3$s AND %2$s::bigint <@ $2 AND %2$s >= $3",
			store->events.name, trim.number, trim.is_old),
		VALUES(trim.args[0], trim.args[1], value_int8(first_needed)));
	result.held_at = sql_next(&row) ? sql_int8(&row) : 0;

	foreach(cell, closed)
	{
		StoreTable partition = store_describe_table(lfirst_oid(cell));

		if (partition.owner != GetUserId())
			continue;

		row = run(psprintf("SELECT count(*), bool_or((%s) IS NOT TRUE) FROM %s t", trim.may_go,
						   partition.name),
				  trim.args);
		if (sql_next(&row))
		{
			int64 count = sql_int8(&row);

			if (sql_bool(&row))
				continue;
			in_partitions += count;
			trim.names = trim.names != NULL ? psprintf("%s, %s", trim.names, partition.name)
											: pstrdup(partition.name);
			dropped = list_concat(dropped, relations_list_leaves(partition.relid));
		}
	}

	result.deleted = delete_rows(&trim, dropped, all_needed);
	if (trim.names != NULL)
		result.deleted += attempt_run(drop_partitions, &trim) == NULL
							  ? in_partitions
							  : delete_rows(&trim, NIL, all_needed);
	role_leave(&scope);
	return result;
}
