-- Listing, retrying and discarding dead letters.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es', 'conjoined');
CALL tick(3, 'a');
CALL tick(2, 'b', 't');
INSERT INTO poison VALUES (1), (2), (4), (5);
SELECT create_subscription('Audit', 'note', on_error => 'dead_letter', paused => true);
CALL catch_up();

-- The view, and the document that Marten reads.
SELECT store, projection, version, tenant, seq_id, event_type, stream_id, sqlstate, message, context ~ 'function (test\.)?note',
	   failed_at BETWEEN now() - interval '1 hour' AND now()
FROM dead_letters ORDER BY seq_id;
SELECT data - 'Id' - 'Timestamp' - 'ExceptionMessage', data->>'Id' = id::text, substr(id::text, 15, 1) AS uuid_version,
	   data->>'Timestamp' ~ '^\d{4}-\d\d-\d\dT[\d:.]+\+00:00$', mt_dotnet_type
FROM es.mt_doc_deadletterevent WHERE data->'EventSequence' = '1';
CREATE TABLE ids AS SELECT id, seq_id FROM dead_letters;

-- A failed retry updates the same letter, and leaves no write.
UPDATE poison SET code = '22012';
SELECT seq_id, outcome, message FROM retry_dead_letters('Audit', 'a') JOIN ids USING (id) ORDER BY 1;
SELECT d.seq_id, sqlstate FROM dead_letters d JOIN ids USING (id) ORDER BY 1;

-- A good one applies once, in order, and removes the letter.  The position never moves.
TRUNCATE poison;
BEGIN;
SELECT count(*) FROM retry_dead_letters('Audit');
ROLLBACK;
SELECT outcome FROM retry_dead_letters('Audit', id => (SELECT id FROM ids WHERE seq_id = 4));
SELECT seq_id, outcome, message FROM retry_dead_letters('Audit') JOIN ids USING (id) ORDER BY 1;
SELECT count(*) FROM retry_dead_letters('Audit');
TABLE delivered;
TABLE positions;
SELECT * FROM retry_dead_letters('Audit', id => '00000000-0000-0000-0000-000000000000');

-- Discarding, by id, stream or tenant, or all.
INSERT INTO poison SELECT generate_series(1, 5);
SELECT new_seq_id FROM rewind('Audit');
CALL catch_up();
SELECT discard_dead_letters('Audit', id => (SELECT id FROM dead_letters WHERE seq_id = 1));
SELECT discard_dead_letters('Audit', 'a', stream => 't');
BEGIN;
SELECT discard_dead_letters('Audit', stream => 't');
SELECT array_agg(seq_id) FROM letters;
ROLLBACK;
SELECT discard_dead_letters('Audit', 'a');
SELECT array_agg(seq_id) FROM letters;

-- A letter whose event is gone cannot be applied, and stays.
DELETE FROM es.mt_events WHERE seq_id = 4;
TRUNCATE poison;
SELECT outcome, message FROM retry_dead_letters('Audit');
SELECT discard_dead_letters('Audit');
SELECT discard_dead_letters('Nothing') :refused
SELECT detach_store('es');

-- A fold refuses an event that its key has overtaken: "last" is applied, "early" is not.
CALL quick_store('bank');
SELECT attach_store('bank', json_casing => 'snake', append_mode => 'quick');
CREATE TABLE trails (id text PRIMARY KEY, trail text DEFAULT '' CONSTRAINT no_x CHECK (trail !~ 'x'));
SELECT create_table_projection('Trails', 'trails', '{"*": "trail = trail || e.type"}', on_error => 'dead_letter', paused => true);
SELECT count(append(s, t, '{}'))
FROM (VALUES ('early', 'x'), ('early', 'a'), ('last', 'a'), ('last', 'x'), ('last', 'xx')) v(s, t);
CALL catch_up();
ALTER TABLE trails DROP CONSTRAINT no_x;
SELECT outcome, message FROM retry_dead_letters('Trails');
SELECT * FROM trails ORDER BY 1;

-- out_of_order applies it all the same; rebuilding the stream puts it in its place.
BEGIN;
SELECT outcome FROM retry_dead_letters('Trails', out_of_order => true);
SELECT trail FROM trails WHERE id = 'early';
ROLLBACK;
SELECT string_agg(key, ' ' ORDER BY key COLLATE "C") FROM bank.mt_doc_deadletterevent, jsonb_object_keys(data) key;
SELECT rebuild('Trails', stream => 'early');
SELECT trail, (SELECT count(*) FROM letters) FROM trails WHERE id = 'early';

-- Marten's own letters show too, of projections that run in .NET and with the gaps that it leaves.
INSERT INTO bank.mt_doc_deadletterevent (id, data) VALUES
	(gen_random_uuid(), '{"projection_name": "Trip", "shard_name": "All", "event_sequence": 2, "tenant_id": "*DEFAULT*",
	  "timestamp": "2024-01-01T06:29:12.5298275+00:00", "exception_type": "Oops", "exception_message": "Failure to apply"}'),
	(gen_random_uuid(), '{"projection_name": "Trip", "shard_name": "All", "event_sequence": 3, "tenant_id": null,
	  "timestamp": "0001-01-01T00:00:00+00:00", "exception_type": "Json", "exception_message": "Unreadable"}'),
	(gen_random_uuid(), '{"event_sequence": "none"}');
SELECT projection, version, tenant, seq_id, event_type, stream_id, sqlstate, message FROM dead_letters ORDER BY seq_id;
SELECT dead_letters FROM shards;

\i :top/sql/include/teardown.psql
