/*
 * tables.c
 *		Access to the extension's own tables.
 *
 * Nobody is granted any right on them, since whoever can write a projection's
 * owner can run code as anyone.  They are reached as their own owner.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/namespace.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "base/hints.h"
#include "base/settings.h"
#include "catalog/tables.h"

static Oid definitions_relid = InvalidOid;
static Oid owner = InvalidOid;

/* Finds and locks the definitions table.  False if it has just been dropped. */
bool
tables_locate(void)
{
	Oid relid = get_relname_relid("projection_definition", get_namespace_oid(EXTENSION_NAME, true));
	Relation table = OidIsValid(relid) ? try_table_open(relid, AccessShareLock) : NULL;

	if (table == NULL)
		return false;
	definitions_relid = relid;
	owner = table->rd_rel->relowner;
	table_close(table, NoLock);
	return true;
}

Oid
tables_definitions_relid(void)
{
	return definitions_relid;
}

/* The caller has called cache_get() in this transaction. */
SqlResult
tables_run(const char *sql, const Value *args)
{
	Assert(OidIsValid(owner));
	return sql_run(owner, sql, args);
}

/* The same through hints_run(). */
SqlResult
tables_run_on_row(const char *table, uint64 row, const char *sql, const Value *args)
{
	return hints_run(owner, get_relname_relid(table, get_rel_namespace(definitions_relid)), row,
					 sql, args);
}

/* Makes every process read the definitions again, this one included. */
void
tables_announce_change(void)
{
	Assert(OidIsValid(definitions_relid));
	CacheInvalidateRelcacheByRelid(definitions_relid);
	CommandCounterIncrement();
}
