/*
 * direct.c
 *		Reading and moving a progression row without SQL.
 *
 * Each live event reads and moves a position, and starting the executor costs several
 * times as much as either.  This is only a shortcut.  It applies where the row is still at
 * its hint, and the table has nothing that a statement would run, check or cast.  In any
 * other case these functions do nothing and return false, and the caller uses SQL.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "utils/acl.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/hints.h"
#include "base/names.h"
#include "base/relations.h"
#include "marten/direct.h"
#include "marten/marten.h"
#include "store/scan.h"

/* The columns that are written: those of every store, of the telemetry, and of a failure. */
enum
{
	NAME,
	POSITION,
	UPDATED,
	STATUS,
	NODE,
	HEARTBEAT,
	PAUSE_REASON,
	FIRST_OF_FAILURE
};

static const struct
{
	const char *name;
	Oid type;
} columns[] = {{"name", VARCHAROID},
			   {"last_seq_id", INT8OID},
			   {"last_updated", TIMESTAMPTZOID},
			   {"agent_status", VARCHAROID},
			   {"running_on_node", INT4OID},
			   {"heartbeat", TIMESTAMPTZOID},
			   {"pause_reason", TEXTOID},
			   {"failure_category", VARCHAROID},
			   {"failure_event_sequence", INT8OID},
			   {"failure_event_type", VARCHAROID},
			   {"failure_event_tenant_id", VARCHAROID}};

/* The length that Marten gives agent_status, which any of our words fits. */
#define STATUS_LENGTH 20

typedef struct OpenRow
{
	Relation table;
	TupleTableSlot *slot;
	int places[lengthof(columns)]; /* in the slot, or -1 if the column is not to be used */
} OpenRow;

/* Would a statement by the table's owner do nothing but read or write the row, and its key? */
static bool
is_plain(Relation table, const StoreTable *known)
{
	Oid owner = known->owner;
	const TupleConstr *constraints = table->rd_att->constr;
	List *indexes = RelationGetIndexList(table);
	AclMode rights = ACL_SELECT | ACL_UPDATE;

	/* A migration may have put another table in its place while we waited for the lock. */
	return strcmp(names_of_relation(known->relid), known->name) == 0 && table->trigdesc == NULL &&
		   table->rd_rules == NULL && !table->rd_rel->relrowsecurity &&
		   !table->rd_rel->relhassubclass && !table->rd_rel->relispartition &&
		   table->rd_rel->relowner == owner && list_length(indexes) == 1 &&
		   linitial_oid(indexes) == table->rd_pkindex && constraints != NULL &&
		   constraints->num_check == 0 && !constraints->has_generated_stored &&
		   pg_class_aclmask(RelationGetRelid(table), owner, rights, ACLMASK_ALL) == rights;
}

/* Finds the columns.  False unless each is as Marten makes it. */
static bool
find_columns(const Store *store, OpenRow *open)
{
	for (int i = 0; i < (int) lengthof(columns); i++)
	{
		bool used = i >= FIRST_OF_FAILURE ? marten_of(store)->has_failure_columns
										  : i < STATUS || store->has_telemetry;
		Form_pg_attribute column;

		open->places[i] = used ? SPI_fnumber(open->table->rd_att, columns[i].name) - 1 : -1;
		if (!used)
			continue;
		if (open->places[i] < 0)
			return false;
		column = TupleDescAttr(open->table->rd_att, open->places[i]);
		if (column->atttypid != columns[i].type || column->attgenerated || column->attidentity ||
			(i >= STATUS && column->attnotnull) ||
			(i != NAME && i < PAUSE_REASON &&
			 column->atttypmod != (i == STATUS ? STATUS_LENGTH + VARHDRSZ : -1)))
			return false;
	}
	return true;
}

/* A column of the row, or 0 for NULL. */
static Datum
get(const OpenRow *open, int column)
{
	int place = open->places[column];

	return place < 0 || open->slot->tts_isnull[place] ? (Datum) 0 : open->slot->tts_values[place];
}

/* Fetches the named row from its hint.  The caller closes it even if this returns false. */
static bool
open_row(const Store *store, const char *name, LOCKMODE mode, OpenRow *open)
{
	const StoreTable *table = &marten_of(store)->progression;
	ItemPointerData place;
	Snapshot snapshot;
	bool found;

	*open = (OpenRow){.table = try_table_open(table->relid, mode)};
	CommandCounterIncrement();
	if (open->table == NULL || !is_plain(open->table, table) || !find_columns(store, open) ||
		!hints_recall(table->relid, names_hash(name, 0), &place))
		return false;

	open->slot = table_slot_create(open->table, NULL);
	snapshot = RegisterSnapshot(sql_snapshot());
	found = table_tuple_fetch_row_version(open->table, &place, snapshot, open->slot);
	UnregisterSnapshot(snapshot);
	if (!found)
		return false;
	slot_getallattrs(open->slot);
	return get(open, NAME) != (Datum) 0 && scan_text_equals(get(open, NAME), name);
}

/* Remembers the row's place, if it has been found, and lets go of all but the table's lock. */
static void
close_row(OpenRow *open, const char *name, bool found)
{
	if (found)
		hints_remember(RelationGetRelid(open->table), names_hash(name, 0), &open->slot->tts_tid);
	if (open->slot != NULL)
		ExecDropSingleTupleTableSlot(open->slot);
	if (open->table != NULL)
		table_close(open->table, NoLock);
}

/* Reads a row.  A position that is NULL or negative is given as 0. */
bool
direct_read(const Store *store, const char *name, ProgressionRow *row)
{
	OpenRow open;
	bool found = open_row(store, name, AccessShareLock, &open);

	if (found)
		*row = (ProgressionRow){.position = Max(DatumGetInt64(get(&open, POSITION)), 0),
								.updated = DatumGetTimestampTz(get(&open, UPDATED)),
								.status = get(&open, STATUS) != (Datum) 0
											  ? TextDatumGetCString(get(&open, STATUS))
											  : NULL,
								.node = DatumGetInt32(get(&open, NODE)),
								.heartbeat = DatumGetTimestampTz(get(&open, HEARTBEAT))};
	close_row(&open, name, found);
	return found;
}

/* Writes a row that is at the expected position, and clears its failure.  Without "wait", a locked row is left alone. */
bool
direct_swap(const Store *store, const char *name, int64 expected, const ProgressionRow *row,
			bool wait)
{
	Value values[] = {[POSITION] = value_int8(row->position),
					  [UPDATED] = value_time(row->updated),
					  [STATUS] = value_text(row->status),
					  [NODE] = value_nonzero(row->node),
					  [HEARTBEAT] = value_time(row->heartbeat)};
	TM_FailureData failure;
	OpenRow open;
	bool done = open_row(store, name, RowExclusiveLock, &open) && !XactReadOnly &&
				Max(DatumGetInt64(get(&open, POSITION)), 0) == expected;

	if (done && !wait)
	{
		ItemPointerData place = open.slot->tts_tid;

		done =
			table_tuple_lock(open.table, &place, SnapshotAny, open.slot, GetCurrentCommandId(true),
							 LockTupleNoKeyExclusive, LockWaitSkip, 0, &failure) == TM_Ok;
	}
	if (done)
	{
		TupleTableSlot *changed = relations_copy_row(open.slot);

		for (int i = POSITION; i < (int) lengthof(columns); i++)
		{
			if (open.places[i] < 0)
				continue;
			changed->tts_isnull[open.places[i]] = i > HEARTBEAT || values[i].isnull;
			changed->tts_values[open.places[i]] = i > HEARTBEAT ? (Datum) 0 : values[i].datum;
		}
		CheckCmdReplicaIdentity(open.table, CMD_UPDATE);
		done = relations_replace_row(open.table, open.slot, ExecStoreVirtualTuple(changed));
	}
	close_row(&open, name, done);
	return done;
}
