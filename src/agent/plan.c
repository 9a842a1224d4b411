/*
 * plan.c
 *		The first step of a batch: which events, for which cursor.
 */
#include "postgres.h"

#include "agent/plan.h"
#include "catalog/cache.h"
#include "catalog/holes.h"
#include "catalog/skips.h"
#include "store/scan.h"

/* Has the shard applied every committed event up to this number, late ones too? */
bool
plan_has_applied(const Shard *shard, int64 seq_id)
{
	List *filled;

	if (shard->position < seq_id || shard->position > shard->valid_until ||
		shard->replay_tenants != NIL)
		return false;
	filled = scan_filled_ranges(shard->lane, holes_read(shard), InvalidSnapshot);
	return filled == NIL || ((SeqRange *) linitial(filled))->first > seq_id;
}

/* How far the projections that this one runs after let it go, and which says so. */
int64
plan_bound(const Shard *shard, const char **bound_by)
{
	int64 bound = PG_INT64_MAX;
	ListCell *cell;

	foreach(cell, shard->projection->after)
	{
		Projection *earlier = cache_find_identity(cache_get(), shard->lane->store, lfirst(cell));
		Shard *other = earlier != NULL ? shard_read(earlier, shard->lane) : NULL;
		int64 reached =
			other != NULL && plan_has_applied(other, other->position) ? other->position : -1;

		if (reached < bound)
		{
			bound = reached;
			*bound_by = lfirst(cell);
		}
	}
	return bound;
}

/* Returns it, for the caller to complete. */
static Cursor *
add_cursor(BatchPlan *plan, CursorKind kind, int64 position, int64 upto)
{
	const Shard *shard = plan->shard;
	Cursor *cursor = palloc(sizeof(Cursor));

	*cursor = (Cursor){.kind = kind, .position = position, .upto = upto, .excluded = plan->skips};
	cursor->pause_on_fault = shard->projection->on_error == ON_ERROR_PAUSE ||
							 kind == CURSOR_TENANTS || (kind == CURSOR_REPLAY && shard->rebuilding);
	if (kind == CURSOR_REPLAY || kind == CURSOR_LIVE)
	{
		/* Where tenants share a sequence, most gaps are the others' events. */
		cursor->notes_gaps =
			shard->lane->store->append_mode != APPEND_QUICK && !shard->lane->shares_sequence;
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
	bound = plan_bound(shard, &bound_by);
	limit = Min(limit, plan->mark->value);
	upto = Min(limit, bound);
	plan->held_back = bound < limit;
	if (bound < position)
		filled = NIL;
	if (position >= upto && filled == NIL && shard->replay_tenants == NIL)
		return;
	plan->skips = skips_read(shard);

	if (shard->replay_tenants != NIL)
	{
		Cursor *cursor =
			add_cursor(plan, CURSOR_TENANTS, shard->replay_seq_id, Min(position, upto));

		/* An event in a hole is delivered when the hole is drained. */
		cursor->tenants = shard->replay_tenants;
		cursor->excluded = event_merge_ranges(plan->holes, plan->skips);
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
	if (position < Min(shard->replay_until, upto))
		position = add_cursor(plan, CURSOR_REPLAY, position, Min(shard->replay_until, upto))->upto;
	if (position < upto)
		(void) add_cursor(plan, CURSOR_LIVE, position, upto);
}
