/*
 * retention.c
 *		Removing events on purpose: the old ones, and a stream's.
 *
 * A trim passes the guard like any other DELETE, and is recorded.  An erasure is not, since the
 * rows are to lose what its events gave them.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/memutils.h"

#include "agent/claim.h"
#include "agent/high_water.h"
#include "agent/plan.h"
#include "agent/tracker.h"
#include "applier/blame.h"
#include "base/names.h"
#include "catalog/cache.h"
#include "catalog/rebuilds.h"
#include "control/letter_commands.h"
#include "control/retention.h"
#include "daemon/wake.h"
#include "failures/holes.h"
#include "failures/parking.h"
#include "failures/skips.h"
#include "failures/unapplied.h"
#include "history/statements.h"
#include "history/verdict.h"
#include "recompute/in_place.h"
#include "store/reader.h"
#include "store/source.h"

/* The numbers that one shard keeps from a trim. */
typedef struct Need
{
	const char *shard;
	List *numbers;
} Need;

typedef struct Trim
{
	Lane *lane;
	TimestampTz before;
	List *needed;
	Trimmed result;
} Trim;

typedef struct Erasure
{
	Store *store;
	Value stream;
	const char *stream_id; /* as letters spell it */
	const char *tenant;
	Lane *lane;
	List *numbers;
	List *letters; /* LetterRefs */
	MemoryContext context;
} Erasure;

/* The events that a shard has missed or has yet to read, and those of its letters.  A hole matters only with an event in it. */
static List *
list_needed(const Shard *shard, Letters letters, int64 mark)
{
	List *holes = holes_read(shard);
	List *passed_lazily = ranges_append(NIL, shard->position + 1, plan_reach(shard, mark));
	List *unread = ranges_subtract(verdict_list_unread(shard), ranges_union(holes, passed_lazily));

	unread = ranges_union(unread, incidents_list_arrived(shard));
	return ranges_union(
		ranges_union(unread, scan_filled_ranges(shard->lane, holes, InvalidSnapshot)),
		ranges_subtract(unapplied_read(shard, letters), unapplied_read_left_out(shard)));
}

static void
trim_lane(void *arg)
{
	Trim *trim = arg;

	trim->result = trim->lane->store->source->trim(trim->lane, trim->before, trim->needed);
}

/*
 * Removes the events before a time that no shard needs, and returns their number.  *held_by gets
 * a shard that has kept older ones, or NULL.
 */
int64
retention_trim(Store *store, TimestampTz before, const char **held_by)
{
	List *projections = cache_list_projections(cache_get(), store);
	List *all_letters = NIL;
	MemoryContext caller = CurrentMemoryContext;
	MemoryContext context =
		AllocSetContextCreate(caller, "projection_daemon lane", ALLOCSET_DEFAULT_SIZES);
	int64 deleted = 0;

	*held_by = NULL;
	role_make_constraints_immediate();
	verdict_hold_off_rebuilds(store);
	foreach_ptr(Projection, projection, projections)
	{
		Letters letters = dead_letters_read(projection);

		all_letters =
			lappend(all_letters, memcpy(palloc(sizeof(Letters)), &letters, sizeof(Letters)));
	}

	foreach_ptr(Lane, lane, lane_list(store))
	{
		Trim trim = {.lane = lane, .before = before};
		List *needs = NIL;
		int64 mark;

		if (lane->problem != NULL)
			continue;
		MemoryContextSwitchTo(context);
		mark = high_water_peek(lane, true).mark.value;
		trim.needed = ranges_above(Min(mark, PG_INT64_MAX - 1));
		foreach_ptr(Projection, projection, projections)
		{
			Shard *shard = shard_read(projection, lane);
			Need *need = palloc(sizeof(Need));

			/* It may have made a letter since they were first read. */
			Letters letters =
				shard->errors_total > 0
					? dead_letters_read(projection)
					: *(Letters *) list_nth(all_letters, foreach_current_index(projection));

			*need = (Need){shard->identity, list_needed(shard, letters, mark)};
			needs = lappend(needs, need);
			trim.needed = ranges_union(trim.needed, need->numbers);
		}
		statements_remove(REMOVAL_TO_TRIM, store->events.relid, trim_lane, &trim);
		deleted += trim.result.deleted;

		MemoryContextSwitchTo(caller);
		foreach_ptr(Need, need, needs)
		{
			if (*held_by == NULL && ranges_contain(need->numbers, trim.result.held_at))
				*held_by = pstrdup(need->shard);
		}
		MemoryContextReset(context);
	}
	MemoryContextDelete(context);
	return deleted;
}

/* The tenant whose stream is meant.  Only one that has no events any more needs to be named. */
static const char *
find_tenant(Store *store, Value stream, const char *stream_id, const char *tenant)
{
	List *tenants;

	if (tenant != NULL)
		choice_check_single_tenant(store, tenant);
	if (tenant != NULL || store->tenancy == TENANCY_SINGLE)
		return tenant != NULL ? tenant : DEFAULT_TENANT;
	tenants = store->source->list_stream_tenants(store, stream);
	if (tenants == NIL)
		store_report_unknown_stream(store, stream_id);
	if (list_length(tenants) > 1)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("several tenants have a stream \"%s\"", stream_id),
				errhint("Pass tenant: one of %s.", names_join(tenants)));
	return linitial(tenants);
}

/* Picks the stream's letters, whichever daemon has written them, and blanks the copies that skips keep. */
static void
pick_letter(const Letter *letter, void *arg)
{
	Erasure *erasure = arg;
	const Store *store = erasure->store;
	bool of_tenant = store->tenancy == TENANCY_SINGLE ||
					 (letter->tenant != NULL && strcmp(letter->tenant, erasure->tenant) == 0);
	Projection *owner;
	MemoryContext caller;
	LetterRef *picked;

	if (!(of_tenant && letter->stream != NULL && strcmp(letter->stream, erasure->stream_id) == 0) &&
		!((of_tenant || !store_is_partitioned(store)) && letter->stream == NULL &&
		  ranges_contain(erasure->numbers, letter->seq_id)))
		return;
	owner = dead_letters_owner(cache_list_definitions(cache_get(), store), letter);
	if (owner != NULL)
		skips_blank_letter(store, projection_runner(owner), letter);

	caller = MemoryContextSwitchTo(erasure->context);
	picked = palloc(sizeof(LetterRef));
	*picked = (LetterRef){letter->seq_id, letter->id,
						  letter->tenant != NULL ? pstrdup(letter->tenant) : NULL, 0};
	erasure->letters = lappend(erasure->letters, picked);
	MemoryContextSwitchTo(caller);
}

/* Deletes the stream's letters, and returns their numbers as SeqRanges. */
static List *
delete_letters(Erasure *erasure)
{
	List *numbers = NIL;

	erasure->store->ledger->visit_letters(erasure->store, NULL, pick_letter, erasure);
	foreach_ptr(LetterRef, letter, erasure->letters)
	{
		(void) erasure->store->ledger->delete_letters(erasure->store, letter, 1);
		numbers = ranges_union(numbers, list_make1(event_range(letter->seq_id, letter->seq_id)));
	}
	return numbers;
}

/* One projection's part in an erasure. */
typedef struct RowErasure
{
	const Erasure *erasure;
	const Projection *projection;
	ErasedRow result;
} RowErasure;

static void
erase_own_row(void *arg)
{
	RowErasure *row = arg;
	const Erasure *erasure = row->erasure;

	row->result = in_place_erase_stream(row->projection, erasure->lane, erasure->stream,
										erasure->tenant, erasure->numbers);
}

/* Sees to one projection's rows, and says what is left to do.  One that is broken does not keep the others' data. */
static const char *
erase_rows(const Erasure *erasure, const Projection *projection, bool has_applied)
{
	RowErasure row = {erasure, projection, ERASED_NOTHING};
	ErrorData *error = projection_is_fold(projection) ? attempt_run(erase_own_row, &row) : NULL;

	if (error != NULL && blame_classify(error) != FAILURE_SETUP)
		ReThrowError(error);
	if (error != NULL)
	{
		ereport(WARNING, errcode(error->sqlerrcode),
				errmsg("could not erase the stream from \"%s\"", projection->identity),
				errdetail("%s", attempt_error_text(error)),
				errhint("Mend the projection, and erase the stream again."));
		return "failed";
	}
	switch (row.result)
	{
		case ERASED_ROW:
			return "erased";
		case ERASED_NO_ROW:
			return "unaffected";
		case ERASED_NOTHING:
			break;
	}
	if (!has_applied)
		return "unaffected";
	return projection_is_fold(projection) || projection->kind == KIND_QUERY ? "shared_rows"
																			: "handler";
}

/* May a projection have applied an event of the stream, be it one that is gone already? */
static bool
may_have_applied(const Erasure *erasure, const Stake *stake)
{
	/* A reader may have had events that it has not acknowledged. */
	bool has_started = stake->projection->kind == KIND_CONSUMER ||
					   stake->shard->events_total + stake->shard->position > 0;

	foreach_ptr(Incident, incident,
				incidents_list(stake->projection, erasure->lane,
							   INCIDENTS(INCIDENT_REMOVED) | INCIDENTS(INCIDENT_ADOPTED)))
	{
		if (incidents_has_name(&incident->span.streams, erasure->stream_id))
			return true;
	}

	/* The tables of a subscription are not cleared when it is rewound. */
	foreach_ptr(SeqRange, number,
				stake->terms.keeps_state ? ranges_intersect(erasure->numbers, stake->applied)
										 : erasure->numbers)
	{
		for (int64 seq_id = number->first; seq_id <= number->last && has_started; seq_id++)
		{
			Event *event = reader_fetch(erasure->lane, seq_id, FIELD(EVENT_TYPE));

			if (event != NULL &&
				verdict_takes(stake,
							  &(Sighting){.is_event = true, .type = event_text(event, EVENT_TYPE)}))
				return true;
		}
	}
	return false;
}

static void
remove_stream(void *arg)
{
	const Erasure *erasure = arg;

	erasure->store->source->remove_stream(erasure->store, erasure->stream, erasure->tenant);
}

/* Lets a shard go on without the stream's events: what has waited behind them is applied. */
static void
release_shard(const Erasure *erasure, Projection *projection, List *numbers)
{
	Shard *shard = shard_read(projection, erasure->lane);
	bool had_parked = parking_has_any(projection, erasure->lane);

	/* The failure's text can quote the event. */
	if (ranges_contain(numbers, shard->failure.seq_id))
		tracker_change_shard(shard, &(Transition){.kind = ON_BATCH,
												  .position = shard->position,
												  .replay_tenants = shard->replay_tenants,
												  .replay_seq_id = shard->replay_seq_id,
												  .rate = shard->rate,
												  .recovered = true});

	/* The holds of its letters are left for the release to find. */
	parking_forget(shard, ranges_subtract(numbers, parking_read_numbers(shard, PARKED_LETTERS)),
				   NIL);
	if (had_parked)
		(void) letter_commands_discard(
			&(Choice){projection, NULL, list_make1(erasure->lane), false}, &(pg_uuid_t){0}, NULL);
	rebuilds_restart(projection,
					 erasure->store->tenancy != TENANCY_SINGLE ? erasure->tenant : NULL);
	wake_shards(projection, list_make1(erasure->lane));
}

/*
 * Deletes a stream with all that the extension has of it, and returns an Erased for each projection.
 * All of the store's shards stand still until the transaction ends, so that no batch or merge that
 * has read the events can write afterwards.  The caller holds LOCK_DEFINITIONS, so none is added.
 */
List *
retention_erase(Store *store, const char *stream, const char *tenant)
{
	Erasure erasure = {.store = store,
					   .stream = store_parse_stream(store, stream),
					   .context = CurrentMemoryContext};
	List *results = NIL;
	List *numbers;
	bool found;

	map_require_field(store, "stream_id");
	erasure.stream_id = store_format_stream(store, erasure.stream.datum);
	erasure.tenant = find_tenant(store, erasure.stream, erasure.stream_id, tenant);
	erasure.lane = store_is_partitioned(store) ? choice_find_tenant(store, erasure.tenant)
											   : lane_find(store, NULL);
	lane_check_usable(erasure.lane);

	role_make_constraints_immediate();
	verdict_hold_off_rebuilds(store);
	foreach_ptr(Projection, projection, cache_list_projections(cache_get(), store))
		claim_for_control(projection->id, NULL);
	erasure.numbers = store->source->list_stream_events(store, erasure.stream, erasure.tenant);
	found =
		erasure.numbers != NIL || store->source->list_stream_tenants(store, erasure.stream) != NIL;

	foreach_ptr(Stake, stake, verdict_begin(erasure.lane)->stakes)
	{
		Erased *result = palloc(sizeof(Erased));

		*result = (Erased){stake->projection, erase_rows(&erasure, stake->projection,
														 may_have_applied(&erasure, stake))};
		found |= strcmp(result->outcome, "unaffected") != 0;
		results = lappend(results, result);
		incidents_forget(stake->projection, erasure.tenant, erasure.stream_id, DT_NOEND);
	}
	numbers = ranges_union(erasure.numbers, delete_letters(&erasure));
	if (!found && numbers == NIL)
		store_report_unknown_stream(store, erasure.stream_id);
	statements_remove(REMOVAL_TO_ERASE, store->events.relid, remove_stream, &erasure);

	foreach_ptr(Projection, projection, cache_list_projections(cache_get(), store))
		release_shard(&erasure, projection, numbers);
	rebuilds_sweep();
	wake_rebuilds();
	return results;
}
