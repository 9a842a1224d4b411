/*
 * query_rebuild.c
 *		Creates a query projection's tables, and computes them again without showing readers a gap.
 *
 * An online rebuild, and a replace with another query, take one transaction, since the events are
 * read about as fast as by the query itself.  A pass makes new states from the events that the
 * shards have passed.  Only then is the target touched, and readers see its old rows until the
 * commit.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "utils/snapmgr.h"

#include "agent/tracker.h"
#include "applier/blame.h"
#include "base/names.h"
#include "catalog/incidents.h"
#include "catalog/emptied.h"
#include "failures/skips.h"
#include "failures/unapplied.h"
#include "pass/user_code.h"
#include "query/callees.h"
#include "query/layout.h"
#include "query/query.h"
#include "query/steps.h"
#include "recompute/baseline.h"
#include "recompute/bystanders.h"
#include "recompute/query_rebuild.h"
#include "recompute/row_filter.h"

/* Creates both tables of a new projection.  A total has its row from the start. */
void
query_rebuild_create(const Projection *projection)
{
	Applier owner = {.projection = projection};
	Model *model;

	user_code_enter(&owner);
	model = model_build(projection);
	layout_create_target(model);
	layout_create_state(model);
	query_fill_target(model, false);
	user_code_leave(&owner);
}

/* For a rebuild in place that has just emptied the tables: gives a total its row back. */
void
query_rebuild_cleared(const Projection *projection)
{
	Applier owner = {.projection = projection, .replay_until = PG_INT64_MAX};

	user_code_enter(&owner);
	query_fill_target(model_build(projection), false);
	user_code_leave(&owner);
}

/* Raises an error unless each row is one tenant's. */
void
query_rebuild_check_tenant(const Projection *projection)
{
	Applier *applier = user_code_open(projection, NULL);

	if (!query_model(applier)->tenant_keyed)
		ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("cannot tell one tenant's rows of \"%s\" from another's", projection->name),
				errdetail("The query does not group by the tenant's column, as tenant_id."),
				errhint("Rebuild or verify the whole projection."));
	user_code_close(applier);
}

/* The extent's rows as a condition over the target's key, or NULL for all.  The caller is the projection's owner. */
const char *
query_rebuild_write_extent(const Extent *extent, const Model *model)
{
	const char *rows = NULL;

	if (extent->rows != NULL)
		(void) row_filter_parse(names_find_relation(model->target, false),
								model_list_key_columns(model), extent->rows, &rows);
	if (extent->tenant == NULL)
		return rows;
	return psprintf("tenant_id::pg_catalog.text OPERATOR(pg_catalog.=) %s AND (%s)",
					quote_literal_cstr(extent->tenant), rows != NULL ? rows : "true");
}

/* A model that writes only the extent's groups.  The caller is the projection's owner. */
static Model *
build_model(const Extent *extent)
{
	Model *model = model_build(extent->projection);

	model->only = query_rebuild_write_extent(extent, model);
	return model;
}

/* May one of the extent's rows rest on an event with this number, or a lower one? */
bool
query_rebuild_reaches(const Extent *extent, int64 number)
{
	Applier *applier = user_code_open(extent->projection, NULL);
	const Model *model = build_model(extent);
	SqlResult found = sql_run_once(
		SQL_AS_CALLER,
		psprintf("SELECT FROM %s d WHERE %s OPERATOR(pg_catalog.<=) $1 AND %s LIMIT 1",
				 model->state_table, model->first_number->name, steps_write_only(model)),
		VALUES(value_int8(number)));

	user_code_close(applier);
	return found.count > 0;
}

/* For the pass.  Where a batch would pause, the whole call fails. */
static bool
make_letter(Pass *pass, const Fault *fault)
{
	const Lane *lane = pass->applier->lane;

	if (!pass_may_go_past(pass, fault, false))
	{
		fault->error->message =
			psprintf("event " INT64_FORMAT " fails: %s", fault->seq_id, fault->error->message);
		ReThrowError(fault->error);
	}
	ledger_write_letter(lane->store,
						dead_letters_make(lane, fault->projection, fault->seq_id, fault->error),
						false);
	return true;
}

/* Takes the events that a shard has passed into the states, and gives it the letters that come of that. */
static void
replay_lane(const Extent *extent, const Baseline *baseline, Snapshot snapshot, bool writes_target)
{
	Shard *shard = baseline->shard;
	const char *tenant = shard->lane->tenant == NULL ? extent->tenant : NULL;
	Applier *applier;
	Pass pass;

	/* A letter is of no one row, so a rebuild of some rows leaves the letters as they are. */
	if (extent->rows == NULL)
	{
		unapplied_begin_replay(shard, baseline->letters, tenant);
		(void) dead_letters_delete(shard->lane->store,
								   dead_letters_filter(baseline->letters, ranges_above(0), tenant));
	}
	if (baseline->upto <= baseline->floor)
		return;

	applier = user_code_open(extent->projection, shard->lane);
	query_divert(applier, build_model(extent), writes_target);
	pass = pass_make(applier);
	pass.snapshot = snapshot;
	pass.batch_size = 0;
	pass.position = baseline->floor;
	pass.upto = baseline->upto;
	pass.excluded = extent->rows != NULL ? baseline->unapplied : baseline->left_out;
	pass.tenants = tenant != NULL ? list_make1(pstrdup(tenant)) : NIL;
	pass.on_fault = extent->rows != NULL ? NULL : make_letter;
	pass_run(&pass);
	user_code_close(applier);

	skips_restore_letters(shard, baseline->floor, baseline->upto);
	tracker_change_shard(shard, &(Transition){.kind = ON_MERGE});
}

/* Leaves the extent without states.  A new state table also follows any change of their types. */
static void
clear_states(const Extent *extent, const Projection *former)
{
	Applier owner = {.projection = extent->projection, .replay_until = PG_INT64_MAX};
	Model *model;

	if (extent->tenant == NULL && extent->rows == NULL)
		layout_drop_state(former);
	user_code_enter(&owner);
	model = build_model(extent);
	if (strcmp(model->target, linitial(former->tables)) != 0 ||
		!OidIsValid(names_find_relation(model->target, true)))
		layout_create_target(model);
	if (model->only == NULL)
		layout_create_state(model);
	else
		(void) sql_run_once(
			SQL_AS_CALLER,
			psprintf("DELETE FROM %s d WHERE %s", model->state_table, steps_write_only(model)),
			NULL);
	user_code_leave(&owner);
}

/* Takes the events that the shards have passed into new states. */
static void
replay(const Extent *extent, bool writes_target)
{
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());

	foreach_ptr(Baseline, baseline, baseline_read(extent, snapshot, false))
	{
		CHECK_FOR_INTERRUPTS();
		replay_lane(extent, baseline, snapshot, writes_target);
	}
	UnregisterSnapshot(snapshot);
}

typedef struct Replacement
{
	const Extent *extent;
	bool force;
} Replacement;

/* Gives the extent the rows that its states make. */
static void
replace_rows(void *arg)
{
	const Replacement *replacement = arg;
	const Extent *extent = replacement->extent;
	Applier owner = {.projection = extent->projection, .replay_until = PG_INT64_MAX};
	List *bystanders;
	Model *model;

	user_code_enter(&owner);
	model = build_model(extent);
	bystanders = replacement->force ? NIL : bystanders_note(extent->projection);
	(void) sql_run_once(SQL_AS_CALLER,
						psprintf("DELETE FROM %s WHERE %s", model->target,
								 model->only != NULL ? model->only : "true"),
						NULL);
	bystanders_check(extent->projection, bystanders);
	query_fill_target(model, model->only == NULL);
	user_code_leave(&owner);
}

/*
 * Computes the extent's rows again.  "former" is the stored definition, which the extent's may
 * be about to replace.  The caller has claimed the shards.
 */
void
query_rebuild_run(const Extent *extent, const Projection *former, bool force)
{
	Replacement replacement = {extent, force};
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());

	baseline_check_settled(baseline_read(extent, snapshot, false));
	UnregisterSnapshot(snapshot);
	if (extent->tenant != NULL)
		query_rebuild_check_tenant(extent->projection);
	clear_states(extent, former);
	replay(extent, false);

	/* If a group has no row that the target takes, only writing it along the way finds the event. */
	if (!blame_attempt(replace_rows, &replacement))
	{
		clear_states(extent, extent->projection);
		replace_rows(&replacement);
		replay(extent, true);
	}
	if (extent->tenant == NULL && extent->rows == NULL)
		emptied_forget(extent->projection);
	if (extent->rows == NULL)
		incidents_forget(extent->projection, extent->tenant, NULL, DT_NOEND);
	callees_note_rebuild(extent->projection, extent->lanes);
	emptied_watch(extent->projection, false);
}
