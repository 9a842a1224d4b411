/*
 * mark.c
 *		The high-water mark: no event at or below it can still appear.
 *
 * An unbroken run of committed numbers is safe at once.  To pass a hole, a
 * probe reads the sequence's value, then lists the transactions that may hold
 * a number.  Once they have all ended, a new snapshot has every event up to
 * that value that will ever exist.  The order of those steps is the proof.
 *
 * Only loose numbers (see watch.c) make a probe wait for a time as well.
 */
#include "postgres.h"

#include "common/hashfn.h"
#include "storage/lock.h"
#include "utils/memutils.h"

#include "store/holders.h"
#include "store/mark.h"
#include "store/scan.h"
#include "store/watch.h"

/* This far behind the sequence, a probe is cheaper than reading the numbers. */
#define PROBE_DISTANCE 200

/* The most that one call reads, as LaneScan.cost counts it. */
#define MAX_WALK 200000

#define STEP_DURATION (5 * USECS_PER_MINUTE)
#define HOLE_LIFETIME (USECS_PER_HOUR + STEP_DURATION)

bool
mark_is_observed_on(const Mark *mark, const LaneState *state)
{
	return mark->sequence_file == state->sequence.file && mark->table_file == state->table_file;
}

/*
 * How much of a stored mark still holds.  Less than all means that numbers
 * which it has passed will be drawn again.
 *
 * VACUUM FULL, ALTER SEQUENCE and pg_upgrade change the files as a reset does.
 * The witness tells them apart, even if the sequence has since grown back.
 */
int64
mark_verify(const Lane *lane, const LaneState *state, const Mark *mark)
{
	int64 drawn = state->sequence.value;
	bool never_back = drawn >= mark->sequence_value && drawn >= mark->value;
	pg_uuid_t id;
	int64 last;

	if (mark->value == 0 || (never_back && mark_is_observed_on(mark, state)))
		return mark->value;

	last = scan_last_event(lane, mark->value, &id);
	if (last == mark->witness_seq_id && memcmp(&id, &mark->witness_id, sizeof(id)) == 0)
		return Min(mark->value, Max(drawn, last));

	if (!never_back || mark->sequence_file != state->sequence.file)
		return 0;

	/* Events were deleted, and their numbers stay used; or a partition has brought some back. */
	if (last < mark->witness_seq_id ||
		(scan_last_event(lane, mark->witness_seq_id, &id) == mark->witness_seq_id &&
		 memcmp(&id, &mark->witness_id, sizeof(id)) == 0))
		return mark->value;
	return 0;
}

/* Moves *position along the unbroken run, at most to "upto".  False if the steps ran out. */
bool
mark_walk(const Lane *lane, const LaneState *state, int64 *position, int64 upto, int max_steps)
{
	LaneScan *scan = scan_open(lane, ForwardScanDirection, InvalidSnapshot);
	int64 step = Max(state->sequence.increment, 1);
	bool at_end;

	scan_want_only_numbers(scan);
	scan_seek(scan, *position, upto);
	for (;;)
	{
		at_end = scan->row == NULL || scan->row->seq_id - *position > state->sequence.increment;
		if (at_end || scan->cost >= max_steps)
			break;
		*position = scan_pass_run(scan, step, max_steps, upto);
	}
	scan_close(scan);
	return at_end;
}

/* Changes when the table or the sequence is rewritten. */
uint64
mark_files(const LaneState *state)
{
	return hash_combine64(state->table_file, state->sequence.file);
}

static bool
is_useful(const Grace *grace, const LaneState *state, const Mark *mark)
{
	return grace->target > mark->value && grace->target <= state->sequence.value &&
		   grace->files == mark_files(state);
}

static void
end_probe(MarkProbe *probe)
{
	list_free_deep(probe->holders);
	*probe = (MarkProbe){.shared = probe->shared};
}

/* The second step of the proof.  The state has the sequence's value from before this call. */
static void
start_probe(const Lane *lane, const LaneState *state, MarkProbe *probe)
{
	List *holders = holders_list(lane);
	MemoryContext caller = MemoryContextSwitchTo(GetMemoryChunkContext(probe));
	ListCell *cell;

	foreach(cell, holders)
		probe->holders =
			lappend(probe->holders, memcpy(palloc(sizeof(VirtualTransactionId)), lfirst(cell),
										   sizeof(VirtualTransactionId)));
	MemoryContextSwitchTo(caller);

	probe->grace = (Grace){.target = state->sequence.value, .files = mark_files(state)};
	probe->since = GetCurrentTimestamp();
}

/* Must follow the holders' end, since each notes its loose numbers as it commits. */
static void
begin_grace(const Lane *lane, const Mark *mark, MarkProbe *probe)
{
	const Store *store = lane->store;
	TimestampTz now = GetCurrentTimestamp();
	LooseNumbers loose = {0, now};

	if (store->append_mode == APPEND_RICH ||
		(store->append_mode == APPEND_AUTO && !watch_get_loose(store, &loose)))
		loose = (LooseNumbers){probe->grace.target, now};

	probe->grace.loose_upto = loose.upto;
	probe->grace.ends_at = Min(loose.drawn_at, now) + store->gap_grace;
	if (probe->shared && lane->tenant == NULL && loose.upto > mark->value)
		watch_put_note(store, NOTE_OF_MARK, &probe->grace, sizeof(Grace));
}

/* Have its holders ended, and has any wait for loose numbers run out? */
static bool
probe_has_passed(const Lane *lane, const Mark *mark, MarkProbe *probe)
{
	if (probe->grace.ends_at == 0)
	{
		probe->holders = holders_drop_ended(probe->holders);
		if (probe->holders != NIL)
			return false;
		begin_grace(lane, mark, probe);
	}
	return mark->value >= probe->grace.loose_upto || probe->grace.ends_at <= GetCurrentTimestamp();
}

/* Takes over a wait that another process began, unless we have a probe of our own. */
static void
resume_probe(const Lane *lane, const LaneState *state, const Mark *mark, MarkProbe *probe)
{
	Grace grace = {0};

	if (is_useful(&probe->grace, state, mark) && state->sequence.unsafe == NULL)
		return;
	end_probe(probe);
	if (lane->tenant != NULL || state->sequence.unsafe != NULL ||
		mark->value >= state->sequence.value)
		return;

	watch_get_note(lane->store, NOTE_OF_MARK, &grace, sizeof(Grace));
	if (is_useful(&grace, state, mark) &&
		grace.ends_at <= GetCurrentTimestamp() + lane->store->gap_grace)
	{
		probe->grace = grace;
		probe->since = grace.ends_at - lane->store->gap_grace;
	}
}

/* Walks the unbroken runs, and passes the holes between them as far as the probe allows. */
static MarkOutcome
pass_holes(const Lane *lane, const LaneState *state, Mark *mark, MarkProbe *probe)
{
	bool may_probe = state->sequence.unsafe == NULL;
	bool at_hole = false;

	resume_probe(lane, state, mark, probe);
	for (;;)
	{
		if (probe->grace.target == 0 && may_probe &&
			state->sequence.value - mark->value > (at_hole ? 0 : PROBE_DISTANCE))
		{
			start_probe(lane, state, probe);
			may_probe = false;
		}

		if (probe->grace.target != 0 && probe_has_passed(lane, mark, probe))
		{
			mark->value = mark->walked_from = probe->grace.target;
			end_probe(probe);
		}
		else if (at_hole)
			return probe->grace.target != 0 ? MARK_HELD : MARK_CURRENT;

		at_hole = mark_walk(lane, state, &mark->value, PG_INT64_MAX, MAX_WALK);
		if (mark->value >= probe->grace.target)
			end_probe(probe);
		if (!at_hole)
			return MARK_MORE;
	}
}

/* Records when the mark passed its value, for the expiry of holes. */
static void
note_step(Mark *mark)
{
	TimestampTz now = GetCurrentTimestamp();

	if (mark->nsteps == 0 || mark->steps[mark->nsteps - 1].since + STEP_DURATION <= now)
	{
		/* The oldest step stands for everything below it too. */
		if (mark->nsteps == MARK_HISTORY_STEPS)
			memmove(&mark->steps[0], &mark->steps[1], --mark->nsteps * sizeof(MarkStep));
		mark->steps[mark->nsteps++].since = now;
	}
	mark->steps[mark->nsteps - 1].upto = mark->value;
}

/* Notes what a mark, which may have risen from "before", has been observed on. */
static void
observe(const Lane *lane, const LaneState *state, Mark *mark, int64 before)
{
	mark->sequence_value = state->sequence.value;
	mark->sequence_file = state->sequence.file;
	mark->table_file = state->table_file;
	mark->witness_seq_id = scan_last_event(lane, mark->value, &mark->witness_id);
	if (mark->value > before)
		note_step(mark);
}

/*
 * Raises a verified mark as far as is safe, without waiting.  The state must
 * come from lane_lock(), and the probe from palloc.
 *
 * The caller's own uncommitted events count as committed, so a transaction
 * that has appended must not publish the result.
 */
MarkOutcome
mark_advance(const Lane *lane, const LaneState *state, Mark *mark, MarkProbe *probe)
{
	int64 before = mark->value;
	MarkOutcome outcome = pass_holes(lane, state, mark, probe);

	/* Asked afterwards, so that it covers every row that the walk has seen. */
	mark->arrival =
		lane->store->arrival_state != NULL ? lane->store->arrival_state(lane) : ARRIVAL_ORDERED;
	if (mark->arrival != ARRIVAL_ORDERED)
	{
		mark->value = mark->walked_from = before;
		end_probe(probe);
		outcome = MARK_CURRENT;
	}
	observe(lane, state, mark, before);
	return outcome;
}

/*
 * Like mark_advance(), but only along the unbroken run, which needs no probe, and at most
 * to "upto".  Not for a replica, whose rows have to be admitted first.
 */
void
mark_extend(const Lane *lane, const LaneState *state, Mark *mark, int64 upto)
{
	Assert(!lane->store->replica);
	mark->walked_from = mark->value;
	(void) mark_walk(lane, state, &mark->value, upto, MAX_WALK);
	observe(lane, state, mark, mark->walked_from);
}

/* A number that the mark had passed by a time that is over, and that time.  Zeroes if none. */
MarkStep
mark_past_step(const Mark *mark)
{
	TimestampTz now = GetCurrentTimestamp();
	MarkStep past = {0};

	for (int i = 0; i < mark->nsteps && mark->steps[i].since + STEP_DURATION <= now; i++)
		past = (MarkStep){mark->steps[i].upto, mark->steps[i].since + STEP_DURATION};
	return past;
}

/* The mark passed the numbers up to here too long ago for a hole to be worth remembering. */
int64
mark_hole_horizon(const Mark *mark)
{
	TimestampTz now = GetCurrentTimestamp();
	int64 horizon = 0;

	for (int i = 0; i < mark->nsteps && mark->steps[i].since + HOLE_LIFETIME <= now; i++)
		horizon = mark->steps[i].upto;
	return horizon;
}

/* An hour, or up to five minutes more, after the mark passed the number. */
TimestampTz
mark_hole_expiry(const Mark *mark, int64 seq_id)
{
	Assert(seq_id <= mark->value);
	for (int i = 0; i < mark->nsteps; i++)
	{
		if (mark->steps[i].upto >= seq_id)
			return mark->steps[i].since + HOLE_LIFETIME;
	}
	return GetCurrentTimestamp() + HOLE_LIFETIME;
}
