/*
 * settings.h
 *		The projection_daemon.* settings.
 */
#ifndef PD_SETTINGS_H
#define PD_SETTINGS_H

#include "base/json.h"

#define EXTENSION_NAME "projection_daemon"
#define MAX_WORKERS_LIMIT 256

extern int settings_node_number;
extern bool settings_enabled;
extern int settings_max_workers;
extern int settings_heartbeat_interval; /* ms */
extern int settings_poll_interval;		/* ms */
extern int settings_batch_memory;		/* kB */
extern int settings_synchronous_commit; /* a SyncCommitLevel */

/* Was the library preloaded, so that shared memory and workers exist? */
extern bool settings_preloaded;

#define PRELOAD_REMEDY "Add projection_daemon to shared_preload_libraries and restart the server."

extern void settings_define(void);

static inline Size
settings_batch_bytes(void)
{
	return (Size) settings_batch_memory * 1024;
}

#endif
