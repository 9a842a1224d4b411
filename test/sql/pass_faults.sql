-- Timeouts, cancels, transient errors, blame and replays are the same whoever runs the pass.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql
\i :top/sql/include/parking.psql
CALL quick_store('es');

-- A retry keeps the timeout, swallows no cancel, and leaves the letters as they were after an error that is not the event's.
CREATE TABLE mode (action text);
INSERT INTO mode VALUES ('SELECT 1 / 0');
CREATE FUNCTION act(e event) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE (SELECT action FROM test.mode);
	PERFORM test.note(e);
END
$$;
SELECT create_subscription('Acts', 'act', on_error => 'dead_letter', timeout => '1s', paused => true);
CALL add('a', 'a');
CALL catch_up();
\set VERBOSITY terse
UPDATE mode SET action = 'SELECT pg_sleep(60)';
SELECT outcome FROM retry_dead_letters('Acts') :refused
UPDATE mode SET action = 'SELECT pg_cancel_backend(pg_backend_pid()), pg_sleep(60)';
SELECT outcome FROM retry_dead_letters('Acts') :refused
UPDATE mode SET action = $$DO 'BEGIN RAISE serialization_failure; END'$$;
SELECT outcome FROM retry_dead_letters('Acts') :refused
\set VERBOSITY default
SELECT seq_id, sqlstate FROM letters;
TABLE delivered;
CALL start_over();

-- A rebuild calls only those events replays that the shard has applied.
SELECT create_projection('Seen', 'note', '{seen}', paused => true);
INSERT INTO poison VALUES (2);
CALL add('a', 'a', 'a', 'b');
CALL catch_up();
TRUNCATE poison;
SELECT rebuild('Seen');
CALL catch_up();
TABLE delivered;
CALL start_over();

-- A composite's rebuild does not deliver its subscription's events again.
SELECT create_table_projection('Trails', 'trails', :'trail', paused => true);
SELECT create_subscription('Mail', 'note', paused => true);
SELECT create_composite('Both', '{Trails,Mail}');
CALL put('a:', 'a:');
CALL catch_up();
UPDATE trails SET trail = 'spoilt';
SELECT rebuild('Trails');
CALL put('a:');
CALL catch_up();
TABLE trails;
TABLE delivered;
SELECT drop_projection('Both', keep_progress => false);
CALL start_over();

-- A payload that cannot be read is the letter of the member that wanted it.
CREATE TABLE log (id bigserial PRIMARY KEY, stream text, body text);
SELECT attach_table('log', $$seq_id = id, stream_id = stream, type = 'put', data = body$$);
CREATE TABLE counts (id text PRIMARY KEY, n integer NOT NULL DEFAULT 0);
SELECT create_table_projection('Counts', 'counts', '{"put": "n = n + 1"}', paused => true, store => 'log');
SELECT create_table_projection('Trails', 'trails', :'trail', paused => true, store => 'log');
SELECT create_composite('Both', '{Counts,Trails}', store => 'log');
INSERT INTO log (stream, body) VALUES ('a', 'torn');
CALL catch_up();
SELECT projection, seq_id, sqlstate FROM letters;

\i :top/sql/include/teardown.psql
