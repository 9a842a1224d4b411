/*
 * projections.c
 *		SQL functions that create and drop projections, and those for handlers.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "api/options.h"
#include "api/resolve.h"
#include "base/locks.h"
#include "base/names.h"
#include "pass/user_code.h"
#include "registry/drop.h"
#include "registry/membership.h"
#include "registry/queries.h"
#include "registry/register.h"
#include "store/source.h"

PG_FUNCTION_INFO_V1(pd_create_subscription);
PG_FUNCTION_INFO_V1(pd_create_consumer);
PG_FUNCTION_INFO_V1(pd_create_projection);
PG_FUNCTION_INFO_V1(pd_create_table_projection);
PG_FUNCTION_INFO_V1(pd_create_document_projection);
PG_FUNCTION_INFO_V1(pd_create_query_projection);
PG_FUNCTION_INFO_V1(pd_drop_projection);
PG_FUNCTION_INFO_V1(pd_create_composite);
PG_FUNCTION_INFO_V1(pd_drop_composite);
PG_FUNCTION_INFO_V1(pd_current_shard);
PG_FUNCTION_INFO_V1(pd_is_replay);

/* The body of every create function. */
static Datum
create(FunctionCallInfo fcinfo, ProjectionKind kind)
{
	Args args = args_of_command(fcinfo);
	Registration registration = {.replace = args_flag(&args, "replace"),
								 .keep_rows = args_flag(&args, "keep_rows")};
	Store *store = resolve_store(&args);
	Projection *projection;

	/* Check rights before locking, so that a role without them cannot hold up others. */
	source_check_usable(store);
	store_check_readable(&store->events, GetUserId());
	locks_take(LOCK_DEFINITIONS, 0, ExclusiveLock);
	store = resolve_store(&args);
	lane_recheck(store, true);

	projection = options_read(&args, store, kind);
	registration.target = args_text(&args, "target");
	registration.id_type = args_type(&args, "id_type");
	register_projection(projection, &registration);
	PG_RETURN_VOID();
}

Datum
pd_create_subscription(PG_FUNCTION_ARGS)
{
	return create(fcinfo, KIND_SUBSCRIPTION);
}

Datum
pd_create_consumer(PG_FUNCTION_ARGS)
{
	return create(fcinfo, KIND_CONSUMER);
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

/* create_query_projection().  It takes its store from the query. */
Datum
pd_create_query_projection(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	Store *store =
		queries_provide_store(args_required_text(&args, "query"), args_text(&args, "store"));

	lane_recheck(store, true);
	register_projection(options_read(&args, store, KIND_QUERY),
						&(Registration){.replace = args_flag(&args, "replace")});
	PG_RETURN_VOID();
}

/*
 * Finds the projection that a drop function names, and locks the definitions and its
 * shards.  Returns NULL after a notice if there is none and if_exists allows that.
 */
static Projection *
choose_to_drop(const Args *args, const char *noun)
{
	int flags =
		RESOLVE_WHOLE | RESOLVE_MEMBER | (args_flag(args, "if_exists") ? RESOLVE_IF_EXISTS : 0);
	Projection *projection = resolve_shards(args, flags).projection;

	if (projection != NULL)
	{
		locks_take(LOCK_DEFINITIONS, 0, ExclusiveLock);
		projection = resolve_shards(args, flags | RESOLVE_LOCK).projection;
	}
	if (projection == NULL)
		ereport(NOTICE,
				errmsg("%s \"%s\" does not exist, skipping", noun, args_text(args, "name")));
	return projection;
}

Datum
pd_drop_projection(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	Value keep_progress = args_value(&args, "keep_progress");
	Projection *projection = choose_to_drop(&args, "projection");

	if (projection != NULL)
	{
		drop_check_dependents(projection);
		drop_projection(projection, keep_progress.isnull ? projection->adopted
														 : DatumGetBool(keep_progress.datum));
	}
	PG_RETURN_VOID();
}

Datum
pd_create_composite(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	bool rebuild = args_flag(&args, "rebuild");
	Store *store = resolve_store(&args);

	source_check_usable(store);
	store_check_readable(&store->events, GetUserId());
	locks_take(LOCK_DEFINITIONS, 0, ExclusiveLock);
	membership_create(options_read_composite(&args, resolve_store(&args)), rebuild);
	PG_RETURN_VOID();
}

Datum
pd_drop_composite(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	Projection *composite = choose_to_drop(&args, "composite");

	if (composite != NULL)
		membership_drop(composite);
	PG_RETURN_VOID();
}

Datum
pd_current_shard(PG_FUNCTION_ARGS)
{
	const Applier *applier = user_code_active();

	if (applier == NULL || applier->lane == NULL)
		PG_RETURN_NULL();
	return value_text(names_with_tenant(applier->projection->identity, applier->lane->tenant))
		.datum;
}

Datum
pd_is_replay(PG_FUNCTION_ARGS)
{
	const Applier *applier = user_code_active();

	PG_RETURN_BOOL(applier != NULL && applier_is_replay(applier, applier->last_seq_id));
}
