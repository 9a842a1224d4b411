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
#include "base/json.h"

static uint64 count = 0;

static void
relation_changed(Datum arg, Oid relid)
{
	count++;
}

static void
catalog_changed(Datum arg, int cache, uint32 hash)
{
	count++;
}

/* Never zero.  Keep it from before a result is worked out; the result holds while it is the same. */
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
