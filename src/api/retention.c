/*
 * retention.c
 *		SQL functions that remove events.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "funcapi.h"
#include "utils/builtins.h"

#include "api/args.h"
#include "api/resolve.h"
#include "base/locks.h"
#include "catalog/rights.h"
#include "control/retention.h"
#include "store/map.h"
#include "store/source.h"

PG_FUNCTION_INFO_V1(pd_trim_store);
PG_FUNCTION_INFO_V1(pd_erase_stream);

/* The store of a call that deletes its events, which only its owner may make. */
static Store *
resolve_own_store(const Args *args)
{
	Store *store = resolve_store(args);

	args_require_read_committed(args);
	source_check_usable(store);
	rights_check_store_owner(store);
	return store;
}

/* trim_store(): returns how many events have gone, and a shard that has kept others. */
Datum
pd_trim_store(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	Store *store = resolve_own_store(&args);
	Value before = args_value(&args, "before");
	const char *held_by;
	int64 deleted;

	if (!before.isnull)
		map_require_field(store, "timestamp");
	else if (map_has_field(store, "timestamp"))
		ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("before must not be NULL, since the events of store \"%s\" have times",
					   store->name),
				errhint("Pass 'infinity' to remove all that have been read."));
	deleted = retention_trim(store, before.isnull ? DT_NOEND : DatumGetTimestampTz(before.datum),
							 &held_by);

	InitMaterializedSRF(fcinfo, 0);
	args_return_row(fcinfo, VALUES(value_int8(deleted), value_text(held_by)));
	return (Datum) 0;
}

/* erase_stream(): returns a row for each of the store's projections. */
Datum
pd_erase_stream(PG_FUNCTION_ARGS)
{
	Args args = args_of_command(fcinfo);
	char *stream = args_required_text(&args, "stream");

	(void) resolve_own_store(&args);
	locks_take(LOCK_DEFINITIONS, 0, ShareLock);
	InitMaterializedSRF(fcinfo, 0);
	foreach_ptr(Erased, erased,
				retention_erase(resolve_own_store(&args), stream, args_text(&args, "tenant")))
	{
		const Projection *projection = erased->projection;

		args_return_row(
			fcinfo, VALUES(value_text(projection->version > 1 ? psprintf("%s:V%d", projection->name,
																		 projection->version)
															  : projection->name),
						   value_text(erased->outcome)));
	}
	return (Datum) 0;
}
