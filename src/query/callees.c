/*
 * callees.c
 *		Noticing that a function which a query calls has been changed.
 *
 * The definitions of those functions are summed up before and after each command on a function.
 * If the sums differ, the shards get an incident.  That is withdrawn if the old definitions come
 * back before a row has been written, as when a migration drops a function and makes it again.
 * So a sum has no OIDs, and nothing that only the planner heeds.
 *
 * The server records what an aggregate or a parsed body calls.  A body that is a string counts as
 * calling every function whose name stands in it before a parenthesis, and that it could mean.
 */
#include "postgres.h"

#include "access/transam.h"
#include "catalog/namespace.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"

#include "applier/blame.h"
#include "base/names.h"
#include "base/relations.h"
#include "base/role.h"
#include "catalog/incidents.h"
#include "query/analysis.h"
#include "query/callees.h"

#define IDENTIFIER "(?:\"[^\"]+\"|[[:alpha:]_][[:alnum:]_$]*)"
#define CALL_PATTERN "(" IDENTIFIER "(?:\\." IDENTIFIER ")?)\\s*\\("

typedef struct Summing
{
	const Projection *projection;
	uint64 sum;
} Summing;

static bool
add_function(Oid function, void *arg)
{
	List **functions = arg;

	if (function >= FirstNormalObjectId)
		*functions = list_append_unique_oid(*functions, function);
	return false;
}

static bool
list_functions(Node *node, void *functions)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, list_functions, functions, 0);
	(void) check_functions_in_node(node, add_function, functions);
	return expression_tree_walker(node, list_functions, functions);
}

/* Sums up these functions and all that they call.  The caller has the projection's settings. */
static uint64
sum_up(List *functions)
{
	SqlResult row = sql_run(
		GetUserId(),
		"WITH RECURSIVE reached (class, id) AS (SELECT 'pg_proc'::regclass::oid, unnest($1::oid[])"
		" UNION SELECT callee.* FROM reached, LATERAL ("
		"  SELECT refclassid, refobjid FROM pg_depend WHERE classid = class AND objid = id"
		"   AND refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass)"
		"  UNION ALL SELECT p.tableoid, p.oid FROM pg_proc caller, regexp_matches(caller.prosrc, $3, 'g') m,"
		"   parse_ident(m[1]) part, pg_proc p JOIN pg_namespace n ON n.oid = p.pronamespace"
		"  WHERE caller.tableoid = class AND caller.oid = id AND p.proname = part[cardinality(part)]::name"
		"   AND p.oid >= $4::oid AND nspname !~ '^pg_temp_' AND CASE WHEN cardinality(part) > 1"
		"    THEN nspname = part[1]::name ELSE n.oid = ANY ($2::oid[]) OR caller.proconfig IS NOT NULL END) callee)"
		" SELECT sum(hashtextextended((proname, pg_get_function_arguments(p.oid), prorettype::regtype, prosrc,"
		"  pg_get_function_sqlbody(p.oid), proconfig, proisstrict, prosecdef, agginitval, ARRAY("
		"   SELECT split_part(f::text, '.', -1) FROM unnest(ARRAY[aggtransfn, aggcombinefn, aggfinalfn]) f)"
		"  )::text COLLATE \"C\", 0) >> 24)::bigint"
		" FROM reached JOIN pg_proc p ON p.tableoid = class AND p.oid = id LEFT JOIN pg_aggregate ON aggfnoid = id",
		VALUES(value_oid_list(functions), value_oid_list(fetch_search_path(false)),
			   value_text(CALL_PATTERN), value_int8(FirstNormalObjectId)));

	(void) sql_next(&row);
	return (uint64) sql_int8(&row);
}

static void
sum_up_query(void *arg)
{
	Summing *summing = arg;
	const Projection *projection = summing->projection;
	List *functions = NIL;
	RoleScope scope;

	role_enter_user_code(&scope, projection->owner, projection->settings);
	(void) list_functions((Node *) analysis_parse(projection->query)->query, &functions);
	if (functions != NIL)
		summing->sum = sum_up(functions);
	role_leave(&scope);
}

/* Zero if the query calls only built-in functions, or does not compile.  It keeps no lock. */
uint64
callees_fingerprint(const Projection *projection)
{
	Summing summing = {projection, 0};

	blame_look(sum_up_query, &summing);
	return summing.sum;
}

/* Stands for the rows that a shard has now, as computed by functions with this fingerprint. */
static uint64
make_digest(const Shard *shard, uint64 fingerprint)
{
	return hash_combine64(fingerprint, hash_combine64(shard->position, shard->events_total));
}

/* Records a change of the fingerprint, or that it has been undone.  The caller has claimed the shards. */
void
callees_note_change(Projection *projection, uint64 before, uint64 after)
{
	Oid target = names_find_relation(linitial(projection->tables), true);

	/* A total has its row before the first event. */
	bool has_rows = OidIsValid(target) && relations_has_rows(target, NULL, NULL);

	foreach_ptr(Lane, lane, lane_list(projection->store))
	{
		const Shard *shard = shard_read(projection, lane);
		List *earlier = incidents_list(projection, lane, INCIDENTS(INCIDENT_REDEFINED));

		CHECK_FOR_INTERRUPTS();
		if (earlier == NIL && (has_rows || shard->position > 0))
			incidents_add(projection, lane,
						  (Incident){.kind = INCIDENT_REDEFINED,
									 .span = incidents_span(1, PG_INT64_MAX),
									 .digest = make_digest(shard, before)});
		foreach_ptr(Incident, incident, earlier)
		{
			if (incident->digest == make_digest(shard, after))
				incidents_delete(incident);
		}
	}
}

/* A rebuild of some rows moves no shard, so it takes the digest from the incidents that it leaves. */
void
callees_note_rebuild(const Projection *projection, List *lanes)
{
	foreach_ptr(Lane, lane, lanes)
	{
		foreach_ptr(Incident, incident,
					incidents_list(projection, lane, INCIDENTS(INCIDENT_REDEFINED)))
			incidents_note(projection, lane, INCIDENT_REDEFINED, &incident->span);
	}
}
