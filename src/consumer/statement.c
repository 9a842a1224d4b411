/*
 * statement.c
 *		The statements that call receive(), and their snapshots.
 *
 * A snapshot keeps old row versions from being removed, also those of the marks and receipts
 * that each event updates.  A reader would have one nearly all the time: while it sleeps in
 * its statement and, under the extended protocol, until the client sends the next one.
 *
 * Only the statement's own references are given up.  Whatever else has registered a snapshot,
 * such as a cursor or a calling function, keeps it, and the server keeps the rows for it.
 *
 * A statement that reads more than the events must get none that is newer than its snapshot.
 * It would miss the rows that committed with such an event, and a join would drop the event.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "executor/executor.h"
#include "tcop/pquery.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "consumer/statement.h"

/* A query that the executor is running, and the one that has called it through a function. */
typedef struct Running
{
	const QueryDesc *query;
	uint64 wanted; /* the rows after which it will be dropped, or 0 */
	const struct Running *outer;
} Running;

static ExecutorRun_hook_type next_executor_run = NULL;
static const Running *running = NULL;

/* The client's last query that has called receive().  It may be gone, so it is only compared. */
static const QueryDesc *receiving = NULL;

/* The active portal's query, if that is the caller and sends its rows straight to the client. */
static QueryDesc *
find_query(const EState *caller)
{
	QueryDesc *query = ActivePortal != NULL ? ActivePortal->queryDesc : NULL;

	if (query == NULL || query->estate != caller || ActivePortal->strategy != PORTAL_ONE_SELECT ||
		ActivePortal->cursorOptions != CURSOR_OPT_NO_SCROLL)
		return NULL;
	return query->dest->mydest == DestRemote || query->dest->mydest == DestRemoteExecute ? query
																						 : NULL;
}

static void
unregister_snapshot(QueryDesc *query)
{
	UnregisterSnapshotFromOwner(query->estate->es_snapshot, ActivePortal->resowner);
	UnregisterSnapshotFromOwner(query->snapshot, ActivePortal->resowner);
	query->estate->es_snapshot = query->snapshot = InvalidSnapshot;
}

/* Can the caller go on under another snapshot? */
static bool
is_renewable(const EState *caller)
{
	const QueryDesc *query = find_query(caller);
	List *sources = query != NULL ? query->plannedstmt->rtable : NIL;

	return list_length(sources) == 1 &&
		   linitial_node(RangeTblEntry, sources)->rtekind == RTE_FUNCTION &&
		   GetActiveSnapshot() == query->snapshot;
}

/*
 * Gives up the statement's snapshot for a sleep, if it reads nothing but the function's result.
 * If that returns true, call statement_resume() afterwards, unless there has been an error.
 */
bool
statement_suspend(const EState *caller)
{
	if (!is_renewable(caller))
		return false;
	unregister_snapshot(ActivePortal->queryDesc);
	PopActiveSnapshot();
	InvalidateCatalogSnapshot();
	return true;
}

/* Gives the statement a new snapshot, as if it had begun now.  It has not returned a row yet. */
void
statement_resume(void)
{
	QueryDesc *query = ActivePortal->queryDesc;

	PushActiveSnapshot(GetTransactionSnapshot());
	query->snapshot = RegisterSnapshotOnOwner(GetActiveSnapshot(), ActivePortal->resowner);
	query->estate->es_snapshot = RegisterSnapshotOnOwner(query->snapshot, ActivePortal->resowner);
}

/* Does it name a table, other than to insert into it? */
static bool
reads_table(const PlannedStmt *statement)
{
	int tables = 0;

	foreach_ptr(RangeTblEntry, source, statement->rtable)
		tables += source->rtekind == RTE_RELATION && source->relkind != RELKIND_VIEW &&
				  source->relkind != RELKIND_COMPOSITE_TYPE;
	foreach_ptr(Plan, plan, lcons(statement->planTree, list_copy(statement->subplans)))
		tables -= plan != NULL && IsA(plan, ModifyTable) &&
				  ((ModifyTable *) plan)->operation == CMD_INSERT;
	return tables > 0;
}

/* Does it call a function that is not built in, besides the one that has led to receive()? */
static bool
calls_other_function(const PlannedStmt *statement)
{
	const PlanInvalItem *first = NULL;

	foreach_ptr(PlanInvalItem, item, statement->invalItems)
	{
		if (item->cacheId != PROCOID)
			continue;
		if (first != NULL && item->hashValue != first->hashValue)
			return true;
		first = item;
	}
	return false;
}

static List *
add_snapshot(List *snapshots, const EState *state)
{
	return reads_table(state->es_plannedstmt) || calls_other_function(state->es_plannedstmt)
			   ? lappend(snapshots, state->es_snapshot)
			   : snapshots;
}

/*
 * The snapshots under which the caller, and the statements around it, may read tables.  One that
 * can be renewed is left out.  A WITH query that writes can be the caller without being "running".
 */
List *
statement_list_snapshots(const EState *caller)
{
	List *snapshots = caller != NULL && !is_renewable(caller) ? add_snapshot(NIL, caller) : NIL;

	for (const Running *entry = running; entry != NULL; entry = entry->outer)
	{
		if (entry->query->estate != caller)
			snapshots = add_snapshot(snapshots, entry->query->estate);
	}
	return snapshots;
}

/* Visits the plans of the caller and of the statements around it. */
void
statement_visit_plans(const EState *caller, PlanVisitor visit, void *arg)
{
	/* The WITH queries that write and that nothing has read run after the plan, and read others. */
	if (caller != NULL && (running == NULL || running->query->estate != caller))
	{
		foreach_ptr(PlanState, plan, caller->es_subplanstates)
			visit(plan, 0, arg);
	}
	for (const Running *entry = running; entry != NULL; entry = entry->outer)
		visit(entry->query->planstate, entry->wanted, arg);
}

/* Has the calling statement give up its snapshot once it has sent its last row. */
void
statement_note_receive(const EState *caller)
{
	const QueryDesc *query = find_query(caller);

	if (query != NULL && query->dest->mydest == DestRemoteExecute)
		receiving = query;
}

/*
 * Will more be fetched after this run?  A driver that wants only the first rows uses the portal
 * without a name, which the next statement drops.
 */
static bool
is_cursor(const QueryDesc *query)
{
	return ActivePortal != NULL && ActivePortal->queryDesc == query &&
		   ActivePortal->name[0] != '\0';
}

/*
 * The ExecutorRun hook.  The client may execute a portal again that has come to its end.  Like
 * a held cursor, it then answers from its store, which is empty, and needs no snapshot.
 */
static void
executor_run(COMPAT_EXECUTOR_RUN_PARAMETERS)
{
	Running entry = {query, is_cursor(query) ? 0 : count, running};

	running = &entry;
	PG_TRY();
	{
		(next_executor_run != NULL ? next_executor_run
								   : standard_ExecutorRun)(COMPAT_EXECUTOR_RUN_ARGUMENTS);
	}
	PG_FINALLY();
	{
		running = entry.outer;
	}
	PG_END_TRY();
	if (query != receiving || find_query(query->estate) != query ||
		!ScanDirectionIsForward(direction) || (count != 0 && query->estate->es_processed == count))
		return;
	receiving = NULL;
	PortalCreateHoldStore(ActivePortal);
	unregister_snapshot(query);
}

void
statement_install_hook(void)
{
	next_executor_run = ExecutorRun_hook;
	ExecutorRun_hook = executor_run;
}
