-- A retry says "applied" only where nothing has overtaken its event, and "refused" only where something has.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql
\i :top/sql/include/parking.psql
CALL quick_store('es');

-- In a composite too, a key that could not be computed may have gone on meanwhile.
SELECT create_table_projection('ByStream', 'trails', '{"put": "trail = ''seen''"}', on_error => 'dead_letter', paused => true);
SELECT create_document_projection('Trails', shape => 'trail', rules => :'trail'::jsonb, key => :'keys', on_error => 'park', paused => true);
SELECT create_composite('Both', '{ByStream,Trails}');
CALL put('s:?', 't:q');
CALL catch_up();
UPDATE es.mt_events SET data = '{"Keys": ["q"], "By": 1}' WHERE seq_id = 1;
SELECT outcome, message FROM retry_dead_letters('Both');

SELECT discard_dead_letters('Both');
CALL start_over();

-- The rows of an event that would wait are not known where a stage looks up its key.  So that composite pauses instead.
CREATE FUNCTION look_up(stream text) RETURNS text STABLE LANGUAGE plpgsql AS 'BEGIN RETURN stream; END';
SET client_min_messages = error;
SELECT create_table_projection('ByStream', 'trails', '{"put": "trail = ''seen''"}', paused => true);
SELECT create_document_projection('Trails', shape => 'trail', rules => :'trail'::jsonb, key => 'look_up(e.stream_id)', paused => true);
SELECT create_composite('Both', '{ByStream,Trails}');
RESET client_min_messages;
CALL put('a:!', 'a:');
CALL catch_up();
SELECT DISTINCT last_seq_id, failed_seq_id, dead_letters FROM shards;
CALL start_over();

-- Events that the shard never took have overtaken nothing: archived ones, or those of a type that the mend adds.
SELECT create_table_projection('Trails', 'trails', :'trail', on_error => 'park', include_archived => false, paused => true);
CALL put('a:', 'a:!', 'a:');
CALL add('a');
CALL catch_up();
CALL put('a:');
UPDATE es.mt_events SET is_archived = true;
CALL catch_up();
CALL mend(2);
SELECT create_table_projection('Trails', 'trails', :'trail'::jsonb || '{"tick": "trail = NULL"}', on_error => 'park', include_archived => false, paused => true, replace => true);
SELECT outcome FROM retry_dead_letters('Trails');
TABLE trails;
CALL start_over();

-- A late event that fails has been overtaken, however often it is retried.
SELECT attach_store('es', gap_grace => '0');
CALL put('a:!', 'a:');
CREATE TABLE late AS SELECT * FROM es.mt_events WHERE seq_id = 1;
DELETE FROM es.mt_events WHERE seq_id = 1;
SELECT create_table_projection('Trails', 'trails', :'trail', on_error => 'park', paused => true);
CALL catch_up();
INSERT INTO es.mt_events TABLE late;
CALL catch_up();
SELECT outcome FROM retry_dead_letters('Trails', out_of_order => true);
CALL mend(1);
SELECT outcome FROM retry_dead_letters('Trails');
CALL start_over();

-- Two streams can be one row.
CREATE TABLE numbers (id integer PRIMARY KEY, trail text);
SELECT create_table_projection('Numbers', 'numbers', :'trail', on_error => 'park', paused => true);
CALL put('7:!', '07:');
CALL catch_up();
CALL mend(1);
SELECT outcome FROM retry_dead_letters('Numbers');
TABLE numbers;
CALL start_over();

-- An event has changed the row of its first rule, even if a later rule's key cannot be computed.
SELECT create_table_projection('Trails', 'trails', $${"put": [
	{"where": "trail IS DISTINCT FROM 'closed'", "set": "trail = 1 / (e.data->'By')::int", "key": "e.data->'Keys'->>0"},
	{"set": "trail = 'other'", "key": "e.data->'Keys'->>1"}]}$$, on_error => 'dead_letter', paused => true);
CALL put('s:x!', 's:x');
CALL catch_up();
CALL mend(1);
SELECT outcome FROM retry_dead_letters('Trails');
CALL start_over();

-- On a mapped table, a row that the filter fails on holds its stream.  One without a stream holds nothing.
CREATE TABLE box (id serial PRIMARY KEY, stream text, payload text);
SELECT attach_table('box', $$seq_id = id, type = 'put', stream_id = stream::jsonb->>0, data = payload::jsonb$$,
	filter => $$payload::jsonb->'Draft' IS NULL$$);
INSERT INTO box (stream, payload) VALUES ('["a"]', '{"By": 1}'), ('["a"]', 'oops'), ('["a"]', '{"By": 1}'), ('oops', '{"By": 1}');
SELECT create_table_projection('Trails', 'trails', :'trail', on_error => 'park', paused => true, store => 'box');
CALL catch_up();
TABLE held;
UPDATE box SET payload = '{"By": 1}';
SELECT outcome FROM retry_dead_letters('Trails');
TABLE trails;

\i :top/sql/include/teardown.psql
