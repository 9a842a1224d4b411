/*
 * statement.c
 *		Letting go of the snapshot of the statement that calls receive().
 *
 * A snapshot keeps old row versions from being removed, also those of the marks and receipts
 * that each event updates.  A reader would have one nearly all the time: while it sleeps in
 * its statement and, under the extended protocol, until the client sends the next one.
 *
 * Only the statement's own references are given up.  Whatever else has registered a snapshot,
 * such as a cursor or a calling function, keeps it, and the server keeps the rows for it.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "tcop/pquery.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "consumer/statement.h"

static ExecutorRun_hook_type next_executor_run = NULL;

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

/*
 * Gives up the statement's snapshot for a sleep, if it reads nothing but the function's result.
 * If that returns true, call statement_resume() afterwards, unless there has been an error.
 */
bool
statement_suspend(const EState *caller)
{
	QueryDesc *query = find_query(caller);
	List *sources = query != NULL ? query->plannedstmt->rtable : NIL;

	if (list_length(sources) != 1 ||
		linitial_node(RangeTblEntry, sources)->rtekind != RTE_FUNCTION ||
		GetActiveSnapshot() != query->snapshot)
		return false;
	unregister_snapshot(query);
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

/* Has the calling statement give up its snapshot once it has sent its last row. */
void
statement_note_receive(const EState *caller)
{
	const QueryDesc *query = find_query(caller);

	if (query != NULL && query->dest->mydest == DestRemoteExecute)
		receiving = query;
}

/*
 * The ExecutorRun hook.  The client may execute a portal again that has come to its end.  Like
 * a held cursor, it then answers from its store, which is empty, and needs no snapshot.
 */
static void
executor_run(COMPAT_EXECUTOR_RUN_PARAMETERS)
{
	(next_executor_run != NULL ? next_executor_run
							   : standard_ExecutorRun)(COMPAT_EXECUTOR_RUN_ARGUMENTS);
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
