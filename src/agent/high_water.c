/*
 * high_water.c
 *		Refreshing a lane's mark, looking at it, and waiting for it.
 */
#include "postgres.h"

#include "access/xlog.h"

#include "agent/high_water.h"
#include "agent/tracker.h"
#include "base/clock.h"
#include "base/locks.h"
#include "base/memo.h"
#include "base/names.h"
#include "base/settings.h"
#include "catalog/cache.h"
#include "catalog/incidents.h"
#include "catalog/marks.h"
#include "intake/admission.h"
#include "intake/kept.h"
#include "intake/known.h"
#include "replica/arrival.h"
#include "store/holders.h"
#include "store/scan.h"
#include "store/watch.h"

/* Appends in flight hold the mark all the time; only a longer hold is worth a write. */
#define NOTABLE_HOLD MSECS(50)

/* Nothing announces that a subscription counts its initial copy as complete. */
#define COPY_POLL_INTERVAL MSECS(200)

/* Nor does anything announce that the shards have passed a row that is kept for them. */
#define PURGE_POLL_INTERVAL MSECS(500)

/* Batches show a mark in the ledger so many times in quick succession, and then at this interval. */
#define SHOW_BURST 32
#define SHOW_INTERVAL MSECS(100)

#define PAUSE_AFTER_ERROR SECS(60)

/* What this process remembers of a lane's mark. */
typedef struct Recollection
{
	MarkProbe probe;		 /* first, since it has to be the start of an allocation */
	int64 left_at;			 /* the value that it last left to a batch to store */
	TimestampTz shown_until; /* each showing by a batch moves this on by SHOW_INTERVAL */
} Recollection;

static Recollection *
recollect(const Lane *lane)
{
	static Memo lanes;

	return memo_get(&lanes, lane->store->generation, lane->id, sizeof(Recollection));
}

/* Lowers the mark to what still holds.  True if that is less than it was. */
static bool
verify(const Lane *lane, const LaneState *state, Mark *mark)
{
	int64 verified = mark_verify(lane, state, mark);

	if (verified == mark->value)
		return false;
	mark->value = verified;
	mark->nsteps = 0;
	return true;
}

/* Keeps who holds the mark, and since when, for the high_water view. */
static void
note_hold(Mark *mark, const Mark *before, const MarkProbe *probe, MarkOutcome outcome)
{
	bool same_hold = before->blocked_since != 0 && mark->value == before->value;

	if (outcome == MARK_HELD && (same_hold || GetCurrentTimestamp() - probe->since >= NOTABLE_HOLD))
	{
		mark->blocked_since = same_hold ? before->blocked_since : probe->since;
		mark->holder_ids = holders_ids(probe->holders);
	}
	else
	{
		mark->blocked_since = 0;
		mark->holder_ids = NIL;
	}
}

static bool
differs(const Mark *a, const Mark *b)
{
	return a->value != b->value || a->sequence_file != b->sequence_file ||
		   a->table_file != b->table_file || a->sequence_value < b->sequence_value ||
		   a->witness_seq_id != b->witness_seq_id ||
		   memcmp(&a->witness_id, &b->witness_id, sizeof(pg_uuid_t)) != 0 ||
		   a->blocked_since != b->blocked_since ||
		   strcmp(names_join(a->holder_ids), names_join(b->holder_ids)) != 0;
}

/* A holder that wrote events wakes us as it ends, so this is for the others. */
static TimestampTz
next_look(const MarkProbe *probe)
{
	TimestampTz now = GetCurrentTimestamp();
	int64 longest = Min(MSECS(settings_poll_interval), SECS(1));

	if (probe->holders == NIL)
		return Min(probe->grace.ends_at, now + Min(Max(now - probe->since, NOTABLE_HOLD), longest));
	return now + Min(Max((now - probe->since) / 4, MSECS(5)), longest);
}

/*
 * Numbers a replica's initial copy, above all that a shard can have read.  If
 * nothing is left of that, and an earlier release has kept no record of it, the
 * table may have been emptied to be copied again, and its events would come twice.
 */
static void
number_copy(Lane *lane, const Mark *mark)
{
	int64 read = mark->value;

	/* After a restore, there are positions but no mark. */
	foreach_ptr(Projection, projection, cache_list_projections(cache_get(), lane->store))
	{
		Shard *shard = shard_read(projection, lane);

		if (mark->value == 0 && shard->events_total > 0)
			read = Max(read, Min(Max(shard->position, shard->replay_until), shard->valid_until));
	}
	if (read > 0 && !known_has_any(lane) && scan_last_event(lane, read, NULL) == 0)
		tracker_invalidate_shards(lane, 0);
	arrival_number(lane, read);
}

/* Tells the lane's shards that the numbers above this one will be drawn again. */
static void
note_reset(Lane *lane, int64 valid_until)
{
	foreach_ptr(Projection, projection, cache_list_projections(cache_get(), lane->store))
	{
		if (valid_until == 0)
			incidents_note_reset(projection, lane, false);
	}
	tracker_invalidate_shards(lane, valid_until);
}

/* Sorts out the rows of a replica that the mark is about to pass.  True if it must stay where it was. */
static bool
admit(Lane *lane, int64 from, Mark *mark)
{
	Admission admission = admission_run(lane, from, mark->value);

	foreach_ptr(Projection, projection, admission.lacking)
		tracker_invalidate_shard(projection, lane);
	if (admission.is_reset)
	{
		note_reset(lane, 0);
		mark->value = mark->walked_from = from;
		mark->nsteps = 0;
	}
	if (admission.is_reset || admission.renumbered)
		mark->witness_seq_id = scan_last_event(lane, mark->value, &mark->witness_id);
	return admission.is_reset;
}

/* Has tracker_publish_mark() write the news, and returns its result. */
static TimestampTz
publish(const Lane *lane, MarkNews *news, bool to_ledger)
{
	foreach_ptr(Projection, projection, cache_list_definitions(cache_get(), lane->store))
		news->identities = lappend(news->identities, unconstify(char *, projection->identity));
	return tracker_publish_mark(lane, news, to_ledger);
}

/*
 * Is all that has happened to the mark something that mark_extend() finds too?  The sequence
 * must be ahead of the stored mark, or a later refresh would see no reason to look.
 */
static bool
is_extension(const Lane *lane, const Mark *before, const MarkNews *news)
{
	return before->stored && !news->reset && !lane->store->replica && before->blocked_since == 0 &&
		   mark_is_observed_on(before, news->state) && news->mark->walked_from == before->value &&
		   news->mark->value > before->value && news->state->sequence.value > before->value;
}

/* Advances and publishes the mark, in a transaction that does nothing else. */
Refresh
high_water_refresh(Lane *lane, int flags)
{
	Recollection *known = recollect(lane);
	MarkProbe *probe = &known->probe;
	Refresh result = {MARK_CURRENT};
	LaneState state;
	PurgeOutcome purge = PURGE_DONE;
	int64 verified;
	Mark before;
	Mark mark;
	MarkNews news = {.mark = &mark, .state = &state};

	/* The list of holders leaves out the caller, who may have numbered another lane's copy. */
	if (lane->store->replica && locks_hold_for_writing(lane->store->events.relid))
		return (Refresh){.outcome = MARK_MORE};
	Assert(!locks_hold_for_writing(lane->relid) && !locks_hold_for_writing(lane->sequence));
	locks_take(LOCK_MARK, lane->id, ExclusiveLock);
	(void) watch_store(lane->store);
	probe->shared = true;

	mark = before = marks_read(lane);
	news.read_at = GetCurrentTimestamp();
	state = lane_lock(lane);
	news.reset = verify(lane, &state, &mark);
	if (news.reset)
	{
		ereport(LOG,
				errmsg("projection_daemon: store \"%s\"%s was reset", lane->store->name,
					   lane->tenant != NULL ? psprintf(", tenant \"%s\",", lane->tenant) : ""),
				errdetail("Its mark goes back from " INT64_FORMAT " to " INT64_FORMAT ".",
						  before.value, mark.value));
		note_reset(lane, mark.value);
		admission_forget(lane->store, lane->tenant);
		probe->grace = (Grace){0};
		watch_put_note(lane->store, NOTE_OF_MARK, &probe->grace, sizeof(Grace));
	}

	mark.walked_from = verified = mark.value;
	if ((flags & REFRESH_WRITTEN) || news.reset || !mark.stored || lane->store->replica ||
		!mark_is_observed_on(&mark, &state) || state.sequence.value != mark.sequence_value ||
		state.sequence.value > mark.value)
		result.outcome = mark_advance(lane, &state, &mark, probe);
	if (lane->store->replica && mark.arrival == ARRIVAL_ORDERED)
	{
		if (admit(lane, verified, &mark) || (purge = kept_purge(lane)) == PURGE_MORE)
			result.outcome = MARK_MORE;
	}
	note_hold(&mark, &before, probe, result.outcome);
	watch_set_mark(lane, mark.value);

	news.changed = differs(&mark, &before);

	/* If no batch has stored what was left to it last time, the takers are stuck or busy. */
	if ((flags & REFRESH_MAY_LEAVE) && result.outcome == MARK_CURRENT &&
		is_extension(lane, &before, &news) && before.value >= known->left_at)
		result.unstored = memcpy(palloc(sizeof(Mark)), &mark, sizeof(Mark));
	else
		result.retry_at = publish(lane, &news, !(flags & REFRESH_OWN_ROW));
	known->left_at = result.unstored != NULL ? mark.value : 0;

	result.previous = before.value;
	result.mark = mark.value;
	result.changed =
		news.reset || mark.value != before.value || !mark_is_observed_on(&before, &state);
	result.has_holders = probe->holders != NIL;
	if (result.outcome == MARK_HELD)
		result.retry_at = next_look(probe);
	if (mark.arrival == ARRIVAL_COPYING)
		result.retry_at = GetCurrentTimestamp() + COPY_POLL_INTERVAL;
	if (purge == PURGE_WAITING && result.retry_at == 0)
		result.retry_at = GetCurrentTimestamp() + PURGE_POLL_INTERVAL;
	if (mark.arrival == ARRIVAL_UNGUARDED)
	{
		arrival_add_triggers(lane->store->events.relid);
		result.outcome = MARK_MORE;
	}
	if (mark.arrival == ARRIVAL_UNNUMBERED)
	{
		number_copy(lane, &mark);
		result.outcome = MARK_MORE;
	}
	return result;
}

/*
 * Stores a mark that a refresh has left, or that a batch has got from mark_extend() before it
 * ran any user code.  It comes last in the batch, so that no refresh waits for that code.  Raises an error if the
 * store has been reset meanwhile, since the stored mark had no witness of these events.
 */
void
high_water_store(Lane *lane, Mark *mark)
{
	Recollection *known = recollect(lane);
	LaneState state;
	MarkNews news = {.mark = mark, .state = &state, .changed = true};
	Mark stored;
	int64 reached;
	TimestampTz next_due;
	bool shows;

	locks_take(LOCK_MARK, lane->id, ExclusiveLock);
	stored = marks_read(lane);
	news.read_at = GetCurrentTimestamp();
	state = lane_lock(lane);

	/* What a refresh has stored meanwhile must still lead up to ours. */
	reached = stored.value >= mark->walked_from ? mark->value : stored.value;
	if (reached < mark->value)
		(void) mark_walk(lane, &state, &reached, mark->value, PG_INT32_MAX);
	if (!stored.stored || reached < mark->value || mark_verify(lane, &state, mark) != mark->value)
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("store \"%s\" was reset during the batch", lane->store->name));
	if (stored.value >= mark->value)
		return;

	mark->place = stored.place;
	mark->blocked_since = 0;
	mark->holder_ids = NIL;
	watch_set_mark(lane, mark->value);

	/* What the ledger is not shown here, it gets from the refresh that follows the last append. */
	shows = known->shown_until <= news.read_at + SHOW_BURST * SHOW_INTERVAL;
	next_due = Max(known->shown_until, news.read_at) + SHOW_INTERVAL;

	/* If the ledger raises an error, batches leave it to the refresh for a while, which can do without. */
	if (shows)
		known->shown_until = news.read_at + PAUSE_AFTER_ERROR;
	(void) publish(lane, &news, shows);
	if (shows)
		known->shown_until = next_due;
}

static void
advance(Lane *lane, Peek *peek)
{
	peek->state = lane_lock(lane);
	(void) verify(lane, &peek->state, &peek->mark);

	/* A standby does not know the primary's locks. */
	if (!RecoveryInProgress())
		peek->outcome = mark_advance(lane, &peek->state, &peek->mark, peek->probe);
	lane_unlock(peek->state.leaves);
}

/* Publishes nothing and waits for nobody.  The caller's own events count as committed. */
Peek
high_water_peek(Lane *lane, bool all_the_way)
{
	Peek peek = {.mark = marks_read(lane), .probe = palloc0(sizeof(MarkProbe))};

	do
		advance(lane, &peek);
	while (all_the_way && peek.outcome == MARK_MORE);
	return peek;
}

/*
 * Waits for the appends in flight, and returns the highest committed number at
 * a moment when nothing below it can still appear.
 */
int64
high_water_settle(Lane *lane)
{
	TimestampTz started = GetCurrentTimestamp();
	int64 highest;
	Peek peek;

	arrival_check_ordered(lane);
	holders_wait(holders_list(lane));
	highest = scan_last_event(lane, PG_INT64_MAX, NULL);

	/* Appends that began meanwhile may hold numbers below it. */
	peek = high_water_peek(lane, true);
	while (peek.mark.value < Min(highest, peek.state.sequence.value))
	{
		sequence_check_safe(&peek.state.sequence);
		if (peek.probe->holders != NIL)
			holders_wait(peek.probe->holders);
		else if (peek.outcome != MARK_MORE)
			clock_poll_pause(started);
		advance(lane, &peek);
	}
	return highest;
}
