/*
 * views.c
 *		The views of stores, projections, shards and marks.
 */
#include "postgres.h"

#include "funcapi.h"

#include "api/args.h"
#include "base/clock.h"
#include "base/names.h"
#include "catalog/cache.h"
#include "catalog/definitions.h"
#include "catalog/rights.h"
#include "health/report.h"

PG_FUNCTION_INFO_V1(pd_list_stores);
PG_FUNCTION_INFO_V1(pd_list_projections);
PG_FUNCTION_INFO_V1(pd_list_shards);
PG_FUNCTION_INFO_V1(pd_list_high_water);

/* Seconds as an interval of hours, minutes and seconds, to the millisecond. */
static Value
duration(double seconds)
{
	return value_interval(MSECS(Min(seconds * 1000, (double) CLOCK_FOREVER / 1000)));
}

Datum
pd_list_stores(PG_FUNCTION_ARGS)
{
	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr(Store, store, cache_get()->stores)
	{
		bool whole = store->problem == NULL;
		const TableMap *map = store->map != NULL ? store->map : &(TableMap){.kind = "marten"};

		if (!rights_may_read(store))
			continue;
		args_return_row(
			fcinfo,
			VALUES(value_text(store->name),
				   value_if(whole, value_text(store_tenancy_words[store->tenancy])),
				   value_if(whole, value_text(store->text_streams ? "text" : "uuid")),
				   value_text(store_casing_words[store->casing]),
				   value_text(store_append_mode_words[store->append_mode]),
				   value_interval(store->gap_grace),
				   value_if(OidIsValid(store->events.owner), value_role(store->events.owner)),
				   value_text(store->problem), value_text(map->kind),
				   value_text(store->events.name), value_text(map->columns),
				   value_text(map->filter), value_bool(store->replica)));
	}
	return (Datum) 0;
}

/* A projection's place in its composite, counted from 1, or 0 if it is in none. */
static int
find_stage(const Projection *projection)
{
	if (projection->composite == NULL)
		return 0;
	foreach_ptr(Projection, member, projection->composite->members)
	{
		if (member == projection)
			return foreach_current_index(member) + 1;
	}
	return 0;
}

/* One column of the view of projections.  Most come from the definition's column of that name. */
static Value
projection_column(const Projection *projection, const char *column)
{
	bool starts_by_word =
		projection->start_sequence == NO_START_SEQUENCE && projection->start_time == NO_START_TIME;

	if (strcmp(column, "store") == 0)
		return value_text(projection->store->name);
	if (strcmp(column, "paused") == 0)
		return value_bool(projection->composite != NULL ? projection->composite->stopped
														: projection->stopped);
	if (strcmp(column, "composite") == 0)
		return value_text(projection->composite != NULL ? projection->composite->name : NULL);
	if (strcmp(column, "stage") == 0)
		return value_nonzero(find_stage(projection));
	return value_if(starts_by_word || strcmp(column, "start_from") != 0,
					definitions_get_column(projection, column));
}

Datum
pd_list_projections(PG_FUNCTION_ARGS)
{
	TupleDesc desc;

	InitMaterializedSRF(fcinfo, 0);
	desc = ((ReturnSetInfo *) fcinfo->resultinfo)->setDesc;
	foreach_ptr(Projection, projection, cache_get()->definitions)
	{
		Value values[SQL_MAX_ARGS];

		if (projection->kind == KIND_COMPOSITE || !rights_may_inspect(projection))
			continue;
		for (int i = 0; i < Min(desc->natts, SQL_MAX_ARGS); i++)
			values[i] = projection_column(projection, NameStr(TupleDescAttr(desc, i)->attname));
		args_return_row(fcinfo, values);
	}
	return (Datum) 0;
}

/*
 * Why a shard is paused, or NULL.  An error's text can hold an event's data, so a role
 * that may only monitor does not get it.
 */
static const char *
pause_reason(const ShardReport *report)
{
	const Shard *shard = report->shard;

	if (shard->lane->store->restored)
		return "the database was restored, and waits for resume_after_restore()";
	if (report->problem != NULL)
		return report->problem;
	return rights_may_control(shard->projection) ? shard->failure.message : NULL;
}

/* How far a shard's rebuild is, from 0 to 1, or NULL if there is none. */
static Value
rebuild_progress(const ShardReport *report)
{
	const Shard *shard = report->shard;
	bool of_tenants = shard->replay_tenants != NIL;
	int64 done = of_tenants ? shard->replay_seq_id : shard->position;
	int64 total = of_tenants ? shard->position : shard->replay_until;

	if (report->rebuild != NULL)
		return value_float8(report->rebuild->done);
	return value_if(report->rebuilding,
					value_float8(Min((double) done / (double) Max(total, 1), 1.0)));
}

/*
 * Estimates when a shard will have caught up, or its online rebuild will end.  The rebuild
 * is assumed to go on as fast as it has so far.
 */
static Value
time_left(const ShardReport *report)
{
	const Rebuild *rebuild = report->rebuild;
	double rate = report->shard->rate;
	bool running = strcmp(report->status, STATUS_RUNNING) == 0;

	if (rebuild != NULL)
		return value_if(rebuild->done > 0,
						duration((double) Max(GetCurrentTimestamp() - rebuild->started_at, 0) /
								 USECS_PER_SEC * Max(1 - rebuild->done, 0) /
								 Max(rebuild->done, 1e-9)));
	return value_if(report->problem == NULL && (report->remaining == 0 || (running && rate > 0)),
					duration(rate > 0 ? (double) report->remaining / rate : 0));
}

/* Adds a shard's row to the view, under the name of its projection or of one of its members. */
static void
return_shard_as(const Projection *projection, const ShardReport *report, FunctionCallInfo fcinfo)
{
	const Shard *shard = report->shard;
	bool counts = projection == shard->projection;
	bool known = report->problem == NULL;

	args_return_row(
		fcinfo,
		VALUES(value_text(projection->store->name), value_text(projection->name),
			   value_int4(projection->version), value_text(shard->lane->tenant),
			   value_text(names_with_tenant(projection->identity, shard->lane->tenant)),
			   value_int8(shard->position), value_int8(report->lane->mark.value),
			   value_if(known, value_int8(report->lag)),
			   value_if(known, value_float8(report->lag_seconds)), value_text(report->status),
			   value_text(report->rebuilding ? "rebuilding" : "continuous"),
			   value_nonzero(shard->telemetry.node), value_time(shard->telemetry.heartbeat),
			   value_nonzero(report->pid), value_text(pause_reason(report)),
			   value_if(shard->failure.seq_id != 0, value_int8(shard->failure.seq_id)),
			   value_text(shard->failure.sqlstate),
			   value_time(shard->state == SHARD_STOPPED ? 0 : shard->next_retry_at),
			   value_text(report->waiting_for), value_int8(counts ? report->dead_letters : 0),
			   value_int8(counts ? shard->events_total : 0),
			   value_int8(counts ? shard->errors_total : 0),
			   value_if(shard->rate > 0, value_float8(shard->rate)), time_left(report),
			   rebuild_progress(report), value_time(shard->conflict_at),
			   value_int8(counts ? report->parked.keys : 0)));
}

/*
 * Adds a shard's rows to the view: its own, and one for each member of a composite.
 * Members repeat its state and position, but not its counts, so that sums stay right.
 */
static void
return_shard(const ShardReport *report, void *fcinfo)
{
	Projection *whole = report->shard->projection;

	foreach_ptr(Projection, projection, lcons(whole, list_copy(whole->members)))
	{
		if (rights_may_inspect(projection))
			return_shard_as(projection, report, fcinfo);
	}
}

Datum
pd_list_shards(PG_FUNCTION_ARGS)
{
	StoreReport *store = NULL;

	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr(Projection, projection, cache_get()->projections)
	{
		bool visible = rights_may_inspect(projection);

		foreach_ptr(Projection, member, projection->members)
			visible |= rights_may_inspect(member);
		if (!visible)
			continue;
		if (store == NULL || store->store != projection->store)
			store = report_store(projection->store);
		report_each_shard(projection, store, return_shard, fcinfo);
	}
	return (Datum) 0;
}

Datum
pd_list_high_water(PG_FUNCTION_ARGS)
{
	ListCell *store;

	InitMaterializedSRF(fcinfo, 0);
	foreach(store, cache_get()->stores)
	{
		if (!rights_may_read(lfirst(store)))
			continue;
		foreach_ptr(LaneReport, report, report_lanes(lfirst(store)))
			args_return_row(fcinfo,
							VALUES(value_text(report->lane->store->name),
								   value_text(report->lane->tenant), value_int8(report->mark.value),
								   value_if(report->problem == NULL, value_int8(report->highest)),
								   value_text_list(report->blocked_by),
								   value_time(report->blocked_since),
								   value_nonzero(report->mark.node), value_text(report->reason)));
	}
	return (Datum) 0;
}
