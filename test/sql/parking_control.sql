-- What rewinds, rebuilds, composites, tenants and late events do with parked events.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql
\i :top/sql/include/parking.psql

-- A rewind forgets what lies above its floor, and the shard parks it again.
CALL quick_store('es');
CALL add('a', 'a', 'b', 'a');
INSERT INTO poison VALUES (1);
SELECT create_subscription('Notes', 'note', on_error => 'park', paused => true);
CALL catch_up();
SELECT new_seq_id, dead_letters_deleted FROM rewind('Notes', 2);
TABLE held;
CALL catch_up();
TABLE held;

-- A letter at the floor goes, and holds nothing any more.
SELECT new_seq_id, dead_letters_deleted FROM rewind('Notes', 1);
CALL catch_up();
TABLE delivered;
SELECT dead_letters, parked FROM shards;
CALL start_over();

-- Parked events that have been archived are not read again, which a rewind says.
INSERT INTO poison VALUES (1);
SELECT create_projection('Notes', 'note', '{trails}', on_error => 'park', include_archived => false, paused => true);
CALL add('a', 'a', 'a', 'b');
CALL catch_up();
BEGIN;
UPDATE es.mt_events SET is_archived = true WHERE stream_id = 'a';
SELECT new_seq_id FROM rewind('Notes', 2, keep_rows => true);
ROLLBACK;

-- What a rebuild has parked is still a replay when it is released.
TRUNCATE seen;
SELECT rebuild('Notes');
CALL add('a');
CALL catch_up();
SELECT outcome FROM retry_dead_letters('Notes');
TRUNCATE poison;
SELECT outcome FROM retry_dead_letters('Notes');
TABLE delivered;
CALL start_over();

-- A rebuild in place parks again what still fails, instead of pausing.
SELECT create_table_projection('Trails', 'trails', :'trail', on_error => 'park', include_archived => false, paused => true);
CALL put('a:', 'a:!', 'a:', 'b:!', 'b:', 'c:!', 'c:');
CALL catch_up();
CALL mend(4);
SELECT rebuild('Trails');
CALL catch_up();
TABLE trails_so_far;
TABLE held;

-- That of a stream applies all of its events or, if one fails, none.
\set VERBOSITY terse
SELECT rebuild('Trails', stream => 'c') :refused
\set VERBOSITY default
CALL mend(6);
SELECT rebuild('Trails', stream => 'c');
CALL put('c:');
CALL catch_up();
TABLE trails_so_far;
TABLE held;

-- verify() leaves parked events out, even those that would no longer fail.  An online rebuild applies them, as a plain one does.
CALL mend(2);
UPDATE trails SET trail = 'spoilt' WHERE id = 'a';
SELECT key, computed FROM verify('Trails');
SET client_min_messages = warning;
SELECT rebuild('Trails', online => true);
RESET client_min_messages;
CALL catch_up();
TABLE trails_so_far;
TABLE held;
SELECT outcome FROM retry_dead_letters('Trails');
TABLE trails_so_far;
SELECT count(*) FROM verify('Trails');

-- An online rebuild removes an archived stream's row, and its parked events with it.
CALL put('b:!', 'b:');
CALL catch_up();
UPDATE es.mt_events SET is_archived = true WHERE stream_id = 'b';
SET client_min_messages = warning;
SELECT rebuild('Trails', online => true);
RESET client_min_messages;
CALL catch_up();
SELECT (SELECT string_agg(id, ' ') FROM trails_so_far), dead_letters, parked FROM shards;

-- A position that goes back with its events takes the parked ones along.
CALL put('a:!', 'a:');
CALL catch_up();
TRUNCATE es.mt_events, es.mt_streams, es.mt_event_progression, trails;
ALTER SEQUENCE es.mt_events_sequence RESTART;
CALL put(VARIADIC array_fill('a:'::text, '{13}'));
CALL catch_up();
TABLE trails_so_far;
SELECT dead_letters, parked FROM shards;
CALL start_over();

-- A late event waits if it comes after the letter, and in its place.
SELECT attach_store('es', gap_grace => '0');
CALL put('a:', 'a:', 'a:!', 'a:', 'a:');
CREATE TABLE late AS SELECT * FROM es.mt_events WHERE seq_id IN (2, 4);
DELETE FROM es.mt_events WHERE seq_id IN (2, 4);
SELECT create_table_projection('Trails', 'trails', :'trail', on_error => 'park', paused => true);
CALL catch_up();
INSERT INTO es.mt_events TABLE late;
CALL catch_up();
TABLE trails_so_far;
TABLE held;
CALL mend(3);
SELECT outcome FROM retry_dead_letters('Trails');
TABLE trails_so_far;
CALL start_over();

-- A composite parks if a member does.  It holds the stream, and the rows of every stage.
SELECT create_table_projection('ByStream', 'trails', '{"put": "trail = concat_ws('' '', trail, e.seq_id)"}', on_error => 'dead_letter', paused => true);
SELECT create_document_projection('Trails', shape => 'trail', rules => :'trail'::jsonb, key => :'keys', on_error => 'park', paused => true);
SELECT create_composite('Both', '{ByStream,Trails}');
CALL put('s:x', 's:x!', 't:x', 't:y', 'u:z', 's:w');
CALL catch_up();
TABLE held;
TABLE trails UNION ALL SELECT * FROM documents() ORDER BY 1;
SELECT drop_composite('Both') :refused
SELECT create_document_projection('Trails', shape => 'trail', rules => :'trail'::jsonb, key => :'keys', on_error => 'dead_letter', paused => true, replace => true) :refused
CALL mend(2);
SELECT outcome FROM retry_dead_letters('Both');
TABLE trails UNION ALL SELECT * FROM documents() ORDER BY 1;
CALL start_over('conjoined');

-- Tenants' streams of one name are held apart, and a tenant's rebuild forgets only its own.
CREATE TABLE tenant_trails (tenant_id text, id text, trail text, PRIMARY KEY (tenant_id, id));
SELECT create_table_projection('Trails', 'tenant_trails', :'trail', on_error => 'park', paused => true);
CALL put('one/a:!', 'two/a:', 'one/a:', 'two/a:!', 'two/a:');
CALL catch_up();
TABLE held;
CALL mend(1, 4);
SELECT rebuild('Trails', 'two');
CALL catch_up();
SELECT * FROM tenant_trails ORDER BY 1;
TABLE held;
SELECT outcome FROM retry_dead_letters('Trails', 'one');
SELECT * FROM tenant_trails ORDER BY 1;

\i :top/sql/include/teardown.psql
