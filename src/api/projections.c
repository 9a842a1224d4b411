/*
 * projections.c
 *		SQL functions that create and drop projections, and those for handlers.
 */
#include "postgres.h"

#include "catalog/losses.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/syscache.h"

#include "agent/claim.h"
#include "agent/control.h"
#include "agent/position.h"
#include "api/choose.h"
#include "api/options.h"
#include "api/rights.h"
#include "api/validate.h"
#include "apply/applier.h"
#include "base/locks.h"
#include "base/names.h"
#include "catalog/definitions.h"
#include "daemon/wake.h"

PG_FUNCTION_INFO_V1(pd_create_subscription);
PG_FUNCTION_INFO_V1(pd_create_projection);
PG_FUNCTION_INFO_V1(pd_create_table_projection);
PG_FUNCTION_INFO_V1(pd_create_document_projection);
PG_FUNCTION_INFO_V1(pd_drop_projection);
PG_FUNCTION_INFO_V1(pd_current_shard);
PG_FUNCTION_INFO_V1(pd_is_replay);

static void
add(Projection *projection, bool keep_rows)
{
	bool from_beginning = (projection->start_from == START_BEGINNING ||
						   projection->start_from == START_EXISTING_OR_BEGINNING) &&
						  projection->start_time == NO_START_TIME;
	bool started;

	validate_definition(projection);
	started = position_seed(projection);
	if (!started && from_beginning && !keep_rows)
		validate_tables_are_empty(projection);
	if (started && projection->has_new_table &&
		(projection->adopted || projection->start_from == START_INLINE_TO_ASYNC))
		validate_report_missing_documents(projection);
	definitions_save_projection(projection);
	losses_look(projection);
}

static bool
is_orphaned(const Projection *projection)
{
	return !SearchSysCacheExists1(AUTHOID, ObjectIdGetDatum(projection->owner));
}

/*
 * As with CREATE OR REPLACE, a superuser who changes an option must not come to
 * run the owner's code.  But nobody may give code to a role that is not theirs.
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

/* The positions stay, and so does everything that the start has decided. */
static void
replace(Projection *projection)
{
	Projection *existing;

	claim_for_control(projection->id, NULL);
	existing = cache_find_projection(cache_get(), projection->id);
	projection->not_before = existing->not_before;
	projection->adopted = existing->adopted;
	projection->stopped = existing->stopped;
	projection->owner = choose_owner(existing);

	validate_definition(projection);
	definitions_save_projection(projection);
	control_retry_now(projection);
}

/* False if the call is to do nothing. */
static bool
may_replace(const Projection *existing, const Projection *projection, bool replace_wanted)
{
	List *changes;

	if (!rights_may_control(existing))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("projection \"%s\" already exists, and belongs to another role",
					   existing->name));
	changes = definitions_list_changes(projection);
	if (changes == NIL)
		return replace_wanted && is_orphaned(existing);
	if (!replace_wanted)
		ereport(
			ERROR, errcode(ERRCODE_DUPLICATE_OBJECT),
			errmsg("projection \"%s\" already exists with another definition", existing->name),
			errdetail("It differs in %s.", names_join(changes)),
			errhint(
				"Pass replace => true to change it and keep its position, or give it a new version."));
	if (names_contain(changes, "key") || names_contain(changes, "tenant_key"))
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
	return true;
}

static Datum
create(FunctionCallInfo fcinfo, ProjectionKind kind)
{
	Args args = args_of_command(fcinfo);
	bool replace_wanted = args_flag(&args, "replace");
	bool keep_rows = args_flag(&args, "keep_rows");
	Store *store = choose_store(&args);
	Projection *projection;
	Projection *existing;

	store_check_usable(store);
	store_check_readable(&store->events, GetUserId());
	locks_take(LOCK_DEFINITIONS, 0, ExclusiveLock);
	store = choose_store(&args);
	lane_recheck(store, true);

	projection = options_read(&args, store, kind);
	existing = cache_find_projection(cache_get(), projection->id);
	if (existing == NULL || existing->version != projection->version)
		add(projection, keep_rows);
	else if (may_replace(existing, projection, replace_wanted))
		replace(projection);
	else
		PG_RETURN_VOID();

	wake_shards(projection, lane_list(store));
	PG_RETURN_VOID();
}

Datum
pd_create_subscription(PG_FUNCTION_ARGS)
{
	return create(fcinfo, KIND_SUBSCRIPTION);
}

Datum
pd_create_projection(PG_FUNCTION_ARGS)
{
	return create(fcinfo, KIND_PROJECTION);
}

Datum
pd_create_table_projection(PG_FUNCTION_ARGS)
{
	return create(fcinfo, KIND_TABLE);
}

Datum
pd_create_document_projection(PG_FUNCTION_ARGS)
{
	return create(fcinfo, KIND_DOCUMENT);
}

Datum
pd_drop_projection(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	Value keep_progress = args_value(&args, "keep_progress");
	int flags = CHOOSE_WHOLE | (args_flag(&args, "if_exists") ? CHOOSE_IF_EXISTS : 0);
	Projection *projection;
	ListCell *cell;

	projection = choose_shards(&args, flags).projection;
	if (projection != NULL)
	{
		locks_take(LOCK_DEFINITIONS, 0, ExclusiveLock);
		projection = choose_shards(&args, flags | CHOOSE_LOCK).projection;
	}
	if (projection == NULL)
	{
		ereport(NOTICE,
				errmsg("projection \"%s\" does not exist, skipping", args_text(&args, "name")));
		PG_RETURN_VOID();
	}

	foreach(cell, cache_list_projections(cache_get(), projection->store))
	{
		Projection *other = lfirst(cell);

		if (names_contain(other->after, projection->identity))
			ereport(ERROR, errcode(ERRCODE_DEPENDENT_OBJECTS_STILL_EXIST),
					errmsg("cannot drop projection \"%s\" because \"%s\" runs after it",
						   projection->name, other->name),
					errhint("Drop or replace that projection first."));
	}
	control_drop(projection,
				 keep_progress.isnull ? projection->adopted : DatumGetBool(keep_progress.datum));
	PG_RETURN_VOID();
}

Datum
pd_current_shard(PG_FUNCTION_ARGS)
{
	const Applier *applier = applier_active();

	if (applier == NULL || applier->lane == NULL)
		PG_RETURN_NULL();
	return value_text(names_with_tenant(applier->projection->identity, applier->lane->tenant))
		.datum;
}

Datum
pd_is_replay(PG_FUNCTION_ARGS)
{
	PG_RETURN_BOOL(applier_active() != NULL && applier_active()->replaying);
}
