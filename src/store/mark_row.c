/*
 * mark_row.c
 *		How far Marten's HighWaterMark row may follow a mark.
 *
 * Our shards remember the holes that the mark has passed, and deliver what
 * lands there later.  Marten's do not, and its daemon goes on from whatever
 * the row says.  So where numbers can be loose, the row passes a hole on
 * Marten's terms: the hole is three seconds old, and the transactions that
 * were open by then have ended.  Any of those may be a Rich append that has
 * yet to touch the events table.
 */
#include "postgres.h"

#include "access/transam.h"
#include "miscadmin.h"
#include "utils/backend_status.h"

#include "base/clock.h"
#include "base/compat.h"
#include "base/names.h"
#include "base/sql.h"
#include "store/mark_row.h"
#include "store/progression.h"

/* Marten's default StaleSequenceThreshold. */
#define STALE_AFTER SECS(3)

/* The most numbers that one call reads, since shards wait for the refresh. */
#define MAX_WALK 10000

#define SHORTEST_RETRY MSECS(50)
#define LONGEST_RETRY SECS(1)

/* Someone else may have raised the row, and holding back what it says helps nobody. */
static void
adopt_row(const Lane *lane, const Mark *mark, RowHold *hold)
{
	int64 row = progression_read(lane->store, MARK_ROW_NAME).position;

	hold->cleared = Max(hold->cleared, Min(row, mark->value));
}

/* Starts the wait for the holes up to a value that the sequence had at read_at. */
static void
begin_wait(RowHold *hold, int64 upto, TimestampTz read_at)
{
	hold->drawn_after = hold->read_at;
	hold->upto = upto;
	hold->read_at = read_at;
	hold->stale_at = read_at + STALE_AFTER;
	hold->next_xid = InvalidTransactionId;
}

/*
 * Is a client's transaction from before the hole went stale still open?  One
 * that has been idle since before the numbers were drawn cannot own any.
 */
static bool
has_open_transaction(const RowHold *hold)
{
	int count;

	pgstat_clear_backend_activity_snapshot();
	count = pgstat_fetch_stat_numbackends();
	for (int i = 1; i <= count; i++)
	{
		const PgBackendStatus *backend = &compat_local_backend(i)->backendStatus;
		bool idle = backend->st_state == STATE_IDLEINTRANSACTION ||
					backend->st_state == STATE_IDLEINTRANSACTION_ABORTED;

		CHECK_FOR_INTERRUPTS();
		if (backend->st_backendType == B_BACKEND && backend->st_databaseid == MyDatabaseId &&
			backend->st_procpid != MyProcPid && backend->st_xact_start_timestamp != 0 &&
			backend->st_xact_start_timestamp <= hold->stale_at &&
			!(idle && backend->st_state_start_timestamp < hold->drawn_after))
			return true;
	}
	return false;
}

/* Call once the open ones have ended, since they may have done so by being prepared. */
static bool
has_prepared_transaction(const Lane *lane, RowHold *hold)
{
	if (!TransactionIdIsValid(hold->next_xid))
		hold->next_xid = ReadNextTransactionId();
	return sql_run(lane->store->events.owner,
				   "SELECT 1 FROM pg_prepared_xacts"
				   " WHERE database = current_database() AND age(transaction) > age($1)",
				   VALUES(value_of(XIDOID, TransactionIdGetDatum(hold->next_xid))))
			   .count > 0;
}

/*
 * Moves along the unbroken run, without reading again what the mark has just
 * walked.  False if it stopped early.
 */
static bool
clear_unbroken_run(const Lane *lane, const LaneState *state, const Mark *mark, RowHold *hold)
{
	if (hold->cleared < mark->walked_from &&
		!mark_walk(lane, state, &hold->cleared, mark->walked_from, MAX_WALK))
		return false;
	if (hold->cleared >= mark->walked_from)
		hold->cleared = mark->value;
	return true;
}

/*
 * Returns the number, at most the mark, below which Marten's detector would
 * wait for nothing.  It need not be an event's.  While it is less than the
 * mark, *retry_at says when to call again.
 *
 * The caller holds the mark's lock, and read the state just after read_at.
 */
int64
mark_row_follow(const Lane *lane, const LaneState *state, const Mark *mark, TimestampTz read_at,
				bool reset, TimestampTz *retry_at)
{
	RowHold *hold = &lane->probe->row;
	TimestampTz now = GetCurrentTimestamp();
	bool complete;

	/* Without Rich appends, which a partitioned store refuses, the mark is exact. */
	if (lane->store->append_mode == APPEND_QUICK || lane->tenant != NULL)
		return mark->value;

	watch_get_row_hold(lane->store, hold);
	if (reset || hold->files != mark_files(state) || hold->cleared > mark->value)
	{
		/* Without the preload a session starts from nothing, so the mark's history must serve. */
		MarkStep past = mark_past_step(mark);

		*hold = (RowHold){.files = mark_files(state)};
		if (!reset)
			adopt_row(lane, mark, hold);
		hold->upto = past.upto;
		hold->stale_at = past.since + STALE_AFTER;
	}

	complete = clear_unbroken_run(lane, state, mark, hold);
	if (hold->cleared < Min(hold->upto, mark->value) && hold->stale_at <= now)
	{
		if (has_open_transaction(hold) || has_prepared_transaction(lane, hold))
			adopt_row(lane, mark, hold);
		else
			hold->cleared = Min(hold->upto, mark->value);
		complete = clear_unbroken_run(lane, state, mark, hold);
	}
	if (hold->cleared >= hold->upto)
		begin_wait(hold, state->sequence.value, read_at);
	watch_share_row_hold(lane->store, hold);

	if (!complete)
		*retry_at = now + SHORTEST_RETRY;
	else if (hold->cleared < mark->value)
		*retry_at = hold->stale_at > now
						? hold->stale_at
						: now + Min(Max((now - hold->stale_at) / 4, SHORTEST_RETRY), LONGEST_RETRY);
	return hold->cleared;
}
