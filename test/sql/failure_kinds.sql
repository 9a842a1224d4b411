-- What a failing batch does, by the kind of failure.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

SET client_min_messages = warning; -- long work reports its progress
CALL quick_store('es');
CALL tick(500);
CREATE VIEW status AS
	SELECT shard, last_seq_id, failed_seq_id, sqlstate, pause_reason, dead_letters FROM shards ORDER BY 1;

-- A fault of the event: one dead letter, none of its writes, and every other event once.
INSERT INTO poison VALUES (250);
CREATE FUNCTION note_all(events event[]) RETURNS void LANGUAGE sql AS 'SELECT note(e) FROM unnest(events) e';
SELECT create_subscription('Single', 'note', batch_size => 500, on_error => 'dead_letter', paused => true);
SELECT create_subscription('Array', 'note_all', batch_size => 500, on_error => 'dead_letter', paused => true);
CALL catch_up();
SELECT shard, count(*), count(DISTINCT seq_id), count(*) FILTER (WHERE seq_id = 250) FROM seen GROUP BY 1 ORDER BY 1;
TABLE letters;
SELECT shard, last_seq_id, events_total, errors_total, pause_reason FROM shards ORDER BY 1;
SELECT drop_projection('Single'), drop_projection('Array');
TRUNCATE seen;

-- Under on_error => 'pause' the shard stops just before the event, and Marten's row says why.
SELECT create_subscription('Strict', 'note', on_error => 'pause', paused => true);
CALL catch_up('Strict') :refused
TABLE status;
SELECT failure_category, failure_event_sequence, failure_event_type, failure_event_tenant_id
FROM es.mt_event_progression WHERE name = 'Strict:All';

-- skip_event() takes that event and no other.
SELECT skip_event('Strict', 251) :refused
SELECT skip_event('Strict', 250);
CALL catch_up('Strict');
TABLE status;
SELECT * FROM letters WHERE projection = 'Strict';
SELECT count(*), count(DISTINCT seq_id) FROM seen;
SELECT failure_category, failure_event_sequence, pause_reason FROM es.mt_event_progression WHERE name = 'Strict:All';
SELECT skip_event('Strict', 250) :refused
SELECT drop_projection('Strict');
TRUNCATE seen;

-- The skip is remembered across a rebuild.
SELECT create_projection('Owner', 'note', '{seen}', on_error => 'pause', paused => true, start_sequence => 248);
CALL catch_up('Owner') :refused
SELECT skip_event('Owner', 250), rebuild('Owner');
CALL catch_up('Owner');
TABLE status;
SELECT count(*) FROM seen;
SELECT drop_projection('Owner');
TRUNCATE seen;

-- A broken set-up makes no dead letter, and recovers when it is mended.
TRUNCATE poison;
SELECT create_subscription('Audit', 'note', paused => true, start_sequence => 498);
ALTER TABLE poison RENAME TO hidden;
CALL catch_up('Audit') :refused
TABLE status;
ALTER TABLE hidden RENAME TO poison;
ALTER FUNCTION note RENAME TO hidden;
CALL catch_up('Audit') :refused
ALTER FUNCTION hidden RENAME TO note;
CALL catch_up('Audit');
TABLE status;

-- Nor does a transient failure.
CALL tick(1);
INSERT INTO poison VALUES (501, NULL, '40P01');
CALL catch_up('Audit') :refused
UPDATE poison SET code = '53100';
CALL catch_up('Audit') :refused
UPDATE poison SET code = '55P03';
CALL catch_up('Audit') :refused
TABLE status;
TRUNCATE poison;
CALL catch_up('Audit');
TABLE delivered;
SELECT drop_projection('Audit');

-- Nor an overrun timeout.
CREATE FUNCTION dawdle(event) RETURNS void LANGUAGE sql AS 'SELECT pg_sleep(600)';
SELECT create_subscription('Slow', 'dawdle', timeout => '100ms', paused => true, start_sequence => 500);
\set VERBOSITY terse
CALL catch_up('Slow') :refused
\set VERBOSITY default
SELECT last_seq_id, sqlstate, dead_letters FROM shards;
SELECT drop_projection('Slow');

-- A target that loses a column of its rules, or its name, is a broken set-up too.
CREATE TABLE counts (id text PRIMARY KEY, n integer DEFAULT 0);
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = n + 1"}', paused => true);
ALTER TABLE counts RENAME n TO m;
CALL catch_up('Counts') :refused
ALTER TABLE counts RENAME m TO n;
ALTER TABLE counts RENAME TO hidden;
CALL catch_up('Counts') :refused
ALTER TABLE hidden RENAME TO counts;
CALL catch_up('Counts');
TABLE counts;
TABLE status;

\i :top/sql/include/teardown.psql
