/*
 * subscription.c
 *		Attaching a subscribed table, and following the commands on its subscription.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_subscription.h"
#include "catalog/pg_trigger.h"
#include "commands/extension.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "base/names.h"
#include "base/relations.h"
#include "base/settings.h"
#include "replica/arrival.h"
#include "replica/subscription.h"
#include "store/scan.h"

/* A wait, and a row that has moved, are looked up by the publisher's number. */
static void
check_index(const Store *store)
{
	ListCell *cell;

	foreach(cell, relations_list_leaves(store->events.relid))
	{
		Relation leaf = table_open(lfirst_oid(cell), AccessShareLock);

		CHECK_FOR_INTERRUPTS();
		index_close(scan_open_index(leaf, scan_find_numbers(leaf, store->published_number)),
					AccessShareLock);
		table_close(leaf, AccessShareLock);
	}
}

/* Without a key, replication finds a row by all of its columns, and ours would never match. */
static void
check_key(const Store *store)
{
	ListCell *cell;

	foreach(cell, relations_list_leaves(store->events.relid))
	{
		Relation leaf = table_open(lfirst_oid(cell), AccessShareLock);

		if (!OidIsValid(compat_primary_key_index(leaf)) &&
			!OidIsValid(RelationGetReplicaIndex(leaf)))
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("subscribed table %s has no primary key",
						   names_of_relation(lfirst_oid(cell))),
					errdetail("Once it is attached, replication would skip updates and deletes."),
					errhint("Add one on this server."));
		table_close(leaf, AccessShareLock);
	}
}

/*
 * Refuses a replica whose events can arrive before their streams.  Only within one
 * subscription do the publisher's transactions arrive whole.
 */
void
subscription_check_streams(const Store *store)
{
	if (store->replica && store->streams.relid != store->events.relid &&
		list_difference_oid(arrival_list_subscriptions(store->events.relid),
							arrival_list_subscriptions(store->streams.relid)) != NIL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table %s is subscribed, and %s is not in the same subscription",
					   store->events.name, store->streams.name),
				errdetail("An event could arrive without its stream, and so have no stream type."),
				errhint("Let one subscription have both tables."));
}

/* Gives a replica's table, which the caller owns, the column for its local numbers. */
void
subscription_prepare_table(const Store *store)
{
	subscription_check_streams(store);
	check_index(store);
	check_key(store);
	arrival_install(store);
	CommandCounterIncrement();
}

/* Numbers the rows that are there.  A worker would too, but then the caller could not start from the present. */
void
subscription_number_rows(Store *store)
{
	foreach_ptr(Lane, lane, lane_list(store))
		if (!IsolationUsesXactSnapshot() && lane->problem == NULL &&
			arrival_state(lane) == ARRIVAL_UNNUMBERED)
			arrival_number(lane, 0);
}

/*
 * The statements that replace a subscription which has no tables by one that has, and goes on
 * from the same slot.  NULL if there is none such.  "name" may be NULL, for any.
 */
const char *
subscription_remedy_for_empty(const char *name)
{
	SqlResult row = sql_run_once(
		GetUserId(),
		"SELECT format('ALTER SUBSCRIPTION %1$I DISABLE; ALTER SUBSCRIPTION %1$I SET (slot_name = NONE);"
		" DROP SUBSCRIPTION %1$I; CREATE SUBSCRIPTION %1$I CONNECTION ''...'' PUBLICATION %2$s"
		" WITH (slot_name = %3$L, create_slot = false, copy_data = false, streaming = off);', subname,"
		"  (SELECT string_agg(quote_ident(p), ', ') FROM unnest(subpublications) p),"
		"  coalesce(subslotname, subname))"
		" FROM pg_subscription s WHERE subdbid = $1 AND coalesce(subname = $2, true)"
		"  AND NOT EXISTS (SELECT FROM pg_subscription_rel r WHERE r.srsubid = s.oid) ORDER BY subname",
		VALUES(value_of(OIDOID, MyDatabaseId), value_text(name)));

	return sql_next(&row) ? sql_text(&row) : NULL;
}

/* The tables that are attached as replicas.  They are found by their trigger, which works before an update of the extension too. */
static List *
list_replicas(void)
{
	Relation catalog = table_open(TriggerRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
	List *tables = NIL;
	HeapTuple tuple;

	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_trigger trigger = (Form_pg_trigger) GETSTRUCT(tuple);

		CHECK_FOR_INTERRUPTS();
		if (strcmp(NameStr(trigger->tgname), ARRIVAL_TRIGGER) == 0 &&
			!OidIsValid(trigger->tgparentid) &&
			arrival_find_root(trigger->tgrelid) == trigger->tgrelid)
			tables = lappend_oid(tables, trigger->tgrelid);
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return tables;
}

/*
 * pg_upgrade from 15 or 16, and a restore, bring a subscription back without its tables.  A
 * refresh needs it enabled, and by then its worker has thrown away what the slot had kept.
 */
static void
check_not_empty(const char *name)
{
	Oid subscription = get_subscription_oid(name, true);
	const char *remedy = NULL;
	ListCell *cell;

	if (!OidIsValid(subscription) || !GetSubscription(subscription, false)->enabled)
		return;
	foreach(cell, list_replicas())
	{
		if (arrival_list_subscriptions(lfirst_oid(cell)) == NIL &&
			(remedy = subscription_remedy_for_empty(name)) != NULL)
			ereport(
				ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot enable subscription \"%s\", which has no tables", name),
				errdetail("It would discard the events that the publisher has kept for table %s.",
						  names_of_relation(lfirst_oid(cell))),
				errhint("Create it again on its slot: %s", remedy));
	}
}

/* Follows CREATE or ALTER SUBSCRIPTION, in its transaction and so before replication acts on it. */
void
subscription_after_command(const Node *command)
{
	const AlterSubscriptionStmt *alter =
		IsA(command, AlterSubscriptionStmt) ? (const AlterSubscriptionStmt *) command : NULL;
	ListCell *cell;

	if (IsBinaryUpgrade || !OidIsValid(get_extension_oid(EXTENSION_NAME, true)))
		return;
	CommandCounterIncrement();
	if (alter != NULL && alter->kind == ALTER_SUBSCRIPTION_ENABLED)
	{
		check_not_empty(alter->subname);
		return;
	}
	foreach(cell, list_replicas())
	{
		if (arrival_list_subscriptions(lfirst_oid(cell)) != NIL)
			arrival_add_triggers(lfirst_oid(cell));
	}
}
