-- No statement removes or changes events without the projections' knowing.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CREATE TABLE log (id bigserial, who text, kind text DEFAULT 'tick', amount integer DEFAULT 1, ready boolean DEFAULT true,
	processed_at timestamptz, at timestamptz DEFAULT '2026-01-01', PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
CREATE TABLE log_1 PARTITION OF log FOR VALUES FROM ('2026-01-01') TO ('2026-02-01');
CREATE TABLE log_2 PARTITION OF log FOR VALUES FROM ('2026-02-01') TO ('2026-03-01');
SELECT attach_table('log', 'seq_id = id, stream_id = who, type = kind, data = to_jsonb(amount), timestamp = at', filter => 'ready');
SELECT attach_store('log', append_mode => 'quick');
CREATE TABLE sums (id text PRIMARY KEY, n integer DEFAULT 0);
CREATE TABLE counts (LIKE sums INCLUDING ALL);
SELECT create_table_projection('Sums', 'sums', '{"tick": "n = n + e.data::integer"}', paused => true);
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = n + 1"}', paused => true);
CREATE VIEW changed AS SELECT string_agg(projection, ' ' ORDER BY projection) FROM health() WHERE code = 'events_changed';
INSERT INTO log (who) VALUES ('a'), ('a'), ('b');

-- Unread events stay, whatever the statement.
DELETE FROM log WHERE id < 3 :refused
\set VERBOSITY sqlstate
DELETE FROM log_1 WHERE id = 1;
WITH gone AS (DELETE FROM log RETURNING 1) SELECT 1;
MERGE INTO log USING (VALUES (2), (9)) v (id) ON log.id = v.id WHEN MATCHED THEN DELETE;
UPDATE log SET id = 100 WHERE id = 1;
TRUNCATE log;
TRUNCATE log_1;
DROP TABLE log_1;
ALTER TABLE log DETACH PARTITION log_1;
ALTER TABLE log DETACH PARTITION log_1 CONCURRENTLY;
CREATE TABLE people (id text PRIMARY KEY);
INSERT INTO people VALUES ('a'), ('b');
ALTER TABLE log ADD CONSTRAINT of_person FOREIGN KEY (who) REFERENCES people ON DELETE CASCADE;
DELETE FROM people;
SET client_min_messages = warning;
TRUNCATE people CASCADE;
ALTER TABLE log DROP CONSTRAINT of_person;
CREATE SCHEMA attic;
ALTER TABLE log_1 SET SCHEMA attic;
DROP SCHEMA attic CASCADE;
ALTER TABLE attic.log_1 SET SCHEMA test;
DROP SCHEMA attic;
RESET client_min_messages;

-- That holds for a role that knows nothing of the projections, and one without the right gets the server's error.
CREATE ROLE regress_janitor;
GRANT USAGE ON SCHEMA test TO regress_janitor;
GRANT SELECT, DELETE ON log TO regress_janitor;
SET ROLE regress_janitor;
DELETE FROM log;
TRUNCATE log;
DROP TABLE log_1;
RESET ROLE;
ALTER TABLE log_1 OWNER TO regress_janitor;
DROP OWNED BY regress_janitor;
ALTER TABLE log_1 OWNER TO CURRENT_USER;
CREATE SCHEMA attic AUTHORIZATION regress_janitor;
ALTER TABLE log_1 SET SCHEMA attic;
DROP OWNED BY regress_janitor CASCADE;
ALTER TABLE attic.log_1 SET SCHEMA test;
DROP OWNED BY regress_janitor;
DROP ROLE regress_janitor;
\set VERBOSITY default

-- Rows that no shard takes may go, and so may an empty partition.  Unread ones may move and change.
INSERT INTO log (who, kind, ready) VALUES ('a', 'tock', true), ('a', 'tick', false);
DELETE FROM log WHERE id > 3;
TRUNCATE log_2;
WITH moved AS (DELETE FROM log WHERE id = 3 RETURNING id, who) INSERT INTO log (id, who, at) SELECT id, who, '2026-02-02' FROM moved;
UPDATE log SET amount = 10 WHERE id = 1;
INSERT INTO log (who, ready) VALUES ('c', false);
CALL catch_up();
SELECT * FROM sums ORDER BY 1;

-- A change counts for those who have read the field, until they are rebuilt.
UPDATE log SET processed_at = now();
UPDATE log SET amount = amount;
TABLE changed;
UPDATE log SET amount = 20 WHERE id = 1;
SELECT projection, detail, remedy FROM health() WHERE code = 'events_changed';
SELECT rebuild('Sums', stream => 'b');
TABLE changed;
SELECT rebuild('Sums', stream => 'a');
TABLE changed;
BEGIN; ALTER TABLE log ALTER amount TYPE integer USING amount + 1; TABLE changed; ROLLBACK;
BEGIN; ALTER TABLE log ALTER amount TYPE numeric(3, 1); TABLE changed; ROLLBACK;
BEGIN; ALTER TABLE log ALTER ready TYPE boolean USING true; TABLE changed; ROLLBACK;
BEGIN; ALTER TABLE log ALTER kind TYPE integer USING 1, ALTER kind DROP DEFAULT; TABLE changed; ROLLBACK;
BEGIN; ALTER TABLE log ALTER amount TYPE bigint, ALTER who TYPE varchar(9), ALTER processed_at TYPE date; TABLE changed; ROLLBACK;
BEGIN; ALTER TABLE log DROP amount, ADD amount integer; TABLE changed; ROLLBACK;
BEGIN; ALTER TABLE log RENAME amount TO old; ALTER TABLE log ADD amount integer; TABLE changed; ROLLBACK;
BEGIN; UPDATE log SET id = 4 WHERE id = 2; TABLE changed; ROLLBACK;
BEGIN; UPDATE log SET ready = true; TABLE changed; ROLLBACK;
BEGIN; UPDATE log SET who = 'z' WHERE id = 2; TABLE changed; ROLLBACK;
BEGIN; UPDATE log SET at = '2026-02-03' WHERE id = 2; TABLE changed; ROLLBACK;
BEGIN; INSERT INTO log (id) VALUES (1) ON CONFLICT (id, at) DO UPDATE SET amount = 20; TABLE changed; ROLLBACK;
BEGIN; INSERT INTO log (id) VALUES (1) ON CONFLICT (id, at) DO UPDATE SET amount = 21; TABLE changed; ROLLBACK;
BEGIN; MERGE INTO log USING (VALUES (2)) v (id) ON log.id = v.id WHEN MATCHED THEN UPDATE SET amount = 7; TABLE changed; ROLLBACK;
BEGIN;
CREATE FUNCTION double() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.amount = 2 * NEW.amount; RETURN NEW; END';
CREATE TRIGGER double BEFORE UPDATE ON log FOR EACH ROW EXECUTE FUNCTION double();
UPDATE log SET processed_at = NULL;
TABLE changed;
ROLLBACK;

-- An online rebuild starts again, and takes the change in.
BEGIN;
SELECT rebuild('Sums', online => true) FROM set_config('client_min_messages', 'warning', true);
SELECT id AS first FROM rebuild_state \gset
UPDATE log SET amount = 30 WHERE id = 1;
SELECT id <> :first FROM rebuild_state;
COMMIT;
CALL catch_up();
SELECT n, (TABLE changed) FROM sums WHERE id = 'a';

-- Read events may go.  Then only the rows that they have fed are refused, also after an earlier rebuild.
\set VERBOSITY terse
BEGIN;
DELETE FROM log WHERE id = 1;
SELECT rebuild('Sums', stream => 'b');
SAVEPOINT s; SELECT rebuild('Sums', stream => 'a'); ROLLBACK TO s;
SAVEPOINT s; SELECT rebuild('Sums', online => true); ROLLBACK TO s;
SELECT rebuild('Sums', force => true);
INSERT INTO sums VALUES ('a', 1);
SELECT rebuild('Sums');
ROLLBACK;
BEGIN; TRUNCATE log_2; SELECT rebuild('Counts'); ROLLBACK;
BEGIN; DROP TABLE log_2; SELECT rebuild('Counts'); ROLLBACK;

-- A partition that comes back is no loss, and no reset even if it has the last event.
ALTER TABLE log DETACH PARTITION log_1;
CALL catch_up('Counts');
ALTER TABLE log ATTACH PARTITION log_1 FOR VALUES FROM ('2026-01-01') TO ('2026-02-01');
CALL catch_up('Counts');
ALTER TABLE log DETACH PARTITION log_2;
SELECT rebuild('Counts');
ALTER TABLE log ATTACH PARTITION log_2 FOR VALUES FROM ('2026-02-01') TO ('2026-03-01');
SELECT rebuild('Counts');
CALL catch_up();

-- It is a loss if rows have gone or changed meanwhile, unless only in columns that are no part of an event.
\set detach 'BEGIN; ALTER TABLE log DETACH PARTITION log_1;'
\set attach 'ALTER TABLE log ATTACH PARTITION log_1 FOR VALUES FROM ($$2026-01-01$$) TO ($$2026-02-01$$); TABLE changed;'
:detach UPDATE log_1 SET processed_at = NULL; :attach SELECT rebuild('Sums'); ROLLBACK;
:detach UPDATE log_1 SET amount = 2 WHERE id = 2; :attach ROLLBACK;
:detach DELETE FROM log_1 WHERE id = 2; :attach SELECT rebuild('Sums'); ROLLBACK;

-- A partition with numbers that the shards have passed stops them, until a rebuild or a resume.
CREATE TABLE log_0 (LIKE log INCLUDING DEFAULTS);
INSERT INTO log_0 (id, who, at) VALUES (4, 'old', '2025-12-24');
ALTER TABLE log ATTACH PARTITION log_0 FOR VALUES FROM ('2025-12-01') TO ('2026-01-01');
CALL catch_up('Counts');
SELECT rebuild('Counts');
CALL catch_up('Counts');
SELECT * FROM counts ORDER BY 1;
SELECT drop_projection('Counts'), drop_projection('Sums');

-- A row that becomes an event after a subscription has passed it stops that.
SELECT create_subscription('Relay', 'note', paused => true);
CALL catch_up();
BEGIN; INSERT INTO log (who, ready) VALUES ('d', false); UPDATE log SET ready = true WHERE who = 'd'; COMMIT;
CALL catch_up();
BEGIN; ALTER TABLE log ALTER ready TYPE boolean USING true; SELECT kind FROM history_incident; ROLLBACK;
UPDATE log SET ready = true;
CALL catch_up();
SELECT drop_projection('Relay');

-- A query stands for the table as it is.
SELECT create_query_projection('Total', 'total', 'SELECT who, sum(amount) FROM log GROUP BY who', paused => true);
CALL catch_up();
BEGIN; DELETE FROM log WHERE id = 2; TABLE changed; ROLLBACK;
BEGIN; ALTER TABLE log RENAME amount TO old; ALTER TABLE log ADD amount integer; TABLE changed; ROLLBACK;
BEGIN; ALTER TABLE log DROP amount, ADD amount integer; TABLE changed; ROLLBACK;
BEGIN; ALTER TABLE log DROP processed_at; TABLE changed; ROLLBACK;
SELECT drop_projection('Total');

-- Rows that were there before the start position are not the events'.
SELECT create_table_projection('Adopter', 'counts', '{"tick": "n = n + 1"}', start_sequence => 6, paused => true);
\set VERBOSITY default
SELECT rebuild('Adopter') :refused

-- Tables whose order or rows cannot be trusted.
CREATE TABLE journal (id bigserial PRIMARY KEY, ticket text, place integer);
INSERT INTO journal (ticket, place) VALUES ('t1', 1), ('t2', 9), ('t1', 3), ('t1', 2);
SELECT attach_table('journal', 'seq_id = id, stream_id = ticket, version = place') :refused
DELETE FROM journal WHERE id = 4;
INSERT INTO journal (ticket, place) SELECT 'filler', g FROM generate_series(1, 6000) g UNION ALL SELECT 't1', 2;
SELECT attach_table('journal', 'seq_id = id, stream_id = ticket, version = place') :refused
ALTER TABLE counts ADD number bigserial UNIQUE;
SELECT attach_table('counts', 'seq_id = number') :refused
\set VERBOSITY terse
SELECT drop_projection('Adopter');
SELECT detach_store('log');

-- Marten compacts only what has been read, but removes a tenant and resets a store at any time.
CALL quick_store('es', 'conjoined');
CREATE TABLE tills (tenant_id text, id text, n integer DEFAULT 0, PRIMARY KEY (tenant_id, id));
SELECT create_table_projection('Tills', 'tills', '{"tick": "n = n + 1"}', paused => true);
CALL tick(2, 'a');
CALL tick(2, 'b');
UPDATE es.mt_events SET type = 'compacted<till>' WHERE seq_id = 1;
DELETE FROM es.mt_events WHERE tenant_id = 'a' AND version = 1;
DELETE FROM es.mt_events WHERE tenant_id <> 'z';
DELETE FROM es.mt_events WHERE tenant_id = 'a';
CALL catch_up();

-- A removed tenant's rows stop the shard once its id is used again.
CALL tick(1, 'c');
CALL tick(1, 'd');
CALL tick(1, 'e');
CALL catch_up();
DELETE FROM es.mt_events WHERE tenant_id > 'b';
DELETE FROM es.mt_streams WHERE tenant_id > 'b';
SELECT rebuild('Tills', 'c');
DELETE FROM tills WHERE tenant_id = 'e';
CALL tick(1, 'b');
CALL tick(2, 'e');
CALL catch_up();
CALL tick(2, 'c');
CALL catch_up();
SELECT rebuild('Tills', 'c');
CALL catch_up();
CALL tick(2, 'd');
CALL catch_up();
SELECT resume('Tills'), pause('Tills');
CALL catch_up();
SELECT tenant_id, n FROM tills ORDER BY 1;
SELECT rebuild('Tills', 'd');
SELECT rebuild('Tills', 'e');
CALL catch_up();

CALL tick(1, 'b');
TRUNCATE es.mt_events, es.mt_streams, es.mt_event_progression;

-- The rows of the old events then stop the shard, until a rebuild, which needs no force.
CALL tick(1, 'b');
CALL catch_up();
TABLE tills;
SELECT rebuild('Tills');
CALL catch_up();
TABLE tills;

\i :top/sql/include/teardown.psql
