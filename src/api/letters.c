/*
 * letters.c
 *		SQL functions for dead letters, and their view.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "api/resolve.h"
#include "catalog/parked.h"
#include "catalog/rights.h"
#include "control/discard.h"
#include "control/retry.h"
#include "failures/dead_letters.h"
#include "store/reader.h"

PG_FUNCTION_INFO_V1(pd_retry_dead_letters);
PG_FUNCTION_INFO_V1(pd_discard_dead_letters);
PG_FUNCTION_INFO_V1(pd_list_dead_letters);

Datum
pd_retry_dead_letters(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	const pg_uuid_t *id = args_uuid(&args, "id");
	bool out_of_order = args_flag(&args, "out_of_order");
	Choice choice;
	List *retries;

	args_require_read_committed(&args);
	choice = resolve_shards(&args, RESOLVE_ANY_TENANT | RESOLVE_LOCK);
	retries = retry_letters(&choice, id, out_of_order);

	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr(Retry, retry, retries)
		args_return_row(fcinfo, VALUES(value_uuid(&retry->letter->id), value_text(retry->outcome),
									   value_text(retry->message)));

	/* No error, since another session may just have applied it. */
	if (retries == NIL && id != NULL)
		args_return_row(fcinfo,
						VALUES(value_uuid(id), value_text("missing"),
							   value_text("no shard of the projection has this dead letter")));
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
	PG_RETURN_INT64(discard_letters(&choice, args_uuid(&args, "id"), stream));
}

static Lane *
find_lane(Store *store, const Letter *letter)
{
	if (!store_is_partitioned(store))
		return lane_find(store, NULL);
	return letter->tenant != NULL ? lane_find(store, letter->tenant) : NULL;
}

/* A monitor sees that there is a letter, but nothing that could hold an event's data. */
static void
return_letter(FunctionCallInfo fcinfo, Store *store, List *projections, const Letter *letter)
{
	Projection *owner = dead_letters_owner(projections, letter);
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
		waiting = parked_count_behind(projection_runner(owner), lane, letter->seq_id);
	args_return_row(
		fcinfo,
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
	MemoryContext row_context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon row",
													  ALLOCSET_DEFAULT_SIZES);
	ListCell *letter;

	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr(Store, store, catalog->stores)
	{
		List *projections = cache_list_definitions(catalog, store);

		if (store->problem != NULL || !rights_may_read(store))
			continue;
		foreach(letter, store->ledger->read_letters(store, NULL))
		{
			MemoryContext caller = MemoryContextSwitchTo(row_context);

			return_letter(fcinfo, store, projections, lfirst(letter));
			MemoryContextSwitchTo(caller);
			MemoryContextReset(row_context);
		}
	}
	return (Datum) 0;
}
