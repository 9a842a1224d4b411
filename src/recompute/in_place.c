/*
 * in_place.c
 *		Clearing a projection's rows and computing them again.
 *
 * The caller has locked the shards.  Rows are cleared with DELETE: TRUNCATE
 * would lock readers out, and show older snapshots an empty table.
 */
#include "postgres.h"

#include "access/table.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"

#include "agent/claim.h"
#include "agent/tracker.h"
#include "base/locks.h"
#include "base/names.h"
#include "base/relations.h"
#include "catalog/incidents.h"
#include "catalog/emptied.h"
#include "catalog/rebuilds.h"
#include "failures/dead_letters.h"
#include "failures/skips.h"
#include "failures/unapplied.h"
#include "fold/fold.h"
#include "marten/row_security.h"
#include "pass/user_code.h"
#include "recompute/baseline.h"
#include "recompute/bystanders.h"
#include "recompute/history_check.h"
#include "recompute/in_place.h"
#include "recompute/query_rebuild.h"
#include "recompute/row_filter.h"
#include "store/reader.h"
#include "store/source.h"

COMPAT_NORETURN static void
refuse_tenant(const Projection *projection, const char *reason)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot tell one tenant's rows of \"%s\" from another's", projection->name),
			errdetail("%s", reason), errhint("Rebuild the whole projection."));
}

/* $1 is the tenants, as text. */
static void
append_tenant_condition(StringInfo sql, const Projection *projection, Relation table)
{
	Oid type =
		get_atttype(RelationGetRelid(table), get_attnum(RelationGetRelid(table), "tenant_id"));

	if (!OidIsValid(type))
		refuse_tenant(projection, psprintf("Table %s has no column tenant_id.",
										   names_of_relation(RelationGetRelid(table))));
	appendStringInfo(
		sql, " WHERE tenant_id = ANY ($1::%s[])",
		format_type_extended(type, -1, FORMAT_TYPE_TYPEMOD_GIVEN | FORMAT_TYPE_FORCE_QUALIFY));
}

/* Of these open tables, all rows or the tenants'.  The caller is the projection's owner. */
static void
delete_rows(const Projection *projection, List *tables, List *tenants)
{
	StringInfoData sql;
	ListCell *cell;

	if (tables == NIL)
		return;
	initStringInfo(&sql);
	foreach(cell, tables)
	{
		appendStringInfo(&sql, "%s t%d AS (DELETE FROM %s", sql.len == 0 ? "WITH" : ",",
						 foreach_current_index(cell),
						 names_of_relation(RelationGetRelid((Relation) lfirst(cell))));
		if (tenants != NIL)
			append_tenant_condition(&sql, projection, lfirst(cell));
		appendStringInfoChar(&sql, ')');
	}
	appendStringInfoString(&sql, " SELECT");
	sql_run_once(SQL_AS_CALLER, sql.data, VALUES(value_text_list(tenants)));
}

/* Events would be applied on top of the rows that a policy has kept from DELETE. */
static void
check_cleared(const Projection *projection, Relation table, List *tenants)
{
	Oid relid = RelationGetRelid(table);
	bool remain;
	ListCell *cell;

	if (check_enable_rls(relid, InvalidOid, true) != RLS_ENABLED)
		return;
	remain = tenants == NIL && relations_has_rows(relid, NULL, NULL);
	foreach(cell, tenants)
		remain |= names_contain(relations_list_values(relid, "tenant_id"), lfirst(cell));
	if (remain)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("cannot clear table %s to rebuild \"%s\"", names_of_relation(relid),
					   projection->name),
				errdetail("Row-level security keeps role \"%s\" from deleting some of its rows.",
						  GetUserNameFromId(GetUserId(), false)),
				errhint("Delete them first, or give that role a policy for all rows."));
}

/*
 * One statement for all tables, so that foreign keys among them do not matter.
 * A table that shows one tenant at a time needs one for each.
 */
static void
clear_tables(const Projection *projection, List *tenants, bool force)
{
	List *bystanders;
	List *tables = NIL;
	List *together = NIL;
	Applier clearing = {.projection = projection, .replay_until = PG_INT64_MAX};
	ListCell *cell;
	ListCell *tenant;

	/* A trigger that is silent while the rows come back must not announce their deletion. */
	user_code_enter(&clearing);
	bystanders = force ? NIL : bystanders_note(projection);
	foreach(cell, projection->tables)
	{
		Relation table = target_open(lfirst(cell), ACL_DELETE, RowExclusiveLock);
		char *setting = row_security_tenant_setting(table);

		tables = lappend(tables, table);
		if (setting == NULL ||
			check_enable_rls(RelationGetRelid(table), InvalidOid, true) != RLS_ENABLED)
		{
			together = lappend(together, table);
			continue;
		}
		foreach(tenant, tenants != NIL
							? tenants
							: relations_list_values(RelationGetRelid(table), "tenant_id"))
		{
			row_security_set_tenant(setting, lfirst(tenant));
			delete_rows(projection, list_make1(table), list_make1(lfirst(tenant)));
		}
	}
	delete_rows(projection, together, tenants);
	bystanders_check(projection, bystanders);
	foreach(cell, tables)
	{
		check_cleared(projection, lfirst(cell), tenants);
		table_close(lfirst(cell), NoLock);
	}
	user_code_leave(&clearing);
}

/* Each member of a composite as its own owner, and the later ones first, which may refer to the earlier. */
static void
clear_parts(const Projection *projection, List *tenants, bool force)
{
	List *parts = projection_parts(projection);

	for (int i = list_length(parts) - 1; i >= 0; i--)
		clear_tables(list_nth(parts, i), tenants, force);
}

/* A composite without a floor of its own has that of its members, who must agree. */
static int64
lasting_floor(const Shard *shard)
{
	const Lane *lane = shard->lane;
	int64 floor =
		lane->store->ledger->read_floor(lane->store, shard->projection->name, lane->tenant);

	if (floor > 0)
		return floor;
	foreach_ptr(Projection, member, shard->projection->members)
	{
		int64 own = lane->store->ledger->read_floor(lane->store, member->name, lane->tenant);

		if (foreach_current_index(member) > 0 && own != floor)
			ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("the members of composite \"%s\" have different start floors",
						   shard->projection->name),
					errdetail("That of \"%s\" is " INT64_FORMAT
							  ", and the one before it " INT64_FORMAT ".",
							  member->name, own, floor));
		floor = own;
	}
	return floor;
}

/* Takes a shard whose rows have been cleared back to its floor. */
static void
start_again(Shard *shard, Letters letters)
{
	unapplied_begin_replay(shard, letters, NULL);
	(void) unapplied_forget(shard, letters, ranges_above(0));
	tracker_change_shard(shard,
						 &(Transition){.kind = ON_REBUILD, .position = lasting_floor(shard)});
}

/*
 * Rebuilds one tenant.  On a conjoined store the shard serves every tenant.  Its position stays, and
 * a second cursor goes over the tenant's events up to it.
 */
static void
rebuild_tenant(Projection *projection, Lane *lane, const char *tenant, bool force)
{
	Shard *shard = shard_read(projection, lane);
	List *tenants = shard->replay_tenants;
	Letters letters = dead_letters_read(projection);

	foreach_ptr(Projection, part, projection_parts(projection))
	{
		Applier *applier;

		if (part->kind == KIND_QUERY)
			query_rebuild_check_tenant(part);
		if (!projection_is_fold(part))
			continue;
		applier = user_code_open(part, NULL);
		scratch_check_tenant(fold_program(applier));
		user_code_close(applier);
	}

	/* Its rows may have outlived its events, so this is no error. */
	if (lane->tenant == NULL && !lane->store->source->has_streams(lane->store, tenant))
		ereport(WARNING, errcode(ERRCODE_WARNING),
				errmsg("tenant \"%s\" has no streams in store \"%s\"", tenant, lane->store->name));

	/* Those that are under way start again, since they share the cursor. */
	if (!names_contain(tenants, tenant))
		tenants = lappend(tenants, pstrdup(tenant));
	clear_parts(projection, tenants, force);
	rebuilds_forget(projection, tenant);
	incidents_forget(projection, tenant, NULL, DT_NOEND);
	if (lane->tenant != NULL)
	{
		start_again(shard, letters);
		return;
	}
	unapplied_begin_replay(shard, letters, tenant);
	foreach_ptr(char, each, tenants)
		(void) dead_letters_delete(lane->store,
								   dead_letters_filter(letters, ranges_above(0), each));
	tracker_change_shard(shard, &(Transition){.kind = ON_REBUILD_TENANTS,
											  .replay_tenants = tenants,
											  .replay_seq_id = lasting_floor(shard)});
}

/* Raises an error unless the stream has rows of its own.  The action is a verb. */
void
in_place_check_stream(const Applier *applier, const char *action, const char *stream)
{
	const Projection *projection = applier->projection;
	const Store *store = projection->store;
	const Program *program = projection_is_fold(projection) ? fold_program(applier) : NULL;

	if (projection->kind == KIND_COMPOSITE)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot %s one stream of composite \"%s\"", action, projection->name),
			errdetail("A member may look up rows of other streams, as they were at each event."),
			errhint("%c%s the whole composite, or one tenant.", pg_ascii_toupper(action[0]),
					action + 1));
	if (program == NULL || scratch_stream_column(program) < 0)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot %s one stream of \"%s\"", action, projection->name),
			errdetail(
				"Only a table or document projection with the default key has a row per stream."),
			errhint("%c%s the whole projection, or one tenant.", pg_ascii_toupper(action[0]),
					action + 1));
	if (!program->tenant_keyed && list_length(store->source->list_stream_tenants(
									  store, store_parse_stream(store, stream))) > 1)
		refuse_tenant(projection,
					  "Several tenants have this stream, and tenant_id is not part of the key.");
}

/* Enough of an event for the default key. */
static Event
key_event(const Store *store, Value stream, const char *tenant)
{
	Event event = {0};

	memset(event.nulls, true, sizeof(event.nulls));
	event.values[EVENT_STREAM_KEY] = stream.datum;
	event.values[EVENT_STREAM_ID] = CStringGetTextDatum(store_format_stream(store, stream.datum));
	event.values[EVENT_TENANT_ID] = CStringGetTextDatum(tenant);
	event.nulls[EVENT_STREAM_KEY] = event.nulls[EVENT_STREAM_ID] = event.nulls[EVENT_TENANT_ID] =
		false;
	return event;
}

/*
 * Returns whether the stream had a row.  The events of a single-tenant store can
 * name any tenants, and the stream has a row under each of those.
 */
static bool
delete_stream(Applier *applier, Value stream, const char *tenant, List *numbers)
{
	Store *store = applier->lane->store;
	List *tenants = list_make1(pstrdup(tenant));
	bool found = false;

	if (store->tenancy == TENANCY_SINGLE && fold_program(applier)->tenant_keyed)
	{
		foreach_ptr(SeqRange, number, numbers)
		{
			Event *event = reader_fetch(applier->lane, number->first, FIELD(EVENT_TENANT_ID));
			char *named = event != NULL ? event_text(event, EVENT_TENANT_ID) : NULL;

			if (named != NULL && !names_contain(tenants, named))
				tenants = lappend(tenants, named);
		}
	}
	applier->begin(applier);
	foreach_ptr(char, each, tenants)
	{
		Event key = key_event(store, stream, each);

		found |= fold_delete_stream(applier, &key);
	}
	applier->finish(applier);
	return found;
}

/* Computes one stream's row again at once, in the caller's transaction.  An event that fails is the caller's error. */
static void
rebuild_stream(Shard *shard, const char *tenant, const char *stream_id, bool force)
{
	Store *store = shard->lane->store;
	Applier *applier = user_code_open(shard->projection, shard->lane);
	Value stream = store_parse_stream(store, stream_id);
	List *numbers = store->source->list_stream_events(store, stream, tenant);
	int64 upto =
		names_contain(shard->replay_tenants, tenant) ? shard->replay_seq_id : shard->position;
	List *bystanders = force ? NIL : bystanders_note(shard->projection);
	Letters letters = dead_letters_read(shard->projection);
	Pass pass = pass_make(applier);
	List *skipped;

	in_place_check_stream(applier, "rebuild", stream_id);
	if (applier->shared_keys)
		claim_keys_for_control(shard->projection->id);
	applier->replay_until = PG_INT64_MAX;
	applier->unseen = unapplied_read_never(shard, shard->projection, letters);
	if (!delete_stream(applier, stream, tenant, numbers) && numbers == NIL)
		store_report_unknown_stream(store, stream_id);
	bystanders_check(shard->projection, bystanders);

	/* An online rebuild may have made letters of events that are applied now, or a row of those that are gone. */
	if (unapplied_forget(shard, letters, numbers) > 0 || numbers == NIL)
		rebuilds_restart(shard->projection, tenant);
	incidents_forget(shard->projection, tenant, store_format_stream(store, stream.datum), DT_NOEND);
	numbers = ranges_subtract(numbers, ranges_above(upto));
	pass.excluded = unapplied_read_left_out(shard);
	pass_run_over(&pass, ranges_intersect(numbers, ranges_above(lasting_floor(shard))));
	user_code_close(applier);

	skipped = ranges_intersect(skips_read(shard), numbers);
	foreach_ptr(SeqRange, range, skipped)
		skips_restore_letters(shard, range->first - 1, range->last);
}

/* The rows that a call is about.  With a stream, the choice is narrowed to its lane. */
Extent
in_place_extent(Choice *choice, const char *stream)
{
	const char *tenant = stream != NULL ? choice_stream_tenant(choice, stream) : choice->tenant;
	Extent extent = scratch_extent(choice->projection, choice->lanes, tenant);

	extent.stream = stream;
	return extent;
}

/* Waits for the transactions that have removed or changed events, and keeps further ones out until this one ends. */
static void
hold_off_removals(const Choice *choice)
{
	locks_take(LOCK_HISTORY, lane_id(choice->projection->store, ""), ShareLock);
}

/* This takes a while, so the caller has not locked the shards yet. */
void
in_place_check_history(Choice *choice, const char *stream, bool force)
{
	Extent extent = in_place_extent(choice, stream);

	hold_off_removals(choice);
	foreach_ptr(Projection, part, projection_parts(choice->projection))
	{
		extent.projection = part;
		history_check(&extent, HISTORY_WARN | (force ? 0 : HISTORY_REFUSE));
	}
}

/* Rebuilds the chosen shards or, if one is given, one stream's row. */
void
in_place_start(Choice *choice, const char *stream, bool force)
{
	Projection *projection = choice->projection;
	Letters letters;

	if (projection->tables == NIL)
		ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot rebuild subscription \"%s\"", projection->name),
				errdetail("It owns no tables to clear."),
				errhint("Call rewind() to deliver its events again."));
	if (stream != NULL)
	{
		const char *tenant = choice_stream_tenant(choice, stream);

		rebuild_stream(shard_read(projection, linitial(choice->lanes)), tenant, stream, force);
		return;
	}
	if (choice->tenant != NULL && projection->store->tenancy != TENANCY_SINGLE)
	{
		rebuild_tenant(projection, linitial(choice->lanes), choice->tenant, force);
		return;
	}

	clear_parts(projection, NIL, force);
	if (projection->kind == KIND_QUERY)
		query_rebuild_cleared(projection);
	rebuilds_forget(projection, NULL);
	emptied_forget(projection);
	incidents_forget(projection, NULL, NULL, DT_NOEND);
	letters = dead_letters_read(projection);
	foreach_ptr(Lane, lane, choice->lanes)
	{
		CHECK_FOR_INTERRUPTS();
		start_again(shard_read(projection, lane), letters);
	}

	/* Tenants that are gone may have left letters too. */
	if (store_is_partitioned(projection->store))
		(void) dead_letters_delete(projection->store, letters);
}

/* Deletes a stream's own row, for an erasure.  The numbers are those of its events.  The caller has locked the shards. */
ErasedRow
in_place_erase_stream(const Projection *projection, Lane *lane, Value stream, const char *tenant,
					  List *numbers)
{
	const Store *store = lane->store;
	ErasedRow result = ERASED_NOTHING;
	const Program *program;
	Applier *applier;

	if (!projection_is_fold(projection))
		return result;
	applier = user_code_open(projection, lane);
	program = fold_program(applier);

	/* Where the key lacks the tenant, streams of one name share a row. */
	if (scratch_stream_column(program) >= 0 &&
		(program->tenant_keyed || store->tenancy == TENANCY_SINGLE ||
		 list_length(store->source->list_stream_tenants(store, stream)) <=
			 (numbers != NIL ? 1 : 0)))
		result = delete_stream(applier, stream, tenant, numbers) ? ERASED_ROW : ERASED_NO_ROW;
	user_code_close(applier);
	return result;
}

/* As in_place_check_history(), for the rows that meet a condition.  It also refuses what cannot be rebuilt so. */
void
in_place_check_rows(Choice *choice, const char *rows, bool force)
{
	Extent extent = in_place_extent(choice, NULL);

	if (!projection_is_fold(choice->projection) && choice->projection->kind != KIND_QUERY)
		ereport(
			ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
			errmsg("cannot rebuild only some rows of \"%s\"", choice->projection->name),
			errdetail(
				"Only a table or document projection that is in no composite has a key to choose them by."),
			errhint("Leave out rows."));
	hold_off_removals(choice);
	extent.rows = rows;
	if (projection_is_fold(choice->projection))
	{
		Scratch *scratch = scratch_open(&extent, NULL);

		(void) row_filter_for_scratch(scratch, rows);
		scratch_close(scratch);
	}
	history_check(&extent, HISTORY_WARN | (force ? 0 : HISTORY_REFUSE));
}

/* Deletes the rows of a fold that pass a filter: one tenant's or, given NULL, all.  Its applier is open. */
static void
delete_filtered(const Program *program, const RowFilter *filter, const char *tenant)
{
	const Target *target = &program->target;
	Relation table =
		target_open(linitial(program->projection->tables), ACL_DELETE, RowExclusiveLock);
	bool is_secured = check_enable_rls(target->relid, InvalidOid, true) == RLS_ENABLED;
	List *tenants = list_make1(unconstify(char *, tenant));

	/* Events would be applied on top of the rows that a policy has kept from DELETE. */
	if (is_secured && target->tenant_setting == NULL)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("cannot rebuild only some rows of table %s", target->name),
				errdetail("It has row-level security."), errhint("Leave out rows."));
	if (is_secured && tenant == NULL)
		tenants = relations_list_values(target->relid, "tenant_id");
	foreach_ptr(char, each, tenants)
	{
		StringInfoData sql;

		initStringInfo(&sql);
		appendStringInfo(&sql, "DELETE FROM %s%s", target->partitioned ? "" : "ONLY ",
						 target->name);
		if (each != NULL)
			append_tenant_condition(&sql, program->projection, table);
		appendStringInfo(&sql, " %s (%s)", each != NULL ? "AND" : "WHERE", filter->sql);
		if (is_secured)
			row_security_set_tenant(target->tenant_setting, each);
		sql_run_once(SQL_AS_CALLER, sql.data,
					 VALUES(value_text_list(each != NULL ? list_make1(each) : NIL)));
	}
	table_close(table, NoLock);
}

/*
 * Computes the rows that meet a condition again, at once and in the caller's transaction, from the
 * events that the shards have applied.  Positions and letters stay.  The caller has locked the shards.
 */
void
in_place_rebuild_rows(Choice *choice, const char *rows, bool force)
{
	Projection *projection = choice->projection;
	Extent extent = in_place_extent(choice, NULL);
	Snapshot snapshot = RegisterSnapshot(GetLatestSnapshot());
	List *baselines = baseline_read(&extent, snapshot, false);
	Letters letters = dead_letters_read(projection);
	Applier *applier;
	RowFilter *filter;
	List *bystanders;

	UnregisterSnapshot(snapshot);
	baseline_check_mergeable(baselines);
	if (baselines == NIL)
		return;
	if (projection->kind == KIND_QUERY)
	{
		extent.rows = rows;
		query_rebuild_run(&extent, projection, force);
		return;
	}
	applier = user_code_open(projection, linitial(extent.lanes));
	if (applier->shared_keys)
		claim_keys_for_control(projection->id);
	applier->replay_until = PG_INT64_MAX;
	filter = row_filter_open(fold_program(applier), rows);
	((Fold *) applier)->filter = &filter->base;

	bystanders = force ? NIL : bystanders_note(projection);
	delete_filtered(fold_program(applier), filter, extent.tenant);
	bystanders_check(projection, bystanders);

	foreach_ptr(Baseline, baseline, baselines)
	{
		Pass pass = pass_make(applier);

		applier->lane = baseline->shard->lane;
		applier->unseen = unapplied_read_never(baseline->shard, projection, letters);
		pass.position = baseline->floor;
		pass.upto = baseline->upto;
		pass.excluded = baseline->unapplied;
		if (extent.tenant != NULL && applier->lane->tenant == NULL)
			pass.tenants = list_make1(pstrdup(extent.tenant));
		if (pass.position < pass.upto)
			pass_run(&pass);
	}
	user_code_close(applier);
	rebuilds_restart(projection, extent.tenant);
}
