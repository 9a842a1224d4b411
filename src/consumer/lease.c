/*
 * lease.c
 *		What this transaction has received, and for how long it may keep that.
 *
 * The claim on a partition is a lock, and lasts as long as the transaction.  receive() writes
 * nothing, so that a reader has no transaction id to hold back vacuum with; what acknowledge()
 * needs is kept here.  Leases form a stack, in which a consumer's latest one counts.  A change
 * within a savepoint is made to a copy, so that rolling back undoes it as it does the writes.
 *
 * Nobody can take a lock from another transaction.  So a reader that outlasts its timeout ends
 * its own session, as under idle_in_transaction_session_timeout.
 */
#include "postgres.h"

#include "access/xact.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/timeout.h"

#include "base/clock.h"
#include "consumer/lease.h"
#include "daemon/queue.h"
#include "daemon/readers.h"
#include "store/ranges.h"

/* In a backlog, a batch of the shard after each portion would cost the reader a third of its speed. */
#define BACKLOG_FOLLOW_DELAY MSECS(50)

/* Both are in TopTransactionContext, which outlives the release of locks. */
static Lease *leases = NULL;
static Lease *ended = NULL; /* those whose locks are about to be released */

static TimeoutId timer = MAX_TIMEOUTS;
static volatile sig_atomic_t has_expired = false;
static emit_log_hook_type next_emit_log = NULL;

static void
handle_timeout(void)
{
	has_expired = true;
	ProcDiePending = true;
	InterruptPending = true;
	SetLatch(MyLatch);
}

/* Gives the session's end its true reason, where the server would blame an administrator. */
static void
explain_expiry(ErrorData *error)
{
	if (has_expired && error->elevel == FATAL && error->sqlerrcode == ERRCODE_ADMIN_SHUTDOWN)
	{
		error->sqlerrcode = ERRCODE_IDLE_IN_TRANSACTION_SESSION_TIMEOUT;
		error->message = pstrdup("terminating connection due to a consumer's timeout");
		error->detail = pstrdup("The transaction is rolled back, and its events will come again.");
		error->hint = pstrdup(
			"Receive fewer events at a time, or create the consumer with a longer timeout.");
	}
	if (next_emit_log != NULL)
		next_emit_log(error);
}

/* Sets the timer to the first expiry.  A lease keeps its partition after it has been acknowledged. */
static void
set_timer(void)
{
	TimestampTz first = DT_NOEND;

	for (const Lease *lease = leases; lease != NULL; lease = lease->earlier)
	{
		if (lease->expires_at != 0)
			first = Min(first, lease->expires_at);
	}
	if (first != DT_NOEND)
		enable_timeout_at(timer, first);
	else
		disable_timeout(timer, false);
}

/* Ends the leases of a subtransaction, and of those that it has begun. */
static void
end_leases(SubTransactionId first)
{
	if (leases == NULL)
		return;
	while (leases != NULL && leases->subtransaction >= first)
	{
		Lease *lease = leases;

		leases = lease->earlier;
		lease->earlier = ended;
		ended = lease;
	}

	/* Needed even if none has ended, since an error turns off all timers. */
	set_timer();
}

static void
transaction_event(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_PRE_PREPARE && lease_holds_claim())
		ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot PREPARE a transaction that has received events from a consumer"),
				errdetail("No timeout could end its claim."),
				errhint("Commit it instead, and make the other effects idempotent."));

	/* From here on the timer could no longer undo the commit, only cut short the wait for a standby. */
	if (event == XACT_EVENT_PRE_COMMIT && leases != NULL)
	{
		disable_timeout(timer, false);
		CHECK_FOR_INTERRUPTS();
	}
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_PREPARE || event == XACT_EVENT_ABORT)
		end_leases(InvalidSubTransactionId);
}

static void
subtransaction_event(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		end_leases(id);
}

/* Is there a later lease on its partition among those that have ended?  Their list is reversed. */
static bool
is_superseded(const Lease *lease)
{
	for (const Lease *other = lease->earlier; other != NULL; other = other->earlier)
	{
		if (other->shard.projection == lease->shard.projection &&
			other->shard.lane == lease->shard.lane && other->partition == lease->partition)
			return true;
	}
	return false;
}

/* Offers each partition that is free again to another reader, and has its shard follow.  Nothing here may fail. */
static void
locks_released(ResourceReleasePhase phase, bool committed, bool top_level, void *arg)
{
	for (; ended != NULL && phase == RESOURCE_RELEASE_AFTER_LOCKS; ended = ended->earlier)
	{
		bool is_done;

		if (ended->shard.lane == 0 || is_superseded(ended))
			continue;
		is_done = committed && ended->acknowledged == ((SeqRange *) llast(ended->received))->last;

		/* An event that has come meanwhile has woken a reader, which has found the partition taken. */
		if (is_done && !ended->is_partial)
			readers_wake_rival(&ended->shard);
		else
			readers_wake(&ended->shard);
		if (is_done && ended->is_partial)
			queue_wake_later(ended->shard, BACKLOG_FOLLOW_DELAY);
		else
			queue_wake(ended->shard, 0);
	}
}

static void
install_hooks(void)
{
	timer = RegisterTimeout(USER_TIMEOUT, handle_timeout);
	RegisterXactCallback(transaction_event, NULL);
	RegisterSubXactCallback(subtransaction_event, NULL);
	RegisterResourceReleaseCallback(locks_released, NULL);
	next_emit_log = emit_log_hook;
	emit_log_hook = explain_expiry;
}

/* Puts a copy of a lease on the stack.  Its lists are shared. */
static Lease *
push(const Lease *lease)
{
	Lease *copy = MemoryContextAlloc(TopTransactionContext, sizeof(Lease));

	*copy = *lease;
	copy->subtransaction = GetCurrentSubTransactionId();
	copy->earlier = leases;
	leases = copy;
	return copy;
}

/* Makes a copy of this the consumer's lease.  The timeout is 0 for none. */
void
lease_begin(const Lease *lease, int64 timeout)
{
	MemoryContext caller = MemoryContextSwitchTo(TopTransactionContext);
	Lease copy = *lease;

	if (timer == MAX_TIMEOUTS)
		install_hooks();
	copy.received = ranges_union(lease->received, NIL);
	copy.covered = ranges_union(lease->covered, NIL);
	copy.open = ranges_union(lease->open, NIL);
	MemoryContextSwitchTo(caller);

	copy.expires_at = timeout > 0 ? GetCurrentTimestamp() + timeout : 0;
	(void) push(&copy);
	set_timer();
}

/* The consumer's latest lease in this transaction, or NULL. */
const Lease *
lease_find(uint64 projection_id)
{
	const Lease *lease = leases;

	while (lease != NULL && lease->shard.projection != projection_id)
		lease = lease->earlier;
	return lease;
}

/* Returns the lease as one that may be changed. */
Lease *
lease_change(const Lease *lease)
{
	return lease->subtransaction == GetCurrentSubTransactionId() ? unconstify(Lease *, lease)
																 : push(lease);
}

/* Does this transaction hold a partition of any consumer? */
bool
lease_holds_claim(void)
{
	const Lease *lease = leases;

	while (lease != NULL && lease->shard.lane == 0)
		lease = lease->earlier;
	return lease != NULL;
}

/* The events of a shard that this transaction has acknowledged, as SeqRanges. */
List *
lease_list_acknowledged(uint64 projection_id, uint64 lane_id)
{
	List *numbers = NIL;

	for (const Lease *lease = leases; lease != NULL; lease = lease->earlier)
	{
		int64 through = Max(lease->acknowledged, lease->rejected - 1);

		if (lease->shard.projection == projection_id && lease->shard.lane == lane_id)
			numbers =
				ranges_union(numbers, ranges_subtract(lease->received, ranges_above(through)));
	}
	return numbers;
}
