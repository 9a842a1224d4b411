/*
 * tables.h
 *		The one way to reach the extension's own tables.
 */
#ifndef PD_TABLES_H
#define PD_TABLES_H

#include "access/htup_details.h"
#include "utils/relcache.h"

#include "base/sql.h"

typedef enum PrivateTable
{
	TABLE_ARMED_STORE,
	TABLE_HISTORY_INCIDENT,
	TABLE_INSTALLATION,
	TABLE_LEDGER_LETTER,
	TABLE_LEDGER_POSITION,
	TABLE_MARK_STATE,
	TABLE_PROJECTION_DEFINITION,
	TABLE_REBUILD_STATE,
	TABLE_REPLICA_KEPT,
	TABLE_REPLICA_KNOWN,
	TABLE_REPLICA_MISSED,
	TABLE_SCRATCH_CHANGE,
	TABLE_SCRATCH_FAILURE,
	TABLE_SCRATCH_ROW,
	TABLE_SCRATCH_STATE,
	TABLE_SCRATCH_UNIQUE,
	TABLE_SHARD_HOLE,
	TABLE_SHARD_PARKED,
	TABLE_SHARD_RECEIPT,
	TABLE_SHARD_SKIP,
	TABLE_SHARD_STATE,
	TABLE_SHARD_UNSEEN,
	TABLE_STORE_DEFINITION,
	TABLE_STORE_SOURCE,
	TABLE_TABLE_NOTE,
	TABLE_UPCASTER_DEFINITION
} PrivateTable;

/* As a value of tables_update(): the column stays as it is. */
#define UNCHANGED value_null(VOIDOID)

/* Goes over rows without copying them. */
typedef struct TableScan
{
	SqlResult row; /* the current one, until the next call */

	/* Private. */
	Relation table;
	Snapshot snapshot;
	struct SysScanDescData *scan;
	HeapTuple tuple;
} TableScan;

extern bool tables_locate(void);
extern Oid tables_owner(void);
extern Oid tables_relid(PrivateTable table);
extern void tables_announce_change(PrivateTable table);

/*
 * "key" has values for the first columns of the table's key, or is NULL for all rows.  Rows
 * come in the order of the key, and sql.h's getters begin at the column after those values.
 */
extern SqlResult tables_select(PrivateTable table, const Value *key);
extern SqlResult tables_find(PrivateTable table, const Value *key);
extern bool tables_has(PrivateTable table, const Value *key);
extern TableScan *tables_scan(PrivateTable table, const Value *key, int64 after);
extern bool tables_next(TableScan *scan);
extern void tables_end(TableScan *scan);

/* A row is given as values for the table's first columns.  The others are NULL. */
extern void tables_insert(PrivateTable table, const Value *row);
extern void tables_put(PrivateTable table, int nkeys, const Value *row);
extern int64 tables_delete(PrivateTable table, const Value *key);

/* For a row that has been read.  False if it is gone or, without "wait", is being changed. */
extern bool tables_update(PrivateTable table, ItemPointer place, const char *first_column,
						  const Value *values, bool wait);
extern bool tables_remove(PrivateTable table, ItemPointer place, bool wait);
extern bool tables_lock(PrivateTable table, SqlResult *row);

/* Where the current row is. */
static inline ItemPointer
tables_place(const SqlResult *row)
{
	return &row->tuples[row->next_row - 1]->t_self;
}

#endif
