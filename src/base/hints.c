/*
 * hints.c
 *		Finding a row that is updated for every event, however many old versions it has.
 *
 * While some transaction keeps an old snapshot, no version of a position or a
 * mark can be removed, and an index leads through all of them.  So each process
 * remembers where it last saw the row, and goes on from there.
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/relscan.h"
#include "access/table.h"
#include "access/tableam.h"
#include "catalog/pg_class.h"
#include "common/hashfn.h"
#include "storage/bufmgr.h"
#include "storage/lockdefs.h"
#include "utils/relcache.h"
#include "utils/snapmgr.h"
#include "utils/snapshot.h"

#include "base/hints.h"

#define HINT_SETS 512
#define HINTS_PER_SET 8

typedef struct Hint
{
	uint64 row;
	ItemPointerData place;
} Hint;

static Hint hints[HINT_SETS][HINTS_PER_SET];

/* The row's hint, or else a free one, or else one to replace.  Two busy rows must not evict each other. */
static Hint *
find_hint(uint64 row)
{
	Hint *set = hints[row % HINT_SETS];
	Hint *spare = &set[row / HINT_SETS % HINTS_PER_SET];

	for (int i = 0; i < HINTS_PER_SET; i++)
	{
		if (set[i].row == row)
			return &set[i];
		if (set[i].row == 0)
			spare = &set[i];
	}
	return spare;
}

/*
 * Frees the space of a page's dead versions if it is short of room.  Otherwise only a scan does, so
 * a row that is reached by its place would fill one page after another, with an index entry for each.
 */
static void
prune_page(Relation table, ItemPointer place)
{
	Buffer buffer;

	if (table->rd_tableam != GetHeapamTableAmRoutine())
		return;
	buffer = ReadBuffer(table, ItemPointerGetBlockNumber(place));

	/* A guess needs no lock.  A low fillfactor alone would prune at each update. */
	if (PageGetExactFreeSpace(BufferGetPage(buffer)) < BLCKSZ / 10)
		heap_page_prune_opt(table, buffer);
	ReleaseBuffer(buffer);
}

/* Follows the updates that others have made since.  False if the place is gone. */
static bool
follow_updates(Oid relid, ItemPointer place)
{
	Relation table = try_table_open(relid, AccessShareLock);
	bool valid = table != NULL && table->rd_rel->relkind == RELKIND_RELATION;

	if (valid)
	{
		Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
		TableScanDesc scan = table_beginscan_tid(table, snapshot);

		valid = table_tuple_tid_valid(scan, place);
		if (valid)
		{
			table_tuple_get_latest_tid(scan, place);
			prune_page(table, place);
		}
		table_endscan(scan);
		UnregisterSnapshot(snapshot);
	}
	if (table != NULL)
		table_close(table, NoLock);
	return valid;
}

static SqlResult
run_at(Oid role, const char *sql, const Value *args, ItemPointer place)
{
	Value all[SQL_MAX_ARGS + 1] = {0};
	StringInfoData text;
	const char *found;
	int count = 0;

	for (; OidIsValid(args[count].type); count++)
		all[count] = args[count];
	all[count] = value_of(TIDOID, PointerGetDatum(place));

	initStringInfo(&text);
	for (; (found = strstr(sql, ROW_HINT)) != NULL; sql = found + strlen(ROW_HINT))
		appendStringInfo(&text, "%.*sctid = $%d AND ", (int) (found - sql), sql, count + 1);
	appendStringInfoString(&text, sql);
	return sql_run(role, text.data, all);
}

/* Where the row, which "row" is a hash of, is now if it is still where it was last seen.  False if that is not known. */
bool
hints_recall(Oid relid, uint64 row, ItemPointer place)
{
	const Hint *hint = find_hint(hash_combine64(row, relid));

	*place = hint->place;
	return hint->row == hash_combine64(row, relid) && follow_updates(relid, place);
}

/* Notes where the row has been found or, given NULL, that it has not. */
void
hints_remember(Oid relid, uint64 row, const ItemPointerData *place)
{
	Hint *hint = find_hint(hash_combine64(row, relid));

	*hint = place != NULL ? (Hint){hash_combine64(row, relid), *place} : (Hint){0};
}

/*
 * Like sql_run(), for a statement on one row, which "row" is a hash of.  Its last
 * result column is ctid.  A wrong hint finds nothing, and only costs a second try.
 */
SqlResult
hints_run(Oid role, Oid relid, uint64 row, const char *sql, const Value *args)
{
	SqlResult result = {0};
	ItemPointerData place;
	bool isnull;

	if (hints_recall(relid, row, &place))
		result = run_at(role, sql, args, &place);
	if (result.count == 0)
		result = sql_run(role, sql, args);
	hints_remember(relid, row,
				   result.count > 0
					   ? (ItemPointer) DatumGetPointer(heap_getattr(
							 result.tuples[0], result.desc->natts, result.desc, &isnull))
					   : NULL);
	return result;
}
