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
	noted_at timestamptz NOT NULL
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

/*
 * rebuild and verify get a further argument.  They are changed in place: dropping them would lose their
 * privileges, and fail where an application's view or function calls them.
 */
DO $$
DECLARE
	existing oid;
BEGIN
	FOR existing IN
		SELECT oid FROM pg_proc JOIN pg_depend ON (classid, objid, deptype) = ('pg_proc'::regclass, oid, 'e')
		WHERE pronamespace = 'projection_daemon'::regnamespace AND proname IN ('rebuild', 'verify')
	LOOP
		EXECUTE format('CREATE FUNCTION extended(%s, rows text DEFAULT NULL) RETURNS %s LANGUAGE plpgsql AS %L',
			pg_get_function_arguments(existing), pg_get_function_result(existing), 'BEGIN END');
		UPDATE pg_proc f
		SET (pronargs, pronargdefaults, proargtypes, proallargtypes, proargmodes, proargnames, proargdefaults) =
			(e.pronargs, e.pronargdefaults, e.proargtypes, e.proallargtypes, e.proargmodes, e.proargnames, e.proargdefaults)
		FROM pg_proc e WHERE f.oid = existing AND e.oid = to_regproc('projection_daemon.extended');
		DROP FUNCTION extended;
	END LOOP;
END
$$;

ALTER FUNCTION add_tenant RENAME TO create_tenant;

/*
 * append() gains three arguments.  Applications' BEGIN ATOMIC bodies depend on it, so it
 * cannot be dropped, and an overload would make every call ambiguous.  So each function
 * takes the signature of a model in place.  A stored call gets the defaults when it is planned.
 */
CREATE FUNCTION append_model(
	stream text, type text, data jsonb, tenant text DEFAULT NULL, expected_version bigint DEFAULT NULL,
	stream_type text DEFAULT NULL, store text DEFAULT NULL,
	headers jsonb DEFAULT NULL, correlation_id text DEFAULT NULL, causation_id text DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'pd_append';
CREATE FUNCTION append_model(
	stream uuid, type text, data jsonb, tenant text DEFAULT NULL, expected_version bigint DEFAULT NULL,
	stream_type text DEFAULT NULL, store text DEFAULT NULL,
	headers jsonb DEFAULT NULL, correlation_id text DEFAULT NULL, causation_id text DEFAULT NULL)
RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'pd_append';
UPDATE pg_catalog.pg_proc p
SET (pronargs, pronargdefaults, proargtypes, proargnames, proargdefaults) =
	(m.pronargs, m.pronargdefaults, m.proargtypes, m.proargnames, m.proargdefaults)
FROM pg_catalog.pg_proc m
WHERE m.proname = 'append_model' AND m.pronamespace = 'projection_daemon'::pg_catalog.regnamespace
	AND p.proname = 'append' AND p.pronamespace = m.pronamespace AND p.proargtypes[0] = m.proargtypes[0];
DROP FUNCTION
	append_model(text, text, jsonb, text, bigint, text, text, jsonb, text, text),
	append_model(uuid, text, jsonb, text, bigint, text, text, jsonb, text, text);

ALTER TABLE projection_definition ADD old_defaults boolean NOT NULL DEFAULT true, ADD former_columns text[];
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
