/*
 * activity.c
 *		What this transaction has done to a table, by the server's own counters.
 *
 * They count whatever role, trigger or function has done it, and no policy hides
 * a row from them.  Only the difference between two readings means anything.
 */
#include "postgres.h"

#include "access/table.h"
#include "pgstat.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/rel.h"

#include "base/activity.h"

/* Turns the counters on, if track_counts is off, until the caller's level of settings is closed. */
void
activity_start_counting(void)
{
	if (!pgstat_track_counts)
		(void) set_config_option("track_counts", "on", PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE,
								 true, 0, false);
}

static int64
read_counter(PGFunction counter, Oid relid)
{
	return DatumGetInt64(DirectFunctionCall1(counter, ObjectIdGetDatum(relid)));
}

/* Returns how often this transaction has scanned these tables and their indexes. */
int64
activity_count_scans(List *relids)
{
	int64 scans = 0;
	ListCell *cell;
	ListCell *index;

	foreach(cell, relids)
	{
		Relation table = try_table_open(lfirst_oid(cell), AccessShareLock);

		if (table == NULL)
			continue;
		scans += read_counter(pg_stat_get_xact_numscans, lfirst_oid(cell));
		foreach(index, RelationGetIndexList(table))
			scans += read_counter(pg_stat_get_xact_numscans, lfirst_oid(index));
		table_close(table, AccessShareLock);
	}
	return scans;
}

/* Returns how many of a table's rows this transaction has updated or deleted. */
int64
activity_count_changes(Oid relid)
{
	return read_counter(pg_stat_get_xact_tuples_updated, relid) +
		   read_counter(pg_stat_get_xact_tuples_deleted, relid);
}
