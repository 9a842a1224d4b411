\echo Use "ALTER EXTENSION projection_daemon UPDATE" to load this file. \quit

COMMENT ON EXTENSION projection_daemon
	IS 'read models and subscriptions over an events table, kept current by background workers';

DROP INDEX shard_parked_holders;
ALTER TABLE shard_parked
	DROP CONSTRAINT shard_parked_pkey,
	ADD PRIMARY KEY (store, tenant, projection, seq_id),
	ALTER replay DROP NOT NULL,
	ALTER late DROP NOT NULL,
	ADD new_keys integer;

ALTER TABLE shard_state ADD failure_member text;

ALTER TABLE ledger_letter DROP CONSTRAINT ledger_letter_pkey, ADD PRIMARY KEY (store, seq_id, id);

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

-- A backlog that was being worked off in slices has written nothing, and is left to its shard.
DELETE FROM rebuild_state WHERE fill_upto > 0;
ALTER TABLE rebuild_state ALTER fill_upto DROP NOT NULL;
COMMENT ON TABLE rebuild_state IS 'private: online rebuilds';
SELECT pg_catalog.pg_extension_config_dump('rebuild_state', '');

-- An online rebuild that is under way starts again.
DROP TABLE rebuild_slice, rebuild_part;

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

CREATE FUNCTION trim_store(before timestamptz, store text DEFAULT NULL)
RETURNS TABLE (deleted bigint, held_by text) LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'pd_trim_store';
COMMENT ON FUNCTION trim_store IS 'remove the old events that no shard needs';

CREATE FUNCTION erase_stream(stream text, tenant text DEFAULT NULL, store text DEFAULT NULL)
RETURNS TABLE (projection text, outcome text) LANGUAGE c AS 'MODULE_PATHNAME', 'pd_erase_stream';
COMMENT ON FUNCTION erase_stream(text, text, text) IS 'delete a stream with its dead letters and its own rows';

CREATE FUNCTION erase_stream(stream uuid, tenant text DEFAULT NULL, store text DEFAULT NULL)
RETURNS TABLE (projection text, outcome text) LANGUAGE c AS 'MODULE_PATHNAME', 'pd_erase_stream';
COMMENT ON FUNCTION erase_stream(uuid, text, text) IS 'delete a stream with its dead letters and its own rows';

/* append, rebuild and verify get further arguments, and list_projections a column, so new functions take their names. */

ALTER FUNCTION append(text, text, jsonb, text, bigint, text, text) RENAME TO former_append;
ALTER FUNCTION append(uuid, text, jsonb, text, bigint, text, text) RENAME TO former_append;
ALTER FUNCTION rebuild(text, text, text, integer, text, boolean, boolean) RENAME TO former_rebuild;
ALTER FUNCTION rebuild(text, uuid, text, integer, text, boolean, boolean) RENAME TO former_rebuild;
ALTER FUNCTION verify(text, text, text, text, integer, integer, text) RENAME TO former_verify;
ALTER FUNCTION verify(text, uuid, text, text, integer, integer, text) RENAME TO former_verify;
ALTER FUNCTION verify(text, jsonb, text, text, integer, integer, text) RENAME TO former_verify;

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

ALTER FUNCTION list_projections RENAME TO former_list_projections;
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
CREATE OR REPLACE VIEW projections AS SELECT * FROM list_projections();

/*
 * Each gets its predecessor's privileges.  That is then dropped or, if an application's
 * view or BEGIN ATOMIC body calls it, handed over to the database.
 */
DO $$
DECLARE
	pair record;
	item record;
BEGIN
	FOR pair IN
		SELECT f.oid::regprocedure AS former, f.proacl, n.oid::regprocedure AS successor
		FROM pg_proc f JOIN pg_proc n ON (n.pronamespace, 'former_' || n.proname) = (f.pronamespace, f.proname)
			AND (n.proargtypes[0], n.proargtypes[1]) IS NOT DISTINCT FROM (f.proargtypes[0], f.proargtypes[1])
		WHERE f.pronamespace = 'projection_daemon'::regnamespace
	LOOP
		IF pair.proacl IS NOT NULL THEN
			EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', pair.successor);
			FOR item IN SELECT * FROM aclexplode(pair.proacl) LOOP
				EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s %s', pair.successor,
					coalesce(nullif(item.grantee, 0)::regrole::text, 'PUBLIC'),
					CASE WHEN item.is_grantable THEN 'WITH GRANT OPTION' END);
			END LOOP;

			-- The server has recorded these as the extension's own, which pg_dump would leave out.
			DELETE FROM pg_init_privs WHERE (classoid, objoid) = ('pg_proc'::regclass, pair.successor);
			DELETE FROM pg_shdepend WHERE (classid, objid, deptype) = ('pg_proc'::regclass, pair.successor, 'i')
				AND dbid = (SELECT oid FROM pg_database WHERE datname = current_database());
		END IF;

		EXECUTE format('ALTER EXTENSION projection_daemon DROP FUNCTION %s', pair.former);
		BEGIN
			EXECUTE format('DROP FUNCTION %s', pair.former);
		EXCEPTION WHEN dependent_objects_still_exist THEN
			RAISE WARNING 'function % stays, because other objects depend on it', pair.former
			USING HINT = 'They go on working. To be rid of it, create them again, and drop it.';
		END;
	END LOOP;
END
$$;

ALTER FUNCTION add_tenant RENAME TO create_tenant;

CREATE FUNCTION create_query_projection(
	name text, target text, query text,
	version integer DEFAULT 1, batch_size integer DEFAULT NULL, timeout interval DEFAULT '30s',
	paused boolean DEFAULT false, after text[] DEFAULT NULL, replace boolean DEFAULT false,
	store text DEFAULT NULL, on_error text DEFAULT 'dead_letter')
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_query_projection';
COMMENT ON FUNCTION create_query_projection IS 'keep the result of a SELECT over the events current';

ALTER TABLE projection_definition ADD old_defaults boolean NOT NULL DEFAULT true, ADD former_columns text[];
ALTER TABLE projection_definition ADD query text, ADD read_columns text[], ADD secret text;
ALTER TABLE projection_definition ADD partitions integer;
ALTER TABLE store_source ADD id_seed uuid NOT NULL DEFAULT pg_catalog.gen_random_uuid();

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

SELECT adopt_defaults(store) FROM store_definition ORDER BY store;

COMMENT ON FUNCTION is_replay IS 'whether this event has been applied before';

/* The defaults of json_casing, include_archived and on_error change. */

CREATE OR REPLACE FUNCTION attach_store(
	store text,
	json_casing text DEFAULT NULL,
	append_mode text DEFAULT 'auto',
	gap_grace interval DEFAULT '3s',
	tenant_registry regclass DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_attach_store';

CREATE OR REPLACE FUNCTION create_subscription(
	name text, handler text,
	event_types text[] DEFAULT NULL, stream_type text DEFAULT NULL, include_archived boolean DEFAULT true,
	version integer DEFAULT 1, batch_size integer DEFAULT NULL, timeout interval DEFAULT '30s',
	paused boolean DEFAULT false, after text[] DEFAULT NULL, replace boolean DEFAULT false,
	keep_rows boolean DEFAULT false, store text DEFAULT NULL, on_error text DEFAULT 'park',
	start_from text DEFAULT NULL, start_sequence bigint DEFAULT NULL, start_time timestamptz DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_subscription';

CREATE OR REPLACE FUNCTION create_projection(
	name text, handler text, tables regclass[],
	event_types text[] DEFAULT NULL, stream_type text DEFAULT NULL, include_archived boolean DEFAULT true,
	version integer DEFAULT 1, batch_size integer DEFAULT NULL, timeout interval DEFAULT '30s',
	paused boolean DEFAULT false, after text[] DEFAULT NULL, replace boolean DEFAULT false,
	keep_rows boolean DEFAULT false, store text DEFAULT NULL, on_error text DEFAULT 'park',
	start_from text DEFAULT NULL, start_sequence bigint DEFAULT NULL, start_time timestamptz DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_projection';

CREATE OR REPLACE FUNCTION create_table_projection(
	name text, target regclass, rules text,
	key text DEFAULT NULL, event_types text[] DEFAULT NULL, stream_type text DEFAULT NULL,
	include_archived boolean DEFAULT true, version integer DEFAULT 1, batch_size integer DEFAULT NULL,
	timeout interval DEFAULT '30s', paused boolean DEFAULT false, after text[] DEFAULT NULL,
	replace boolean DEFAULT false, keep_rows boolean DEFAULT false, store text DEFAULT NULL,
	on_error text DEFAULT 'park', start_from text DEFAULT NULL, start_sequence bigint DEFAULT NULL,
	start_time timestamptz DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_table_projection';

CREATE OR REPLACE FUNCTION create_table_projection(
	name text, target regclass, rules jsonb,
	key text DEFAULT NULL, event_types text[] DEFAULT NULL, stream_type text DEFAULT NULL,
	include_archived boolean DEFAULT true, version integer DEFAULT 1, batch_size integer DEFAULT NULL,
	timeout interval DEFAULT '30s', paused boolean DEFAULT false, after text[] DEFAULT NULL,
	replace boolean DEFAULT false, keep_rows boolean DEFAULT false, store text DEFAULT NULL,
	on_error text DEFAULT 'park', start_from text DEFAULT NULL, start_sequence bigint DEFAULT NULL,
	start_time timestamptz DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_table_projection';

CREATE OR REPLACE FUNCTION create_document_projection(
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

CREATE OR REPLACE FUNCTION create_document_projection(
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

CREATE OR REPLACE FUNCTION create_document_projection(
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
