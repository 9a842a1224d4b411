/*
 * target.c
 *		What a fold must know about the table that it writes.
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "access/table.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_trigger.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteHandler.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "base/compat.h"
#include "base/names.h"
#include "base/relations.h"
#include "marten/row_security.h"
#include "rules/parse.h"
#include "rules/target.h"

static void
check_kind(Oid relid)
{
	char kind = get_rel_relkind(relid);

	if (kind != RELKIND_RELATION && kind != RELKIND_PARTITIONED_TABLE)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("%s is not a table", names_of_relation(relid)));
}

Oid
target_find(const char *name)
{
	Oid relid = names_find_relation(name, false);

	check_kind(relid);
	return relid;
}

static void
check_target(Oid relid, void *rights)
{
	check_kind(relid);
	relations_check_rights(relid, GetUserId(), *(AclMode *) rights);
}

/*
 * Opens the target.  Rights are checked before the lock is taken, so that a role without them
 * can block nobody.
 */
Relation
target_open(const char *name, AclMode rights, LOCKMODE mode)
{
	Oid relid = relations_lock(name, mode, check_target, &rights);

	if (!OidIsValid(relid))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE), errmsg("table %s does not exist", name));
	return table_open(relid, NoLock);
}

/* Fills in one column of the environment.  The default may be NULL. */
void
target_describe_column(Environment *environment, int index, Form_pg_attribute attribute,
					   Node *default_expr)
{
	Column *column = &environment->columns[index];

	if (attribute->attisdropped)
		return;
	*column = (Column){.name = pstrdup(NameStr(attribute->attname)),
					   .type = attribute->atttypid,
					   .typmod = attribute->atttypmod,
					   .collation = attribute->attcollation,
					   .length = attribute->attlen,
					   .by_value = attribute->attbyval,
					   .not_null = attribute->attnotnull,
					   .required = attribute->attnotnull,
					   .default_expr = default_expr};

	if (attribute->attgenerated)
		column->read_only = "a generated column";
	else if (attribute->attidentity == ATTRIBUTE_IDENTITY_ALWAYS)
		column->read_only = "an identity column defined as GENERATED ALWAYS";

	if (attribute->attgenerated)
		return;
	if (default_expr != NULL)
		column->initial = expression_plan(environment, default_expr);
	else if (get_typtype(column->type) == TYPTYPE_DOMAIN)
		column->domain_check = expression_plan(
			environment, parse_coerce((Node *) makeNullConst(UNKNOWNOID, -1, InvalidOid),
									  column->type, column->typmod));
}

static void
describe_columns(Target *target, Environment *environment, Relation table)
{
	for (int i = 0; i < target->desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(RelationGetDescr(table), i);

		target_describe_column(environment, i, attribute,
							   attribute->attisdropped ? NULL : build_column_default(table, i + 1));
	}

	/* These read other columns, so those had to come first. */
	for (int i = 0; i < target->desc->natts; i++)
	{
		Column *column = &environment->columns[i];

		if (column->name == NULL || !TupleDescAttr(RelationGetDescr(table), i)->attgenerated)
			continue;
		column->generated = expression_plan(
			environment, expression_from_catalog(environment, column->default_expr, target->relid));
		target->has_generated = true;
	}
}

/*
 * Are equal values of this key column the same bytes?  Not so for numeric 1.0 and 1.00, or
 * under a case-insensitive collation.
 */
static bool
has_one_spelling(Relation index, int part, const Column *column)
{
	Oid check = index_getprocid(index, (AttrNumber) (part + 1), BTEQUALIMAGE_PROC);

	if (column->type == NUMERICOID && column->typmod >= 0)
		return true;
	return OidIsValid(check) &&
		   DatumGetBool(OidFunctionCall1Coll(check, index->rd_indcollation[part],
											 ObjectIdGetDatum(index->rd_opcintype[part])));
}

/*
 * Returns the target's index expressions with one more, which evaluates these tests until one
 * is false.
 */
static List *
add_index_test(Target *target, Environment *environment, List *tests)
{
	Node *test =
		expression_from_catalog(environment, (Node *) make_ands_explicit(tests), target->relid);

	return lappend(target->index_expressions, expression_plan(environment, test));
}

/*
 * Plans the expressions of computed indexes.  One such as Marten's on (data->>'N')::int can
 * fail, like a check.
 */
static void
describe_indexes(Target *target, Environment *environment, Relation table)
{
	ListCell *cell;
	ListCell *item;

	foreach(cell, RelationGetIndexList(table))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);
		bool in_force = index->rd_index->indisready;
		List *tests = RelationGetIndexPredicate(index);
		List *expressions = RelationGetIndexExpressions(index);

		index_close(index, AccessShareLock);
		if (!in_force)
			continue;
		foreach(item, expressions)
		{
			NullTest *evaluated = makeNode(NullTest);

			*evaluated = (NullTest){.xpr.type = T_NullTest,
									.arg = lfirst(item),
									.nulltesttype = IS_NOT_NULL,
									.location = -1};
			target->index_expressions =
				add_index_test(target, environment, lappend(list_copy(tests), evaluated));
		}
		if (tests != NIL)
			target->index_expressions = add_index_test(target, environment, tests);
	}
}

/* Raises an error unless the table has a primary key that rows can be hashed by. */
static void
describe_key(Target *target, Environment *environment, Relation table, bool by_id)
{
	Oid index_oid = compat_primary_key_index(table);
	Relation index;

	if (!OidIsValid(index_oid))
		ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("table %s has no primary key", target->name),
				errhint("A fold finds its rows by a primary key that is not deferrable."));

	index = index_open(index_oid, AccessShareLock);
	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		KeyColumn *key = &target->keys[target->nkeys];
		Column *column;
		TypeCacheEntry *type;

		key->column = index->rd_index->indkey.values[i] - 1;
		column = &environment->columns[key->column];
		if (by_id && strcmp(column->name, "id") != 0 && strcmp(column->name, "tenant_id") != 0)
			continue;
		target->nkeys++;
		type = lookup_type_cache(column->type, TYPECACHE_EQ_OPR | TYPECACHE_HASH_PROC);
		if (!OidIsValid(type->hash_proc) || column->generated != NULL ||
			index->rd_index->indisexclusion)
			ereport(
				ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a fold cannot use column \"%s\" of table %s as a key", column->name,
					   target->name),
				errdetail(
					"A key column needs a hashable type and plain equality, and cannot be generated."));

		if (!has_one_spelling(index, i, column))
			target->per_event = "has a key whose equal values can be spelt differently";
		key->equality = type->eq_opr;
		fmgr_info(type->hash_proc, &key->hash);
		fmgr_info(get_opcode(type->eq_opr), &key->equal);
		column->is_key = true;
		column->read_only = "part of the key";
	}
	index_close(index, AccessShareLock);
}

/*
 * Has the table a trigger on writes?  Even a statement's sees the rows, in the table or in a
 * transition table.
 */
static bool
has_triggers(Relation table)
{
	for (int i = 0; table->trigdesc != NULL && i < table->trigdesc->numtriggers; i++)
	{
		if (table->trigdesc->triggers[i].tgtype &
			(TRIGGER_TYPE_INSERT | TRIGGER_TYPE_UPDATE | TRIGGER_TYPE_DELETE))
			return true;
	}
	return false;
}

/* Counts the table's NOT NULL and CHECK constraints and its computed indexes. */
static int
count_constraints(Relation table)
{
	TupleDesc desc = RelationGetDescr(table);
	int count = desc->constr != NULL ? desc->constr->num_check : 0;
	ListCell *cell;

	for (int i = 0; i < desc->natts; i++)
		count += TupleDescAttr(desc, i)->attnotnull;
	foreach(cell, RelationGetIndexList(table))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		count +=
			RelationGetIndexExpressions(index) != NIL || RelationGetIndexPredicate(index) != NIL;
		index_close(index, AccessShareLock);
	}
	return count;
}

/* Does the partition compute a column in another way than the table does? */
static bool
generates_differently(Relation table, Relation part)
{
	for (int i = 0; i < RelationGetNumberOfAttributes(part); i++)
	{
		Form_pg_attribute own = TupleDescAttr(RelationGetDescr(part), i);
		AttrNumber number;

		if (own->attisdropped || !own->attgenerated)
			continue;
		number = get_attnum(RelationGetRelid(table), NameStr(own->attname));
		if (!equal(map_partition_varattnos(list_make1(build_column_default(part, i + 1)), 1, table,
										   part),
				   list_make1(build_column_default(table, number))))
			return true;
	}
	return false;
}

/* Adds the columns on which it depends whether a row conflicts with another in this index. */
static void
note_unique_columns(Target *target, Relation index)
{
	Bitmapset *used = NULL;
	int member = -1;

	for (int i = 0; i < index->rd_index->indnkeyatts; i++)
	{
		if (index->rd_index->indkey.values[i] > 0)
			used = bms_add_member(used, index->rd_index->indkey.values[i] -
											FirstLowInvalidHeapAttributeNumber);
	}
	pull_varattnos((Node *) RelationGetIndexExpressions(index), 1, &used);
	pull_varattnos((Node *) RelationGetIndexPredicate(index), 1, &used);

	target->has_unique = true;
	while ((member = bms_next_member(used, member)) >= 0)
	{
		AttrNumber number = member + FirstLowInvalidHeapAttributeNumber;

		/* A partition has numbers of its own, and 0 is the whole row. */
		if (number > 0)
			target->unique_columns = bms_add_member(
				target->unique_columns,
				target_find_column(target, get_attname(index->rd_index->indrelid, number, false)));
		else
			target->unique_columns =
				bms_add_range(target->unique_columns, 0, target->desc->natts - 1);
	}
}

/* Looks for whatever could tell one write per batch from one per event. */
static void
inspect_part(Target *target, Relation table, Relation part)
{
	bool is_partition = part->rd_id != table->rd_id;
	bool checks_more = is_partition && count_constraints(part) != count_constraints(table);
	bool generates = is_partition && generates_differently(table, part);
	ListCell *cell;

	target->has_stricter_partition |= checks_more || generates;
	if (has_triggers(part))
		target->per_event = "has triggers or foreign keys";
	else if (part->rd_rel->relrowsecurity && !row_security_is_by_tenant_only(part))
		target->per_event = "has row-level security";
	else if (part->rd_rules != NULL)
		target->per_event = "has rewrite rules";
	else if (checks_more)
		target->per_event = "has a partition with constraints or computed indexes of its own";
	else if (generates)
		target->per_event = "has a partition with a generation expression of its own";

	foreach(cell, RelationGetIndexList(part))
	{
		Relation index = index_open(lfirst_oid(cell), AccessShareLock);

		if (index->rd_index->indisprimary)
			target->key_names = lappend(target->key_names, pstrdup(RelationGetRelationName(index)));
		else if (index->rd_index->indisunique || index->rd_index->indisexclusion)
		{
			note_unique_columns(target, index);
			target->has_stricter_partition |= is_partition && !index->rd_rel->relispartition;
		}
		index_close(index, AccessShareLock);
	}
}

/*
 * Describes a fold's table, and sets up the environment's columns, with room for a document's members.
 * With by_id, the key leaves out what partitioning has added to the primary key.
 */
void
target_describe(Target *target, Environment *environment, Relation table, int extra_columns,
				bool by_id)
{
	TupleDesc desc = RelationGetDescr(table);
	ListCell *cell;

	target->relid = RelationGetRelid(table);
	target->name = names_of_relation(target->relid);
	target->desc = CreateTupleDescCopy(desc);
	target->array_type = get_array_type(desc->tdtypeid);
	target->partitioned = table->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;
	target->has_checks = desc->constr != NULL && desc->constr->num_check > 0;
	target->relids = target->partitioned ? find_all_inheritors(target->relid, NoLock, NULL)
										 : list_make1_oid(target->relid);

	target->tenant_setting = row_security_tenant_setting(table);

	environment->ncolumns = desc->natts + extra_columns;
	environment->columns = palloc0(environment->ncolumns * sizeof(Column));
	describe_columns(target, environment, table);
	describe_key(target, environment, table, by_id);
	describe_indexes(target, environment, table);

	foreach(cell, target->relids)
	{
		Relation part = try_table_open(lfirst_oid(cell), AccessShareLock);

		CHECK_FOR_INTERRUPTS();
		if (part == NULL)
			continue;
		inspect_part(target, table, part);
		table_close(part, AccessShareLock);
	}
}

/* Its index in the row, or -1. */
int
target_find_column(const Target *target, const char *name)
{
	for (int i = 0; i < target->desc->natts; i++)
	{
		if (strcmp(NameStr(TupleDescAttr(target->desc, i)->attname), name) == 0)
			return i;
	}
	return -1;
}
