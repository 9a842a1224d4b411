/*
 * plan.c
 *		The first step of a batch: which events, for which cursor.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "agent/interest.h"
#include "agent/plan.h"
#include "base/locks.h"
#include "base/names.h"
#include "catalog/cache.h"
#include "failures/holes.h"
#include "failures/skips.h"
#include "failures/unapplied.h"
#include "store/scan.h"

/* The first number of a hole in which a late event waits, or PG_INT64_MAX. */
static int64
find_late_event(const Shard *shard)
{
	List *filled = scan_filled_ranges(shard->lane, holes_read(shard), InvalidSnapshot);

	return filled != NIL ? ((SeqRange *) linitial(filled))->first : PG_INT64_MAX;
}

/*
 * Returns the shard's position, extended towards "upto" over events that it does not take,
 * without regard to the projections that it runs after.  A command that changes which
 * events it takes first stores this number, so it is not extended while such a command
 * holds the projection's lock.
 */
static int64
reach_alone(const Shard *shard, int64 upto)
{
	uint64 id = shard->projection->id;
	int64 reach = shard->position;
	Projection *current;

	if (upto <= reach || shard->state != SHARD_LIVE || shard->valid_until != ALWAYS_VALID ||
		shard->position != shard->published || shard->lane->store->restored ||
		!interest_is_selective(shard->projection) || !locks_try(LOCK_PROJECTION, id, ShareLock))
		return reach;
	current = cache_find_projection(cache_get(), id);
	if (current != NULL)
		reach = interest_next(current, shard->lane, reach, Min(upto - reach, CAUGHT_UP) + reach);
	locks_release(LOCK_PROJECTION, id, ShareLock);
	return reach;
}

/* Has the shard no unfinished work up to this number: no reset, tenant rebuild or late event? */
static bool
is_whole(const Shard *shard, int64 seq_id)
{
	return shard->position <= shard->valid_until && shard->replay_tenants == NIL &&
		   find_late_event(shard) > seq_id;
}

/*
 * Returns a shard's effective position: the stored one, extended towards the mark over
 * events that it does not take.  A shard with nothing to apply stores its position late,
 * and nobody should have to wait for that.  The extension stops at any projection that it
 * runs after, directly or not.
 */
int64
plan_reach(const Shard *shard, int64 mark)
{
	int64 reach = reach_alone(shard, mark);
	List *earlier = list_copy(shard->projection->after);

	for (int i = 0; i < list_length(earlier) && reach > shard->position; i++)
	{
		Projection *projection =
			cache_find_identity(cache_get(), shard->lane->store, list_nth(earlier, i));
		Shard *other = projection != NULL ? shard_read(projection, shard->lane) : NULL;
		int64 other_reach;

		CHECK_FOR_INTERRUPTS();
		if (other == NULL || !is_whole(other, reach))
			return shard->position;
		other_reach = reach_alone(other, reach);
		reach = Min(reach, other_reach);
		foreach_ptr(char, identity, projection->after)
		{
			if (!names_contain(earlier, identity))
				earlier = lappend(earlier, identity);
		}
	}
	return Max(reach, shard->position);
}

/* Has the shard applied every committed event up to this number, late ones too? */
bool
plan_has_applied(const Shard *shard, int64 seq_id, int64 mark)
{
	return plan_reach(shard, Min(seq_id, mark)) >= seq_id && is_whole(shard, seq_id);
}

/*
 * Returns how far the projections that this one runs after let it go, or PG_INT64_MAX if
 * there are none.  *bound_by gets the identity of the one that sets the limit.
 */
int64
plan_bound(const Shard *shard, int64 mark, const char **bound_by)
{
	int64 bound = PG_INT64_MAX;
	ListCell *cell;

	foreach(cell, shard->projection->after)
	{
		Projection *earlier = cache_find_identity(cache_get(), shard->lane->store, lfirst(cell));
		Shard *other = earlier != NULL ? shard_read(earlier, shard->lane) : NULL;
		int64 reached = other != NULL && plan_has_applied(other, other->position, 0)
							? plan_reach(other, mark)
							: -1;

		if (reached < bound)
		{
			bound = reached;
			*bound_by = lfirst(cell);
		}
	}
	return bound;
}

/* Are the lane's gaps worth recording?  Where tenants share a sequence, most are the others' events. */
bool
plan_notes_gaps(const Lane *lane)
{
	return lane->store->append_mode != APPEND_QUICK && !lane->shares_sequence;
}

/* Appends a cursor to the plan, and returns it for the caller to complete. */
static Cursor *
add_cursor(BatchPlan *plan, CursorKind kind, int64 position, int64 upto)
{
	const Shard *shard = plan->shard;

	Cursor *cursor = palloc(sizeof(Cursor));

	*cursor =
		(Cursor){.kind = kind, .position = position, .upto = upto, .excluded = skips_read(shard)};
	if (kind == CURSOR_LIVE)
	{
		cursor->notes_gaps = plan_notes_gaps(shard->lane);
		cursor->gaps_after = mark_hole_horizon(plan->mark);
	}
	plan->cursors = lappend(plan->cursors, cursor);
	return cursor;
}

/*
 * Completes a plan that has its shard, mark, increment and snapshot, going no
 * further than the limit.  It only reads.  No cursor means nothing to apply.
 */
void
plan_make(BatchPlan *plan, int64 limit)
{
	const Shard *shard = plan->shard;
	int64 position = shard->position;
	const char *bound_by;
	List *filled;
	int64 bound;
	int64 upto;

	Assert(shard->valid_until == ALWAYS_VALID);
	plan->holes = holes_read(shard);
	filled = scan_filled_ranges(shard->lane, plan->holes, plan->snapshot);
	bound = plan_bound(shard, plan->mark->value, &bound_by);
	limit = Min(limit, plan->mark->value);
	upto = Min(limit, bound);
	plan->held_back = bound < limit;
	if (bound < position)
		filled = NIL;
	if (position >= upto && filled == NIL && shard->replay_tenants == NIL)
		return;

	if (shard->replay_tenants != NIL)
	{
		Cursor *cursor =
			add_cursor(plan, CURSOR_TENANTS, shard->replay_seq_id, Min(position, upto));

		/* An event in a hole is delivered when the hole is drained. */
		cursor->tenants = shard->replay_tenants;
		cursor->excluded = unapplied_read_left_out(shard);
		if (upto < position)
			return;
	}

	/* Late events come first, so that they precede their streams' later ones. */
	foreach_ptr(SeqRange, hole, filled)
	{
		Cursor *cursor = add_cursor(plan, CURSOR_HOLE, hole->first - 1, hole->last);

		cursor->hole = hole;
		cursor->notes_gaps = true;
	}
	if (position < upto)
		(void) add_cursor(plan, CURSOR_LIVE, position, upto);
}

/* Moves a cursor forward, and gives it its share of the gaps that a reader has found on the way. */
void
plan_move_cursor(Cursor *cursor, int64 position, List *gaps)
{
	foreach_ptr(SeqRange, gap, gaps)
	{
		int64 first = Max(gap->first, cursor->position + 1);
		int64 last = Min(gap->last, position);

		if (cursor->notes_gaps && first <= last && last > cursor->gaps_after)
			cursor->gaps = lappend(cursor->gaps, event_range(first, last));
	}
	cursor->position = position;
}
