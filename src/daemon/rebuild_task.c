/*
 * rebuild_task.c
 *		The task in which a worker takes the steps of a database's online rebuilds.
 *
 * A database has one such task, which takes whatever step is next.  So however many
 * rebuilds there are, they occupy one worker.
 */
#include "postgres.h"

#include "pgstat.h"
#include "utils/guc.h"

#include "base/settings.h"
#include "daemon/rebuild_task.h"
#include "daemon/transaction.h"
#include "daemon/wake.h"
#include "recompute/rebuilder.h"

/* While all that there is to do is in other hands. */
#define IDLE_DELAY MSECS(100)

/* A merge that cannot get a row keeps its shard waiting each time that it tries. */
#define RETRY_DELAY MSECS(500)

/* Wakes the shards, and makes the end of a rebuild as durable as a batch. */
static void
wake_after_merge(const Projection *projection, List *lanes)
{
	wake_shards(projection, lanes);
	(void) set_config_option("synchronous_commit",
							 GetConfigOption(EXTENSION_NAME ".synchronous_commit", false, false),
							 PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
}

/* Takes the next step of any rebuild, with the worker's driver, and says when the task is due again. */
void
rebuild_task_run(Job *job, Driver *driver)
{
	pgstat_report_activity(STATE_RUNNING, "rebuild");
	driver->wake = wake_after_merge;
	driver_run(driver, &rebuilder_routine);
	*driver->options.seq_id = 0;
	if (driver->record_error != NULL)
		transaction_log_error(driver->record_error, "go on with a rebuild");

	job->again = driver->outcome == BATCH_MORE && driver->record_error == NULL;
	if (driver->outcome == BATCH_BUSY)
		job->due = GetCurrentTimestamp() + IDLE_DELAY;
	else if (driver->outcome == BATCH_PAUSED || driver->record_error != NULL)
		job->due = GetCurrentTimestamp() + RETRY_DELAY;
}
