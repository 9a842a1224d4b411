/*
 * release.c
 *		Applying the events that were parked, once their letters are retried or gone.
 *
 * They take the way of any batch, so what is still held is parked again, and one
 * that fails becomes a letter with the rest behind it.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "agent/apply.h"
#include "control/release.h"

/* A broken set-up is the caller's error, which leaves everything parked. */
static void
raise_fault(const Failure *fault)
{
	const char *code = fault->sqlstate;

	ereport(ERROR, errcode(MAKE_SQLSTATE(code[0], code[1], code[2], code[3], code[4])),
			errmsg("parked event " INT64_FORMAT " cannot be applied: %s", fault->seq_id,
				   fault->message));
}

static void
warn_of_missing(const Shard *shard, List *released)
{
	int64 first = 0;
	int64 count = 0;

	foreach_ptr(Released, event, released)
	{
		if (event->fate == FATE_UNSEEN && count++ == 0)
			first = event->seq_id;
	}
	if (count > 0)
		ereport(
			WARNING, errcode(ERRCODE_WARNING),
			errmsg("events that waited in shard \"%s\" are gone, or no longer taken: " INT64_FORMAT,
				   shard->identity, count),
			errdetail("The first was event " INT64_FORMAT ".", first));
}

/*
 * Gives each its fate.  They are Released, by number, and no longer in the table.
 * The caller has locked the shard, and has no applier open.
 */
void
release_apply(Shard *shard, List *released)
{
	int64 in_hand = 0;
	BatchOptions options = {.manual = true, .seq_id = &in_hand};
	Cursor cursor = {.kind = CURSOR_RELEASE};
	BatchPlan plan = {.shard = shard, .cursors = list_make1(&cursor), .released = released};
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon release",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	/* The cursor takes as many at a time as are alike to is_replay(). */
	foreach_ptr(Released, event, released)
	{
		int next = foreach_current_index(event) + 1;

		if (next < list_length(released) &&
			((Released *) list_nth(released, next))->replay == event->replay)
			continue;
		cursor.upto = event->seq_id;
		cursor.replaying = event->replay;
		while (cursor.position < cursor.upto)
		{
			Applied applied = apply_plan(&plan, &options);

			CHECK_FOR_INTERRUPTS();
			if (applied.fault.kind != FAILURE_NONE)
				raise_fault(&applied.fault);
			MemoryContextReset(context);
		}
	}
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
	warn_of_missing(shard, released);
}
