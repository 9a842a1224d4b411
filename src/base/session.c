/*
 * session.c
 *		Keeps the state that one role's code leaves in a process from other roles' code.
 *
 * Session state is whatever outlasts a transaction in a process: a dblink
 * connection, say, or a global variable of PL/Python.  No privilege guards it.
 *
 * The server's own state is known, so a worker resets it between two roles.  SQL
 * and PL/pgSQL add none.  The state of other libraries can be neither listed nor
 * reset, but the only way to it is through a function in C or in another language,
 * or through a foreign table.  Hooks show us each of those before it is used,
 * whether by a handler, a rule, a map, a default or a trigger.  The first role whose
 * code uses one claims the process, and no other role's code may use one there
 * afterwards.  Code that uses none runs anywhere.
 *
 * A worker leaves a refused task to another worker.  In any other session we can
 * only raise an error.  There the caller's rights count too, since the caller may
 * have state of its own, and gets whatever the code leaves.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xact.h"
#include "catalog/pg_class.h"
#include "catalog/pg_language.h"
#include "catalog/pg_type_d.h"
#include "commands/proclang.h"
#include "commands/sequence.h"
#include "common/pg_prng.h"
#include "libpq/be-fsstubs.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/plancache.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/session.h"
#include "base/settings.h"

/* Stands for the code that a session runs by itself, outside any of our role switches. */
#define CALLER InvalidOid

typedef enum FunctionClass
{
	FUNCTION_STATELESS,
	FUNCTION_PLPGSQL, /* stateless too, but see forget_prepared_calls() */
	FUNCTION_STATEFUL
} FunctionClass;

typedef enum Conflict
{
	CONFLICT_NONE,
	CONFLICT_CLAIMED,	   /* another role has claimed the process */
	CONFLICT_CALLER_STATE, /* the code would get the state of a caller whose rights it lacks */
	CONFLICT_CALLER_RIGHTS /* the caller would get the state of a role whose rights it lacks */
} Conflict;

/* A use of session state.  The object is a function or a foreign table. */
typedef struct Use
{
	Oid role;
	Oid object;
	bool is_table;
	Conflict conflict;
} Use;

/* One role switch that has not been left yet. */
typedef struct Frame
{
	Oid role;  /* whose code runs in it */
	int level; /* of the subtransaction whose abort ends it */
} Frame;

static Frame *frames = NULL;
static int depth = 0;
static int capacity = 0;

static SessionClaimHook worker_hook = NULL; /* set in workers only */
static Oid claimant = InvalidOid;
static bool caller_has_state = false;

/* The use that was last refused.  It is kept until all frames have been aborted. */
static Use refused;

/* Plans may hold a stateful call that was allowed for this role, or for CALLER. */
static bool has_prepared_calls = false;
static Oid prepared_for = CALLER;
static List *plpgsql_roles = NIL; /* those whose code has used PL/pgSQL here */

static needs_fmgr_hook_type next_needs_fmgr = NULL;
static fmgr_hook_type next_fmgr = NULL;
static ExecutorStart_hook_type next_executor_start = NULL;

/* A SECURITY DEFINER function counts as the code of the role that chose to call it. */
static Oid
running_role(void)
{
	return depth > 0 ? frames[depth - 1].role : CALLER;
}

/* Is this function in C one of the extension's own? */
static bool
is_own_function(HeapTuple tuple)
{
	bool isnull;
	Datum value = SysCacheGetAttr(PROCOID, tuple, Anum_pg_proc_probin, &isnull);
	char *library;
	bool result;

	if (isnull)
		return false;
	library = TextDatumGetCString(value);
	result = strcmp(library, "$libdir/" EXTENSION_NAME) == 0;
	pfree(library);
	return result;
}

/*
 * Tells whether a function can itself leave or reach session state, apart from
 * the functions that it calls.  Only a superuser declares a function in C, so we
 * believe it if it is immutable or parallel safe, either of which rules that out.
 */
static FunctionClass
classify_function(Oid function)
{
	FunctionClass result = FUNCTION_STATEFUL;
	HeapTuple tuple;
	Form_pg_proc proc;

	if (function < FirstNormalObjectId)
		return FUNCTION_STATELESS;
	tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(function));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", function);
	proc = (Form_pg_proc) GETSTRUCT(tuple);

	if (proc->prolang == SQLlanguageId || proc->prolang == INTERNALlanguageId)
		result = FUNCTION_STATELESS;
	else if (proc->prolang == ClanguageId)
	{
		if (proc->provolatile == PROVOLATILE_IMMUTABLE || proc->proparallel == PROPARALLEL_SAFE ||
			proc->prorettype == INDEX_AM_HANDLEROID || proc->prorettype == TABLE_AM_HANDLEROID ||
			is_own_function(tuple))
			result = FUNCTION_STATELESS;
	}
	else if (proc->prolang == get_language_oid("plpgsql", true))
		result = FUNCTION_PLPGSQL;
	ReleaseSysCache(tuple);
	return result;
}

/* Raises the error for the use that was last refused. */
COMPAT_NORETURN static void
report_refusal(void)
{
	const char *role = GetUserNameFromId(refused.role, false);
	const char *other =
		GetUserNameFromId(refused.conflict == CONFLICT_CLAIMED ? claimant : GetOuterUserId(), true);
	const char *object = refused.is_table
							 ? psprintf("foreign table \"%s\"", get_rel_name(refused.object))
							 : psprintf("function %s", format_procedure(refused.object));
	const char *detail;
	const char *hint = "Run the command in a new session, or leave the work to the workers.";

	if (other == NULL)
		other = "(dropped)";
	if (refused.conflict == CONFLICT_CALLER_RIGHTS)
	{
		detail = psprintf("It could leave session state to role \"%s\", which lacks the rights of "
						  "\"%s\".",
						  other, role);
		hint = psprintf("Run the command as \"%s\" or as a superuser.", role);
	}
	else
		detail = psprintf("It could reach the session state that role \"%s\" has left.", other);
	if (worker_hook != NULL)
		hint = "Code that shares a batch, such as a composite's members or a handler and an "
			   "upcaster, needs one owner if both parts keep session state.";

	ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("code of role \"%s\" cannot use %s in this session", role, object),
			errdetail("%s", detail), errhint("%s", hint));
}

/* Says what, if anything, keeps a role's code from using session state in this process. */
static Conflict
find_conflict(Oid role)
{
	/* Even a superuser is kept out, or the claimant's code could go on to use what that left. */
	if (OidIsValid(claimant) && claimant != role)
		return CONFLICT_CLAIMED;
	if (worker_hook != NULL)
		return CONFLICT_NONE;
	if (!has_privs_of_role(GetOuterUserId(), role))
		return CONFLICT_CALLER_RIGHTS;
	if (caller_has_state && !has_privs_of_role(role, GetOuterUserId()))
		return CONFLICT_CALLER_STATE;
	return CONFLICT_NONE;
}

/* Claims the process for the running code, which is about to use session state, or refuses. */
static void
claim(Oid object, bool is_table)
{
	Use use = {.role = running_role(), .object = object, .is_table = is_table};

	if (use.role == CALLER)
		caller_has_state = true;
	else
	{
		use.conflict = find_conflict(use.role);
		if (worker_hook != NULL)
			worker_hook(use.role, use.conflict == CONFLICT_NONE);
		if (use.conflict != CONFLICT_NONE)
		{
			refused = use;
			report_refusal();
		}
		claimant = use.role;
	}
	has_prepared_calls = true;
	prepared_for = use.role;
}

/*
 * Makes PL/pgSQL look its functions up again, if the running code could otherwise
 * use a call that was allowed for another role.  PL/pgSQL keeps the calls in its
 * expressions until the transaction ends, whichever role runs them next.
 */
static void
forget_prepared_calls(void)
{
	Oid role = running_role();

	if (has_prepared_calls && role != CALLER && role != prepared_for &&
		list_member_oid(plpgsql_roles, role))
	{
		ResetPlanCache();
		has_prepared_calls = false;
	}
}

/* Checks a function that is about to be called. */
static void
inspect_function(Oid function)
{
	Oid role = running_role();
	FunctionClass class;

	/* An ordinary session is of interest only until we know that it has state. */
	if (role == CALLER &&
		(worker_hook != NULL || (caller_has_state && has_prepared_calls && prepared_for == CALLER)))
		return;

	class = classify_function(function);
	if (class == FUNCTION_STATEFUL)
		claim(function, false);
	else if (class == FUNCTION_PLPGSQL && role != CALLER)
	{
		MemoryContext caller = MemoryContextSwitchTo(TopMemoryContext);

		plpgsql_roles = list_append_unique_oid(plpgsql_roles, role);
		MemoryContextSwitchTo(caller);
		forget_prepared_calls();
	}
}

/* The server asks this whenever it looks up a function that is not built in.  We only watch. */
static bool
function_looked_up(Oid function)
{
	inspect_function(function);
	return next_needs_fmgr != NULL && next_needs_fmgr(function);
}

/* For a function with SECURITY DEFINER or SET, it does not ask, but tells us of each call. */
static void
function_called(FmgrHookEventType event, FmgrInfo *function, Datum *arg)
{
	if (event == FHET_START)
		inspect_function(function->fn_oid);
	if (next_fmgr != NULL)
		next_fmgr(event, function, arg);
}

/* A foreign table's handler is looked up only once in a process, so its queries are watched too. */
static void
executor_start(QueryDesc *query, int flags)
{
	if (running_role() != CALLER)
	{
		foreach_ptr(RangeTblEntry, entry, query->plannedstmt->rtable)
		{
			if (entry->rtekind == RTE_RELATION && entry->relkind == RELKIND_FOREIGN_TABLE)
				claim(entry->relid, true);
		}
	}
	(next_executor_start != NULL ? next_executor_start : standard_ExecutorStart)(query, flags);
}

/* Drops the frames that an abort ends.  The level is that of the aborted (sub)transaction. */
static void
abort_frames(int level)
{
	while (depth > 0 && frames[depth - 1].level >= level)
		depth--;
	if (depth == 0)
		refused.conflict = CONFLICT_NONE;
}

static void
transaction_ended(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_ABORT || event == XACT_EVENT_PARALLEL_ABORT)
		abort_frames(0);
}

static void
subtransaction_ended(SubXactEvent event, SubTransactionId id, SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		abort_frames(GetCurrentTransactionNestLevel());
}

/* Called when the library is loaded. */
void
session_install_hooks(void)
{
	/* Without the preload, we have not seen what the session has done so far. */
	caller_has_state = has_prepared_calls = !process_shared_preload_libraries_in_progress;

	next_needs_fmgr = needs_fmgr_hook;
	needs_fmgr_hook = function_looked_up;
	next_fmgr = fmgr_hook;
	fmgr_hook = function_called;
	next_executor_start = ExecutorStart_hook;
	ExecutorStart_hook = executor_start;
	RegisterXactCallback(transaction_ended, NULL);
	RegisterSubXactCallback(subtransaction_ended, NULL);
}

/* Declares this process one of our workers, which has no caller.  It must have run no code yet. */
void
session_become_worker(SessionClaimHook hook)
{
	Assert(!OidIsValid(claimant));
	worker_hook = hook;
}

/*
 * Notes that the code which runs from here to session_leave() is the role's.
 *
 * The extension's own SQL can fire the triggers of a table's owner.  In a worker
 * those are the owner's code.  Elsewhere they count as the code of whoever made the
 * call, like any trigger that it fires, so that an append is never refused.
 */
void
session_enter(Oid role, bool is_user_code)
{
	if (!is_user_code && worker_hook == NULL)
		role = running_role();
	if (depth == capacity)
	{
		Size size = (capacity + 8) * sizeof(Frame);

		frames =
			frames != NULL ? repalloc(frames, size) : MemoryContextAlloc(TopMemoryContext, size);
		capacity += 8;
	}
	frames[depth++] = (Frame){role, GetCurrentTransactionNestLevel()};
	forget_prepared_calls();
}

/*
 * Ends the innermost session_enter().  If the code has caught a refusal, this raises
 * it again: the event must not count as applied when part of its work was not done.
 */
void
session_leave(void)
{
	Assert(depth > 0);
	if (refused.conflict != CONFLICT_NONE)
		report_refusal();
	depth--;
	forget_prepared_calls();
}

/*
 * In a worker, resets the server's own session state if another role's projection
 * ran last.  No user function may be running.  What is not reset here is either
 * forbidden in a restricted operation, or undone when the role is left.
 */
void
session_reset_for(Oid role)
{
	static Oid last_role = InvalidOid;

	if (worker_hook != NULL && OidIsValid(last_role) && last_role != role)
	{
		ResetSequenceCaches();
		DirectFunctionCall1(setseed, Float8GetDatum(pg_prng_double(&pg_global_prng_state)));
		AtEOXact_LargeObject(true);
		LockReleaseSession(USER_LOCKMETHOD);
	}
	last_role = role;
}
