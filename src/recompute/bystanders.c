/*
 * bystanders.c
 *		Keeps a rebuild from changing tables that the projection does not own.
 *
 * Deleting its rows can reach others through a foreign key or inheritance.  Whether
 * it does is seen by doing it, and the error then takes it back.  That needs no
 * right on those tables, and is exact for any part of the rows.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/activity.h"
#include "base/names.h"
#include "recompute/bystanders.h"

typedef struct Bystander
{
	Oid relid;
	const char *foreign_key; /* NULL if it inherits */
	bool is_foreign;		 /* so that nothing is counted */
	int64 changes;
} Bystander;

/*
 * Lists the other tables that changing the projection's rows can reach, each with its count of
 * changes so far.  The caller is the projection's owner.
 */
List *
bystanders_note(const Projection *projection)
{
	List *bystanders = NIL;
	SqlResult rows = sql_run_once(
		GetUserId(),
		"WITH RECURSIVE tree (relid, owned) AS ("
		"  SELECT to_regclass(name)::oid, true FROM unnest($1) name"
		"  UNION SELECT inhrelid, owned AND relispartition"
		"  FROM tree JOIN pg_inherits ON inhparent = relid JOIN pg_class c ON c.oid = inhrelid),"
		" reached (relid, key) AS ("
		"  SELECT relid, NULL::text FROM tree WHERE NOT owned"
		"  UNION ALL SELECT conrelid, conname FROM pg_constraint WHERE contype = 'f'"
		"   AND (confdeltype IN ('c', 'n', 'd') OR confupdtype IN ('c', 'n', 'd'))"
		"   AND confrelid IN (SELECT relid FROM tree))"
		" SELECT relid, min(key), relkind = 'f' FROM reached JOIN pg_class c ON c.oid = relid"
		" WHERE NOT EXISTS (SELECT FROM tree WHERE owned AND tree.relid = reached.relid)"
		" GROUP BY 1, 3 ORDER BY 1",
		VALUES(value_text_list(
			(projection->composite != NULL ? projection->composite : projection)->tables)));

	activity_start_counting();
	while (sql_next(&rows))
	{
		Bystander *bystander = palloc(sizeof(Bystander));

		bystander->relid = DatumGetObjectId(sql_value(&rows).datum);
		bystander->foreign_key = sql_text(&rows);
		bystander->is_foreign = sql_bool(&rows);
		bystander->changes = activity_count_changes(bystander->relid);
		bystanders = lappend(bystanders, bystander);
	}
	return bystanders;
}

/* Raises an error if any of the tables has changed since bystanders_note(). */
void
bystanders_check(const Projection *projection, List *bystanders)
{
	const Bystander *example = NULL;
	int64 rows = 0;
	int tables = 0;

	foreach_ptr(Bystander, bystander, bystanders)
	{
		int64 changes = activity_count_changes(bystander->relid) - bystander->changes;

		if (changes == 0 && !bystander->is_foreign)
			continue;
		example = example != NULL ? example : bystander;
		rows += changes;
		tables++;
	}
	if (example == NULL)
		return;
	ereport(
		ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
		errmsg("rebuilding \"%s\" would change table %s, which it does not own", projection->name,
			   names_of_relation(example->relid)),
		errdetail("Rows that would be deleted or updated: " INT64_FORMAT
				  "%s. Tables: %d. That one is reached through %s.",
				  rows, example->is_foreign ? " or more" : "", tables,
				  example->foreign_key != NULL
					  ? psprintf("foreign key \"%s\"", example->foreign_key)
					  : "inheritance"),
		errhint("Move those rows away, or pass force => true. With online => true, only the rows "
				"that no event gives are deleted."));
}
