/*
 * progress.c
 *		SQL functions that wait for projections, drive them by hand, or look into them.
 */
#include "postgres.h"

#include "executor/spi.h"
#include "funcapi.h"
#include "utils/snapmgr.h"

#include "api/resolve.h"
#include "control/catch_up.h"
#include "control/wait.h"
#include "health/health.h"
#include "pass/user_code.h"
#include "recompute/preview.h"

PG_FUNCTION_INFO_V1(pd_wait_for_non_stale);
PG_FUNCTION_INFO_V1(pd_catch_up);
PG_FUNCTION_INFO_V1(pd_preview);
PG_FUNCTION_INFO_V1(pd_health);

Datum
pd_wait_for_non_stale(PG_FUNCTION_ARGS)
{
	Args args = args_of(fcinfo);
	Wait wait = {.raise = args_flag(&args, "raise"), .named = args_text(&args, "name") != NULL};
	List *choices;

	wait.timeout = args_duration(&args, "timeout");
	user_code_check_inactive();
	args_require_read_committed(&args);
	choices = resolve_all(&args, RESOLVE_TO_READ);
	PG_RETURN_BOOL(
		wait_for_shards(&wait, choices, args_number(&args, "sequence", 0, PG_INT64_MAX, -1)));
}

Datum
pd_catch_up(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);

	if (fcinfo->context == NULL || !IsA(fcinfo->context, CallContext) ||
		((CallContext *) fcinfo->context)->atomic)
		ereport(ERROR, errcode(ERRCODE_ACTIVE_SQL_TRANSACTION),
				errmsg("catch_up() cannot run inside a transaction block"),
				errdetail("It commits each batch."));

	SPI_connect_ext(SPI_OPT_NONATOMIC);
	PushActiveSnapshot(GetTransactionSnapshot());
	catch_up_shards(resolve_all(&args, 0));
	SPI_finish();
	PG_RETURN_VOID();
}

Datum
pd_preview(PG_FUNCTION_ARGS)
{
	Args args = args_of(fcinfo);
	char *stream = args_required_text(&args, "stream");
	Choice choice = resolve_shards(&args, RESOLVE_ANY_TENANT | RESOLVE_MEMBER);

	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr(PreviewStep, step, preview_stream(&choice, stream))
		args_return_row(fcinfo, VALUES(value_int8(step->seq_id), value_int8(step->version),
									   value_text(step->type), value_text(step->outcome),
									   value_if(step->row != 0, value_of(JSONBOID, step->row)),
									   value_text(step->error)));
	return (Datum) 0;
}

Datum
pd_health(PG_FUNCTION_ARGS)
{
	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr(Problem, problem, health_check())
		args_return_row(fcinfo, VALUES(value_text(problem->severity), value_text(problem->code),
									   value_text(problem->store), value_text(problem->projection),
									   value_text(problem->tenant), value_text(problem->detail),
									   value_text(problem->remedy)));
	return (Datum) 0;
}
