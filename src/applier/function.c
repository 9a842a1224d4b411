/*
 * function.c
 *		Finds the user's handler or evolve function.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"

#include "applier/function.h"
#include "base/compat.h"
#include "base/names.h"
#include "base/settings.h"
#include "store/event.h"

static const char *const expectations[] = {
	[FUNCTION_HANDLER] =
		"A handler is a function of (projection_daemon.event) or of (projection_daemon.event[]).",
	[FUNCTION_EVOLVE] = "An evolve function takes (jsonb, projection_daemon.event) or "
						"(jsonb, projection_daemon.event, text), and returns jsonb."};

static bool
has_signature(Oid function, FunctionUse use)
{
	Oid event = event_type_oid();
	Oid *args;
	int nargs;
	Oid result = get_func_signature(function, &args, &nargs);

	if (get_func_prokind(function) != PROKIND_FUNCTION || get_func_retset(function))
		return false;
	if (use == FUNCTION_EVOLVE)
		return result == JSONBOID && (nargs == 2 || (nargs == 3 && args[2] == TEXTOID)) &&
			   args[0] == JSONBOID && args[1] == event;
	return nargs == 1 && (args[0] == event || args[0] == get_array_type(event)) &&
		   (result == VOIDOID || result == RECORDOID || get_typtype(result) != TYPTYPE_PSEUDO);
}

/* Raises an error unless the current user may call it for this use. */
static void
check_function(Oid function, FunctionUse use)
{
	if (get_func_prokind(function) != PROKIND_FUNCTION)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("%s is not a plain function", format_procedure(function)),
				errhint("%s", expectations[use]));
	if (!has_signature(function, use))
		ereport(ERROR, errcode(ERRCODE_INVALID_FUNCTION_DEFINITION),
				errmsg("function %s has the wrong signature", format_procedure(function)),
				errhint("%s", expectations[use]));
	if (use == FUNCTION_EVOLVE && func_strict(function))
		ereport(ERROR, errcode(ERRCODE_INVALID_FUNCTION_DEFINITION),
				errmsg("function %s must not be STRICT", format_procedure(function)),
				errdetail("It is called with a NULL state for a new document."));

	/* Calling through the function manager skips this check. */
	if (compat_function_aclcheck(function, GetUserId()) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_FUNCTION, get_func_name(function));
}

/*
 * Looks a function up by its signature, and checks that the current user may call it for
 * this use.
 */
Oid
function_find(const char *signature, FunctionUse use)
{
	Oid function =
		DatumGetObjectId(DirectFunctionCall1(regprocedurein, CStringGetDatum(signature)));

	check_function(function, use);
	return function;
}

/*
 * Finds a function by a name without argument types.  Among overloads, it takes the one
 * that fits.
 */
static Oid
resolve_bare_name(const char *name, FunctionUse use)
{
	FuncCandidateList candidates =
		FuncnameGetCandidates(compat_parse_name(name), -1, NIL, false, false, false, false);
	Oid function = InvalidOid;

	if (candidates == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_FUNCTION),
				errmsg("function %s does not exist", name), errhint("%s", expectations[use]));

	for (FuncCandidateList candidate = candidates; candidate != NULL; candidate = candidate->next)
	{
		if (!has_signature(candidate->oid, use))
			continue;
		if (OidIsValid(function))
			ereport(ERROR, errcode(ERRCODE_AMBIGUOUS_FUNCTION),
					errmsg("function name %s is not unique", name),
					errhint("Add its argument types."));
		function = candidate->oid;
	}
	if (!OidIsValid(function))
		function = candidates->oid;
	check_function(function, use);
	return function;
}

/* An error callback that adds a hint when the text is no function name at all. */
static void
report_name(void *name)
{
	if (geterrcode() == ERRCODE_INVALID_NAME || geterrcode() == ERRCODE_SYNTAX_ERROR ||
		geterrcode() == ERRCODE_INVALID_TEXT_REPRESENTATION)
		errhint("Pass the name of a function; \"%s\" is none.", (char *) name);
}

/*
 * Finds and checks a function by a name as a user types it: qualified or not, with
 * argument types or without.
 */
Oid
function_resolve(const char *text, FunctionUse use)
{
	char *name = names_trim(text);
	ErrorContextCallback callback = {error_context_stack, report_name, name};
	Oid function;

	error_context_stack = &callback;
	if (name[0] != '\0' && name[strlen(name) - 1] == ')')
	{
		/* So that "event" needs no schema. */
		int level = NewGUCNestLevel();

		(void) set_config_option("search_path",
								 psprintf("%s%s" EXTENSION_NAME, namespace_search_path,
										  namespace_search_path[0] != '\0' ? ", " : ""),
								 PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
		function = function_find(name, use);
		AtEOXact_GUC(false, level);
	}
	else
		function = resolve_bare_name(name, use);
	error_context_stack = callback.previous;

	if (isAnyTempNamespace(get_func_namespace(function)))
		ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("function %s is temporary", name),
				errdetail("A worker cannot call a function of this session."));
	return function;
}
