\echo Use "CREATE EXTENSION projection_daemon" to load this file. \quit

-- Whoever owns the schema can swap the tables below, and so run code as anyone.
DO $$
BEGIN
	IF NOT (SELECT r.rolsuper
			FROM pg_catalog.pg_namespace n JOIN pg_catalog.pg_roles r ON r.oid = n.nspowner
			WHERE n.nspname = 'projection_daemon') THEN
		RAISE insufficient_privilege USING
			MESSAGE = 'schema "projection_daemon" is not owned by a superuser',
			HINT = 'Drop or rename that schema, then create the extension.';
	END IF;
END
$$;

GRANT USAGE ON SCHEMA projection_daemon TO PUBLIC;
COMMENT ON SCHEMA projection_daemon IS 'functions, views and state of the projection_daemon extension';

CREATE TYPE event AS (
	seq_id bigint,
	id uuid,
	stream_id text,
	version bigint,
	type text,
	data jsonb,
	"timestamp" timestamptz,
	tenant_id text,
	headers jsonb,
	correlation_id text,
	causation_id text,
	user_name text,
	dotnet_type text,
	bdata bytea
);
COMMENT ON TYPE event IS 'an event, as handlers and rules receive it';

/*
 * Private tables.  Objects are named in text, since pg_upgrade refuses most
 * reg* columns.  A tenant of '' stands for a store that is not partitioned.
 */

CREATE TABLE store_definition (
	store text COLLATE "C" PRIMARY KEY,
	json_casing text NOT NULL,
	append_mode text NOT NULL,
	gap_grace interval NOT NULL,
	tenant_registry text
);
COMMENT ON TABLE store_definition IS 'private: attached stores';

CREATE TABLE armed_store (
	store text COLLATE "C" PRIMARY KEY
);
COMMENT ON TABLE armed_store IS 'private: stores that may run; not dumped, so that a restored one waits';

CREATE TABLE mark_state (
	store text COLLATE "C",
	tenant text COLLATE "C",
	mark bigint NOT NULL,
	sequence_value bigint NOT NULL,
	sequence_file bigint NOT NULL,
	table_file bigint NOT NULL,
	witness_seq_id bigint NOT NULL,
	witness_id uuid NOT NULL,
	history bigint[] NOT NULL,
	blocked_since timestamptz,
	holders text[],
	running_on_node integer,
	PRIMARY KEY (store, tenant)
) WITH (fillfactor = 50);
COMMENT ON TABLE mark_state IS 'private: high-water marks; not dumped, since they are computed again';

CREATE TABLE projection_definition (
	store text COLLATE "C",
	name text COLLATE "C",
	version integer,
	kind text NOT NULL,
	handler text,
	tables text[],
	rules jsonb,
	key text,
	shape text,
	columns text,
	dotnet_type text,
	tenant_key text,
	event_types text[],
	stream_type text,
	include_archived boolean NOT NULL,
	batch_size integer,
	timeout interval NOT NULL,
	after text[],
	on_error text NOT NULL,
	start_from text NOT NULL,
	start_sequence bigint,
	start_time timestamptz,
	owner regrole NOT NULL,
	settings text[] NOT NULL,
	not_before timestamptz,
	adopted boolean NOT NULL,
	stopped boolean NOT NULL,
	stages text[],
	members text,
	id_member text,
	version_member text,
	delete_on text[],
	old_defaults boolean NOT NULL DEFAULT true, -- the library writes false, and an older dump nothing
	former_columns text[],
	query text,
	read_columns text[],
	secret text, -- seals a query's aggregate states
	partitions integer,
	PRIMARY KEY (store, name, version)
);
COMMENT ON TABLE projection_definition IS 'private: registered projections';

CREATE TABLE shard_state (
	store text COLLATE "C",
	tenant text COLLATE "C",
	projection text COLLATE "C",
	stopped boolean,
	last_seq_id bigint NOT NULL,
	valid_until bigint,
	rebuilding boolean NOT NULL,
	replay_until bigint NOT NULL,
	replay_tenants text[],
	replay_seq_id bigint NOT NULL,
	attempts integer NOT NULL,
	next_retry_at timestamptz,
	failure_kind text NOT NULL,
	failure_sqlstate text,
	failure_message text,
	failure_context text,
	failure_seq_id bigint,
	failure_event_type text,
	failure_tenant text,
	conflict_at timestamptz,
	events_total bigint NOT NULL,
	errors_total bigint NOT NULL,
	rate float8 NOT NULL,
	running_on_node integer,
	heartbeat timestamptz,
	failure_member text,
	PRIMARY KEY (store, tenant, projection)
) WITH (fillfactor = 50);
COMMENT ON TABLE shard_state IS 'private: what Marten''s progression row has no place for';

CREATE TABLE shard_hole (
	store text COLLATE "C",
	tenant text COLLATE "C",
	projection text COLLATE "C",
	first_seq_id bigint,
	last_seq_id bigint NOT NULL,
	expires_at timestamptz NOT NULL,
	PRIMARY KEY (store, tenant, projection, first_seq_id)
);
COMMENT ON TABLE shard_hole IS 'private: numbers that a shard has passed and a late event may still fill';

CREATE TABLE shard_skip (
	store text COLLATE "C",
	tenant text COLLATE "C",
	projection text COLLATE "C",
	seq_id bigint,
	letter_id uuid NOT NULL,
	letter jsonb NOT NULL,
	PRIMARY KEY (store, tenant, projection, seq_id)
);
COMMENT ON TABLE shard_skip IS 'private: events passed over by skip_event()';

CREATE TABLE table_note (
	store text COLLATE "C" NOT NULL,
	projection text COLLATE "C" NOT NULL,
	name text COLLATE "C" NOT NULL,
	relid oid NOT NULL,
	file oid NOT NULL,
	lost boolean NOT NULL
);
CREATE INDEX ON table_note (store, projection, name);
-- A publication FOR ALL TABLES lets nobody delete from a table without an identity.
ALTER TABLE table_note REPLICA IDENTITY FULL;
COMMENT ON TABLE table_note IS 'private: owned tables that were seen with rows; dumped only if they have lost them';

CREATE TABLE installation ();
ALTER TABLE installation REPLICA IDENTITY FULL;
INSERT INTO installation DEFAULT VALUES;
COMMENT ON TABLE installation IS 'private: has a row unless these tables have been emptied';

SELECT pg_catalog.pg_extension_config_dump('store_definition', '');
SELECT pg_catalog.pg_extension_config_dump('projection_definition', '');
SELECT pg_catalog.pg_extension_config_dump('shard_state', '');
SELECT pg_catalog.pg_extension_config_dump('shard_hole', '');
SELECT pg_catalog.pg_extension_config_dump('shard_skip', '');
SELECT pg_catalog.pg_extension_config_dump('table_note', 'WHERE lost');

CREATE TABLE shard_parked (
	store text COLLATE "C",
	tenant text COLLATE "C",
	projection text COLLATE "C",
	behind bigint NOT NULL,
	seq_id bigint,
	event_tenant text,
	replay boolean, -- unused, but older dumps have it
	late boolean, -- it has landed in a hole
	keys bigint[], -- unused too
	new_keys integer, -- how many it was the first to hold; NULL in rows of an older release
	PRIMARY KEY (store, tenant, projection, seq_id)
);
COMMENT ON TABLE shard_parked IS 'private: dead letters that hold keys, and the events that wait behind them';
SELECT pg_catalog.pg_extension_config_dump('shard_parked', '');

CREATE TABLE shard_unseen (
	store text COLLATE "C",
	tenant text COLLATE "C",
	projection text COLLATE "C",
	discarded boolean,
	first_seq_id bigint,
	last_seq_id bigint NOT NULL,
	PRIMARY KEY (store, tenant, projection, discarded, first_seq_id)
);
COMMENT ON TABLE shard_unseen IS 'private: events of the past that a shard has never applied, and so are no replays';
SELECT pg_catalog.pg_extension_config_dump('shard_unseen', '');

CREATE TABLE history_incident (
	store text COLLATE "C" NOT NULL,
	projection text COLLATE "C" NOT NULL,
	tenant text COLLATE "C" NOT NULL,
	kind text NOT NULL,
	first_seq_id bigint NOT NULL,
	last_seq_id bigint NOT NULL,
	first_time timestamptz NOT NULL,
	last_time timestamptz NOT NULL,
	tenants bigint[], -- hashes; NULL for any
	streams bigint[], -- likewise
	detached oid NOT NULL,
	noted_at timestamptz NOT NULL,
	digest bigint NOT NULL DEFAULT 0, -- of the events in the detached partition
	fields bigint NOT NULL DEFAULT 0 -- a change counts only if one of these is read; 0 if in any case
);
CREATE INDEX ON history_incident (store, projection, tenant);
ALTER TABLE history_incident REPLICA IDENTITY FULL;
COMMENT ON TABLE history_incident IS 'private: what has happened to the events that a projection has passed';
SELECT pg_catalog.pg_extension_config_dump('history_incident', '');

CREATE TABLE shard_receipt (
	store text COLLATE "C",
	tenant text COLLATE "C",
	projection text COLLATE "C",
	partition integer, -- or -1 for all partitions, -2 for the events that a retry has offered
	numbers bigint[] NOT NULL, -- the first and the last of each range
	events bigint NOT NULL,
	PRIMARY KEY (store, tenant, projection, partition)
) WITH (fillfactor = 50);
COMMENT ON TABLE shard_receipt IS 'private: what a consumer''s readers have acknowledged beyond the position';
SELECT pg_catalog.pg_extension_config_dump('shard_receipt', '');

CREATE TABLE store_source (
	store text COLLATE "C" PRIMARY KEY,
	replica boolean NOT NULL,
	kind text,
	events text,
	columns text,
	filter text,
	sequence text,
	owner regrole,
	settings text[],
	number_column text,
	fields text[],
	uuid_streams boolean NOT NULL,
	type_may_fail boolean NOT NULL,
	id_seed uuid NOT NULL DEFAULT pg_catalog.gen_random_uuid()
);
COMMENT ON TABLE store_source IS 'private: stores that are mapped tables or replicas';

CREATE TABLE ledger_position (
	store text COLLATE "C",
	shard text COLLATE "C",
	last_seq_id bigint NOT NULL,
	PRIMARY KEY (store, shard)
) WITH (fillfactor = 50);
COMMENT ON TABLE ledger_position IS 'private: positions on mapped tables and replicas';

CREATE TABLE ledger_letter (
	store text COLLATE "C",
	id uuid,
	projection text NOT NULL,
	version integer NOT NULL,
	tenant text,
	seq_id bigint NOT NULL,
	sqlstate text,
	message text,
	context text,
	failed_at timestamptz,
	stream text,
	PRIMARY KEY (store, seq_id, id)
);
COMMENT ON TABLE ledger_letter IS 'private: dead letters of mapped tables and replicas';

SELECT pg_catalog.pg_extension_config_dump('store_source', '');
SELECT pg_catalog.pg_extension_config_dump('ledger_position', '');
SELECT pg_catalog.pg_extension_config_dump('ledger_letter', '');

CREATE TABLE replica_known (
	store text COLLATE "C",
	tenant text COLLATE "C",
	block bigint,
	events bigint[] NOT NULL,
	PRIMARY KEY (store, tenant, block)
);
COMMENT ON TABLE replica_known IS 'private: the events that a replica has had, by the publisher''s numbers';

CREATE TABLE replica_kept (
	store text COLLATE "C",
	leaf regclass,
	published bigint,
	key_hash bigint,
	PRIMARY KEY (store, leaf, published, key_hash)
);
COMMENT ON TABLE replica_kept IS 'private: rows that a replica''s publisher has deleted, and that a shard still needs';

CREATE TABLE replica_missed (
	store text COLLATE "C",
	tenant text COLLATE "C",
	projection text COLLATE "C",
	ranges bigint[] NOT NULL,
	PRIMARY KEY (store, tenant, projection)
);
COMMENT ON TABLE replica_missed IS 'private: numbers whose rows may have been gone when a replica''s shard went over them';

SELECT pg_catalog.pg_extension_config_dump('replica_known', '');
SELECT pg_catalog.pg_extension_config_dump('replica_kept', '');
SELECT pg_catalog.pg_extension_config_dump('replica_missed', '');

CREATE TABLE rebuild_state (
	store text COLLATE "C",
	projection text COLLATE "C",
	tenant text COLLATE "C",
	fill_upto bigint, -- unused, but older dumps have it
	id bigint NOT NULL UNIQUE,
	force boolean NOT NULL,
	state text NOT NULL,
	started_at timestamptz NOT NULL,
	exits integer NOT NULL,
	sqlstate text,
	message text,
	PRIMARY KEY (store, projection, tenant)
);
COMMENT ON TABLE rebuild_state IS 'private: online rebuilds';
SELECT pg_catalog.pg_extension_config_dump('rebuild_state', '');

/* What an online rebuild has computed so far.  None of it is dumped, so a restored rebuild starts again. */

CREATE TABLE scratch_state (
	rebuild bigint PRIMARY KEY,
	phase integer NOT NULL,
	fingerprint bigint NOT NULL,
	newest_function bigint NOT NULL,
	next_number bigint NOT NULL,
	tenants text[],
	places bigint[] NOT NULL,
	done float8 NOT NULL
);
COMMENT ON TABLE scratch_state IS 'private: how far an online rebuild is';

CREATE TABLE scratch_row (
	rebuild bigint,
	key_hash bigint,
	number bigint,
	contents bytea NOT NULL,
	PRIMARY KEY (rebuild, key_hash, number)
);
COMMENT ON TABLE scratch_row IS 'private: the rows of an online rebuild';

CREATE TABLE scratch_unique (
	rebuild bigint,
	value_hash bigint,
	PRIMARY KEY (rebuild, value_hash)
);
COMMENT ON TABLE scratch_unique IS 'private: the values that those rows have in unique indexes';

CREATE TABLE scratch_change (
	rebuild bigint,
	number bigint,
	keys bytea NOT NULL,
	PRIMARY KEY (rebuild, number)
);
COMMENT ON TABLE scratch_change IS 'private: the keys of those rows that may differ from the live ones';

CREATE TABLE scratch_failure (
	rebuild bigint,
	tenant text COLLATE "C",
	seq_id bigint,
	behind bigint NOT NULL,
	event_tenant text,
	new_keys integer NOT NULL,
	letter_id uuid,
	letter jsonb,
	PRIMARY KEY (rebuild, tenant, seq_id)
);
COMMENT ON TABLE scratch_failure IS 'private: the dead letters and parked events of an online rebuild';

/* Stores */

CREATE FUNCTION attach_store(
	store text,
	json_casing text DEFAULT NULL,
	append_mode text DEFAULT 'auto',
	gap_grace interval DEFAULT '3s',
	tenant_registry regclass DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_attach_store';
COMMENT ON FUNCTION attach_store IS 'serve the Marten event store in a schema';

CREATE FUNCTION attach_table(
	events regclass,
	columns text,
	filter text DEFAULT NULL,
	sequence regclass DEFAULT NULL,
	name text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_attach_table';
COMMENT ON FUNCTION attach_table IS 'serve the rows of any append-only table as events';

CREATE FUNCTION number_arrival()
RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'pd_number_arrival';
COMMENT ON FUNCTION number_arrival IS 'private: numbers the rows of a replica as they arrive';

CREATE FUNCTION create_store(store text, tenancy text DEFAULT 'single', stream_identity text DEFAULT 'uuid')
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_store';
COMMENT ON FUNCTION create_store IS 'create and attach an event store in Marten''s shape';

CREATE FUNCTION detach_store(store text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_detach_store';
COMMENT ON FUNCTION detach_store IS 'forget a store and its projections, leaving its data';

CREATE FUNCTION create_tenant(tenant text, store text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_add_tenant';
COMMENT ON FUNCTION create_tenant IS 'give a tenant its partitions and its sequence';

CREATE FUNCTION append(
	stream text,
	type text,
	data jsonb,
	tenant text DEFAULT NULL,
	expected_version bigint DEFAULT NULL,
	stream_type text DEFAULT NULL,
	store text DEFAULT NULL,
	headers jsonb DEFAULT NULL,
	correlation_id text DEFAULT NULL,
	causation_id text DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'pd_append';
COMMENT ON FUNCTION append(text, text, jsonb, text, bigint, text, text, jsonb, text, text)
	IS 'append one event and return the stream''s new version';

CREATE FUNCTION append(
	stream uuid,
	type text,
	data jsonb,
	tenant text DEFAULT NULL,
	expected_version bigint DEFAULT NULL,
	stream_type text DEFAULT NULL,
	store text DEFAULT NULL,
	headers jsonb DEFAULT NULL,
	correlation_id text DEFAULT NULL,
	causation_id text DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'pd_append';
COMMENT ON FUNCTION append(uuid, text, jsonb, text, bigint, text, text, jsonb, text, text)
	IS 'append one event and return the stream''s new version';

/* Projections */

/*
 * The create functions share their options, and a new option goes last in each.
 * Rules may arrive as text, so that a repeated key can be refused rather than lost.
 */

CREATE FUNCTION create_subscription(
	name text, handler text,
	event_types text[] DEFAULT NULL, stream_type text DEFAULT NULL, include_archived boolean DEFAULT true,
	version integer DEFAULT 1, batch_size integer DEFAULT NULL, timeout interval DEFAULT '30s',
	paused boolean DEFAULT false, after text[] DEFAULT NULL, replace boolean DEFAULT false,
	keep_rows boolean DEFAULT false, store text DEFAULT NULL, on_error text DEFAULT 'park',
	start_from text DEFAULT NULL, start_sequence bigint DEFAULT NULL, start_time timestamptz DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_subscription';
COMMENT ON FUNCTION create_subscription IS 'deliver each event to a function';

CREATE FUNCTION create_projection(
	name text, handler text, tables regclass[],
	event_types text[] DEFAULT NULL, stream_type text DEFAULT NULL, include_archived boolean DEFAULT true,
	version integer DEFAULT 1, batch_size integer DEFAULT NULL, timeout interval DEFAULT '30s',
	paused boolean DEFAULT false, after text[] DEFAULT NULL, replace boolean DEFAULT false,
	keep_rows boolean DEFAULT false, store text DEFAULT NULL, on_error text DEFAULT 'park',
	start_from text DEFAULT NULL, start_sequence bigint DEFAULT NULL, start_time timestamptz DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_projection';
COMMENT ON FUNCTION create_projection IS 'keep tables current through a function';

CREATE FUNCTION create_table_projection(
	name text, target regclass, rules text,
	key text DEFAULT NULL, event_types text[] DEFAULT NULL, stream_type text DEFAULT NULL,
	include_archived boolean DEFAULT true, version integer DEFAULT 1, batch_size integer DEFAULT NULL,
	timeout interval DEFAULT '30s', paused boolean DEFAULT false, after text[] DEFAULT NULL,
	replace boolean DEFAULT false, keep_rows boolean DEFAULT false, store text DEFAULT NULL,
	on_error text DEFAULT 'park', start_from text DEFAULT NULL, start_sequence bigint DEFAULT NULL,
	start_time timestamptz DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_table_projection';
COMMENT ON FUNCTION create_table_projection(
	text, regclass, text, text, text[], text, boolean, integer, integer, interval, boolean, text[], boolean,
	boolean, text, text, text, bigint, timestamptz)
	IS 'keep a table current through rules';

CREATE FUNCTION create_table_projection(
	name text, target regclass, rules jsonb,
	key text DEFAULT NULL, event_types text[] DEFAULT NULL, stream_type text DEFAULT NULL,
	include_archived boolean DEFAULT true, version integer DEFAULT 1, batch_size integer DEFAULT NULL,
	timeout interval DEFAULT '30s', paused boolean DEFAULT false, after text[] DEFAULT NULL,
	replace boolean DEFAULT false, keep_rows boolean DEFAULT false, store text DEFAULT NULL,
	on_error text DEFAULT 'park', start_from text DEFAULT NULL, start_sequence bigint DEFAULT NULL,
	start_time timestamptz DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_table_projection';
COMMENT ON FUNCTION create_table_projection(
	text, regclass, jsonb, text, text[], text, boolean, integer, integer, interval, boolean, text[], boolean,
	boolean, text, text, text, bigint, timestamptz)
	IS 'keep a table current through rules';

CREATE FUNCTION create_document_projection(
	name text, evolve text,
	target text DEFAULT NULL, key text DEFAULT NULL, columns text DEFAULT NULL, id_type regtype DEFAULT NULL,
	dotnet_type text DEFAULT NULL, tenant_key text DEFAULT NULL, event_types text[] DEFAULT NULL,
	stream_type text DEFAULT NULL, include_archived boolean DEFAULT true, version integer DEFAULT 1,
	batch_size integer DEFAULT NULL, timeout interval DEFAULT '30s', paused boolean DEFAULT false,
	after text[] DEFAULT NULL, replace boolean DEFAULT false, keep_rows boolean DEFAULT false,
	store text DEFAULT NULL, on_error text DEFAULT 'park', start_from text DEFAULT NULL,
	start_sequence bigint DEFAULT NULL, start_time timestamptz DEFAULT NULL, members text DEFAULT NULL,
	id_member text DEFAULT NULL, version_member text DEFAULT NULL, delete_on text[] DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_document_projection';
COMMENT ON FUNCTION create_document_projection(
	text, text, text, text, text, regtype, text, text, text[], text, boolean, integer, integer, interval,
	boolean, text[], boolean, boolean, text, text, text, bigint, timestamptz, text, text, text, text[])
	IS 'keep Marten documents current through a function';

CREATE FUNCTION create_document_projection(
	name text, shape regtype DEFAULT NULL, rules text DEFAULT NULL,
	target text DEFAULT NULL, key text DEFAULT NULL, columns text DEFAULT NULL, id_type regtype DEFAULT NULL,
	dotnet_type text DEFAULT NULL, tenant_key text DEFAULT NULL, event_types text[] DEFAULT NULL,
	stream_type text DEFAULT NULL, include_archived boolean DEFAULT true, version integer DEFAULT 1,
	batch_size integer DEFAULT NULL, timeout interval DEFAULT '30s', paused boolean DEFAULT false,
	after text[] DEFAULT NULL, replace boolean DEFAULT false, keep_rows boolean DEFAULT false,
	store text DEFAULT NULL, on_error text DEFAULT 'park', start_from text DEFAULT NULL,
	start_sequence bigint DEFAULT NULL, start_time timestamptz DEFAULT NULL, members text DEFAULT NULL,
	id_member text DEFAULT NULL, version_member text DEFAULT NULL, delete_on text[] DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_document_projection';
COMMENT ON FUNCTION create_document_projection(
	text, regtype, text, text, text, text, regtype, text, text, text[], text, boolean, integer, integer,
	interval, boolean, text[], boolean, boolean, text, text, text, bigint, timestamptz, text, text, text, text[])
	IS 'keep Marten documents current through rules';

CREATE FUNCTION create_document_projection(
	name text, shape regtype DEFAULT NULL, rules jsonb DEFAULT NULL,
	target text DEFAULT NULL, key text DEFAULT NULL, columns text DEFAULT NULL, id_type regtype DEFAULT NULL,
	dotnet_type text DEFAULT NULL, tenant_key text DEFAULT NULL, event_types text[] DEFAULT NULL,
	stream_type text DEFAULT NULL, include_archived boolean DEFAULT true, version integer DEFAULT 1,
	batch_size integer DEFAULT NULL, timeout interval DEFAULT '30s', paused boolean DEFAULT false,
	after text[] DEFAULT NULL, replace boolean DEFAULT false, keep_rows boolean DEFAULT false,
	store text DEFAULT NULL, on_error text DEFAULT 'park', start_from text DEFAULT NULL,
	start_sequence bigint DEFAULT NULL, start_time timestamptz DEFAULT NULL, members text DEFAULT NULL,
	id_member text DEFAULT NULL, version_member text DEFAULT NULL, delete_on text[] DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_document_projection';
COMMENT ON FUNCTION create_document_projection(
	text, regtype, jsonb, text, text, text, regtype, text, text, text[], text, boolean, integer, integer,
	interval, boolean, text[], boolean, boolean, text, text, text, bigint, timestamptz, text, text, text, text[])
	IS 'keep Marten documents current through rules';

CREATE FUNCTION create_query_projection(
	name text, target text, query text,
	version integer DEFAULT 1, batch_size integer DEFAULT NULL, timeout interval DEFAULT '30s',
	paused boolean DEFAULT false, after text[] DEFAULT NULL, replace boolean DEFAULT false,
	store text DEFAULT NULL, on_error text DEFAULT 'dead_letter')
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_query_projection';
COMMENT ON FUNCTION create_query_projection IS 'keep the result of a SELECT over the events current';

CREATE FUNCTION drop_projection(
	name text,
	version integer DEFAULT NULL,
	keep_progress boolean DEFAULT NULL,
	store text DEFAULT NULL,
	if_exists boolean DEFAULT false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_drop_projection';
COMMENT ON FUNCTION drop_projection IS 'remove a projection and its shards, leaving its tables';

CREATE FUNCTION create_composite(name text, projections text[], rebuild boolean DEFAULT false, store text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_composite';
COMMENT ON FUNCTION create_composite IS 'make projections advance as one, each event through all of them in order';

CREATE FUNCTION drop_composite(name text, store text DEFAULT NULL, if_exists boolean DEFAULT false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_drop_composite';
COMMENT ON FUNCTION drop_composite IS 'let the members of a composite advance by themselves again';

CREATE FUNCTION current_shard()
RETURNS text STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'pd_current_shard';
COMMENT ON FUNCTION current_shard IS 'identity of the shard whose event is being applied';

CREATE FUNCTION is_replay()
RETURNS boolean STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'pd_is_replay';
COMMENT ON FUNCTION is_replay IS 'whether this event has been applied before';

/* Consumers */

CREATE FUNCTION create_consumer(
	name text, partitions integer DEFAULT 1, key text DEFAULT NULL,
	event_types text[] DEFAULT NULL, stream_type text DEFAULT NULL, include_archived boolean DEFAULT true,
	version integer DEFAULT 1, batch_size integer DEFAULT NULL, timeout interval DEFAULT '30s',
	paused boolean DEFAULT false, after text[] DEFAULT NULL, replace boolean DEFAULT false,
	keep_rows boolean DEFAULT false, store text DEFAULT NULL, on_error text DEFAULT 'park',
	start_from text DEFAULT NULL, start_sequence bigint DEFAULT NULL, start_time timestamptz DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_consumer';
COMMENT ON FUNCTION create_consumer IS 'deliver each event to a program that calls receive()';

CREATE FUNCTION receive(
	name text,
	max_events integer DEFAULT 1000,
	wait interval DEFAULT '0s',
	tenant text DEFAULT NULL,
	version integer DEFAULT NULL,
	store text DEFAULT NULL)
RETURNS SETOF event LANGUAGE c AS 'MODULE_PATHNAME', 'pd_receive';
COMMENT ON FUNCTION receive IS 'claim a partition of a consumer for this transaction, and return its next events';

CREATE FUNCTION acknowledge(name text, through bigint DEFAULT NULL, version integer DEFAULT NULL, store text DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'pd_acknowledge';
COMMENT ON FUNCTION acknowledge IS 'mark received events as done, and return their number';

CREATE FUNCTION reject(name text, seq_id bigint, message text, version integer DEFAULT NULL, store text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_reject';
COMMENT ON FUNCTION reject IS 'acknowledge the received events before this one, and let this one fail';

/* Control */

CREATE FUNCTION pause(name text, tenant text DEFAULT NULL, version integer DEFAULT NULL, store text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_pause';
COMMENT ON FUNCTION pause IS 'stop a projection or one of its shards until resume()';

CREATE FUNCTION resume(name text, tenant text DEFAULT NULL, version integer DEFAULT NULL, store text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_resume';
COMMENT ON FUNCTION resume IS 'start a stopped projection or shard, or retry a failed one at once';

CREATE FUNCTION resume_after_restore()
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_resume_after_restore';
COMMENT ON FUNCTION resume_after_restore IS 'let the stores of a restored database run';

/*
 * Moves the projections that 0.1.0 or 0.2.0 stored to today's defaults, and names each
 * one that changes.  The update calls it, and so does resume_after_restore().
 */
CREATE FUNCTION adopt_defaults(of_store text)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
	stored record;
	changes text;
BEGIN
	FOR stored IN
		SELECT * FROM projection_daemon.projection_definition
		WHERE store = of_store AND old_defaults AND kind <> 'composite' ORDER BY name, version
	LOOP
		changes := concat_ws(', ',
			CASE WHEN stored.on_error = 'dead_letter' THEN 'on_error => ''park''' END,
			CASE WHEN NOT stored.include_archived THEN 'include_archived => true' END,
			CASE WHEN stored.kind = 'document' AND stored.handler IS NOT NULL AND stored.delete_on IS NULL
				THEN 'delete_on => ''{}''' END);
		IF changes <> '' THEN
			RAISE WARNING 'projection "%" (version %) of store "%" now has %', stored.name, stored.version, of_store, changes
			USING HINT = 'To choose otherwise, repeat its create call with these options.';
		END IF;
	END LOOP;

	-- Nobody has guarded the events that they have passed.
	INSERT INTO projection_daemon.history_incident
	SELECT of_store, d.identity, s.tenant, 'unrecorded', 1, s.last_seq_id, '-infinity', 'infinity', NULL, NULL, 0, now()
	FROM (SELECT name || CASE WHEN version > 1 THEN ':V' || version ELSE '' END || ':All'
		  FROM projection_daemon.projection_definition
		  WHERE store = of_store AND old_defaults AND kind <> 'composite' AND tables IS NOT NULL) d (identity)
		LEFT JOIN projection_daemon.projection_definition c ON c.store = of_store AND d.identity = ANY (c.stages)
		JOIN projection_daemon.shard_state s ON s.store = of_store AND s.last_seq_id > 0
			AND s.projection = coalesce(c.name || ':All', d.identity);

	-- A delete_on of NULL meant any type and now means none, which used to be stored as {""}.
	UPDATE projection_daemon.projection_definition
	SET on_error = CASE on_error WHEN 'dead_letter' THEN 'park' ELSE on_error END,
		include_archived = true, delete_on = nullif(delete_on, '{""}'), old_defaults = false
	WHERE store = of_store AND old_defaults;

	-- Message DB writes its times in UTC, which a map now has to say.
	UPDATE projection_daemon.store_source
	SET columns = replace(columns, 'timestamp = time,', 'timestamp = time AT TIME ZONE ''UTC'',')
	WHERE store = of_store AND kind = 'message_db';
END
$$;
COMMENT ON FUNCTION adopt_defaults IS 'private: moves a store''s projections from an earlier release to today''s defaults';

CREATE FUNCTION rewind(
	name text,
	sequence_floor bigint DEFAULT 0,
	to_time timestamptz DEFAULT NULL,
	tenant text DEFAULT NULL,
	keep_rows boolean DEFAULT false,
	version integer DEFAULT NULL,
	store text DEFAULT NULL)
RETURNS TABLE (shard text, previous_seq_id bigint, new_seq_id bigint, dead_letters_deleted bigint)
LANGUAGE c AS 'MODULE_PATHNAME', 'pd_rewind';
COMMENT ON FUNCTION rewind IS 'move a position, so that the events after it are delivered';

CREATE FUNCTION rebuild(
	name text,
	tenant text DEFAULT NULL,
	stream text DEFAULT NULL,
	version integer DEFAULT NULL,
	store text DEFAULT NULL,
	online boolean DEFAULT false,
	force boolean DEFAULT false,
	rows text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_rebuild';
COMMENT ON FUNCTION rebuild IS 'clear a projection''s rows and compute them again';

-- The stream has no default, or a call without one would be ambiguous.
CREATE FUNCTION rebuild(
	name text,
	stream uuid,
	tenant text DEFAULT NULL,
	version integer DEFAULT NULL,
	store text DEFAULT NULL,
	online boolean DEFAULT false,
	force boolean DEFAULT false,
	rows text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_rebuild';
COMMENT ON FUNCTION rebuild(text, uuid, text, integer, text, boolean, boolean, text) IS 'compute one stream''s row again';

CREATE FUNCTION verify(
	name text,
	tenant text DEFAULT NULL,
	stream text DEFAULT NULL,
	rules text DEFAULT NULL,
	max_rows integer DEFAULT 100,
	version integer DEFAULT NULL,
	store text DEFAULT NULL,
	rows text DEFAULT NULL)
RETURNS TABLE (tenant_id text, key text, difference text, members text[], stored jsonb, computed jsonb)
LANGUAGE c AS 'MODULE_PATHNAME', 'pd_verify';
COMMENT ON FUNCTION verify(text, text, text, text, integer, integer, text, text)
	IS 'where the stored rows differ from what the events give; writes nothing';

CREATE FUNCTION verify(
	name text,
	stream uuid,
	tenant text DEFAULT NULL,
	rules text DEFAULT NULL,
	max_rows integer DEFAULT 100,
	version integer DEFAULT NULL,
	store text DEFAULT NULL,
	rows text DEFAULT NULL)
RETURNS TABLE (tenant_id text, key text, difference text, members text[], stored jsonb, computed jsonb)
LANGUAGE c AS 'MODULE_PATHNAME', 'pd_verify';
COMMENT ON FUNCTION verify(text, uuid, text, text, integer, integer, text, text)
	IS 'where one stream''s row differs from what its events give; writes nothing';

CREATE FUNCTION verify(
	name text,
	rules jsonb,
	tenant text DEFAULT NULL,
	stream text DEFAULT NULL,
	max_rows integer DEFAULT 100,
	version integer DEFAULT NULL,
	store text DEFAULT NULL,
	rows text DEFAULT NULL)
RETURNS TABLE (tenant_id text, key text, difference text, members text[], stored jsonb, computed jsonb)
LANGUAGE c AS 'MODULE_PATHNAME', 'pd_verify';
COMMENT ON FUNCTION verify(text, jsonb, text, text, integer, integer, text, text)
	IS 'what other rules would make of the rows; writes nothing';

CREATE FUNCTION wait_for_rebuild(
	name text,
	tenant text DEFAULT NULL,
	timeout interval DEFAULT NULL,
	version integer DEFAULT NULL,
	store text DEFAULT NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'pd_wait_for_rebuild';
COMMENT ON FUNCTION wait_for_rebuild IS 'wait until a rebuild has ended';

CREATE FUNCTION cancel_rebuild(name text, tenant text DEFAULT NULL, version integer DEFAULT NULL, store text DEFAULT NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'pd_cancel_rebuild';
COMMENT ON FUNCTION cancel_rebuild IS 'give up an online rebuild, leaving the rows as they are';

CREATE FUNCTION trim_store(before timestamptz, store text DEFAULT NULL)
RETURNS TABLE (deleted bigint, held_by text) LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'pd_trim_store';
COMMENT ON FUNCTION trim_store IS 'remove the old events that no shard needs';

CREATE FUNCTION erase_stream(stream text, tenant text DEFAULT NULL, store text DEFAULT NULL)
RETURNS TABLE (projection text, outcome text) LANGUAGE c AS 'MODULE_PATHNAME', 'pd_erase_stream';
COMMENT ON FUNCTION erase_stream(text, text, text) IS 'delete a stream with its dead letters and its own rows';

CREATE FUNCTION erase_stream(stream uuid, tenant text DEFAULT NULL, store text DEFAULT NULL)
RETURNS TABLE (projection text, outcome text) LANGUAGE c AS 'MODULE_PATHNAME', 'pd_erase_stream';
COMMENT ON FUNCTION erase_stream(uuid, text, text) IS 'delete a stream with its dead letters and its own rows';

CREATE FUNCTION wait_for_non_stale(
	name text DEFAULT NULL,
	tenant text DEFAULT NULL,
	sequence bigint DEFAULT NULL,
	timeout interval DEFAULT '5s',
	raise boolean DEFAULT true,
	version integer DEFAULT NULL,
	store text DEFAULT NULL)
RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'pd_wait_for_non_stale';
COMMENT ON FUNCTION wait_for_non_stale IS 'wait until the events committed so far are applied';

CREATE PROCEDURE catch_up(
	name text DEFAULT NULL,
	tenant text DEFAULT NULL,
	version integer DEFAULT NULL,
	store text DEFAULT NULL)
LANGUAGE c AS 'MODULE_PATHNAME', 'pd_catch_up';
COMMENT ON PROCEDURE catch_up IS 'apply the waiting events in this session, committing each batch';

CREATE FUNCTION skip_event(
	name text,
	seq_id bigint,
	tenant text DEFAULT NULL,
	version integer DEFAULT NULL,
	store text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_skip_event';
COMMENT ON FUNCTION skip_event IS 'make a dead letter of the event that a shard is paused on';

CREATE FUNCTION retry_dead_letters(
	name text,
	tenant text DEFAULT NULL,
	id uuid DEFAULT NULL,
	out_of_order boolean DEFAULT false,
	version integer DEFAULT NULL,
	store text DEFAULT NULL,
	OUT id uuid,
	OUT outcome text,
	OUT message text)
RETURNS SETOF record LANGUAGE c AS 'MODULE_PATHNAME', 'pd_retry_dead_letters';
COMMENT ON FUNCTION retry_dead_letters IS 'apply dead letters in order, without moving the position';

CREATE FUNCTION discard_dead_letters(
	name text,
	tenant text DEFAULT NULL,
	id uuid DEFAULT NULL,
	stream text DEFAULT NULL,
	version integer DEFAULT NULL,
	store text DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'pd_discard_dead_letters';
COMMENT ON FUNCTION discard_dead_letters IS 'delete dead letters and return their number';

CREATE FUNCTION preview(
	name text,
	stream text,
	tenant text DEFAULT NULL,
	version integer DEFAULT NULL,
	store text DEFAULT NULL)
RETURNS TABLE (seq_id bigint, stream_version bigint, event_type text, outcome text, "row" jsonb, error text)
LANGUAGE c AS 'MODULE_PATHNAME', 'pd_preview';
COMMENT ON FUNCTION preview IS 'the row after each event of one stream; writes nothing';

CREATE FUNCTION preview(
	name text,
	stream uuid,
	tenant text DEFAULT NULL,
	version integer DEFAULT NULL,
	store text DEFAULT NULL)
RETURNS TABLE (seq_id bigint, stream_version bigint, event_type text, outcome text, "row" jsonb, error text)
LANGUAGE c AS 'MODULE_PATHNAME', 'pd_preview';
COMMENT ON FUNCTION preview(text, uuid, text, integer, text) IS 'the row after each event of one stream; writes nothing';

/* Functions for rules */

CREATE DOMAIN utc_datetime AS timestamptz;
COMMENT ON DOMAIN utc_datetime IS 'a member that .NET reads as a DateTime in UTC';

CREATE FUNCTION from_dotnet(value jsonb, type anyelement)
RETURNS anyelement LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'pd_from_dotnet';
COMMENT ON FUNCTION from_dotnet IS 'JSON that .NET has written, as the type of the second argument';

CREATE FUNCTION to_dotnet(value anycompatible)
RETURNS jsonb LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'pd_to_dotnet';
COMMENT ON FUNCTION to_dotnet IS 'a value as .NET writes it';

CREATE FUNCTION list_get(list jsonb, member text, value anycompatible)
RETURNS jsonb LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'pd_list_get';
COMMENT ON FUNCTION list_get IS 'the first item whose member equals the value';

CREATE FUNCTION list_update(list jsonb, member text, value anycompatible, patch jsonb)
RETURNS jsonb LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'pd_list_update';
COMMENT ON FUNCTION list_update IS 'the list, with the patch merged into each item whose member equals the value';

CREATE FUNCTION list_remove(list jsonb, member text, value anycompatible)
RETURNS jsonb LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'pd_list_remove';
COMMENT ON FUNCTION list_remove IS 'the list without the items whose member equals the value';

CREATE FUNCTION list_upsert(list jsonb, member text, item jsonb)
RETURNS jsonb LANGUAGE c IMMUTABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'pd_list_upsert';
COMMENT ON FUNCTION list_upsert IS 'the list, with the item in place of the one with the same member, or else at the end';

/* Upcasters */

CREATE TABLE upcaster_definition (
	store text COLLATE "C",
	event_type text COLLATE "C",
	to_type text NOT NULL,
	data text,
	owner regrole NOT NULL,
	settings text[] NOT NULL,
	PRIMARY KEY (store, event_type)
);
COMMENT ON TABLE upcaster_definition IS 'private: upcasters';
SELECT pg_catalog.pg_extension_config_dump('upcaster_definition', '');

CREATE FUNCTION create_upcaster(
	event_type text,
	to_type text,
	data text DEFAULT NULL,
	store text DEFAULT NULL,
	replace boolean DEFAULT false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_upcaster';
COMMENT ON FUNCTION create_upcaster IS 'show the events of one type to every projection as another';

CREATE FUNCTION drop_upcaster(event_type text, store text DEFAULT NULL, if_exists boolean DEFAULT false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_drop_upcaster';
COMMENT ON FUNCTION drop_upcaster IS 'show the events of a type as they are stored again';

CREATE FUNCTION list_upcasters()
RETURNS TABLE (store text, event_type text, to_type text, data text, owner regrole)
LANGUAGE c AS 'MODULE_PATHNAME', 'pd_list_upcasters';
COMMENT ON FUNCTION list_upcasters IS 'private: rows of the upcasters view';

CREATE VIEW upcasters AS SELECT * FROM list_upcasters();
COMMENT ON VIEW upcasters IS 'the upcasters of each store';
GRANT SELECT ON upcasters TO PUBLIC;

/* Views.  Each function returns only the rows that its caller may see. */

CREATE FUNCTION list_stores()
RETURNS TABLE (
	store text, tenancy text, stream_identity text, json_casing text, append_mode text,
	gap_grace interval, owner regrole, problem text,
	kind text, events text, columns text, filter text, replica boolean)
LANGUAGE c AS 'MODULE_PATHNAME', 'pd_list_stores';
COMMENT ON FUNCTION list_stores IS 'private: rows of the stores view';

CREATE VIEW stores AS SELECT * FROM list_stores();
COMMENT ON VIEW stores IS 'attached event stores';

CREATE FUNCTION list_projections()
RETURNS TABLE (
	store text, name text, version integer, kind text, owner regrole, handler text, tables text[],
	rules jsonb, key text, shape text, columns text, dotnet_type text, tenant_key text,
	event_types text[], stream_type text, include_archived boolean, batch_size integer,
	timeout interval, after text[], on_error text, start_from text, start_sequence bigint,
	start_time timestamptz, settings text[], paused boolean, composite text, stage integer,
	members text, id_member text, version_member text, delete_on text[], query text, partitions integer)
LANGUAGE c AS 'MODULE_PATHNAME', 'pd_list_projections';
COMMENT ON FUNCTION list_projections IS 'private: rows of the projections view';

CREATE VIEW projections AS SELECT * FROM list_projections();
COMMENT ON VIEW projections IS 'registered projections and their definitions';

CREATE FUNCTION list_shards()
RETURNS TABLE (
	store text, projection text, version integer, tenant text, shard text, last_seq_id bigint,
	high_water bigint, lag bigint, lag_seconds float8, agent_status text, mode text,
	running_on_node integer, heartbeat timestamptz, pid integer, pause_reason text,
	failed_seq_id bigint, sqlstate text, next_retry_at timestamptz, waiting_for text,
	dead_letters bigint, events_total bigint, errors_total bigint, rate float8, eta interval,
	progress float8, last_conflict_at timestamptz, parked bigint)
LANGUAGE c AS 'MODULE_PATHNAME', 'pd_list_shards';
COMMENT ON FUNCTION list_shards IS 'private: rows of the shards view';

CREATE VIEW shards AS SELECT * FROM list_shards();
COMMENT ON VIEW shards IS 'position, state and speed of each shard';

CREATE FUNCTION list_high_water()
RETURNS TABLE (
	store text, tenant text, mark bigint, highest_committed bigint, blocked_by text[],
	blocked_since timestamptz, running_on_node integer, reason text)
LANGUAGE c AS 'MODULE_PATHNAME', 'pd_list_high_water';
COMMENT ON FUNCTION list_high_water IS 'private: rows of the high_water view';

CREATE VIEW high_water AS SELECT * FROM list_high_water();
COMMENT ON VIEW high_water IS 'each high-water mark, and what holds it';

CREATE FUNCTION list_dead_letters()
RETURNS TABLE (
	id uuid, store text, projection text, version integer, tenant text, seq_id bigint,
	event_type text, stream_id text, sqlstate text, message text, context text, failed_at timestamptz,
	waiting bigint)
LANGUAGE c AS 'MODULE_PATHNAME', 'pd_list_dead_letters';
COMMENT ON FUNCTION list_dead_letters IS 'private: rows of the dead_letters view';

CREATE VIEW dead_letters AS SELECT * FROM list_dead_letters();
COMMENT ON VIEW dead_letters IS 'events that a projection could not apply, Marten''s own included';

GRANT SELECT ON stores, projections, shards, high_water, dead_letters TO PUBLIC;

CREATE FUNCTION health()
RETURNS TABLE (severity text, code text, store text, projection text, tenant text, detail text, remedy text)
LANGUAGE c AS 'MODULE_PATHNAME', 'pd_health';
COMMENT ON FUNCTION health IS 'one row per problem, with its remedy';

CREATE FUNCTION warn_unless_preloaded()
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_warn_unless_preloaded';
SELECT warn_unless_preloaded();
DROP FUNCTION warn_unless_preloaded();
