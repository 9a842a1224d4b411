/*
 * databases.c
 *		The launcher's list of databases.
 *
 * Only a worker that is connected can tell whether a database has stores, so
 * each new one gets one visit.  If it has none, it is left alone from then on:
 * attach_store() announces itself.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "catalog/pg_database.h"

#include "base/settings.h"
#include "daemon/databases.h"
#include "daemon/queue.h"
#include "store/watch.h"

/* What datconnlimit holds after an interrupted DROP DATABASE. */
#define CONNECTION_LIMIT_INVALID (-2)

/*
 * Brings our entry for a row of pg_database up to date.  A database that has become
 * connectable gets an upkeep task, so that a worker looks for stores in it.
 */
static void
note_database(Form_pg_database row, uint64 scan)
{
	static bool limit_logged = false;
	bool connectable =
		row->datallowconn && !row->datistemplate && row->datconnlimit != CONNECTION_LIMIT_INVALID;
	Database *database;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	database = shared_enter_database(row->oid);
	if (database != NULL)
	{
		TaskKey key = queue_upkeep_key(row->oid);

		if (connectable && !database->connectable)
			(void) queue_wake_locked(database, &key, WAKE_WRITTEN | WAKE_FORCE);
		database->listed = true;
		database->connectable = connectable;
		database->scan = scan;
	}
	LWLockRelease(&shared->lock);

	if (database == NULL && !limit_logged)
	{
		limit_logged = true;
		ereport(
			WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
			errmsg("projection_daemon serves at most %d databases", MAX_DATABASES),
			errdetail("Database \"%s\" is the first that it leaves out.", NameStr(row->datname)));
	}
}

/*
 * Forgets the databases that the scan has not seen, once no worker or command uses their
 * entries.  An entry that a backend added during the scan has the scan's number, and
 * stays.
 */
static void
remove_dropped(uint64 scan)
{
	dlist_mutable_iter iterator;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	dlist_foreach_modify(iterator, &shared->databases)
	{
		Database *database = dlist_container(Database, link, iterator.cur);
		bool has_slot = false;

		if (database->scan == scan)
			continue;
		database->listed = false;
		for (int i = 0; i < settings_max_workers; i++)
			has_slot |= shared->slots[i].database == database->oid;
		if (database->blockers == 0 && !has_slot)
		{
			watch_keep_only(database->oid, NIL, DT_NOEND);
			shared_remove_database(database);
		}
	}
	LWLockRelease(&shared->lock);
}

/* Reads pg_database, and adds and removes our entries to match.  Only the launcher calls it. */
void
databases_scan(void)
{
	Relation table;
	TableScanDesc rows;
	HeapTuple tuple;
	uint64 scan;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	shared->scan_wanted = false;
	scan = ++shared->scan;
	LWLockRelease(&shared->lock);

	StartTransactionCommand();
	table = table_open(DatabaseRelationId, AccessShareLock);
	rows = table_beginscan_catalog(table, 0, NULL);
	while ((tuple = heap_getnext(rows, ForwardScanDirection)) != NULL)
		note_database((Form_pg_database) GETSTRUCT(tuple), scan);
	table_endscan(rows);
	table_close(table, AccessShareLock);
	CommitTransactionCommand();

	remove_dropped(scan);
}

/*
 * Wakes the upkeep of each database that has stores, so that one without a worker also
 * acts on a changed setting.
 */
void
databases_wake_all(void)
{
	dlist_mutable_iter iterator;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	dlist_foreach_modify(iterator, &shared->databases)
	{
		Database *database = dlist_container(Database, link, iterator.cur);
		TaskKey key = queue_upkeep_key(database->oid);

		if (!database->has_stores)
			continue;
		(void) queue_wake_locked(database, &key, WAKE_FORCE);
		queue_notify(database);
	}
	LWLockRelease(&shared->lock);
}
