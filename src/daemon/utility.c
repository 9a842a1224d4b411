/*
 * utility.c
 *		Keeps the workers in step with utility commands.
 *
 * Some commands need a database free of sessions, and the server evicts only
 * its own workers for them.  Rights are checked first, or anyone could stop a
 * database's projections by trying to drop it.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "catalog/namespace.h"
#include "catalog/pg_authid.h"
#include "catalog/pg_class.h"
#include "commands/dbcommands.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "tcop/utility.h"
#include "utils/syscache.h"

#include "base/settings.h"
#include "daemon/utility.h"
#include "daemon/wake.h"
#include "replica/subscription.h"
#include "store/holders.h"
#include "store/watch.h"

/* What the workers must be told after a command. */
typedef enum Sequel
{
	SEQUEL_NONE,
	SEQUEL_COPY,
	SEQUEL_UPKEEP,
	SEQUEL_SUBSCRIPTION,
	SEQUEL_PREPARED
} Sequel;

static ProcessUtility_hook_type next_process_utility = NULL;

/* Is the current user a superuser, or has it the CREATEDB right? */
static bool
may_create_databases(void)
{
	HeapTuple role = SearchSysCache1(AUTHOID, ObjectIdGetDatum(GetUserId()));
	bool result = superuser();

	if (HeapTupleIsValid(role))
	{
		result |= ((Form_pg_authid) GETSTRUCT(role))->rolcreatedb;
		ReleaseSysCache(role);
	}
	return result;
}

/* Returns the option of that name in a command's list, or NULL. */
static DefElem *
find_option(List *options, const char *name)
{
	ListCell *cell;

	foreach(cell, options)
	{
		if (strcmp(lfirst_node(DefElem, cell)->defname, name) == 0)
			return lfirst(cell);
	}
	return NULL;
}

/* Sends the workers out of a database, if it exists and the current user owns it. */
static void
vacate_database(const char *name)
{
	Oid oid = get_database_oid(name, true);

	if (OidIsValid(oid) && compat_owns_database(oid, GetUserId()))
		wake_block_database(oid);
}

static void
vacate_extension(const char *name)
{
	Oid oid = strcmp(name, EXTENSION_NAME) == 0 ? get_extension_oid(name, true) : InvalidOid;

	if (OidIsValid(oid) && compat_owns_extension(oid, GetUserId()))
		wake_block_database(MyDatabaseId);
}

/* Sends the workers away from a database that the command needs for itself. */
static void
vacate_for(Node *command)
{
	DefElem *template;
	ListCell *cell;

	switch (nodeTag(command))
	{
		case T_DropdbStmt:
			vacate_database(((DropdbStmt *) command)->dbname);
			break;
		case T_RenameStmt:
			if (((RenameStmt *) command)->renameType == OBJECT_DATABASE && may_create_databases())
				vacate_database(((RenameStmt *) command)->subname);
			break;
		case T_AlterDatabaseStmt:
			if (find_option(((AlterDatabaseStmt *) command)->options, "tablespace") != NULL)
				vacate_database(((AlterDatabaseStmt *) command)->dbname);
			wake_launcher();
			break;
		case T_CreatedbStmt:
			template = find_option(((CreatedbStmt *) command)->options, "template");
			if (template != NULL && template->arg != NULL && may_create_databases())
				vacate_database(defGetString(template));
			wake_launcher();
			break;
		case T_AlterExtensionStmt:
			vacate_extension(((AlterExtensionStmt *) command)->extname);
			break;
		case T_DropStmt:
			if (((DropStmt *) command)->removeType != OBJECT_EXTENSION)
				break;
			foreach(cell, ((DropStmt *) command)->objects)
				vacate_extension(strVal(lfirst(cell)));
			break;
		default:
			break;
	}
}

/*
 * Decides what the workers must be told after a command.  That is done before the command
 * runs, since one that commits, as CALL may, can free its own statement.
 */
static Sequel
choose_sequel(Node *command)
{
	switch (nodeTag(command))
	{
		case T_CopyStmt:
			return ((CopyStmt *) command)->is_from ? SEQUEL_COPY : SEQUEL_NONE;
		case T_CreateStmt:
			return ((CreateStmt *) command)->relation->relpersistence != RELPERSISTENCE_TEMP
					   ? SEQUEL_UPKEEP
					   : SEQUEL_NONE;
		case T_AlterSeqStmt:
		case T_AlterTableStmt:
		case T_CreateSeqStmt:
		case T_DropStmt:
		case T_RenameStmt:
		case T_TruncateStmt:
			return SEQUEL_UPKEEP;
		case T_AlterSubscriptionStmt:
		case T_CreateSubscriptionStmt:
			return SEQUEL_SUBSCRIPTION;
		case T_TransactionStmt:
			/* The hooks ran in the session that prepared it, and too early. */
			return ((TransactionStmt *) command)->kind == TRANS_STMT_COMMIT_PREPARED ||
						   ((TransactionStmt *) command)->kind == TRANS_STMT_ROLLBACK_PREPARED
					   ? SEQUEL_PREPARED
					   : SEQUEL_NONE;
		default:
			return SEQUEL_NONE;
	}
}

/*
 * The ProcessUtility hook: makes room for the command, runs it, and notes whom to wake
 * afterwards.
 */
static void
process_utility(PlannedStmt *statement, const char *text, bool read_only_tree,
				ProcessUtilityContext context, ParamListInfo params, QueryEnvironment *environment,
				DestReceiver *dest, QueryCompletion *completion)
{
	bool active = IsUnderPostmaster && !RecoveryInProgress();
	Sequel sequel = active ? choose_sequel(statement->utilityStmt) : SEQUEL_NONE;
	RangeVar *copied =
		sequel == SEQUEL_COPY ? copyObject(((CopyStmt *) statement->utilityStmt)->relation) : NULL;
	const WatchedStore *stores;

	if (active && context == PROCESS_UTILITY_TOPLEVEL && IsA(statement->utilityStmt, LockStmt))
		holders_note_read_only();
	if (active)
		vacate_for(statement->utilityStmt);
	(next_process_utility != NULL ? next_process_utility : standard_ProcessUtility)(
		statement, text, read_only_tree, context, params, environment, dest, completion);
	if (sequel == SEQUEL_COPY && watch_list(&stores) > 0)
		wake_after_copy(RangeVarGetRelid(copied, NoLock, true));
	else if (sequel == SEQUEL_UPKEEP)
		wake_upkeep();
	else if (sequel == SEQUEL_SUBSCRIPTION)
	{
		subscription_after_command(statement->utilityStmt);
		wake_database();
	}
	else if (sequel == SEQUEL_PREPARED)
		wake_after_prepared();
}

void
utility_install_hook(void)
{
	next_process_utility = ProcessUtility_hook;
	ProcessUtility_hook = process_utility;
}
