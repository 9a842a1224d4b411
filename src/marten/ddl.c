/*
 * ddl.c
 *		Creates tables in the shape that Marten 9.62 gives them.
 *
 * Column types and constraint names must match, or Marten's first migration
 * alters them.  Marten adds its own functions when it meets the tables.
 */
#include "postgres.h"

#include "catalog/namespace.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"

#include "base/names.h"
#include "marten/ddl.h"
#include "marten/marten.h"

#define TENANT_COLUMN "tenant_id varchar DEFAULT '" DEFAULT_TENANT "'"
#define NOW_BY_DEFAULT "timestamptz DEFAULT transaction_timestamp()"

/*
 * Creates a table as "owner".  Like Marten, it names the primary key after its columns,
 * given as key_name; the progression table passes NULL, and its key is named after the
 * table alone.
 */
static void
create_table(Oid owner, const char *schema, const char *name, const char *columns,
			 const char *key_name, const char *key, const char *suffix)
{
	char *constraint =
		key_name != NULL ? psprintf("pkey_%s_%s", name, key_name) : psprintf("pk_%s", name);

	if (compat_schema_aclcheck(get_namespace_oid(schema, false), owner, ACL_CREATE) != ACLCHECK_OK)
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for schema %s", schema),
				errhint("Role \"%s\" needs CREATE on it for table \"%s\".",
						GetUserNameFromId(owner, false), name));

	constraint[pg_mbcliplen(constraint, (int) strlen(constraint), NAMEDATALEN - 1)] = '\0';
	sql_run_once(owner,
				 psprintf("CREATE TABLE %s (%s, CONSTRAINT %s PRIMARY KEY (%s))%s",
						  quote_qualified_identifier(schema, name), columns,
						  quote_identifier(constraint), key, suffix),
				 NULL);
}

static void
create_streams(const char *schema, Tenancy tenancy, const char *id_type, const char *partitioning)
{
	bool single = tenancy == TENANCY_SINGLE;

	create_table(GetUserId(), schema, STREAMS_TABLE,
				 psprintf("%sid %s, type varchar, version bigint,"
						  " \"timestamp\" timestamptz NOT NULL DEFAULT now(),"
						  " created timestamptz NOT NULL DEFAULT now(), %s"
						  "compacted_version bigint NOT NULL DEFAULT 0,"
						  " is_archived boolean DEFAULT false",
						  single ? "" : TENANT_COLUMN ", ", id_type,
						  single ? TENANT_COLUMN ", " : ""),
				 single ? "id" : "tenant_id_id", single ? "id" : "tenant_id, id", partitioning);
}

static void
create_events(const char *schema, Tenancy tenancy, const char *id_type, const char *partitioning)
{
	bool partitioned = tenancy == TENANCY_PARTITIONED;
	char *events = quote_qualified_identifier(schema, EVENTS_TABLE);
	char *streams = quote_qualified_identifier(schema, STREAMS_TABLE);
	const char *foreign_key = "";

	if (tenancy == TENANCY_SINGLE)
		foreign_key = psprintf(", CONSTRAINT fkey_mt_events_stream_id FOREIGN KEY (stream_id)"
							   " REFERENCES %s (id) ON DELETE CASCADE",
							   streams);
	else if (tenancy == TENANCY_CONJOINED)
		foreign_key = psprintf(", CONSTRAINT fkey_mt_events_stream_id_tenant_id"
							   " FOREIGN KEY (tenant_id, stream_id) REFERENCES %s (tenant_id, id)",
							   streams);

	create_table(GetUserId(), schema, EVENTS_TABLE,
				 psprintf("seq_id bigint, id uuid NOT NULL, stream_id %s, version bigint NOT NULL,"
						  " data jsonb NOT NULL, bdata bytea, type varchar(500) NOT NULL,"
						  " \"timestamp\" timestamptz NOT NULL DEFAULT now(), " TENANT_COLUMN ","
						  " mt_dotnet_type varchar, is_archived boolean DEFAULT false%s",
						  id_type, foreign_key),
				 partitioned ? "seq_id_tenant_id" : "seq_id",
				 partitioned ? "seq_id, tenant_id" : "seq_id", partitioning);
	sql_run_once(GetUserId(),
				 psprintf("CREATE UNIQUE INDEX pk_mt_events_stream_and_version ON %s"
						  " (%sstream_id, version)",
						  events, tenancy == TENANCY_SINGLE ? "" : "tenant_id, "),
				 NULL);
	sql_run_once(GetUserId(),
				 psprintf("CREATE SEQUENCE %s OWNED BY %s.seq_id",
						  quote_qualified_identifier(schema, EVENTS_SEQUENCE), events),
				 NULL);
}

static void
create_progress_tables(const char *schema)
{
	create_table(
		GetUserId(), schema, PROGRESSION_TABLE,
		"name varchar, last_seq_id bigint, last_updated " NOW_BY_DEFAULT ","
		" mode varchar DEFAULT 'none', rebuild_threshold integer DEFAULT 0,"
		" assigned_node integer DEFAULT 0, heartbeat timestamptz, agent_status varchar(20),"
		" pause_reason text, running_on_node integer, warning_behind_threshold bigint,"
		" critical_behind_threshold bigint, failure_category varchar(50),"
		" failure_event_sequence bigint, failure_event_type varchar(500),"
		" failure_event_tenant_id varchar(500)",
		NULL, "name", "");
	create_table(
		GetUserId(), schema, FLOORS_TABLE,
		"name varchar, tenant_id varchar, floor bigint NOT NULL, last_updated " NOW_BY_DEFAULT,
		"name_tenant_id", "name, tenant_id", "");
	create_table(GetUserId(), schema, "mt_high_water_skips",
				 "ending_sequence bigint, starting_sequence bigint NOT NULL,"
				 " \"timestamp\" " NOW_BY_DEFAULT,
				 "ending_sequence", "ending_sequence", "");
}

void
ddl_create_store(const char *schema, Tenancy tenancy, bool text_streams)
{
	const char *id_type = text_streams ? "varchar" : "uuid";
	const char *partitioning =
		tenancy == TENANCY_PARTITIONED ? " PARTITION BY LIST (tenant_id)" : "";

	if (OidIsValid(get_relname_relid(EVENTS_TABLE, get_namespace_oid(schema, true))))
		ereport(ERROR, errcode(ERRCODE_DUPLICATE_TABLE),
				errmsg("schema \"%s\" already has a table " EVENTS_TABLE, schema),
				errhint("Call attach_store()."));
	if (!OidIsValid(get_namespace_oid(schema, true)))
		sql_run_once(GetUserId(), psprintf("CREATE SCHEMA %s", quote_identifier(schema)), NULL);

	create_streams(schema, tenancy, id_type, partitioning);
	create_events(schema, tenancy, id_type, partitioning);
	create_progress_tables(schema);
	if (tenancy == TENANCY_PARTITIONED &&
		!OidIsValid(get_relname_relid(REGISTRY_TABLE, get_namespace_oid(schema, false))))
		create_table(GetUserId(), schema, REGISTRY_TABLE,
					 "partition_value varchar, partition_suffix varchar", "partition_value",
					 "partition_value", "");
}

void
ddl_create_letters_table(const char *schema, Oid owner)
{
	create_table(
		owner, schema, LETTERS_TABLE,
		"id uuid, data jsonb NOT NULL, mt_last_modified " NOW_BY_DEFAULT ","
		" mt_version uuid NOT NULL DEFAULT md5(random()::text || clock_timestamp()::text)::uuid,"
		" mt_dotnet_type varchar",
		"id", "id", "");
}

/*
 * Creates the table for a projection's documents.
 *
 * Marten 7 and 8 want an integer for mt_version, and their migrations fail on
 * a bigint.  Their events table lacks bdata, which came after 9.2.  The first
 * releases of 9 lack it too, but widen an integer by themselves.
 */
void
ddl_create_document_table(const Store *store, const char *schema, const char *name, Oid id_type,
						  bool tenanted)
{
	bool is_wide =
		store->map != NULL || get_attnum(store->events.relid, "bdata") != InvalidAttrNumber;

	create_table(GetUserId(), schema, name,
				 psprintf("%sid %s, data jsonb NOT NULL, mt_last_modified " NOW_BY_DEFAULT ","
						  " mt_dotnet_type varchar, mt_version %s NOT NULL DEFAULT 0",
						  tenanted ? TENANT_COLUMN ", " : "",
						  format_type_be_qualified(id_type == TEXTOID ? VARCHAROID : id_type),
						  is_wide ? "bigint" : "integer"),
				 tenanted ? "tenant_id_id" : "id", tenanted ? "tenant_id, id" : "id", "");
}
