/*
 * trigger.c
 *		The triggers on a replica's table.
 *
 * An inserted row gets its local number.  This is a trigger rather than a default also
 * because the leaf is locked by now, so that arrival_number() can keep others from drawing.
 * A replicated update leaves the number alone, even if its publisher is a replica and sends
 * its own.  Deletes and truncations go to kept.c.
 *
 * A row that the publisher moves to another partition arrives as a delete and an
 * insert in one transaction; if it is archived, perhaps as the insert first.  It keeps its
 * number, so no snapshot shows it missing.  Other ways of coming twice are for admission.c.
 *
 * Inserts and updates go on whatever state the extension's tables are in.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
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
#include "intake/kept.h"
#include "intake/trigger.h"
#include "replica/arrival.h"
#include "replica/leaf.h"

/* The arguments of the trigger on inserts and deletes are names of columns.  The last two may be empty. */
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
	Oid root;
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

static void
find_root(Written *entry)
{
	uint64 changes = changes_count();

	entry->root = arrival_find_root(entry->leaf);
	if (!OidIsValid(entry->root))
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" has no column " ARRIVAL_COLUMN " with a sequence",
					   get_rel_name(entry->leaf)),
				errhint("Attach its store again, or drop trigger " ARRIVAL_TRIGGER "."));
	entry->sequence = sequence_owned_by(entry->root, get_attnum(entry->root, ARRIVAL_COLUMN));
	entry->changes = changes;
}

/* Unlike a session of this server, it only repeats what has happened on the publisher. */
static bool
is_replicating(void)
{
	return MyLogicalRepWorker != NULL;
}

/* Only the worker that makes an initial copy has a table of its own. */
static bool
is_copying(void)
{
	return is_replicating() && OidIsValid(MyLogicalRepWorker->relid);
}

/* Has this transaction deleted this version of a row, which is no longer visible? */
static bool
is_deleted_by_us(TupleTableSlot *slot)
{
	HeapTupleHeader header = ExecFetchSlotHeapTuple(slot, false, NULL)->t_data;

	return !(header->t_infomask & HEAP_XMAX_INVALID) &&
		   !HEAP_XMAX_IS_LOCKED_ONLY(header->t_infomask) &&
		   TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetUpdateXid(header));
}

/* Deletes the row that the search stands on, so that another can have its number.  False if it is gone. */
static bool
supersede(Oid root, LeafSearch *search)
{
	if (!leaf_lock_row(search->leaf, search->row))
		return false;
	(void) kept_release(root, search->leaf, search->row);
	kept_note_removal(search->leaf, search->row);
	leaf_delete(search->leaf, search->row);
	return true;
}

/*
 * Is the search's row the earlier self of the new one?  Then it is gone afterwards, since
 * a publication may leave deletes out; but a local session deletes its own.
 */
static bool
take_over(LeafSearch *search, const Identity *row)
{
	Value tenant =
		leaf_read_column(search->leaf, search->row, row->columns[ARGUMENT_TENANT], TEXTOID);

	if (tenant.isnull != row->tenant.isnull ||
		(!tenant.isnull && !datum_image_eq(tenant.datum, row->tenant.datum, false, -1)))
		return false;
	if (!table_tuple_satisfies_snapshot(search->leaf, search->row, SnapshotSelf))
		return is_deleted_by_us(search->row);
	if (!is_replicating())
		return row->archived;
	return (row->archived || kept_gives_way(row->root, search->leaf, search->row)) &&
		   supersede(row->root, search);
}

/* Looks in one leaf for the row's earlier self, and gives that one's number. */
static bool
find_in_leaf(Oid relid, const Identity *row, Value *number)
{
	Relation leaf = table_open(relid, AccessShareLock);
	LeafSearch *search = leaf_open_search(leaf, row->columns[ARGUMENT_NUMBER], SnapshotAny);
	bool found = false;

	leaf_seek(search, row->number);
	while (!found && leaf_next(search))
		found = take_over(search, row);
	if (found)
		*number = leaf_read_column(leaf, search->row, ARRIVAL_COLUMN, INT8OID);
	leaf_close_search(search);
	table_close(leaf, NoLock);
	return found;
}

/* Has the row only moved?  Then *number gets the one that it had. */
static bool
find_moved(const Identity *row, Value *number)
{
	List *leaves = NIL;
	ListCell *cell;

	if (row->archived)
		leaves = relations_list_leaves(row->root);
	else
	{
		foreach_ptr(Written, entry, written)
			if (entry->has_deleted && entry->root == row->root)
				leaves = lappend_oid(leaves, entry->leaf);
	}
	foreach(cell, leaves)
	{
		if (find_in_leaf(lfirst_oid(cell), row, number))
			return true;
	}
	return false;
}

/* What a replicated row finds under its key, which would otherwise stop replication. */
typedef enum Occupant
{
	OCCUPANT_NONE, /* or one that has to stay, and the insert fails */
	OCCUPANT_EQUAL,
	OCCUPANT_SUPERSEDED
} Occupant;

/* With OCCUPANT_SUPERSEDED, *number gets the one that the old row had. */
static Occupant
meet_occupant(const TriggerData *call, const Identity *row, Value *number)
{
	Relation leaf = call->tg_relation;
	LeafSearch *search = leaf_open_search(leaf, row->columns[ARGUMENT_NUMBER], SnapshotSelf);
	Occupant occupant = OCCUPANT_NONE;

	leaf_seek(search, row->number);
	while (occupant == OCCUPANT_NONE && leaf_next(search))
	{
		if (leaf_rows_are_equal(leaf, search->row, call->tg_trigslot))
		{
			if (!leaf_lock_row(leaf, search->row))
				continue;
			(void) kept_release(row->root, leaf, search->row);
			occupant = OCCUPANT_EQUAL;
		}
		else if (leaf_hash_key(leaf, search->row) == leaf_hash_key(leaf, call->tg_trigslot) &&
				 kept_gives_way(row->root, leaf, search->row) && supersede(row->root, search))
		{
			*number = leaf_read_column(leaf, search->row, ARRIVAL_COLUMN, INT8OID);
			occupant = OCCUPANT_SUPERSEDED;
		}
	}
	leaf_close_search(search);
	return occupant;
}

static HeapTuple
with_number(Relation leaf, HeapTuple tuple, Value number)
{
	int column = get_attnum(RelationGetRelid(leaf), ARRIVAL_COLUMN);

	return heap_modify_tuple_by_cols(tuple, leaf->rd_att, 1, &column, &number.datum,
									 &number.isnull);
}

/* Returns the row with its local number, or NULL if the table has it already. */
static HeapTuple
before_insert(const TriggerData *call, const Written *entry)
{
	Relation leaf = call->tg_relation;
	TupleTableSlot *slot = call->tg_trigslot;
	Identity row = {.root = entry->root, .columns = call->tg_trigger->tgargs};
	Value archived = leaf_read_column(leaf, slot, row.columns[ARGUMENT_ARCHIVED], BOOLOID);
	Value number = value_null(INT8OID);
	Occupant occupant = OCCUPANT_NONE;

	row.number = leaf_read_number(leaf, slot, row.columns[ARGUMENT_NUMBER]);
	row.tenant = leaf_read_column(leaf, slot, row.columns[ARGUMENT_TENANT], TEXTOID);
	row.archived = !is_copying() && !archived.isnull && DatumGetBool(archived.datum);
	if (is_replicating() && row.number > 0)
		occupant = meet_occupant(call, &row, &number);
	if (occupant == OCCUPANT_EQUAL)
		return NULL;
	if (occupant == OCCUPANT_NONE && !(row.number > 0 && find_moved(&row, &number)) &&
		!is_copying())
		number = value_int8(nextval_internal(entry->sequence, false));
	return with_number(leaf, call->tg_trigtuple, number);
}

static HeapTuple
before_update(const TriggerData *call)
{
	Relation leaf = call->tg_relation;

	if (!is_replicating())
		return call->tg_newtuple;
	return with_number(leaf, call->tg_newtuple,
					   leaf_read_column(leaf, call->tg_trigslot, ARRIVAL_COLUMN, INT8OID));
}

/* Returns NULL if the row has to stay. */
static HeapTuple
before_delete(const TriggerData *call, Written *entry)
{
	entry->has_deleted = true;
	if (is_replicating() && kept_keep(entry->root, call->tg_relation, call->tg_trigslot))
		return NULL;
	(void) kept_release(entry->root, call->tg_relation, call->tg_trigslot);
	return call->tg_trigtuple;
}

/* A partition keeps these triggers when it is detached, and they then do nothing. */
static void
around_truncate(const TriggerData *call)
{
	Oid relid = RelationGetRelid(call->tg_relation);
	Oid root = arrival_find_root(relid);

	if (TRIGGER_FIRED_AFTER(call->tg_event))
		kept_after_truncate();
	else if (OidIsValid(root))
		kept_before_truncate(root, relid, is_replicating());
}

/* Returns the row to go on with.  *is_first tells whether the transaction is new to the leaf. */
HeapTuple
trigger_fire(const TriggerData *call, bool *is_first)
{
	Relation table = call->tg_relation;
	int column = get_attnum(RelationGetRelid(table), ARRIVAL_COLUMN);
	Written *entry;

	*is_first = false;
	if (TRIGGER_FIRED_BY_TRUNCATE(call->tg_event))
	{
		around_truncate(call);
		return NULL;
	}
	if (!TRIGGER_FIRED_BEFORE(call->tg_event) || !TRIGGER_FIRED_FOR_ROW(call->tg_event) ||
		(TRIGGER_FIRED_BY_INSERT(call->tg_event) && call->tg_trigger->tgnargs != ARGUMENTS) ||
		column <= 0 || TupleDescAttr(table->rd_att, column - 1)->atttypid != INT8OID)
		ereport(ERROR, errcode(ERRCODE_E_R_I_E_TRIGGER_PROTOCOL_VIOLATED),
				errmsg("trigger \"%s\" or column " ARRIVAL_COLUMN
					   " is not as the extension made it",
					   call->tg_trigger->tgname),
				errhint("Attach the table's store again, or drop the trigger."));
	if (TRIGGER_FIRED_BY_UPDATE(call->tg_event))
		return before_update(call);

	entry = find_written(RelationGetRelid(table));
	*is_first = !OidIsValid(entry->root);
	if (entry->changes != changes_count())
		find_root(entry);
	return TRIGGER_FIRED_BY_DELETE(call->tg_event) ? before_delete(call, entry)
												   : before_insert(call, entry);
}
