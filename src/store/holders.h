/*
 * holders.h
 *		The transactions that may still add an event to a lane.
 */
#ifndef PD_HOLDERS_H
#define PD_HOLDERS_H

#include "nodes/pg_list.h"

#include "store/lane.h"

extern Size holders_shmem_size(void);
extern void holders_shmem_init(void);
extern void holders_note_read_only(void);
extern void holders_stand_aside(bool aside);

/* Holders are lists of VirtualTransactionId, and never include the caller. */
extern List *holders_list(const Lane *lane);
extern List *holders_drop_ended(List *holders);
extern void holders_wait(List *holders);
extern List *holders_ids(List *holders);
extern List *holders_describe(List *ids);

#endif
