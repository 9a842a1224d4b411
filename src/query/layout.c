/*
 * layout.c
 *		The two tables of a query projection: the target, and the states behind it.
 *
 * Both are ordinary tables of the projection's owner, so a dump takes them along.  A key can be
 * NULL, which no index finds by equality, so rows are found by a hash.  That is an expression
 * of the index and no column, since a restore can change it, as it does an enum's.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "commands/defrem.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "storage/lmgr.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/ruleutils.h"

#include "base/names.h"
#include "query/layout.h"

/* These follow the target's name.  The first is the longest. */
#define STATE_SUFFIX "__state"
#define KEY_SUFFIX "__key"
#define HASH_SUFFIX "__hash"

/* A change of the target waits so many times for its readers before it holds up new ones. */
#define POLITE_WAITS 10

/* The qualified names of the target, which need not exist, and of its state table. */
List *
layout_name_tables(const char *target)
{
	RangeVar *table = makeRangeVarFromNameList(compat_parse_name(names_trim(target)));
	Oid relid = RangeVarGetRelid(table, NoLock, true);
	Oid namespace =
		OidIsValid(relid) ? get_rel_namespace(relid) : RangeVarGetCreationNamespace(table);
	const char *schema = get_namespace_name(namespace);

	if (isAnyTempNamespace(namespace))
		ereport(ERROR, errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("the target cannot be temporary"),
				errdetail("A worker cannot reach a table of this session."));
	if (strlen(table->relname) + strlen(STATE_SUFFIX) >= NAMEDATALEN)
		ereport(ERROR, errcode(ERRCODE_NAME_TOO_LONG),
				errmsg("the target's name can have at most %d bytes",
					   (int) (NAMEDATALEN - sizeof(STATE_SUFFIX))));
	return list_make2(
		quote_qualified_identifier(schema, table->relname),
		quote_qualified_identifier(schema, psprintf("%s" STATE_SUFFIX, table->relname)));
}

static void
describe_column(TupleDesc desc, int index, const char *name, const void *value)
{
	TupleDescInitEntry(desc, (AttrNumber) (index + 1), name, exprType(value), exprTypmod(value), 0);
	TupleDescInitEntryCollation(desc, (AttrNumber) (index + 1), exprCollation(value));
}

/* The state table's columns.  In memory, a row has one more for its place in the table. */
TupleDesc
layout_describe_slots(const Model *model, bool with_place)
{
	TupleDesc desc = CreateTemplateTupleDesc(list_length(model->slots) + with_place);

	foreach_ptr(Slot, slot, model->slots)
		describe_column(desc, foreach_current_index(slot), slot->name, slot->var);
	if (with_place)
		TupleDescInitEntry(desc, (AttrNumber) desc->natts, "place", TIDOID, -1, 0);
	return desc;
}

TupleDesc
layout_describe_target(const Model *model)
{
	TupleDesc desc = CreateTemplateTupleDesc(list_length(model->outputs));

	foreach_ptr(Output, output, model->outputs)
		describe_column(desc, foreach_current_index(output), output->name, output->value);
	return desc;
}

/* Texts, with commas between them. */
char *
layout_join(List *items)
{
	StringInfoData list;

	initStringInfo(&list);
	foreach_ptr(char, item, items)
		appendStringInfo(&list, "%s%s", foreach_current_index(item) > 0 ? ", " : "", item);
	return list.data;
}

/* Column names as a list in SQL, each after a prefix such as "t.". */
char *
layout_list_names(List *names, const char *prefix)
{
	List *items = NIL;

	foreach_ptr(char, name, names)
		items = lappend(items, psprintf("%s%s", prefix, quote_identifier(name)));
	return layout_join(items);
}

/* The same for Slots. */
char *
layout_list(List *slots, const char *prefix)
{
	List *names = NIL;

	foreach_ptr(Slot, slot, slots)
		names = lappend(names, unconstify(char *, slot->name));
	return layout_list_names(names, prefix);
}

/* The indexed expression for a list of values. */
char *
layout_hash(const char *values)
{
	return psprintf("pg_catalog.hash_record_extended(ROW(%s), 0)", values);
}

/* The slots for the inputs of aggregates with DISTINCT. */
List *
layout_distinct_slots(const Model *model)
{
	List *slots = NIL;

	foreach_ptr(Slot, slot, model_list_slots(model, SLOT_INPUT))
	{
		if (slot->measure != NULL && slot->measure->call->aggdistinct != NIL)
			slots = lappend(slots, slot);
	}
	return slots;
}

static void
run(const char *sql)
{
	(void) sql_run_once(SQL_AS_CALLER, sql, NULL);
}

static char *
define_column(const FormData_pg_attribute *column)
{
	return psprintf("%s %s%s", quote_identifier(NameStr(column->attname)),
					format_type_extended(column->atttypid, column->atttypmod,
										 FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY),
					OidIsValid(column->attcollation)
						? psprintf(" COLLATE %s", generate_collation_name(column->attcollation))
						: "");
}

/* Keys can be NULL, so no index can be the identity that a publication needs for an UPDATE. */
static void
create_table(const char *name, TupleDesc desc)
{
	List *columns = NIL;

	for (int i = 0; i < desc->natts; i++)
		columns = lappend(columns, define_column(TupleDescAttr(desc, i)));
	if (OidIsValid(names_find_relation(name, true)))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE), errmsg("table %s already exists", name),
				errdetail("A query projection creates its own tables."),
				errhint("Drop it, or choose another target."));
	run(psprintf("CREATE TABLE %s (%s)", name, layout_join(columns)));
	run(psprintf("ALTER TABLE %s REPLICA IDENTITY FULL", name));
}

void
layout_create_state(const Model *model)
{
	List *distinct = layout_distinct_slots(model);

	create_table(model->state_table, layout_describe_slots(model, false));
	run(psprintf("CREATE INDEX ON %s (%s%s%s)", model->state_table,
				 layout_hash(layout_list(model_list_slots(model, SLOT_PART | SLOT_KEY), "")),
				 model->input_number != NULL ? psprintf(", %s", model->input_number->name) : "",
				 distinct != NIL ? psprintf(", %s", layout_hash(layout_list(distinct, ""))) : ""));
	run(psprintf(
		"COMMENT ON TABLE %s IS %s", model->state_table,
		quote_literal_cstr(psprintf("private: aggregate states behind %s", model->target))));
}

/* Drops the state table, if it is still the owner's. */
void
layout_drop_state(const Projection *projection)
{
	const char *name = lsecond(projection->tables);
	StoreTable table = store_describe_table(names_find_relation(name, true));

	if (OidIsValid(table.relid) && table.owner == projection->owner)
		(void) sql_run_once(projection->owner, psprintf("DROP TABLE %s", name), NULL);
}

/* The target's index with this suffix, and perhaps a number after it; or none. */
static Oid
find_index(Oid target, const char *suffix)
{
	Relation table = table_open(target, AccessShareLock);
	List *indexes = RelationGetIndexList(table);
	ListCell *cell;

	table_close(table, NoLock);
	foreach(cell, indexes)
	{
		const char *name = get_rel_name(lfirst_oid(cell));
		size_t length = name != NULL ? strlen(name) : 0;

		while (length > 0 && isdigit((unsigned char) name[length - 1]))
			length--;
		if (length > strlen(suffix) &&
			strncmp(name + length - strlen(suffix), suffix, strlen(suffix)) == 0)
			return lfirst_oid(cell);
	}
	return InvalidOid;
}

/* A free name for it.  A table that has been renamed keeps the names of its indexes. */
static const char *
name_index(Oid target, const char *suffix)
{
	return quote_identifier(ChooseRelationName(get_rel_name(target), NULL, suffix + 1,
											   get_rel_namespace(target), false));
}

/* Adds the indexes that the target lacks.  Only HAVING deletes rows, which takes the hash. */
static void
index_target(const Model *model)
{
	Oid relid = names_find_relation(model->target, false);
	const char *keys = layout_list_names(model_list_key_columns(model), "");

	if (model->nkeys > 0 && !OidIsValid(find_index(relid, KEY_SUFFIX)))
		run(psprintf("CREATE UNIQUE INDEX %s ON %s (%s) NULLS NOT DISTINCT",
					 name_index(relid, KEY_SUFFIX), model->target, keys));
	if (model->nkeys > 0 && model->having != NULL && !OidIsValid(find_index(relid, HASH_SUFFIX)))
		run(psprintf("CREATE INDEX %s ON %s (%s)", name_index(relid, HASH_SUFFIX), model->target,
					 layout_hash(keys)));
}

void
layout_create_target(const Model *model)
{
	create_table(model->target, layout_describe_target(model));
	index_target(model);
}

/* The names of a table's columns from the first that is not as wanted.  *matching gets the number before that. */
static List *
compare_columns(const char *name, TupleDesc wanted, int *matching)
{
	Relation table = table_open(names_find_relation(name, false), AccessShareLock);
	List *others = NIL;

	*matching = 0;
	for (int i = 0; i < table->rd_att->natts; i++)
	{
		const FormData_pg_attribute *has = TupleDescAttr(table->rd_att, i);
		const FormData_pg_attribute *wants =
			others == NIL && *matching < wanted->natts ? TupleDescAttr(wanted, *matching) : NULL;

		if (has->attisdropped)
			continue;
		if (wants != NULL && strcmp(NameStr(has->attname), NameStr(wants->attname)) == 0 &&
			has->atttypid == wants->atttypid && has->atttypmod == wants->atttypmod &&
			has->attcollation == wants->attcollation)
			(*matching)++;
		else
			others = lappend(others, pstrdup(NameStr(has->attname)));
	}
	table_close(table, NoLock);
	return others;
}

/* Raises an error unless the table has these columns and no others, and if need be under the same numbers. */
static void
check_columns(const char *table, TupleDesc wanted, bool by_number)
{
	int matching;

	if (compare_columns(table, wanted, &matching) != NIL || matching < wanted->natts ||
		(by_number &&
		 get_attnum(names_find_relation(table, false),
					NameStr(TupleDescAttr(wanted, matching - 1)->attname)) != matching))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("table %s no longer has the columns that its projection's query needs", table),
			errhint("Undo the change, or call rebuild() with online => true."));
}

/* Its rows are found by ctid. */
void
layout_check_state(const Model *model)
{
	Oid relid = names_find_relation(model->state_table, false);

	if (get_rel_relkind(relid) != RELKIND_RELATION ||
		find_inheritance_children(relid, NoLock) != NIL)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("%s is not a plain table without children", model->state_table),
				errhint("Drop it, and call rebuild() with online => true."));
	check_columns(model->state_table, layout_describe_slots(model, false), true);
}

void
layout_check_target(const Model *model)
{
	check_columns(model->target, layout_describe_target(model), false);
}

static bool
has_same_key(const Model *model, Oid index)
{
	Relation relation = index_open(index, AccessShareLock);
	List *columns = NIL;

	for (int i = 0; i < relation->rd_index->indnatts; i++)
	{
		char *name =
			get_attname(relation->rd_index->indrelid, relation->rd_index->indkey.values[i], true);

		columns = lappend(columns, name != NULL ? name : pstrdup(""));
	}
	index_close(relation, AccessShareLock);
	return strcmp(layout_list_names(columns, ""),
				  layout_list_names(model_list_key_columns(model), "")) == 0;
}

/* While a request for the lock waits, so does every new reader.  So it first lets the present ones end. */
static void
lock_out_readers(Oid relid)
{
	LOCKTAG tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
	for (int i = 0; i < POLITE_WAITS && !ConditionalLockRelationOid(relid, AccessExclusiveLock);
		 i++)
		WaitForLockers(tag, AccessExclusiveLock, false);
	LockRelationOid(relid, AccessExclusiveLock);
}

/*
 * Gives an emptied target the query's columns and key.  It stays the same table, with its
 * privileges, and with the views on its first columns.  Readers are locked out only by a change.
 */
void
layout_adapt_target(const Model *model)
{
	Oid relid = names_find_relation(model->target, false);
	Oid indexes[] = {find_index(relid, KEY_SUFFIX), find_index(relid, HASH_SUFFIX)};
	bool keeps_key = OidIsValid(indexes[0]) && has_same_key(model, indexes[0]);
	TupleDesc wanted = layout_describe_target(model);
	List *changes = NIL;
	int matching;

	foreach_ptr(char, name, compare_columns(model->target, wanted, &matching))
		changes = lappend(changes, psprintf("DROP %s", quote_identifier(name)));
	for (int i = matching; i < wanted->natts; i++)
		changes = lappend(changes, psprintf("ADD %s", define_column(TupleDescAttr(wanted, i))));
	if (changes != NIL || (!keeps_key && OidIsValid(indexes[0])))
		lock_out_readers(relid);
	for (size_t i = 0; i < lengthof(indexes) && !keeps_key; i++)
	{
		if (OidIsValid(indexes[i]))
			run(psprintf("DROP INDEX %s", names_of_relation(indexes[i])));
	}
	if (changes != NIL)
		run(psprintf("ALTER TABLE %s %s", model->target, layout_join(changes)));
	index_target(model);
}
