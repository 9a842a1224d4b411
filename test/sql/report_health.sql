-- The problems that health() finds without a worker.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

-- What depends on the server, and the pause that these tests rely on, is left out.
CREATE VIEW problems AS
	SELECT severity, code, store, projection, tenant, detail, remedy FROM health()
	WHERE code NOT IN ('not_preloaded', 'shard_stopped') ORDER BY code, projection, tenant;
SELECT count(*) = (current_setting('shared_preload_libraries') !~ 'projection_daemon')::int
FROM health() WHERE code = 'not_preloaded';

-- A healthy store has none.
CALL quick_store('es', 'partitioned');
SELECT create_tenant('a');
CREATE TABLE sums (id text PRIMARY KEY, n integer DEFAULT 0);
SELECT create_table_projection('Sums', 'sums', $${"paid": "n = n + (e.data->'Amount')::int"}$$, key => 'e.stream_id', paused => true);
SELECT count(append('s', 'paid', '{"Amount": 1}', 'a')) FROM generate_series(1, 3);
CALL catch_up();
TABLE problems;
SELECT * FROM health() WHERE code = 'shard_stopped';

-- A rule whose event type or JSON key matches nothing: a near miss is a warning, a type that may be rare is not.
SELECT append('s', 'opened', '{}', 'a');
CALL catch_up();
CREATE TABLE slips (LIKE sums INCLUDING ALL);
SELECT create_table_projection('Slips', 'slips', $${"paid": "n = (e.data->>'amount')::int", "Opened": "n = 0", "closed": "DELETE"}$$, key => 'e.stream_id', paused => true);
TABLE problems;
SELECT drop_projection('Slips');

-- The same for a stream type that is spelt as in .NET.
UPDATE es.mt_streams SET type = 'bank_account';
SELECT create_subscription('Accounts', 'note', stream_type => 'BankAccount', paused => true);
TABLE problems;
SELECT create_subscription('Accounts', 'note', stream_type => 'bank_account', replace => true);
TABLE problems;
SELECT drop_projection('Accounts');

-- A shard that is paused on an event.  The remedy can be pasted, and then a dead letter waits.
INSERT INTO poison VALUES (2);
SELECT create_subscription('Audit', 'note', on_error => 'pause', paused => true);
CALL catch_up('Audit') :refused
TABLE problems;
SELECT remedy FROM problems \gexec
CALL catch_up('Audit');
TABLE problems;
TRUNCATE poison;
SELECT replace(remedy, '*', 'outcome') FROM problems \gexec
TABLE problems;
SELECT drop_projection('Audit');

-- The rest is undone before a worker could see it.  A position above the mark:
BEGIN;
UPDATE es.mt_event_progression SET last_seq_id = 99 WHERE name = 'Sums:All:a';
TABLE problems;
ROLLBACK;

-- A sequence that caches, and one that lags its events:
BEGIN;
ALTER SEQUENCE es.mt_events_sequence_a CACHE 20;
TABLE problems;
SELECT remedy FROM problems \gexec
TABLE problems;
ROLLBACK;
BEGIN;
ALTER SEQUENCE es.mt_events_sequence_a RESTART 2;
TABLE problems;
SELECT remedy FROM problems \gexec
TABLE problems;
ROLLBACK;

-- A tenant without its sequence, and a store without one of its tables:
BEGIN;
DROP SEQUENCE es.mt_events_sequence_a;
TABLE problems;
ROLLBACK;
BEGIN;
ALTER TABLE es.mt_streams RENAME TO gone;
TABLE problems;
ROLLBACK;

-- An event that came below a shard's position.  The remedy takes it in, where resume() would give it up.
CREATE TABLE log (id bigserial PRIMARY KEY) PARTITION BY RANGE (id);
CREATE TABLE log_new PARTITION OF log FOR VALUES FROM (2) TO (MAXVALUE);
CREATE TABLE log_old AS SELECT nextval('log_id_seq') AS id;
ALTER TABLE log_old ALTER id SET NOT NULL;
CREATE TABLE tally (id text PRIMARY KEY, n integer DEFAULT 0);
SET client_min_messages = error;
SELECT attach_table('log', $$seq_id = id, stream_id = 's', type = 'logged'$$, name => 'log');
SELECT attach_store('log', append_mode => 'quick');
SELECT create_table_projection('Logged', 'tally', '{"logged": "n = n + 1"}', store => 'log', paused => true);
INSERT INTO log DEFAULT VALUES;
CALL catch_up('Logged');
ALTER TABLE log ATTACH PARTITION log_old FOR VALUES FROM (1) TO (2);
\set VERBOSITY sqlstate
CALL catch_up('Logged');
SELECT remedy FROM health() WHERE projection = 'Logged' AND code = 'shard_paused' \gexec
CALL catch_up('Logged');
TABLE tally;

-- Likewise where the table has been emptied.
TRUNCATE tally;
INSERT INTO log DEFAULT VALUES;
CALL catch_up('Logged');
SELECT remedy FROM health() WHERE projection = 'Logged' AND code = 'shard_paused' \gexec
CALL catch_up('Logged');
TABLE tally;

\i :top/sql/include/teardown.psql
