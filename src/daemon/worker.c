/*
 * worker.c
 *		A worker: one database's tasks, one at a time.
 *
 * It connects as the bootstrap superuser, and runs no SQL as that role.
 * Between jobs it holds no transaction, lock or snapshot.
 */
#include "postgres.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "access/xact.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "base/session.h"
#include "base/settings.h"
#include "daemon/jobs.h"
#include "daemon/pool.h"
#include "daemon/upkeep.h"
#include "daemon/worker.h"

/* The server never shrinks its caches, and each tenant's tables add to them. */
#define MAX_CACHE_GROWTH ((Size) 32 * 1024 * 1024)
#define JOBS_PER_MEMORY_CHECK 128

#define KEPT_MEMORY (4 * 1024 * 1024)

#define STATISTICS_INTERVAL SECS(1)

/* Has code used session state during the current jobs, and for which projection last? */
static bool jobs_have_claimed = false;
static uint64 claiming_projection;

/*
 * The SessionClaimHook.  If an earlier job has claimed this process for another role,
 * the worker exits, and its tasks go to one that suits them.  An error would not do,
 * since user code can catch it.  Should both roles' code belong to the current jobs,
 * a new process would fare no better.  So then we return, and the batch fails; a
 * group's shards are run again one by one.
 */
static void
state_claimed(Oid role, bool granted)
{
	if (granted && jobs_have_claimed && claiming_projection == my_slot->task.projection)
		return;
	schedule_note_role(my_slot, role, granted);
	if (granted)
	{
		jobs_have_claimed = true;
		claiming_projection = my_slot->task.projection;
	}
	else if (!jobs_have_claimed)
	{
		ereport(
			DEBUG1,
			errmsg(
				"projection_daemon worker exits, since its next task needs a process without another role's session state"));
		pool_resign(my_slot);
		proc_exit(0);
	}
}

/* Fixes the settings that a worker relies on, whatever ALTER DATABASE or postgresql.conf says. */
static void
pin_settings(void)
{
	static const char *const settings[][2] = {
		{"application_name", EXTENSION_NAME},
		{"search_path", "pg_catalog, pg_temp"},
		{"default_transaction_isolation", "read committed"},
		{"default_transaction_read_only", "off"},
		{"statement_timeout", "0"},
		{"transaction_timeout", "0"},
		{"exit_on_error", "off"},
		{"max_parallel_workers_per_gather", "0"},
		{"jit", "off"},

		/* In a deadlock with a migration or an append, we are the one to give way. */
		{"lock_timeout", "250ms"},
		/* Each of our many looks for a deadlock would be logged. */
		{"log_lock_waits", "off"},

		/* A batch that a crash loses is lost whole, and is done again.  See driver.c too. */
		{"synchronous_commit", "off"}};

	for (size_t i = 0; i < lengthof(settings); i++)
	{
		if (GetConfigOption(settings[i][0], true, false) != NULL)
			SetConfigOption(settings[i][0], settings[i][1], PGC_SUSET, PGC_S_OVERRIDE);
	}
}

/*
 * Has the C library keep some freed memory.  By default it would return the memory of each
 * chunk of events to the kernel, and fault it in again for the next.
 */
static void
keep_freed_memory(void)
{
#ifdef __GLIBC__
	(void) mallopt(M_MMAP_THRESHOLD, KEPT_MEMORY / 2);
	(void) mallopt(M_TRIM_THRESHOLD, KEPT_MEMORY);
#endif
}

/* Reads the configuration again, and wakes the upkeep, whose intervals may have changed. */
static void
reload_settings(void)
{
	int node = settings_node_number;

	ConfigReloadPending = false;
	ProcessConfigFile(PGC_SIGHUP);
	if (node != settings_node_number)
		upkeep_note_new_node();
	queue_wake(queue_upkeep_key(MyDatabaseId), WAKE_FORCE);
}

/*
 * Has the process grown so much that a new one should replace it?  It is called after each
 * job, and measures now and then.  The first measurement is the baseline; by then the
 * definitions and tenants are loaded.
 */
static bool
has_outgrown_caches(void)
{
	static uint64 jobs = 0;
	static Size baseline = 0;
	Size used;

	if (jobs++ % JOBS_PER_MEMORY_CHECK != 1)
		return false;
	used = MemoryContextMemAllocated(TopMemoryContext, true);
	if (baseline == 0)
		baseline = used;
	return used > baseline + MAX_CACHE_GROWTH;
}

/*
 * Sleeps until the time has come or the latch is set.  It first flushes the statistics,
 * without which autovacuum would never hear of our writes.
 */
static void
sleep_until(TimestampTz time)
{
	static TimestampTz flushed_at = 0;
	TimestampTz now = GetCurrentTimestamp();
	bool force = now - flushed_at >= STATISTICS_INTERVAL;

	Assert(!IsTransactionState());
	Assert(!TransactionIdIsValid(MyProc->xmin));
	if (force)
		flushed_at = now;
	if (pgstat_report_stat(force) > 0)
		time = Min(time, flushed_at + STATISTICS_INTERVAL);
	pgstat_report_activity(STATE_IDLE, NULL);

	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 clock_msecs_until(time), PG_WAIT_EXTENSION);
	ResetLatch(MyLatch);
}

/* Does the work of the tasks that the worker has taken.  Only shards come several at a time. */
static void
run_jobs(Job *jobs, int count, Wakes *followers)
{
	Assert(count == 1 || jobs[0].key.kind == TASK_SHARD);
	jobs_have_claimed = false;
	switch (jobs[0].key.kind)
	{
		case TASK_UPKEEP:
			upkeep_run(&jobs[0], followers);
			break;
		case TASK_MARK:
			jobs_run_mark(&jobs[0], followers);
			break;
		case TASK_SHARD:
			jobs_run_shards(jobs, count, followers);
			break;
		case TASK_PARALLEL:
			jobs_run_parallel(&jobs[0]);
			break;
		case TASK_REBUILD:
			jobs_run_rebuild(&jobs[0], followers);
			break;
	}
}

/* The main loop.  It returns when the worker is to exit. */
static void
work(void)
{
	MemoryContext context =
		AllocSetContextCreate(TopMemoryContext, "projection_daemon job", ALLOCSET_DEFAULT_SIZES);

	MemoryContextSwitchTo(context);
	jobs_warm_up();
	for (;;)
	{
		TimestampTz until;
		Job jobs[MAX_JOBS];
		int count;

		MemoryContextSwitchTo(context);
		MemoryContextReset(context);

		/* There is nothing to cancel between jobs. */
		QueryCancelPending = false;
		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
			reload_settings();
		if (pool_should_leave(my_slot))
			return;

		count = schedule_take(my_slot, jobs, &until);
		if (count == 0)
			sleep_until(until);
		else
		{
			Wakes followers = {0};

			run_jobs(jobs, count, &followers);
			schedule_finish(my_slot, jobs, count, &followers);
			(void) pgstat_report_stat(false);
			MemoryContextReset(context);
			if (has_outgrown_caches())
				return;
		}
	}
}

/* A worker's entry point.  The argument is the index of its slot. */
void
projection_daemon_worker_main(Datum arg)
{
	uint32 generation;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();

	memcpy(&generation, MyBgworkerEntry->bgw_extra, sizeof(generation));
	my_slot = pool_attach(DatumGetInt32(arg), generation);
	if (my_slot == NULL)
		proc_exit(0);

	BackgroundWorkerInitializeConnectionByOid(my_slot->database, InvalidOid, 0);
	session_become_worker(state_claimed);
	pin_settings();
	keep_freed_memory();
	work();
	proc_exit(0);
}
