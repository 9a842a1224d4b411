/*
 * replicated.c
 *		Guards the rows that logical replication deletes or updates on a subscriber.
 *
 * An apply worker bypasses the executor's hooks, and cannot be refused: it would try the same
 * transaction for ever.  So it waits for running shards as any statement does, and a shard that
 * loses an event all the same stops.
 */
#include "postgres.h"

#include "access/xact.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/resowner.h"
#include "utils/snapmgr.h"

#include "history/guarded.h"
#include "history/replicated.h"
#include "history/sightings.h"
#include "intake/kept.h"
#include "store/scan.h"

/* Of the current transaction, in TopTransactionContext. */
static List *touched = NIL;
static Snapshot before = InvalidSnapshot;

/* The transaction callback: judges the rows before the commit. */
static void
transaction_event(XactEvent event, void *arg)
{
	List *lanes = touched;
	Snapshot snapshot = before;

	touched = NIL;
	before = InvalidSnapshot;
	if (snapshot == InvalidSnapshot)
		return;
	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
	{
		PushActiveSnapshot(GetTransactionSnapshot());
		foreach_ptr(Touched, rows, lanes)
		{
			Verdict *verdict = sightings_compare(rows, snapshot, true);

			verdict_wait(verdict, false);
			verdict_enforce(verdict, VERDICT_CANNOT_REFUSE);
		}
		PopActiveSnapshot();
	}
	UnregisterSnapshotFromOwner(snapshot, TopTransactionResourceOwner);
}

/* Not for the statements of sessions, which the executor's hooks see. */
void
replicated_note_row(Relation leaf, TupleTableSlot *row)
{
	static bool registered = false;
	Store *store = guarded_find_store(RelationGetRelid(leaf), true);
	int64 seq_id;
	MemoryContext caller;

	if (store == NULL)
		return;
	if (!registered)
		RegisterXactCallback(transaction_event, NULL);
	registered = true;
	if (before == InvalidSnapshot)
		before = RegisterSnapshotOnOwner(GetLatestSnapshot(), TopTransactionResourceOwner);
	seq_id = scan_read_number(row, scan_find_numbers(leaf, store->columns.fields[EVENT_SEQ_ID]));
	caller = MemoryContextSwitchTo(TopTransactionContext);
	touched = sightings_add_row(touched, store, leaf, row, seq_id);
	MemoryContextSwitchTo(caller);
}

void
replicated_install_hook(void)
{
	kept_removal_hook = replicated_note_row;
}
