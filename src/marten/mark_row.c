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
#include "base/memo.h"
#include "base/names.h"
#include "marten/mark_row.h"
#include "marten/marten.h"
#include "marten/progression.h"
#include "store/scan.h"
#include "store/watch.h"

/* Marten's default StaleSequenceThreshold. */
#define STALE_AFTER SECS(3)

/* The most numbers that one call reads, since shards wait for the refresh. */
#define MAX_WALK 10000

#define SHORTEST_RETRY MSECS(50)
#define LONGEST_RETRY SECS(1)

/* How far Marten's mark row may go, and the wait for the holes above that. */
typedef struct RowHold
{
	uint64 files; /* of the table and sequence that it was observed on */
	int64 cleared;

	int64 upto;				 /* the sequence's value ... */
	TimestampTz read_at;	 /* ... at this time */
	TimestampTz drawn_after; /* no number above "cleared" is older; zero if unknown */
	TimestampTz stale_at;	 /* a transaction that begins later is not waited for */
	TransactionId next_xid;	 /* nor a prepared one from here on; invalid until needed */
} RowHold;

/*
 * Raises hold->cleared to what Marten's row says already, up to the mark.  Someone else
 * may have raised the row, and holding back below it helps nobody.
 */
static void
adopt_row(const Lane *lane, const Mark *mark, RowHold *hold)
{
	int64 row = progression_read(lane->store, MARK_ROW_NAME, NULL);

	hold->cleared = Max(hold->cleared, Min(row, mark->value));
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

/*
 * Is there a prepared transaction that may own a hole?  Call it once the open ones have
 * ended, since they may have done so by being prepared.
 */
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
 * Advances hold->cleared over consecutive events, without reading again what the mark has
 * just walked.  Returns false if it stopped early.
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
 */
static int64
follow(const Lane *lane, const MarkNews *news, TimestampTz *retry_at)
{
	static Memo holds;
	const LaneState *state = news->state;
	const Mark *mark = news->mark;
	RowHold *hold;
	TimestampTz now = GetCurrentTimestamp();
	bool complete;

	/* Without Rich appends, which a partitioned store refuses, the mark is exact. */
	if (lane->store->append_mode == APPEND_QUICK || lane->tenant != NULL)
		return mark->value;

	hold = memo_get(&holds, lane->store->generation, lane->id, sizeof(RowHold));
	watch_get_note(lane->store, NOTE_OF_LEDGER, hold, sizeof(RowHold));
	if (news->reset || hold->files != mark_files(state) || hold->cleared > mark->value)
	{
		/* Without the preload a session starts from nothing, so the mark's history must serve. */
		MarkStep past = mark_past_step(mark);

		*hold = (RowHold){.files = mark_files(state)};
		if (!news->reset)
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
	{
		/* The next wait is for the holes up to the value that the sequence has just had. */
		hold->drawn_after = hold->read_at;
		hold->upto = state->sequence.value;
		hold->read_at = news->read_at;
		hold->stale_at = news->read_at + STALE_AFTER;
		hold->next_xid = InvalidTransactionId;
	}
	watch_put_note(lane->store, NOTE_OF_LEDGER, hold, sizeof(RowHold));

	if (!complete)
		*retry_at = now + SHORTEST_RETRY;
	else if (hold->cleared < mark->value)
		*retry_at = hold->stale_at > now
						? hold->stale_at
						: now + Min(Max((now - hold->stale_at) / 4, SHORTEST_RETRY), LONGEST_RETRY);
	return hold->cleared;
}

/*
 * Might a daemon from before Marten 9.16 run on this unpartitioned store?  The
 * failure columns are younger than that, and a daemon leaves shards' rows.
 */
static bool
may_have_old_daemon(const Store *store, List *ours)
{
	if (marten_of(store)->has_failure_columns)
		return false;
	foreach_ptr(char, name, progression_list_names(store))
	{
		CHECK_FOR_INTERRUPTS();
		if (!names_contain(ours, name))
			return true;
	}
	return false;
}

/*
 * Shows a lane's mark in Marten's HighWaterMark row, and returns when to call again, or 0.
 * The row gets the number of an existing event: started from any other, an old daemon, and
 * any daemon on a tenant's row, overlooks a hole just above it.  The exception is an
 * unpartitioned store whose last numbers were rolled back.  Marten's wait returns only
 * once the row has reached the sequence's value, and the daemons that can start from there
 * publish it themselves.
 */
TimestampTz
mark_row_write(const Lane *lane, const MarkNews *news, const Telemetry *telemetry)
{
	const Store *store = lane->store;
	char *name = names_with_tenant(MARK_ROW_NAME, lane->tenant);
	int64 last_event = news->mark->witness_seq_id;
	TimestampTz retry_at = 0;
	int64 value;

	/* A tenant's row at 0 would make Marten's waits hang, since its own shards have no row there. */
	if (lane->tenant != NULL && last_event == 0)
	{
		if (news->reset)
			(void) progression_write(store, name, LEDGER_SET, 0, 0, telemetry);
		return 0;
	}

	value = follow(lane, news, &retry_at);
	if (value < last_event)
		value = scan_last_event(lane, value, NULL);
	else if (value > last_event &&
			 (lane->tenant != NULL || may_have_old_daemon(store, news->identities)))
		value = last_event;
	if (news->changed || progression_read(store, name, NULL) < value)
		progression_raise_mark(store, name, value, news->reset, telemetry);
	return retry_at;
}
