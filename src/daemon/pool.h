/*
 * pool.h
 *		Worker slots, as workers and other backends use them.
 */
#ifndef PD_POOL_H
#define PD_POOL_H

#include "base/clock.h"
#include "daemon/shared.h"

/* A worker that fails before it has connected will probably do so again, so the next one waits. */
#define FAILED_START_DELAY SECS(1)

/* This worker's slot; NULL in any other process. */
extern WorkerSlot *my_slot;

extern WorkerSlot *pool_attach(int index, uint32 generation);
extern bool pool_should_leave(WorkerSlot *slot);
extern void pool_resign(WorkerSlot *slot);

extern bool pool_block_database(Oid oid);
extern void pool_await_workers(Oid oid);
extern void pool_unblock_database(Oid oid);

extern bool pool_is_short_of_slots(void);
extern bool pool_has_launcher(void);
extern bool pool_has_worker(Oid oid);

/* This needs the lock. */
extern int pool_count_workers(Oid oid);

#endif
