/*
 * verdict.c
 *		What it means to each shard of a lane that events go, change or come late.
 *
 * The statement has run, or is about to, and its transaction has not committed.  So the workers
 * still see the events, and a running shard can be given the time to read them.
 *
 * Positions are read without the shards' locks, since a batch only moves them forward.  A rebuild
 * takes them back, and so waits for the transactions that have come here; see verdict_hold_off_rebuilds().
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/memutils.h"

#include "agent/claim.h"
#include "agent/delivery.h"
#include "agent/interest.h"
#include "base/clock.h"
#include "base/locks.h"
#include "base/settings.h"
#include "catalog/cache.h"
#include "catalog/rebuilds.h"
#include "consumer/lease.h"
#include "daemon/wake.h"
#include "failures/holes.h"
#include "failures/parking.h"
#include "failures/skips.h"
#include "failures/unapplied.h"
#include "history/verdict.h"
#include "pass/user_code.h"
#include "store/holders.h"

/* How long a statement waits for running shards.  A batch may take 2 s. */
#define PATIENCE SECS(3)

/* For a consumer: the numbers beyond the position that all its partitions, or this transaction, have acknowledged. */
static List *
list_acknowledged(const Shard *shard)
{
	Receipts receipts;

	if (shard->projection->kind != KIND_CONSUMER || shard->valid_until != ALWAYS_VALID)
		return NIL;
	receipts = receipts_read(shard);
	return ranges_union(receipts_list_common(shard, &receipts),
						lease_list_acknowledged(shard->projection->id, shard->lane->id));
}

/* The numbers whose events a shard has yet to apply, given its position.  A dead letter has been read. */
List *
verdict_list_unread(const Shard *shard)
{
	int64 passed = Min(shard->replay_tenants != NIL ? shard->replay_seq_id : shard->position,
					   shard->valid_until);
	List *waiting = ranges_subtract(parking_read_numbers(shard, PARKED_ALL),
									parking_read_numbers(shard, PARKED_LETTERS));

	return ranges_subtract(
		ranges_union(ranges_union(ranges_above(passed), holes_read(shard)), waiting),
		ranges_union(skips_read(shard), list_acknowledged(shard)));
}

/* The numbers whose events, if there are any, have had their effect on a shard's rows. */
static List *
list_applied(const Shard *shard)
{
	/* A ledger may have no index to find letters by, so it is not asked without a reason. */
	Letters letters = shard->errors_total > 0 || shard->projection->adopted
						  ? dead_letters_read(shard->projection)
						  : (Letters){0};

	return ranges_subtract(
		ranges_append(NIL, 1, Min(shard_applied_upto(shard), shard->valid_until)),
		unapplied_read(shard, letters));
}

/* Reads how far the lane's shards are.  The verdict lives in the current memory context. */
Verdict *
verdict_begin(Lane *lane)
{
	Verdict *verdict = palloc0(sizeof(Verdict));

	verdict->lane = lane;
	verdict->context = CurrentMemoryContext;
	foreach_ptr(Projection, runner, cache_list_projections(cache_get(), lane->store))
	{
		Shard *shard = shard_read(runner, lane);
		List *unread = verdict_list_unread(shard);
		List *applied = list_applied(shard);
		const Applier *active = user_code_active();
		Receipts receipts = runner->kind == KIND_CONSUMER ? receipts_read(shard) : (Receipts){0};

		/* A handler may delete the event in hand, which its position does not cover yet. */
		if (active != NULL && active->projection != NULL && active->lane != NULL &&
			active->lane->id == lane->id &&
			projection_runner(unconstify(Projection *, active->projection))->id == runner->id &&
			active->ncurrent > 0)
		{
			List *in_hand =
				ranges_append(NIL, 1, event_seq_id(&active->current[active->ncurrent - 1]));

			applied = ranges_union(applied, ranges_intersect(unread, in_hand));
			unread = ranges_subtract(unread, in_hand);
		}

		foreach_ptr(Projection, part, projection_parts(runner))
		{
			Stake *stake = palloc(sizeof(Stake));

			*stake = (Stake){.projection = part,
							 .terms = terms_of(part),
							 .shard = shard,
							 .unread = unread,
							 .applied = applied,
							 .covered = runner->kind == KIND_CONSUMER
											? receipts_list_any(shard, &receipts)
											: NIL};
			verdict->stakes = lappend(verdict->stakes, stake);
		}
	}
	return verdict;
}

/*
 * Call it before judging a removal or a change.  A rebuild or a new projection then waits for this
 * transaction, so that it sees the incidents, or the rows as they are left.  An append does without, since nothing may block that.
 */
void
verdict_hold_off_rebuilds(const Store *store)
{
	locks_take(LOCK_HISTORY, lane_id(store, ""), RowExclusiveLock);
}

/* The same, but false instead of a wait. */
bool
verdict_try_to_hold_off_rebuilds(const Store *store)
{
	return locks_try(LOCK_HISTORY, lane_id(store, ""), RowExclusiveLock);
}

/* May the projection take an event of this type? */
bool
verdict_takes(const Stake *stake, const Sighting *event)
{
	return stake->terms.takes_all_rows ||
		   (event->is_event &&
			(event->type == NULL || interest_takes(stake->projection, event->type)));
}

/* Makes a span cover an event. */
static void
add_to_span(EventSpan *span, const Sighting *event)
{
	TimestampTz earliest = event->has_time ? event->time : DT_NOBEGIN;
	TimestampTz latest = event->has_time ? event->time : DT_NOEND;
	bool is_empty = span->first == 0;

	span->first = is_empty ? event->seq_id : Min(span->first, event->seq_id);
	span->last = Max(span->last, event->seq_id);
	span->first_time = is_empty ? earliest : Min(span->first_time, earliest);
	span->last_time = is_empty ? latest : Max(span->last_time, latest);
	incidents_add_name(&span->tenants, event->tenant);
	incidents_add_name(&span->streams, event->stream);
}

/* Counts an event that goes. */
void
verdict_add_removed(Verdict *verdict, const Sighting *event)
{
	foreach_ptr(Stake, stake, verdict->stakes)
	{
		if (!verdict_takes(stake, event))
			continue;
		if (ranges_contain(stake->unread, event->seq_id) &&
			(!event->archived || stake->projection->include_archived))
		{
			MemoryContext caller = MemoryContextSwitchTo(verdict->context);

			stake->awaited = ranges_append(stake->awaited, event->seq_id, event->seq_id);
			MemoryContextSwitchTo(caller);
			add_to_span(&stake->removed, event);
		}
		else if (ranges_contain(stake->applied, event->seq_id))
			add_to_span(&stake->removed, event);
	}
}

/* Can the shard move on while this transaction is open? */
static bool
is_running(const Shard *shard)
{
	return settings_preloaded && settings_enabled && store_is_runnable(shard->lane->store) &&
		   shard->state != SHARD_STOPPED &&
		   (shard->state != SHARD_FAILED || shard->failure.kind == FAILURE_TRANSIENT) &&
		   !claim_is_held(shard);
}

/* May the shard read events before this transaction ends?  One that stands still is kept from being resumed or retried until then. */
static bool
may_read_on(Stake *stake)
{
	const Shard *shard = stake->shard;

	if (!stake->is_asked)
		stake->may_read_on =
			is_running(shard) ||
			(!claim_is_held(shard) &&
			 (!locks_try(LOCK_SHARD, shard->id, ShareLock) ||
			  shard_read(shard->projection, shard->lane)->position != shard->position));
	stake->is_asked = true;
	return stake->may_read_on;
}

/* Counts those of some changed events that have left their partition of a consumer. */
void
verdict_add_rekeyed(Verdict *verdict, List *numbers, Snapshot before)
{
	foreach_ptr(Stake, stake, verdict->stakes)
	{
		List *moved = delivery_list_moved(stake->shard, numbers, before);
		MemoryContext caller;

		if (moved == NIL)
			continue;
		caller = MemoryContextSwitchTo(verdict->context);
		stake->rekeyed = ranges_union(stake->rekeyed, moved);
		MemoryContextSwitchTo(caller);
	}
}

/*
 * Counts an event that has changed.  If fields are given, that matters only if the projection reads
 * one of them.  Finding that out means compiling it, which is left to whoever reads the incident.
 */
void
verdict_add_changed(Stake *stake, const Sighting *before, const Sighting *after, uint32 fields)
{
	EventSpan *span = fields != 0 ? &stake->touched : &stake->changed;

	/* A running shard may read the old version before this transaction commits. */
	if (ranges_contain(stake->applied, before->seq_id) ||
		(before->seq_id > stake->shard->position && !before->is_own && may_read_on(stake)))
	{
		add_to_span(span, before->is_event ? before : after);
		add_to_span(span, after->is_event ? after : before);
		stake->touched_fields |= fields;
	}
}

/* Is an event among those that the shard had when the partition in hand was detached? */
static bool
was_absent(const Stake *stake, int64 seq_id)
{
	foreach_ptr(Absence, absence, stake->absences)
	{
		if (seq_id >= absence->incident->span.first && seq_id <= absence->incident->span.last)
			return true;
	}
	return false;
}

/*
 * Counts an event that has appeared at or below the mark.  "leaves_hole" says that a shard
 * which passes its number before the commit will remember to come back.
 */
void
verdict_add_arrived(Stake *stake, const Sighting *event, bool leaves_hole)
{
	if (verdict_takes(stake, event) && !was_absent(stake, event->seq_id) &&
		(!ranges_contain(stake->unread, event->seq_id) ||
		 ranges_contain(stake->covered, event->seq_id) ||
		 (event->seq_id > stake->shard->position && !leaves_hole && may_read_on(stake))))
		add_to_span(&stake->arrived, event);
}

/* Counts an event of a detached partition for those who have not had it. */
void
verdict_add_straggler(Verdict *verdict, const Sighting *event)
{
	foreach_ptr(Stake, stake, verdict->stakes)
	{
		if (verdict_takes(stake, event) &&
			(!event->archived || stake->projection->include_archived) &&
			!was_absent(stake, event->seq_id) &&
			(ranges_contain(stake->unread, event->seq_id) ||
			 ranges_contain(stake->applied, event->seq_id)))
			add_to_span(&stake->missed, event);
	}
}

/* Sums up an event that the projection takes, of a partition that comes or goes.  A digest covers all those within its span. */
void
verdict_add_to_digest(Stake *stake, int64 seq_id, uint32 hash)
{
	if (stake->removed.first > 0)
		stake->other_digest += DIGEST_OF(hash);
	if (stake->removed.last == seq_id)
		stake->digest = stake->other_digest;
	foreach_ptr(Absence, absence, stake->absences)
	{
		if (seq_id >= absence->incident->span.first && seq_id <= absence->incident->span.last)
			absence->digest += DIGEST_OF(hash);
	}
}

/* Reads the incidents of a partition's having been detached. */
void
verdict_recall_absences(Verdict *verdict, Oid partition)
{
	MemoryContext caller = MemoryContextSwitchTo(verdict->context);

	foreach_ptr(Stake, stake, verdict->stakes)
	{
		foreach_ptr(Incident, incident,
					incidents_list(stake->projection, verdict->lane, INCIDENTS(INCIDENT_REMOVED)))
		{
			if (incident->detached == partition)
				stake->absences =
					lappend(stake->absences, memcpy(palloc(sizeof(Absence)),
													&(Absence){incident, 0}, sizeof(Absence)));
		}
	}
	MemoryContextSwitchTo(caller);
}

/*
 * For a partition that is back: undoes those incidents, unless its events have not stayed as they
 * were.  Which of them are gone, changed or new is then not known, except that more means new ones.
 */
void
verdict_end_absences(Verdict *verdict)
{
	foreach_ptr(Stake, stake, verdict->stakes)
	{
		foreach_ptr(Absence, absence, stake->absences)
		{
			const Incident *incident = absence->incident;

			incidents_delete(incident);
			if (absence->digest == incident->digest)
				continue;
			if (stake->terms.keeps_state)
			{
				incidents_widen(&stake->removed, &incident->span);
				incidents_widen(&stake->changed, &incident->span);
			}
			if (DIGEST_COUNT(absence->digest) > DIGEST_COUNT(incident->digest))
				incidents_widen(&stake->missed, &incident->span);
		}
	}
}

/* Looks at a shard again, and returns whether it may yet read events that it is awaited for. */
static bool
is_worth_waiting_for(Verdict *verdict, Stake *stake)
{
	Shard *shard = shard_read(stake->shard->projection, verdict->lane);
	List *left = ranges_intersect(verdict_list_unread(shard), stake->awaited);

	/* Parked events wait for an operator. */
	return left != NIL && is_running(shard) &&
		   ranges_intersect(left, parking_read_numbers(shard, PARKED_ALL)) == NIL;
}

/* Waits for each shard in turn, within one time limit. */
static void
await_shards(Verdict *verdict)
{
	TimestampTz started = GetCurrentTimestamp();
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon wait",
												  ALLOCSET_DEFAULT_SIZES);

	foreach_ptr(Stake, stake, verdict->stakes)
	{
		MemoryContext caller;

		if (stake->awaited == NIL)
			continue;
		caller = MemoryContextSwitchTo(context);

		/* A handler does not wait, since its own transaction may hold the other shard. */
		while (user_code_active() == NULL && is_worth_waiting_for(verdict, stake) &&
			   GetCurrentTimestamp() - started < PATIENCE)
		{
			wake_mark_now(verdict->lane);
			clock_poll_pause(started);
			MemoryContextReset(context);
		}
		MemoryContextSwitchTo(caller);
		stake->shard = shard_read(stake->shard->projection, verdict->lane);
		stake->awaited = ranges_intersect(verdict_list_unread(stake->shard), stake->awaited);
	}
	MemoryContextDelete(context);
}

/* Has this transaction drawn a number for an event of any store? */
static bool
has_drawn(void)
{
	foreach_ptr(Store, store, cache_get()->stores)
	{
		if (store->problem != NULL)
			continue;
		foreach_ptr(Lane, lane, lane_list(store))
		{
			if (OidIsValid(lane->sequence) && locks_hold_for_writing(lane->sequence))
				return true;
		}
	}
	return false;
}

/* Waits for the shards and, if asked, does not hold the mark meanwhile. */
static void
await_aside(Verdict *verdict, bool stands_aside)
{
	holders_stand_aside(stands_aside);
	PG_TRY();
	{
		await_shards(verdict);
	}
	PG_FINALLY();
	{
		holders_stand_aside(false);
	}
	PG_END_TRY();
}

/*
 * Gives running shards a little time for the events that are to go, and leaves in "awaited" what
 * they have not read.  A transaction that has only deleted must not hold the mark meanwhile, as its
 * lock on the table would.
 */
void
verdict_wait(Verdict *verdict, bool only_deletes)
{
	foreach_ptr(Stake, stake, verdict->stakes)
	{
		if (stake->awaited != NIL)
		{
			await_aside(verdict, only_deletes && !has_drawn());
			return;
		}
	}
}

/* It names the shard to whoever may delete its events, but says nothing of why that has failed. */
COMPAT_NORETURN static void
refuse_unread(const Stake *stake)
{
	const Shard *shard = stake->shard;
	int64 first = ((SeqRange *) linitial(stake->awaited))->first;
	const char *remedy = "Try again when it has caught up";

	if (ranges_contain(parking_read_numbers(shard, PARKED_ALL), first))
		remedy = "Retry or discard the dead letter that the event waits behind";
	else if (shard->state == SHARD_STOPPED)
		remedy = "Resume or drop the projection";
	else if (shard->projection->kind == KIND_CONSUMER && claim_is_held(shard))
		remedy = "Call acknowledge() first";
	else if (shard->state == SHARD_FAILED)
		remedy = "Mend the shard as projection_daemon.health() says";
	ereport(
		ERROR, errcode(ERRCODE_OBJECT_IN_USE),
		errmsg("cannot remove events that shard \"%s\" of store \"%s\" has yet to read",
			   shard->identity, shard->lane->store->name),
		errdetail("Such events: " INT64_FORMAT ". The first is number " INT64_FORMAT ".",
				  ranges_count(stake->awaited), first),
		errhint(
			"%s. trim_store() removes only events that have been read, and erase_stream() removes a stream in any case.",
			remedy));
}

/* Raises an error if the projection's terms forbid what the statement has done to the rows that it has read. */
static void
check_terms(const Stake *stake)
{
	if (stake->terms.refusal != NULL && stake->shard->state != SHARD_STOPPED &&
		(stake->removed.first > 0 || stake->changed.first > 0))
		ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("cannot %s rows that shard \"%s\" of store \"%s\" has read",
					   stake->removed.first > 0 ? "remove" : "update", stake->shard->identity,
					   stake->shard->lane->store->name),
				errhint("%s", stake->terms.refusal));
}

/* Makes an online rebuild start again, and so check the history again, unless it is to take what is left. */
static void
restart_unless_forced(const Projection *projection, const Lane *lane)
{
	foreach_ptr(Rebuild, rebuild, rebuilds_list(projection))
	{
		if (!rebuild->force && rebuilds_covers(rebuild, lane->tenant))
			rebuilds_restart(projection, rebuild->tenant);
	}
}

/* Keeps a later tenant of the same id from adding to the rows of one that goes. */
static void
note_gone_tenants(const Verdict *verdict, const Stake *stake)
{
	const char *own = verdict->lane->tenant;

	foreach_ptr(char, tenant, verdict->gone_tenants)
	{
		if (own != NULL ? strcmp(own, tenant) == 0
						: incidents_has_name(&stake->removed.tenants, tenant))
			incidents_note_tenant_gone(stake->projection, tenant, &stake->removed);
	}
}

/*
 * Refuses the statement, or else records what it has done to each projection.  An online rebuild
 * starts again after the incident is noted, since its merge forgets those from before its start.
 */
void
verdict_enforce(Verdict *verdict, int flags)
{
	Lane *lane = verdict->lane;

	foreach_ptr(Stake, stake, verdict->stakes)
	{
		const Projection *projection = stake->projection;

		if (stake->awaited != NIL && (flags & VERDICT_CANNOT_REFUSE))
			stake->missed = incidents_span(((SeqRange *) linitial(stake->awaited))->first,
										   ((SeqRange *) llast(stake->awaited))->last);
		else if (stake->awaited != NIL && !(flags & VERDICT_TENANT_GOES))
			refuse_unread(stake);
		if (flags == 0)
			check_terms(stake);
		if (stake->rekeyed != NIL && (flags & VERDICT_CANNOT_REFUSE))
			stake->missed = incidents_span(((SeqRange *) linitial(stake->rekeyed))->first,
										   ((SeqRange *) llast(stake->rekeyed))->last);
		else if (stake->rekeyed != NIL)
			ereport(ERROR, errcode(ERRCODE_OBJECT_IN_USE),
					errmsg("cannot change the key of event " INT64_FORMAT
						   ", which shard \"%s\" has yet to pass",
						   ((SeqRange *) linitial(stake->rekeyed))->first, stake->shard->identity),
					errdetail("In another partition it could be lost, or come twice."),
					errhint("Call pause(), make the change, and call resume()."));

		if (stake->removed.first > 0 && (stake->terms.keeps_state || OidIsValid(verdict->detached)))
		{
			incidents_add(projection, lane,
						  (Incident){.kind = INCIDENT_REMOVED,
									 .span = stake->removed,
									 .detached = verdict->detached,
									 .digest = stake->digest});
			note_gone_tenants(verdict, stake);
			restart_unless_forced(projection, lane);
		}

		/* Such a projection stands for the table as it is, unless rows are removed to keep its totals. */
		if (stake->terms.takes_all_rows && stake->removed.first > 0 &&
			!(flags & (VERDICT_RETENTION | VERDICT_CANNOT_REFUSE)))
			incidents_widen(&stake->changed, &stake->removed);
		if (stake->touched.first > 0)
		{
			incidents_add(projection, lane,
						  (Incident){.kind = INCIDENT_CHANGED,
									 .span = stake->touched,
									 .fields = stake->touched_fields});
			if (rebuilds_list(projection) != NIL &&
				terms_is_concerned(projection, stake->touched_fields))
				rebuilds_restart(projection, lane->tenant);
		}
		if (stake->changed.first > 0)
		{
			incidents_note(projection, lane, INCIDENT_CHANGED, &stake->changed);
			rebuilds_restart(projection, lane->tenant);
		}
		if (stake->missed.first > 0)
			incidents_note(projection, lane, INCIDENT_MISSED, &stake->missed);
		if (stake->arrived.first > 0)
			incidents_note(projection, lane, INCIDENT_ARRIVED, &stake->arrived);
		if (stake->missed.first > 0 || stake->arrived.first > 0)
		{
			rebuilds_restart(projection, lane->tenant);
			wake_shards(stake->shard->projection, list_make1(lane));
		}
	}
}
