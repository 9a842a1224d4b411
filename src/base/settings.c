/*
 * settings.c
 *		The projection_daemon.* settings.
 */
#include "postgres.h"

#include <limits.h>

#include "access/xact.h"
#include "miscadmin.h"
#include "utils/guc.h"

#include "base/settings.h"

int settings_node_number = 0;
bool settings_enabled = true;
int settings_max_workers = 4;
int settings_heartbeat_interval = 10000;
int settings_poll_interval = 1000;
int settings_batch_memory = 64 * 1024;
int settings_synchronous_commit = SYNCHRONOUS_COMMIT_OFF;
bool settings_preloaded = false;

static const struct config_enum_entry synchronous_commit_levels[] = {
	{"off", SYNCHRONOUS_COMMIT_OFF, false},
	{"local", SYNCHRONOUS_COMMIT_LOCAL_FLUSH, false},
	{"remote_write", SYNCHRONOUS_COMMIT_REMOTE_WRITE, false},
	{"on", SYNCHRONOUS_COMMIT_ON, false},
	{"remote_apply", SYNCHRONOUS_COMMIT_REMOTE_APPLY, false},
	{"false", SYNCHRONOUS_COMMIT_OFF, true},
	{"true", SYNCHRONOUS_COMMIT_ON, true},
	{NULL, 0, false}};

/* Defines the settings, when the library is loaded. */
void
settings_define(void)
{
	DefineCustomIntVariable("projection_daemon.node_number",
							"Number that this server stamps on its agents and marks.",
							"0 means unset, and is stored as NULL.", &settings_node_number, 0, 0,
							INT_MAX, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomBoolVariable("projection_daemon.enabled", "Runs projections in background workers.",
							 NULL, &settings_enabled, true, PGC_SIGHUP, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("projection_daemon.heartbeat_interval",
							"Time between heartbeats of idle agents.",
							"0 writes them on transitions only.", &settings_heartbeat_interval,
							10000, 0, INT_MAX, PGC_SIGHUP, GUC_UNIT_MS, NULL, NULL, NULL);
	DefineCustomIntVariable("projection_daemon.poll_interval",
							"Time between looks for work that no commit announced.", NULL,
							&settings_poll_interval, 1000, 10, INT_MAX, PGC_SIGHUP, GUC_UNIT_MS,
							NULL, NULL, NULL);
	DefineCustomIntVariable("projection_daemon.batch_memory",
							"Memory that one batch may use for events and rows.", NULL,
							&settings_batch_memory, 64 * 1024, 64, 1024 * 1024, PGC_SIGHUP,
							GUC_UNIT_KB, NULL, NULL, NULL);
	DefineCustomEnumVariable(
		"projection_daemon.synchronous_commit", "Synchronization level of the workers' batches.",
		"The levels are those of synchronous_commit.", &settings_synchronous_commit,
		SYNCHRONOUS_COMMIT_OFF, synchronous_commit_levels, PGC_SIGHUP, 0, NULL, NULL, NULL);

	/* The server accepts a setting of this kind only while it preloads. */
	if (process_shared_preload_libraries_in_progress)
	{
		DefineCustomIntVariable("projection_daemon.max_workers",
								"Most workers that run at once, over all databases.", NULL,
								&settings_max_workers, 4, 1, MAX_WORKERS_LIMIT, PGC_POSTMASTER, 0,
								NULL, NULL, NULL);
		MarkGUCPrefixReserved(EXTENSION_NAME);
	}
}
