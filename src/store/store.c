/*
 * store.c
 *		Reads the shape of a Marten event store from the system catalogs.
 *
 * Nothing here locks a table.  Marten adds a tenant under an exclusive lock on
 * mt_events, and appends would queue behind it while it waited for us.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_partitioned_table.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/syscache.h"

#include "base/compat.h"
#include "base/names.h"
#include "base/sql.h"
#include "store/event.h"
#include "store/store.h"

const char *const store_tenancy_words[] = {"single", "conjoined", "partitioned", NULL};
const char *const store_casing_words[] = {"pascal", "camel", "snake", NULL};
const char *const store_append_mode_words[] = {"auto", "quick", "rich", NULL};

static StoreTable
describe_table(Oid relid)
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
	return describe_table(get_relname_relid(name, store->namespace));
}

static Oid
column_type(Oid relid, const char *column)
{
	return get_atttype(relid, get_attnum(relid, column));
}

static bool
has_columns(Oid relid, const char *const *columns)
{
	for (; *columns != NULL; columns++)
	{
		if (get_attnum(relid, *columns) == InvalidAttrNumber)
			return false;
	}
	return true;
}

static void
note_missing(StringInfo missing, const char *what)
{
	appendStringInfo(missing, "%s%s", missing->len > 0 ? ", " : "", what);
}

static void
require_column(StringInfo missing, Oid relid, const char *column, Oid type)
{
	if (!event_column_fits(column_type(relid, column), type))
		note_missing(missing, psprintf("column %s.%s of type %s", get_rel_name(relid), column,
									   format_type_be(type)));
}

static StoreTable
require_table(const Store *store, StringInfo missing, const char *name)
{
	StoreTable table = store_find_table(store, name);

	if (!OidIsValid(table.relid))
		note_missing(missing, psprintf("table %s", name));
	return table;
}

static void
check_columns(Store *store, StringInfo missing)
{
	Oid events = store->events.relid;
	Oid stream_type;

	store->text_streams = event_column_fits(column_type(events, "stream_id"), TEXTOID);
	stream_type = store->text_streams ? TEXTOID : UUIDOID;

	for (int field = 0; field < EVENT_NFIELDS; field++)
	{
		const EventColumn *column = &event_columns[field];

		if (field != EVENT_STREAM_KEY &&
			(column->required || get_attnum(events, column->name) != InvalidAttrNumber))
			require_column(missing, events, column->name,
						   field == EVENT_STREAM_ID ? stream_type : column->type);
	}
	require_column(missing, store->streams.relid, "id", stream_type);
	require_column(missing, store->streams.relid, "type", TEXTOID);
	require_column(missing, store->streams.relid, "version", INT8OID);
	require_column(missing, store->streams.relid, "tenant_id", TEXTOID);
	require_column(missing, store->progression.relid, "name", TEXTOID);
	require_column(missing, store->progression.relid, "last_seq_id", INT8OID);
	require_column(missing, store->progression.relid, "last_updated", TIMESTAMPTZOID);
}

/* The column by which a table is partitioned, or NULL. */
static char *
partition_column(Oid relid)
{
	HeapTuple tuple = SearchSysCache1(PARTRELID, ObjectIdGetDatum(relid));
	Form_pg_partitioned_table key;
	char *column = NULL;

	if (!HeapTupleIsValid(tuple))
		return NULL;
	key = (Form_pg_partitioned_table) GETSTRUCT(tuple);
	if (key->partstrat == PARTITION_STRATEGY_LIST)
		column = get_attname(relid, key->partattrs.values[0], true);
	ReleaseSysCache(tuple);
	return column;
}

static Tenancy
read_tenancy(const Store *store)
{
	char *column = partition_column(store->events.relid);
	Oid constraint;
	Bitmapset *key;

	if (column != NULL && strcmp(column, "tenant_id") == 0)
		return TENANCY_PARTITIONED;

	key = get_primary_key_attnos(store->streams.relid, true, &constraint);
	return bms_is_member(get_attnum(store->streams.relid, "tenant_id") -
							 FirstLowInvalidHeapAttributeNumber,
						 key)
			   ? TENANCY_CONJOINED
			   : TENANCY_SINGLE;
}

/*
 * Marten keeps the tenant registry in its document schema.  If that is not the
 * event schema, take the owner's only registry that serves no other store.
 */
static StoreTable
find_registry(const Store *store)
{
	StoreTable registry;
	SqlResult found;

	if (store->registry_name != NULL)
		return describe_table(names_find_relation(store->registry_name, true));

	registry = store_find_table(store, REGISTRY_TABLE);
	if (OidIsValid(registry.relid))
		return registry;

	found = sql_run_once(store->events.owner,
						 "SELECT r.oid FROM pg_class r"
						 " WHERE r.relname = '" REGISTRY_TABLE "' AND r.relkind = 'r'"
						 " AND r.relowner = $1 AND NOT EXISTS (SELECT FROM pg_class e"
						 "  WHERE e.relnamespace = r.relnamespace AND e.relkind = 'p'"
						 "  AND e.relname = '" EVENTS_TABLE "')",
						 VALUES(value_of(OIDOID, store->events.owner)));
	if (found.count == 1 && sql_next(&found))
		return describe_table(DatumGetObjectId(sql_value(&found).datum));
	return registry;
}

static void
read_numbering(Store *store, StringInfo missing)
{
	store->sequence = get_relname_relid(EVENTS_SEQUENCE, store->namespace);
	if (store_is_partitioned(store))
	{
		store->registry = find_registry(store);
		if (!OidIsValid(store->registry.relid))
			note_missing(missing, "table " REGISTRY_TABLE " (name it with tenant_registry)");
		else
		{
			require_column(missing, store->registry.relid, "partition_value", TEXTOID);
			require_column(missing, store->registry.relid, "partition_suffix", TEXTOID);
		}
	}
	else if (get_rel_relkind(store->sequence) != RELKIND_SEQUENCE)
		note_missing(missing, "sequence " EVENTS_SEQUENCE);
}

/* Fills in the store's shape, or its problem. */
void
store_read_shape(Store *store)
{
	static const char *const telemetry[] = {"heartbeat", "agent_status", "pause_reason",
											"running_on_node", NULL};
	static const char *const failure[] = {"failure_category", "failure_event_sequence",
										  "failure_event_type", "failure_event_tenant_id", NULL};
	StringInfoData missing;

	store->namespace = get_namespace_oid(store->name, true);
	if (!OidIsValid(store->namespace))
	{
		store->problem = psprintf("schema \"%s\" does not exist", store->name);
		return;
	}

	initStringInfo(&missing);
	store->events = require_table(store, &missing, EVENTS_TABLE);
	store->streams = require_table(store, &missing, STREAMS_TABLE);
	store->progression = require_table(store, &missing, PROGRESSION_TABLE);
	if (missing.len == 0)
	{
		check_columns(store, &missing);
		store->tenancy = read_tenancy(store);
		read_numbering(store, &missing);
		store->has_telemetry = has_columns(store->progression.relid, telemetry);
		store->has_failure_columns = has_columns(store->progression.relid, failure);
	}
	if (missing.len > 0)
		store->problem = psprintf("schema \"%s\" lacks %s", store->name, missing.data);
}

void
store_check_usable(const Store *store)
{
	if (store->problem != NULL)
		ereport(ERROR,
				errcode(OidIsValid(store->namespace) ? ERRCODE_UNDEFINED_TABLE
													 : ERRCODE_UNDEFINED_SCHEMA),
				errmsg("not a Marten event store: %s", store->problem),
				errhint("Let Marten create its tables, or call create_store()."));
}

/* Once the events table is gone, only a superuser counts as the owner. */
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
 * Events are read from the partitions, past the executor, so its checks are
 * made here.  Hidden rows would be passed for good, hence the second one.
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

/* Spells a PascalCase JSON key as the application's serializer does. */
char *
store_json_key(JsonCasing casing, const char *pascal)
{
	StringInfoData key;

	initStringInfo(&key);
	for (const char *c = pascal; *c != '\0'; c++)
	{
		bool lower = casing == CASING_SNAKE || (casing == CASING_CAMEL && c == pascal);

		if (casing == CASING_SNAKE && c != pascal && *c >= 'A' && *c <= 'Z')
			appendStringInfoChar(&key, '_');
		appendStringInfoChar(&key, (char) (lower ? pg_ascii_tolower(*c) : *c));
	}
	return key.data;
}
