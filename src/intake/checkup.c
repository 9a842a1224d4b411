/*
 * checkup.c
 *		What health() says about a store that is, or should be, a replica.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "base/attempt.h"
#include "base/names.h"
#include "base/problem.h"
#include "intake/checkup.h"
#include "intake/kept.h"
#include "intake/known.h"
#include "replica/arrival.h"
#include "replica/subscription.h"

typedef struct Findings
{
	Store *store;
	List *problems;
} Findings;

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

/* No subscription writes to the table: it has lost its tables, or the application has moved here. */
static void
check_unsubscribed(Findings *findings)
{
	const Store *store = findings->store;
	const char *remedy = subscription_remedy_for_empty(NULL);
	Oid sequence = sequence_owned_by(store->events.relid,
									 get_attnum(store->events.relid, store->published_number));
	SequenceState state;
	int64 highest;

	if (remedy != NULL)
	{
		report(findings, NULL, "error", "subscription_empty",
			   psprintf("no subscription writes to table %s, and one has no tables",
						store->events.name),
			   remedy);
		return;
	}
	report(findings, NULL, "warning", "subscription_missing",
		   psprintf("no subscription writes to table %s", store->events.name),
		   "Subscribe again, unless the application now writes to this server.");

	/* Replication does not carry sequences. */
	if (OidIsValid(sequence) && sequence_read(sequence, &state) &&
		(highest = known_highest_above(store, state.value)) > 0)
		report(findings, NULL, "warning", "sequence_not_advanced",
			   psprintf("an append on this server would draw a number from sequence %s that the "
						"publisher has used",
						names_of_relation(sequence)),
			   psprintf("SELECT setval(%s, " INT64_FORMAT ");",
						quote_literal_cstr(names_of_relation(sequence)), highest));
}

static char *
join_tables(List *relids)
{
	List *names = NIL;
	ListCell *cell;

	foreach(cell, relids)
		names = lappend(names, names_of_relation(lfirst_oid(cell)));
	return names_join(names);
}

static void
check_lane(Findings *findings, const Lane *lane, const char *subscription)
{
	ArrivalState state = arrival_state(lane);
	List *retired = arrival_list_unsubscribed(lane, true);

	if (state == ARRIVAL_UNSUBSCRIBED)
		report(findings, lane->tenant, "error", "not_subscribed",
			   psprintf("%s: %s", arrival_explain(state),
						join_tables(arrival_list_unsubscribed(lane, false))),
			   psprintf("ALTER SUBSCRIPTION %s REFRESH PUBLICATION; -- or, if the publisher does "
						"not have it, drop it here",
						subscription));
	else if (state != ARRIVAL_ORDERED)
		report(findings, lane->tenant, "warning", "not_copied", arrival_explain(state),
			   "SELECT * FROM pg_stat_subscription_stats; -- if errors add up, see the log");
	if (retired != NIL)
		report(
			findings, lane->tenant, "info", "partition_retired",
			psprintf("a partition has left the subscription, and keeps its events: %s",
					 join_tables(retired)),
			"If the publisher still writes to it, publish it again and refresh the subscription.");
}

static void
check_replica(void *arg)
{
	Findings *findings = arg;
	Store *store = findings->store;
	List *subscriptions = arrival_list_subscriptions(store->events.relid);
	const char *name = NULL;
	int64 kept;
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
		check_unsubscribed(findings);
	foreach(cell, subscriptions)
		name = check_subscription(findings, lfirst_oid(cell));

	foreach_ptr(Lane, lane, lane_list(store))
		if (lane->problem == NULL)
			check_lane(findings, lane, name);
	if ((kept = kept_count(store)) > 0)
		report(
			findings, NULL, "info", "deletes_waiting",
			psprintf("rows that the publisher has deleted and a shard still needs: " INT64_FORMAT,
					 kept),
			"They go once every shard has read them, and no dead letter needs them.");
}

/* The Problems of a store with its subscription.  Those of its tables are for others to report. */
List *
checkup_list_problems(Store *store)
{
	Findings findings = {store, NIL};

	if (store->problem == NULL)
		(void) attempt_run(check_replica, &findings);
	return findings.problems;
}
