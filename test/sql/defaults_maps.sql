-- What a map leaves unsaid gives the right value, or a refusal; and what breaks a map is mended without a loss.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

-- A time without a zone is UTC only where nothing else is in use.
CREATE TABLE log (id bigserial PRIMARY KEY, customer bigint, body text, at timestamp DEFAULT '2025-01-01 09:00');
SET timezone = 'Asia/Tokyo';
SELECT attach_table('log', 'seq_id = id, timestamp = at') :refused
SET timezone = 'UTC';
BEGIN;
ALTER DATABASE :"DBNAME" SET timezone = 'Europe/London';
SELECT attach_table('log', 'seq_id = id, timestamp = at') :refused
ROLLBACK;
BEGIN;
ALTER DATABASE :"DBNAME" SET timezone = 'Etc/UTC';
SELECT attach_table('log', 'seq_id = id, timestamp = at');
ROLLBACK;

-- A field that the map leaves out cannot be read, by a rule, a key, an inlined function or an upcaster.
SELECT attach_table('log', 'seq_id = id');
SELECT attach_store('log', append_mode => 'quick');
CREATE TABLE totals (id text PRIMARY KEY, n bigint NOT NULL DEFAULT 0, at timestamptz);
CREATE FUNCTION time_of(e event) RETURNS timestamptz RETURN e.timestamp;
SELECT create_table_projection('Totals', 'totals', '{"*": "n = n + 1"}', paused => true) :refused
SELECT create_table_projection('Totals', 'totals', '{"*": "n = n + 1"}', key => 'e.timestamp::date', paused => true) :refused
SELECT create_table_projection('Totals', 'totals', '{"*": "at = time_of(e)"}', key => 'e.type', paused => true) :refused
SELECT create_upcaster('old', 'new', 'e.headers') :refused

-- An id that is left out is the event's own, and stays the same.
CREATE TABLE ids (shard text, seq_id bigint, id uuid);
CREATE FUNCTION keep_id(e event) RETURNS void LANGUAGE sql AS 'INSERT INTO test.ids VALUES (e.type, e.seq_id, e.id)';
CREATE TABLE other (id smallserial PRIMARY KEY, given uuid);
SELECT attach_table('other', 'seq_id = id, id = given');
INSERT INTO other (given) SELECT NULL FROM generate_series(1, 300);
INSERT INTO log (customer, body) SELECT 7 + i % 2, '{"s": "a"}' FROM generate_series(1, 300) i;
SELECT create_subscription('Ids', 'keep_id', store => store, paused => true) FROM stores;
CALL catch_up();
SELECT attach_table('log', $$seq_id = id, stream_id = customer, timestamp = at AT TIME ZONE 'Asia/Tokyo'$$);
SELECT count(*) FROM rewind('Ids', store => 'log');
CALL catch_up();
SELECT count(*), count(DISTINCT id), count(DISTINCT (shard, seq_id, id)), bool_and(id::text ~ '^.{14}4.{4}[89ab]') FROM ids;
SELECT detach_store('other'), drop_projection('Ids');

-- An integer is a stream id like any other, and its index finds the stream.
SELECT create_table_projection('Totals', 'totals', '{"*": "n = n + 1, at = e.timestamp"}', paused => true);
CALL catch_up();
UPDATE totals SET n = -1;
CREATE INDEX by_customer ON log (customer);
BEGIN;
SET LOCAL enable_seqscan = off;
SELECT rebuild('Totals', stream => '7');
SELECT pg_stat_get_xact_numscans('by_customer'::regclass) > 0;
COMMIT;
TABLE totals ORDER BY id;
SELECT count(*) FROM preview('Totals', '07') :refused
SELECT count(*) FROM preview('Totals', 'seven') :refused

-- A renamed column, a dropped index and a renamed table are mended without losing the position.
CREATE VIEW broken AS SELECT remedy FROM health() WHERE code = 'store_broken';
ALTER TABLE log RENAME customer TO client;
TABLE broken;
SELECT replace(remedy, 'customer', 'client') FROM broken \gexec
ALTER TABLE log DROP CONSTRAINT log_pkey;
TABLE broken \gexec
ALTER TABLE log RENAME TO journal;
SELECT replace(remedy, 'test.log', 'journal') FROM broken \gexec
TABLE broken;
TABLE positions;

-- A map that no longer has a field stops the projections that read it.
SELECT attach_table('journal', 'seq_id = id, stream_id = client', name => 'log');
SELECT detail, remedy FROM health() WHERE code = 'definition_refused';
SELECT detach_store();

-- A row on which the map fails does not keep another stream from being found.
CREATE TABLE raw (id bigserial PRIMARY KEY, stream text, tenant text, wanted text);
CREATE TABLE per_tenant (tenant_id text, id text, n integer NOT NULL DEFAULT 0, PRIMARY KEY (tenant_id, id));
CREATE FUNCTION decode_name(name text) RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN name::jsonb->>0; END $$;
SELECT attach_table('raw', 'seq_id = id, stream_id = decode_name(stream), tenant_id = tenant::integer', filter => 'wanted::boolean');
SELECT create_table_projection('Raw', 'per_tenant', '{"*": "n = n + 1"}', on_error => 'dead_letter', paused => true);
INSERT INTO raw (stream, tenant, wanted) VALUES
	('not JSON', '1', 't'), ('["b"]', 'x', 't'), ('["b"]', '1', '?'), ('["a"]', '1', 't'), ('["a"]', '2', 't'), ('["a"]', '1', 'f'), ('["a"]', '1', 't');
CALL catch_up();
UPDATE per_tenant SET n = -1;
SELECT rebuild('Raw', stream => 'a', tenant => '1');
TABLE per_tenant ORDER BY 1, 2;
SELECT seq_id FROM preview('Raw', 'a', '2');
SELECT rebuild('Raw', stream => 'a') :refused

-- But an error that is not a row's is raised, or the stream would seem to be gone.
CREATE OR REPLACE FUNCTION decode_name(name text) RETURNS text STABLE LANGUAGE plpgsql AS $$ BEGIN RETURN missing(name); END $$;
\set VERBOSITY sqlstate
SELECT rebuild('Raw', stream => 'a', tenant => '1');
\set VERBOSITY default
SELECT detach_store();

-- Numbers above 2^31 fit a document table that is created, and pause the shard at one that is too narrow.
CREATE TABLE big (id bigserial PRIMARY KEY);
SELECT setval('big_id_seq', 2147483646), attach_table('big', $$seq_id = id, stream_id = 's'$$), attach_store('big', append_mode => 'quick');
CREATE TABLE narrow (id text PRIMARY KEY, data jsonb, mt_version integer);
SELECT create_document_projection(name, target => target, members => members, rules => '{"*": "N = N + 1"}', paused => true)
FROM (VALUES ('Wide', NULL, '"N" int DEFAULT 0, "Version" bigint'), ('Narrow', 'narrow', '"N" int DEFAULT 0'),
			 ('Member', NULL, '"N" int DEFAULT 0, "Version" int')) v (name, target, members);
INSERT INTO big SELECT FROM generate_series(1, 3);
CALL catch_up('Wide');
SELECT data FROM mt_doc_wide;
CALL catch_up('Member') :refused
CALL catch_up('Narrow') :refused
ALTER TABLE narrow ALTER mt_version TYPE bigint;
CALL catch_up('Narrow');
TABLE narrow;
TABLE letters;

\i :top/sql/include/teardown.psql
