/*
 * args.c
 *		An SQL function's arguments, by name, and its result rows.
 *
 * Going by name lets the create functions share their options, and lets a
 * later version add arguments.
 */
#include "postgres.h"

#include "access/xact.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/array.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/tuplestore.h"

#include "api/args.h"
#include "base/clock.h"
#include "base/names.h"
#include "catalog/cache.h"
#include "pass/user_code.h"

/* Gives access to a call's arguments by name.  The names and types come from pg_proc. */
Args
args_of(FunctionCallInfo call)
{
	HeapTuple tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(call->flinfo->fn_oid));
	Args args = {.call = call};
	char *modes;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", call->flinfo->fn_oid);
	(void) get_func_arg_info(tuple, &args.types, &args.names, &modes);
	ReleaseSysCache(tuple);
	return args;
}

static char *
function_name(FunctionCallInfo call)
{
	return psprintf("%s()", get_func_name(call->flinfo->fn_oid));
}

/*
 * Like args_of(), for a function that changes stores or projections.  Refuses a standby, a
 * read-only transaction and a call from a projection's own code.
 */
Args
args_of_command(FunctionCallInfo call)
{
	PreventCommandDuringRecovery(function_name(call));
	PreventCommandIfReadOnly(function_name(call));
	user_code_check_inactive();

	/* Check the version first: before ALTER EXTENSION UPDATE, the function may lack arguments. */
	(void) cache_get();
	return args_of(call);
}

Value
args_value(const Args *args, const char *name)
{
	for (int i = 0; i < args->call->nargs; i++)
	{
		if (strcmp(args->names[i], name) == 0)
			return (Value){args->types[i], args->call->args[i].value, args->call->args[i].isnull};
	}
	return value_null(InvalidOid);
}

/* An argument of any type, as text. */
char *
args_text(const Args *args, const char *name)
{
	Value value = args_value(args, name);
	Oid output;
	bool varlena;

	if (value.isnull)
		return NULL;
	getTypeOutputInfo(value.type, &output, &varlena);
	return OidOutputFunctionCall(output, value.datum);
}

List *
args_text_list(const Args *args, const char *name)
{
	Value value = args_value(args, name);

	if (value.isnull)
		return NIL;
	if (array_contains_nulls(DatumGetArrayTypeP(value.datum)))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("%s must not contain null", name));
	return value_to_text_list(value.datum);
}

/* An integer or bigint, which must lie within the bounds unless it is NULL. */
int64
args_number(const Args *args, const char *name, int64 min, int64 max, int64 if_null)
{
	Value value = args_value(args, name);
	int64 number;

	if (value.isnull)
		return if_null;
	number = value.type == INT8OID ? DatumGetInt64(value.datum) : DatumGetInt32(value.datum);
	if (number < min || number > max)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value for %s: " INT64_FORMAT, name, number),
				number < min ? errhint("It must be at least " INT64_FORMAT ".", min)
							 : errhint("It must be at most " INT64_FORMAT ".", max));
	return number;
}

Datum
args_required(const Args *args, const char *name)
{
	Value value = args_value(args, name);

	if (value.isnull)
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED), errmsg("%s must not be null", name),
				errhint("Pass a value, or leave out an argument that has a default."));
	return value.datum;
}

char *
args_required_text(const Args *args, const char *name)
{
	char *text;

	(void) args_required(args, name);
	text = args_text(args, name);
	if (text[0] == '\0')
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s must not be empty", name));
	return text;
}

bool
args_flag(const Args *args, const char *name)
{
	return DatumGetBool(args_required(args, name));
}

/* Returns the index of a text argument among the allowed words. */
int
args_word(const Args *args, const char *name, const char *const *words)
{
	return names_parse_word(name, TextDatumGetCString(args_required(args, name)), words);
}

/* Returns an interval argument in microseconds.  It must not be negative. */
int64
args_duration(const Args *args, const char *name)
{
	int64 usecs = clock_interval_usecs(DatumGetIntervalP(args_required(args, name)));

	if (usecs < 0)
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid value for %s: \"%s\"", name, args_text(args, name)),
				errhint("It must not be negative."));
	return usecs;
}

/*
 * Returns a regtype argument, or InvalidOid for NULL.  It checks that the type exists,
 * since regtype's input accepts any number.
 */
Oid
args_type(const Args *args, const char *name)
{
	Value value = args_value(args, name);

	if (!value.isnull && !SearchSysCacheExists1(TYPEOID, value.datum))
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
				errmsg("type with OID %u does not exist", DatumGetObjectId(value.datum)));
	return value.isnull ? InvalidOid : DatumGetObjectId(value.datum);
}

void
args_require_read_committed(const Args *args)
{
	if (IsolationUsesXactSnapshot())
		ereport(ERROR, errcode(ERRCODE_INVALID_TRANSACTION_STATE),
				errmsg("%s needs a READ COMMITTED transaction", function_name(args->call)),
				errdetail("This transaction's snapshot would not show what the workers commit."));
}

/* Adds a row to the result of a function that has called InitMaterializedSRF(). */
void
args_return_row(FunctionCallInfo call, const Value *values)
{
	ReturnSetInfo *result = (ReturnSetInfo *) call->resultinfo;
	Datum datums[SQL_MAX_ARGS];
	bool nulls[SQL_MAX_ARGS];

	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < result->setDesc->natts; i++)
	{
		if (values[i].type != TupleDescAttr(result->setDesc, i)->atttypid)
			ereport(
				ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("the result type of %s does not match the library", function_name(call)));
		datums[i] = values[i].datum;
		nulls[i] = values[i].isnull;
	}
	tuplestore_putvalues(result->setResult, result->setDesc, datums, nulls);
}
