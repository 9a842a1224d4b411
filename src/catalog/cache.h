/*
 * cache.h
 *		This process's copy of the stores and projections.
 */
#ifndef PD_CACHE_H
#define PD_CACHE_H

#include "catalog/projection.h"

#define VERSION_MISMATCH_MESSAGE                                                                   \
	"projection_daemon library version " EXTENSION_VERSION " does not match installed version %s"
#define VERSION_MISMATCH_HINT                                                                      \
	"Run ALTER EXTENSION projection_daemon UPDATE, or restart the server to load a newer library."

/* It, and all that it points to, stays valid until the transaction ends. */
typedef struct Catalog
{
	List *stores;
	List *definitions; /* all Projections, by store, name and version */
	List *projections; /* those that have shards, which a composite's members have not */
} Catalog;

extern Catalog *cache_try_get(char **other_version);
extern Catalog *cache_get(void);

extern Store *cache_find_store(const Catalog *catalog, const char *name);
extern Projection *cache_find_projection(const Catalog *catalog, uint64 id);
extern Projection *cache_find_identity(const Catalog *catalog, const Store *store,
									   const char *identity);
extern List *cache_list_projections(const Catalog *catalog, const Store *store);
extern List *cache_list_definitions(const Catalog *catalog, const Store *store);

#endif
