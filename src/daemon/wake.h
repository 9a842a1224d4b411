/*
 * wake.h
 *		Wakes the workers when a transaction ends.
 */
#ifndef PD_WAKE_H
#define PD_WAKE_H

#include "catalog/projection.h"
#include "store/lane.h"

extern void wake_install_hooks(void);

/* These take effect when the transaction ends, and do nothing without the preload. */
extern void wake_shards(const Projection *projection, List *lanes);
extern void wake_rebuilds(void);
extern void wake_database(void);
extern void wake_upkeep(void);
extern void wake_launcher(void);
extern void wake_after_copy(Oid relid);
extern void wake_after_arrival(Relation leaf);
extern void wake_after_prepared(void);
extern void wake_block_database(Oid oid);

/* This takes effect at once. */
extern void wake_mark_now(const Lane *lane);

#endif
