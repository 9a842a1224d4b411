/*
 * map.h
 *		Compiles the expressions that make an event of a table's row.
 */
#ifndef PD_MAP_H
#define PD_MAP_H

#include "nodes/primnodes.h"
#include "utils/relcache.h"

#include "base/role.h"
#include "store/store.h"

#define MAX_MAP_BYTES 10000

/* What a map gives besides the fields of an event.  These continue EventField. */
enum
{
	MAP_STREAM_TYPE = EVENT_NFIELDS,
	MAP_IS_ARCHIVED,
	MAP_FILTER,
	MAP_NFIELDS
};

/* The fields that mapper.c fills in where the map leaves them out. */
#define MAP_DEFAULTED_FIELDS                                                                       \
	(FIELD(EVENT_ID) | FIELD(EVENT_VERSION) | FIELD(EVENT_TYPE) | FIELD(EVENT_TENANT_ID))

/* For one table or partition, each of which numbers its columns in its own way. */
typedef struct CompiledMap
{
	Expr *fields[MAP_NFIELDS];		 /* NULL if it is not mapped */
	AttrNumber columns[MAP_NFIELDS]; /* where a field is a column as it is stored */
	bool assumes_utc;				 /* its timestamp has no zone */
} CompiledMap;

extern void map_enter(const Store *store, RoleScope *scope);
extern void map_inspect(TableMap *map, Oid relid);
extern const CompiledMap *map_compile(const Store *store, Relation table);
extern bool map_has_field(const Store *store, const char *name);
extern void map_require_field(const Store *store, const char *name);

#endif
