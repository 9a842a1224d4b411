-- trim_store() removes what nobody needs, and the rows that it has not touched can still be checked and rebuilt.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CREATE TABLE usage (id bigserial, customer text, units text, at timestamptz, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
CREATE TABLE usage_1 PARTITION OF usage FOR VALUES FROM ('2025-01-01') TO ('2025-01-03');
CREATE TABLE usage_2 PARTITION OF usage FOR VALUES FROM ('2025-01-03') TO ('2025-01-05');
CREATE TABLE usage_3 PARTITION OF usage FOR VALUES FROM ('2025-01-05') TO ('2025-01-07');
CREATE TABLE usage_4 PARTITION OF usage FOR VALUES FROM ('2025-01-07') TO ('2125-01-01');
CREATE VIEW parts AS SELECT string_agg(inhrelid::regclass::text, ' ' ORDER BY inhrelid) FROM pg_inherits WHERE inhparent = 'usage'::regclass;
INSERT INTO usage (customer, units, at)
SELECT 'c' || g % 2, CASE g WHEN 5 THEN 'many' ELSE '10' END, '2025-01-01 03:00'::timestamptz + g * interval '12 hours' FROM generate_series(0, 13) g;
SELECT attach_table('usage', 'seq_id = id, stream_id = customer, data = to_jsonb(units), timestamp = at');
CREATE TABLE daily (day date PRIMARY KEY, units integer DEFAULT 0, n integer DEFAULT 0);
SELECT create_table_projection('Daily', 'daily', $${"*": "units = units + (e.data #>> '{}')::integer"}$$, key => 'e.timestamp::date',
	on_error => 'dead_letter', paused => true);

-- Unread events and dead letters stay.
SELECT * FROM trim_store(NULL) :refused
SELECT * FROM trim_store('infinity');
CALL catch_up();
SELECT * FROM trim_store('2025-01-04 12:00');
TABLE parts;
SELECT min(id), count(*) FROM usage;
SELECT discard_dead_letters('Daily');
SELECT * FROM trim_store('2025-01-04 12:00');

-- The 4th is half gone.
UPDATE daily SET units = 0 WHERE day IN ('2025-01-01', '2025-01-06');
INSERT INTO daily VALUES ('2025-02-01', 1);
DELETE FROM daily WHERE day = '2025-01-07';
SELECT key, difference FROM verify('Daily', rows => $$day >= '2025-01-05'$$);
SELECT rebuild('Daily', rows => $$day >= '2025-01-04'$$) :refused
\set VERBOSITY terse
SELECT rebuild('Daily') :refused
SELECT create_table_projection('Daily', 'daily', $${"*": "units = units + (e.data #>> '{}')::integer, n = n + 1"}$$, key => 'e.timestamp::date',
	on_error => 'dead_letter', replace => true);

-- An event that the shard has yet to read is left to it.
INSERT INTO usage (customer, units, at) VALUES ('c0', '1', '2025-01-07');
SELECT rebuild('Daily', rows => $$day >= '2025-01-05'$$);
CALL catch_up();
SELECT * FROM daily ORDER BY 1;
SELECT rebuild('Daily', rows => $$daily.day = '2025-01-04'$$, force => true);
SELECT * FROM daily WHERE day BETWEEN '2025-01-03' AND '2025-01-04' ORDER BY 1;

SELECT rebuild('Daily', rows => 'units > 0');
SELECT rebuild('Daily', rows => 'day');
SELECT rebuild('Daily', rows => 'true; DROP TABLE daily');
SELECT rebuild('Daily', rows => 'true FROM daily');
SELECT rebuild('Daily', rows => '');
SELECT rebuild('Daily', rows => 'random() < 0.5');
SELECT verify('Daily', rows => 'day IN (SELECT current_date)');
SELECT rebuild('Daily', rows => 'true', online => true);

-- A partition that something depends on is emptied instead, and one that is still open stays.
CREATE VIEW third AS TABLE usage_3;
SELECT * FROM trim_store('infinity');
SELECT (TABLE parts), count(*) FROM usage;
DROP VIEW third;
SELECT * FROM trim_store('infinity');
TABLE parts;
SELECT drop_projection('Daily');
SELECT detach_store('usage');

-- The hour that comes twice as summer time ends has lost all its first minutes.
CREATE TABLE calls (id serial PRIMARY KEY, at timestamptz);
INSERT INTO calls (at) VALUES ('2025-10-26 00:50Z'), ('2025-10-26 01:10Z'), ('2025-10-26 01:50Z'), ('2025-10-26 02:00Z');
SELECT attach_table('calls', 'seq_id = id, stream_id = id, timestamp = at');
CREATE TABLE minutes (at timestamp PRIMARY KEY, n integer DEFAULT 0);
SELECT create_table_projection('Minutes', 'minutes', '{"*": "n = n + 1"}', key => $$e.timestamp AT TIME ZONE 'Europe/Berlin'$$, paused => true);
CREATE TABLE each_call (id text PRIMARY KEY, n integer DEFAULT 0);
SELECT create_table_projection('Calls', 'each_call', '{"*": "n = n + 1"}', paused => true);
CALL catch_up();
SELECT * FROM trim_store('2025-10-26 01:20Z');
SELECT rebuild('Minutes', rows => $$at > '2025-10-26 02:20'$$);
SELECT rebuild('Minutes', rows => $$at >= '2025-10-26 03:00'$$);

-- A broken projection does not keep a stream from being erased from the others.
ALTER TABLE minutes RENAME n TO m;
SELECT * FROM erase_stream('4');
SELECT drop_projection('Minutes'), drop_projection('Calls');
SELECT detach_store('calls');

-- A table without times, a row that is no event, and one that the map fails on.
CREATE TABLE outbox (id serial PRIMARY KEY, kind text, payload text DEFAULT '1');
SELECT attach_table('outbox', 'seq_id = id, type = kind, stream_id = payload::integer', filter => $$kind <> 'draft'$$);
SELECT create_subscription('Relay', 'note', event_types => '{tick}', paused => true);
INSERT INTO outbox (kind, payload) VALUES ('tick', '1'), ('draft', '1'), ('tock', 'x');
CALL catch_up();
INSERT INTO outbox (kind) VALUES ('tick');
SELECT * FROM trim_store(now());
SELECT * FROM trim_store(NULL);
SELECT id FROM outbox ORDER BY 1;
SELECT drop_projection('Relay');
SELECT detach_store('outbox');

-- A consumer has no rows, and a reader may have had an event that it has never acknowledged.
CALL quick_store('mail');
SELECT create_consumer('Mailer');
CALL tick(1);
SELECT * FROM erase_stream('s');
SELECT detach_store('mail');

-- Marten's streams go whole, and only if they are archived.
CALL quick_store('es', 'partitioned');
SELECT create_tenant('a'), create_tenant('b');
CREATE TABLE counts (tenant_id text, id text, n integer DEFAULT 0, PRIMARY KEY (tenant_id, id));
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = n + 1"}', paused => true);
CALL tick(2, 'a', 'old');
CALL tick(2, 'a', 'open');
CALL tick(2, 'a', 'recent');
CALL tick(2, 'b', 'old');
CALL catch_up();
CALL tick(1, 'b', 'old');
UPDATE es.mt_events SET is_archived = stream_id <> 'open', timestamp = CASE WHEN seq_id < 6 THEN '2020-01-01' ELSE timestamp END;
SELECT * FROM trim_store('2021-01-01');
SELECT tenant_id, id FROM es.mt_streams ORDER BY 1, 2;
SELECT rebuild('Counts', 'a');
SELECT rebuild('Counts', 'a', stream => 'old');
SELECT rebuild('Counts', 'b');
CALL catch_up();
UPDATE counts SET n = 0;
SELECT rebuild('Counts', rows => '*');
SELECT rebuild('Counts', rows => $$id <> 'old' OR tenant_id = 'b'$$);
SELECT * FROM counts ORDER BY 1, 2;

CREATE ROLE regress_stranger;
SET ROLE regress_stranger;
SELECT * FROM trim_store(now());
SELECT * FROM erase_stream('open');
RESET ROLE;
DROP ROLE regress_stranger;

\i :top/sql/include/teardown.psql
