/*
 * store.c
 *		An event store's tables, the rights to them, and its stream ids.
 */
#include "postgres.h"

#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#include "store/store.h"

const char *const store_tenancy_words[] = {"single", "conjoined", "partitioned", NULL};
const char *const store_casing_words[] = {"pascal", "camel", "snake", NULL};
const char *const store_append_mode_words[] = {"auto", "quick", "rich", NULL};

/*
 * Looks up a table's owner and name, without a lock.  The result is zeroed if the relation
 * is no table.
 */
StoreTable
store_describe_table(Oid relid)
{
	StoreTable table = {0};
	HeapTuple tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relid));
	Form_pg_class class;

	if (!HeapTupleIsValid(tuple))
		return table;
	class = (Form_pg_class) GETSTRUCT(tuple);
	if (class->relkind == RELKIND_RELATION || class->relkind == RELKIND_PARTITIONED_TABLE)
	{
		table.relid = relid;
		table.owner = class->relowner;
		table.name = quote_qualified_identifier(get_namespace_name(class->relnamespace),
												NameStr(class->relname));
	}
	ReleaseSysCache(tuple);
	return table;
}

StoreTable
store_find_table(const Store *store, const char *name)
{
	return store_describe_table(get_relname_relid(name, store->namespace));
}

/*
 * Has the role the rights of the events table's owner?  Once the events table is gone,
 * only a superuser counts as the owner.
 */
bool
store_is_owned_by(const Store *store, Oid role)
{
	return OidIsValid(store->events.owner) ? has_privs_of_role(role, store->events.owner)
										   : superuser_arg(role);
}

bool
store_may_select(const StoreTable *table, Oid role)
{
	Oid namespace = get_rel_namespace(table->relid);

	return OidIsValid(namespace) &&
		   compat_schema_aclcheck(namespace, role, ACL_USAGE) == ACLCHECK_OK &&
		   pg_class_aclcheck(table->relid, role, ACL_SELECT) == ACLCHECK_OK;
}

/*
 * Raises an error unless the role may read all rows of the table.  Events are read from
 * the partitions, past the executor, so its checks are made here.  Row-level security is
 * refused, since a shard would pass the hidden rows for good.
 */
void
store_check_readable(const StoreTable *table, Oid role)
{
	if (!store_may_select(table, role))
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for table %s", table->name),
				errhint("Role \"%s\" needs SELECT on it, and USAGE on its schema.",
						GetUserNameFromId(role, false)));
	if (check_enable_rls(table->relid, role, true) == RLS_ENABLED)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("row-level security on table %s applies to role \"%s\"", table->name,
					   GetUserNameFromId(role, false)),
				errdetail("A projection would pass the hidden events without applying them."),
				errhint("Let the table's owner or a role with BYPASSRLS own the projection."));
}

static void
explain_stream_identity(void *store)
{
	errhint("Store \"%s\" identifies its streams by uuid.", ((const Store *) store)->name);
}

/* Converts a stream id from text to the type in which the store keeps it. */
Value
store_parse_stream(const Store *store, const char *stream)
{
	ErrorContextCallback callback = {error_context_stack, explain_stream_identity,
									 unconstify(Store *, store)};
	Datum id;

	if (store->text_streams)
		return value_text(stream);

	error_context_stack = &callback;
	id = DirectFunctionCall1(uuid_in, CStringGetDatum(stream));
	error_context_stack = callback.previous;
	return value_of(UUIDOID, id);
}

/* Converts a stored stream id to text. */
char *
store_format_stream(const Store *store, Datum stream)
{
	return store->text_streams ? TextDatumGetCString(stream)
							   : DatumGetCString(DirectFunctionCall1(uuid_out, stream));
}

void
store_report_unknown_stream(const Store *store, const char *stream)
{
	ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
			errmsg("store \"%s\" has no stream \"%s\"", store->name, stream),
			errhint("Check the id, and the tenant, against %s.", store->streams_name));
}
