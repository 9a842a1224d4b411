/*
 * changes.c
 *		Telling whether the system catalogs may have changed.
 *
 * For results that are cheap enough to work out again after any change to a
 * table, type, function or role.
 */
#include "postgres.h"

#include "utils/inval.h"
#include "utils/syscache.h"

#include "base/changes.h"

#define RELATION_BUCKETS 256

static uint64 count = 0;

/* Changes to any function or to all relations at once, and to the relations of each bucket. */
static uint64 general_count = 1;
static uint64 relation_counts[RELATION_BUCKETS];

static void
relation_changed(Datum arg, Oid relid)
{
	count++;
	if (OidIsValid(relid))
		relation_counts[relid % RELATION_BUCKETS]++;
	else
		general_count++;
}

static void
catalog_changed(Datum arg, int cache, uint32 hash)
{
	count++;
	general_count += cache == PROCOID || cache == OPEROID || cache == CASTSOURCETARGET;
}

/*
 * Returns a counter of the catalog changes that this process has seen, which is never zero.
 * Take it before working out a result; the result holds while the counter is the same.
 */
uint64
changes_count(void)
{
	static const int caches[] = {PROCOID,		   TYPEOID, OPEROID,	   NAMESPACEOID,
								 CASTSOURCETARGET, AUTHOID, AUTHMEMROLEMEM};

	if (count == 0)
	{
		CacheRegisterRelcacheCallback(relation_changed, (Datum) 0);
		for (size_t i = 0; i < lengthof(caches); i++)
			CacheRegisterSyscacheCallback(caches[i], catalog_changed, (Datum) 0);
		count++;
	}
	return count;
}

/* Like changes_count(), for a costly result that rests only on these relations and on functions. */
uint64
changes_count_for(List *relids)
{
	uint64 sum;
	ListCell *cell;

	(void) changes_count();
	sum = general_count;
	foreach(cell, relids)
		sum += relation_counts[lfirst_oid(cell) % RELATION_BUCKETS];
	return sum;
}
