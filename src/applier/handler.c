/*
 * handler.c
 *		Applies events by calling a function, for each event or for an array.
 */
#include "postgres.h"

#include "catalog/objectaccess.h"
#include "catalog/pg_type_d.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/typcache.h"

#include "applier/function.h"
#include "applier/handler.h"

#define FIRST_ARRAY_EVENTS 128

typedef struct Handler
{
	Applier base;
	Oid function;
	TupleDesc event_desc;
	FmgrInfo call;
	MemoryContext call_context;
} Handler;

static void
begin(Applier *applier)
{
	Handler *handler = (Handler *) applier;

	fmgr_info(handler->function, &handler->call);
	handler->call_context = AllocSetContextCreate(CurrentMemoryContext, "projection_daemon call",
												  ALLOCSET_DEFAULT_SIZES);
}

/* Calls the handler.  Its result is ignored, and stays in the current memory context. */
static void
call(Handler *handler, Datum argument)
{
	LOCAL_FCINFO(fcinfo, 1);
	PgStat_FunctionCallUsage usage;

	InitFunctionCallInfoData(*fcinfo, &handler->call, 1, InvalidOid, NULL, NULL);
	fcinfo->args[0] = (NullableDatum){argument, false};
	pgstat_init_function_usage(fcinfo, &usage);
	(void) FunctionCallInvoke(fcinfo);
	pgstat_end_function_usage(&usage, true);
}

static void
apply_each(Applier *applier, Event *events, int count)
{
	Handler *handler = (Handler *) applier;
	MemoryContext caller = MemoryContextSwitchTo(handler->call_context);

	for (int i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		applier_set_current(applier, &events[i], 1);
		call(handler, HeapTupleGetDatum(
						  heap_form_tuple(handler->event_desc, events[i].values, events[i].nulls)));
		MemoryContextReset(handler->call_context);
	}
	applier_set_current(applier, NULL, 0);
	MemoryContextSwitchTo(caller);
}

static void
call_with_array(Applier *applier, Event *events, int count)
{
	Handler *handler = (Handler *) applier;
	MemoryContext caller = MemoryContextSwitchTo(handler->call_context);
	HeapTuple *tuples = palloc(count * sizeof(HeapTuple));
	Datum *datums = palloc(count * sizeof(Datum));
	ArrayType *array;

	applier_set_current(applier, events, count);
	for (int i = 0; i < count; i++)
	{
		tuples[i] = heap_form_tuple(handler->event_desc, events[i].values, events[i].nulls);
		datums[i] = HeapTupleGetDatum(tuples[i]);
	}
	array =
		construct_array(datums, count, handler->event_desc->tdtypeid, -1, false, TYPALIGN_DOUBLE);

	/* Large payloads would otherwise be in memory once more. */
	for (int i = 0; i < count; i++)
		heap_freetuple(tuples[i]);
	call(handler, PointerGetDatum(array));
	applier_set_current(applier, NULL, 0);
	MemoryContextSwitchTo(caller);
	MemoryContextReset(handler->call_context);
}

/*
 * Calls an array handler, once for each run of replays or of new events, since is_replay()
 * has one answer for a whole array.
 */
static void
apply_array(Applier *applier, Event *events, int count)
{
	for (int first = 0, end = 1; first < count; first = end++)
	{
		bool is_replay = applier_is_replay(applier, event_seq_id(&events[first]));

		while (end < count && applier_is_replay(applier, event_seq_id(&events[end])) == is_replay)
			end++;
		call_with_array(applier, events + first, end - first);
	}
}

static void
finish(Applier *applier)
{
}

static const void *
classify(const Applier *applier, const char *type, size_t length, bool listed)
{
	return listed ? applier : NULL;
}

/* Opens the applier that calls a projection's handler.  The caller has become its owner. */
Applier *
handler_open(const Projection *projection)
{
	Handler *handler = palloc0(sizeof(Handler));
	Oid event = event_type_oid();
	Oid *args;
	int nargs;
	bool takes_array;

	handler->function = function_find(projection->handler, FUNCTION_HANDLER);
	InvokeFunctionExecuteHook(handler->function);
	(void) get_func_signature(handler->function, &args, &nargs);
	takes_array = args[0] != event;

	handler->event_desc = lookup_rowtype_tupdesc_copy(event, -1);
	if (handler->event_desc->natts != EVENT_NATTS)
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("type projection_daemon.event has been altered"));

	handler->base = (Applier){.begin = begin,
							  .apply = takes_array ? apply_array : apply_each,
							  .finish = finish,
							  .classify = classify,
							  .selection.fields = ALL_FIELDS,
							  .first_chunk = 1};
	if (takes_array)
		handler->base.first_chunk =
			projection->batch_size > 0 ? projection->batch_size : FIRST_ARRAY_EVENTS;
	return &handler->base;
}
