-- Upcasters.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CREATE ROLE regress_daemon_owner;
CREATE ROLE regress_daemon_other;
CREATE SCHEMA es AUTHORIZATION regress_daemon_owner;
GRANT USAGE ON SCHEMA test, es TO regress_daemon_owner, regress_daemon_other;
SET ROLE regress_daemon_owner;
CALL quick_store('es');
RESET ROLE;

CREATE TABLE sums (id text PRIMARY KEY, cents int NOT NULL DEFAULT 0, types text[]);
SELECT count(append(s, t, d::jsonb)) FROM (VALUES ('a', 'paid', '{"Euros": 1}'), ('a', 'paid_v2', '{"Cents": 20}'),
	('a', 'paid_v3', '{"Cents": 3}'), ('b', 'paid', '{"Euros": "two"}'), ('c', 'paid_v3', '{"Cents": 3}'), ('other', 'paid_v4', '{}')) v(s, t, d);
SELECT create_table_projection('Sums', 'sums', $${"paid_v3": "cents = cents + (e.data->'Cents')::int, types = types || e.type"}$$, paused => true);

-- health() sees the other versions, in the projection's own streams.
SELECT * FROM health() h WHERE h::text ~ 'paid' ORDER BY h::text COLLATE "C";

-- They chain, and even a superuser's runs as the store's owner.  One that fails is a fault of the event.
SELECT create_upcaster('paid', 'paid_v2', $$jsonb_build_object('Cents', (e.data->>'Euros')::int * 100, 'By', current_user, 'Was', e.type)$$);
SELECT create_upcaster('paid_v2', 'paid_v3');
SELECT store, event_type, to_type, data IS NULL, owner FROM upcasters ORDER BY event_type;
SELECT * FROM health() h WHERE h::text ~ 'paid';
SELECT seq_id, event_type, outcome, "row", error FROM preview('Sums', 'a') UNION ALL SELECT seq_id, event_type, outcome, "row", error FROM preview('Sums', 'b');
CALL catch_up('Sums');
SELECT * FROM sums ORDER BY id;
SELECT seq_id, message, context FROM dead_letters;

-- A handler and its filter see them too.
CREATE TABLE got (seq_id bigint, type text, data jsonb, role name);
CREATE FUNCTION get(events event[]) RETURNS void LANGUAGE sql AS $$ INSERT INTO got SELECT seq_id, type, data, nullif(current_user, session_user) FROM unnest(events) $$;
SELECT create_subscription('New', 'get', event_types => '{paid_v3}', paused => true);
CALL catch_up('New');
SELECT seq_id, type, data FROM got;
SELECT count(*) FROM got WHERE role = 'regress_daemon_owner';

-- So does a retry.  Creating one again replaces it only on request.
SELECT create_upcaster('paid_v2', 'paid_v3');
SELECT create_upcaster('paid', 'paid_v2', $$'{"Cents": 200}'$$) :refused
SELECT create_upcaster('paid', 'paid_v2', $$e.data->'Nothing'$$, replace => true);
SELECT outcome, message FROM retry_dead_letters('Sums');
SELECT create_upcaster('paid', 'paid_v2', $$'{"Cents": 200}'$$, replace => true);
SELECT outcome, message FROM retry_dead_letters('Sums');
SELECT * FROM sums WHERE id = 'b';

-- And so do a composite's stages.
CREATE TABLE counts (id text PRIMARY KEY, cents int DEFAULT 0);
SELECT create_table_projection('Counts', 'counts', $${"paid_v3": "cents = cents + (e.data->'Cents')::int"}$$, paused => true);
SELECT create_document_projection('Docs', members => '"N" int DEFAULT 0', rules => '{"paid_v3": "N = N + 1"}', paused => true);
SELECT create_composite('Both', '{Docs, Counts}');
SELECT count(append(s, t, '{"Cents": 1}')) FROM (VALUES ('a', 'archived'), ('c', 'archived'), ('c', 'paid_v2')) v(s, t);
CALL catch_up('Both');
SELECT id, cents, data->'N', is_archived FROM counts JOIN es.mt_doc_docs USING (id) JOIN es.mt_streams USING (id) ORDER BY id;
SELECT drop_composite('Both');

-- One that keeps its type runs once for each event, also at the end of a chain and for each stage of a composite.
SELECT create_upcaster('paid_v3', 'paid_v3', $$jsonb_build_object('Cents', (e.data->'Cents')::int * 10)$$);
CREATE TABLE counts_too (LIKE counts INCLUDING ALL);
SELECT create_table_projection('CountsToo', 'counts_too', $${"paid_v3": "cents = cents + (e.data->'Cents')::int"}$$,
	key => 'lower(e.stream_id)', paused => true);
SELECT count(*) FROM health() WHERE code = 'unmatched_event_type';
SELECT count(append('d', t, '{"Cents": 1}')) FROM (VALUES ('paid_v2'), ('paid_v3')) v(t);
SELECT drop_projection('Counts');
TRUNCATE counts;
SELECT create_table_projection('Counts', 'counts', $${"paid_v3": "cents = cents + (e.data->'Cents')::int"}$$, paused => true);
SELECT create_composite('Both', '{Counts, CountsToo}');
CALL catch_up('Both');
SELECT counts.cents, counts_too.cents FROM counts JOIN counts_too USING (id) WHERE id = 'd';
SELECT drop_composite('Both'), drop_upcaster('paid_v3');

-- Refusals.
SELECT create_upcaster('paid_v3', 'paid') :refused
SELECT create_upcaster('x', 'x') :refused
SELECT create_upcaster('x', '') :refused
SELECT create_upcaster(repeat('x', 501), 'y') :refused
SELECT create_upcaster('x', 'y', 'e.version') :refused
SELECT create_upcaster('x', 'y', 'e.data, e.data') :refused
SELECT create_upcaster('x', 'y', 'data') :refused
SELECT drop_upcaster('x') :refused
SELECT drop_upcaster('x', if_exists => true);
SET ROLE regress_daemon_other;
SELECT create_upcaster('x', 'y') :refused
SELECT drop_upcaster('paid') :refused
SELECT count(*) FROM upcasters;
RESET ROLE;

-- What the owner may not read, an upcaster may not; and it does not outlast a change of owner.
SELECT create_upcaster('paid', 'paid_v2', '(SELECT to_jsonb(s) FROM sums s LIMIT 1)', replace => true);
SELECT error FROM preview('Sums', 'b');
ALTER TABLE es.mt_events OWNER TO regress_daemon_other;
SELECT error FROM preview('Sums', 'b');
ALTER TABLE es.mt_events OWNER TO regress_daemon_owner;

SELECT drop_upcaster('paid');
SELECT outcome FROM preview('Sums', 'b');
SELECT drop_projection(name) FROM projections;
SELECT detach_store('es');
SELECT attach_store('es');
SELECT count(*) FROM upcasters;

SELECT detach_store('es');
\i :top/sql/include/teardown.psql
