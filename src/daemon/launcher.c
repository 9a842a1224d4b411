/*
 * launcher.c
 *		The process that gives worker slots to databases.
 *
 * A worker stays in its database for as long as nobody else needs the slot, so
 * that a commit reaches it in one hop.  When slots are short, the database
 * whose work has waited longest gets the next one, and the launcher asks a
 * worker to leave: an idle one, or else one that has had its time slice.
 */
#include "postgres.h"

#include <signal.h>

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/memutils.h"

#include "base/locks.h"
#include "base/settings.h"
#include "daemon/databases.h"
#include "daemon/launcher.h"
#include "daemon/pool.h"
#include "daemon/queue.h"
#include "daemon/readers.h"

/* pg_database is read this often, besides whenever a command asks for it. */
#define SCAN_INTERVAL SECS(10)

/* How long a busy worker may keep its slot while a database has none. */
#define TIME_SLICE MSECS(200)

/* A worker's time slice begins with its first batch, or after this long without one. */
#define LONGEST_START SECS(5)

/* A database that has a worker gets an idle one's slot once its tasks have waited this long. */
#define HELP_PATIENCE MSECS(20)

/* A worker that has not left after this long is inside a slow handler; ask another. */
#define LEAVE_PATIENCE MSECS(100)

/* When no worker is to be had, a batch may wait this long for a lock. */
#define BLOCKED_PATIENCE MSECS(250)

/* Starting a worker is expensive, so visits to idle databases are this far apart. */
#define VISIT_SPACING MSECS(300)

/* A shortage is logged again only after it has been over for this long. */
#define SHORTAGE_SILENCE SECS(600)

/* Why a database should get a worker, from the least urgent reason to the most. */
typedef enum Need
{
	NEED_NONE,
	NEED_RESIDENT, /* it has stores, and a slot is free anyway */
	NEED_HELP,	   /* tasks are ready and its workers are busy */
	NEED_WORKER	   /* tasks are ready and it has no worker that may take them */
} Need;

/* The most urgent need among all databases. */
typedef struct Demand
{
	Need need;
	Oid database;
	TimestampTz since; /* its tasks have waited since then */
	int starving;	   /* databases with NEED_WORKER */
	TimestampTz look_again_at;
} Demand;

static BackgroundWorkerHandle *handles[MAX_WORKERS_LIMIT];
static int databases_with_stores = 0;

/* Fills in what the launcher and the workers have in common as background workers. */
static void
describe_process(BackgroundWorker *process, const char *type, const char *function)
{
	memset(process, 0, sizeof(*process));
	process->bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION;
	process->bgw_start_time = BgWorkerStart_RecoveryFinished;
	strlcpy(process->bgw_library_name, EXTENSION_NAME, sizeof(process->bgw_library_name));
	strlcpy(process->bgw_function_name, function, sizeof(process->bgw_function_name));
	strlcpy(process->bgw_type, type, sizeof(process->bgw_type));
	strlcpy(process->bgw_name, type, sizeof(process->bgw_name));
}

/* Has the postmaster start the launcher, and restart it should it exit. */
void
launcher_register(void)
{
	BackgroundWorker process;

	Assert(process_shared_preload_libraries_in_progress);
	describe_process(&process, EXTENSION_NAME " launcher", "projection_daemon_launcher_main");
	process.bgw_restart_time = 1;
	RegisterBackgroundWorker(&process);
}

/* Has the database an idle worker that may take its ready tasks, if it has any? */
static bool
has_spare_worker(Database *database)
{
	for (int i = 0; i < settings_max_workers; i++)
	{
		const WorkerSlot *slot = &shared->slots[i];

		if (shared_slot_serves(slot, database->oid) && !slot->has_task &&
			(!queue_has_ready(database) || queue_has_ready_for(database, slot)))
			return true;
	}
	return false;
}

/*
 * Wakes a database's upkeep if it is overdue.  A worker that is there does that by itself,
 * so we only step in when it is late.  A database without one needs a process for it, so
 * it is visited about once a heartbeat, and less often if there are many.
 */
static void
schedule_visit(Database *database, bool has_worker, TimestampTz now)
{
	int64 interval = settings_heartbeat_interval > 0
						 ? Min(MSECS(settings_heartbeat_interval), SECS(60))
						 : SECS(60);
	TaskKey key = queue_upkeep_key(database->oid);

	interval = Max(interval, databases_with_stores * VISIT_SPACING);
	if (has_worker ? database->upkeep_due + SECS(1) <= now : database->visited_at + interval <= now)
		(void) queue_wake_locked(database, &key, WAKE_FORCE);
}

/*
 * Works out what one database needs just now, and brings demand->look_again_at forward to
 * when that may change.  It also readies the tasks that are due.
 */
static Need
assess(Database *database, TimestampTz now, Demand *demand)
{
	bool has_worker = pool_count_workers(database->oid) > 0;
	TimestampTz due = queue_promote_due(database, now);
	bool lacks_worker;

	Assert(LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));
	database->launcher_told = false;
	if (!database->listed || !database->connectable || database->blockers > 0)
		return NEED_NONE;
	if (database->has_stores)
		schedule_visit(database, has_worker, now);

	if (database->no_worker_before > now)
	{
		demand->look_again_at = Min(demand->look_again_at, database->no_worker_before);
		return NEED_NONE;
	}
	if (has_spare_worker(database))
	{
		queue_notify(database);
		return NEED_NONE;
	}

	demand->look_again_at = Min(demand->look_again_at, due);
	if (!queue_has_ready(database))
		return database->has_stores && !has_worker ? NEED_RESIDENT : NEED_NONE;

	lacks_worker = queue_lacks_worker(database);
	if (!lacks_worker && !queue_wants_help(database, now))
	{
		demand->look_again_at = Min(demand->look_again_at, now + HELP_PATIENCE);
		return NEED_NONE;
	}

	/* Until the need is met we look again by ourselves, so commits need not wake us. */
	database->launcher_told = true;
	return lacks_worker ? NEED_WORKER : NEED_HELP;
}

/* Finds the database that most needs a worker; among equals, the one that has waited longest. */
static Demand
survey(TimestampTz now)
{
	Demand demand = {.look_again_at = DT_NOEND};
	dlist_mutable_iter iterator;
	int with_stores = 0;

	Assert(LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));
	dlist_foreach_modify(iterator, &shared->databases)
	{
		Database *database = dlist_container(Database, link, iterator.cur);
		Need need = assess(database, now, &demand);

		with_stores += database->has_stores;
		demand.starving += need == NEED_WORKER;
		if (need > demand.need || (need == demand.need && database->ready_since < demand.since))
		{
			demand.need = need;
			demand.database = database->oid;
			demand.since = database->ready_since;
		}
	}
	databases_with_stores = with_stores;
	return demand;
}

/* Reserves a free slot for a database.  Returns its index, or -1 if there is none. */
static int
reserve_slot(Oid database, TimestampTz now)
{
	Assert(LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));
	for (int i = 0; i < settings_max_workers; i++)
	{
		WorkerSlot *slot = &shared->slots[i];

		if (OidIsValid(slot->database))
			continue;
		*slot = (WorkerSlot){.database = database,
							 .generation = slot->generation + 1,
							 .started_at = now,
							 .needed_at = now};
		return i;
	}
	return -1;
}

/*
 * Ranks a worker as a candidate to give up its slot: the lowest rank goes first, and 0
 * means that it stays.  Idle workers go before busy ones, and a database's further workers
 * before its only one.  A busy one goes only for tasks that have no worker, and after its
 * time slice, unless it merely helps another process.
 */
static int
rank_for_leaving(const WorkerSlot *slot, const Demand *demand, TimestampTz now)
{
	bool is_second;

	if (!OidIsValid(slot->database) || !slot->connected || slot->detached || slot->leave_since != 0)
		return 0;
	is_second = pool_count_workers(slot->database) > 1;
	if (slot->asleep && (demand->need == NEED_WORKER || now - slot->needed_at >= TIME_SLICE))
		return is_second ? 1 : 2;
	if (demand->need == NEED_WORKER && slot->has_task && slot->task.kind == TASK_PARALLEL)
		return 3;
	if (demand->need == NEED_WORKER &&
		(slot->slice_since != 0 ? now - slot->slice_since >= TIME_SLICE
								: now - slot->started_at >= LONGEST_START))
		return is_second ? 4 : 5;
	return 0;
}

/*
 * Asks one worker to leave, so that its slot can meet the demand.  Returns false if none
 * may go, or if enough are leaving already.
 */
static bool
make_room(const Demand *demand, TimestampTz now)
{
	WorkerSlot *victim = NULL;
	int victim_rank = 0;
	int leaving = 0;

	Assert(LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));
	for (int i = 0; i < settings_max_workers; i++)
	{
		WorkerSlot *slot = &shared->slots[i];
		int rank = rank_for_leaving(slot, demand, now);

		leaving += OidIsValid(slot->database) &&
				   (slot->detached ||
					(slot->leave_since != 0 && now - slot->leave_since < LEAVE_PATIENCE));
		if (rank > 0 &&
			(victim == NULL || rank < victim_rank ||
			 (rank == victim_rank && (slot->asleep ? slot->needed_at < victim->needed_at
												   : slot->started_at < victim->started_at))))
		{
			victim = slot;
			victim_rank = rank;
		}
	}

	if (victim == NULL || leaving >= Max(demand->starving, 1) ||
		(demand->need == NEED_HELP && now - demand->since < HELP_PATIENCE))
		return false;
	victim->leave_since = now;
	SetLatch(&victim->proc->procLatch);
	return true;
}

/*
 * Cancels the batches that wait for a lock while other tasks have long waited for a
 * worker.  A lock on one read model, as from CREATE INDEX, would otherwise put every
 * worker to sleep in one of its tenants' batches.
 */
static void
cancel_blocked_batches(const Demand *demand, TimestampTz now)
{
	Assert(LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));
	for (int i = 0; i < settings_max_workers && now - demand->since >= BLOCKED_PATIENCE; i++)
	{
		WorkerSlot *slot = &shared->slots[i];

		if (shared_slot_is_applying(slot) && !slot->cancelled &&
			now - slot->task_since >= BLOCKED_PATIENCE && locks_is_waiting(slot->proc))
		{
			slot->cancelled = true;
			(void) kill(slot->pid, SIGINT);
		}
	}
}

/*
 * Asks the postmaster for a worker in a reserved slot.  False if max_worker_processes
 * allows none.
 */
static bool
start_worker(int index)
{
	BackgroundWorker process;
	MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);
	bool started;

	describe_process(&process, EXTENSION_NAME " worker", "projection_daemon_worker_main");
	process.bgw_restart_time = BGW_NEVER_RESTART;
	process.bgw_notify_pid = MyProcPid;
	process.bgw_main_arg = Int32GetDatum(index);
	memcpy(process.bgw_extra, &shared->slots[index].generation, sizeof(uint32));
	started = RegisterDynamicBackgroundWorker(&process, &handles[index]);
	MemoryContextSwitchTo(caller);
	return started;
}

/*
 * Records that max_worker_processes has refused a worker.  Returns true if that is worth
 * logging.
 */
static bool
note_shortage(TimestampTz now)
{
	bool news =
		shared->short_of_slots_at == 0 || now - shared->short_of_slots_at > SHORTAGE_SILENCE;

	Assert(LWLockHeldByMeInMode(&shared->lock, LW_EXCLUSIVE));
	shared->short_of_slots_at = now;
	return news;
}

/* Starts the workers that are wanted and possible, and returns when to look again. */
static TimestampTz
launch(void)
{
	for (;;)
	{
		TimestampTz now = GetCurrentTimestamp();
		bool news = false;
		Demand demand;
		int index;

		CHECK_FOR_INTERRUPTS();
		LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
		demand = survey(now);
		index = demand.need != NEED_NONE ? reserve_slot(demand.database, now) : -1;
		LWLockRelease(&shared->lock);
		if (index >= 0 && start_worker(index))
			continue;

		LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
		if (index >= 0)
		{
			shared->slots[index].database = InvalidOid;
			news = demand.need != NEED_HELP && note_shortage(now);
		}
		while (demand.need >= NEED_HELP && make_room(&demand, now))
			;
		if (demand.need >= NEED_HELP)
			cancel_blocked_batches(&demand, now);
		LWLockRelease(&shared->lock);

		if (news)
			ereport(WARNING, errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
					errmsg("projection_daemon is out of background worker slots"),
					errdetail("Databases take turns on the workers that it has."),
					errhint("Raise max_worker_processes."));
		return demand.need >= NEED_HELP ? Min(demand.look_again_at, now + HELP_PATIENCE)
										: demand.look_again_at;
	}
}

/*
 * Frees the slots of the workers that have ended.  That waits until the postmaster has let
 * go of the process, or its replacement could be refused.  If a worker never attached to
 * its slot, its database gets no other for a moment.
 */
static void
reap_workers(void)
{
	for (int i = 0; i < settings_max_workers; i++)
	{
		pid_t pid;

		if (handles[i] == NULL || GetBackgroundWorkerPid(handles[i], &pid) != BGWH_STOPPED)
			continue;
		pfree(handles[i]);
		handles[i] = NULL;

		LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
		if (!shared->slots[i].detached && shared->slots[i].leave_since == 0)
			shared_find_database(shared->slots[i].database)->no_worker_before =
				GetCurrentTimestamp() + FAILED_START_DELAY;
		shared->slots[i].database = InvalidOid;
		LWLockRelease(&shared->lock);
	}
}

/*
 * Lets the workers go on without us when the launcher exits.  The next launcher has no
 * handles for them, so they free their slots themselves.
 */
static void
disown_workers(int code, Datum arg)
{
	LWLockReleaseAll();
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	shared->launcher = NULL;
	for (int i = 0; i < settings_max_workers; i++)
	{
		shared->slots[i].orphaned = true;
		if (shared->slots[i].pid == 0)
			shared->slots[i].database = InvalidOid;
	}
	LWLockRelease(&shared->lock);
}

/*
 * Reads the configuration again, and passes the signal on.  The server drops one that reaches a
 * worker just after its fork, and that worker would keep the old settings for good.
 */
static void
reload_settings(void)
{
	int node = settings_node_number;

	ConfigReloadPending = false;
	ProcessConfigFile(PGC_SIGHUP);
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	for (int i = 0; i < settings_max_workers; i++)
	{
		if (shared->slots[i].pid != 0)
			(void) kill(shared->slots[i].pid, SIGHUP);
		else
			shared->slots[i].has_missed_reload = true;
	}
	LWLockRelease(&shared->lock);
	if (node != settings_node_number)
		databases_wake_all();
}

/* The launcher's entry point and main loop. */
void
projection_daemon_launcher_main(Datum arg)
{
	TimestampTz scan_due = 0;

	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	pqsignal(SIGINT, SIG_IGN); /* it has no work that could be cancelled */
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);

	before_shmem_exit(disown_workers, (Datum) 0);
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	shared->launcher = MyLatch;
	LWLockRelease(&shared->lock);

	for (;;)
	{
		TimestampTz wake_at = GetCurrentTimestamp() + SECS(1);

		if (ConfigReloadPending)
			reload_settings();
		reap_workers();
		readers_alert_if_blocking();
		if (shared->scan_wanted || scan_due <= GetCurrentTimestamp())
		{
			databases_scan();
			scan_due = GetCurrentTimestamp() + SCAN_INTERVAL;
		}
		if (settings_enabled)
		{
			TimestampTz look_again_at = launch();

			wake_at = Min(wake_at, look_again_at);
		}
		clock_sleep(wake_at - GetCurrentTimestamp());
	}
}
