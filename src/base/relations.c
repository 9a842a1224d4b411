/*
 * relations.c
 *		Locking a table by its name, and reaching its rows past the executor.
 *
 * Whether a table has rows must not depend on grants or row security, and
 * asking must run none of its owner's code.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/index.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "base/names.h"
#include "base/relations.h"

/* Gets a row's value, or NULL, and returns whether the scan is to stop. */
typedef bool (*ValueVisitor)(const char *value, void *arg);

typedef struct ValueSet
{
	MemoryContext context;
	HTAB *hashes;
	List *values;
} ValueSet;

/*
 * Locks the table that has this qualified name once the lock is granted, or
 * returns InvalidOid if there is none.  A migration that we have waited for may
 * have given the name to another table.  The check, if any, precedes each wait.
 */
Oid
relations_lock(const char *name, LOCKMODE mode, RelationCheck check, void *arg)
{
	Oid locked = InvalidOid;

	for (;;)
	{
		Oid relid = names_find_relation(name, true);

		CHECK_FOR_INTERRUPTS();
		if (relid == locked)
			return relid;
		if (OidIsValid(locked))
			UnlockRelationOid(locked, mode);
		if (!OidIsValid(relid))
			return InvalidOid;
		if (check != NULL)
			check(relid, arg);
		LockRelationOid(relid, mode);
		locked = relid;
	}
}

/* Raises an error unless the role has all of these rights to read and write the table. */
void
relations_check_rights(Oid relid, Oid role, AclMode rights)
{
	static const AclMode modes[] = {ACL_SELECT, ACL_INSERT, ACL_UPDATE, ACL_DELETE};
	static const char *const names[] = {"SELECT", "INSERT", "UPDATE", "DELETE"};
	StringInfoData wanted;

	if (pg_class_aclmask(relid, role, rights, ACLMASK_ALL) == rights)
		return;
	initStringInfo(&wanted);
	for (size_t i = 0; i < lengthof(modes); i++)
	{
		if (!(rights & modes[i]))
			continue;
		rights &= ~modes[i];
		if (wanted.len > 0)
			appendStringInfoString(&wanted, rights != 0 ? ", " : " and ");
		appendStringInfoString(&wanted, names[i]);
	}
	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("permission denied for table %s", names_of_relation(relid)),
			errhint("Grant role \"%s\" %s on it.", GetUserNameFromId(role, false), wanted.data));
}

/* Is the first table the second, or a partition of it?  Never, if either is InvalidOid. */
bool
relations_is_within(Oid relid, Oid whole)
{
	return OidIsValid(relid) &&
		   (relid == whole || (get_rel_relispartition(relid) &&
							   list_member_oid(get_partition_ancestors(relid), whole)));
}

/* Lists the plain tables that hold a table's rows: itself, or its partitions.  It takes no lock. */
List *
relations_list_leaves(Oid relid)
{
	List *tables = get_rel_relkind(relid) == RELKIND_PARTITIONED_TABLE
					   ? find_all_inheritors(relid, NoLock, NULL)
					   : list_make1_oid(relid);
	ListCell *cell;

	foreach(cell, tables)
	{
		if (get_rel_relkind(lfirst_oid(cell)) != RELKIND_RELATION)
			tables = foreach_delete_current(tables, cell);
	}
	return tables;
}

/*
 * Calls the visitor with a column's value in each row of a plain table, under a new
 * snapshot.  The value is NULL if the column is missing, or is not text or varchar.
 * Returns true if the visitor has stopped the scan.
 */
static bool
visit_leaf(Relation leaf, const char *column, ValueVisitor visit, void *arg)
{
	AttrNumber number =
		column != NULL ? get_attnum(RelationGetRelid(leaf), column) : InvalidAttrNumber;
	Oid type = number > 0 ? getBaseType(get_atttype(RelationGetRelid(leaf), number)) : InvalidOid;
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	TableScanDesc scan = table_beginscan(leaf, snapshot, 0, NULL);
	TupleTableSlot *slot = table_slot_create(leaf, NULL);
	MemoryContext row_context =
		AllocSetContextCreate(CurrentMemoryContext, "projection_daemon row", ALLOCSET_SMALL_SIZES);
	bool stopped = false;

	while (!stopped && table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		MemoryContext caller = MemoryContextSwitchTo(row_context);
		bool isnull = true;
		Datum value =
			type == TEXTOID || type == VARCHAROID ? slot_getattr(slot, number, &isnull) : 0;

		CHECK_FOR_INTERRUPTS();
		stopped = visit(isnull ? NULL : TextDatumGetCString(value), arg);
		MemoryContextSwitchTo(caller);
		MemoryContextReset(row_context);
	}
	MemoryContextDelete(row_context);
	ExecDropSingleTupleTableSlot(slot);
	table_endscan(scan);
	UnregisterSnapshot(snapshot);
	return stopped;
}

/* Like visit_leaf(), for a table that may have partitions. */
static bool
visit_values(Oid relid, const char *column, ValueVisitor visit, void *arg)
{
	ListCell *cell;

	foreach(cell, relations_list_leaves(relid))
	{
		Relation leaf = try_table_open(lfirst_oid(cell), AccessShareLock);
		bool stopped = leaf != NULL && visit_leaf(leaf, column, visit, arg);

		if (leaf != NULL)
			table_close(leaf, AccessShareLock);
		if (stopped)
			return true;
	}
	return false;
}

static bool
may_equal(const char *value, void *wanted)
{
	return value == NULL || wanted == NULL || strcmp(value, wanted) == 0;
}

/*
 * Has the table any row just now?  If a value is given, rows that have another string in
 * the column do not count.
 */
bool
relations_has_rows(Oid relid, const char *column, const char *value)
{
	return visit_values(relid, column, may_equal, unconstify(char *, value));
}

/* A ValueVisitor that adds each value to a ValueSet, unless it is there already. */
static bool
collect(const char *value, void *arg)
{
	ValueSet *set = arg;
	uint64 hash = value != NULL ? names_hash(value, 0) : 0;
	bool found;

	(void) hash_search(set->hashes, &hash, HASH_ENTER, &found);
	if (!found && value != NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(set->context);

		set->values = lappend(set->values, pstrdup(value));
		MemoryContextSwitchTo(caller);
	}
	return false;
}

/* Lists the distinct strings in a column, as far as a 64-bit hash tells them apart. */
List *
relations_list_values(Oid relid, const char *column)
{
	HASHCTL control = {
		.keysize = sizeof(uint64), .entrysize = sizeof(uint64), .hcxt = CurrentMemoryContext};
	ValueSet set = {CurrentMemoryContext,
					hash_create("values", 64, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT),
					NIL};

	(void) visit_values(relid, column, collect, &set);
	hash_destroy(set.hashes);
	return set.values;
}

/*
 * Enters a new row, or a version on another page, into the table's indexes, which have no expressions.
 * A version that keeps its row's key cannot be a duplicate, and a check would visit each older one.
 */
void
relations_index_row(Relation table, TupleTableSlot *slot, bool keeps_key)
{
	List *indexes = RelationGetIndexList(table);
	ListCell *cell;

	foreach(cell, indexes)
	{
		Relation index = index_open(lfirst_oid(cell), RowExclusiveLock);
		IndexInfo *info = BuildIndexInfo(index);
		Datum values[INDEX_MAX_KEYS];
		bool nulls[INDEX_MAX_KEYS];

		if (info->ii_Expressions != NIL || info->ii_Predicate != NIL)
			ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("index \"%s\" is not one of the extension's",
						   RelationGetRelationName(index)),
					errhint("Drop it."));
		FormIndexDatum(info, slot, NULL, values, nulls);
		if (info->ii_ReadyForInserts)
			(void) index_insert(index, values, nulls, &slot->tts_tid, table,
								info->ii_Unique && !keeps_key ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO,
								keeps_key, info);
		index_close(index, NoLock);
		pfree(info);
	}
	list_free(indexes);
}

/* A new slot with a row's values, for the caller to change and to make a row with ExecStoreVirtualTuple(). */
TupleTableSlot *
relations_copy_row(TupleTableSlot *row)
{
	TupleTableSlot *copy = MakeSingleTupleTableSlot(row->tts_tupleDescriptor, &TTSOpsVirtual);
	int count = row->tts_tupleDescriptor->natts;

	slot_getallattrs(row);
	memcpy(copy->tts_values, row->tts_values, count * sizeof(Datum));
	memcpy(copy->tts_isnull, row->tts_isnull, count * sizeof(bool));
	return copy;
}

/*
 * Writes such a copy as the row's next version, past the executor, and frees it.  The row's
 * slot gets the new place.  Returns false if someone else has got there first.
 */
bool
relations_replace_row(Relation table, TupleTableSlot *row, TupleTableSlot *copy)
{
	CompatUpdateIndexes update_indexes;
	TM_FailureData failure;
	LockTupleMode mode;
	bool done =
		table_tuple_update(table, &row->tts_tid, copy, GetCurrentCommandId(true), InvalidSnapshot,
						   InvalidSnapshot, true, &failure, &mode, &update_indexes) == TM_Ok;

	if (done && update_indexes)
		relations_index_row(table, copy, mode == LockTupleNoKeyExclusive);
	if (done)
		row->tts_tid = copy->tts_tid;
	ExecDropSingleTupleTableSlot(copy);
	return done;
}
