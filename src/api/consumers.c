/*
 * consumers.c
 *		SQL functions for a consumer's readers.
 */
#include "postgres.h"

#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"

#include "api/resolve.h"
#include "base/settings.h"
#include "consumer/acknowledge.h"
#include "consumer/limit.h"
#include "consumer/receive.h"

PG_FUNCTION_INFO_V1(pd_receive);
PG_FUNCTION_INFO_V1(pd_acknowledge);
PG_FUNCTION_INFO_V1(pd_reject);

#define MAX_RECEIVED_EVENTS 1000000

/* The consumer and the lanes that a call names, if the caller may read from it.  It takes a FunctionCallInfo. */
static Choice
choose_consumer(void *call)
{
	Args args = args_of_command(call);
	Choice choice = resolve_shards(&args, 0);
	const Projection *projection = choice.projection;

	args_require_read_committed(&args);
	if (projection->kind != KIND_CONSUMER)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" is not a consumer", projection->name),
				errhint("Call create_consumer(), with another name."));
	if (!has_privs_of_role(GetUserId(), projection->owner))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for consumer \"%s\"", projection->name),
				errdetail("Only a role with its owner's rights receives its events."));
	if (!settings_preloaded)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("a consumer needs projection_daemon in shared_preload_libraries"));
	if (projection->store->restored)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("store \"%s\" was restored, and does not run yet", projection->store->name),
				errhint("Call resume_after_restore() once the restore is complete."));
	if (choice.one_tenant)
		lane_check_usable(linitial(choice.lanes));
	return choice;
}

/* It leaves reading the definitions to each look, since the locks that this takes must not outlast one. */
Datum
pd_receive(PG_FUNCTION_ARGS)
{
	Args args = args_of(fcinfo);
	Request request = {.choose = choose_consumer, .arg = fcinfo};
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;

	(void) args_required(&args, "max_events");
	request.max_events = (int) args_number(&args, "max_events", 1, MAX_RECEIVED_EVENTS, 0);
	request.wait = args_duration(&args, "wait");
	InitMaterializedSRF(fcinfo, 0);
	request.caller = result->econtext->ecxt_estate;
	request.max_events =
		limit_max_events(result->econtext, result->setDesc->tdtypeid, request.max_events);
	foreach_ptr(HeapTupleData, row, receive_events(&request))
	{
		CHECK_FOR_INTERRUPTS();
		tuplestore_puttuple(result->setResult, row);
	}
	return (Datum) 0;
}

Datum
pd_acknowledge(PG_FUNCTION_ARGS)
{
	Args args = args_of(fcinfo);

	PG_RETURN_INT64(
		acknowledge_events(choose_consumer(fcinfo).projection,
						   args_number(&args, "through", 1, PG_INT64_MAX, ALL_RECEIVED)));
}

/* The letter gets the SQLSTATE of a handler's RAISE. */
Datum
pd_reject(PG_FUNCTION_ARGS)
{
	Args args = args_of(fcinfo);
	ErrorData error = {.sqlerrcode = ERRCODE_RAISE_EXCEPTION};

	(void) args_required(&args, "seq_id");
	(void) args_required(&args, "message");
	error.message = args_text(&args, "message");
	acknowledge_reject(choose_consumer(fcinfo).projection,
					   args_number(&args, "seq_id", 1, PG_INT64_MAX, 0), &error);
	PG_RETURN_VOID();
}
