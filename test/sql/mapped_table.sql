-- attach_table(): any append-only table as a store.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CREATE SCHEMA shop;
CREATE TABLE shop.outbox (
	id serial, aggregate_id uuid, kind varchar(20), payload text, created_at timestamp, draft boolean DEFAULT false);
\set a '\'aaaaaaaa-0000-0000-0000-000000000000\''
\set b '\'bbbbbbbb-0000-0000-0000-000000000000\''
INSERT INTO shop.outbox (aggregate_id, kind, payload, created_at, draft) VALUES
	(:a, 'paid', '{"n": 1}', '2020-01-01 00:00', false), (:b, 'paid', '{"n": 2}', '2020-01-02 00:00', false),
	(:a, 'paid', '{"n": 4}', '2020-01-03 00:00', true), (:a, 'ignored', 'not JSON', '2020-01-04 00:00', false),
	(:b, 'paid', 'not JSON', '2020-01-05 00:00', false), (:a, 'paid', '{"n": 8}', '2020-01-06 00:00', false),
	(:a, 'paid', '{"n": 16}', '2020-01-07 00:00', NULL);

-- What is wrong with a map is said at once.
SELECT attach_table('shop.outbox', 'seq_id = id') :refused
CREATE INDEX ON shop.outbox (id);
SELECT attach_table('shop.outbox', 'type = kind') :refused
SELECT attach_table('shop.outbox', 'seq_id = id + 1') :refused
SELECT attach_table('shop.outbox', 'seq_id = kind') :refused
SELECT attach_table('shop.outbox', 'seq_id = id, kind = type') :refused
SELECT attach_table('shop.outbox', 'seq_id = id, type = knid') :refused
SELECT attach_table('shop.outbox', 'seq_id = id, type = kind, type = kind') :refused
SELECT attach_table('shop.outbox', 'seq_id = id, (type, data) = (kind, payload)') :refused
SELECT attach_table('shop.outbox', 'seq_id = id, data = created_at') :refused
SELECT attach_table('shop.outbox', 'seq_id = id, type = (SELECT 1)') :refused
SELECT attach_table('shop.outbox', 'seq_id = id, id = gen_random_uuid()') :refused
SELECT attach_table('shop.outbox', 'seq_id = id WHERE true') :refused
SELECT attach_table('shop.outbox', 'seq_id = id; SELECT 1') :refused
SELECT attach_table('shop.outbox', 'seq_id = id', 'true, type = kind') :refused
SELECT attach_table('shop.outbox', 'seq_id = id', 'id') :refused
SELECT attach_table('shop.outbox', 'seq_id = id' || repeat(' ', 10000)) :refused
SELECT attach_table('shop.outbox', 'seq_id = id', name => '') :refused
SELECT attach_table('delivered', 'seq_id = id') :refused

-- So is a numbering under which the mark could not be exact.
CREATE TABLE numbered (id bigint PRIMARY KEY);
CREATE SEQUENCE numbers CACHE 20;
SELECT attach_table('numbered', 'seq_id = id') :refused
SELECT attach_table('numbered', 'seq_id = id', sequence => 'numbers') :refused
ALTER SEQUENCE numbers CACHE 1 INCREMENT 50;
SELECT attach_table('numbered', 'seq_id = id', sequence => 'numbers') :refused
ALTER SEQUENCE numbers INCREMENT 1;
INSERT INTO numbered VALUES (1700000000);
SELECT attach_table('numbered', 'seq_id = id', sequence => 'numbers') :refused
UPDATE numbered SET id = 0;
SELECT attach_table('numbered', 'seq_id = id', sequence => 'numbers') :refused
SELECT attach_table('shop.outbox', 'seq_id = id', sequence => 'numbers') :refused
DELETE FROM numbered;
CREATE TABLE heir () INHERITS (numbered);
SELECT attach_table('numbered', 'seq_id = id', sequence => 'numbers') :refused
DROP TABLE heir;

-- With a number alone, the other fields have defaults, and what needs one is refused.
SELECT attach_table('numbered', 'seq_id = id', sequence => 'numbers');
INSERT INTO numbered VALUES (nextval('numbers'));
CREATE TABLE whole (e event);
CREATE FUNCTION keep(e event) RETURNS void LANGUAGE sql AS 'INSERT INTO test.whole VALUES (e)';
SELECT create_subscription('Keep', 'keep', paused => true);
CALL catch_up();
SELECT jsonb_strip_nulls(to_jsonb(e) - 'id') FROM whole;
SELECT create_subscription('Typed', 'note', stream_type => 'Order') :refused
SELECT create_subscription('Timed', 'note', start_time => '2020-01-01') :refused
SELECT append('s', 't', '{}') :refused
ALTER SEQUENCE numbers INCREMENT 50;
SELECT code, detail FROM health() WHERE code = 'unsafe_sequence';
SELECT detach_store();

-- Rules and documents.  A payload that is not JSON is the fault of its event, if anyone takes that.
CREATE TEMP TABLE objects AS SELECT oid FROM pg_class WHERE relnamespace = 'shop'::regnamespace;
SET timezone = 'Asia/Tokyo';
SELECT attach_table('shop.outbox',
	$$seq_id = id, stream_id = aggregate_id, type = kind, data = payload, timestamp = created_at AT TIME ZONE 'UTC'$$, 'NOT draft');
SET timezone = 'UTC';
SELECT store, kind, events, tenancy, stream_identity, filter, replica FROM stores;
SELECT attach_table('shop.outbox', 'seq_id = id', name => 'second') :refused
SELECT attach_table('numbered', 'seq_id = id', sequence => 'numbers', name => 'outbox') :refused
CREATE TABLE totals (id uuid PRIMARY KEY, total integer DEFAULT 0, at timestamptz);
SELECT create_table_projection('Totals', 'totals',
	$${"paid": "total = total + (e.data->'n')::int, at = e.timestamp"}$$, paused => true);
CREATE TYPE total AS ("Total" integer);
SELECT create_document_projection('Total', shape => 'total',
	rules => $${"paid": "Total = coalesce(Total, 0) + (e.data->'n')::int"}$$, on_error => 'dead_letter', paused => true);
CALL catch_up();
TABLE totals ORDER BY id;
SELECT data, mt_version FROM test.mt_doc_total ORDER BY id;
TABLE letters;
SELECT event_type, stream_id, context ~ 'making event 5 of a row of table shop.outbox' FROM dead_letters;
SELECT relname FROM pg_class WHERE relnamespace = 'shop'::regnamespace AND oid NOT IN (TABLE objects);
SELECT seq_id, outcome, "row" FROM preview('Totals', :a::uuid);
SELECT outcome, message FROM retry_dead_letters('Totals');
SELECT discard_dead_letters('Total');

-- It has never been applied, so a rebuild makes a letter of it again.
SELECT rebuild('Total');
CALL catch_up('Total');
SELECT seq_id FROM dead_letters WHERE projection = 'Total';
SELECT discard_dead_letters('Total');
UPDATE shop.outbox SET payload = '{"n": 32}' WHERE id = 5;
SELECT outcome FROM retry_dead_letters('Totals');
UPDATE totals SET total = 0 WHERE id = :a;
SELECT rebuild('Totals', :a::uuid);
TABLE totals ORDER BY id;
SELECT drop_projection('Total');

-- Positions by time, and a row that cannot be deleted before it is read.
SELECT create_subscription('Seen', 'note', paused => true, event_types => '{paid}');
SELECT new_seq_id FROM rewind('Seen', to_time => '2020-01-02 00:00+00');
DELETE FROM shop.outbox WHERE id = 5;
SELECT attach_store('outbox', append_mode => 'quick');
CALL catch_up();
TABLE delivered;

-- Other rows under the same numbers are a reset, though events have no id here.
TRUNCATE shop.outbox RESTART IDENTITY;
INSERT INTO shop.outbox (aggregate_id, kind, payload, created_at) SELECT :a, 'paid', '{}', now() FROM generate_series(1, 9);
CALL catch_up('Seen') :refused
SELECT detach_store();

-- Partitions with columns in another order, tenants, stream types, bytes, and the whole row.
TRUNCATE seen, whole;
CREATE TABLE log (n bigint GENERATED ALWAYS AS IDENTITY, org text, stream text, body bytea, meta json) PARTITION BY LIST (org);
CREATE TABLE log_a PARTITION OF log FOR VALUES IN ('a');
CREATE TABLE shop.log_b (meta json, gone int, body bytea, stream text, org text, n bigint NOT NULL);
ALTER TABLE shop.log_b DROP gone;
ALTER TABLE log ATTACH PARTITION shop.log_b FOR VALUES IN ('b');
INSERT INTO log (org, stream, body, meta) VALUES
	('a', 'order-1', '{"x": 1}', '{"m": 1}'), ('b', 'order-1', '{"x": 2}', NULL), ('a', 'user-1', NULL, NULL);
\set map '$$seq_id = n, tenant_id = org, stream_id = stream, stream_type = split_part(log.stream, \'-\', 1), data = body, bdata = body, headers = meta, user_name = to_jsonb(log)->>\'org\'$$'
SELECT attach_table('log', :map) :refused
CREATE INDEX ON log (n);
SELECT attach_table('log', :map);
SELECT create_subscription('Keep', 'keep', paused => true, stream_type => 'order');
CALL catch_up();
SELECT jsonb_strip_nulls(to_jsonb(e) - 'id') FROM whole;
CREATE TABLE counts (tenant_id text, id text, n int DEFAULT 0, PRIMARY KEY (tenant_id, id));
SELECT create_table_projection('Counts', 'counts', '{"log": "n = n + 1"}', paused => true);
CALL catch_up();
UPDATE counts SET n = 7;
SELECT rebuild('Counts', stream => 'order-1') :refused
SELECT rebuild('Counts', tenant => 'b');
CALL catch_up();
TABLE counts ORDER BY 1, 2;
SELECT detach_store();

-- Upcasters and composites, and advice that looks a stream up.
TRUNCATE counts;
SELECT attach_table('log', $$seq_id = n, tenant_id = org, stream_id = stream, data = body,
	stream_type = split_part(stream, '-', 1), type = CASE org WHEN 'a' THEN 'noted' ELSE 'noted_v2' END$$);
SELECT create_table_projection('Counts', 'counts', '{"noted": "n = n + 1"}', paused => true, stream_type => 'order');
SELECT code FROM health() WHERE projection IS NOT NULL ORDER BY 1;
SELECT create_upcaster('noted_v2', 'noted');
SELECT create_subscription('Keep', 'keep', paused => true);
SELECT create_composite('Both', '{Counts, Keep}');
INSERT INTO log (org, stream, body) VALUES ('a', 'order-1', 'torn'), ('b', 'order-1', '{}');
CALL catch_up();
TABLE counts ORDER BY 1, 2;
SELECT seq_id, sqlstate FROM dead_letters;
SELECT detach_store();

-- Only the owner attaches, and the expressions run as the owner, whoever reads.
CREATE ROLE regress_daemon_owner;
CREATE ROLE regress_daemon_other;
GRANT USAGE ON SCHEMA test TO PUBLIC;
ALTER TABLE numbered OWNER TO regress_daemon_owner;
ALTER SEQUENCE numbers INCREMENT 1;
CREATE FUNCTION who() RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN current_user; END';
SET ROLE regress_daemon_other;
SELECT attach_table('numbered', 'seq_id = id', sequence => 'numbers') :refused
SET ROLE regress_daemon_owner;
SELECT attach_table('numbered', 'seq_id = id', sequence => 'numbers') :refused
RESET ROLE;
GRANT USAGE ON numbers TO regress_daemon_owner;
SELECT attach_table('numbered', 'seq_id = id, type = who(), user_name = current_user', sequence => 'numbers');
TRUNCATE whole;
SELECT create_subscription('Keep', 'keep', paused => true);
CALL catch_up();
SELECT (e).type, (e).user_name FROM whole;
ALTER TABLE numbered OWNER TO regress_daemon_other;
SELECT problem FROM stores;
SELECT attach_store('numbered') :refused

-- An online rebuild keeps the letter of a row that the map fails on.
CREATE TABLE box (id serial PRIMARY KEY, stream text, payload text);
CREATE TABLE box_counts (id text PRIMARY KEY, n integer DEFAULT 0);
SELECT attach_table('box', 'seq_id = id, stream_id = stream, data = payload::jsonb');
INSERT INTO box (stream, payload) VALUES ('a', '1'), ('a', 'oops'), ('a', '2');
SELECT create_table_projection('Boxes', 'box_counts', '{"*": "n = n + e.data::int"}', on_error => 'dead_letter', paused => true, store => 'box');
CALL catch_up('Boxes');
UPDATE box_counts SET n = 0;
SET client_min_messages = warning;
SELECT rebuild('Boxes', online => true);
CALL catch_up('Boxes');
SELECT n, (SELECT seq_id FROM dead_letters WHERE projection = 'Boxes') FROM box_counts;

\i :top/sql/include/teardown.psql
