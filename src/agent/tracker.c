/*
 * tracker.c
 *		The one way in which the state of a shard or mark is changed.
 *
 * Each change is stamped with the node number and the time, and written twice
 * in the caller's transaction: to the store's ledger, for whoever else reads
 * it, and to our own tables, which keep what the ledger has no place for.
 */
#include "postgres.h"

#include "agent/claim.h"
#include "agent/rivals.h"
#include "agent/tracker.h"
#include "applier/blame.h"
#include "base/attempt.h"
#include "base/locks.h"
#include "base/names.h"
#include "base/settings.h"
#include "catalog/incidents.h"
#include "catalog/marks.h"
#include "catalog/rebuilds.h"
#include "catalog/receipts.h"
#include "failures/dead_letters.h"
#include "failures/holes.h"
#include "failures/parking.h"
#include "failures/skips.h"
#include "failures/unapplied.h"
#include "intake/admission.h"
#include "intake/missed.h"
#include "store/ranges.h"

static void
log_failure(const Shard *shard, const Failure *failure)
{
	ereport(
		LOG,
		errmsg("projection_daemon: shard \"%s\" is paused: %s (SQLSTATE %s)", shard->identity,
			   failure->message, failure->sqlstate),
		failure->context != NULL ? (errcontext("%s", failure->context)) : 0,
		errcontext("shard \"%s\" of store \"%s\"%s", shard->identity, shard->lane->store->name,
				   failure->seq_id != 0 ? psprintf(", event " INT64_FORMAT, failure->seq_id) : ""),
		errhidestmt(true));
}

/* Puts a failure on the shard in memory, and schedules the retry.  A repeated one is not logged. */
static void
note_failure(Shard *shard, const Failure *failure)
{
	const Failure *previous = &shard->failure;
	TimestampTz now = GetCurrentTimestamp();

	if (previous->kind != failure->kind || strcmp(previous->sqlstate, failure->sqlstate) != 0 ||
		(failure->kind == FAILURE_EVENT && previous->seq_id != failure->seq_id))
		log_failure(shard, failure);

	shard->failure = *failure;
	shard->attempts = Min(shard->attempts, PG_INT32_MAX - 1) + 1;
	shard->errors_total++;
	shard->next_retry_at = now + blame_backoff(failure->kind, shard->attempts);
	if (failure->kind == FAILURE_CONFLICT)
		shard->conflict_at = now;
}

/* Clears the shard's failure and backoff in memory.  With "recovered", logs that it runs again. */
static void
clear_failure(Shard *shard, bool recovered)
{
	if (recovered && shard->failure.kind != FAILURE_NONE)
		ereport(
			LOG, errmsg("projection_daemon: shard \"%s\" is running again", shard->identity),
			errcontext("shard \"%s\" of store \"%s\"", shard->identity, shard->lane->store->name),
			errhidestmt(true));
	shard->failure = (Failure){.kind = FAILURE_NONE};
	shard->attempts = 0;
	shard->next_retry_at = 0;
}

/* Makes telemetry with this status, this node's number and the current time. */
static Telemetry
stamp(const char *status)
{
	return (Telemetry){
		.status = status, .node = settings_node_number, .heartbeat = GetCurrentTimestamp()};
}

/* Brings a shard's state and telemetry up to date, before they are written. */
static void
stamp_shard(Shard *shard)
{
	shard->state = shard_derive_state(shard);
	shard->telemetry = stamp(shard_status(shard));
	shard->telemetry.failure = shard->failure;
}

/*
 * Writes a shard's entry in the ledger, and those of a composite's members.  Call
 * stamp_shard() first.  "position" is used only by LEDGER_SWAP and LEDGER_SET.  Raises an
 * error if a swap finds that another writer has moved it.
 */
static void
write_ledger(Shard *shard, LedgerWrite how, int64 position)
{
	const Store *store = shard->lane->store;

	if (!store->ledger->write_position(store, shard->identity, how,
									   shard->has_entry ? shard->position : NO_ENTRY, position,
									   &shard->telemetry))
		ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("progression row \"%s\" was moved by another writer", shard->identity),
				errhint("Is a .NET daemon running the same projection?"),
				err_generic_string(PG_DIAG_CONSTRAINT_NAME, POSITION_CONFLICT));

	/* A composite's members have entries for whoever reads the ledger, and nothing else. */
	foreach_ptr(Projection, member, shard->projection->members)
	{
		const char *identity = names_with_tenant(member->identity, shard->lane->tenant);

		/* Only a swap makes an entry that holds 0. */
		(void) store->ledger->write_position(store, identity,
											 how == LEDGER_SWAP && position > 0 ? LEDGER_SET : how,
											 NO_ENTRY, position, &shard->telemetry);
	}

	/*
	 * A write of telemetry alone keeps "published", so that a batch still notices
	 * another's move.
	 */
	if (how == LEDGER_SWAP || how == LEDGER_SET)
	{
		shard->position = shard->published = position;
		shard->has_entry = how == LEDGER_SWAP || position > 0;
	}
	else if (!shard->stored)
		shard->published = shard->position;
}

/* Writes a shard both to the ledger and to our own table. */
static void
publish(Shard *shard, LedgerWrite how, int64 position)
{
	if (shard->state != SHARD_STOPPED && rivals_left_trace(shard))
		shard->conflict_at = GetCurrentTimestamp();
	rivals_forget_trace(shard);
	stamp_shard(shard);
	write_ledger(shard, how, position);
	shard_write(shard);
	shard->stored = true;
}

/*
 * Publishes a failed shard without moving it.  One that has failed in its first batch gets
 * a ledger entry at 0, so that the failure shows there.
 */
static void
publish_failure(void *arg)
{
	Shard *shard = arg;

	shard_read_ledger(shard);
	publish(shard,
			shard->has_entry || shard->published > 0 || shard_derive_state(shard) == SHARD_STOPPED
				? LEDGER_DESCRIBE_NOWAIT
				: LEDGER_SWAP,
			0);
}

/* Deletes the holes and parked events above a new floor, since those numbers will be read again. */
static void
forget_above(const Shard *shard, int64 floor)
{
	holes_forget_above(shard, floor);
	parking_forget(shard, ranges_above(floor), NIL);
}

/* Takes all but these numbers out of a consumer's receipts, so that their events are due again. */
static void
keep_receipts(const Shard *shard, List *numbers)
{
	if (shard->projection->kind != KIND_CONSUMER)
		return;
	receipts_keep(shard->lane, shard->projection, numbers);
	tables_announce_change(TABLE_SHARD_PARKED);
}

/* ON_MERGE_RECEIPTS. */
static void
merge_receipts(const Shard *shard, const Transition *merge)
{
	Receipts receipts = receipts_read(shard);

	for (int i = 0; i < shard->projection->partitions; i++)
	{
		if (receipts.of_partition[i] != NIL)
			receipts_add(shard, i, NIL, NIL, 0);
	}
	receipts_add(shard, RECEIPT_OF_ALL, merge->numbers, merge->open, 0);
}

/* ON_OFFER.  The position goes back to the first of the events, and a receipt covers the others that it had passed. */
static void
offer_again(Shard *shard, List *numbers)
{
	int64 floor = Min(shard->position, ((SeqRange *) linitial(numbers))->first - 1);
	List *others = ranges_subtract(ranges_above(0), numbers);

	receipts_add(shard, RECEIPT_OF_ALL,
				 ranges_subtract(ranges_above(floor), unapplied_read_open(shard)), others, 0);
	keep_receipts(shard, others);
	receipts_add(shard, RECEIPT_OFFERED, numbers, ranges_above(0), 0);
	foreach_ptr(SeqRange, skipped, ranges_intersect(skips_read(shard), numbers))
	{
		for (int64 seq_id = skipped->first; seq_id <= skipped->last; seq_id++)
			skips_remove(shard, seq_id);
	}
	parking_forget(shard, numbers, NIL);
	holes_forget_above(shard, floor);
	publish(shard, LEDGER_SET, floor);
}

/* Moves the shard to an operator's position, from which it goes on as if nothing had failed. */
static void
set_position(Shard *shard, int64 floor)
{
	clear_failure(shard, false);
	shard_revalidate(shard);
	forget_above(shard, floor);
	shard->replay_seq_id = Min(shard->replay_seq_id, floor);
	keep_receipts(shard, list_make1(event_range(1, floor)));
	shard->conflict_at = 0;
	publish(shard, LEDGER_SET, floor);
}

/* ON_MOVED: adopts the position that the ledger has, and forgets what lies above it. */
static void
follow_move(Shard *shard)
{
	/* If events survive a reset, the sequence has only been set back over numbers that had none. */
	int64 position = Min(shard->position, shard->valid_until);

	if (shard->position != shard->published && shard->has_entry)
		shard->conflict_at = GetCurrentTimestamp();
	forget_above(shard, position);
	if (shard->position < shard->published)
		keep_receipts(shard, list_make1(event_range(1, position)));
	shard->replay_until = Min(shard->replay_until, shard->valid_until);
	shard->replay_seq_id = Min(shard->replay_seq_id, position);
	shard_revalidate(shard);
	publish(shard, LEDGER_SWAP, position);
}

/*
 * When a shard is started that was stopped, or paused for a rival, adopts the progress that
 * another daemon has made meanwhile, so that it is not taken for a conflict.
 */
static void
accept_progress(Shard *shard)
{
	if ((shard->state != SHARD_STOPPED && shard->failure.kind != FAILURE_CONFLICT) ||
		shard_derive_state(shard) == SHARD_STOPPED || !shard->stored ||
		shard->valid_until != ALWAYS_VALID || shard->position <= shard->published)
		return;
	shard->published = shard->position;
	rebuilds_restart(shard->projection, shard->lane->tenant);
}

/* Stores the holes that a batch has drained and found. */
static void
change_holes(const Shard *shard, const Transition *batch)
{
	foreach_ptr(SeqRange, hole, batch->holes_removed)
		holes_remove(shard, hole);
	holes_add(shard, batch->holes_added);
	if (batch->trim_holes)
		holes_trim(shard);
}

/* ON_BATCH: stores a batch's results.  Fails if another writer has moved the position meanwhile. */
static void
end_batch(Shard *shard, const Transition *batch)
{
	Assert(batch->position >= shard->position);
	change_holes(shard, batch);

	shard->replay_tenants = batch->replay_tenants;
	shard->replay_seq_id = batch->replay_seq_id;
	shard->rate = batch->rate;
	if (batch->failure.kind != FAILURE_NONE)
		note_failure(shard, &batch->failure);
	else if (batch->recovered)
		clear_failure(shard, true);
	if (shard->rebuilding && batch->position >= shard->replay_until)
	{
		shard->rebuilding = false;
		ereport(LOG, errmsg("projection_daemon: shard \"%s\" has been rebuilt", shard->identity),
				errhidestmt(true));
	}
	publish(shard, LEDGER_SWAP, batch->position);
}

/*
 * ON_PASS: stores a batch that had nothing to apply.  If our own row would change only in
 * its copy of the position, just the ledger is written.
 */
static void
pass_over(Shard *shard, const Transition *batch)
{
	bool lazy = shard->stored && batch->holes_added == NIL && !tracker_is_outdated(shard);

	Assert(shard->state == SHARD_LIVE);
	if (!lazy)
	{
		end_batch(shard, batch);
		return;
	}
	change_holes(shard, batch);
	stamp_shard(shard);
	shard->telemetry.lazy = true;
	write_ledger(shard, LEDGER_SWAP, batch->position);
}

/*
 * Can this transition change which events below the position have been applied?  If so, an
 * online rebuild has to start again.
 */
static bool
rewrites_past(TransitionKind kind)
{
	return kind == ON_MOVED || kind == ON_LETTERS || kind == ON_REWIND || kind == ON_REBUILD ||
		   kind == ON_REBUILD_TENANTS;
}

/*
 * Makes a transition, in memory and in the tables.  The caller holds the shard's
 * lock, and read the shard after taking it; a new projection needs no lock.
 */
void
tracker_change_shard(Shard *shard, const Transition *transition)
{
	Assert(transition->kind == ON_START || claim_is_held(shard));
	if (transition->kind != ON_ACKNOWLEDGE)
		shard->events_total += transition->applied;
	shard->errors_total += transition->errors;
	if (rewrites_past(transition->kind))
		rebuilds_restart(shard->projection, shard->lane->tenant);
	if (transition->kind == ON_START || transition->kind == ON_REWIND ||
		transition->kind == ON_REBUILD)
		missed_note(shard, transition->position,
					transition->kind == ON_START ? 0 : transition->position);
	if (transition->kind == ON_TAKE_OVER || transition->kind == ON_MERGE ||
		transition->kind == ON_REBUILD_TENANTS)
		missed_note(shard, 0, PG_INT64_MAX);

	switch (transition->kind)
	{
		case ON_START:
			shard->stop = STOP_INHERIT;
			shard->replay_until = Max(shard->replay_until, transition->replay_until);
			if (transition->position > shard->position)
				publish(shard, LEDGER_SET, transition->position);
			else if (shard->has_entry || shard->replay_until > 0)
				publish(shard, LEDGER_DESCRIBE, 0);
			return;
		case ON_TAKE_OVER:
			shard->stop = transition->stop;
			shard->replay_until = transition->replay_until;

			publish(shard, LEDGER_SET, transition->position);
			return;
		case ON_BATCH:
			end_batch(shard, transition);
			return;
		case ON_PASS:
			pass_over(shard, transition);
			return;
		case ON_FAILURE:
			/* The ledger may be the very problem. */
			note_failure(shard, &transition->failure);
			if (attempt_run(publish_failure, shard) != NULL)
			{
				stamp_shard(shard);
				shard_write(shard);
			}
			return;
		case ON_MOVED:
			follow_move(shard);
			return;
		case ON_ACKNOWLEDGE:
			receipts_add(shard, transition->partition, transition->numbers, transition->open,
						 transition->applied);
			return;
		case ON_MERGE_RECEIPTS:
			merge_receipts(shard, transition);
			return;
		case ON_OFFER:
			offer_again(shard, transition->numbers);
			return;
		case ON_REWIND:
			shard->rebuilding = false;
			shard->replay_until = 0;
			set_position(shard, transition->position);
			return;
		case ON_REBUILD:
			/* A rebuild that is itself begun again still has to go over all of the past. */
			shard->replay_until =
				Min(Max(shard->replay_until, shard_applied_upto(shard)), shard->valid_until);
			shard->rebuilding = shard->replay_until > transition->position;
			shard->replay_tenants = NIL;

			set_position(shard, transition->position);
			return;
		case ON_HAND_BACK:
		case ON_REMOVE:
			/* .NET cannot resume from an entry that holds 0, so such an entry never stays. */
			shard->stop = STOP_YES;
			clear_failure(shard, false);
			if (shard->has_entry)
				publish(shard,
						transition->kind == ON_HAND_BACK && shard->position > 0 ? LEDGER_DESCRIBE
																				: LEDGER_SET,
						0);
			return;
		case ON_SWITCH:
			shard->stop = transition->stop;
			accept_progress(shard);
			/* FALLTHROUGH */
		case ON_RETRY:
			/* The failure stays on show until a batch has succeeded. */
			shard->next_retry_at = 0;
			shard->attempts = 0;
			break;
		case ON_MERGE:
			shard->replay_until = Max(shard->replay_until, transition->replay_until);
			if (shard->has_entry)
				publish(shard, LEDGER_SWAP, shard->position);
			return;
		case ON_SKIP:
			skips_add(shard, transition->letter);
			clear_failure(shard, true);
			break;
		case ON_LETTERS:

			break;
		case ON_REBUILD_TENANTS:
			shard->replay_tenants = transition->replay_tenants;
			shard->replay_seq_id = transition->replay_seq_id;
			shard->replay_until = Max(shard->replay_until, shard->position);
			parking_forget(shard, ranges_above(0), shard->replay_tenants);
			clear_failure(shard, false);
			break;
	}
	publish(shard, LEDGER_DESCRIBE, 0);
}

/* Would publishing the shard change its stored node or status, or create a missing row? */
bool
tracker_is_outdated(const Shard *shard)
{
	const Telemetry *shown = &shard->telemetry;

	return !shard->stored || !shard->has_entry || shown->node != settings_node_number ||
		   rivals_left_trace(shard) ||
		   (shard->lane->store->has_telemetry &&
			(shown->status == NULL || strcmp(shown->status, shard_status(shard)) != 0));
}

/*
 * Removes our rows of a projection's shard on this lane or, given NULL, on all; whatever has become of
 * its store.  Without with_past, the notes on what it has never applied stay.
 */
void
tracker_forget_shards(const Projection *projection, const Lane *lane, bool with_past)
{
	const char *tenant = lane != NULL ? lane_key(lane) : NULL;

	shard_delete(TABLE_SHARD_STATE, projection->store, projection, tenant);
	unapplied_delete(projection->store, projection, tenant, with_past);
}

/*
 * Tells a lane's shards of a reset, after which the numbers above valid_until will be
 * drawn again.  The caller holds the mark's lock.
 */
void
tracker_invalidate_shards(const Lane *lane, int64 valid_until)
{
	Assert(locks_hold(LOCK_MARK, lane->id, ExclusiveLock));
	unapplied_forget_reset(lane, valid_until);
	shard_invalidate(lane, NULL, valid_until);
}

/* Stops one shard, which has passed numbers that have events after all.  Needs the mark's lock. */
void
tracker_invalidate_shard(const Projection *projection, const Lane *lane)
{
	Assert(locks_hold(LOCK_MARK, lane->id, ExclusiveLock));
	shard_invalidate(lane, projection, 0);
}

/*
 * Stores a refreshed mark if it has changed and, with to_ledger, shows it in the ledger.
 * The caller holds the mark's lock.  Returns when the ledger wants another call, or 0.
 */
TimestampTz
tracker_publish_mark(const Lane *lane, MarkNews *news, bool to_ledger)
{
	Telemetry telemetry = stamp(STATUS_RUNNING);
	Mark mark = *news->mark;
	TimestampTz retry_at = 0;

	Assert(locks_hold(LOCK_MARK, lane->id, ExclusiveLock));
	news->changed |= news->reset || !mark.stored || mark.node != telemetry.node;
	mark.node = telemetry.node;
	if (to_ledger)
		retry_at = lane->store->ledger->write_mark(lane, news, &telemetry);
	if (news->changed)
		marks_write(lane, &mark);
	return retry_at;
}

/*
 * Removes what is left of a tenant that the store no longer has.  Its dead
 * letters stay, and with them a row which says that their numbers are void,
 * should the id be used again.  The caller has locked its mark and its shards.
 */
void
tracker_forget_lane(Lane *lane, List *projections)
{
	Store *store = lane->store;
	Telemetry telemetry = stamp(STATUS_RUNNING);

	foreach_ptr(Projection, projection, projections)
		incidents_note_reset(projection, lane, false);
	shard_delete(TABLE_SHARD_STATE, store, NULL, lane->tenant);
	unapplied_delete(store, NULL, lane->tenant, true);
	marks_delete(store, lane->tenant);
	admission_forget(store, lane->tenant);
	if (!store_is_partitioned(store))
		return;
	foreach_ptr(Projection, projection, projections)
	{
		rebuilds_restart(projection, lane->tenant);
		publish(shard_read(projection, lane), LEDGER_SET, 0);
		if (dead_letters_of_lane(dead_letters_read(projection), lane).count == 0)
			shard_delete(TABLE_SHARD_STATE, store, projection, lane->tenant);
	}
	shard_invalidate(lane, NULL, 0);
	(void) store->ledger->write_mark(lane, &(MarkNews){.mark = &(Mark){0}, .reset = true},
									 &telemetry);
}

/* Deletes our marks and shards of a store that is being detached.  Its ledger is left alone. */
void
tracker_forget_store(const Store *store)
{
	marks_delete(store, NULL);
	admission_forget(store, NULL);
	(void) tables_delete(TABLE_HISTORY_INCIDENT, VALUES(value_text(store->name)));
	shard_delete(TABLE_SHARD_STATE, store, NULL, NULL);
	unapplied_delete(store, NULL, NULL, true);
}

/*
 * Writes a heartbeat for a store's marks and running shards, and sets *rows to their
 * number.  Returns false if a locked entry of the ledger had to be left out.
 */
bool
tracker_publish_heartbeat(const Store *store, List *projections, int *rows)
{
	Telemetry telemetry = stamp(NULL);
	List *shards = shard_beat(store, projections, &telemetry);
	List *tenants = marks_stamp(store, telemetry.node);

	*rows = list_length(shards) + list_length(tenants);
	return store->ledger->write_heartbeat(store, shards, tenants, &telemetry);
}
