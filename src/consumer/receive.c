/*
 * receive.c
 *		Finding a partition that has events, claiming it, and waiting for one.
 *
 * A reader looks at the lanes, and within a lane at the partitions, in turn.  Each look is a
 * subtransaction that is rolled back unless it has claimed something, so a reader that sleeps
 * holds no lock.  It only tries our own locks, and so never stands in a control function's way.
 */
#include "postgres.h"

#include "common/pg_prng.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#include "agent/claim.h"
#include "agent/delivery.h"
#include "agent/driver.h"
#include "agent/high_water.h"
#include "agent/rivals.h"
#include "base/clock.h"
#include "base/locks.h"
#include "base/memo.h"
#include "base/settings.h"
#include "catalog/incidents.h"
#include "catalog/marks.h"
#include "consumer/acknowledge.h"
#include "consumer/lease.h"
#include "consumer/receive.h"
#include "consumer/statement.h"
#include "daemon/queue.h"
#include "daemon/readers.h"
#include "failures/holes.h"
#include "store/ranges.h"

/* How long a call that is not to wait still gives the mark to pass what has just been committed. */
#define MARK_PATIENCE SECS(1)

/* The wait after meeting a control function, which wakes nobody if it never gets its lock. */
#define LOCKED_OUT_DELAY MSECS(250)

/* One block for a usual portion.  Many small ones would go back to the kernel after each call. */
#define PORTION_BYTES ((Size) 1024 * 1024)

typedef struct Search
{
	const Request *request;
	bool listens;
	List *snapshots; /* that must see each event */
	uint64 projection_id;
	uint64 lane_id; /* in hand */
	int64 goal;		/* for its mark */

	/* Results of a look. */
	bool claimed;
	bool locked_out;
	bool met_rival;	  /* another reader had a partition that it tried */
	bool is_outdated; /* there are events that only a later statement can have */
	List *rows;
} Search;

/*
 * This process's count of turns among a consumer's lanes or a shard's partitions.  It begins
 * anywhere, so that a client which connects anew after each failure does not keep to one.
 */
static uint32 *
get_turn(const Projection *projection, uint64 id)
{
	static Memo turns;
	uint32 *turn = memo_get(&turns, projection->generation, id, sizeof(uint32));

	if (*turn == 0)
		*turn = pg_prng_uint32(&pg_global_prng_state) / 2 + 1;
	return turn;
}

/* Has the shard been reset or set back, or is there a reason for which its batch would pause it? */
static bool
needs_batch(Shard *shard)
{
	/* A batch that has committed between the reading of our row and of the ledger is no rival. */
	if (shard->position > shard->published &&
		shard_read_own(shard->projection, shard->lane)->published >= shard->position)
		shard->published = shard->position;
	return shard->valid_until != ALWAYS_VALID || shard->position < shard->published ||
		   incidents_may_stop(shard) || rivals_must_stop(shard);
}

/*
 * Plans as a batch would, and returns whether there is a cursor.  The caller then unregisters
 * the plan's snapshot.  The shard's own batch may commit meanwhile and drop a receipt that it
 * has passed, so those are read first.  What is out of the ordinary is left to that batch.
 */
static bool
make_plan(Batch *batch, Receipts *receipts, Projection *projection, Lane *lane)
{
	BatchOptions options = {.limit = PG_INT64_MAX};
	bool is_open;

	*receipts = receipts_read(&(Shard){.projection = projection, .lane = lane});
	is_open = batch_open(batch, projection, lane, &options);
	if (batch->outcome == BATCH_NEEDS_MARK || (is_open && needs_batch(batch->shard)))
	{
		queue_wake(queue_shard_key(projection, lane), 0);
		return false;
	}
	if (!is_open)
		return false;
	batch->plan.snapshot = RegisterSnapshot(GetLatestSnapshot());
	plan_make(&batch->plan, options.limit);
	if (batch->plan.cursors == NIL)
		UnregisterSnapshot(batch->plan.snapshot);
	return batch->plan.cursors != NIL;
}

/* Reads those of a partition's next events that the caller can have. */
static Portion
collect(Search *search, const Batch *batch, const Receipts *receipts, int partition)
{
	int size = batch->shard->projection->batch_size;
	int most = search->request->max_events;
	Portion portion =
		delivery_collect(&batch->plan, receipts, partition, size > 0 ? Min(size, most) : most);

	foreach_ptr(SnapshotData, snapshot, search->snapshots)
		search->is_outdated |=
			delivery_cut_to_snapshot(&portion, batch->shard, partition, snapshot);
	return portion;
}

/* Makes a lease of the next events of a partition that has just been claimed, if it has any. */
static void
take_portion(Search *search, const Batch *batch, const Receipts *receipts, int partition)
{
	Projection *projection = batch->shard->projection;
	Portion portion = collect(search, batch, receipts, partition);
	Lease lease = {.shard = queue_shard_key(projection, batch->shard->lane),
				   .partition = partition,
				   .received = portion.numbers,
				   .covered = portion.covered,
				   .is_partial = portion.is_partial,
				   .open = ranges_union(batch->plan.holes, ranges_above(batch->shard->position)),
				   .held_keys = portion.held_keys,
				   .controls = claim_count_controls()};

	/*
	 * An event that fails here is rejected for the reader, once those before it are out of the
	 * way.  That locks the whole shard, so the reader gets no other events to spend time on.
	 */
	bool has_failed = portion.rows == NIL && portion.fault != 0;

	search->claimed = portion.rows != NIL || has_failed;
	search->rows = portion.rows;
	if (has_failed)
	{
		lease.received = list_make1(event_range(portion.fault, portion.fault));
		lease.covered = ranges_union(lease.covered, lease.received);
	}
	if (search->claimed)
		lease_begin(&lease, projection->timeout);
	if (has_failed)
		acknowledge_reject(projection, portion.fault, portion.error);
}

/* Takes a partition's lock, unless another reader has it. */
static bool
try_to_claim(Search *search, Projection *projection, Lane *lane, int partition)
{
	bool is_free = claim_try_partition(projection->id, lane, partition);

	search->met_rival |= !is_free;

	/* Its last reader may have rejected an event. */
	AcceptInvalidationMessages();
	return is_free;
}

/* Like take_portion(), with a new plan, which shows what the partition's last reader has done. */
static void
plan_and_take_portion(Search *search, Projection *projection, Lane *lane, int partition)
{
	Receipts receipts;
	Batch batch;

	if (make_plan(&batch, &receipts, projection, lane))
	{
		take_portion(search, &batch, &receipts, partition);
		UnregisterSnapshot(batch.plan.snapshot);
	}
}

/* A count that rises whenever a transaction ends that has written, before it releases its locks. */
static uint64
count_ended_transactions(void)
{
	return GetLatestSnapshot()->snapXactCompletionCount;
}

/* Tries those of several partitions that have events, and wakes another reader for what it leaves. */
static void
try_partitions(Search *search, Projection *projection, Lane *lane)
{
	TaskKey key = queue_shard_key(projection, lane);
	uint32 *turn = get_turn(projection, shard_id(projection->id, lane));
	uint64 ended = count_ended_transactions();
	bool leaves_more = false;
	Receipts receipts;
	Outlook outlook;
	Batch batch;

	if (!make_plan(&batch, &receipts, projection, lane))
		return;
	outlook = delivery_begin_outlook(&batch.plan, &receipts);
	for (uint32 i = 0, first = *turn; i < (uint32) projection->partitions; i++)
	{
		int partition = (int) ((first + i) % projection->partitions);

		if (search->claimed)
			leaves_more |= outlook.has_events[partition] || !outlook.complete;
		if (search->claimed || !delivery_has_events(&outlook, partition))
			continue;
		*turn = first + i + 1;
		if (!try_to_claim(search, projection, lane, partition))
			continue;
		if (count_ended_transactions() == ended)
			take_portion(search, &batch, &receipts, partition);
		else
			plan_and_take_portion(search, projection, lane, partition);
		if (!search->claimed)
			claim_release_partition(projection->id, lane, partition);
	}
	UnregisterSnapshot(batch.plan.snapshot);
	if (leaves_more)
		readers_wake(&key);
}

/* Runs in a subtransaction, which is kept if it claims a partition. */
static void
look_at_lane(void *arg)
{
	Search *search = arg;
	Projection *projection;
	Lane *lane = driver_find_shard(search->projection_id, search->lane_id, &projection);

	if (lane != NULL && !claim_try_for_reader(search->projection_id, lane))
	{
		search->locked_out = true;
		return;
	}

	/* A control function may have ended just before the claim. */
	lane = driver_find_shard(search->projection_id, search->lane_id, &projection);
	if (lane == NULL || projection->kind != KIND_CONSUMER)
		return;
	if (projection->partitions > 1)
		try_partitions(search, projection, lane);
	else if (try_to_claim(search, projection, lane, 0))
		plan_and_take_portion(search, projection, lane, 0);
}

/* Tells cheaply, and without a lock on the store, that a shard has nothing for a reader. */
static bool
is_idle(Projection *projection, Lane *lane)
{
	Shard *shard = shard_read_own(projection, lane);

	return shard->published >= marks_read(lane).value && holes_read(shard) == NIL;
}

/*
 * Does some work on the lane in hand, in a subtransaction that is kept if it claims a partition.
 * A tenant that is removed meanwhile must not fail the readers of the others.
 */
static void
visit_lane(AttemptFunction work, Search *search)
{
	MemoryContext context = CurrentMemoryContext;

	PG_TRY();
	{
		attempt_keep_if(work, search, &search->claimed);
	}
	PG_CATCH();
	{
		Projection *projection;
		ErrorData *error;

		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		if (error->sqlerrcode != ERRCODE_UNDEFINED_TABLE ||
			driver_find_shard(search->projection_id, search->lane_id, &projection) != NULL)
			ReThrowError(error);
	}
	PG_END_TRY();
}

/* Looks at the lanes in turn, or first at the one that it has been woken for.  It runs in a subtransaction too. */
static void
look(void *arg)
{
	Search *search = arg;
	Choice choice = search->request->choose(search->request->arg);
	uint32 *turn = get_turn(choice.projection, choice.projection->id);
	uint32 count = list_length(choice.lanes);
	uint32 first = *turn;
	uint64 woken_for = 0;

	search->projection_id = choice.projection->id;
	if (search->listens)
		woken_for = readers_listen(search->projection_id,
								   choice.one_tenant ? ((Lane *) linitial(choice.lanes))->id : 0);
	foreach_ptr(Lane, lane, choice.lanes)
	{
		if (lane->id == woken_for)
			first = foreach_current_index(lane);
	}
	for (uint32 i = 0; i < count && !search->claimed; i++)
	{
		Lane *lane = list_nth(choice.lanes, (int) ((first + i) % count));

		CHECK_FOR_INTERRUPTS();
		search->lane_id = lane->id;
		if (lane->problem == NULL && !is_idle(choice.projection, lane))
			visit_lane(look_at_lane, search);
		if (search->claimed && count > 1)
			*turn = first + i + 1;

		/* The wake-up was in place of the shard's own, and only the shard can pass other events. */
		if (!search->claimed && lane->id == woken_for)
			queue_wake(queue_shard_key(choice.projection, lane), 0);
	}
}

/* Looks once.  Without rows, it leaves no memory behind. */
static void
search_once(Search *search)
{
	MemoryContext caller = MemoryContextSwitchTo(
		AllocSetContextCreate(CurrentMemoryContext, "projection_daemon receive", 0, PORTION_BYTES,
							  ALLOCSET_DEFAULT_MAXSIZE));
	MemoryContext context;

	search->locked_out = search->met_rival = false;
	attempt_keep_if(look, search, &search->claimed);
	context = MemoryContextSwitchTo(caller);
	if (search->rows == NIL)
		MemoryContextDelete(context);
}

/* Finds the number up to which the mark of the lane in hand could move now. */
static void
find_goal(void *arg)
{
	Search *search = arg;
	Projection *projection;
	Lane *lane = driver_find_shard(search->projection_id, search->lane_id, &projection);

	if (lane != NULL)
		search->goal = high_water_peek(lane, false).mark.value;
}

/*
 * Gives the marks that a commit has woken a moment to move, so that a caller finds what it has
 * just appended.  It runs in a subtransaction that is rolled back.
 */
static void
await_marks(void *arg)
{
	Search *search = arg;
	Choice choice = search->request->choose(search->request->arg);
	TimestampTz started = GetCurrentTimestamp();

	foreach_ptr(Lane, lane, choice.lanes)
	{
		TaskKey key = queue_mark_key(lane->relid);

		if (lane->problem != NULL || !queue_has_task(&key) ||
			shard_read_own(choice.projection, lane)->state == SHARD_STOPPED ||
			locks_hold_for_writing(lane->relid) || locks_hold_for_writing(lane->sequence))
			continue;
		search->lane_id = lane->id;
		search->goal = 0;
		visit_lane(find_goal, search);
		while (marks_read(lane).value < search->goal &&
			   GetCurrentTimestamp() - started < MARK_PATIENCE)
			clock_poll_pause(started);
	}
}

/*
 * Does anyone wait for this transaction?  CREATE INDEX CONCURRENTLY does if it has seen us with
 * a snapshot; it first moves the lock on our virtual id out of the fast path.
 */
static bool
is_in_the_way(void)
{
	return !MyProc->fpVXIDLock || locks_are_wanted(true);
}

/* Sleeps until it is worth looking again, and returns false if it is time to give up instead. */
static bool
await_wake_up(const Search *search, TimestampTz deadline)
{
	TimestampTz until =
		search->locked_out ? Min(GetCurrentTimestamp() + LOCKED_OUT_DELAY, deadline) : deadline;
	bool is_suspended = statement_suspend(search->request->caller);
	bool woken = false;

	while (!woken && GetCurrentTimestamp() < until && !is_in_the_way())
		woken = readers_sleep(until, !search->met_rival);
	if (is_suspended)
		statement_resume();
	return woken || (until < deadline && !is_in_the_way());
}

static void
stop_listening(int code, Datum arg)
{
	readers_leave(false);
}

/* Looks until it has events or the wait is over. */
static void
search_and_wait(Search *search)
{
	TimestampTz deadline = GetCurrentTimestamp() + search->request->wait;

	PG_ENSURE_ERROR_CLEANUP(stop_listening, (Datum) 0);
	{
		do
			search_once(search);
		while (!lease_holds_claim() && !search->is_outdated && GetCurrentTimestamp() < deadline &&
			   await_wake_up(search, deadline));
	}
	PG_END_ENSURE_ERROR_CLEANUP(stop_listening, (Datum) 0);
	readers_leave(search->claimed || !search->is_outdated);
}

/* Raises an error if the effects of received events could commit although none of them is acknowledged. */
static void
check_nothing_pending(void *arg)
{
	const Search *search = arg;
	const Projection *projection = search->request->choose(search->request->arg).projection;
	const Lease *lease = lease_find(projection->id);

	if (lease != NULL && lease->received != NIL && lease->acknowledged == 0 && lease->rejected == 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("this transaction has received events from consumer \"%s\", and not "
					   "acknowledged them",
					   projection->name),
				errhint("Call acknowledge() or reject() first, or roll back."));
}

/*
 * Claims a partition, and returns its next events as HeapTuples of the type "event"; or NIL.
 * A transaction that holds a partition already does not wait, since that would hold up others.
 */
List *
receive_events(const Request *request)
{
	Search search = {.request = request,
					 .listens = request->wait > 0 && !lease_holds_claim(),
					 .snapshots = statement_list_snapshots(request->caller)};

	statement_note_receive(request->caller);
	if (lease_holds_claim())
		check_nothing_pending(&search);
	if (search.listens)
		search_and_wait(&search);
	else
	{
		search_once(&search);
		if (!search.claimed && settings_enabled)
		{
			attempt_keep_if(await_marks, &search, &search.claimed);
			search_once(&search);
		}
	}
	if (search.rows == NIL)
		lease_begin(&(Lease){.shard.projection = search.projection_id}, 0);

	/* The events may have committed after the statement's snapshot was taken. */
	else if (statement_suspend(request->caller))
		statement_resume();
	return search.rows;
}
