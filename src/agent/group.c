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
#include "catalog/emptied.h"
#include "failures/parking.h"
#include "failures/skips.h"
#include "failures/unapplied.h"
#include "pass/deadline.h"
#include "pass/pass.h"
#include "pass/user_code.h"

/* How long one call of an applier may keep the others waiting. */
#define LIVE_PATIENCE MSECS(25)
#define BACKLOG_PATIENCE MSECS(500)

#define LIVE_DURATION MSECS(50)
#define BACKLOG_DURATION SECS(2)
#define FIRST_CHUNK_EVENTS 64
#define MAX_CHUNK_SCALE 4

/* Within so many numbers of the mark, someone is likely to be waiting for the result, unless a backlog ends there. */
#define LIVE_DISTANCE 1000

/* A member that has taken this long, and a quarter of all the time, gains more from a worker. */
#define HEAVY_DURATION MSECS(100)

/* The members that one pass serves.  To the pass it is an applier, and they are its stages. */
typedef struct Reading
{
	Applier base;
	BatchGroup *group;
	List *takers;
	int64 after;
	int64 upto;
	bool live;
} Reading;

/* A member's first cursor, which is its only one if it takes part in the shared read. */
static Cursor *
cursor_of(const GroupMember *member)
{
	return linitial(member->batch.plan.cursors);
}

/*
 * Prepares for a call of a member's code: becomes its owner, and sets a deadline so that
 * it cannot hold up the others for long.  Returns the time, for end_call().
 */
static TimestampTz
begin_call(const Reading *reading, GroupMember *member)
{
	int64 patience = reading->live ? LIVE_PATIENCE : BACKLOG_PATIENCE;
	int64 timeout = member->projection->timeout;

	reading->group->blame(reading->group, member);
	deadline_renew(timeout > 0 ? Min(timeout, patience) : patience, timeout);
	if (member->applier != NULL)
		user_code_enter(member->applier);
	return GetCurrentTimestamp();
}

/* Undoes begin_call(), and adds the time taken to the member's account. */
static void
end_call(const Reading *reading, GroupMember *member, TimestampTz began)
{
	if (member->applier != NULL)
		user_code_leave(member->applier);
	deadline_renew(0, 0);
	member->batch.applied.took += GetCurrentTimestamp() - began;
	*reading->group->options.seq_id = 0;
	reading->group->blame(reading->group, NULL);
}

/*
 * Opens a member's applier and adds it to the shared read.  One that shares keys with
 * other tenants' shards is told to run alone instead.
 */
static void
open_member(Reading *reading, GroupMember *member)
{
	TimestampTz began = begin_call(reading, member);
	const Shard *shard = member->batch.shard;
	const Cursor *cursor = cursor_of(member);
	Applier *applier = member->applier = user_code_open(member->projection, reading->group->lane);

	if (applier->shared_keys)
	{
		user_code_close(applier);
		member->applier = NULL;
		member->batch.outcome = BATCH_ALONE;
	}
	else
	{
		applier->selection.excluded =
			ranges_union(list_make2(event_range(0, cursor->position),
									event_range(cursor->upto + 1, PG_INT64_MAX)),
						 cursor->excluded);
		applier->seq_id = reading->group->options.seq_id;
		unapplied_describe_replays(shard, applier, cursor->position < shard->replay_until);
		emptied_watch(member->projection, true);
		reading->base.stages = lappend(reading->base.stages, applier);
		reading->base.buffers &= applier->buffers;
	}
	end_call(reading, member, began);
}

static void
begin_members(Applier *applier)
{
	const Reading *reading = (Reading *) applier;

	foreach_ptr(GroupMember, member, reading->takers)
	{
		TimestampTz began = begin_call(reading, member);

		member->applier->begin(member->applier);
		end_call(reading, member, began);
	}
}

/* Gives each member its own events of the chunk. */
static void
apply_members(Applier *applier, Event *events, int count)
{
	const Reading *reading = (Reading *) applier;

	foreach_ptr(GroupMember, member, reading->takers)
	{
		Applier *stage = member->applier;
		TimestampTz began;

		if (stage->selector->count == 0)
			continue;
		began = begin_call(reading, member);
		stage->apply(stage, stage->selector->events, stage->selector->count);
		/* Its row locks do not keep out the other members, whose code may write the same rows. */
		if (!applier->buffers && stage->flush != NULL)
			stage->flush(stage);
		member->batch.applied.events += stage->selector->count;
		end_call(reading, member, began);
	}
}

/* Finishes and closes each member's applier. */
static void
finish_members(Applier *applier)
{
	const Reading *reading = (Reading *) applier;

	foreach_ptr(GroupMember, member, reading->takers)
	{
		TimestampTz began = begin_call(reading, member);

		member->applier->finish(member->applier);
		emptied_watch(member->projection, false);
		user_code_close(member->applier);
		member->applier = NULL;
		end_call(reading, member, began);
	}
}

/* The classify callback of the group itself, which takes no events: only its members do. */
static const void *
take_none(const void *arg, const char *type, size_t length)
{
	return NULL;
}

/*
 * Tells the pass when to commit.  The limits are those of a single batch, but the memory
 * is that of all members together.  Also marks the members that need a worker of their
 * own.
 */
static bool
should_stop(Pass *pass, int64 elapsed)
{
	const Reading *reading = (Reading *) pass->applier;
	const BatchOptions *options = &reading->group->options;
	bool over = elapsed >= (reading->live ? LIVE_DURATION : BACKLOG_DURATION);

	foreach_ptr(GroupMember, member, reading->takers)
	{
		const Applied *applied = &member->batch.applied;

		member->heavy = list_length(reading->takers) > 1 && applied->took >= HEAVY_DURATION &&
						applied->took >= elapsed / 4;
		over |= member->heavy ||
				(member->applier->max_events > 0 && applied->events >= member->applier->max_events);
	}
	return over ||
		   MemoryContextMemAllocated(CurrentMemoryContext, true) >=
			   settings_batch_bytes() / 4 * 3 ||
		   locks_are_wanted(true) ||
		   (options->should_yield != NULL && options->should_yield(elapsed));
}

/*
 * Reads the events once and applies them to all takers, whose plans have one cursor each.
 * Members that turn out to be unable to share are removed from the takers.
 */
static void
read_and_apply(void *arg)
{
	Reading *reading = arg;
	const BatchPlan *plan = &((GroupMember *) linitial(reading->takers))->batch.plan;
	List *opened = NIL;
	Pass pass;

	reading->base = (Applier){.begin = begin_members,
							  .apply = apply_members,
							  .finish = finish_members,
							  .lane = reading->group->lane,
							  .selection = {.classify = take_none, .include_archived = true},
							  .first_chunk = FIRST_CHUNK_EVENTS,
							  .buffers = true};
	foreach_ptr(GroupMember, member, reading->takers)
	{
		open_member(reading, member);
		if (member->applier != NULL)
			opened = lappend(opened, member);
	}
	reading->takers = opened;
	if (opened == NIL)
		return;

	pass = pass_make(&reading->base);
	pass.snapshot = plan->snapshot;
	pass.position = reading->after;
	pass.upto = reading->upto;
	pass.gap_step = plan->increment;
	pass.chunk_scale = Min(list_length(opened), MAX_CHUNK_SCALE);
	pass.is_batch = true;
	pass.should_stop = should_stop;
	pass_run(&pass);

	foreach_ptr(GroupMember, member, reading->takers)
	{
		Cursor *cursor = cursor_of(member);
		int64 start = cursor->position;

		plan_move_cursor(cursor, Max(start, Min(pass.position, cursor->upto)), pass.gaps);
		if (cursor->excluded != NIL)
			skips_restore_letters(member->batch.shard, start, cursor->position);
	}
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
			member->projection->kind == KIND_CONSUMER || member->projection->kind == KIND_QUERY ||
			cursor_of(member)->kind != CURSOR_LIVE ||
			(member->projection->on_error == ON_ERROR_PARK &&
			 parking_has_any(member->projection, group->lane)))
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
	reading.live = !group->options.behind && reading.upto - furthest <= LIVE_DISTANCE;
	foreach_ptr(GroupMember, member, reading.takers)
	{
		if (furthest - cursor_of(member)->position > (reading.live ? LIVE_DISTANCE : CAUGHT_UP))
			continue;
		near = lappend(near, member);
		reading.after = Min(reading.after, cursor_of(member)->position);
	}

	/* As live work, a backlog would give way to the next group's at once, and write its rows for little. */
	reading.takers = reading.live || group->options.behind ? near : NIL;
	return reading;
}

/*
 * Runs the batches of all claimed members, and sets each one's outcome.  The caller
 * commits or, after an error, learns from the blame callback which member raised it.
 */
void
group_run(BatchGroup *group)
{
	List *planned = NIL;
	List *batches = NIL;
	const Batch *opened = NULL;
	Snapshot snapshot;
	Reading reading;

	foreach_ptr(GroupMember, member, group->members)
	{
		group->blame(group, member);
		if (member->projection == NULL ||
			!(opened != NULL
				  ? batch_open_beside(&member->batch, member->projection, opened, &group->options)
				  : batch_open(&member->batch, member->projection, group->lane, &group->options)))
			continue;
		opened = &member->batch;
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
	batch_store_mark(batches);
}
