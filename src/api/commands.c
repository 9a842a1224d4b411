/*
 * commands.c
 *		SQL functions that stop, start and move shards.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"

#include "agent/control.h"
#include "agent/position.h"
#include "agent/rebuild.h"
#include "api/choose.h"
#include "base/names.h"

PG_FUNCTION_INFO_V1(pd_pause);
PG_FUNCTION_INFO_V1(pd_resume);
PG_FUNCTION_INFO_V1(pd_rewind);
PG_FUNCTION_INFO_V1(pd_rebuild);
PG_FUNCTION_INFO_V1(pd_skip_event);

static Datum
set_stopped(FunctionCallInfo fcinfo, bool stopped)
{
	Args args = args_of_command(fcinfo);
	Choice choice = choose_shards(&args, CHOOSE_LOCK);

	control_set_stopped(choice.projection, choice.lanes, choice.one_tenant, stopped);
	PG_RETURN_VOID();
}

Datum
pd_pause(PG_FUNCTION_ARGS)
{
	return set_stopped(fcinfo, true);
}

Datum
pd_resume(PG_FUNCTION_ARGS)
{
	return set_stopped(fcinfo, false);
}

static Rewind
read_rewind(const Args *args)
{
	Value time = args_value(args, "to_time");
	Rewind rewind = {.floor = args_number(args, "sequence_floor", 0, PG_INT64_MAX, 0),
					 .time = DatumGetTimestampTz(time.datum),
					 .has_time = !time.isnull,
					 .keep_rows = args_flag(args, "keep_rows")};

	if (!rewind.has_time)
		(void) args_required(args, "sequence_floor");
	else if (rewind.floor != 0)
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("cannot rewind both to sequence " INT64_FORMAT " and to a time", rewind.floor),
			errhint("Pass sequence_floor or to_time."));
	return rewind;
}

Datum
pd_rewind(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	Rewind rewind = read_rewind(&args);
	Choice choice = choose_shards(&args, CHOOSE_LOCK);
	Projection *projection = choice.projection;
	ListCell *cell;

	if (rewind.floor != 0)
		choose_check_one_lane(
			&choice,
			psprintf("rewind \"%s\" to sequence " INT64_FORMAT, projection->name, rewind.floor),
			"Pass tenant, or rewind to 0 or to a time.");

	InitMaterializedSRF(fcinfo, 0);
	foreach(cell, position_rewind(projection, choice.lanes, &rewind))
	{
		Rewound *row = lfirst(cell);

		args_return_row(fcinfo,
						VALUES(value_text(row->shard), value_int8(row->previous),
							   value_int8(row->position), value_int8(row->letters_deleted)));
	}
	return (Datum) 0;
}

Datum
pd_rebuild(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	char *stream = args_text(&args, "stream");
	Choice choice = choose_shards(&args, CHOOSE_ANY_TENANT);

	/* A look-up that has found no uuid must not stand for all streams. */
	if (args_value(&args, "stream").type == UUIDOID)
		(void) args_required(&args, "stream");
	args_require_read_committed(&args);
	if (choice.projection->tables == NIL)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot rebuild subscription \"%s\"", choice.projection->name),
				errdetail("It owns no tables to clear."),
				errhint("Call rewind() to deliver its events again."));

	choice = choose_shards(&args, CHOOSE_ANY_TENANT | CHOOSE_LOCK);
	if (stream != NULL)
	{
		const char *tenant = choose_stream_tenant(&choice, stream);

		rebuild_stream(choice.projection, linitial(choice.lanes), tenant, stream);
	}
	else if (choice.tenant != NULL && choice.projection->store->tenancy != TENANCY_SINGLE)
		rebuild_tenant(choice.projection, linitial(choice.lanes), choice.tenant);
	else
		rebuild_all(choice.projection, choice.lanes);
	PG_RETURN_VOID();
}

Datum
pd_skip_event(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	int64 seq_id = DatumGetInt64(args_required(&args, "seq_id"));
	Choice choice = choose_shards(&args, CHOOSE_ANY_TENANT | CHOOSE_LOCK);
	Projection *projection = choice.projection;
	Shard *shard;

	choose_check_one_lane(
		&choice, psprintf("skip event " INT64_FORMAT " of \"%s\"", seq_id, projection->name),
		"Pass tenant.");
	shard = shard_read(projection, linitial(choice.lanes));
	if (shard->failure.seq_id == 0 || shard->failure.seq_id != seq_id ||
		(choice.tenant != NULL && shard->failure.tenant != NULL &&
		 strcmp(choice.tenant, shard->failure.tenant) != 0))
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("shard \"%s\" is not paused on event " INT64_FORMAT, shard->identity, seq_id),
			shard->failure.seq_id != 0
				? errdetail("It is paused on event " INT64_FORMAT ".", shard->failure.seq_id)
				: errdetail("It is not paused on any event."),
			errhint("See failed_seq_id in projection_daemon.shards."));

	control_skip_event(shard);
	PG_RETURN_VOID();
}
