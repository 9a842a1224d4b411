/*
 * resolve.h
 *		From the names in a call to a store, a projection and its shards.
 */
#ifndef PD_RESOLVE_H
#define PD_RESOLVE_H

#include "api/args.h"
#include "catalog/cache.h"
#include "catalog/choice.h"

#define RESOLVE_LOCK 0x01		 /* lock the shards, and wake them at the end */
#define RESOLVE_ANY_TENANT 0x02	 /* a tenant of a store that is not partitioned is allowed */
#define RESOLVE_TO_READ 0x04	 /* the caller need not control the projection */
#define RESOLVE_WHOLE 0x08		 /* no tenant is allowed, and the store may be broken */
#define RESOLVE_IF_EXISTS 0x10	 /* an unknown name or store gives no projection */
#define RESOLVE_PAST_TENANT 0x20 /* an unknown tenant gives no lanes */
#define RESOLVE_MEMBER 0x40 /* a member of a composite stands for itself, not for the composite */

extern char *resolve_schema_name(const char *text);

extern Store *resolve_store(const Args *args);
extern Store *resolve_store_to_append(const Args *args);
extern Projection *resolve_by_name(const Store *store, const char *name);
extern Choice resolve_shards(const Args *args, int flags);
extern List *resolve_all(const Args *args, int flags);

#endif
