/*
 * subscription.c
 *		Attaching a subscribed table, and what can be wrong with its subscription.
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "base/attempt.h"
#include "base/names.h"
#include "base/problem.h"
#include "base/relations.h"
#include "replica/arrival.h"
#include "replica/subscription.h"
#include "store/scan.h"

typedef struct Findings
{
	Store *store;
	List *problems;
} Findings;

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

/* Gives a replica's table, which the caller owns, the column for its local numbers. */
void
subscription_prepare_table(const Store *store)
{
	if (arrival_list_subscriptions(store->streams.relid) == NIL &&
		arrival_list_subscriptions(store->events.relid) != NIL)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table %s is subscribed, and %s is not", store->events.name,
					   store->streams.name),
				errdetail("Without it, the events would have no stream type."),
				errhint("Add it to the publication, and refresh the subscription."));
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

static void
report(Findings *findings, const char *tenant, const char *severity, const char *code,
	   const char *detail, const char *remedy)
{
	Problem *problem = palloc(sizeof(Problem));

	*problem = (Problem){severity, code, findings->store->name, NULL, tenant, detail, remedy};
	findings->problems = lappend(findings->problems, problem);
}

/* Returns its name, quoted.  A worker that fails is gone until it is started again. */
static const char *
check_subscription(Findings *findings, Oid subscription)
{
	SqlResult row = sql_run_once(
		GetUserId(),
		"SELECT quote_ident(s.subname), s.subenabled, EXISTS (SELECT FROM pg_stat_subscription w"
		"  WHERE w.subid = s.oid AND w.relid IS NULL AND w.received_lsn IS NOT NULL),"
		" e.apply_error_count, e.sync_error_count"
		" FROM pg_subscription s LEFT JOIN pg_stat_subscription_stats e ON e.subid = s.oid"
		" WHERE s.oid = $1",
		VALUES(value_of(OIDOID, subscription)));
	char *name;

	if (!sql_next(&row))
		return NULL;
	name = sql_text(&row);
	if (!sql_bool(&row))
		report(findings, NULL, "error", "subscription_disabled",
			   psprintf("subscription %s is disabled, so no event arrives", name),
			   psprintf("ALTER SUBSCRIPTION %s ENABLE;", name));
	else if (!sql_bool(&row) && !RecoveryInProgress())
	{
		int64 errors = sql_int8(&row);

		errors += sql_int8(&row);
		report(findings, NULL, "error", "subscription_failing",
			   psprintf("subscription %s is not receiving; errors so far: " INT64_FORMAT, name,
						errors),
			   psprintf("ALTER SUBSCRIPTION %s REFRESH PUBLICATION; -- once you have created any "
						"table, partition or column that the server's log misses; else mend the "
						"connection or its role's rights",
						name));
	}
	return name;
}

static void
check_replica(void *arg)
{
	Findings *findings = arg;
	Store *store = findings->store;
	List *subscriptions = arrival_list_subscriptions(store->events.relid);
	const char *name = NULL;
	ListCell *cell;

	if (!store->replica && subscriptions != NIL)
		report(findings, NULL, "error", "not_attached_as_replica",
			   "the table was not subscribed when it was attached, so the mark stops at a hole",
			   psprintf("SELECT projection_daemon.detach_store(%s); -- then attach it, and create "
						"its projections, again",
						quote_literal_cstr(store->name)));
	if (!store->replica)
		return;
	if (subscriptions == NIL)
		report(findings, NULL, "warning", "subscription_missing",
			   psprintf("no subscription writes to table %s", store->events.name),
			   "Subscribe again, unless the application now writes to this server.");
	foreach(cell, subscriptions)
		name = check_subscription(findings, lfirst_oid(cell));

	foreach_ptr(Lane, lane, lane_list(store))
	{
		ArrivalState state = lane->problem == NULL ? arrival_state(lane) : ARRIVAL_ORDERED;

		if (state == ARRIVAL_UNSUBSCRIBED)
			report(findings, lane->tenant, "error", "not_subscribed", arrival_explain(state),
				   psprintf("ALTER SUBSCRIPTION %s REFRESH PUBLICATION;", name));
		else if (state != ARRIVAL_ORDERED)
			report(findings, lane->tenant, "warning", "not_copied", arrival_explain(state),
				   "SELECT * FROM pg_stat_subscription_stats; -- if errors add up, see the log");
	}
}

/* The Problems of a store with its subscription.  Those of its tables are for others to report. */
List *
subscription_list_problems(Store *store)
{
	Findings findings = {store, NIL};

	if (store->problem == NULL)
		(void) attempt_run(check_replica, &findings);
	return findings.problems;
}
