/*
 * arrival.c
 *		Numbers the events of a logical replica in the order in which they arrive.
 *
 * The publisher's locks cannot be seen from here, so a hole in its numbers can
 * never be passed.  But transactions arrive whole and in commit order.  A column
 * that only the subscriber has, which a trigger fills from a local sequence (see
 * intake/trigger.c), therefore keeps each stream's order, and the mark works on
 * it as on any other: whoever applies a transaction holds the sequence's lock.
 *
 * An initial copy comes in heap order, and each partition's at its own time.  Its
 * rows get no number, and the lane's mark stands still until all copies are
 * complete.  Then all that nobody can have read is numbered in the publisher's
 * order, which includes the rows that were streamed meanwhile.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_subscription.h"
#include "catalog/pg_subscription_rel.h"
#include "catalog/pg_trigger.h"
#include "commands/defrem.h"
#include "commands/extension.h"
#include "commands/trigger.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "utils/guc.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"

#include "base/ownership.h"
#include "base/relations.h"
#include "base/settings.h"
#include "replica/arrival.h"
#include "store/scan.h"

#define UPDATE_TRIGGER "projection_daemon_update"
#define BEFORE_TRUNCATE_TRIGGER "projection_daemon_before_truncate"
#define AFTER_TRUNCATE_TRIGGER "projection_daemon_after_truncate"

/* What pg_subscription_rel has. */
typedef struct Subscribed
{
	List *tables;
	List *subscriptions; /* of each table */
	List *unready;		 /* the tables whose initial copy is not complete */
} Subscribed;

static Subscribed
read_subscribed(void)
{
	Relation catalog = table_open(SubscriptionRelRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
	Subscribed all = {0};
	HeapTuple tuple;

	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_subscription_rel entry = (Form_pg_subscription_rel) GETSTRUCT(tuple);

		CHECK_FOR_INTERRUPTS();
		all.tables = lappend_oid(all.tables, entry->srrelid);
		all.subscriptions = lappend_oid(all.subscriptions, entry->srsubid);
		if (entry->srsubstate != SUBREL_STATE_READY)
			all.unready = lappend_oid(all.unready, entry->srrelid);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return all;
}

/* The table, and those that it is a partition of. */
static List *
with_ancestors(Oid relid)
{
	return lcons_oid(relid, get_rel_relispartition(relid) ? get_partition_ancestors(relid) : NIL);
}

/* Do the two tables have rows in common? */
static bool
overlap(Oid a, Oid b)
{
	return list_member_oid(with_ancestors(a), b) || list_member_oid(with_ancestors(b), a);
}

/* The OIDs of the subscriptions that write to the table, or to a part of it. */
List *
arrival_list_subscriptions(Oid relid)
{
	Subscribed all = read_subscribed();
	List *found = NIL;

	for (int i = 0; i < list_length(all.tables) && OidIsValid(relid); i++)
	{
		Oid subscription = list_nth_oid(all.subscriptions, i);

		CHECK_FOR_INTERRUPTS();
		if (!list_member_oid(found, subscription) && overlap(list_nth_oid(all.tables, i), relid))
			found = lappend_oid(found, subscription);
	}
	return found;
}

/* The store's table that this one is, or is a partition of: the nearest whose column owns a sequence. */
Oid
arrival_find_root(Oid relid)
{
	ListCell *cell;

	foreach(cell, with_ancestors(relid))
	{
		AttrNumber column = get_attnum(lfirst_oid(cell), ARRIVAL_COLUMN);

		if (column > 0 && OidIsValid(sequence_owned_by(lfirst_oid(cell), column)))
			return lfirst_oid(cell);
	}
	return InvalidOid;
}

static bool
may_prepare_transactions(Oid relid)
{
	ListCell *cell;

	foreach(cell, arrival_list_subscriptions(relid))
	{
		Subscription *subscription = GetSubscription(lfirst_oid(cell), true);

		if (subscription != NULL &&
			subscription->twophasestate != LOGICALREP_TWOPHASE_STATE_DISABLED)
			return true;
	}
	return false;
}

/*
 * A transaction that a subscription has prepared keeps its locks until that subscription
 * ends it.  If we queued behind it, the subscription's next write would queue behind us, and
 * the server would see no deadlock.  So there we wait for the holders outside the queue.
 */
static void
await_lock(Oid relid, LOCKMODE mode)
{
	LOCKTAG tag;

	if (!may_prepare_transactions(relid))
	{
		LockRelationOid(relid, mode);
		return;
	}
	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
	while (!ConditionalLockRelationOid(relid, mode))
	{
		CHECK_FOR_INTERRUPTS();
		WaitForLockers(tag, mode, false);
	}
}

/*
 * Replication locks a table and its partitions in any order.  So as not to
 * deadlock with it, this waits for one lock only while it holds no other.
 */
static void
lock_together(List *tables, LOCKMODE mode)
{
	int awaited = 0;

	while (tables != NIL)
	{
		int next = 0;

		CHECK_FOR_INTERRUPTS();
		await_lock(list_nth_oid(tables, awaited), mode);
		while (next < list_length(tables) &&
			   (next == awaited || ConditionalLockRelationOid(list_nth_oid(tables, next), mode)))
			next++;
		if (next == list_length(tables))
			return;
		for (int i = 0; i < list_length(tables); i++)
		{
			if (i < next || i == awaited)
				UnlockRelationOid(list_nth_oid(tables, i), mode);
		}
		awaited = next;
	}
}

static void
run_ddl(const Store *store, const char *sql)
{
	sql_run_once(store->events.owner, sql, NULL);
}

static bool
has_trigger(Oid relid, const char *name)
{
	return OidIsValid(get_trigger_oid(relid, name, true));
}

/* The trigger goes with the extension, even from a detached partition. */
static void
add_trigger(Oid relid, const char *name, const char *event, const char *level)
{
	StoreTable table = store_describe_table(relid);
	ObjectAddress trigger;
	ObjectAddress extension;

	if (!OidIsValid(table.relid) || has_trigger(relid, name))
		return;
	sql_run_once(table.owner,
				 psprintf("CREATE TRIGGER %s %s ON %s FOR EACH %s"
						  " EXECUTE FUNCTION projection_daemon.number_arrival()",
						  name, event, table.name, level),
				 NULL);
	sql_run_once(table.owner, psprintf("ALTER TABLE %s ENABLE ALWAYS TRIGGER %s", table.name, name),
				 NULL);
	ObjectAddressSet(trigger, TriggerRelationId, get_trigger_oid(relid, name, false));
	ObjectAddressSet(extension, ExtensionRelationId, get_extension_oid(EXTENSION_NAME, false));
	recordDependencyOn(&trigger, &extension, DEPENDENCY_AUTO_EXTENSION);
	CommandCounterIncrement();
}

static void
drop_trigger(Oid relid, const char *name)
{
	StoreTable table = store_describe_table(relid);

	if (has_trigger(relid, name))
		sql_run_once(table.owner, psprintf("DROP TRIGGER %s ON %s", name, table.name), NULL);
}

/* Those of a table and its partitions that are subscribed, and lack the triggers on TRUNCATE. */
static List *
list_unguarded(Oid relid, const Subscribed *all)
{
	List *tables = NIL;
	ListCell *cell;

	foreach(cell, find_all_inheritors(relid, NoLock, NULL))
	{
		CHECK_FOR_INTERRUPTS();
		if (list_member_oid(all->tables, lfirst_oid(cell)) &&
			!has_trigger(lfirst_oid(cell), AFTER_TRUNCATE_TRIGGER))
			tables = lappend_oid(tables, lfirst_oid(cell));
	}
	return tables;
}

/*
 * Adds the triggers that a replica's table lacks, because it is new, has a newly subscribed
 * partition or was attached by an earlier release.  Partitions do not inherit triggers on
 * TRUNCATE, so those also tell that a partition is or has been subscribed.  To begin with,
 * one that has rows counts as such.
 */
void
arrival_add_triggers(Oid root)
{
	Subscribed all = read_subscribed();
	List *tables = list_unguarded(root, &all);
	bool is_first = !has_trigger(root, UPDATE_TRIGGER);
	ListCell *cell;

	lock_together(is_first ? find_all_inheritors(root, NoLock, NULL) : tables,
				  ShareRowExclusiveLock);
	if (is_first)
	{
		add_trigger(root, UPDATE_TRIGGER, "BEFORE UPDATE", "ROW");
		tables = lappend_oid(tables, root);
		foreach(cell, relations_list_leaves(root))
		{
			if (relations_has_rows(lfirst_oid(cell), NULL, NULL))
				tables = lappend_oid(tables, lfirst_oid(cell));
		}
	}
	foreach(cell, tables)
	{
		add_trigger(lfirst_oid(cell), BEFORE_TRUNCATE_TRIGGER, "BEFORE TRUNCATE", "STATEMENT");
		add_trigger(lfirst_oid(cell), AFTER_TRUNCATE_TRIGGER, "AFTER TRUNCATE", "STATEMENT");
	}
}

/* Takes away whichever parts of the numbering the table has.  The column takes its own along. */
void
arrival_remove(const Store *store)
{
	const char *table = store->events.name;
	List *tables = find_all_inheritors(store->events.relid, NoLock, NULL);
	ListCell *cell;

	lock_together(tables, AccessExclusiveLock);
	drop_trigger(store->events.relid, ARRIVAL_TRIGGER);
	drop_trigger(store->events.relid, UPDATE_TRIGGER);
	foreach(cell, tables)
	{
		drop_trigger(lfirst_oid(cell), BEFORE_TRUNCATE_TRIGGER);
		drop_trigger(lfirst_oid(cell), AFTER_TRUNCATE_TRIGGER);
	}
	if (get_attnum(store->events.relid, ARRIVAL_COLUMN) != InvalidAttrNumber)
		run_ddl(store, psprintf("ALTER TABLE %s DROP " ARRIVAL_COLUMN, table));
}

static char *
trigger_argument(const char *column)
{
	return quote_literal_cstr(column != NULL ? column : "");
}

/* Adds the column, with its sequence, index and triggers.  The rows so far have no number. */
void
arrival_install(const Store *store)
{
	const char *table = store->events.name;
	char *sequence =
		quote_qualified_identifier(get_namespace_name(store->namespace),
								   ChooseRelationName(get_rel_name(store->events.relid), NULL,
													  ARRIVAL_TRIGGER, store->namespace, false));

	arrival_remove(store);
	run_ddl(store, psprintf("ALTER TABLE %s ADD " ARRIVAL_COLUMN " bigint", table));
	run_ddl(store, psprintf("CREATE SEQUENCE %s OWNED BY %s." ARRIVAL_COLUMN, sequence, table));
	run_ddl(store, psprintf("CREATE INDEX ON %s (" ARRIVAL_COLUMN ")", table));
	run_ddl(store,
			psprintf("CREATE TRIGGER " ARRIVAL_TRIGGER " BEFORE INSERT OR DELETE ON %s FOR EACH ROW"
					 " EXECUTE FUNCTION projection_daemon.number_arrival(%s, %s, %s)",
					 table, trigger_argument(store->published_number),
					 trigger_argument(store->published_tenant),
					 trigger_argument(store->columns.is_archived)));
	run_ddl(store, psprintf("ALTER TABLE %s ENABLE ALWAYS TRIGGER " ARRIVAL_TRIGGER, table));
	arrival_add_triggers(store->events.relid);
}

/* Puts the local numbers in place of the publisher's, in a store that its source has described. */
void
arrival_describe(Store *store)
{
	Oid relid = store->events.relid;

	store->published_number = store->columns.fields[EVENT_SEQ_ID];
	store->columns.fields[EVENT_SEQ_ID] = ARRIVAL_COLUMN;
	store->sequence = sequence_owned_by(relid, get_attnum(relid, ARRIVAL_COLUMN));
	store->relids = lappend_oid(store->relids, store->sequence);
	store->lacks_arrival =
		!OidIsValid(store->sequence) || !OidIsValid(get_trigger_oid(relid, ARRIVAL_TRIGGER, true));
	if (store->lacks_arrival)
		store->problem = psprintf("table %s has lost its column " ARRIVAL_COLUMN
								  " or its trigger " ARRIVAL_TRIGGER,
								  store->events.name);
}

/*
 * The changes to a new partition are dropped until a refresh of the subscription copies it.
 * A retired one has been subscribed, and is kept here although the publisher has let it go.
 */
static List *
list_unsubscribed(const Lane *lane, const Subscribed *all, bool retired)
{
	List *leaves = NIL;
	ListCell *leaf;

	foreach(leaf, relations_list_leaves(lane->relid))
	{
		bool found = list_member_oid(all->tables, lfirst_oid(leaf));
		List *ancestors = found ? NIL : with_ancestors(lfirst_oid(leaf));

		CHECK_FOR_INTERRUPTS();
		for (int i = 0; i < list_length(ancestors) && !found; i++)
			found = list_member_oid(all->tables, list_nth_oid(ancestors, i));
		if (!found && has_trigger(lfirst_oid(leaf), AFTER_TRUNCATE_TRIGGER) == retired)
			leaves = lappend_oid(leaves, lfirst_oid(leaf));
	}

	/* Without any subscription, the replica has become a store in its own right. */
	return leaves != NIL && arrival_list_subscriptions(lane->store->events.relid) != NIL ? leaves
																						 : NIL;
}

/* The catalog is read first: a copy commits its rows before its table counts as ready. */
ArrivalState
arrival_state(const Lane *lane)
{
	Subscribed all;
	ListCell *cell;

	if (!lane->store->replica)
		return ARRIVAL_ORDERED;
	InvalidateCatalogSnapshot();
	all = read_subscribed();
	foreach(cell, all.unready)
	{
		CHECK_FOR_INTERRUPTS();
		if (overlap(lfirst_oid(cell), lane->relid) ||
			overlap(lfirst_oid(cell), lane->store->streams.relid))
			return ARRIVAL_COPYING;
	}
	if (!has_trigger(lane->store->events.relid, UPDATE_TRIGGER) ||
		list_unguarded(lane->relid, &all) != NIL)
		return ARRIVAL_UNGUARDED;
	if (list_unsubscribed(lane, &all, false) != NIL)
		return ARRIVAL_UNSUBSCRIBED;
	return scan_has_unnumbered(lane) ? ARRIVAL_UNNUMBERED : ARRIVAL_ORDERED;
}

/* The lane's partitions that are not subscribed: those that have been, or the others. */
List *
arrival_list_unsubscribed(const Lane *lane, bool retired)
{
	Subscribed all = read_subscribed();

	return list_unsubscribed(lane, &all, retired);
}

/* Why the mark stands still, or NULL. */
const char *
arrival_explain(ArrivalState state)
{
	static const char *const reasons[] = {
		[ARRIVAL_UNNUMBERED] = "the rows of the initial copy are not in order yet",
		[ARRIVAL_UNGUARDED] = "the table does not have all of its triggers yet",
		[ARRIVAL_COPYING] = "the subscription's initial copy is not complete",
		[ARRIVAL_UNSUBSCRIBED] = "a partition is not in the subscription"};

	return reasons[state];
}

/* For whoever turns the present, or a time, into a position. */
void
arrival_check_ordered(const Lane *lane)
{
	const char *reason = arrival_explain(arrival_state(lane));

	if (reason != NULL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("the events of store \"%s\" have no positions yet", lane->store->name),
				errdetail("The reason is that %s.", reason),
				errhint("Try again once projection_daemon.health() no longer reports it."));
}

/*
 * Gives the lane's rows that have no number, or one above "after", new ones in
 * the publisher's order.  Nothing arrives until the transaction ends.  The
 * table's own triggers stay silent, as they do for replication.
 */
void
arrival_number(const Lane *lane, int64 after)
{
	const Store *store = lane->store;
	RoleScope scope;

	lock_together(relations_list_leaves(lane->relid), ShareRowExclusiveLock);
	role_enter(&scope, store->events.owner);
	(void) set_config_option("session_replication_role", "replica", PGC_SUSET, PGC_S_SESSION,
							 GUC_ACTION_SAVE, true, 0, false);
	(void) set_config_option("row_security", "off", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE,
							 true, 0, false);
	sql_run_once(SQL_AS_CALLER,
				 psprintf(OWNERSHIP_PREFIX
						  "WITH numbered AS MATERIALIZED (SELECT *, nextval($1) AS number FROM"
						  "  (SELECT tableoid AS leaf, ctid AS place FROM %1$s"
						  "   WHERE coalesce(" ARRIVAL_COLUMN " > $2, true) %3$s "
						  "   ORDER BY %2$s, " ARRIVAL_COLUMN ") s)"
						  " UPDATE %1$s e SET " ARRIVAL_COLUMN " = n.number FROM numbered n"
						  " WHERE e.tableoid = n.leaf AND e.ctid = n.place %3$s",
						  store->events.name, quote_identifier(store->published_number),
						  lane->tenant != NULL
							  ? psprintf("AND %s = $3", quote_identifier(store->published_tenant))
							  : ""),
				 VALUES(value_of(REGCLASSOID, store->sequence), value_int8(after),
						value_text(lane->tenant)));
	role_leave(&scope);
}

/* The local number of the event that has this one on the publisher; 0 if it has not arrived, or has none yet. */
int64
arrival_find_event(const Lane *lane, int64 number, const char *tenant)
{
	const Store *store = lane->store;
	const char *column = store->published_tenant;
	char *sql = psprintf("SELECT " ARRIVAL_COLUMN " FROM %s WHERE %s = $1 %s LIMIT 1",
						 store->events.name, quote_identifier(store->published_number),
						 column != NULL ? psprintf("AND %s = $2", quote_identifier(column)) : "");
	SqlResult row =
		sql_run_once(store->events.owner, sql, VALUES(value_int8(number), value_text(tenant)));

	return sql_next(&row) ? sql_int8(&row) : 0;
}
