/*
 * routines.c
 *		The callbacks through which the rest of the extension reaches a Marten store.
 */
#include "postgres.h"

#include "miscadmin.h"

#include "base/relations.h"
#include "marten/append.h"
#include "marten/compaction.h"
#include "marten/ddl.h"
#include "marten/hot_cold.h"
#include "marten/letters.h"
#include "marten/mark_row.h"
#include "marten/marten.h"
#include "marten/progression.h"
#include "marten/routines.h"
#include "marten/shape.h"
#include "marten/streams.h"
#include "marten/tenants.h"

static void
report_problem(const Store *store)
{
	ereport(
		ERROR,
		errcode(OidIsValid(store->namespace) ? ERRCODE_UNDEFINED_TABLE : ERRCODE_UNDEFINED_SCHEMA),
		errmsg("not a Marten event store: %s", store->problem),
		store->lacks_arrival
			? errhint("Call attach_store() again, and rebuild the projections.")
			: errhint("Let Marten create its tables, or call create_store() or attach_table()."));
}

/*
 * Checks the caller's rights to the store's other tables, and creates the table of letters
 * if it is missing.  Each table is later reached as its own owner, which must not let the
 * caller do more than it could itself.
 */
static void
prepare(Store *store)
{
	const AclMode all = ACL_SELECT | ACL_INSERT | ACL_UPDATE | ACL_DELETE;
	const Oid relids[] = {marten_of(store)->progression.relid,
						  store_find_table(store, LETTERS_TABLE).relid, store->streams.relid,
						  store_find_table(store, FLOORS_TABLE).relid};
	const AclMode rights[] = {all, all, ACL_SELECT, ACL_SELECT};

	for (size_t i = 0; i < lengthof(relids); i++)
	{
		if (OidIsValid(relids[i]))
			relations_check_rights(relids[i], GetUserId(), rights[i]);
	}
	if (!store->replica && !OidIsValid(store_find_table(store, LETTERS_TABLE).relid))
		ddl_create_letters_table(store->name, store->events.owner);
}

static bool
is_tombstone(const char *type, size_t length)
{
	static const char alias[] = "tombstone";
	static const char full[] = MARTEN_NAMESPACE "Tombstone";

	return (length == sizeof(alias) - 1 && memcmp(type, alias, sizeof(alias) - 1) == 0) ||
		   (length == sizeof(full) - 1 && memcmp(type, full, sizeof(full) - 1) == 0);
}

static void
check_name(const char *name)
{
	if (pg_strcasecmp(name, MARK_ROW_NAME) == 0 || pg_strcasecmp(name, "AllProjections") == 0 ||
		pg_strncasecmp(name, MARK_ROW_NAME ":", strlen(MARK_ROW_NAME ":")) == 0)
		ereport(ERROR, errcode(ERRCODE_RESERVED_NAME),
				errmsg("projection name \"%s\" is reserved by Marten", name));
}

const SourceRoutine marten_source = {
	.describe = shape_describe,
	.report_problem = report_problem,
	.prepare = prepare,
	.list_tenants = tenants_list,
	.create_tenant = tenants_add,
	.is_filler = is_tombstone,
	.list_stream_events = streams_list_events,
	.list_stream_tenants = streams_list_tenants,
	.stream_has_type = streams_has_type,
	.sample_stream_types = streams_sample_types,
	.has_streams = streams_exist_for,
	.count_history = compaction_count_history,
	.visit_streams = compaction_visit_streams,
	.remove_stream = streams_remove,
	.trim = streams_trim,
	.append = append_event,
};

const LedgerRoutine marten_ledger = {
	.check_name = check_name,
	.read_position = progression_read,
	.write_position = progression_write,
	.list_shards = progression_list_names,
	.read_floor = progression_read_floor,
	.is_claimed = hot_cold_is_locked,
	.write_mark = mark_row_write,
	.write_heartbeat = progression_beat,
	.encode_letter = letters_to_json,
	.write_letter = letters_write,
	.visit_letters = letters_visit,
	.delete_letters = letters_delete,
};
