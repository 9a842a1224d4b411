/*
 * constraints.c
 *		Holds an online rebuild's rows to the unique indexes and foreign keys of the table.
 *
 * The fold checks whatever concerns one row alone.  An event that these would refuse
 * at its place in history must fail too, or the rebuild would give other rows than
 * batches do.  So each value that a scratch row has in a unique index is recorded, by
 * its hash, and each reference is looked up.
 */
#include "postgres.h"

#include "access/genam.h"
#include "catalog/index.h"
#include "commands/trigger.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/typcache.h"

#include "catalog/tables.h"
#include "recompute/constraints.h"

typedef struct UniqueIndex
{
	Relation index;
	IndexInfo *info;
	ExprState *predicate;
	FmgrInfo *hash[INDEX_MAX_KEYS];
} UniqueIndex;

typedef struct ForeignKey
{
	const ForeignKeyCacheInfo *info;
	Bitmapset *columns;
	Oid owner; /* of the table that it refers to */
	char *query;
} ForeignKey;

struct Constraints
{
	int64 rebuild;
	Relation table;
	EState *state;
	TupleTableSlot *slot;
	List *indexes;
	List *foreign_keys;

	/* What only the table itself can check. */
	bool has_other_unique;
	bool has_other_references;
	bool has_triggers;
};

/* Adds a unique index, unless its values cannot be hashed or are drawn from a sequence only at the merge. */
static void
add_index(Constraints *constraints, const Scratch *scratch, Relation index)
{
	UniqueIndex unique = {.index = index, .info = BuildIndexInfo(index)};
	int tenant_column = target_find_column(&scratch->program->target, "tenant_id");
	bool has_tenant = false;
	bool usable = true;

	for (int i = 0; i < unique.info->ii_NumIndexKeyAttrs; i++)
	{
		TypeCacheEntry *type =
			lookup_type_cache(getBaseType(TupleDescAttr(index->rd_att, i)->atttypid),
							  TYPECACHE_HASH_EXTENDED_PROC_FINFO);

		has_tenant |=
			tenant_column >= 0 && unique.info->ii_IndexAttrNumbers[i] == tenant_column + 1;
		unique.hash[i] = &type->hash_extended_proc_finfo;
		usable &= OidIsValid(type->hash_extended_proc);
		foreach_ptr(Assignment, serial, scratch->serials)
			usable &= serial->column + 1 != unique.info->ii_IndexAttrNumbers[i];
	}

	/* The rows of one tenant do not show which values the others have taken. */
	constraints->has_other_unique |= !usable || (scratch->extent.tenant != NULL && !has_tenant);
	if (!usable)
	{
		index_close(index, AccessShareLock);
		return;
	}
	unique.predicate = ExecPrepareQual(unique.info->ii_Predicate, constraints->state);
	constraints->indexes =
		lappend(constraints->indexes, memcpy(palloc(sizeof(unique)), &unique, sizeof(unique)));
}

/* Adds a foreign key, with the query that finds the row which it refers to. */
static void
add_foreign_key(Constraints *constraints, const ForeignKeyCacheInfo *info)
{
	StoreTable referenced = store_describe_table(info->confrelid);
	ForeignKey *key = palloc0(sizeof(ForeignKey));
	StringInfoData query;

	initStringInfo(&query);
	appendStringInfo(&query, "SELECT FROM %s%s",
					 get_rel_relkind(info->confrelid) == RELKIND_RELATION ? "ONLY " : "",
					 referenced.name);
	for (int i = 0; i < info->nkeys; i++)
	{
		appendStringInfoString(&query, i == 0 ? " WHERE " : " AND ");
		generate_operator_clause(
			&query, quote_identifier(get_attname(info->confrelid, info->confkey[i], false)),
			get_atttype(info->confrelid, info->confkey[i]), info->conpfeqop[i],
			psprintf("$%d", i + 1), get_atttype(info->conrelid, info->conkey[i]));
		key->columns = bms_add_member(key->columns, info->conkey[i] - 1);
	}
	key->info = info;
	key->owner = referenced.owner;
	key->query = query.data;
	constraints->foreign_keys = lappend(constraints->foreign_keys, key);
}

/* Finds the foreign keys that are in force by their triggers, and notes what other triggers there are. */
static void
inspect_triggers(Constraints *constraints)
{
	Relation table = constraints->table;
	List *keys = copyObject(RelationGetFKeyList(table));

	for (int i = 0; table->trigdesc != NULL && i < table->trigdesc->numtriggers; i++)
	{
		Trigger trigger = table->trigdesc->triggers[i];

		constraints->has_triggers |= !trigger.tgisinternal;
		constraints->has_other_references |= RI_FKey_trigger_type(trigger.tgfoid) == RI_TRIGGER_PK;
		foreach_ptr(ForeignKeyCacheInfo, key, keys)
		{
			if (trigger.tgfoid == F_RI_FKEY_CHECK_INS && trigger.tgenabled != TRIGGER_DISABLED &&
				key->conoid == trigger.tgconstraint && key->confrelid != key->conrelid)
				add_foreign_key(constraints, key);
		}
	}
}

/* They last as long as the current memory context.  The caller is the projection's owner. */
Constraints *
constraints_open(const Scratch *scratch, int64 rebuild)
{
	Constraints *constraints = palloc0(sizeof(Constraints));
	const Target *target = &scratch->program->target;
	ListCell *cell;

	constraints->rebuild = rebuild;
	constraints->table = scratch->fold->table;
	constraints->state = CreateExecutorState();
	constraints->slot = MakeSingleTupleTableSlot(target->desc, &TTSOpsVirtual);
	GetPerTupleExprContext(constraints->state)->ecxt_scantuple = constraints->slot;
	foreach(cell, RelationGetIndexList(constraints->table))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		if (index->rd_index->indisunique && !index->rd_index->indisprimary &&
			!index->rd_index->indisexclusion && index->rd_index->indisready)
			add_index(constraints, scratch, index);
		else
			index_close(index, AccessShareLock);
	}
	constraints->has_other_unique |= target->has_unique && constraints->indexes == NIL;
	inspect_triggers(constraints);
	return constraints;
}

void
constraints_close(Constraints *constraints)
{
	foreach_ptr(UniqueIndex, unique, constraints->indexes)
		index_close(unique->index, AccessShareLock);
	FreeExecutorState(constraints->state);
}

/* Would an event that has failed on the table with this error fail on the scratch rows too, if the cause is still there? */
bool
constraints_can_judge(const Constraints *constraints, int sqlerrcode)
{
	/* A trigger can raise any error, and can change what a constraint sees. */
	return !constraints->has_triggers && sqlerrcode != ERRCODE_EXCLUSION_VIOLATION &&
		   !(sqlerrcode == ERRCODE_UNIQUE_VIOLATION && constraints->has_other_unique) &&
		   !(sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION && constraints->has_other_references);
}

/* What a row has in a unique index. */
typedef struct IndexEntry
{
	int64 hash; /* 0 if it cannot conflict with any other */
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];
} IndexEntry;

/* The row's values are NULL if there is none. */
static void
form_entry(Constraints *constraints, const UniqueIndex *unique, const Datum *values,
		   const bool *nulls, IndexEntry *entry)
{
	TupleTableSlot *slot = ExecClearTuple(constraints->slot);
	uint64 hash = RelationGetRelid(unique->index);

	entry->hash = 0;
	if (values == NULL)
		return;
	memcpy(slot->tts_values, values, slot->tts_tupleDescriptor->natts * sizeof(Datum));
	memcpy(slot->tts_isnull, nulls, slot->tts_tupleDescriptor->natts * sizeof(bool));
	ExecStoreVirtualTuple(slot);
	if (!ExecQual(unique->predicate, GetPerTupleExprContext(constraints->state)))
		return;
	FormIndexDatum(unique->info, slot, constraints->state, entry->values, entry->nulls);
	for (int i = 0; i < unique->info->ii_NumIndexKeyAttrs; i++)
	{
		if (entry->nulls[i] && !unique->info->ii_NullsNotDistinct)
			return;
		hash = hash_combine64(hash, entry->nulls[i]
										? 0
										: DatumGetUInt64(FunctionCall2Coll(
											  unique->hash[i], unique->index->rd_indcollation[i],
											  entry->values[i], UInt64GetDatum(hash))));
	}
	entry->hash = (int64) (hash | 1);
}

/* Gives up the row's value in the index, and takes its new one. */
static void
check_unique(Constraints *constraints, const UniqueIndex *unique, const Row *row,
			 const Datum *values, const bool *nulls)
{
	const char *name = RelationGetRelationName(unique->index);
	IndexEntry before;
	IndexEntry after;
	char *key;

	form_entry(constraints, unique, row->present ? row->values : NULL, row->nulls, &before);
	form_entry(constraints, unique, values, nulls, &after);
	if (before.hash == after.hash)
		return;
	if (before.hash != 0)
		(void) tables_delete(TABLE_SCRATCH_UNIQUE,
							 VALUES(value_int8(constraints->rebuild), value_int8(before.hash)));
	if (after.hash == 0)
		return;
	if (!tables_has(TABLE_SCRATCH_UNIQUE,
					VALUES(value_int8(constraints->rebuild), value_int8(after.hash))))
	{
		tables_insert(TABLE_SCRATCH_UNIQUE,
					  VALUES(value_int8(constraints->rebuild), value_int8(after.hash)));
		return;
	}
	key = BuildIndexValueDescription(unique->index, after.values, after.nulls);
	ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
			errmsg("duplicate key value violates unique constraint \"%s\"", name),
			key != NULL ? errdetail("Key %s already exists.", key) : 0,
			errtableconstraint(constraints->table, name));
}

static void
check_reference(const Constraints *constraints, const ForeignKey *key, const Datum *values,
				const bool *nulls)
{
	Value args[INDEX_MAX_KEYS + 1] = {0};
	Oid user;
	int context;
	bool found;

	for (int i = 0; i < key->info->nkeys; i++)
	{
		int column = key->info->conkey[i] - 1;

		if (nulls[column])
			return;
		args[i] =
			value_of(TupleDescAttr(constraints->table->rd_att, column)->atttypid, values[column]);
	}

	/* As in the server's own check, no policy hides a row from the table's owner. */
	GetUserIdAndSecContext(&user, &context);
	SetUserIdAndSecContext(user, context | SECURITY_NOFORCE_RLS);
	found = sql_run(key->owner, key->query, args).count > 0;
	SetUserIdAndSecContext(user, context);
	if (!found)
		ereport(
			ERROR, errcode(ERRCODE_FOREIGN_KEY_VIOLATION),
			errmsg("insert or update on table \"%s\" violates foreign key constraint \"%s\"",
				   RelationGetRelationName(constraints->table),
				   get_constraint_name(key->info->conoid)),
			errdetail("Key is not present in table \"%s\".", get_rel_name(key->info->confrelid)));
}

/* As a RowStorage's check.  What it records is undone with the attempt. */
void
constraints_check(Constraints *constraints, const RowSet *set, const Row *row, const Datum *values,
				  const bool *nulls)
{
	bool comes_or_goes = !row->present || values == NULL;

	if (constraints->indexes != NIL &&
		(comes_or_goes ||
		 rows_would_change(set, row, set->program->target.unique_columns, values, nulls)))
	{
		ResetPerTupleExprContext(constraints->state);
		foreach_ptr(UniqueIndex, unique, constraints->indexes)
			check_unique(constraints, unique, row, values, nulls);
	}
	foreach_ptr(ForeignKey, key, constraints->foreign_keys)
	{
		if (values != NULL &&
			(comes_or_goes || rows_would_change(set, row, key->columns, values, nulls)))
			check_reference(constraints, key, values, nulls);
	}
}
