/*
 * shape.c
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
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "base/names.h"
#include "marten/marten.h"
#include "marten/shape.h"

static const ColumnMap column_map = {.fields = {"seq_id", "id", "stream_id", "version", "type",
												"data", "timestamp", "tenant_id", "headers",
												"correlation_id", "causation_id", "user_name",
												"mt_dotnet_type", "bdata", "stream_id"},
									 .is_skipped = "is_skipped",
									 .is_archived = "is_archived"};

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

/*
 * Adds to "missing" each column that is absent or of the wrong type, and finds out whether
 * streams are identified by text or by uuid.
 */
static void
check_columns(Store *store, StringInfo missing)
{
	Oid events = store->events.relid;

	store->text_streams = event_column_fits(column_type(events, "stream_id"), TEXTOID);
	for (int field = 0; field < EVENT_NATTS; field++)
	{
		if (field < EVENT_FIRST_OPTIONAL ||
			get_attnum(events, column_map.fields[field]) != InvalidAttrNumber)
			require_column(missing, events, column_map.fields[field],
						   store_column_type(store, field));
	}
	require_column(missing, store->streams.relid, "id", store_column_type(store, EVENT_STREAM_KEY));
	require_column(missing, store->streams.relid, "type", TEXTOID);
	require_column(missing, store->streams.relid, "version", INT8OID);
	require_column(missing, store->streams.relid, "tenant_id", TEXTOID);
	if (store->replica)
		return;
	require_column(missing, marten_of(store)->progression.relid, "name", TEXTOID);
	require_column(missing, marten_of(store)->progression.relid, "last_seq_id", INT8OID);
	require_column(missing, marten_of(store)->progression.relid, "last_updated", TIMESTAMPTZOID);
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

static bool
is_keyed_by_tenant(Oid relid)
{
	Oid constraint;

	return bms_is_member(get_attnum(relid, "tenant_id") - FirstLowInvalidHeapAttributeNumber,
						 get_primary_key_attnos(relid, true, &constraint));
}

static Tenancy
read_tenancy(const Store *store)
{
	char *column = partition_column(store->events.relid);

	if (column != NULL && strcmp(column, "tenant_id") == 0)
		return TENANCY_PARTITIONED;
	return is_keyed_by_tenant(store->streams.relid) ? TENANCY_CONJOINED : TENANCY_SINGLE;
}

/*
 * Finds the table that lists a partitioned store's tenants.  Marten keeps the tenant
 * registry in its document schema.  If that is not the event schema, take the owner's only
 * registry that serves no other store.
 */
static StoreTable
find_registry(const Store *store)
{
	StoreTable registry;
	SqlResult found;

	if (store->registry_name != NULL)
		return store_describe_table(names_find_relation(store->registry_name, true));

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
		return store_describe_table(DatumGetObjectId(sql_value(&found).datum));
	return registry;
}

/* Finds the sequence, and for a partitioned store the tenant registry. */
static void
read_numbering(Store *store, StringInfo missing)
{
	store->sequence = get_relname_relid(EVENTS_SEQUENCE, store->namespace);
	if (store_is_partitioned(store))
	{
		marten_of(store)->registry = find_registry(store);
		if (!OidIsValid(marten_of(store)->registry.relid))
			note_missing(missing, "table " REGISTRY_TABLE " (name it with tenant_registry)");
		else
		{
			require_column(missing, marten_of(store)->registry.relid, "partition_value", TEXTOID);
			require_column(missing, marten_of(store)->registry.relid, "partition_suffix", TEXTOID);
		}
	}
	else if (!store->replica && get_rel_relkind(store->sequence) != RELKIND_SEQUENCE)
		note_missing(missing, "sequence " EVENTS_SEQUENCE);
}

/* Fills in the store's shape, or its problem. */
void
shape_describe(Store *store)
{
	static const char *const telemetry[] = {"heartbeat", "agent_status", "pause_reason",
											"running_on_node", NULL};
	static const char *const failure[] = {"failure_category", "failure_event_sequence",
										  "failure_event_type", "failure_event_tenant_id", NULL};
	StringInfoData missing;

	store->details = palloc0(sizeof(Marten));
	store->events_name = EVENTS_TABLE;
	store->streams_name = STREAMS_TABLE;
	store->columns = column_map;
	store->namespace = get_namespace_oid(store->name, true);
	if (!OidIsValid(store->namespace))
	{
		store->problem = psprintf("schema \"%s\" does not exist", store->name);
		return;
	}

	initStringInfo(&missing);
	store->events = require_table(store, &missing, EVENTS_TABLE);
	store->streams = require_table(store, &missing, STREAMS_TABLE);
	if (!store->replica)
		marten_of(store)->progression = require_table(store, &missing, PROGRESSION_TABLE);
	if (missing.len == 0)
	{
		check_columns(store, &missing);
		store->tenancy = read_tenancy(store);
		if (store_is_partitioned(store) || is_keyed_by_tenant(store->events.relid))
			store->published_tenant = "tenant_id";
		read_numbering(store, &missing);
		store->has_telemetry = has_columns(marten_of(store)->progression.relid, telemetry);
		marten_of(store)->has_failure_columns =
			has_columns(marten_of(store)->progression.relid, failure);
	}
	store->relids = list_make5_oid(store->events.relid, store->streams.relid,
								   marten_of(store)->progression.relid,
								   marten_of(store)->registry.relid, store->sequence);
	store->relids = lappend_oid(store->relids, store_find_table(store, LETTERS_TABLE).relid);
	if (missing.len > 0)
		store->problem = psprintf("schema \"%s\" lacks %s", store->name, missing.data);
}
