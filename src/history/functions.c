/*
 * functions.c
 *		What a command that changes a function means to consumers and query projections.
 *
 * A partition's receipt is true only while its events keep their keys.  Nothing records what a
 * function calls in turn, and a new function can hide an old one.  So where a key may rest on a
 * user's function at all, a command on any function counts as a change of that key: it claims
 * the consumer until it commits, and merges the receipts while the old functions still hold.
 *
 * A query's rows rest on its functions too.  It is claimed only if the command has changed one.
 */
#include "postgres.h"

#include "access/xact.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "tcop/utility.h"

#include "agent/claim.h"
#include "agent/delivery.h"
#include "base/attempt.h"
#include "base/settings.h"
#include "catalog/cache.h"
#include "history/functions.h"
#include "consumer/partitions.h"
#include "daemon/wake.h"
#include "pass/collector.h"
#include "pass/user_code.h"
#include "query/callees.h"

typedef struct Concerned
{
	List *consumers;
	List *queries;
	uint64 *fingerprints; /* of each query's functions, before the command */
} Concerned;

static ProcessUtility_hook_type next_process_utility = NULL;

/* Do expressions reach functions through objects of this type? */
static bool
leads_to_functions(ObjectType type)
{
	return type == OBJECT_FUNCTION || type == OBJECT_ROUTINE || type == OBJECT_AGGREGATE ||
		   type == OBJECT_OPERATOR || type == OBJECT_CAST || type == OBJECT_SCHEMA;
}

/* Can the command change what a call in another session does? */
static bool
changes_functions(Node *command)
{
	switch (nodeTag(command))
	{
		case T_CreateFunctionStmt:
			return strcmp(strVal(linitial(((CreateFunctionStmt *) command)->funcname)),
						  "pg_temp") != 0;
		case T_AlterFunctionStmt:
		case T_CreateCastStmt:
			return true;
		case T_DefineStmt:
			return leads_to_functions(((DefineStmt *) command)->kind);
		case T_AlterObjectSchemaStmt:
			return leads_to_functions(((AlterObjectSchemaStmt *) command)->objectType);
		case T_DropStmt:
			return leads_to_functions(((DropStmt *) command)->removeType);
		case T_RenameStmt:
			return leads_to_functions(((RenameStmt *) command)->renameType);
		default:
			return false;
	}
}

static void
note_calls(const Applier *applier, void *may_call)
{
	*(bool *) may_call = collector_may_call_functions(applier);
}

/* May a user's function decide an event's partition?  A key that cannot be compiled counts. */
static bool
is_concerned(const Projection *projection)
{
	bool may_call = projection->key != NULL;

	if (projection->partitions <= 1 || projection->store->problem != NULL)
		return false;
	if (projection->store->map != NULL)
		return true;
	if (may_call)
		(void) user_code_inspect(projection, note_calls, &may_call);
	return may_call;
}

static void
list_concerned(void *arg)
{
	Concerned *concerned = arg;
	char *other_version;
	Catalog *catalog = cache_try_get(&other_version);

	if (catalog == NULL)
		return;
	foreach_ptr(Projection, projection, catalog->projections)
	{
		CHECK_FOR_INTERRUPTS();
		if (projection->kind == KIND_QUERY)
			concerned->queries = lappend(concerned->queries, projection);
		else if (is_concerned(projection))
			concerned->consumers = lappend(concerned->consumers, projection);
	}
}

/* A command that concerns no projection neither keeps our locks nor fails because our tables are damaged. */
static void
prepare(Concerned *concerned)
{
	Oid extension = get_extension_oid(EXTENSION_NAME, true);

	if (!OidIsValid(extension) || (creating_extension && CurrentExtensionObject == extension))
		return;
	(void) attempt_and_roll_back(list_concerned, concerned);
	foreach_ptr(Projection, listed, concerned->consumers)
	{
		Projection *projection;

		claim_for_control(listed->id, NULL);
		projection = cache_find_projection(cache_get(), listed->id);
		if (projection != NULL)
			delivery_prepare_for_change(projection);
		wake_database();
	}
	concerned->fingerprints = palloc(list_length(concerned->queries) * sizeof(uint64));
	foreach_ptr(Projection, query, concerned->queries)
		concerned->fingerprints[foreach_current_index(query)] = callees_fingerprint(query);
}

/* After the command.  The claim waits for a batch that still has the old functions. */
static void
conclude(const Concerned *concerned)
{
	CommandCounterIncrement();
	foreach_ptr(Projection, listed, concerned->consumers)
	{
		Projection *projection = cache_find_projection(cache_get(), listed->id);

		if (projection != NULL)
			partitions_check(projection);
	}
	foreach_ptr(Projection, listed, concerned->queries)
	{
		uint64 before = concerned->fingerprints[foreach_current_index(listed)];
		uint64 after = callees_fingerprint(listed);
		Projection *projection;

		if (after == before)
			continue;
		claim_for_control(listed->id, NULL);
		projection = cache_find_projection(cache_get(), listed->id);
		if (projection != NULL && projection->store->problem == NULL)
			callees_note_change(projection, before, after);
		wake_database();
	}
}

/* The ProcessUtility hook.  A handler cannot control projections, so its commands are left alone. */
static void
process_utility(PlannedStmt *statement, const char *text, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
				DestReceiver *dest, QueryCompletion *completion)
{
	Concerned concerned = {0};

	if (changes_functions(statement->utilityStmt) && !XactReadOnly && user_code_active() == NULL)
		prepare(&concerned);
	(next_process_utility != NULL ? next_process_utility : standard_ProcessUtility)(
		statement, text, read_only_tree, context, params, environment, dest, completion);

	/* Dropping a schema can take the extension with it. */
	if ((concerned.consumers != NIL || concerned.queries != NIL) &&
		OidIsValid(get_extension_oid(EXTENSION_NAME, true)))
		conclude(&concerned);
}

void
functions_install_hook(void)
{
	next_process_utility = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
}
