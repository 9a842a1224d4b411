-- The defaults of a create call, and what a repeated call or a replace keeps.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

-- Tenants share a row only if the key says so.  That key then works as the default does.
CALL quick_store('shared', 'conjoined', 'uuid');
CREATE TABLE carts (id uuid PRIMARY KEY, tenant_id text, n integer NOT NULL DEFAULT 0);
CREATE TABLE docs (id uuid PRIMARY KEY, data jsonb, mt_version bigint);
SELECT create_table_projection('Carts', 'carts', '{"tick": "n = n + 1"}', paused => true) :refused
SELECT create_table_projection('Carts', 'carts', '{"a": {"key": "e.id", "set": "n = 1"}, "tick": "n = n + 1"}', paused => true) :refused
SELECT create_document_projection('Docs', target => 'test.docs', members => '"N" int', rules => '{"tick": "N = 1"}', paused => true) :refused
SELECT create_table_projection('Carts', 'carts', '{"tick": "n = n + 1"}', key => 'e.stream_id', paused => true);
SELECT create_document_projection('Docs', target => 'test.docs', members => '"N" int', rules => '{"tick": "N = 1"}',
	key => 'e.stream_id', paused => true);
CALL tick(2, 'north', 'aaaaaaaa-0000-0000-0000-000000000000');
CALL tick(1, 'south', 'aaaaaaaa-0000-0000-0000-000000000000');
CALL catch_up();
SELECT n, mt_version FROM carts JOIN docs USING (id);
SELECT detach_store();

-- By default a stray NULL from evolve deletes nothing, later events wait behind it, and archived ones count.
CALL quick_store('es');
CREATE FUNCTION evolve(state jsonb, e event) RETURNS jsonb IMMUTABLE RETURN jsonb_set(coalesce(state, '{}'), '{Title}', e.data->'Title');
SELECT create_document_projection('Ticket', 'evolve', paused => true);
SELECT append('t', 'named', data) FROM unnest(ARRAY['{"Title": "first"}', '{}', '{"Title": "third"}']::jsonb[]) data;
UPDATE es.mt_events SET is_archived = true;
CALL catch_up();
SELECT data->'Title', (SELECT waiting FROM dead_letters) FROM es.mt_doc_ticket;

-- Giving no document back is no fault where the function passes over the event, and is one where a key is missing.
CREATE FUNCTION picky(state jsonb, e event) RETURNS jsonb IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
	RETURN CASE e.type WHEN 'opened' THEN jsonb_set('{}', '{Title}', e.data->'Title') ELSE state END;
END $$;
SELECT create_document_projection('Picky', 'picky', paused => true);
SELECT append('untitled', 'opened', '{}');
CALL catch_up('Picky');
SELECT stream_id, message FROM dead_letters WHERE projection = 'Picky';
SELECT count(*) FROM es.mt_doc_picky;
SELECT drop_projection('Picky');

-- A repeated call sets those three options either way, and nothing else.
CREATE VIEW policy AS SELECT on_error, include_archived, delete_on, settings[1:2] FROM projections WHERE name = 'Ticket';
SELECT create_document_projection('Ticket', 'evolve', on_error => 'dead_letter') :refused
SELECT discard_dead_letters('Ticket');
SET timezone = 'Asia/Tokyo';
SET search_path = public, test, projection_daemon;
SELECT create_document_projection('Ticket', 'evolve', on_error => 'dead_letter', include_archived => false, delete_on => '{*}');
TABLE policy;
SELECT create_document_projection('Ticket', 'evolve', on_error => 'pause', batch_size => 5) :refused
SELECT create_document_projection('Ticket', 'evolve');
TABLE policy;
SET search_path = test, projection_daemon;
SELECT drop_projection('Ticket');

-- Attaching again for another option does not change the keys of documents.
SELECT attach_store('es', json_casing => 'camel');
SELECT attach_store('es', append_mode => 'quick');
SELECT json_casing FROM stores;

-- Days stay those of the zone in which a projection, an upcaster or a map was made.
CREATE TABLE readings (id bigserial PRIMARY KEY, at timestamptz DEFAULT '2025-06-10 23:15Z');
CREATE TABLE daily (day date PRIMARY KEY, n integer NOT NULL DEFAULT 0, mapped text, upcast text);
\set data '$$jsonb_build_object(''day'', e.timestamp::date)$$'
\set rules '$${"read": "n = n + 1, mapped = e.stream_id, upcast = e.data->>''day''"}$$'
SELECT detach_store();
SELECT attach_table('readings', 'seq_id = id, timestamp = at, stream_id = at::date, data = NULL');
SELECT create_upcaster('readings', 'read', :data);
SELECT create_table_projection('Daily', 'daily', :rules, key => 'e.timestamp::date', paused => true);
INSERT INTO readings DEFAULT VALUES;
CALL catch_up();
SET timezone = 'UTC';
SELECT attach_table('readings', 'seq_id = id, timestamp = at, stream_id = at::date, data = NULL');
SELECT create_upcaster('readings', 'read', :data, replace => true);
SELECT create_table_projection('Daily', 'daily', :rules, key => 'e.timestamp::date', batch_size => 9, replace => true);
INSERT INTO readings DEFAULT VALUES;
CALL catch_up();
TABLE daily;
SELECT count(*) FROM verify('Daily', rules => :rules);

\i :top/sql/include/teardown.psql
