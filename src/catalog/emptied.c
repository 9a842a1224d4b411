/*
 * emptied.c
 *		Noticing that a projection's table has been truncated or replaced.
 *
 * Each table and partition that has been seen with rows has a note of its OID
 * and its file.  Another OID under that name is a loss.  So is another file
 * without rows, whereas one with rows is the work of VACUUM FULL or ALTER TABLE.
 *
 * Tenants' shards take notes side by side, and must not wait for each other.
 * So the notes have no key, and two may say the same.
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/rel.h"

#include "base/changes.h"
#include "base/memo.h"
#include "base/names.h"
#include "base/relations.h"
#include "catalog/emptied.h"
#include "catalog/tables.h"

#define OF_PROJECTION(projection)                                                                  \
	value_text((projection)->store->name), value_text((projection)->identity)

typedef enum Finding
{
	FOUND_AS_NOTED,
	FOUND_EMPTY, /* and it has no note */
	FOUND_NEW,	 /* it needs a note, or a new one */
	FOUND_LOST,
	FOUND_LOST_BEFORE
} Finding;

typedef struct Table
{
	Oid relid;
	const char *name;
	Oid file;
	bool has_rows;
	Finding finding;
} Table;

/* The projection's tables and their partitions, locked.  Without waiting, some may be left out. */
static List *
lock_tables(const Projection *projection, bool wait)
{
	List *locked = NIL;
	ListCell *cell;
	ListCell *part;

	foreach(cell, projection->tables)
	{
		Oid root = wait ? relations_lock(lfirst(cell), AccessShareLock, NULL, NULL)
						: names_find_relation(lfirst(cell), true);

		if (!OidIsValid(root))
			continue;
		foreach(part, list_append_unique_oid(relations_list_leaves(root), root))
		{
			CHECK_FOR_INTERRUPTS();
			if (wait)
				LockRelationOid(lfirst_oid(part), AccessShareLock);
			if (wait || ConditionalLockRelationOid(lfirst_oid(part), AccessShareLock))
				locked = lappend_oid(locked, lfirst_oid(part));
		}
	}
	return locked;
}

/* Compares a locked table with its notes. */
static Table
examine(const Projection *projection, Oid relid)
{
	Relation relation = try_relation_open(relid, AccessShareLock);
	Table table = {.relid = relid, .finding = FOUND_AS_NOTED};
	SqlResult row;
	bool readable;
	bool noted = false;
	bool same_table = false;
	bool same_file = false;

	if (relation == NULL)
		return table;
	table.name = names_of_relation(relid);
	table.file = relation->rd_rel->relfilenode;
	readable = RelationIsPermanent(relation) || !RecoveryInProgress();
	relation_close(relation, AccessShareLock);

	row =
		tables_select(TABLE_TABLE_NOTE, VALUES(OF_PROJECTION(projection), value_text(table.name)));
	while (sql_next(&row))
	{
		bool is_same = DatumGetObjectId(sql_value(&row).datum) == relid;

		noted = true;
		same_table |= is_same;
		same_file |= DatumGetObjectId(sql_value(&row).datum) == table.file && is_same;
		if (sql_bool(&row))
			table.finding = FOUND_LOST_BEFORE;
	}
	if (table.finding == FOUND_LOST_BEFORE || same_file || !readable)
		return table;

	table.has_rows = relations_has_rows(relid, NULL, NULL);
	if (noted && !(same_table && table.has_rows))
		table.finding = FOUND_LOST;
	else
		table.finding = table.has_rows ? FOUND_NEW : FOUND_EMPTY;
	return table;
}

/* Deletes the notes with this key that nobody else is deleting, and returns whether there were any. */
static bool
delete_notes(const Value *key)
{
	SqlResult rows = tables_select(TABLE_TABLE_NOTE, key);
	bool any = false;

	while (sql_next(&rows))
		any |= tables_remove(TABLE_TABLE_NOTE, tables_place(&rows), false);
	return any;
}

/* Brings the notes up to date.  True if they were, and need no look until the catalogs change. */
static bool
take_notes(const Projection *projection, List *relids, bool by_others)
{
	bool settled = true;
	ListCell *cell;

	foreach(cell, relids)
	{
		Table table = examine(projection, lfirst_oid(cell));
		bool lost = table.finding == FOUND_LOST && by_others;

		settled &= table.finding == FOUND_AS_NOTED;
		if (table.finding != FOUND_NEW && table.finding != FOUND_LOST)
			continue;
		(void) delete_notes(VALUES(OF_PROJECTION(projection), value_text(table.name)));
		if (lost || table.has_rows)
			tables_insert(TABLE_TABLE_NOTE,
						  VALUES(OF_PROJECTION(projection), value_text(table.name),
								 value_of(OIDOID, table.relid), value_of(OIDOID, table.file),
								 value_bool(lost)));
		if (lost)
			ereport(LOG,
					errmsg("projection_daemon: table %s of \"%s\" has been truncated or replaced",
						   table.name, projection->identity),
					errhidestmt(true));
	}
	return settled;
}

/* Stops a shard before it builds a row from nothing. */
static void
refuse_lost(const Projection *projection, List *relids)
{
	ListCell *cell;

	foreach(cell, relids)
	{
		Table table = examine(projection, lfirst_oid(cell));

		if (table.finding == FOUND_LOST || table.finding == FOUND_LOST_BEFORE)
			ereport(
				ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg(
					"table %s has been truncated or replaced, and lacks the earlier events; rebuild the projection, or call resume() to go on without them",
					table.name));
	}
}

/*
 * A batch calls this before its events and after them.  The locks last, so
 * whatever the second call finds is the projection's own doing.  The first
 * raises an error if a table has lost its rows.
 */
void
emptied_watch(const Projection *projection, bool before_events)
{
	static Memo settled;
	List *relids = lock_tables(projection, true);
	uint64 changes = changes_count();
	uint64 *settled_at = memo_get(&settled, projection->generation, projection->id, sizeof(uint64));

	if (*settled_at == changes)
		return;
	if (before_events)
		refuse_lost(projection, relids);
	if (take_notes(projection, relids, before_events))
		*settled_at = changes;
}

/* Takes notes outside a batch, waiting for no lock. */
void
emptied_look(const Projection *projection)
{
	(void) take_notes(projection, lock_tables(projection, false), true);
}

/* The names of the tables that have lost their rows.  It writes nothing, and keeps no lock. */
List *
emptied_list(const Projection *projection)
{
	List *names = NIL;
	ListCell *cell;

	foreach(cell, lock_tables(projection, false))
	{
		Table table = examine(projection, lfirst_oid(cell));

		if (table.finding == FOUND_LOST || table.finding == FOUND_LOST_BEFORE)
			names = lappend(names, unconstify(char *, table.name));
		UnlockRelationOid(table.relid, AccessShareLock);
	}
	return names;
}

/* Accepts the projection's tables as they are now. */
void
emptied_forget(const Projection *projection)
{
	if (delete_notes(VALUES(OF_PROJECTION(projection))))
		tables_announce_change(TABLE_PROJECTION_DEFINITION);
}

/* Gives the notes to another projection, which heeds those on the tables that it owns. */
void
emptied_move(const Projection *from, const Projection *to)
{
	SqlResult rows = tables_select(TABLE_TABLE_NOTE, VALUES(OF_PROJECTION(from)));

	while (sql_next(&rows))
	{
		Value note[7] = {OF_PROJECTION(to)};

		for (int i = 2; i < 6; i++)
			note[i] = sql_value(&rows);
		tables_insert(TABLE_TABLE_NOTE, note);
	}
	if (from->kind != KIND_COMPOSITE)
		emptied_forget(from);
}
