/*
 * commands.c
 *		SQL functions that stop, start and move shards.
 */
#include "postgres.h"

#include "funcapi.h"

#include "api/resolve.h"
#include "control/operate.h"
#include "control/position.h"

PG_FUNCTION_INFO_V1(pd_pause);
PG_FUNCTION_INFO_V1(pd_resume);
PG_FUNCTION_INFO_V1(pd_rewind);
PG_FUNCTION_INFO_V1(pd_skip_event);

static Datum
set_stopped(FunctionCallInfo fcinfo, bool stopped)
{
	Args args = args_of_command(fcinfo);
	Choice choice = resolve_shards(&args, RESOLVE_LOCK);

	operate_set_stopped(&choice, stopped);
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
	Choice choice = resolve_shards(&args, RESOLVE_LOCK);

	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr(Rewound, row, position_rewind(&choice, &rewind))
		args_return_row(fcinfo,
						VALUES(value_text(row->shard), value_int8(row->previous),
							   value_int8(row->position), value_int8(row->letters_deleted)));
	return (Datum) 0;
}

Datum
pd_skip_event(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	int64 seq_id = DatumGetInt64(args_required(&args, "seq_id"));
	Choice choice = resolve_shards(&args, RESOLVE_ANY_TENANT | RESOLVE_LOCK);

	operate_skip_event(&choice, seq_id);
	PG_RETURN_VOID();
}
