/*
 * recompute.c
 *		SQL functions that compute rows again: to replace them, or to compare.
 */
#include "postgres.h"

#include "funcapi.h"

#include "api/resolve.h"
#include "control/online.h"
#include "pass/user_code.h"
#include "recompute/findings.h"
#include "recompute/in_place.h"
#include "recompute/verify.h"

PG_FUNCTION_INFO_V1(pd_rebuild);
PG_FUNCTION_INFO_V1(pd_wait_for_rebuild);
PG_FUNCTION_INFO_V1(pd_cancel_rebuild);
PG_FUNCTION_INFO_V1(pd_verify);

/*
 * Reads the argument "stream".  A NULL of type uuid is refused: it comes from a look-up that
 * has found nothing, and would otherwise mean all streams.
 */
static char *
read_stream(const Args *args)
{
	if (args_value(args, "stream").type == UUIDOID)
		(void) args_required(args, "stream");
	return args_text(args, "stream");
}

/* rebuild().  The history is checked before the shards are locked, since that can take long. */
Datum
pd_rebuild(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	char *stream = read_stream(&args);
	char *rows = args_text(&args, "rows");
	bool online = args_flag(&args, "online");
	bool force = args_flag(&args, "force");
	Choice choice;

	args_require_read_committed(&args);
	if (online && stream != NULL)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("cannot rebuild one stream online"),
				errdetail("Its row is replaced at once, in this transaction."),
				errhint("Leave out online."));
	if (rows != NULL && (online || stream != NULL))
		ereport(
			ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("rows cannot be combined with %s", online ? "online" : "stream"),
			online
				? errdetail(
					  "The rows are replaced at once, in this transaction, so readers never see them half built.")
				: 0,
			errhint("Leave out %s.", online ? "online" : "stream"));

	choice = resolve_shards(&args, RESOLVE_ANY_TENANT);
	if (rows != NULL)
		in_place_check_rows(&choice, rows, force);
	else
		in_place_check_history(&choice, stream, force);

	choice = resolve_shards(&args, RESOLVE_ANY_TENANT | RESOLVE_LOCK);
	if (online)
		online_start(&choice, force);
	else if (rows != NULL)
		in_place_rebuild_rows(&choice, rows, force);
	else
		in_place_start(&choice, stream, force);
	PG_RETURN_VOID();
}

Datum
pd_wait_for_rebuild(PG_FUNCTION_ARGS)
{
	Args args = args_of(fcinfo);
	int64 timeout = args_value(&args, "timeout").isnull ? -1 : args_duration(&args, "timeout");
	Choice choice;

	user_code_check_inactive();
	args_require_read_committed(&args);
	choice = resolve_shards(&args, RESOLVE_ANY_TENANT | RESOLVE_TO_READ);
	PG_RETURN_BOOL(online_wait(&choice, timeout));
}

Datum
pd_cancel_rebuild(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	Choice choice = resolve_shards(&args, RESOLVE_ANY_TENANT | RESOLVE_LOCK);

	PG_RETURN_BOOL(online_cancel(&choice));
}

Datum
pd_verify(PG_FUNCTION_ARGS)
{
	Args args = args_of(fcinfo);
	char *stream = read_stream(&args);
	int64 max_rows = args_number(&args, "max_rows", 0, PG_INT32_MAX, PG_INT32_MAX);
	Choice choice = resolve_shards(&args, RESOLVE_ANY_TENANT | RESOLVE_MEMBER);

	if (args_value(&args, "rules").type == JSONBOID)
		(void) args_required(&args, "rules");
	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr(
		Difference, row,
		verify_rows(&choice, stream, args_text(&args, "rules"), args_text(&args, "rows"), max_rows))
		args_return_row(fcinfo,
						VALUES(value_text(row->tenant), value_text(row->key), value_text(row->kind),
							   value_text_list(row->members),
							   value_if(row->stored != 0, value_of(JSONBOID, row->stored)),
							   value_if(row->computed != 0, value_of(JSONBOID, row->computed))));
	return (Datum) 0;
}
