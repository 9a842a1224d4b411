/*
 * register.c
 *		Adding and replacing a projection.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "agent/batch.h"
#include "agent/claim.h"
#include "agent/delivery.h"
#include "agent/tracker.h"
#include "base/locks.h"
#include "base/names.h"
#include "base/role.h"
#include "catalog/cache.h"
#include "catalog/definitions.h"
#include "catalog/emptied.h"
#include "catalog/rebuilds.h"
#include "catalog/rights.h"
#include "control/position.h"
#include "daemon/wake.h"
#include "marten/conventions.h"
#include "marten/ddl.h"
#include "recompute/history_check.h"
#include "registry/queries.h"
#include "registry/register.h"
#include "registry/validate.h"
#include "rules/key.h"

/*
 * Decides the schema and name of a document projection's table.  An unqualified name means
 * the store's schema, unless only the search path has such a table.
 */
static RangeVar *
name_document_table(const Projection *projection, const char *target)
{
	RangeVar *table;

	if (target != NULL)
		table = makeRangeVarFromNameList(compat_parse_name(names_trim(target)));
	else
	{
		table =
			makeRangeVar(NULL, conventions_table_name(projection->name, projection->version), -1);
		if (strlen(table->relname) >= NAMEDATALEN)
			ereport(ERROR, errcode(ERRCODE_NAME_TOO_LONG),
					errmsg("table name \"%s\" is too long", table->relname),
					errhint("Pass target."));
	}

	/* The schema of a mapped table is not ours to add to. */
	if (table->schemaname == NULL && projection->store->map != NULL)
	{
		Oid found = RelnameGetRelid(table->relname);

		table->schemaname = get_namespace_name(
			OidIsValid(found) ? get_rel_namespace(found) : RangeVarGetCreationNamespace(table));
	}
	if (table->schemaname == NULL &&
		(target == NULL ||
		 OidIsValid(get_relname_relid(table->relname, projection->store->namespace)) ||
		 !OidIsValid(RelnameGetRelid(table->relname))))
		table->schemaname = pstrdup(projection->store->name);
	return table;
}

/* Gives a document projection its table.  True if that had to be created. */
static bool
provide_document_table(Projection *projection, const Registration *registration)
{
	const Store *store = projection->store;
	RangeVar *table = name_document_table(projection, registration->target);
	Oid type = registration->id_type;
	bool is_new = !OidIsValid(RangeVarGetRelid(table, NoLock, true));
	Oid relid;

	if (is_new)
		ddl_create_document_table(store, table->schemaname, table->relname,
								  OidIsValid(type) ? type : key_document_type(projection),
								  store->tenancy != TENANCY_SINGLE ||
									  projection->tenant_key != NULL);
	relid = RangeVarGetRelid(table, NoLock, false);
	projection->tables = list_make1(names_of_relation(relid));

	/*
	 * Let the application query and clean the table.  TRIGGER is withheld, since it would
	 * let that role run code as the projection's owner.
	 */
	if (is_new && store->events.owner != GetUserId())
		sql_run_once(GetUserId(),
					 psprintf("GRANT SELECT, DELETE, TRUNCATE ON %s TO %s",
							  names_of_relation(relid),
							  quote_identifier(GetUserNameFromId(store->events.owner, false))),
					 NULL);
	if (!is_new && OidIsValid(type) &&
		!event_column_fits(get_atttype(relid, get_attnum(relid, "id")), type))
		ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
				errmsg("table %s exists, and has no column id of type %s", names_of_relation(relid),
					   format_type_be(type)),
				errhint("Leave out id_type."));
	return is_new;
}

/* A new projection: checks it, and gives each shard its start. */
static void
add(Projection *projection, bool keep_rows, bool has_new_table)
{
	bool from_beginning = (projection->start_from == START_BEGINNING ||
						   projection->start_from == START_EXISTING_OR_BEGINNING) &&
						  projection->start_time == NO_START_TIME;
	bool started;

	if (projection->kind == KIND_QUERY)
		queries_add(projection);
	validate_definition(projection);
	started = position_seed(projection);
	if (projection->kind == KIND_QUERY)
		queries_check_start(started, projection);
	else if (!started && from_beginning && !keep_rows)
		validate_tables_are_empty(projection);
	if (started && has_new_table &&
		(projection->adopted || projection->start_from == START_INLINE_TO_ASYNC))
		validate_report_missing_documents(projection);
	definitions_save_projection(projection);
	emptied_look(projection);
	history_note_start(projection);
}

/* Has the projection's owner been dropped? */
static bool
is_orphaned(const Projection *projection)
{
	return !SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(projection->owner));
}

/*
 * Returns the owner of a replaced projection.  As with CREATE OR REPLACE it stays the
 * same, so that the code does not come to run as a superuser who changes an option.  The
 * caller must have that role's rights, since it supplies code that runs with them.  An
 * orphan goes to the caller.
 */
static Oid
choose_owner(const Projection *existing)
{
	if (is_orphaned(existing))
	{
		ereport(WARNING, errcode(ERRCODE_WARNING),
				errmsg("projection \"%s\" now belongs to role \"%s\", and runs with its rights",
					   existing->name, GetUserNameFromId(GetUserId(), false)));
		return GetUserId();
	}
	if (!has_privs_of_role(GetUserId(), existing->owner))
		ereport(
			ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
			errmsg("must be owner of projection \"%s\" to replace it", existing->name),
			errhint("To take it over, drop it with keep_progress => true and create it again."));
	return existing->owner;
}

/*
 * Replaces a projection's definition.  Its positions stay, and so does all that its start
 * has decided.
 */
static void
replace(Projection *projection)
{
	Projection *existing;

	claim_for_control(projection_runner(cache_find_projection(cache_get(), projection->id))->id,
					  NULL);
	existing = cache_find_projection(cache_get(), projection->id);
	foreach_ptr(Lane, lane, lane_list(existing->store))
		batch_settle(projection_runner(existing), lane);
	delivery_prepare_for_change(existing);
	projection->not_before = existing->not_before;
	projection->adopted = existing->adopted;
	projection->stopped = existing->stopped;
	projection->owner = choose_owner(existing);
	projection->former_columns = validate_list_set_columns(existing);
	if (projection->kind == KIND_QUERY || existing->kind == KIND_QUERY)
		queries_replace(projection, existing);

	validate_definition(projection);
	definitions_save_projection(projection);
	rebuilds_restart(projection, NULL);

	/* Failed shards need not wait out their backoff. */
	foreach_ptr(Lane, lane, lane_list(projection->store))
	{
		Shard *shard =
			shard_read(existing->composite != NULL ? existing->composite : projection, lane);

		CHECK_FOR_INTERRUPTS();
		if (shard->failure.kind != FAILURE_NONE)
			tracker_change_shard(shard, &(Transition){.kind = ON_RETRY});
	}
	validate_parking(projection_runner(cache_find_projection(cache_get(), projection->id)));
}

/* Are these all options that a repeated call sets without "replace"?  Their defaults have changed once. */
static bool
are_policies(List *changes)
{
	foreach_ptr(char, option, changes)
	{
		if (strcmp(option, "on_error") != 0 && strcmp(option, "include_archived") != 0 &&
			strcmp(option, "delete_on") != 0)
			return false;
	}
	return true;
}

/*
 * Decides what a call does to a projection that exists: false for nothing, and an error
 * if it may not change it.  Otherwise it gives the new definition its settings.
 */
static bool
prepare_replace(const Projection *existing, Projection *projection, bool replace_wanted)
{
	List *changes;

	if (!rights_may_control(existing))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("projection \"%s\" already exists, and belongs to another role",
					   existing->name));
	if ((existing->kind == KIND_CONSUMER) != (projection->kind == KIND_CONSUMER))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("\"%s\" already exists, as a %s", existing->name,
					   projection_kind_words[existing->kind]),
				errhint("To go on from its position, drop it with keep_progress => true first."));
	changes = definitions_list_changes(projection);
	if (changes == NIL && !(replace_wanted && is_orphaned(existing)))
		return false;
	if (!replace_wanted && are_policies(changes) && !is_orphaned(existing))
	{
		ereport(NOTICE, errmsg("projection \"%s\" already exists, and this call changes its %s",
							   existing->name, names_join(changes)));
		projection->settings = existing->settings;
		return true;
	}
	if (!replace_wanted)
		ereport(
			ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
			errmsg("projection \"%s\" already exists with another definition", existing->name),
			errdetail("It differs in %s.", names_join(changes)),
			errhint(
				"Pass replace => true to change it and keep its position, or give it a new version."));
	if (projection->kind != KIND_CONSUMER &&
		(names_contain(changes, "key") || names_contain(changes, "tenant_key")))
		ereport(WARNING, errcode(ERRCODE_WARNING),
				errmsg("the key of projection \"%s\" changes", existing->name),
				errdetail("Its rows so far stay under their old keys."),
				errhint("Call rebuild()."));
	if (names_contain(changes, "tables") && projection_is_fold(projection))
		ereport(WARNING, errcode(ERRCODE_WARNING),
				errmsg("the target of projection \"%s\" changes", existing->name),
				errdetail("It keeps its position, so table %s gets only the later events.",
						  (char *) linitial(projection->tables)),
				errhint("Call rebuild(), unless that table has the rows so far."));
	projection->settings = role_keep_settings(existing->settings, projection->settings,
											  psprintf("projection \"%s\"", existing->name));
	return true;
}

/* Adds a projection, or changes the one of its name.  The same definition again changes nothing. */
void
register_projection(Projection *projection, const Registration *registration)
{
	bool has_new_table =
		projection->kind == KIND_DOCUMENT && provide_document_table(projection, registration);
	Projection *existing = cache_find_projection(cache_get(), projection->id);

	Assert(locks_hold(LOCK_DEFINITIONS, 0, ExclusiveLock));
	if (existing != NULL && existing->kind == KIND_COMPOSITE)
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
				errmsg("\"%s\" is the name of a composite", existing->name));
	if (existing == NULL || existing->version != projection->version)
		add(projection, registration->keep_rows, has_new_table);
	else if (prepare_replace(existing, projection, registration->replace))
		replace(projection);
	else
		return;
	wake_shards(existing != NULL ? projection_runner(existing) : projection,
				lane_list(projection->store));
}
