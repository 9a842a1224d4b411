/*
 * statements.c
 *		Guards the events against INSERT, UPDATE, DELETE and MERGE.
 *
 * A trigger would be an addition to the user's table.  Instead we listen in on the plan node that
 * feeds the statement's ModifyTable, and note the numbers of the rows that it hands over.  They are
 * judged when the statement and its triggers have run.
 *
 * An UPDATE of columns that nobody reads is not listened to.  An append costs a comparison of each
 * number with the mark's copy in shared memory.
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "lib/ilist.h"
#include "parser/parse_relation.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#include "base/locks.h"
#include "catalog/cache.h"
#include "catalog/marks.h"
#include "history/guarded.h"
#include "history/sightings.h"
#include "history/statements.h"
#include "store/scan.h"
#include "store/watch.h"

/* One of the tables that a ModifyTable updates or deletes from. */
typedef struct Leaf
{
	Store *store; /* NULL if it holds no events */
	NumberColumn numbers;
	TupleTableSlot *slot; /* made on first use, with the numbers */
} Leaf;

/* A ModifyTable that is listened to.  It lives in the statement's memory, and leaves the list with that. */
typedef struct Listener
{
	dlist_node link;
	MemoryContextCallback callback;
	ModifyTableState *node;
	ExecProcNodeMtd feed; /* of the node below it */

	Leaf *leaves; /* for each of its result relations, or NULL */
	int last_leaf;
	bool updates;
	List *touched;
	bool removes_tenants; /* see is_tenant_removal() */
	List *tenants;		  /* those, by id */

	bool is_first_write; /* of its transaction */
	bool judged;

	/* Of ON CONFLICT DO UPDATE. */
	Store *upserted;

	/* Of an INSERT or a MERGE into a store that is no replica. */
	WatchedStore watched;
	NumberColumn inserted;
	AttrNumber tenant_column; /* if each tenant has a mark */
	List *arrived;
} Listener;

static dlist_head listeners = DLIST_STATIC_INIT(listeners);

static Removal removal = REMOVAL_BY_USER;
static Oid removal_table = InvalidOid;

static ExecutorStart_hook_type next_executor_start = NULL;
static ExecutorFinish_hook_type next_executor_finish = NULL;

/* The index of the result relation that a row of the feeding node is from, or -1. */
static int
find_leaf(Listener *listener, TupleTableSlot *slot)
{
	ModifyTableState *node = listener->node;
	bool isnull = false;
	Oid relid;

	if (!AttributeNumberIsValid(node->mt_resultOidAttno))
		return 0;
	relid =
		DatumGetObjectId(ExecGetJunkAttribute(slot, (AttrNumber) node->mt_resultOidAttno, &isnull));
	for (int i = 0; i < node->mt_nrels && !isnull; i++)
	{
		int index = (listener->last_leaf + i) % node->mt_nrels;

		if (RelationGetRelid(node->resultRelInfo[index].ri_RelationDesc) == relid)
			return listener->last_leaf = index;
	}
	return -1;
}

/* Notes the tenant of a row that goes with all of that tenant's. */
static void
note_tenant(Listener *listener, const Leaf *leaf, Relation table)
{
	bool isnull;
	Datum id = slot_getattr(
		leaf->slot,
		get_attnum(RelationGetRelid(table), leaf->store->columns.fields[EVENT_TENANT_ID]), &isnull);

	foreach_ptr(char, tenant, listener->tenants)
	{
		if (isnull || scan_text_equals(id, tenant))
			return;
	}
	if (!isnull)
		listener->tenants = lcons(TextDatumGetCString(id), listener->tenants);
}

/* Notes the stored row that is about to be updated or deleted.  A MERGE has none where nothing matched. */
static void
note_stored_row(Listener *listener, TupleTableSlot *slot)
{
	int index = find_leaf(listener, slot);
	ResultRelInfo *result;
	Relation table;
	Leaf *leaf;
	bool isnull;
	Datum place;

	if (index < 0 || listener->leaves[index].store == NULL)
		return;
	leaf = &listener->leaves[index];
	result = &listener->node->resultRelInfo[index];
	table = result->ri_RelationDesc;
	place = ExecGetJunkAttribute(slot, result->ri_RowIdAttNo, &isnull);
	if (isnull)
		return;
	if (leaf->slot == NULL)
	{
		leaf->numbers = scan_find_numbers(table, leaf->store->columns.fields[EVENT_SEQ_ID]);
		leaf->slot = table_slot_create(table, &listener->node->ps.state->es_tupleTable);
	}
	if (!table_tuple_fetch_row_version(table, (ItemPointer) DatumGetPointer(place), SnapshotAny,
									   leaf->slot))
		return;
	listener->touched = sightings_add_row(listener->touched, leaf->store, table, leaf->slot,
										  scan_read_number(leaf->slot, leaf->numbers));
	if (listener->removes_tenants)
		note_tenant(listener, leaf, table);
	ExecClearTuple(leaf->slot);
}

/* Reads a lane's stored mark without listing the store's tenants, and spares the next append that. */
static int64
fetch_mark(Store *store, const char *tenant)
{
	Lane lane = {.store = store, .tenant = tenant};
	int64 mark = marks_read(&lane).value;

	watch_offer_mark(&lane, mark);
	return mark;
}

/* Notes a row that is about to be inserted, if its lane's mark has passed its number. */
static void
note_new_row(Listener *listener, TupleTableSlot *slot)
{
	int64 seq_id = scan_read_number(slot, listener->inserted);
	bool lacks_tenant = true;
	Datum value = listener->tenant_column != InvalidAttrNumber
					  ? slot_getattr(slot, listener->tenant_column, &lacks_tenant)
					  : 0;
	const text *id = lacks_tenant ? NULL : DatumGetTextPP(value);
	int64 mark = watch_get_mark(&listener->watched, id != NULL ? VARDATA_ANY(id) : NULL,
								id != NULL ? VARSIZE_ANY_EXHDR(id) : 0);
	Store *store;
	char *tenant;
	Lane *lane;

	if (seq_id <= 0 || seq_id > mark ||
		(id == NULL && listener->watched.tenant_column != InvalidAttrNumber) ||
		(store = guarded_find_store(listener->watched.events, false)) == NULL)
		return;
	tenant = id != NULL ? text_to_cstring(id) : NULL;
	if (mark == MARK_UNKNOWN && seq_id > fetch_mark(store, tenant))
		return;
	lane = lane_find(store, tenant);
	if (lane != NULL && lane->problem == NULL)
		listener->arrived = sightings_add(listener->arrived, lane, seq_id);
	if (tenant != NULL)
		pfree(tenant);
}

/* Notes the row that ON CONFLICT DO UPDATE has just written into a table, which its slot still holds. */
static void
note_upserted_row(Listener *listener, ResultRelInfo *result)
{
	ResultRelInfo *root = listener->node->rootResultRelInfo;
	TupleTableSlot *slot =
		result->ri_onConflict != NULL ? result->ri_onConflict->oc_ProjSlot : NULL;
	Relation table = result->ri_RelationDesc;
	Store *store = listener->upserted;

	if (TupIsNull(slot) || (result != root && result->ri_RootResultRelInfo != root))
		return;
	listener->touched = sightings_add_row(
		listener->touched, store, table, slot,
		scan_read_number(slot, scan_find_numbers(table, store->columns.fields[EVENT_SEQ_ID])));
	ExecClearTuple(slot);
}

/* Takes the place of the feeding node's function. */
static TupleTableSlot *
listen_to_feed(PlanState *feeder)
{
	Listener *listener = NULL;
	TupleTableSlot *slot;
	MemoryContext caller;
	dlist_iter iter;

	dlist_foreach(iter, &listeners)
	{
		listener = dlist_container(Listener, link, iter.cur);
		if (outerPlanState(listener->node) == feeder)
			break;
	}
	if (listener == NULL || outerPlanState(listener->node) != feeder)
		elog(ERROR, "no listener for a guarded statement");

	if (listener->upserted != NULL)
	{
		caller = MemoryContextSwitchTo(feeder->state->es_query_cxt);
		note_upserted_row(listener, listener->node->rootResultRelInfo);
		foreach_ptr(ResultRelInfo, partition, feeder->state->es_tuple_routing_result_relations)
			note_upserted_row(listener, partition);
		MemoryContextSwitchTo(caller);
	}

	slot = listener->feed(feeder);
	if (TupIsNull(slot))
		return slot;
	caller = MemoryContextSwitchTo(feeder->state->es_query_cxt);
	if (listener->leaves != NULL)
		note_stored_row(listener, slot);
	if (listener->inserted.column != InvalidAttrNumber)
		note_new_row(listener, slot);
	MemoryContextSwitchTo(caller);
	return slot;
}

static void
stop_listening(void *arg)
{
	dlist_delete(&((Listener *) arg)->link);
}

/* Can the statement's updates change what a projection gets of a row?  A trigger may set any column. */
static bool
may_change_events(const Store *store, ResultRelInfo *result, EState *state)
{
	Relation table = result->ri_RelationDesc;
	Bitmapset *assigned = ExecGetUpdatedCols(result, state);

	/* A replica's numbers are the extension's own, which it sets only above the mark. */
	if (store->replica)
		assigned =
			bms_del_member(bms_copy(assigned), get_attnum(RelationGetRelid(table),
														  store->columns.fields[EVENT_SEQ_ID]) -
												   FirstLowInvalidHeapAttributeNumber);
	if (bms_is_empty(assigned))
		return false;

	/* The replace of such a projection may be about to read further columns. */
	foreach_ptr(Projection, projection, cache_list_definitions(cache_get(), store))
	{
		if (projection->kind != KIND_COMPOSITE && terms_of(projection).takes_all_rows)
			locks_take(LOCK_HISTORY, projection->id, RowExclusiveLock);
	}
	if ((table->trigdesc != NULL && table->trigdesc->trig_update_before_row) ||
		(table->rd_att->constr != NULL && table->rd_att->constr->has_generated_stored))
		return true;
	foreach_ptr(char, name, sightings_list_columns(store, table))
	{
		if (bms_is_member(get_attnum(RelationGetRelid(table), name) -
							  FirstLowInvalidHeapAttributeNumber,
						  assigned))
			return true;
	}
	return false;
}

/* Does a DELETE choose its rows by tenant_id alone?  If they are of one tenant, that is Marten's way of removing it. */
static bool
is_tenant_removal(const ModifyTableState *node, const Store *store)
{
	ResultRelInfo *named = node->rootResultRelInfo;
	int column;

	return node->operation == CMD_DELETE && store->map == NULL &&
		   store->tenancy != TENANCY_SINGLE &&
		   RelationGetRelid(named->ri_RelationDesc) == store->events.relid &&
		   bms_get_singleton_member(compat_selected_columns(named, node->ps.state), &column) &&
		   column + FirstLowInvalidHeapAttributeNumber ==
			   get_attnum(RelationGetRelid(named->ri_RelationDesc),
						  store->columns.fields[EVENT_TENANT_ID]);
}

/* Finds the tables with events among those that an UPDATE, a DELETE or a MERGE writes. */
static void
prepare_for_stored_rows(Listener *listener)
{
	ModifyTableState *node = listener->node;
	Store *named =
		guarded_find_store(RelationGetRelid(node->rootResultRelInfo->ri_RelationDesc), true);

	listener->removes_tenants = named != NULL && is_tenant_removal(node, named);
	for (int i = 0; i < node->mt_nrels; i++)
	{
		ResultRelInfo *result = &node->resultRelInfo[i];
		Relation table = result->ri_RelationDesc;
		Store *store = named != NULL ? named : guarded_find_store(RelationGetRelid(table), false);

		if (store == NULL || table->rd_rel->relkind != RELKIND_RELATION ||
			(removal == REMOVAL_TO_ERASE && store->events.relid == removal_table))
			continue;
		listener->updates = listener->updates || (node->operation != CMD_DELETE &&
												  may_change_events(store, result, node->ps.state));
		if (node->operation == CMD_UPDATE && !listener->updates)
			continue;
		if (listener->leaves == NULL)
			listener->leaves = palloc0(node->mt_nrels * sizeof(Leaf));
		listener->leaves[i].store = store;
	}
}

/* The number in a table of a column of the events table, which it may be a partition of; or none. */
static AttrNumber
translate_column(Relation table, Oid events, AttrNumber column)
{
	if (column != InvalidAttrNumber && events != RelationGetRelid(table))
	{
		char *name = get_attname(events, column, true);

		column = name != NULL ? get_attnum(RelationGetRelid(table), name) : InvalidAttrNumber;
	}
	return column > 0 && column <= table->rd_att->natts ? column : InvalidAttrNumber;
}

/* Finds the columns that tell a new row's lane and number, if the table that gets it is a store's. */
static void
prepare_for_new_rows(Listener *listener)
{
	Relation table = listener->node->rootResultRelInfo->ri_RelationDesc;
	const WatchedStore *found = guarded_watch_stores() ? watch_find_numbered(table) : NULL;
	const WatchedStore *watched = &listener->watched;
	AttrNumber column;

	if (found == NULL)
		return;
	listener->watched = *found;

	/* A MERGE makes its new rows itself, so they are looked for afterwards. */
	if (listener->node->operation == CMD_MERGE)
		return;
	column = translate_column(table, watched->events, watched->tenant_column);
	if (column != InvalidAttrNumber && TupleDescAttr(table->rd_att, column - 1)->attlen == -1)
		listener->tenant_column = column;
	column = translate_column(table, watched->events, watched->number_column);
	if (column != InvalidAttrNumber)
	{
		Oid type = TupleDescAttr(table->rd_att, column - 1)->atttypid;

		type = scan_is_number_type(type) || !OidIsValid(type) ? type : getBaseType(type);
		if (scan_is_number_type(type))
			listener->inserted = (NumberColumn){column, type};
	}
}

/* Listens to a ModifyTable, if it can concern any events. */
static void
consider(ModifyTableState *node)
{
	Listener wanted = {.node = node, .feed = outerPlanState(node)->ExecProcNodeReal};
	bool upserts = ((ModifyTable *) node->ps.plan)->onConflictAction == ONCONFLICT_UPDATE;
	Listener *listener;

	if (node->operation == CMD_INSERT || node->operation == CMD_MERGE)
		prepare_for_new_rows(&wanted);
	if (node->operation != CMD_INSERT && guarded_list_tables() != NIL)
		prepare_for_stored_rows(&wanted);
	if (upserts)
	{
		Store *store =
			guarded_find_store(RelationGetRelid(node->rootResultRelInfo->ri_RelationDesc), true);

		wanted.updates =
			store != NULL && may_change_events(store, node->rootResultRelInfo, node->ps.state);
		wanted.upserted = wanted.updates ? store : NULL;
	}
	if (wanted.leaves == NULL && wanted.upserted == NULL && !OidIsValid(wanted.watched.events))
		return;

	wanted.is_first_write = !TransactionIdIsValid(GetTopTransactionIdIfAny());
	listener = memcpy(palloc(sizeof(Listener)), &wanted, sizeof(Listener));
	listener->callback = (MemoryContextCallback){.func = stop_listening, .arg = listener};
	MemoryContextRegisterResetCallback(CurrentMemoryContext, &listener->callback);
	dlist_push_head(&listeners, &listener->link);
	ExecSetExecProcNode(outerPlanState(node), listen_to_feed);
}

/* The ExecutorStart hook. */
static void
executor_start(QueryDesc *query, int flags)
{
	MemoryContext caller;

	(next_executor_start != NULL ? next_executor_start : standard_ExecutorStart)(query, flags);
	if (query->estate->es_opened_result_relations == NIL || (flags & EXEC_FLAG_EXPLAIN_ONLY))
		return;

	caller = MemoryContextSwitchTo(query->estate->es_query_cxt);
	if (IsA(query->planstate, ModifyTableState) &&
		!list_member_ptr(query->estate->es_auxmodifytables, query->planstate))
		consider((ModifyTableState *) query->planstate);
	foreach_ptr(ModifyTableState, node, query->estate->es_auxmodifytables)
		consider(node);
	MemoryContextSwitchTo(caller);
}

/* Refuses or records what a ModifyTable has done. */
static void
judge(Listener *listener)
{
	ModifyTableState *node = listener->node;
	EState *state = node->ps.state;
	bool only_deletes = listener->is_first_write && node->operation == CMD_DELETE &&
						list_length(state->es_auxmodifytables) == (node->canSetTag ? 0 : 1) &&
						state->es_plannedstmt->commandType != CMD_INSERT &&
						state->es_plannedstmt->commandType != CMD_MERGE;

	foreach_ptr(Touched, touched, listener->touched)
	{
		const Store *store = touched->lane->store;
		Verdict *verdict = sightings_compare(touched, state->es_snapshot, listener->updates);
		int flags = list_length(listener->tenants) == 1 ? VERDICT_TENANT_GOES : 0;

		verdict->gone_tenants = listener->tenants;

		/* A row that an UPDATE has given another number is delivered twice, or stays behind the mark. */
		foreach_ptr(Stake, stake, verdict->stakes)
		{
			if (node->operation == CMD_UPDATE && stake->terms.keeps_state &&
				stake->removed.first > 0)
				incidents_widen(&stake->changed, &stake->removed);
		}
		if (flags == 0)
			verdict_wait(verdict, only_deletes);
		verdict_enforce(verdict,
						flags | (removal == REMOVAL_TO_TRIM && store->events.relid == removal_table
									 ? VERDICT_RETENTION
									 : 0));
	}
	foreach_ptr(Touched, arrived, listener->arrived)
		sightings_check_arrived(arrived, state->es_output_cid);
	if (node->operation == CMD_MERGE && OidIsValid(listener->watched.events))
		sightings_check_inserted(listener->watched.events, state->es_output_cid,
								 (int64) node->mt_merge_inserted);
}

/* The listener that a statement has yet to be judged by, or NULL. */
static Listener *
find_unjudged(const EState *state)
{
	dlist_iter iter;

	dlist_foreach(iter, &listeners)
	{
		Listener *listener = dlist_container(Listener, link, iter.cur);

		if (listener->node->ps.state == state && !listener->judged)
			return listener;
	}
	return NULL;
}

/* The ExecutorFinish hook. */
static void
executor_finish(QueryDesc *query)
{
	Listener *listener;
	dlist_iter iter;

	(next_executor_finish != NULL ? next_executor_finish : standard_ExecutorFinish)(query);

	/* First, since one part of a statement may insert again what another has deleted. */
	dlist_foreach(iter, &listeners)
	{
		listener = dlist_container(Listener, link, iter.cur);
		if (listener->node->ps.state == query->estate && listener->node->operation == CMD_DELETE)
			sightings_remember_deleted(listener->touched);
	}
	while ((listener = find_unjudged(query->estate)) != NULL)
	{
		MemoryContext caller = MemoryContextSwitchTo(query->estate->es_query_cxt);

		listener->judged = true;
		judge(listener);
		MemoryContextSwitchTo(caller);
	}
}

void
statements_install_hooks(void)
{
	next_executor_start = ExecutorStart_hook;
	ExecutorStart_hook = executor_start;
	next_executor_finish = ExecutorFinish_hook;
	ExecutorFinish_hook = executor_finish;
}

/* Calls a function whose statements remove rows of this events table for the extension's own reason. */
void
statements_remove(Removal why, Oid events, AttemptFunction function, void *arg)
{
	Removal outer = removal;
	Oid outer_table = removal_table;

	removal = why;
	removal_table = events;
	PG_TRY();
	{
		function(arg);
	}
	PG_FINALLY();
	{
		removal = outer;
		removal_table = outer_table;
	}
	PG_END_TRY();
}
