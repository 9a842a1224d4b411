/*
 * readers.h
 *		The sessions that wait in receive(), and waking one of them.
 */
#ifndef PD_READERS_H
#define PD_READERS_H

#include "daemon/shared.h"

extern Size readers_shmem_size(void);
extern void readers_shmem_init(void);

/* For a reader. */
extern uint64 readers_listen(uint64 projection_id, uint64 lane_id);
extern bool readers_sleep(TimestampTz until, bool is_content);
extern void readers_leave(bool has_looked);

extern void readers_alert_if_blocking(void);
extern void readers_wake_all(void);

/* The key is a shard's. */
extern void readers_wake(const TaskKey *key);
extern void readers_wake_rival(const TaskKey *key);
extern bool readers_wake_locked(const TaskKey *key);

#endif
