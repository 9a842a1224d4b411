/*
 * letters.c
 *		SQL functions for dead letters, and their view.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"

#include "api/resolve.h"
#include "catalog/rights.h"
#include "control/letter_commands.h"
#include "failures/dead_letters.h"
#include "failures/parking.h"
#include "failures/retry.h"
#include "store/reader.h"

PG_FUNCTION_INFO_V1(pd_retry_dead_letters);
PG_FUNCTION_INFO_V1(pd_discard_dead_letters);
PG_FUNCTION_INFO_V1(pd_list_dead_letters);

typedef struct Outcomes
{
	FunctionCallInfo fcinfo;
	bool any;
} Outcomes;

static void
return_outcome(const RetryOutcome *outcome, void *arg)
{
	Outcomes *outcomes = arg;

	args_return_row(outcomes->fcinfo, VALUES(value_uuid(outcome->id), value_text(outcome->word),
											 value_text(outcome->message)));
	outcomes->any = true;
}

Datum
pd_retry_dead_letters(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	Outcomes outcomes = {fcinfo, false};
	Retry retry = {.any = true,
				   .id = args_uuid(&args, "id"),
				   .out_of_order = args_flag(&args, "out_of_order"),
				   .report = return_outcome,
				   .arg = &outcomes};
	Choice choice;

	args_require_read_committed(&args);
	choice = resolve_shards(&args, RESOLVE_ANY_TENANT | RESOLVE_LOCK);
	InitMaterializedSRF(fcinfo, 0);
	letter_commands_retry(&choice, &retry);

	/* No error, since another session may just have applied it. */
	if (!outcomes.any && retry.id != NULL)
		return_outcome(&(RetryOutcome){retry.id, 0, "missing",
									   "no shard of the projection has this dead letter"},
					   &outcomes);
	return (Datum) 0;
}

Datum
pd_discard_dead_letters(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	char *stream = args_text(&args, "stream");
	Choice choice = resolve_shards(&args, RESOLVE_ANY_TENANT | RESOLVE_LOCK |
											  (stream == NULL ? RESOLVE_PAST_TENANT : 0));

	/* It applies the events that waited. */
	if (choice.projection->on_error == ON_ERROR_PARK)
		args_require_read_committed(&args);
	PG_RETURN_INT64(letter_commands_discard(&choice, args_uuid(&args, "id"), stream));
}

/* The lane of a letter's event, or NULL if its tenant is unknown or gone. */
static Lane *
find_lane(Store *store, const Letter *letter)
{
	if (!store_is_partitioned(store))
		return lane_find(store, NULL);
	return letter->tenant != NULL ? lane_find(store, letter->tenant) : NULL;
}

typedef struct Listing
{
	FunctionCallInfo fcinfo;
	Store *store;
	List *projections;
	HTAB *waiting;
} Listing;

/* Adds a row to the view.  A monitor sees that there is a letter, but nothing that could hold an event's data. */
static void
return_letter(const Letter *letter, void *arg)
{
	const Listing *listing = arg;
	Store *store = listing->store;
	Projection *owner = dead_letters_owner(listing->projections, letter);
	bool controls =
		owner != NULL ? rights_may_control(owner) : store_is_owned_by(store, GetUserId());
	Event *event = NULL;
	int64 waiting = 0;
	Lane *lane;

	if (!controls && !rights_may_monitor())
		return;
	lane = find_lane(store, letter);
	if (lane != NULL && lane->problem == NULL)
		event = reader_fetch(lane, letter->seq_id, FIELD(EVENT_TYPE) | FIELD(EVENT_STREAM_ID));
	if (lane != NULL && owner != NULL)
		waiting =
			parking_get_count(listing->waiting, projection_runner(owner), lane, letter->seq_id);
	args_return_row(
		listing->fcinfo,
		VALUES(value_uuid(&letter->id), value_text(store->name),
			   value_text(owner != NULL ? owner->name : letter->projection),
			   value_nonzero(owner != NULL ? owner->version : letter->version),
			   value_text(letter->tenant), value_int8(letter->seq_id),
			   value_text(event != NULL ? event_text(event, EVENT_TYPE) : NULL),
			   value_if(controls, value_text(event != NULL ? event_text(event, EVENT_STREAM_ID)
														   : letter->stream)),
			   value_text(letter->sqlstate), value_text(controls ? letter->message : NULL),
			   value_text(controls ? letter->context : NULL), value_time(letter->failed_at),
			   value_int8(waiting)));
}

Datum
pd_list_dead_letters(PG_FUNCTION_ARGS)
{
	Catalog *catalog = cache_get();

	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr(Store, store, catalog->stores)
	{
		if (store->problem == NULL && rights_may_read(store))
			store->ledger->visit_letters(store, NULL, return_letter,
										 &(Listing){fcinfo, store,
													cache_list_definitions(catalog, store),
													parking_count_behind_letters(store)});
	}
	return (Datum) 0;
}
