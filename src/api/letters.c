/*
 * letters.c
 *		SQL functions for dead letters, and their view.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#include "agent/dead_letters.h"
#include "agent/retry.h"
#include "api/choose.h"
#include "api/rights.h"
#include "store/reader.h"
#include "store/streams.h"

PG_FUNCTION_INFO_V1(pd_retry_dead_letters);
PG_FUNCTION_INFO_V1(pd_discard_dead_letters);
PG_FUNCTION_INFO_V1(pd_list_dead_letters);

static List *
with_id(List *letters, Value id)
{
	ListCell *cell;

	if (id.isnull)
		return letters;
	foreach(cell, letters)
	{
		if (memcmp(&((Letter *) lfirst(cell))->id, DatumGetUUIDP(id.datum), sizeof(pg_uuid_t)) == 0)
			return list_make1(lfirst(cell));
	}
	return NIL;
}

Datum
pd_retry_dead_letters(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	Value id = args_value(&args, "id");
	bool out_of_order = args_flag(&args, "out_of_order");
	bool any = false;
	Choice choice;
	List *letters;
	ListCell *lane;
	ListCell *cell;

	args_require_read_committed(&args);
	choice = choose_shards(&args, CHOOSE_ANY_TENANT | CHOOSE_LOCK);
	letters = dead_letters_read(choice.projection);

	InitMaterializedSRF(fcinfo, 0);
	foreach(lane, choice.lanes)
	{
		const char *tenant = ((Lane *) lfirst(lane))->tenant;
		List *chosen =
			with_id(dead_letters_of_tenant(letters, tenant != NULL ? tenant : choice.tenant), id);

		if (chosen == NIL)
			continue;
		any = true;
		lane_check_usable(lfirst(lane));
		foreach(cell, retry_letters(shard_read(choice.projection, lfirst(lane)), chosen,
									dead_letters_of_tenant(letters, tenant), out_of_order))
		{
			Retry *retry = lfirst(cell);

			args_return_row(fcinfo, VALUES(value_uuid(&retry->letter->id),
										   value_text(retry->outcome), value_text(retry->message)));
		}
	}

	/* No error, since another session may just have applied it. */
	if (!any && !id.isnull)
		args_return_row(fcinfo,
						VALUES(id, value_text("missing"),
							   value_text("no shard of the projection has this dead letter")));
	return (Datum) 0;
}

Datum
pd_discard_dead_letters(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	char *stream = args_text(&args, "stream");
	Choice choice = choose_shards(&args, CHOOSE_ANY_TENANT | CHOOSE_LOCK |
											 (stream == NULL ? CHOOSE_PAST_TENANT : 0));
	Store *store = choice.projection->store;
	List *letters = dead_letters_read(choice.projection);

	/* A tenant that has left no letters either is a mistake, which this raises. */
	if (choice.lanes == NIL && dead_letters_of_tenant(letters, choice.tenant) == NIL)
		(void) choose_shards(&args, CHOOSE_ANY_TENANT);
	if (stream == NULL)
		letters = dead_letters_of_tenant(letters, choice.tenant);
	else
	{
		const char *tenant = choose_stream_tenant(&choice, stream);

		letters = dead_letters_in_ranges(
			dead_letters_of_tenant(letters, ((Lane *) linitial(choice.lanes))->tenant),
			streams_list_events(store, streams_parse_id(store, stream), tenant));
	}
	PG_RETURN_INT64(letters_delete(store, with_id(letters, args_value(&args, "id"))));
}

static Event *
fetch_event(Store *store, const Letter *letter)
{
	Lane *lane = NULL;

	if (!store_is_partitioned(store))
		lane = lane_find(store, NULL);
	else if (letter->tenant != NULL)
		lane = lane_find(store, letter->tenant);
	if (lane == NULL || lane->problem != NULL)
		return NULL;
	return reader_fetch(lane, letter->seq_id, FIELD(EVENT_TYPE) | FIELD(EVENT_STREAM_ID));
}

/* A monitor sees that there is a letter, but nothing that could hold an event's data. */
static void
return_letter(FunctionCallInfo fcinfo, Store *store, List *projections, const Letter *letter)
{
	Projection *owner = dead_letters_owner(projections, letter);
	bool controls =
		owner != NULL ? rights_may_control(owner) : store_is_owned_by(store, GetUserId());
	Event *event;

	if (!controls && !rights_may_monitor())
		return;
	event = fetch_event(store, letter);
	args_return_row(
		fcinfo,
		VALUES(value_uuid(&letter->id), value_text(store->name),
			   value_text(owner != NULL ? owner->name : letter->projection),
			   value_nonzero(owner != NULL ? owner->version : letter->version),
			   value_text(letter->tenant), value_int8(letter->seq_id),
			   value_text(event != NULL ? event_text(event, EVENT_TYPE) : NULL),
			   value_text(event != NULL && controls ? event_text(event, EVENT_STREAM_ID) : NULL),
			   value_text(letter->sqlstate), value_text(controls ? letter->message : NULL),
			   value_text(controls ? letter->context : NULL), value_time(letter->failed_at)));
}

Datum
pd_list_dead_letters(PG_FUNCTION_ARGS)
{
	Catalog *catalog = cache_get();
	MemoryContext row_context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon row",
													  ALLOCSET_DEFAULT_SIZES);
	ListCell *cell;
	ListCell *letter;

	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, catalog->stores)
	{
		Store *store = lfirst(cell);
		List *projections = cache_list_projections(catalog, store);

		if (store->problem != NULL || !rights_may_read(store))
			continue;
		foreach(letter, letters_read(store, NULL))
		{
			MemoryContext caller = MemoryContextSwitchTo(row_context);

			return_letter(fcinfo, store, projections, lfirst(letter));
			MemoryContextSwitchTo(caller);
			MemoryContextReset(row_context);
		}
	}
	return (Datum) 0;
}
