/*
 * rebuild.c
 *		Clearing a projection's rows and computing them again.
 *
 * The caller has locked the shards.  Rows are cleared with DELETE: TRUNCATE
 * would lock readers out, and show older snapshots an empty table.
 */
#include "postgres.h"

#include "access/table.h"
#include "catalog/losses.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"

#include "agent/claim.h"
#include "agent/dead_letters.h"
#include "agent/position.h"
#include "agent/rebuild.h"
#include "agent/tracker.h"
#include "apply/fold.h"
#include "apply/row_security.h"
#include "base/compat.h"
#include "base/names.h"
#include "base/relations.h"
#include "base/role.h"
#include "catalog/holes.h"
#include "catalog/skips.h"
#include "store/streams.h"

typedef struct StreamRebuild
{
	Shard *shard;
	const char *tenant;
	const char *stream;
} StreamRebuild;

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
clear_tables(const Projection *projection, List *tenants)
{
	List *tables = NIL;
	List *together = NIL;
	RoleScope scope;
	ListCell *cell;
	ListCell *tenant;

	role_make_constraints_immediate();
	role_enter_user_code(&scope, projection->owner, projection->settings);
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
	foreach(cell, tables)
	{
		check_cleared(projection, lfirst(cell), tenants);
		table_close(lfirst(cell), NoLock);
	}
	role_leave(&scope);
}

static int64
marten_floor(const Shard *shard)
{
	return progression_read_floor(shard->lane->store, shard->projection->name, shard->lane->tenant);
}

static void
restart(Shard *shard)
{
	int64 floor = marten_floor(shard);

	/* A rebuild that is itself begun again still has to go over all of the past. */
	shard->replay_until =
		Min(Max(shard->replay_until, shard_applied_upto(shard)), shard->valid_until);
	shard->rebuilding = shard->replay_until > floor;
	shard->replay_tenants = NIL;
	position_set(shard, floor);
}

void
rebuild_all(Projection *projection, List *lanes)
{
	ListCell *cell;

	clear_tables(projection, NIL);
	losses_forget(projection);
	letters_delete(projection->store, dead_letters_read(projection));
	foreach(cell, lanes)
	{
		CHECK_FOR_INTERRUPTS();
		restart(shard_read(projection, lfirst(cell)));
	}
}

static void
check_tenant_keyed(Applier *applier, void *arg)
{
	if (!fold_program(applier)->tenant_keyed)
		refuse_tenant(applier->projection,
					  "The primary key has no column tenant_id that is filled from the event.");
}

/*
 * On a conjoined store the shard serves every tenant.  Its position stays, and
 * a second cursor goes over the tenant's events up to it.
 */
void
rebuild_tenant(Projection *projection, Lane *lane, const char *tenant)
{
	Shard *shard = shard_read(projection, lane);
	List *tenants = shard->replay_tenants;
	List *letters = dead_letters_read(projection);
	ListCell *cell;

	if (projection_is_fold(projection))
		applier_run(projection, NULL, check_tenant_keyed, NULL);

	/* Its rows may have outlived its events, so this is no error. */
	if (lane->tenant == NULL && !streams_exist_for(lane->store, tenant))
		ereport(WARNING, errcode(ERRCODE_WARNING),
				errmsg("tenant \"%s\" has no streams in store \"%s\"", tenant, lane->store->name));

	/* Those that are under way start again, since they share the cursor. */
	if (!names_contain(tenants, tenant))
		tenants = lappend(tenants, pstrdup(tenant));
	clear_tables(projection, tenants);
	foreach(cell, tenants)
		letters_delete(projection->store, dead_letters_of_tenant(letters, lfirst(cell)));

	if (lane->tenant != NULL)
		restart(shard);
	else
	{
		shard->replay_tenants = tenants;
		shard->replay_seq_id = marten_floor(shard);
		shard_clear_failure(shard);
		tracker_publish_shard(shard, TRACK_STATUS, shard->progress.position);
	}
}

static void
check_stream_keyed(const Applier *applier, Value stream)
{
	const Projection *projection = applier->projection;
	const Program *program = projection_is_fold(projection) ? fold_program(applier) : NULL;

	if (program == NULL || !program->stream_keyed || projection->tenant_key != NULL)
		ereport(
			ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot rebuild one stream of \"%s\"", projection->name),
			errdetail(
				"Only a table or document projection with the default key has a row per stream."),
			errhint("Rebuild the whole projection, or one tenant."));
	if (!program->tenant_keyed && list_length(streams_list_tenants(projection->store, stream)) > 1)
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
	event.values[EVENT_STREAM_ID] = CStringGetTextDatum(streams_format_id(store, stream.datum));
	event.values[EVENT_TENANT_ID] = CStringGetTextDatum(tenant);
	event.nulls[EVENT_STREAM_KEY] = event.nulls[EVENT_STREAM_ID] = event.nulls[EVENT_TENANT_ID] =
		false;
	return event;
}

static void
replay_stream(Applier *applier, void *arg)
{
	StreamRebuild *rebuild = arg;
	Shard *shard = rebuild->shard;
	Store *store = shard->lane->store;
	Value stream = streams_parse_id(store, rebuild->stream);
	List *numbers = streams_list_events(store, stream, rebuild->tenant);
	List *skips = skips_read(shard);
	Event key = key_event(store, stream, rebuild->tenant);
	int64 floor = marten_floor(shard);
	int64 upto = names_contain(shard->replay_tenants, rebuild->tenant) ? shard->replay_seq_id
																	   : shard->progress.position;
	EventReader *reader;
	ListCell *cell;

	check_stream_keyed(applier, stream);
	if (applier->shared_keys)
		claim_turn_for_control(shard->projection->id);
	letters_delete(
		store, dead_letters_in_ranges(dead_letters_of_tenant(dead_letters_read(shard->projection),
															 shard->lane->tenant),
									  numbers));

	applier->replaying = true;
	applier->filter.excluded = event_merge_ranges(holes_read(shard), skips);
	reader = reader_open(shard->lane, &applier->filter);
	applier->begin(applier);
	if (!fold_delete_stream(applier, &key) && numbers == NIL)
		streams_report_unknown(store, rebuild->stream);

	foreach(cell, numbers)
	{
		int64 seq_id = ((SeqRange *) lfirst(cell))->first;
		Event *event = seq_id > floor && seq_id <= upto ? reader_read_one(reader, seq_id) : NULL;

		if (event != NULL)
			applier->apply(applier, event, 1);
		else if (seq_id <= upto)
			skips_restore_letters(shard, seq_id - 1, seq_id, skips);
	}
	applier->finish(applier);
	reader_close(reader);
}

/* Done at once, in the caller's transaction: an event that fails is the caller's error. */
void
rebuild_stream(Projection *projection, Lane *lane, const char *tenant, const char *stream)
{
	StreamRebuild rebuild = {shard_read(projection, lane), tenant, stream};

	applier_run(projection, lane, replay_stream, &rebuild);
}
