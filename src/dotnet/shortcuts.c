/*
 * shortcuts.c
 *		Quicker equals of the three jsonb functions that rules and maps spend their time in.
 *
 * They are ->, || and jsonb_build_object().  Each gives the same bytes as the
 * server's, but copies nested values whole and looks up no type.  They take the
 * server's place only in the evaluators of rules and maps, after the rights are checked.
 */
#include "postgres.h"

#include "catalog/pg_type_d.h"
#include "executor/execExpr.h"
#include "nodes/nodeFuncs.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"

#include "base/json_build.h"
#include "dotnet/dotnet.h"
#include "dotnet/shortcuts.h"

/* A member of a call of jsonb_build_object(). */
typedef struct Part
{
	JsonbValue key;
	int argument; /* of its value */
	Oid type;
} Part;

static Datum
get_field(PG_FUNCTION_ARGS)
{
	text *key = PG_GETARG_TEXT_PP(1);
	JsonbValue value;

	if (json_find(&PG_GETARG_JSONB_P(0)->root, VARDATA_ANY(key), (int) VARSIZE_ANY_EXHDR(key),
				  &value) == NULL)
		PG_RETURN_NULL();
	PG_RETURN_JSONB_P(json_make(&value));
}

/* Unless both are objects, whatever is no array counts as an array of one. */
static Datum
concatenate(PG_FUNCTION_ARGS)
{
	JsonbValue left = json_root(PG_GETARG_JSONB_P(0));
	JsonbValue right = json_root(PG_GETARG_JSONB_P(1));
	JsonbValue *added = &right;
	JsonbValue *items;
	int nadded = 1;
	int count;

	if (json_is_object(&left) && json_is_object(&right))
		PG_RETURN_JSONB_P(json_merge(left.val.binary.data, right.val.binary.data));
	if (!json_is_array(&left))
		return jsonb_concat(fcinfo);
	if (json_is_array(&right))
		nadded = json_items(right.val.binary.data, 0, &added);
	count = json_items(left.val.binary.data, nadded, &items);
	memcpy(items + count, added, nadded * sizeof(JsonbValue));
	PG_RETURN_JSONB_P(json_make_array(items, count + nadded));
}

static Datum
build_object(PG_FUNCTION_ARGS)
{
	const Part *parts = fcinfo->flinfo->fn_extra;
	int count = PG_NARGS() / 2;
	JsonbValue children[FUNC_MAX_ARGS];

	for (int i = 0; i < count; i++)
	{
		NullableDatum value = fcinfo->args[parts[i].argument];

		children[i] = parts[i].key;
		if (parts[i].type == NUMERICOID && !value.isnull)
		{
			Numeric number = DatumGetNumeric(value.value);

			if (numeric_is_nan(number) || numeric_is_inf(number))
				return jsonb_build_object(fcinfo);
			children[count + i] = (JsonbValue){jbvNumeric, .val.numeric = number};
		}
		else
			children[count + i] = dotnet_write(value, parts[i].type, -1, NO_ORIGIN);
	}
	PG_RETURN_JSONB_P(json_make_object(children, count));
}

/* The members in the order of their keys; NULL unless those are distinct constants, and the values plain. */
static Part *
plan_object(const FuncExpr *call)
{
	int count = list_length(call->args) / 2;
	Part *parts = palloc(count * sizeof(Part));

	if (call->funcvariadic || list_length(call->args) % 2 != 0)
		return NULL;
	for (int i = 0; i < count; i++)
	{
		const Const *key = list_nth(call->args, 2 * i);
		Oid type = exprType(list_nth(call->args, 2 * i + 1));

		/* For these types, .NET's JSON is the server's. */
		if (type != JSONBOID && type != TEXTOID && type != VARCHAROID && type != BOOLOID &&
			type != INT4OID && type != INT8OID && type != NUMERICOID)
			return NULL;
		if (!IsA(key, Const) || key->constisnull ||
			(key->consttype != UNKNOWNOID && key->consttype != TEXTOID))
			return NULL;
		parts[i] = (Part){json_text(key->consttype == TEXTOID ? TextDatumGetCString(key->constvalue)
															  : DatumGetCString(key->constvalue)),
						  2 * i + 1, type};
	}

	qsort(parts, count, sizeof(Part), json_compare_keys);
	for (int i = 1; i < count; i++)
	{
		if (json_compare_keys(&parts[i - 1], &parts[i]) == 0)
			return NULL;
	}
	return parts;
}

/* Call it in the state's memory context. */
void
shortcuts_install(ExprState *state)
{
	for (int i = 0; i < state->steps_len; i++)
	{
		ExprEvalStep *step = &state->steps[i];
		ExprEvalOp kind = ExecEvalStepOp(state, step);
		FmgrInfo *function;

		if (kind < EEOP_FUNCEXPR || kind >= EEOP_FUNCEXPR_FUSAGE)
			continue;
		function = step->d.func.finfo;
		if (function->fn_oid == F_JSONB_OBJECT_FIELD)
			step->d.func.fn_addr = get_field;
		else if (function->fn_oid == F_JSONB_CONCAT)
			step->d.func.fn_addr = concatenate;
		else if (function->fn_oid == F_JSONB_BUILD_OBJECT_ANY && IsA(function->fn_expr, FuncExpr) &&
				 (function->fn_extra = plan_object((FuncExpr *) function->fn_expr)) != NULL)
			step->d.func.fn_addr = build_object;
	}
}
