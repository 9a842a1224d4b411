/*
 * health.c
 *		Finds what needs attention, each problem with a remedy that can be pasted.
 */
#include "postgres.h"

#include "access/xlog.h"
#include "common/string.h"
#include "miscadmin.h"

#include "applier/blame.h"
#include "base/attempt.h"
#include "base/clock.h"
#include "base/names.h"
#include "base/settings.h"
#include "catalog/cache.h"
#include "catalog/definitions.h"
#include "catalog/incidents.h"
#include "catalog/emptied.h"
#include "catalog/rights.h"
#include "daemon/pool.h"
#include "health/health.h"
#include "health/lint.h"
#include "health/report.h"
#include "history/terms.h"
#include "intake/checkup.h"
#include "pass/user_code.h"
#include "replica/arrival.h"
#include "store/source.h"

#define LONG_HOLD SECS(1)
#define LONG_LAG_SECONDS 60

#define PREPARED_PREFIX "prepared "

/* What the problems that are being reported concern. */
typedef struct Subject
{
	List **problems;
	MemoryContext context; /* of those */
	const Store *store;
	Projection *projection;
	const char *tenant;
	bool *has_applied; /* set if a shard of the projection has a position */
} Subject;

typedef struct Lint
{
	List *sample;
	bool sampled;
	bool compiled;
	List *findings;
} Lint;

/*
 * Adds a problem to the result.  It copies the texts, since a shard's report is gone after
 * its visit.
 */
static void
report(const Subject *subject, const char *severity, const char *code, const char *detail,
	   const char *remedy)
{
	MemoryContext caller = MemoryContextSwitchTo(subject->context);
	Problem *problem = palloc(sizeof(Problem));

	*problem = (Problem){severity,
						 code,
						 subject->store != NULL ? subject->store->name : NULL,
						 subject->projection != NULL ? subject->projection->name : NULL,
						 subject->tenant,
						 pstrdup(detail),
						 pstrdup(remedy)};
	*subject->problems = lappend(*subject->problems, problem);
	MemoryContextSwitchTo(caller);
}

/* For command(), by whether the function returns rows. */
#define SCALAR(function) EXTENSION_NAME "." function
#define ROWS(function) "* FROM " SCALAR(function)

/*
 * The SQL that calls a control function on the subject, for a remedy.  "more" has the
 * arguments that follow the name.
 */
static char *
command(const Subject *subject, const char *function, const char *more)
{
	return psprintf("SELECT %s(%s%s%s%s, version => %d, store => %s);", function,
					quote_literal_cstr(subject->projection->name), more,
					subject->tenant != NULL ? ", tenant => " : "",
					subject->tenant != NULL ? quote_literal_cstr(subject->tenant) : "",
					subject->projection->version, quote_literal_cstr(subject->store->name));
}

/* Reports what keeps workers from running at all. */
static void
check_server(const Subject *subject)
{
	if (!settings_preloaded)
		report(subject, "error", "not_preloaded", "the library is not preloaded, so no worker runs",
			   PRELOAD_REMEDY);
	else if (!settings_enabled)
		report(subject, "error", "disabled", "projection_daemon.enabled is off, so no worker runs",
			   "ALTER SYSTEM SET projection_daemon.enabled = on; SELECT pg_reload_conf();");
	else if (!RecoveryInProgress() && (pool_is_short_of_slots() || !pool_has_launcher()))
		report(subject, "warning", "no_worker_slot",
			   pool_has_launcher()
				   ? "max_worker_processes is used up, so databases wait for a worker"
				   : "the launcher is not running; max_worker_processes may be used up",
			   psprintf("ALTER SYSTEM SET max_worker_processes = %d; -- then restart the server",
						max_worker_processes + settings_max_workers + 1));
}

/* The SQL that ends a transaction which holds back a mark. */
static char *
end_holder(const char *holder)
{
	if (strncmp(holder, PREPARED_PREFIX, strlen(PREPARED_PREFIX)) != 0)
		return psprintf("SELECT pg_terminate_backend(%s); -- unless it will end by itself", holder);
	return psprintf("COMMIT PREPARED %s; -- or ROLLBACK PREPARED",
					quote_literal_cstr(holder + strlen(PREPARED_PREFIX)));
}

/* Reads the store's newest event, which raises the error of a store that cannot be read. */
static void
read_store(void *arg)
{
	Store *store = arg;

	source_check_usable(store);
	foreach_ptr(Lane, lane, lane_list(store))
		(void) scan_last_event(lane, PG_INT64_MAX, &(pg_uuid_t){0});
}

/* An optional argument of a remedy's call, as ", name => 'value'"; empty for NULL. */
static const char *
named_argument(const char *name, const char *value)
{
	return value != NULL ? psprintf(", %s => %s", name, quote_literal_cstr(value)) : "";
}

/* The call that attaches a store again as it is now, which keeps its projections and positions. */
static char *
attach_again(const Store *store)
{
	const TableMap *map = store->map;

	if (map != NULL && strcmp(map->kind, TABLE_KIND) == 0)
		return psprintf(
			"SELECT " SCALAR("attach_table") "(%s, %s%s%s%s);", quote_literal_cstr(map->events),
			quote_literal_cstr(map->columns), named_argument("filter", map->filter),
			named_argument("sequence", map->sequence), named_argument("name", store->name));
	return psprintf("SELECT " SCALAR("attach_store") "(%s%s%s%s%s);",
					quote_literal_cstr(store->name),
					named_argument("json_casing", store_casing_words[store->casing]),
					named_argument("append_mode", store_append_mode_words[store->append_mode]),
					named_argument("gap_grace", psprintf(INT64_FORMAT " us", store->gap_grace)),
					named_argument("tenant_registry", store->registry_name));
}

/* What mends a store that cannot be read: the statement that its error gives, or else attaching it again. */
static char *
mend_store(const Store *store)
{
	ErrorData *error = attempt_and_roll_back(read_store, unconstify(Store *, store));
	const char *hint = error != NULL ? error->hint : NULL;

	if (hint != NULL && pg_str_endswith(hint, ";"))
		return pstrdup(hint);
	if (hint != NULL && error->sqlerrcode == ERRCODE_INVALID_OBJECT_DEFINITION)
		return psprintf("%s -- %s", attach_again(store), hint);
	return psprintf("%s -- once you have put back what is missing%s", attach_again(store),
					store->map != NULL ? ", or with the map mended" : "");
}

/* Reports what keeps a lane from being read, or its mark from moving. */
static void
check_lane(Subject subject, const LaneReport *lane)
{
	subject.tenant = lane->lane->tenant;
	if (lane->problem != NULL && subject.tenant != NULL)
		report(&subject, "error", "tenant_incomplete", lane->problem,
			   psprintf("SELECT projection_daemon.create_tenant(%s, store => %s);",
						quote_literal_cstr(subject.tenant),
						quote_literal_cstr(subject.store->name)));
	else if (lane->problem != NULL)
		report(&subject, "error", "store_broken", lane->problem, mend_store(subject.store));
	if (lane->problem != NULL)
		return;

	if (lane->sequence.unsafe != NULL)
		report(&subject, "error", "unsafe_sequence", lane->sequence.unsafe, lane->sequence.remedy);
	if (lane->highest > lane->sequence.value &&
		(subject.store->replica || arrival_list_subscriptions(subject.store->events.relid) == NIL))
		report(&subject, "error", "lagging_sequence",
			   psprintf("the sequence is at " INT64_FORMAT ", below event " INT64_FORMAT
						"; events that take its next numbers collide or are not delivered",
						lane->sequence.value, lane->highest),
			   psprintf("SELECT setval(%s, " INT64_FORMAT ");",
						quote_literal_cstr(names_of_relation(lane->lane->sequence)),
						lane->highest));
	if (lane->blocked_by != NIL && lane->highest > lane->mark.value &&
		GetCurrentTimestamp() - lane->blocked_since >= LONG_HOLD)
		report(&subject, "warning", "mark_held",
			   psprintf("the mark is held at " INT64_FORMAT " by %s", lane->mark.value,
						names_join(lane->blocked_by)),
			   end_holder(linitial(lane->blocked_by)));
}

/* The SQL that makes a projection apply its events again from the beginning. */
static char *
start_over(const Subject *subject)
{
	if (subject->projection->tables == NIL)
		return command(subject, ROWS("rewind"), "");
	return psprintf("%s -- with force => true, if rows whose events are gone may go too",
					command(subject, SCALAR("rebuild"), ""));
}

/* The same for rows that have lost part of their past, which resume() would accept as they are. */
static char *
start_over_or_accept(const Subject *subject)
{
	return psprintf("%s -- or resume(), if that was meant", start_over(subject));
}

/*
 * Reports a paused shard, with the remedy for its failure.  The error's text can quote an
 * event, so only those who control the projection get it.
 */
static void
check_failure(const Subject *subject, const ShardReport *state)
{
	const Shard *shard = state->shard;
	const Failure *failure = &shard->failure;
	StringInfoData detail;
	char *remedy;

	initStringInfo(&detail);
	appendStringInfo(&detail, "paused with SQLSTATE %s", failure->sqlstate);
	if (failure->seq_id != 0)
		appendStringInfo(&detail, " on event " INT64_FORMAT, failure->seq_id);
	if (rights_may_control(shard->projection))
		appendStringInfo(&detail, ": %s", failure->message);

	if (shard->position > shard->valid_until)
		remedy = start_over(subject);
	else if (shard->position > 0 && emptied_list(shard->projection) != NIL)
		remedy = start_over_or_accept(
			&(Subject){.store = subject->store, .projection = subject->projection});
	else if (incidents_may_stop(shard))
		remedy = start_over_or_accept(subject);
	else if (shard->position < shard_applied_upto(shard) && shard->projection->tables != NIL)
		remedy = psprintf("%s -- or rebuild(), if the rows have changed too",
						  command(subject, ROWS("rewind"),
								  psprintf(", " INT64_FORMAT, shard_applied_upto(shard))));
	else if (failure->kind == FAILURE_SETUP && state->parked.keys > 0 &&
			 strcmp(failure->sqlstate, unpack_sql_state(ERRCODE_PROGRAM_LIMIT_EXCEEDED)) == 0)
		remedy = psprintf("%s -- once the projection is mended; then resume()",
						  command(subject, ROWS("retry_dead_letters"), ""));
	else if (failure->kind == FAILURE_CONFLICT)
		remedy = psprintf("%s -- once no other daemon runs the projection",
						  command(subject, SCALAR("resume"), ""));
	else if (failure->seq_id != 0 &&
			 (failure->kind == FAILURE_EVENT || failure->kind == FAILURE_EXIT))
		remedy =
			command(subject, SCALAR("skip_event"), psprintf(", " INT64_FORMAT, failure->seq_id));
	else
		remedy = psprintf("%s -- once the cause is mended; it also retries by itself",
						  command(subject, SCALAR("resume"), ""));
	report(subject, failure->kind == FAILURE_TRANSIENT ? "warning" : "error", "shard_paused",
		   detail.data, remedy);
}

static void
report_rival(const Subject *subject, const char *detail)
{
	report(subject, "warning", "rival_daemon", detail,
		   psprintf("%s -- or take the projection out of that daemon",
					command(subject, SCALAR("pause"), "")));
}

static void
check_shard(const ShardReport *state, void *arg)
{
	Subject subject = *(Subject *) arg;
	const Shard *shard = state->shard;
	bool stopped = shard->state == SHARD_STOPPED;

	subject.tenant = shard->lane->tenant;
	if (state->lane->problem != NULL)
		return;
	*subject.has_applied |= shard->position > 0;
	if (shard->failure.kind != FAILURE_NONE)
		check_failure(&subject, state);
	else if (state->problem != NULL)
		report(&subject, "error", "shard_paused", state->problem,
			   "Put back the table, column or grant that is missing.");
	else if (stopped)
		report(&subject, "info", "shard_stopped",
			   psprintf("stopped by an operator, " INT64_FORMAT " behind", state->lag),
			   command(&subject, SCALAR("resume"), ""));
	else if (state->lag > 0 && state->lag_seconds >= LONG_LAG_SECONDS && !state->rebuilding &&
			 !subject.store->restored)
		report(&subject, "warning", "shard_lagging",
			   psprintf(INT64_FORMAT " behind, at an event that is %.0f seconds old%s%s",
						state->lag, state->lag_seconds,
						state->waiting_for != NULL ? "; waiting for " : "",
						state->waiting_for != NULL ? state->waiting_for : ""),
			   psprintf(
				   "SELECT rate, eta, waiting_for FROM projection_daemon.shards WHERE shard = %s;",
				   quote_literal_cstr(shard->identity)));

	if (state->above_mark)
		report(&subject, "warning", "position_above_mark",
			   psprintf("the position is " INT64_FORMAT " and the mark " INT64_FORMAT
						"; events up to the position are passed over",
						shard->position, state->lane->mark.value),
			   start_over(&subject));
	if (state->dead_letters > 0)
		report(&subject, "warning", "dead_letters",
			   psprintf("dead letters waiting: " INT64_FORMAT, state->dead_letters),
			   command(&subject, ROWS("retry_dead_letters"), ""));
	if (state->parked.keys > 0)
		report(&subject, "warning", "keys_parked",
			   psprintf("keys that are parked: " INT64_FORMAT
						"; events that wait behind their dead letters: " INT64_FORMAT,
						state->parked.keys, state->parked.waiting),
			   command(&subject, ROWS("retry_dead_letters"), ""));
	if (state->has_rival && !stopped)
		report_rival(
			&subject,
			"another writer, probably a .NET daemon, has moved the position or stamped its row");
}

/* Compares a projection that has compiled with recent events, which are sampled once for a store. */
static void
lint_applier(const Applier *applier, void *arg)
{
	Lint *lint = arg;

	lint->compiled = true;
	if (!lint_applies(applier->projection))
		return;
	if (!lint->sampled)
		lint->sample = lint_sample(applier->projection->store);
	lint->sampled = true;
	lint->findings = lint_check(applier, lint->sample, false);
}

/*
 * Reports what is wrong with a projection's definition, and returns false if it is refused.
 * Compiling locks the target, which a standby cannot, and the findings quote events.
 */
static bool
check_definition(const Subject *subject, Lint *lint)
{
	Projection *projection = subject->projection;
	ErrorData *error;

	if (RecoveryInProgress() || !rights_may_control(projection))
		return true;
	lint->findings = NIL;
	lint->compiled = false;
	error = user_code_inspect(projection, lint_applier, lint);

	/* Its shards pause on this at their next event, but do not keep the hint. */
	if (!lint->compiled && error->hint != NULL && blame_classify(error) == FAILURE_SETUP)
		report(subject, "error", "definition_refused", attempt_error_text(error), error->hint);
	foreach_ptr(LintFinding, finding, lint->findings)
		report(subject, finding->is_likely ? "warning" : "info", finding->code, finding->detail,
			   finding->remedy);
	return lint->compiled;
}

/* Reports the events that were updated, and the functions that were changed, after the projection had used them. */
static void
check_changes(const Subject *subject)
{
	const char *remedy = psprintf("%s -- or resume(), to keep the rows as they are",
								  command(subject, SCALAR("rebuild"), ""));
	EventSpan span = {0};

	foreach_ptr(Projection, part, projection_parts(subject->projection))
	{
		foreach_ptr(Incident, incident, incidents_list(part, NULL, INCIDENTS(INCIDENT_CHANGED)))
		{
			if (terms_is_concerned(part, incident->fields))
				incidents_widen(&span, &incident->span);
		}
	}
	if (span.first > 0)
		report(subject, "warning", "events_changed",
			   psprintf("events numbered from " INT64_FORMAT " to " INT64_FORMAT
						" were updated after it had read them",
						span.first, span.last),
			   remedy);
	if (incidents_list(subject->projection, NULL, INCIDENTS(INCIDENT_REDEFINED)) != NIL)
		report(subject, "warning", "function_changed",
			   "a function that the query calls was changed after rows had been computed with it",
			   remedy);
}

/* Reports the projection's tables that have been truncated or replaced. */
static void
check_tables(const Subject *subject)
{
	List *lost = emptied_list(subject->projection);

	if (lost != NIL)
		report(subject, "warning", "table_emptied",
			   psprintf("truncated or replaced, so the earlier events may be missing from: %s",
						names_join(lost)),
			   start_over_or_accept(subject));
}

/* Adds a warning for a caller who may not see everything, since an empty result would read as "all is well". */
static void
check_sight(const Subject *subject, const Catalog *catalog)
{
	const char *role = GetUserNameFromId(GetUserId(), false);
	int stores = 0;
	int projections = 0;
	ListCell *cell;

	foreach(cell, catalog->stores)
		stores += !rights_may_read(lfirst(cell));
	foreach_ptr(Projection, projection, catalog->projections)
		projections += !rights_may_inspect(projection) || !rights_may_read(projection->store);
	if (stores + projections > 0)
		report(subject, projections < list_length(catalog->projections) ? "info" : "warning",
			   "not_permitted",
			   psprintf("role \"%s\" cannot see %d of %d stores and %d of %d projections", role,
						stores, list_length(catalog->stores), projections,
						list_length(catalog->projections)),
			   psprintf("GRANT pg_monitor TO %s;", quote_identifier(role)));
}

/* Reports the projection's online rebuilds that have failed. */
static void
check_rebuilds(Subject subject)
{
	foreach_ptr(Rebuild, rebuild, rebuilds_list(subject.projection))
	{
		subject.tenant = rebuild->tenant;
		if (rebuild->state == REBUILD_FAILED)
			report(&subject, "warning", "rebuild_failed",
				   psprintf("an online rebuild has failed with SQLSTATE %s: %s", rebuild->sqlstate,
							rights_may_control(subject.projection) ? rebuild->message
																   : "ask its owner"),
				   psprintf("%s -- once the cause is mended; or cancel_rebuild()",
							command(&subject, SCALAR("rebuild"), ", online => true")));
	}
}

/* Reports the problems of a store, of its lanes and of its projections. */
static void
check_store(Subject subject, Store *store, List *projections)
{
	StoreReport *state = report_store(store);
	Lint lint = {0};
	ListCell *cell;

	subject.store = store;
	if (store->restored)
		report(&subject, "error", "restored",
			   "the database was restored, and nothing runs until that is confirmed",
			   "SELECT projection_daemon.resume_after_restore();");
	*subject.problems = list_concat(*subject.problems, checkup_list_problems(store));
	foreach_ptr(LaneReport, lane, state->lanes)
		check_lane(subject, lane);

	if (store->problem != NULL)
		return;
	foreach(cell, projections)
	{
		Projection *projection = subject.projection = lfirst(cell);
		bool has_applied = false;
		bool parts_work = true;

		if (!rights_may_inspect(projection))
			continue;
		subject.has_applied = &has_applied;
		report_each_shard(projection, state, check_shard, &subject);
		check_rebuilds(subject);
		if (has_applied)
			check_tables(&subject);
		check_changes(&subject);
		if (!projection->stopped && store->ledger->is_claimed(store, projection->identity))
			report_rival(
				&subject,
				"another session holds the lock under which Marten's daemon runs this shard");
		foreach_ptr(Projection, part, projection_parts(projection))
		{
			subject.projection = part;
			if (lint_applies(part))
				parts_work &= check_definition(&subject, &lint);
		}
		subject.projection = projection;
		if (parts_work && projection->kind == KIND_COMPOSITE)
			(void) check_definition(&subject, &lint);
	}
}

/* Returns the Problems that the caller may see.  They last until the transaction ends. */
List *
health_check(void)
{
	Catalog *catalog = cache_get();
	List *problems = NIL;
	Subject subject = {.problems = &problems, .context = CurrentMemoryContext};
	ListCell *cell;

	check_server(&subject);
	check_sight(&subject, catalog);
	if (definitions_are_lost())
		report(
			&subject, "error", "definitions_lost",
			"the extension's own tables have been emptied, so nothing runs",
			"Attach the stores and create the projections again, and keep schema projection_daemon out of such resets.");
	foreach(cell, catalog->stores)
	{
		if (rights_may_read(lfirst(cell)))
			check_store(subject, lfirst(cell), cache_list_projections(catalog, lfirst(cell)));
	}
	return problems;
}
