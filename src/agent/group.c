/*
 * group.c
 *		The batches of several shards of one lane, with one read and one commit.
 *
 * A transaction or subtransaction for each would cost a transaction id for each.
 * So a group has neither, and any error ends the work of all.  That is only meant
 * for shards with which all goes well: one that fails, waits or is slow is
 * cancelled within moments, the others do their batches again without it, and it
 * does its own alone, where its failures are narrowed down and recorded.
 */
#include "postgres.h"

#include "utils/snapmgr.h"

#include "agent/group.h"
#include "base/clock.h"
#include "base/locks.h"
#include "base/settings.h"
#include "catalog/losses.h"
#include "catalog/parked.h"
#include "catalog/skips.h"
#include "pass/deadline.h"
#include "pass/user_code.h"
#include "store/reader.h"

/* How long one call of an applier may keep the others waiting. */
#define LIVE_PATIENCE MSECS(25)
#define BACKLOG_PATIENCE MSECS(500)

#define LIVE_DURATION MSECS(50)
#define BACKLOG_DURATION SECS(2)
#define CHUNK_DURATION MSECS(5)

/* Within so many numbers of the mark, someone is likely to be waiting for the result. */
#define LIVE_DISTANCE 1000

/* A member that has taken this long, and a quarter of all the time, gains more from a worker. */
#define HEAVY_DURATION MSECS(100)

typedef struct Reading
{
	BatchGroup *group;
	List *takers;
	int64 after;
	int64 upto;
	bool live;
} Reading;

static Cursor *
cursor_of(const GroupMember *member)
{
	return linitial(member->batch.plan.cursors);
}

/* Hands control to a member, for no longer than the others' patience. */
static TimestampTz
begin_call(const Reading *reading, GroupMember *member)
{
	int64 patience = reading->live ? LIVE_PATIENCE : BACKLOG_PATIENCE;
	int64 timeout = member->projection->timeout;

	reading->group->blame(reading->group, member);
	deadline_renew(timeout > 0 ? Min(timeout, patience) : patience);
	if (member->applier != NULL)
		user_code_enter(member->applier);
	return GetCurrentTimestamp();
}

static void
end_call(const Reading *reading, GroupMember *member, TimestampTz began)
{
	if (member->applier != NULL)
		user_code_leave(member->applier);
	deadline_renew(0);
	member->batch.applied.took += GetCurrentTimestamp() - began;
	*reading->group->options.seq_id = 0;
	reading->group->blame(reading->group, NULL);
}

/* Opens a member's applier and adds its selection, unless that shows that it cannot share. */
static bool
open_member(const Reading *reading, GroupMember *member, Reader *reader)
{
	TimestampTz began = begin_call(reading, member);
	const Cursor *cursor = cursor_of(member);
	Applier *applier = member->applier = user_code_open(member->projection, reading->group->lane);
	Selection selection = applier->selection;

	if (applier->shared_keys)
	{
		user_code_close(applier);
		member->applier = NULL;
		member->batch.outcome = BATCH_ALONE;
	}
	else
	{
		selection.excluded =
			event_merge_ranges(list_make2(event_range(0, cursor->position),
										  event_range(cursor->upto + 1, PG_INT64_MAX)),
							   cursor->excluded);
		member->selector = reader_add(reader, &selection);
		applier->seq_id = reading->group->options.seq_id;
		applier->replaying = cursor->kind == CURSOR_REPLAY;
		losses_watch(member->projection, true);
		applier->begin(applier);
	}
	end_call(reading, member, began);
	return member->applier != NULL;
}

/* Gives each member its events of the chunk.  Returns the longest time that one took. */
static int64
apply_chunk(const Reading *reading, List *members)
{
	int64 longest = 0;
	bool all_buffer = true;

	foreach_ptr(GroupMember, member, members)
		all_buffer &= member->applier->buffers;
	foreach_ptr(GroupMember, member, members)
	{
		int64 before = member->batch.applied.took;
		TimestampTz began;

		if (member->selector->count == 0)
			continue;
		began = begin_call(reading, member);
		member->applier->apply(member->applier, member->selector->events, member->selector->count);
		/* Its row locks do not keep out the other members, whose code may write the same rows. */
		if (!all_buffer && member->applier->flush != NULL)
			member->applier->flush(member->applier);
		member->batch.applied.events += member->selector->count;
		end_call(reading, member, began);
		longest = Max(longest, member->batch.applied.took - before);
	}
	return longest;
}

/* As for a batch alone, but the memory is that of all members together. */
static bool
is_over(const Reading *reading, List *members, const Reader *reader, int64 elapsed)
{
	const BatchOptions *options = &reading->group->options;
	Size memory = MemoryContextMemAllocated(CurrentMemoryContext, true);
	bool over = elapsed >= (reading->live ? LIVE_DURATION : BACKLOG_DURATION);
	bool all_buffer = true;

	foreach_ptr(GroupMember, member, members)
	{
		const Applied *applied = &member->batch.applied;

		member->heavy = list_length(members) > 1 && applied->took >= HEAVY_DURATION &&
						applied->took >= elapsed / 4;
		over |= member->heavy ||
				(member->applier->max_events > 0 && applied->events >= member->applier->max_events);
		all_buffer &= member->applier->buffers;
	}
	return over ||
		   memory + (all_buffer ? 0 : reader->bytes_read) >= settings_batch_bytes() / 4 * 3 ||
		   locks_are_wanted(true) ||
		   (options->should_yield != NULL && options->should_yield(elapsed));
}

/* The second step for all takers, whose plans have one cursor each. */
static void
read_and_apply(void *arg)
{
	const Reading *reading = arg;
	const BatchPlan *plan = &((GroupMember *) linitial(reading->takers))->batch.plan;
	Reader *reader = reader_open(reading->group->lane, NULL, plan->snapshot);
	TimestampTz started = GetCurrentTimestamp();
	List *members = NIL;
	int chunk = 64;
	Event *events;

	foreach_ptr(GroupMember, member, reading->takers)
	{
		if (open_member(reading, member, reader))
			members = lappend(members, member);
	}
	reader->gap_step = plan->increment;
	reader_seek(reader, reading->after, reading->upto);
	while (members != NIL && reader->position < reading->upto)
	{
		(void) reader_read(reader, chunk, &events);
		if (apply_chunk(reading, members) < CHUNK_DURATION)
			chunk = Min(chunk * 2, 4 * MAX_CHUNK_EVENTS);
		if (reader->position < reading->upto &&
			is_over(reading, members, reader, GetCurrentTimestamp() - started))
			break;
	}

	foreach_ptr(GroupMember, member, members)
	{
		TimestampTz began = begin_call(reading, member);
		Cursor *cursor = cursor_of(member);
		int64 start = cursor->position;

		member->applier->finish(member->applier);
		losses_watch(member->projection, false);
		user_code_close(member->applier);
		member->applier = NULL;
		end_call(reading, member, began);

		plan_move_cursor(cursor, Max(start, Min(reader->position, cursor->upto)), reader->gaps);
		skips_restore_letters(member->batch.shard, start, cursor->position,
							  member->batch.plan.skips);
	}
	reader_close(reader);
}

/*
 * Chooses among the planned members those that can be served by one read: the
 * furthest, and those near it.  The others come another time.
 */
static Reading
choose_takers(BatchGroup *group, List *planned)
{
	Reading reading = {.group = group, .after = PG_INT64_MAX};
	List *behind = NIL;
	List *near = NIL;
	int64 furthest = 0;

	foreach_ptr(GroupMember, member, planned)
	{
		const Batch *batch = &member->batch;

		if (batch->passed || batch->plan.cursors == NIL)
			continue;
		if (member->projection->batch_size > 0 || member->projection->kind == KIND_COMPOSITE ||
			cursor_of(member)->kind < CURSOR_REPLAY ||
			(member->projection->on_error == ON_ERROR_PARK &&
			 parked_any(member->projection, group->lane)))
			member->batch.outcome = BATCH_ALONE;
		else if (batch->mark.value - cursor_of(member)->position > CAUGHT_UP)
			behind = lappend(behind, member);
		else
			reading.takers = lappend(reading.takers, member);
	}
	if (list_length(behind) == list_length(planned))
		reading.takers = behind;

	foreach_ptr(GroupMember, member, reading.takers)
	{
		reading.upto = Max(reading.upto, cursor_of(member)->upto);
		furthest = Max(furthest, cursor_of(member)->position);
	}
	reading.live = reading.upto - furthest <= LIVE_DISTANCE;
	foreach_ptr(GroupMember, member, reading.takers)
	{
		if (furthest - cursor_of(member)->position > (reading.live ? LIVE_DISTANCE : CAUGHT_UP))
			continue;
		near = lappend(near, member);
		reading.after = Min(reading.after, cursor_of(member)->position);
	}
	reading.takers = near;
	return reading;
}

/* Gives each claimed member's batch its outcome.  The caller commits, or tells who was to blame. */
void
group_run(BatchGroup *group)
{
	List *planned = NIL;
	List *batches = NIL;
	Snapshot snapshot;
	Reading reading;

	foreach_ptr(GroupMember, member, group->members)
	{
		group->blame(group, member);
		if (member->projection == NULL ||
			!batch_open(&member->batch, member->projection, group->lane, &group->options))
			continue;
		if (batch_is_plain(&member->batch))
			planned = lappend(planned, member);
		else
			member->batch.outcome = BATCH_ALONE;
	}

	snapshot = RegisterSnapshot(GetLatestSnapshot());
	foreach_ptr(GroupMember, member, planned)
	{
		group->blame(group, member);
		batch_plan(&member->batch, snapshot, &group->options);
		batches = lappend(batches, &member->batch);
	}
	group->blame(group, NULL);
	batch_pass(batches);
	reading = choose_takers(group, planned);
	if (reading.takers != NIL)
		deadline_run(0, read_and_apply, &reading);
	UnregisterSnapshot(snapshot);

	foreach_ptr(GroupMember, member, planned)
	{
		Batch *batch = &member->batch;

		group->blame(group, member);
		if (batch->outcome == BATCH_ALONE)
			continue;
		if (batch->passed || batch->plan.cursors == NIL || list_member_ptr(reading.takers, member))
			batch_publish(batch);
		else
			batch->outcome = BATCH_MORE;
	}
	group->blame(group, NULL);
}
