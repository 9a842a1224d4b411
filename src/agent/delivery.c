/*
 * delivery.c
 *		The passes over a consumer's events: for a reader, and for the shard that follows its readers.
 *
 * A reader collects the events of one partition, and leaves a receipt when it acknowledges
 * them.  The shard's own batches hand out nothing.  They move the position up to the first
 * event that no receipt covers, and on the way record holes and park events as any batch does.
 * So everything that goes by the position holds for a consumer too.
 *
 * All of it is one walk over a plan's cursors.  What differs is the function that decides
 * about each event by its key.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#include "agent/claim.h"
#include "agent/delivery.h"
#include "agent/tracker.h"
#include "base/changes.h"
#include "base/clock.h"
#include "base/locks.h"
#include "base/memo.h"
#include "base/settings.h"
#include "catalog/marks.h"
#include "failures/parking.h"
#include "failures/unapplied.h"
#include "pass/collector.h"
#include "pass/deadline.h"
#include "pass/pass.h"
#include "pass/user_code.h"
#include "store/reader.h"
#include "store/source.h"

#define FOLLOW_DURATION MSECS(500)

/* A reader that has found an event looks no longer than this for more. */
#define COLLECT_DURATION MSECS(100)

/* Many walks end at their first event, and a small chunk stays in the processor's cache. */
#define SMALLEST_CHUNK 16
#define LARGEST_CHUNK 256

typedef struct Walk Walk;

/* Lists of numbers are sets of SeqRanges. */
struct Walk
{
	const BatchPlan *plan;
	const Receipts *receipts;
	List *known; /* numbers that need not be read */

	/* Says whether the pass takes an event, which it then parks or collects.  It may set "stop". */
	bool (*decide)(Walk *walk, int64 seq_id, int partition, bool is_held);
	bool (*has_enough)(Walk *walk); /* asked between chunks; may be unset */
	const BatchOptions *options;	/* set for the shard's batch, which alone parks events */
	int partition;					/* that is wanted, or that the walk has stopped for */
	int max_events;					/* to collect */
	void *arg;

	/* Results. */
	int64 reached;
	int64 stop;		  /* the event before which it has ended, or 0 */
	ErrorData *error; /* if that one has failed */
	List *walked;	  /* the cursors' numbers up to "reached", less the gaps */
	List *taken;	  /* the events that it has collected */
	int ntaken;
	List *left; /* those that it has passed, and that are still to be dealt with */
	List *rows;

	Pass pass;
	MemoryContext context;
	TimestampTz started;
	int64 last_decided;
};

/* What this process has learnt from the events of a shard with several partitions. */
typedef struct Sightings
{
	uint64 changes;
	int64 upto;
	List *seen;					/* numbers up to there that need not be read again */
	int64 last[MAX_PARTITIONS]; /* each partition's last event among those */
} Sightings;

static List *
ranges_upto(List *numbers, int64 last)
{
	return ranges_subtract(numbers, ranges_above(last));
}

static int
partition_of(const Shard *shard, const EventKeys *event)
{
	return event->count > 0 ? (int) (event->keys[0] % shard->projection->partitions) : 0;
}

/* Drops what the walk has noted above a number. */
static void
forget_above(Walk *walk, int64 seq_id)
{
	walk->taken = ranges_upto(walk->taken, seq_id);
	walk->ntaken = (int) ranges_count(walk->taken);
	walk->left = ranges_upto(walk->left, seq_id);
}

/* For the pass: has the walk decide about an event, again if its attempt is being repeated. */
static bool
takes(Pass *pass, const EventKeys *event)
{
	Walk *walk = pass->arg;
	MemoryContext caller;
	bool taken;

	if (walk->stop != 0 && event->seq_id > walk->stop)
		return false;
	caller = MemoryContextSwitchTo(walk->context);
	if (event->seq_id <= walk->last_decided)
		forget_above(walk, event->seq_id - 1);
	walk->last_decided = event->seq_id;
	walk->stop = 0;
	taken = walk->decide(walk, event->seq_id, partition_of(walk->plan->shard, event),
						 pass->holds != NULL && holds_find(pass->holds, event) != 0);
	MemoryContextSwitchTo(caller);
	return taken;
}

/* How many events to read next: not many more than a walk that collects is likely to need. */
static int
size_chunk(const Walk *walk)
{
	int wanted = (walk->max_events - walk->ntaken) * walk->plan->shard->projection->partitions;

	return Min(Max(wanted, SMALLEST_CHUNK), LARGEST_CHUNK);
}

static bool
should_stop(Pass *pass, int64 elapsed)
{
	Walk *walk = pass->arg;

	if (walk->max_events > 0)
		pass->chunk = Min(pass->chunk, size_chunk(walk));
	return walk->stop != 0 || (walk->has_enough != NULL && walk->has_enough(walk));
}

static void
store_parked(Pass *pass, List *parked)
{
	const Walk *walk = pass->arg;

	if (walk->options == NULL)
		return;
	foreach_ptr(Parked, event, parked)
		event->late = event->seq_id <= walk->plan->shard->position;
	parking_add(walk->plan->shard, parked);
}

/* For the pass: ends the walk before an event that its upcaster, its map or its key has failed on. */
static bool
stop_at_fault(Pass *pass, const Fault *fault)
{
	Walk *walk = pass->arg;
	MemoryContext caller;

	if (fault->kind != FAILURE_EVENT)
		ReThrowError(fault->error);
	caller = MemoryContextSwitchTo(walk->context);
	walk->stop = fault->seq_id;
	walk->error = palloc0(sizeof(ErrorData));
	walk->error->sqlerrcode = fault->error->sqlerrcode;
	walk->error->message = attempt_error_text(fault->error);
	walk->error->context = attempt_error_context(fault->error);
	MemoryContextSwitchTo(caller);
	return false;
}

/* Becomes the consumer's owner, and makes the pass. */
static void
open_pass(Walk *walk)
{
	const Shard *shard = walk->plan->shard;
	Pass *pass = &walk->pass;

	/* Opening it on a lane would make the constraints of a reader's transaction immediate. */
	Applier *applier = user_code_open(shard->projection, NULL);

	applier->lane = shard->lane;
	*pass = pass_make(applier);
	if (shard->projection->on_error == ON_ERROR_PARK)
		pass->holds = parking_get_holds(shard, applier);
	if (walk->max_events == 0)
		collector_read_only_keys(applier);
	pass->chunk = size_chunk(walk);
	pass->batch_size = 0;
	pass->snapshot = walk->plan->snapshot;
	pass->takes = takes;
	pass->should_stop = should_stop;
	pass->on_parked = store_parked;
	pass->on_fault = stop_at_fault;
	pass->arg = walk;
}

/* Takes the pass over a cursor's numbers, but for the known ones.  False if it has stopped early. */
static bool
walk_cursor(Walk *walk, const Cursor *cursor)
{
	Pass *pass = &walk->pass;
	List *offered = walk->receipts->offered;

	foreach_ptr(
		SeqRange, range,
		ranges_subtract(list_make1(event_range(cursor->position + 1, cursor->upto)), walk->known))
	{
		if (pass->applier == NULL)
			open_pass(walk);
		pass->excluded = cursor->excluded;
		pass->gap_step = cursor->notes_gaps ? walk->plan->increment : 0;
		pass->gaps_after = cursor->gaps_after;
		for (pass->position = range->first - 1; pass->position < range->last;)
		{
			/* An event that is offered again counts even if it has been archived since. */
			int index = ranges_seek(offered, pass->position + 1);
			const SeqRange *next = index < list_length(offered) ? list_nth(offered, index) : NULL;

			pass->retrying = next != NULL && next->first <= pass->position + 1;
			pass->upto = next == NULL
							 ? range->last
							 : Min(range->last, pass->retrying ? next->last : next->first - 1);
			pass_run(pass);
			walk->reached = walk->stop != 0 ? Min(walk->stop - 1, pass->position) : pass->position;
			if (walk->reached < cursor->upto && (pass->stopped || should_stop(pass, 0)))
				return false;
		}
	}
	walk->reached = cursor->upto;
	return true;
}

/* The pass is opened only if there is something to read, or for a batch to find out whether a failure is over. */
static void
walk_cursors(void *arg)
{
	Walk *walk = arg;
	const Shard *shard = walk->plan->shard;
	const Pass *pass = &walk->pass;

	if (walk->options != NULL && shard->failure.kind != FAILURE_NONE)
		open_pass(walk);
	foreach_ptr(Cursor, cursor, walk->plan->cursors)
	{
		bool ended;

		/* A batch has recorded this hole since a reader read the position, so the last cursor has it. */
		if (cursor->kind == CURSOR_HOLE && cursor->position >= shard->position)
			continue;
		ended = walk_cursor(walk, cursor);
		walk->walked = ranges_append(walk->walked, cursor->position + 1, walk->reached);
		if (!ended || pass->stopped)
			break;
	}
	if (pass->applier == NULL)
		return;
	walk->rows = collector_rows(pass->applier);
	user_code_close(pass->applier);
}

/* Goes over the plan's cursors as the consumer's owner, and completes the results. */
static void
run(Walk *walk)
{
	walk->context = CurrentMemoryContext;
	walk->started = GetCurrentTimestamp();
	deadline_run(walk->plan->shard->projection->timeout, walk_cursors, walk);
	forget_above(walk, walk->reached);
	walk->walked = ranges_subtract(walk->walked, walk->pass.gaps);
	Assert(list_length(walk->rows) == walk->ntaken);
}

static bool
decide_to_collect(Walk *walk, int64 seq_id, int partition, bool is_held)
{
	if (partition != walk->partition)
		return false;
	if (is_held)
		walk->left = ranges_append(walk->left, seq_id, seq_id);
	else if (walk->ntaken == walk->max_events)
		walk->stop = seq_id;
	else
	{
		walk->taken = ranges_append(walk->taken, seq_id, seq_id);
		walk->ntaken++;
	}
	return walk->stop == 0;
}

static bool
has_collected_enough(Walk *walk)
{
	return walk->ntaken == walk->max_events ||
		   (walk->ntaken > 0 &&
			(GetCurrentTimestamp() - walk->started >= COLLECT_DURATION ||
			 MemoryContextMemAllocated(walk->context, false) >= settings_batch_bytes() / 2));
}

/* Reads the next events of a partition that the caller has claimed. */
Portion
delivery_collect(const BatchPlan *plan, const Receipts *receipts, int partition, int max_events)
{
	Walk walk = {.plan = plan,
				 .receipts = receipts,
				 .known = ranges_union(receipts->of_all, receipts->of_partition[partition]),
				 .decide = decide_to_collect,
				 .has_enough = has_collected_enough,
				 .partition = partition,
				 .max_events = max_events};

	run(&walk);
	return (Portion){.rows = walk.rows,
					 .numbers = walk.taken,
					 .covered = ranges_subtract(walk.walked, walk.left),
					 .is_partial = walk.reached < ((Cursor *) llast(plan->cursors))->upto,
					 .fault = walk.error != NULL ? walk.stop : 0,
					 .error = walk.error,
					 .held_keys = walk.pass.holds != NULL ? holds_count(walk.pass.holds) : 0};
}

/*
 * This process's sightings of a shard's events.  With them, it reads each event once to learn
 * its partition, however long another partition keeps the position back.  Whatever can make an
 * event due again announces a change of the parked events.
 */
static Sightings *
get_sightings(const Shard *shard)
{
	static Memo memo;
	Sightings *sightings =
		memo_get(&memo, shard->projection->generation, shard->id, sizeof(Sightings));
	uint64 changes = changes_count_for(list_make1_oid(tables_relid(TABLE_SHARD_PARKED)));

	if (sightings->changes != changes)
	{
		list_free_deep(sightings->seen);
		*sightings = (Sightings){.changes = changes};
	}
	return sightings;
}

/* Begins with what the sightings say.  A single partition is not worth a look beforehand. */
Outlook
delivery_begin_outlook(const BatchPlan *plan, const Receipts *receipts)
{
	const Shard *shard = plan->shard;
	int partitions = shard->projection->partitions;
	Outlook outlook = {plan, receipts, palloc0(partitions * sizeof(bool)), partitions == 1};
	const Sightings *sightings = outlook.complete ? NULL : get_sightings(shard);

	for (int i = 0; i < partitions; i++)
		outlook.has_events[i] =
			sightings == NULL || (sightings->last[i] > shard->position &&
								  !receipts_cover(receipts, i, sightings->last[i]));
	return outlook;
}

/* An Outlook, and the last event of each partition that a walk has added to it. */
typedef struct Lookout
{
	Outlook *outlook;
	int64 last[MAX_PARTITIONS];
} Lookout;

static bool
decide_to_note(Walk *walk, int64 seq_id, int partition, bool is_held)
{
	Lookout *lookout = walk->arg;

	if (!is_held && !receipts_cover(walk->receipts, partition, seq_id))
	{
		lookout->outlook->has_events[partition] = true;
		lookout->last[partition] = seq_id;
	}
	return false;
}

static bool
has_found_partition(Walk *walk)
{
	return ((Lookout *) walk->arg)->outlook->has_events[walk->partition];
}

/* May the partition have an event for a reader?  It reads on only as far as it takes to tell. */
bool
delivery_has_events(Outlook *outlook, int partition)
{
	const Shard *shard = outlook->plan->shard;
	Lookout lookout;
	Walk walk = {.plan = outlook->plan,
				 .receipts = outlook->receipts,
				 .decide = decide_to_note,
				 .has_enough = has_found_partition,
				 .partition = partition,
				 .arg = &lookout};
	Sightings *sightings;
	bool next_is_last = false;
	MemoryContext caller;
	List *seen;

	if (outlook->has_events[partition] || outlook->complete)
		return outlook->has_events[partition];

	/*
	 * A late event can hide behind a later one of its partition that has been acknowledged.
	 * The position comes to rest just below it, so the number after that is read again, unless
	 * it is itself a partition's last.
	 */
	lookout = (Lookout){.outlook = outlook};
	sightings = get_sightings(shard);
	for (int i = 0; i < shard->projection->partitions; i++)
		next_is_last |= sightings->last[i] == shard->position + 1;
	seen =
		ranges_intersect(sightings->seen, ranges_above(shard->position + (next_is_last ? 0 : 1)));
	walk.known = ranges_union(receipts_list_common(shard, outlook->receipts), seen);
	run(&walk);
	outlook->complete = walk.reached == ((Cursor *) llast(outlook->plan->cursors))->upto;

	/* Only new numbers count as seen, so a hole is read again each time. */
	seen = ranges_union(seen, ranges_intersect(walk.walked, ranges_above(sightings->upto)));
	caller = MemoryContextSwitchTo(GetMemoryChunkContext(sightings));
	seen = ranges_union(seen, NIL);
	MemoryContextSwitchTo(caller);
	list_free_deep(sightings->seen);
	sightings->seen = seen;
	sightings->upto = Max(sightings->upto, walk.reached);
	for (int i = 0; i < shard->projection->partitions; i++)
		sightings->last[i] = Max(sightings->last[i], lookout.last[i]);
	return outlook->has_events[partition];
}

static bool
decide_to_follow(Walk *walk, int64 seq_id, int partition, bool is_held)
{
	if (receipts_cover(walk->receipts, partition, seq_id))
		return false;
	if (!is_held)
	{
		walk->stop = seq_id;
		walk->partition = partition;
	}
	return is_held;
}

static bool
has_followed_enough(Walk *walk)
{
	int64 elapsed = GetCurrentTimestamp() - walk->started;

	return elapsed >= FOLLOW_DURATION || locks_are_wanted(true) ||
		   (walk->options->should_yield != NULL && walk->options->should_yield(elapsed));
}

/* Empties a receipt that belongs to no partition, once the shard has passed all of it. */
static void
drop_passed(const Shard *shard, int which, List *numbers)
{
	if (numbers != NIL && ranges_intersect(numbers, unapplied_read_open(shard)) == NIL)
		receipts_add(shard, which, NIL, NIL, 0);
}

/* The second step of a consumer's batch: moves the plan's cursors over what the readers have dealt with. */
Applied
delivery_follow(BatchPlan *plan, const BatchOptions *options)
{
	const Shard *shard = plan->shard;
	Receipts receipts = receipts_read(shard);
	Walk walk = {.plan = plan,
				 .receipts = &receipts,
				 .known = receipts_list_common(shard, &receipts),
				 .decide = decide_to_follow,
				 .has_enough = has_followed_enough,
				 .options = options};
	bool moved = false;

	drop_passed(shard, RECEIPT_OF_ALL, receipts.of_all);
	drop_passed(shard, RECEIPT_OFFERED, receipts.offered);
	run(&walk);
	foreach_ptr(Cursor, cursor, plan->cursors)
	{
		if (walk.reached <= cursor->position)
			break;
		plan_move_cursor(cursor, Min(walk.reached, cursor->upto), walk.pass.gaps);
		moved = true;
	}
	if (!moved)
		plan->cursors = NIL;

	/* The rate is the readers', so it counts from the shard's last publication. */
	return (Applied){.started = shard->telemetry.heartbeat != 0 ? shard->telemetry.heartbeat
																: walk.started,
					 .events = Max(receipts.events - shard->events_total, 0),
					 .short_of_retry = walk.stop != 0 && walk.stop <= shard->failure.seq_id,
					 .awaits_reader = walk.stop != 0,
					 .has_reader = walk.stop != 0 && claim_has_reader(shard, walk.partition)};
}

static bool
decide_to_merge(Walk *walk, int64 seq_id, int partition, bool is_held)
{
	if (!receipts_cover(walk->receipts, partition, seq_id))
		walk->left = ranges_append(walk->left, seq_id, seq_id);
	return false;
}

/* Those of the numbers at which the event, if there is one, is covered by the receipt of its own partition. */
static List *
list_covered(Shard *shard, const Receipts *receipts, List *numbers)
{
	Mark mark = marks_read(shard->lane);
	BatchPlan plan = {.shard = shard, .mark = &mark};
	Walk walk = {.plan = &plan, .receipts = receipts, .decide = decide_to_merge};

	source_check_usable(shard->lane->store);
	foreach_ptr(SeqRange, range, numbers)
	{
		Cursor *cursor = palloc(sizeof(Cursor));

		*cursor = (Cursor){.kind = CURSOR_LIVE,
						   .position = range->first - 1,
						   .upto = range->last,
						   .notes_gaps = plan_notes_gaps(shard->lane),
						   .gaps_after = mark_hole_horizon(&mark)};
		plan.cursors = lappend(plan.cursors, cursor);
	}
	plan.increment = lane_lock(shard->lane).sequence.increment;
	plan.snapshot = RegisterSnapshot(GetLatestSnapshot());
	run(&walk);
	UnregisterSnapshot(plan.snapshot);
	return ranges_subtract(walk.walked, walk.left);
}

static void
describe_merge(void *shard)
{
	errcontext(
		"finding out which events the partitions of shard \"%s\" have acknowledged; rewind() does without that",
		((const Shard *) shard)->identity);
}

/*
 * Turns the partitions' receipts into one that names the events themselves.  That stays true
 * under other partitions, another key or other upcasters.  Events are read only where some
 * partitions are ahead of others.  The caller controls the shard.
 */
void
delivery_merge_receipts(Shard *shard)
{
	ErrorContextCallback callback = {error_context_stack, describe_merge, shard};
	Receipts receipts = receipts_read(shard);
	List *open = unapplied_read_open(shard);
	List *numbers = receipts_list_common(shard, &receipts);
	List *any = ranges_intersect(receipts_list_any(shard, &receipts), open);
	List *uneven = ranges_subtract(any, numbers);

	if (ranges_subtract(any, receipts.of_all) == NIL)
		return;
	error_context_stack = &callback;
	if (uneven != NIL)
		numbers = ranges_union(numbers, list_covered(shard, &receipts, uneven));
	error_context_stack = callback.previous;
	tracker_change_shard(
		shard, &(Transition){.kind = ON_MERGE_RECEIPTS, .numbers = numbers, .open = open});
}

/*
 * Call it before a change that may give a projection's events other partitions.  It raises an
 * error if a consumer's receipts would then cover the wrong events.  Its store may be broken.
 */
void
delivery_prepare_for_change(Projection *projection)
{
	Store *store = projection->store;
	Lane only = {.store = store};

	if (projection->kind != KIND_CONSUMER)
		return;
	foreach_ptr(Lane, lane,
				store->problem != NULL && !store_is_partitioned(store) ? list_make1(&only)
																	   : lane_list(store))
		delivery_merge_receipts(shard_read_own(projection, lane));
}

/* The events among some numbers, by their partitions. */
typedef struct Spread
{
	const Shard *shard;
	List *numbers;
	Snapshot snapshot;
	MemoryContext context;
	List *of_partition[MAX_PARTITIONS];
} Spread;

static void
note_partition(const EventKeys *event, void *arg)
{
	Spread *spread = arg;
	List **numbers = &spread->of_partition[partition_of(spread->shard, event)];
	MemoryContext caller = MemoryContextSwitchTo(spread->context);

	*numbers = ranges_append(*numbers, event->seq_id, event->seq_id);
	MemoryContextSwitchTo(caller);
}

static void
find_spread(void *arg)
{
	Spread *spread = arg;
	Applier *applier = user_code_open(spread->shard->projection, NULL);
	Pass pass;

	applier->lane = spread->shard->lane;
	collector_read_only_keys(applier);
	pass = pass_make(applier);
	pass.snapshot = spread->snapshot;
	pass.only = spread->numbers;
	pass.upto = PG_INT64_MAX;
	pass_list_keys(&pass, note_partition, spread);
	user_code_close(applier);
}

/* Ends a portion before its first event that a snapshot does not see, and returns whether there is one. */
bool
delivery_cut_to_snapshot(Portion *portion, const Shard *shard, int partition, Snapshot snapshot)
{
	Spread seen = {.shard = shard,
				   .numbers = portion->numbers,
				   .snapshot = snapshot,
				   .context = CurrentMemoryContext};
	List *unseen;
	int64 last;

	if (portion->numbers == NIL)
		return false;
	deadline_run(shard->projection->timeout, find_spread, &seen);
	unseen = ranges_subtract(portion->numbers, seen.of_partition[partition]);
	if (unseen == NIL)
		return false;
	last = ((SeqRange *) linitial(unseen))->first - 1;
	portion->numbers = ranges_upto(portion->numbers, last);
	portion->covered = ranges_upto(portion->covered, last);
	portion->rows = list_truncate(portion->rows, (int) ranges_count(portion->numbers));
	portion->is_partial = true;
	portion->fault = 0;
	return true;
}

/*
 * Lists those of a statement's changed events that it has moved to another partition while a
 * receipt, or a lease, may cover them in only one of the two.  They would be lost or repeated.
 * "before" is the statement's snapshot.  Where the keys cannot be computed, all count as moved.
 */
List *
delivery_list_moved(const Shard *shard, List *numbers, Snapshot before)
{
	Spread old = {.shard = shard, .snapshot = before, .context = CurrentMemoryContext};
	Spread new = {.shard = shard, .context = CurrentMemoryContext};
	List *events = NIL;
	List *moved = NIL;
	Receipts receipts;

	if (shard->projection->kind != KIND_CONSUMER || shard->projection->partitions == 1)
		return NIL;
	receipts = receipts_read(shard);
	numbers = ranges_subtract(ranges_intersect(numbers, unapplied_read_open(shard)),
							  receipts_list_common(shard, &receipts));
	if (shard->state == SHARD_STOPPED)
		numbers = ranges_intersect(numbers, receipts_list_any(shard, &receipts));
	old.numbers = new.numbers = numbers;
	if (numbers == NIL || attempt_and_roll_back(find_spread, &old) != NULL ||
		attempt_and_roll_back(find_spread, &new) != NULL)
		return numbers;
	for (int i = 0; i < shard->projection->partitions; i++)
	{
		events = ranges_union(events, new.of_partition[i]);
		moved = ranges_union(moved, ranges_subtract(old.of_partition[i], new.of_partition[i]));
	}
	return ranges_intersect(moved, events);
}
