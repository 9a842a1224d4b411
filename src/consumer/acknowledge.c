/*
 * acknowledge.c
 *		Acknowledging and rejecting the events that this transaction has received.
 */
#include "postgres.h"

#include "agent/claim.h"
#include "agent/driver.h"
#include "agent/tracker.h"
#include "applier/blame.h"
#include "consumer/acknowledge.h"
#include "consumer/lease.h"
#include "failures/dead_letters.h"
#include "failures/parking.h"
#include "pass/holds.h"
#include "store/ranges.h"

/* The consumer's lease, which must have this event unless that is ALL_RECEIVED. */
static const Lease *
find_lease(const Projection *projection, int64 seq_id)
{
	const Lease *lease = lease_find(projection->id);

	if (lease == NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("this transaction has not called receive() for consumer \"%s\"",
					   projection->name),
				errhint("Receive and acknowledge between one BEGIN and its COMMIT."));
	if (lease->rejected != 0)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("event " INT64_FORMAT " of consumer \"%s\" has been rejected",
					   lease->rejected, projection->name),
				errdetail("The events before it are acknowledged, and those after it come again."),
				errhint("Commit, or call receive() again."));
	if (seq_id != ALL_RECEIVED && !ranges_contain(lease->received, seq_id))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("event " INT64_FORMAT " is not among those received from consumer \"%s\"",
					   seq_id, projection->name));
	return lease;
}

/* Reads our row of the lease's shard.  Only this transaction can have changed the shard under its claim. */
static Shard *
find_shard(const Projection *consumer, const Lease *lease)
{
	Projection *projection;
	Lane *lane = driver_find_shard(lease->shard.projection, lease->shard.lane, &projection);
	Shard *shard = lane != NULL ? shard_read_own(projection, lane) : NULL;

	if (shard == NULL || (lease->controls != claim_count_controls() && claim_is_for_control(shard)))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("consumer \"%s\" or its store has been changed since receive()", consumer->name),
			errhint("Acknowledge before calling a control function."));
	return shard;
}

/* Gives the partition a receipt for what the lease covers up to a number.  Returns how many events that adds. */
static int64
write_receipt(Shard *shard, const Lease *lease, int64 upto, int64 through)
{
	Transition receipt = {
		.kind = ON_ACKNOWLEDGE,
		.partition = lease->partition,
		.numbers = ranges_subtract(lease->covered, ranges_above(upto)),
		.open = lease->open,
		.applied = ranges_count(ranges_intersect(
			list_make1(event_range(lease->acknowledged + 1, through)), lease->received))};

	tracker_change_shard(shard, &receipt);
	return receipt.applied;
}

/* Acknowledges the received events up to this one, or all.  Returns how many had not been yet. */
int64
acknowledge_events(Projection *projection, int64 through)
{
	const Lease *lease = find_lease(projection, through);
	int64 last = lease->received != NIL ? ((SeqRange *) llast(lease->received))->last : 0;
	int64 count;

	if (through == ALL_RECEIVED)
		through = last;
	if (through <= lease->acknowledged)
		return 0;

	/* After its last event, a lease may cover numbers that are other partitions'. */
	count = write_receipt(find_shard(projection, lease), lease,
						  through == last ? PG_INT64_MAX : through, through);
	lease_change(lease)->acknowledged = through;
	return count;
}

/* Stores the letter of an event and, if the consumer parks, has it hold the event's key. */
static void
write_letter(Shard *shard, int64 seq_id, const ErrorData *error)
{
	const Store *store = shard->lane->store;
	Letter *letter = dead_letters_make(shard->lane, shard->projection, seq_id, error);
	Parked parked = {.seq_id = seq_id,
					 .behind = seq_id,
					 .tenant = store->tenancy == TENANCY_CONJOINED ? letter->tenant : NULL,
					 .new_keys = 1,
					 .late = seq_id <= shard->position};

	ledger_write_letter(store, letter, false);
	if (shard->projection->on_error == ON_ERROR_PARK)
	{
		/* Another partition may have parked a later event already. */
		parking_add(shard, list_make1(&parked));
		tables_announce_change(TABLE_SHARD_PARKED);
	}
	tracker_change_shard(shard, &(Transition){.kind = ON_LETTERS, .errors = 1});
}

/* Acknowledges the events before this one, and treats it by the consumer's on_error.  That ends the lease. */
void
acknowledge_reject(Projection *projection, int64 seq_id, const ErrorData *error)
{
	const Lease *lease = find_lease(projection, seq_id);
	Shard *shard = find_shard(projection, lease);
	Failure failure = blame_describe(error, FAILURE_EVENT, seq_id);
	bool pauses = projection->on_error == ON_ERROR_PAUSE;

	if (seq_id <= lease->acknowledged)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("event " INT64_FORMAT " of consumer \"%s\" has been acknowledged already",
					   seq_id, projection->name));
	if (lease->held_keys >= MAX_PARKED_KEYS)
	{
		pauses = true;
		failure.kind = FAILURE_SETUP;
		failure.sqlstate = pstrdup(unpack_sql_state(ERRCODE_PROGRAM_LIMIT_EXCEEDED));
		failure.message =
			psprintf("more than %d keys would be parked: %s", MAX_PARKED_KEYS, failure.message);
	}

	/* Unlike a receipt, a failure changes the shard's own row. */
	claim_for_batch(projection->id, shard->lane);
	shard = shard_read(shard->projection, shard->lane);
	(void) write_receipt(shard, lease, pauses ? seq_id - 1 : seq_id, seq_id - 1);
	if (pauses)
	{
		blame_name_event(&failure, shard->lane);
		tracker_change_shard(shard, &(Transition){.kind = ON_FAILURE, .failure = failure});
	}
	else
		write_letter(shard, seq_id, error);
	lease_change(lease)->rejected = seq_id;
}
