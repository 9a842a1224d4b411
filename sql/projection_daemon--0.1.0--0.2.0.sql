\echo Use "ALTER EXTENSION projection_daemon UPDATE" to load this file. \quit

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

SELECT pg_catalog.pg_extension_config_dump('table_note', 'WHERE lost');

INSERT INTO table_note
SELECT d.store, d.name || CASE WHEN d.version > 1 THEN ':V' || d.version ELSE '' END || ':All',
	format('%I.%I', n.nspname, c.relname), c.oid, c.relfilenode, false
FROM projection_definition d, unnest(d.tables) owned, to_regclass(owned) root,
	LATERAL (SELECT root UNION SELECT relid FROM pg_partition_tree(root) WHERE isleaf) parts (relid)
	JOIN pg_class c ON c.oid = parts.relid JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = 'p' OR pg_relation_size(c.oid) > 0;

CREATE TABLE shard_parked (
	store text COLLATE "C",
	tenant text COLLATE "C",
	projection text COLLATE "C",
	behind bigint,
	seq_id bigint,
	event_tenant text,
	replay boolean NOT NULL,
	late boolean NOT NULL,
	keys bigint[],
	PRIMARY KEY (store, tenant, projection, behind, seq_id)
);
CREATE INDEX shard_parked_holders ON shard_parked (store, tenant, projection) WHERE keys IS NOT NULL;
COMMENT ON TABLE shard_parked IS 'private: dead letters that hold keys, and the events that wait behind them';
SELECT pg_catalog.pg_extension_config_dump('shard_parked', '');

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
	type_may_fail boolean NOT NULL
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
	PRIMARY KEY (store, id)
);
COMMENT ON TABLE ledger_letter IS 'private: dead letters of mapped tables and replicas';

SELECT pg_catalog.pg_extension_config_dump('store_source', '');
SELECT pg_catalog.pg_extension_config_dump('ledger_position', '');
SELECT pg_catalog.pg_extension_config_dump('ledger_letter', '');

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

CREATE TABLE rebuild_state (
	store text COLLATE "C",
	projection text COLLATE "C",
	tenant text COLLATE "C",
	fill_upto bigint NOT NULL,
	id bigint NOT NULL UNIQUE,
	force boolean NOT NULL,
	state text NOT NULL,
	started_at timestamptz NOT NULL,
	exits integer NOT NULL,
	sqlstate text,
	message text,
	PRIMARY KEY (store, projection, tenant)
);
COMMENT ON TABLE rebuild_state IS 'private: online rebuilds, and backlogs that are worked off in slices';
SELECT pg_catalog.pg_extension_config_dump('rebuild_state', 'WHERE fill_upto = 0');

CREATE TABLE rebuild_slice (
	rebuild bigint,
	first_hash bigint,
	last_hash bigint NOT NULL,
	state integer NOT NULL,
	layout bigint NOT NULL,
	tenants text[],
	places bigint[] NOT NULL,
	letters text[],
	events bigint NOT NULL,
	done float8 NOT NULL,
	PRIMARY KEY (rebuild, first_hash)
);
COMMENT ON TABLE rebuild_slice IS 'private: how far each range of a rebuild''s keys is; not dumped';

CREATE TABLE rebuild_part (
	rebuild bigint,
	first_hash bigint,
	part integer,
	rows bytea NOT NULL,
	PRIMARY KEY (rebuild, first_hash, part)
);
ALTER TABLE rebuild_part ALTER rows SET STORAGE EXTERNAL;
COMMENT ON TABLE rebuild_part IS 'private: the scratch rows of slices, many to a value; not dumped';

CREATE FUNCTION verify(
	name text,
	tenant text DEFAULT NULL,
	stream text DEFAULT NULL,
	rules text DEFAULT NULL,
	max_rows integer DEFAULT 100,
	version integer DEFAULT NULL,
	store text DEFAULT NULL)
RETURNS TABLE (tenant_id text, key text, difference text, members text[], stored jsonb, computed jsonb)
LANGUAGE c AS 'MODULE_PATHNAME', 'pd_verify';
COMMENT ON FUNCTION verify(text, text, text, text, integer, integer, text)
	IS 'where the stored rows differ from what the events give; writes nothing';

CREATE FUNCTION verify(
	name text,
	stream uuid,
	tenant text DEFAULT NULL,
	rules text DEFAULT NULL,
	max_rows integer DEFAULT 100,
	version integer DEFAULT NULL,
	store text DEFAULT NULL)
RETURNS TABLE (tenant_id text, key text, difference text, members text[], stored jsonb, computed jsonb)
LANGUAGE c AS 'MODULE_PATHNAME', 'pd_verify';
COMMENT ON FUNCTION verify(text, uuid, text, text, integer, integer, text)
	IS 'where one stream''s row differs from what its events give; writes nothing';

CREATE FUNCTION verify(
	name text,
	rules jsonb,
	tenant text DEFAULT NULL,
	stream text DEFAULT NULL,
	max_rows integer DEFAULT 100,
	version integer DEFAULT NULL,
	store text DEFAULT NULL)
RETURNS TABLE (tenant_id text, key text, difference text, members text[], stored jsonb, computed jsonb)
LANGUAGE c AS 'MODULE_PATHNAME', 'pd_verify';
COMMENT ON FUNCTION verify(text, jsonb, text, text, integer, integer, text)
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

/*
 * Gives a function further arguments or result columns, at the end.  It is
 * changed in place: dropping it would lose its privileges, and fail where an
 * application's view or function calls it.  Stored calls get the defaults when
 * they are planned, and ignore columns that they do not know.  The existing
 * arguments that match "optional" get the default NULL.
 */
CREATE PROCEDURE extend_functions(pattern text, arguments text, result text DEFAULT NULL, optional text DEFAULT '^!')
LANGUAGE plpgsql AS $$
DECLARE
	existing oid;
BEGIN
	FOR existing IN
		SELECT oid FROM pg_proc JOIN pg_depend ON (classid, objid, deptype) = ('pg_proc'::regclass, oid, 'e')
		WHERE pronamespace = 'projection_daemon'::regnamespace AND proname ~ pattern
	LOOP
		EXECUTE format('CREATE FUNCTION extended(%s) RETURNS %s LANGUAGE plpgsql AS %L',
			concat_ws(', ', nullif(regexp_replace(pg_get_function_arguments(existing), optional, E'\\& DEFAULT NULL', 'g'), ''), arguments),
			coalesce(left(pg_get_function_result(existing), -1) || ', ' || result || ')', pg_get_function_result(existing)),
			'BEGIN END');
		UPDATE pg_proc f
		SET (pronargs, pronargdefaults, proargtypes, proallargtypes, proargmodes, proargnames, proargdefaults) =
			(e.pronargs, e.pronargdefaults, e.proargtypes, e.proallargtypes, e.proargmodes, e.proargnames, e.proargdefaults)
		FROM pg_proc e WHERE f.oid = existing AND e.oid = to_regproc('projection_daemon.extended');
		DROP FUNCTION extended;
	END LOOP;
END
$$;

CALL extend_functions('^rebuild$', 'online boolean DEFAULT false, force boolean DEFAULT false');
CALL extend_functions('^drop_projection$', 'if_exists boolean DEFAULT false');

ALTER TABLE projection_definition ADD stages text[];
CALL extend_functions('^list_projections$', NULL, 'composite text, stage integer');
CREATE OR REPLACE VIEW projections AS SELECT * FROM list_projections();

CREATE FUNCTION create_composite(name text, projections text[], rebuild boolean DEFAULT false, store text DEFAULT NULL)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_create_composite';
COMMENT ON FUNCTION create_composite IS 'make projections advance as one, each event through all of them in order';

CREATE FUNCTION drop_composite(name text, store text DEFAULT NULL, if_exists boolean DEFAULT false)
RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'pd_drop_composite';
COMMENT ON FUNCTION drop_composite IS 'let the members of a composite advance by themselves again';

ALTER TABLE projection_definition ADD members text, ADD id_member text, ADD version_member text, ADD delete_on text[];
CALL extend_functions('^create_document_projection$',
	'members text DEFAULT NULL, id_member text DEFAULT NULL, version_member text DEFAULT NULL, delete_on text[] DEFAULT NULL',
	optional => 'shape regtype|rules (text|jsonb)');
CALL extend_functions('^list_projections$', NULL, 'members text, id_member text, version_member text, delete_on text[]');
CREATE OR REPLACE VIEW projections AS SELECT * FROM list_projections();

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

CALL extend_functions('^list_stores$', NULL, 'kind text, events text, columns text, filter text, replica boolean');
CREATE OR REPLACE VIEW stores AS SELECT * FROM list_stores();

CALL extend_functions('^list_shards$', NULL, 'parked bigint');
CREATE OR REPLACE VIEW shards AS SELECT * FROM list_shards();
CALL extend_functions('^list_dead_letters$', NULL, 'waiting bigint');
CREATE OR REPLACE VIEW dead_letters AS SELECT * FROM list_dead_letters();

DROP PROCEDURE extend_functions;
