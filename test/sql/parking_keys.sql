-- on_error => 'park' holds one key behind its failed event, and lets the others go on.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql
\i :top/sql/include/parking.psql

CALL quick_store('es');

-- A handler is held by stream.
CALL add('a', 'b', 'a', 'a', 'b', 'a', 'c');
INSERT INTO poison VALUES (3), (6);
SELECT create_subscription('Notes', 'note', on_error => 'park', paused => true);
CALL catch_up();
TABLE delivered;
TABLE held;
SELECT last_seq_id, dead_letters, parked, events_total FROM shards;
SELECT severity, code, detail, remedy FROM health() WHERE code = 'keys_parked';

-- A retry that fails changes nothing, and the letter keeps its id.
SELECT id AS letter FROM dead_letters \gset
SELECT id = :'letter', outcome, message FROM retry_dead_letters('Notes');
TABLE held;

-- One that succeeds goes on until the next failure, which becomes the letter.
CALL add('a', 'b');
CALL catch_up();
DELETE FROM poison WHERE seq_id = 3;
SELECT id = :'letter', outcome, message FROM retry_dead_letters('Notes');
TABLE delivered;
TABLE held;

-- Neither .NET nor another on_error would know of the waiting events.
SELECT drop_projection('Notes', keep_progress => true) :refused
SELECT detach_store('es') :refused
SELECT create_subscription('Notes', 'note', on_error => 'dead_letter', paused => true, replace => true) :refused

-- A broken set-up is no event's fault, and leaves all of them parked.
UPDATE poison SET code = '42P01';
\set VERBOSITY terse
SELECT retry_dead_letters('Notes') :refused
\set VERBOSITY default
TABLE held;
UPDATE poison SET code = 'P0001';

-- Discarding releases what waited.  An event that then fails is a new letter, and says so.
CALL add('a', 'a');
CALL catch_up();
INSERT INTO poison VALUES (10);
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT discard_dead_letters('Notes') :refused
ROLLBACK;
SELECT discard_dead_letters('Notes');
TABLE delivered;
TABLE held;

-- A letter whose event is gone still holds.  A waiting event that is gone is reported.
CALL add('a');
CALL catch_up();
DELETE FROM es.mt_events WHERE seq_id = 10;
UPDATE es.mt_events SET type = 'tombstone' WHERE seq_id = 11;
SELECT outcome FROM retry_dead_letters('Notes');
TABLE held;
SELECT discard_dead_letters('Notes', stream => 'a');
CALL add('a');
CALL catch_up();
TABLE delivered;
SELECT dead_letters, parked FROM shards;

-- A letter that a client deletes counts as discarded.  The next retry releases the rest, archived or not.
INSERT INTO poison VALUES (14);
CALL add('b', 'b');
CALL catch_up();
DELETE FROM es.mt_doc_deadletterevent;
UPDATE es.mt_events SET is_archived = true WHERE seq_id = 15;
SELECT detail FROM health() WHERE code = 'keys_parked';
SELECT count(*) FROM retry_dead_letters('Notes');
TABLE delivered;
CALL start_over();

-- A fold is held by row, whichever stream an event comes from.
SELECT create_document_projection('Trails', shape => 'trail', rules => :'trail'::jsonb, key => :'keys', on_error => 'park', paused => true);
CALL put('s:x', 's:x!', 't:x', 's:y');
CALL catch_up();
SELECT * FROM documents();
TABLE held;

-- An event with several rows waits whole, and then holds each of them.
CALL put('u:xy', 'u:y', 'u:z', 'v:vw!', 'v:w', 'v:wy');
CALL catch_up();
SELECT * FROM documents();
TABLE held;
SELECT parked FROM shards;

-- Event 10 waits for both letters, so it moves behind the one that is left.
CALL mend(2);
SELECT outcome FROM retry_dead_letters('Trails', id => (SELECT id FROM dead_letters WHERE seq_id = 2));
CALL put('u:y', 'u:x');
CALL catch_up();
SELECT * FROM documents();
TABLE held;
SELECT count(*) FROM verify('Trails');
SELECT discard_dead_letters('Trails');
SELECT * FROM documents();

-- Without a key, the stream is held.
CALL put('s:?', 's:p', 't:p', 't:q');
CALL catch_up();
TABLE held;
UPDATE es.mt_events SET data = '{"Keys": ["p"], "By": 1}' WHERE seq_id = 13;
SELECT outcome FROM retry_dead_letters('Trails');
SELECT * FROM documents() WHERE id IN ('p', 'q');

-- If the key turns out to be one that has gone on meanwhile, the retry is refused.
CALL put('s:?', 's:?', 't:q');
CALL catch_up();
UPDATE es.mt_events SET data = '{"Keys": ["q"], "By": 1}' WHERE seq_id IN (17, 18);
SELECT outcome, message FROM retry_dead_letters('Trails');
SELECT discard_dead_letters('Trails');
SELECT seq_id, message FROM dead_letters;
SELECT outcome FROM retry_dead_letters('Trails', out_of_order => true);
SELECT * FROM documents() WHERE id = 'q';
CALL start_over();

-- Past the limit the shard pauses, on a letter or on an event that would wait, until there is room.
SELECT create_document_projection('Trails', shape => 'trail', rules => :'trail'::jsonb, key => :'keys', on_error => 'park', paused => true);
SELECT append('s', 'put', jsonb_build_object('Keys', ARRAY(SELECT generate_series(1, 9999)), 'By', 0));
CALL put('s:a!', 's:a', 's:ab', 's:c');
\set VERBOSITY terse
CALL catch_up();
SELECT last_seq_id, parked, failed_seq_id, sqlstate FROM shards;
SELECT skip_event('Trails', 4);
SELECT remedy FROM health() WHERE code = 'shard_paused';
CALL put('s:d!');
SELECT discard_dead_letters('Trails', id => (SELECT id FROM dead_letters WHERE seq_id = 1));
CALL catch_up();
\set VERBOSITY default
TABLE held;


-- Marten's progression row would outlast the extension, and the events that wait would be lost.
DROP EXTENSION projection_daemon CASCADE :refused
DROP SCHEMA projection_daemon CASCADE :refused
\i :top/sql/include/teardown.psql
