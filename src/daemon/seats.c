/*
 * seats.c
 *		The tasks in which workers take the steps of rebuilds.
 *
 * A database has a few such tasks, its seats, and each takes whatever step is next.
 * So however many rebuilds there are, they occupy no more workers than that.  The
 * first seat goes on looking while any rebuild runs, and wakes the others.
 */
#include "postgres.h"

#include <unistd.h>

#include "access/xact.h"
#include "utils/backend_status.h"
#include "utils/guc.h"

#include "base/settings.h"
#include "daemon/pool.h"
#include "daemon/seats.h"
#include "daemon/transaction.h"
#include "daemon/wake.h"
#include "recompute/rebuilder.h"

/* While all that there is to do is in other hands. */
#define IDLE_DELAY MSECS(100)

/* A merge that cannot get a row keeps its shard waiting each time that it tries. */
#define RETRY_DELAY MSECS(500)

/* One worker is left for live events, except that a backlog may have both of two. */
static int
count_seats(bool for_fills)
{
	static long cores = 0;
	int workers = Max(settings_max_workers - 1, for_fills ? Min(settings_max_workers, 2) : 1);

	/* Every batch comes here, and the C library reads a file for the answer. */
	if (cores == 0)
		cores = sysconf(_SC_NPROCESSORS_ONLN);
	return cores > 0 ? (int) Min(cores, workers) : workers;
}

/* The end of a rebuild is as durable as a batch. */
static void
wake_after_merge(const Projection *projection, List *lanes)
{
	wake_shards(projection, lanes);
	(void) set_config_option("synchronous_commit",
							 GetConfigOption(EXTENSION_NAME ".synchronous_commit", false, false),
							 PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
}

void
seats_run(Job *job, Wakes *followers, ErrorData *(*transact)(AttemptFunction, void *),
		  bool (*should_yield)(int64))
{
	int seat = job->key.number;
	Rebuilder rebuilder = {.transact = transact,
						   .wake = wake_after_merge,
						   .options = {should_yield, count_seats(true)},
						   .takes_fills = true,
						   .takes_online = seat < count_seats(false),
						   .exited_on = (job->flags & WAKE_EXITED) ? job->exit_seq_id : 0,
						   .current = &my_slot->seq_id};

	pgstat_report_activity(STATE_RUNNING, "rebuild");
	rebuilder_run(&rebuilder);
	my_slot->seq_id = 0;
	if (rebuilder.record_error != NULL)
		transaction_log_error(rebuilder.record_error, "go on with a rebuild");

	job->again = rebuilder.worked;
	if (!rebuilder.worked && rebuilder.pending && seat == 0)
		job->due = GetCurrentTimestamp() + (rebuilder.gave_way ? RETRY_DELAY : IDLE_DELAY);
	for (int other = 0; rebuilder.worked && other < count_seats(true); other++)
	{
		if (other != seat)
			queue_collect(followers, queue_rebuild_key(other), 0);
	}
}

/* For BatchOptions. */
bool
seats_offer_backlog(const Shard *shard, const Mark *mark)
{
	bool taken = count_seats(true) > 1 && rebuilder_offer_fill(shard, mark);

	if (taken)
		wake_rebuilds();
	return taken;
}
