/*
 * constraints.c
 *		Holds an online rebuild's rows to the unique indexes and foreign keys of the table.
 *
 * The fold checks whatever concerns one row alone.  An event that these would refuse
 * at its place in history must fail too, or the rebuild would give other rows than
 * batches do.  So each value that a scratch row has in a unique index is recorded, by
 * its hash, and each reference is looked up.  A table is refused if it has anything else
 * that can change or reject a row, and that cannot be repeated on the scratch rows.
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "catalog/index.h"
#include "catalog/pg_trigger.h"
#include "commands/trigger.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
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
	const Scratch *scratch;
	Relation table;
	EState *state;
	TupleTableSlot *slot;
	List *indexes;
	List *foreign_keys;

	/* These stay in force for the merge, but do not see the scratch rows. */
	bool is_referenced;
	bool has_after_triggers;
};

/* Refuses the rebuild, because of an object that the table has. */
COMPAT_NORETURN static void
refuse(const Constraints *constraints, const char *kind, const char *name, const char *reason)
{
	const Program *program = constraints->scratch->program;

	scratch_refuse(program->projection,
				   psprintf("%s \"%s\" of table %s %s.", kind, name, program->target.name, reason));
}

/* Does each row draw a value of its own for one of the index's columns, as for a serial? */
static bool
has_drawn_column(const Program *program, const IndexInfo *info)
{
	for (int i = 0; i < info->ii_NumIndexKeyAttrs; i++)
	{
		int number = info->ii_IndexAttrNumbers[i];
		const Column *column = number > 0 ? &program->environment.columns[number - 1] : NULL;

		if (column != NULL && !column->assigned && !column->is_key &&
			contain_volatile_functions(column->default_expr))
			return true;
	}
	return false;
}

/* Adds an index if the scratch rows can conflict in it, and returns whether it has. */
static bool
add_index(Constraints *constraints, Relation index)
{
	const Scratch *scratch = constraints->scratch;
	const char *name = RelationGetRelationName(index);
	UniqueIndex unique = {.index = index, .info = BuildIndexInfo(index)};
	int tenant_column = target_find_column(&scratch->program->target, "tenant_id");
	bool has_tenant = false;

	if (index->rd_index->indisexclusion)
		refuse(constraints, "Exclusion constraint", name, "can be checked only in that table");
	if (!index->rd_index->indisunique || index->rd_index->indisprimary ||
		!index->rd_index->indisready || has_drawn_column(scratch->program, unique.info))
		return false;
	for (int i = 0; i < unique.info->ii_NumIndexKeyAttrs; i++)
	{
		TypeCacheEntry *type =
			lookup_type_cache(getBaseType(TupleDescAttr(index->rd_att, i)->atttypid),
							  TYPECACHE_HASH_EXTENDED_PROC_FINFO);

		if (!OidIsValid(type->hash_extended_proc))
			refuse(constraints, "Unique index", name, "has values that cannot be hashed");
		unique.hash[i] = &type->hash_extended_proc_finfo;
		has_tenant |=
			tenant_column >= 0 && unique.info->ii_IndexAttrNumbers[i] == tenant_column + 1;
	}
	if (scratch->extent.tenant != NULL && !has_tenant)
		refuse(constraints, "Unique index", name,
			   "spans all tenants, so only all of them can be rebuilt online");
	unique.predicate = ExecPrepareQual(unique.info->ii_Predicate, constraints->state);
	constraints->indexes =
		lappend(constraints->indexes, memcpy(palloc(sizeof(unique)), &unique, sizeof(unique)));
	return true;
}

/* Adds a foreign key, with the query that finds the row which it refers to. */
static void
add_foreign_key(Constraints *constraints, const ForeignKeyCacheInfo *info)
{
	StoreTable referenced = store_describe_table(info->confrelid);
	ForeignKey *key = palloc0(sizeof(ForeignKey));
	StringInfoData query;

	if (list_member_oid(constraints->scratch->program->target.relids, info->confrelid))
		refuse(constraints, "Foreign key", get_constraint_name(info->conoid),
			   "refers to the same table, where it would find the live rows");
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

/* Looks at an enabled trigger of the table or of a partition.  A foreign key is in force if its trigger is. */
static void
inspect_trigger(Constraints *constraints, Relation part, const Trigger *trigger)
{
	if (!trigger->tgisinternal)
	{
		if (TRIGGER_FOR_ROW(trigger->tgtype) && TRIGGER_FOR_BEFORE(trigger->tgtype))
			refuse(constraints, "Trigger", trigger->tgname, "can change the row of each event");
		if (OidIsValid(trigger->tgconstraint))
			refuse(constraints, "Constraint trigger", trigger->tgname,
				   "can reject the row of each event");
		constraints->has_after_triggers = true;
	}
	constraints->is_referenced |= RI_FKey_trigger_type(trigger->tgfoid) == RI_TRIGGER_PK;
	if (trigger->tgfoid != F_RI_FKEY_CHECK_INS)
		return;
	if (part != constraints->table && !trigger->tgisclone)
		refuse(constraints, "Foreign key", get_constraint_name(trigger->tgconstraint),
			   "belongs to one partition");
	foreach_ptr(ForeignKeyCacheInfo, key, copyObject(RelationGetFKeyList(constraints->table)))
	{
		if (key->conoid == trigger->tgconstraint)
			add_foreign_key(constraints, key);
	}
}

/* Looks at the triggers of the table, or of one of its partitions. */
static void
inspect_triggers(Constraints *constraints, Relation part)
{
	const TriggerDesc *triggers = CopyTriggerDesc(part->trigdesc);

	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];

		/* User code runs with session_replication_role = origin, and never truncates. */
		if (trigger->tgenabled != TRIGGER_DISABLED &&
			trigger->tgenabled != TRIGGER_FIRES_ON_REPLICA &&
			(trigger->tgtype & (TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE)))
			inspect_trigger(constraints, part, trigger);
	}
}

/*
 * Prepares the checks in the current memory context, or raises an error if the table has one that
 * cannot be made.  The caller is the projection's owner.
 */
Constraints *
constraints_open(const Scratch *scratch, int64 rebuild)
{
	Constraints *constraints = palloc0(sizeof(Constraints));
	const Target *target = &scratch->program->target;
	ListCell *cell;

	if (scratch->fold->table->rd_rules != NULL || target->has_stricter_partition)
		scratch_refuse(scratch->program->projection,
					   psprintf("Table %s has %s.", target->name,
								target->has_stricter_partition
									? "a partition with constraints or expressions of its own"
									: "rewrite rules"));

	/* The fold defers its checks to a BEFORE trigger, but one that is enabled is refused below. */
	scratch->fold->defers_checks = false;
	constraints->rebuild = rebuild;
	constraints->scratch = scratch;
	constraints->table = scratch->fold->table;
	constraints->state = CreateExecutorState();
	constraints->slot = MakeSingleTupleTableSlot(target->desc, &TTSOpsVirtual);
	GetPerTupleExprContext(constraints->state)->ecxt_scantuple = constraints->slot;
	foreach(cell, RelationGetIndexList(constraints->table))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		if (!add_index(constraints, index))
			index_close(index, AccessShareLock);
	}
	foreach(cell, target->relids)
	{
		Relation part = try_table_open(lfirst_oid(cell), AccessShareLock);

		CHECK_FOR_INTERRUPTS();
		if (part == NULL)
			continue;
		inspect_triggers(constraints, part);
		table_close(part, AccessShareLock);
	}
	return constraints;
}

void
constraints_close(Constraints *constraints)
{
	foreach_ptr(UniqueIndex, unique, constraints->indexes)
		index_close(unique->index, AccessShareLock);
	FreeExecutorState(constraints->state);
}

/*
 * Raises an error if a dead letter may come from a check that the scratch rows do not get.  The
 * rebuild would apply its event, where a plain one would fail on it again.
 */
void
constraints_check_letter(const Constraints *constraints, const LetterRef *letter)
{
	const Program *program = constraints->scratch->program;
	const char *cause = NULL;

	if (constraints->has_after_triggers)
		cause = "a trigger on";
	else if (constraints->is_referenced && letter->sqlerrcode == ERRCODE_FOREIGN_KEY_VIOLATION)
		cause = "a foreign key to";
	if (cause != NULL && letter->sqlerrcode != 0)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot compute \"%s\" beside its live rows", program->projection->name),
			errdetail("The dead letter of event " INT64_FORMAT " may come from %s table %s, "
					  "which would not see that event.",
					  letter->seq_id, cause, program->target.name),
			errhint(
				"Mend the cause and call retry_dead_letters(), or call rebuild() without online."));
}

/* What a row has in a unique index. */
typedef struct IndexEntry
{
	int64 hash; /* 0 if it cannot conflict with any other */
	Datum values[INDEX_MAX_KEYS];
	bool nulls[INDEX_MAX_KEYS];
} IndexEntry;

/* Works out a row's entry in a unique index.  The values are NULL for a row that is absent. */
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

/*
 * Raises the error that the table would if the row got these values or, given NULL, went.
 * What it records is undone with the attempt.
 */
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

/* Is there anything for constraints_check() to check? */
bool
constraints_exist(const Constraints *constraints)
{
	return constraints->indexes != NIL || constraints->foreign_keys != NIL;
}
