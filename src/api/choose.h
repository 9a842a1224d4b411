/*
 * choose.h
 *		From the names in a call to a store, a projection and its shards.
 */
#ifndef PD_CHOOSE_H
#define PD_CHOOSE_H

#include "api/args.h"
#include "catalog/cache.h"
#include "control/choice.h"

#define CHOOSE_LOCK 0x01		/* lock the shards, and wake them at the end */
#define CHOOSE_ANY_TENANT 0x02	/* a tenant of a store that is not partitioned is allowed */
#define CHOOSE_TO_READ 0x04		/* the caller need not control the projection */
#define CHOOSE_WHOLE 0x08		/* no tenant is allowed, and the store may be broken */
#define CHOOSE_IF_EXISTS 0x10	/* an unknown name or store gives no projection */
#define CHOOSE_PAST_TENANT 0x20 /* an unknown tenant gives no lanes */
#define CHOOSE_MEMBER 0x40 /* a member of a composite stands for itself, not for the composite */

extern char *choose_schema_name(const char *text);

extern Store *choose_store(const Args *args);
extern Projection *choose_by_name(const Store *store, const char *name);
extern Choice choose_shards(const Args *args, int flags);
extern List *choose_all(const Args *args, int flags);

#endif
