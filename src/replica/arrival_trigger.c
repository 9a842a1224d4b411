/*
 * arrival_trigger.c
 *		Gives a replicated row its number.
 *
 * A row that the publisher moves to another partition arrives as a delete and an
 * insert in one transaction; if it is archived, perhaps as the insert first.  It
 * keeps its number, and so is neither delivered again nor out of its order.
 *
 * This is a trigger rather than a default also because the leaf is locked by now,
 * so that arrival_number() can keep others from drawing.  It reads none of the
 * extension's tables, and replication goes on whatever state those are in.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/partition.h"
#include "commands/sequence.h"
#include "miscadmin.h"
#include "replication/worker_internal.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/changes.h"
#include "base/relations.h"
#include "replica/arrival.h"
#include "replica/arrival_trigger.h"
#include "store/scan.h"

/* The trigger's arguments are names of columns.  The last two may be empty. */
enum
{
	ARGUMENT_NUMBER,
	ARGUMENT_TENANT,
	ARGUMENT_ARCHIVED,
	ARGUMENTS
};

/* A leaf that this transaction has written. */
typedef struct Written
{
	Oid leaf;
	Oid root;
	Oid sequence;
	uint64 changes; /* those two hold while changes_count() is this */
	bool has_deleted;
} Written;

/* The row that is being inserted, as the publisher knows it. */
typedef struct Identity
{
	char **columns;
	int64 number;
	Value tenant;
	bool archived; /* so the original may not have been deleted yet */
} Identity;

/* In TopTransactionContext. */
static List *written = NIL;

static void
forget_written(void *arg)
{
	written = NIL;
}

/* The leaf's entry, which is new if it has no root. */
static Written *
find_written(Oid leaf)
{
	MemoryContext caller;

	foreach_ptr(Written, entry, written)
		if (entry->leaf == leaf)
			return entry;

	caller = MemoryContextSwitchTo(TopTransactionContext);
	if (written == NIL)
	{
		MemoryContextCallback *callback = palloc0(sizeof(MemoryContextCallback));

		callback->func = forget_written;
		MemoryContextRegisterResetCallback(TopTransactionContext, callback);
	}
	written = lcons(palloc0(sizeof(Written)), written);
	MemoryContextSwitchTo(caller);
	((Written *) linitial(written))->leaf = leaf;
	return linitial(written);
}

/* The store's table is the nearest whose column owns a sequence. */
static void
find_root(Written *entry)
{
	uint64 changes = changes_count();

	for (entry->root = entry->leaf;; entry->root = get_partition_parent(entry->root, true))
	{
		entry->sequence = sequence_owned_by(entry->root, get_attnum(entry->root, ARRIVAL_COLUMN));
		if (OidIsValid(entry->sequence))
			break;
		if (!get_rel_relispartition(entry->root))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("table \"%s\" has no column " ARRIVAL_COLUMN " with a sequence",
						   get_rel_name(entry->root)),
					errhint("Attach its store again, or drop trigger " ARRIVAL_TRIGGER "."));
	}
	entry->changes = changes;
}

/* NULL too if the table has no such column of this type. */
static Value
read_column(Relation table, TupleTableSlot *slot, const char *name, Oid type)
{
	AttrNumber column = get_attnum(RelationGetRelid(table), name);
	Value value = value_null(type);

	if (column > 0 && event_column_fits(TupleDescAttr(table->rd_att, column - 1)->atttypid, type))
		value.datum = slot_getattr(slot, column, &value.isnull);
	return value;
}

/* Has this transaction deleted this version of a row, or is it about to? */
static bool
is_original(Relation leaf, TupleTableSlot *slot, const Identity *row)
{
	HeapTupleHeader header;

	if (table_tuple_satisfies_snapshot(leaf, slot, SnapshotSelf))
		return row->archived;
	header = ExecFetchSlotHeapTuple(slot, false, NULL)->t_data;
	return !(header->t_infomask & HEAP_XMAX_INVALID) &&
		   !HEAP_XMAX_IS_LOCKED_ONLY(header->t_infomask) &&
		   TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetUpdateXid(header));
}

/* Looks in one leaf for the row's earlier self, and gives that one's number. */
static bool
find_in_leaf(Oid relid, const Identity *row, Value *number)
{
	Relation leaf = table_open(relid, AccessShareLock);
	NumberColumn column = scan_find_numbers(leaf, row->columns[ARGUMENT_NUMBER]);
	Relation index = scan_open_index(leaf, column);
	TupleTableSlot *slot = table_slot_create(leaf, NULL);
	IndexScanDesc scan = compat_index_beginscan(leaf, index, SnapshotAny, 2);
	bool found = false;

	scan_seek_index(scan, column, row->number - 1, row->number);
	while (!found && index_getnext_slot(scan, ForwardScanDirection, slot))
	{
		Value tenant = read_column(leaf, slot, row->columns[ARGUMENT_TENANT], TEXTOID);

		CHECK_FOR_INTERRUPTS();
		found = tenant.isnull == row->tenant.isnull &&
				(tenant.isnull || datum_image_eq(tenant.datum, row->tenant.datum, false, -1)) &&
				is_original(leaf, slot, row);
		if (found)
			*number = read_column(leaf, slot, ARRIVAL_COLUMN, INT8OID);
	}
	index_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
	index_close(index, AccessShareLock);
	table_close(leaf, NoLock);
	return found;
}

/* Has the row only moved?  Then *number gets the one that it had. */
static bool
find_moved(const TriggerData *call, Oid root, Value *number)
{
	Relation table = call->tg_relation;
	Identity row = {.columns = call->tg_trigger->tgargs};
	Value archived = read_column(table, call->tg_trigslot, row.columns[ARGUMENT_ARCHIVED], BOOLOID);
	List *leaves = NIL;
	ListCell *cell;

	row.archived = !archived.isnull && DatumGetBool(archived.datum);
	if (row.archived)
		leaves = relations_list_leaves(root);
	else
	{
		foreach_ptr(Written, entry, written)
			if (entry->has_deleted && entry->root == root)
				leaves = lappend_oid(leaves, entry->leaf);
	}
	if (leaves == NIL)
		return false;

	row.number =
		scan_read_number(call->tg_trigslot, scan_find_numbers(table, row.columns[ARGUMENT_NUMBER]));
	row.tenant = read_column(table, call->tg_trigslot, row.columns[ARGUMENT_TENANT], TEXTOID);
	foreach(cell, leaves)
	{
		if (row.number > 0 && find_in_leaf(lfirst_oid(cell), &row, number))
			return true;
	}
	return false;
}

/* Returns the row to go on with.  *is_first tells whether the transaction is new to the leaf. */
HeapTuple
arrival_trigger_fire(const TriggerData *call, bool *is_first)
{
	Relation table = call->tg_relation;
	int column = get_attnum(RelationGetRelid(table), ARRIVAL_COLUMN);
	Value number = value_null(INT8OID);
	Written *entry;

	if (!TRIGGER_FIRED_BEFORE(call->tg_event) || !TRIGGER_FIRED_FOR_ROW(call->tg_event) ||
		TRIGGER_FIRED_BY_UPDATE(call->tg_event) || call->tg_trigger->tgnargs != ARGUMENTS ||
		column <= 0 || TupleDescAttr(table->rd_att, column - 1)->atttypid != INT8OID)
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("trigger \"%s\" or column " ARRIVAL_COLUMN
					   " is not as the extension made it",
					   call->tg_trigger->tgname),
				errhint("Attach the table's store again, or drop the trigger."));

	entry = find_written(RelationGetRelid(table));
	*is_first = !OidIsValid(entry->root);
	if (entry->changes != changes_count())
		find_root(entry);
	if (TRIGGER_FIRED_BY_DELETE(call->tg_event))
	{
		entry->has_deleted = true;
		return call->tg_trigtuple;
	}

	/* Only the worker that makes an initial copy has a table of its own. */
	if ((MyLogicalRepWorker == NULL || !OidIsValid(MyLogicalRepWorker->relid)) &&
		!find_moved(call, entry->root, &number))
		number = value_int8(nextval_internal(entry->sequence, false));
	return heap_modify_tuple_by_cols(call->tg_trigtuple, table->rd_att, 1, &column, &number.datum,
									 &number.isnull);
}
