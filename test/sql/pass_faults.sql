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

-- A discarded event has overtaken nothing.  It is no replay either, after a drop that keeps the progress.
SELECT create_table_projection('Trails', 'trails', :'trail', on_error => 'dead_letter', paused => true);
CALL put('a:!', 'a:!');
CALL catch_up();
SELECT discard_dead_letters('Trails', id => (SELECT id FROM dead_letters WHERE seq_id = 2));
CALL mend(1);
SELECT outcome FROM retry_dead_letters('Trails');
SELECT drop_projection('Trails', keep_progress => true);
SELECT create_table_projection('Trails', 'trails', :'trail', on_error => 'dead_letter', paused => true);
SELECT rebuild('Trails');
CALL catch_up();
SELECT seq_id FROM letters;
CALL start_over('conjoined');

-- A tenant's rebuild gives a composite's subscription a discarded event once.  A skipped event is the letter of the member that failed.
CREATE TABLE shared (tenant_id text, id text, trail text, PRIMARY KEY (tenant_id, id));
SELECT create_table_projection('Shared', 'shared', :'trail', paused => true);
SELECT create_subscription('Mail', 'note', paused => true);
SELECT create_composite('Both', '{Mail,Shared}');
CALL put('t/a:', 't/a:!');
CALL catch_up();
SELECT discard_dead_letters('Both');
CALL mend(2);
SELECT rebuild('Both', 't');
CALL catch_up();
SELECT rebuild('Both');
CALL catch_up();
TABLE delivered;
SELECT create_subscription('Mail', 'note', on_error => 'pause', paused => true, replace => true);
CALL put('t/a:!');
\set VERBOSITY sqlstate
CALL catch_up();
\set VERBOSITY default
SELECT skip_event('Both', 3);
SELECT projection, seq_id FROM letters;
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
