-- The events that follow "archived" are applied exactly once, however that event arrives.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

SET client_min_messages = warning;
SELECT create_store('es', stream_identity => 'text');
SELECT attach_store('es', append_mode => 'rich', gap_grace => '0s');
CREATE FUNCTION define(on_archived text) RETURNS void LANGUAGE sql AS $$
	SELECT create_document_projection('Count', members => '"N" int DEFAULT 0', include_archived => false, paused => true, replace => true,
		rules => jsonb_build_object('tick', 'N = N + 1', 'bad', 'N = N / 0', 'archived', on_archived))
$$;
SELECT define('N = N');
CREATE VIEW counts AS SELECT id, data->'N', is_archived FROM es.mt_doc_count JOIN es.mt_streams USING (id) ORDER BY id;

-- Another stream's failure divides the batch between them.
SELECT count(append(s, t, '{}')) FROM (VALUES ('g', 'tick'), ('g', 'archived'), ('h', 'bad'), ('g', 'tick')) v(s, t);
CALL catch_up();
TABLE counts;

-- It is retried while a later event waits.
SELECT define('N = N / 0');
SELECT count(append(s, t, '{}')) FROM (VALUES ('i', 'tick'), ('i', 'archived')) v(s, t);
CALL catch_up();
CALL tick(1, stream => 'i');
SELECT define('N = N');
SELECT outcome FROM retry_dead_letters('Count', id => (SELECT id FROM dead_letters WHERE stream_id = 'i'));
CALL catch_up();
TABLE counts;

-- It lands in a hole.
CALL tick(1, stream => 'j');
SELECT nextval('es.mt_events_sequence') AS late \gset
CALL tick(1, stream => 'j');
CALL catch_up();
INSERT INTO es.mt_events (seq_id, id, stream_id, version, data, type, timestamp)
VALUES (:late, gen_random_uuid(), 'j', 3, '{}', 'archived', now());
CALL catch_up();
TABLE counts;

\i :top/sql/include/teardown.psql
