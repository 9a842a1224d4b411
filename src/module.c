/*
 * module.c
 *		Loading the library.
 *
 * Without the preload there is no shared memory or worker, and the SQL
 * functions work on the tables alone.  The same goes for pg_upgrade, during
 * which nothing may run.
 */
#include "postgres.h"

#include "fmgr.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/shmem.h"

#include "agent/rivals.h"
#include "base/ownership.h"
#include "base/session.h"
#include "base/settings.h"
#include "history/functions.h"
#include "consumer/statement.h"
#include "daemon/crash.h"
#include "daemon/launcher.h"
#include "daemon/parallel_task.h"
#include "daemon/readers.h"
#include "daemon/shared.h"
#include "daemon/utility.h"
#include "daemon/wake.h"
#include "history/commands.h"
#include "history/replicated.h"
#include "history/statements.h"
#include "store/holders.h"
#include "store/watch.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void _PG_init(void);

static shmem_request_hook_type next_shmem_request = NULL;
static shmem_startup_hook_type next_shmem_startup = NULL;

static void
request_shmem(void)
{
	if (next_shmem_request != NULL)
		next_shmem_request();
	RequestAddinShmemSpace(shared_size() + watch_shmem_size() + holders_shmem_size() +
						   readers_shmem_size());
}

static void
start_shmem(void)
{
	if (next_shmem_startup != NULL)
		next_shmem_startup();

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	watch_shmem_init();
	holders_shmem_init();
	readers_shmem_init();
	if (shared_init())
		crash_init();
	LWLockRelease(AddinShmemInitLock);
}

void
_PG_init(void)
{
	settings_define();
	ownership_install_hook();
	session_install_hooks();
	if (!IsBinaryUpgrade)
	{
		statements_install_hooks();
		commands_install_hook();
		functions_install_hook();
		replicated_install_hook();
	}
	if (!process_shared_preload_libraries_in_progress || IsBinaryUpgrade)
		return;

	settings_preloaded = true;
	next_shmem_request = shmem_request_hook;
	shmem_request_hook = request_shmem;
	next_shmem_startup = shmem_startup_hook;
	shmem_startup_hook = start_shmem;
	wake_install_hooks();
	parallel_task_install();
	rivals_install_hook();
	utility_install_hook();
	statement_install_hook();
	launcher_register();
}
