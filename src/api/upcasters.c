/*
 * upcasters.c
 *		The SQL functions and the view for upcasters.
 */
#include "postgres.h"

#include "funcapi.h"

#include "api/args.h"
#include "api/resolve.h"
#include "base/locks.h"
#include "base/names.h"
#include "catalog/cache.h"
#include "catalog/rights.h"
#include "registry/upcaster_commands.h"
#include "rules/rules.h"
#include "store/source.h"

/* As in the events table. */
#define MAX_TYPE_LENGTH 500

PG_FUNCTION_INFO_V1(pd_create_upcaster);
PG_FUNCTION_INFO_V1(pd_drop_upcaster);
PG_FUNCTION_INFO_V1(pd_list_upcasters);

static char *
read_type(const Args *args, const char *name)
{
	char *type = args_required_text(args, name);

	if (pg_mbstrlen(type) > MAX_TYPE_LENGTH)
		ereport(ERROR, errcode(ERRCODE_NAME_TOO_LONG),
				errmsg("%s can have at most %d characters", name, MAX_TYPE_LENGTH));
	return type;
}

/*
 * Locks the definitions, and returns the call's store as read under that lock.  Rights are
 * checked first, so that a role without them blocks nobody.
 */
static Store *
lock_store(const Args *args)
{
	rights_check_store_owner(resolve_store(args));
	locks_take(LOCK_DEFINITIONS, 0, ExclusiveLock);
	return resolve_store(args);
}

Datum
pd_create_upcaster(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	Upcaster upcaster = {0};
	char *data = args_text(&args, "data");
	Store *store;

	upcaster.event_type = read_type(&args, "event_type");
	upcaster.to_type = read_type(&args, "to_type");
	if (data != NULL && strlen(data) > (size_t) MAX_RULES_BYTES)
		ereport(ERROR, errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("data is longer than %d bytes", MAX_RULES_BYTES));
	upcaster.data = data != NULL ? names_trim(data) : NULL;

	store = lock_store(&args);
	source_check_usable(store);
	upcaster_commands_create(store, &upcaster, args_flag(&args, "replace"));
	PG_RETURN_VOID();
}

Datum
pd_drop_upcaster(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	char *event_type = read_type(&args, "event_type");

	upcaster_commands_drop(lock_store(&args), event_type, args_flag(&args, "if_exists"));
	PG_RETURN_VOID();
}

Datum
pd_list_upcasters(PG_FUNCTION_ARGS)
{
	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr(Store, store, cache_get()->stores)
	{
		if (!rights_may_read(store))
			continue;
		foreach_ptr(Upcaster, upcaster, store->upcasters)
			args_return_row(fcinfo,
							VALUES(value_text(store->name), value_text(upcaster->event_type),
								   value_text(upcaster->to_type), value_text(upcaster->data),
								   value_role(upcaster->owner)));
	}
	return (Datum) 0;
}
