/*
 * tables.c
 *		The one way to reach the extension's own tables.
 *
 * They are read and written as the server does its catalogs: by key, and past the
 * executor.  That is cheap enough for the rows that each live event touches, and it
 * runs no trigger or other code that a user could have put there.  Nobody is granted
 * any right on them, since whoever can write a projection's owner can run code as anyone.
 *
 * Each read sees what has been committed so far, whatever the caller's isolation
 * level, or else the snapshot of sql_as_of().  The caller has called cache_get().
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "common/hashfn.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/fmgroids.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/typcache.h"

#include "base/hints.h"
#include "base/relations.h"
#include "base/settings.h"
#include "catalog/tables.h"

static const char *const table_names[] = {
	[TABLE_ARMED_STORE] = "armed_store",
	[TABLE_HISTORY_INCIDENT] = "history_incident",
	[TABLE_INSTALLATION] = "installation",
	[TABLE_LEDGER_LETTER] = "ledger_letter",
	[TABLE_LEDGER_POSITION] = "ledger_position",
	[TABLE_MARK_STATE] = "mark_state",
	[TABLE_PROJECTION_DEFINITION] = "projection_definition",
	[TABLE_REBUILD_STATE] = "rebuild_state",
	[TABLE_REPLICA_KEPT] = "replica_kept",
	[TABLE_REPLICA_KNOWN] = "replica_known",
	[TABLE_REPLICA_MISSED] = "replica_missed",
	[TABLE_SCRATCH_CHANGE] = "scratch_change",
	[TABLE_SCRATCH_FAILURE] = "scratch_failure",
	[TABLE_SCRATCH_ROW] = "scratch_row",
	[TABLE_SCRATCH_STATE] = "scratch_state",
	[TABLE_SCRATCH_UNIQUE] = "scratch_unique",
	[TABLE_SHARD_HOLE] = "shard_hole",
	[TABLE_SHARD_PARKED] = "shard_parked",
	[TABLE_SHARD_RECEIPT] = "shard_receipt",
	[TABLE_SHARD_SKIP] = "shard_skip",
	[TABLE_SHARD_STATE] = "shard_state",
	[TABLE_SHARD_UNSEEN] = "shard_unseen",
	[TABLE_STORE_DEFINITION] = "store_definition",
	[TABLE_STORE_SOURCE] = "store_source",
	[TABLE_TABLE_NOTE] = "table_note",
	[TABLE_UPCASTER_DEFINITION] = "upcaster_definition",
};

static Oid namespace = InvalidOid;
static Oid owner = InvalidOid;

/* Finds and locks the table of definitions, which the others lie beside.  False if it is gone. */
bool
tables_locate(void)
{
	Oid schema = get_namespace_oid(EXTENSION_NAME, true);
	Oid relid = get_relname_relid(table_names[TABLE_PROJECTION_DEFINITION], schema);
	Relation table = OidIsValid(relid) ? try_table_open(relid, AccessShareLock) : NULL;

	if (table == NULL)
		return false;
	namespace = schema;
	owner = table->rd_rel->relowner;
	table_close(table, NoLock);
	return true;
}

Oid
tables_owner(void)
{
	return owner;
}

/* Invalid if the table has been dropped. */
Oid
tables_relid(PrivateTable table)
{
	Assert(OidIsValid(namespace));
	return get_relname_relid(table_names[table], namespace);
}

/* Tells every process at commit, and this one at once, that its copy of the table is outdated. */
void
tables_announce_change(PrivateTable table)
{
	CacheInvalidateRelcacheByRelid(tables_relid(table));
	CommandCounterIncrement();
}

/*
 * Opens one of our tables, checking that it has not been replaced.  The lock lasts until
 * the transaction ends.
 */
static Relation
open_table(PrivateTable table, LOCKMODE mode)
{
	Oid relid = tables_relid(table);
	Relation relation = OidIsValid(relid) ? try_table_open(relid, mode) : NULL;

	if (relation == NULL || relation->rd_rel->relkind != RELKIND_RELATION ||
		relation->rd_rel->relowner != owner)
		ereport(
			ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
			errmsg("table %s.%s has been dropped or replaced", EXTENSION_NAME, table_names[table]));
	if (mode != AccessShareLock)
		PreventCommandIfReadOnly(EXTENSION_NAME);
	return relation;
}

/* Raises an error unless the value fits the column, since a wrong one would crash the server. */
static void
check_value(Relation table, int column, const Value *value)
{
	if (column >= table->rd_att->natts ||
		(!value->isnull && TupleDescAttr(table->rd_att, column)->atttypid != value->type))
		ereport(
			ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
			errmsg("table %s.%s has been altered", EXTENSION_NAME, RelationGetRelationName(table)));
}

/* Like tables_select(), a row at a time.  An "after" above 0 is a lower bound on the key's next column. */
TableScan *
tables_scan(PrivateTable table, const Value *key, int64 after)
{
	TableScan *scan = palloc0(sizeof(TableScan));
	Relation heap = scan->table = open_table(table, AccessShareLock);
	List *indexes = RelationGetIndexList(heap);
	Oid index_oid =
		OidIsValid(heap->rd_pkindex) || indexes == NIL ? heap->rd_pkindex : linitial_oid(indexes);
	ScanKeyData keys[INDEX_MAX_KEYS];
	int nkeys = 0;

	scan->row = (SqlResult){.count = 1, .desc = heap->rd_att, .tuples = &scan->tuple};
	if (OidIsValid(index_oid))
	{
		Relation index = index_open(index_oid, AccessShareLock);
		const int16 *columns = index->rd_index->indkey.values;

		for (; key != NULL && OidIsValid(key[nkeys].type); nkeys++)
		{
			Assert(nkeys < index->rd_index->indnkeyatts && !key[nkeys].isnull);
			check_value(heap, columns[nkeys] - 1, &key[nkeys]);
			ScanKeyInit(
				&keys[nkeys], columns[nkeys], BTEqualStrategyNumber,
				lookup_type_cache(key[nkeys].type, TYPECACHE_EQ_OPR_FINFO)->eq_opr_finfo.fn_oid,
				key[nkeys].datum);
			scan->row.first_column += columns[nkeys] == nkeys + 1;
		}
		if (after > 0)
		{
			ScanKeyInit(&keys[nkeys], columns[nkeys], BTGreaterStrategyNumber, F_INT8GT,
						Int64GetDatum(after));
			nkeys++;
		}
		index_close(index, NoLock);
	}
	list_free(indexes);

	CommandCounterIncrement();
	scan->snapshot = RegisterSnapshot(sql_snapshot());
	scan->scan =
		systable_beginscan(heap, index_oid, OidIsValid(index_oid), scan->snapshot, nkeys, keys);
	return scan;
}

bool
tables_next(TableScan *scan)
{
	scan->tuple = systable_getnext(scan->scan);
	scan->row.next_row = 0;
	return scan->tuple != NULL && sql_next(&scan->row);
}

void
tables_end(TableScan *scan)
{
	systable_endscan(scan->scan);
	UnregisterSnapshot(scan->snapshot);
	table_close(scan->table, NoLock);
	pfree(scan);
}

/* Copies up to so many of a scan's rows into the current memory context, and ends it. */
static SqlResult
copy_rows(TableScan *scan, uint64 most)
{
	SqlResult rows = {.first_column = scan->row.first_column};
	uint64 room = 0;

	while (rows.count < most && tables_next(scan))
	{
		if (rows.count == 0)
		{
			rows.desc = CreateTupleDescCopyConstr(scan->row.desc);
			rows.tuples = palloc((room = 4) * sizeof(HeapTuple));
		}
		else if (rows.count == room)
			rows.tuples = repalloc(rows.tuples, (room *= 2) * sizeof(HeapTuple));
		rows.tuples[rows.count++] = heap_copytuple(scan->tuple);
	}
	tables_end(scan);
	return rows;
}

/* Reads rows into the current memory context. */
SqlResult
tables_select(PrivateTable table, const Value *key)
{
	return copy_rows(tables_scan(table, key, 0), PG_UINT64_MAX);
}

bool
tables_has(PrivateTable table, const Value *key)
{
	TableScan *scan = tables_scan(table, key, 0);
	bool found = tables_next(scan);

	tables_end(scan);
	return found;
}

/* The row that a place holds now, if it begins with the key; otherwise no row. */
static SqlResult
fetch_row(Relation table, ItemPointer place, const Value *key)
{
	TupleTableSlot *slot = table_slot_create(table, NULL);
	Snapshot snapshot = RegisterSnapshot(sql_snapshot());
	bool found = table_tuple_fetch_row_version(table, place, snapshot, slot);
	SqlResult row = {0};

	for (int i = 0; found && OidIsValid(key[i].type); i = ++row.first_column)
	{
		Form_pg_attribute column = TupleDescAttr(table->rd_att, i);
		bool isnull;
		Datum value = slot_getattr(slot, i + 1, &isnull);

		check_value(table, i, &key[i]);
		found = !isnull && datum_image_eq(value, key[i].datum, column->attbyval, column->attlen);
	}
	if (found)
	{
		row.count = 1;
		row.desc = CreateTupleDescCopyConstr(table->rd_att);
		row.tuples = palloc(sizeof(HeapTuple));
		row.tuples[0] = ExecCopySlotHeapTuple(slot);
	}
	UnregisterSnapshot(snapshot);
	ExecDropSingleTupleTableSlot(slot);
	return row;
}

/*
 * Like tables_select(), for a row that is updated for every event: it is looked for
 * where this process saw it last.  The key is whole, and made of text.
 */
SqlResult
tables_find(PrivateTable table, const Value *key)
{
	Relation relation = open_table(table, AccessShareLock);
	uint64 id = 0;
	ItemPointerData place;
	SqlResult row = {0};

	for (const Value *part = key; OidIsValid(part->type); part++)
		id = hash_bytes_extended((unsigned char *) VARDATA_ANY(DatumGetPointer(part->datum)),
								 (int) VARSIZE_ANY_EXHDR(DatumGetPointer(part->datum)), id + 1);
	CommandCounterIncrement();
	if (hints_recall(RelationGetRelid(relation), id, &place))
		row = fetch_row(relation, &place, key);
	if (row.count == 0)
		row = copy_rows(tables_scan(table, key, 0), 1);
	hints_remember(RelationGetRelid(relation), id, row.count > 0 ? &row.tuples[0]->t_self : NULL);
	table_close(relation, NoLock);
	return row;
}

/* Sets a slot's columns from the given one on, and makes it a row. */
static void
fill_slot(Relation table, TupleTableSlot *slot, int column, const Value *values)
{
	for (; OidIsValid(values->type); values++, column++)
	{
		if (values->type == VOIDOID)
			continue;
		check_value(table, column, values);
		slot->tts_values[column] = values->datum;
		slot->tts_isnull[column] = values->isnull;
	}
	ExecStoreVirtualTuple(slot);
}

void
tables_insert(PrivateTable table, const Value *row)
{
	Relation relation = open_table(table, RowExclusiveLock);
	TupleTableSlot *slot = MakeSingleTupleTableSlot(relation->rd_att, &TTSOpsVirtual);

	memset(slot->tts_isnull, true, relation->rd_att->natts * sizeof(bool));
	fill_slot(relation, slot, 0, row);
	simple_table_tuple_insert(relation, slot);
	relations_index_row(relation, slot, false);
	ExecDropSingleTupleTableSlot(slot);
	table_close(relation, NoLock);
}

/* Locks the newest version of a row, and puts it into the slot.  False if that cannot be done. */
static bool
lock_newest(Relation table, ItemPointer place, TupleTableSlot *slot, bool wait)
{
	ItemPointerData start = *place;
	TM_FailureData failure;

	return table_tuple_lock(table, &start, SnapshotAny, slot, GetCurrentCommandId(true),
							LockTupleNoKeyExclusive, wait ? LockWaitBlock : LockWaitSkip,
							TUPLE_LOCK_FLAG_FIND_LAST_VERSION, &failure) == TM_Ok;
}

/* Locks the current row until the transaction ends, and makes it its newest version.  False if it is gone. */
bool
tables_lock(PrivateTable table, SqlResult *row)
{
	Relation relation = open_table(table, RowShareLock);
	TupleTableSlot *slot = table_slot_create(relation, NULL);
	bool found = lock_newest(relation, tables_place(row), slot, true);

	if (found)
		row->tuples[row->next_row - 1] = ExecCopySlotHeapTuple(slot);
	row->next_column = row->first_column;
	ExecDropSingleTupleTableSlot(slot);
	table_close(relation, NoLock);
	return found;
}

/* Writes a version of the row in "old" with some columns changed, unless someone else has got there first. */
static bool
try_update(Relation table, TupleTableSlot *old, int column, const Value *values)
{
	TupleTableSlot *slot = relations_copy_row(old);

	fill_slot(table, slot, column, values);
	return relations_replace_row(table, old, slot);
}

/*
 * Sets a row's columns from the named one on.  The others keep what they have, even
 * if another transaction has changed them since the row was read.
 */
bool
tables_update(PrivateTable table, ItemPointer place, const char *first_column, const Value *values,
			  bool wait)
{
	Relation relation = open_table(table, RowExclusiveLock);
	TupleTableSlot *old = table_slot_create(relation, NULL);
	int column = first_column != NULL ? SPI_fnumber(relation->rd_att, first_column) - 1 : 0;
	bool done;

	if (column < 0)
		elog(ERROR, "table %s has no column %s", table_names[table], first_column);

	/* Locking first would write to the WAL twice, and the row is rarely contended. */
	done = (wait && table_tuple_fetch_row_version(relation, place, SnapshotAny, old) &&
			try_update(relation, old, column, values)) ||
		   (lock_newest(relation, place, old, wait) && try_update(relation, old, column, values));
	ExecDropSingleTupleTableSlot(old);
	table_close(relation, NoLock);
	return done;
}

/*
 * Inserts a row, or replaces the one with the same key, which is its first nkeys values.
 * The caller keeps out other writers of that key.
 */
void
tables_put(PrivateTable table, int nkeys, const Value *row)
{
	Value key[INDEX_MAX_KEYS + 1] = {0};
	TableScan *scan = tables_scan(table, memcpy(key, row, nkeys * sizeof(Value)), 0);
	bool replaced =
		tables_next(scan) && tables_update(table, tables_place(&scan->row), NULL, row, true);

	tables_end(scan);
	if (!replaced)
		tables_insert(table, row);
}

bool
tables_remove(PrivateTable table, ItemPointer place, bool wait)
{
	Relation relation = open_table(table, RowExclusiveLock);
	ItemPointerData target = *place;
	TM_FailureData failure;
	TM_Result result;

	while ((result = table_tuple_delete(relation, &target, GetCurrentCommandId(true),
										InvalidSnapshot, InvalidSnapshot, wait, &failure, false)) ==
		   TM_Updated)
	{
		CHECK_FOR_INTERRUPTS();
		target = failure.ctid;
	}
	table_close(relation, NoLock);
	return result == TM_Ok;
}

/* Deletes the rows that begin with the key, and returns their number. */
int64
tables_delete(PrivateTable table, const Value *key)
{
	TableScan *scan = tables_scan(table, key, 0);
	int64 count = 0;

	while (tables_next(scan))
		count += tables_remove(table, tables_place(&scan->row), true);
	tables_end(scan);
	return count;
}
