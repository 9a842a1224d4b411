-- A table that is attached again, with a map that gives other events or the same.
\i test/sql/include/setup.psql

CREATE TABLE log (id bigserial PRIMARY KEY, who text, amount integer DEFAULT 1);
SELECT attach_table('log', 'seq_id = id, stream_id = who, data = to_jsonb(amount)'), attach_store('log', append_mode => 'quick');
CREATE TABLE sums (id text PRIMARY KEY, n integer DEFAULT 0);
CREATE TABLE counts (LIKE sums INCLUDING ALL);
SELECT create_table_projection('Sums', 'sums', '{"log": "n = n + e.data::integer"}'),
	create_table_projection('Counts', 'counts', '{"log": "n = n + 1"}'),
	create_query_projection('Total', 'total', 'SELECT sum(amount) FROM log');
CREATE VIEW changed AS SELECT string_agg(projection, ' ' ORDER BY projection) FROM health() WHERE code = 'events_changed';
INSERT INTO log (who) VALUES ('a'), ('a'), ('b');
CALL catch_up();

-- Only a projection that would get something else is concerned.
SELECT attach_table('log', 'seq_id = id, stream_id = lower(who), data = to_jsonb(coalesce(amount, 0))', 'amount > 0');
TABLE changed;
SELECT attach_table('log', 'seq_id = id, stream_id = who, data = to_jsonb(amount * 100)');
TABLE changed;
SELECT rebuild('Sums');
CALL catch_up();
TABLE changed;
SELECT attach_table('log', 'seq_id = id, stream_id = who, data = to_jsonb(amount * 100)', $$who = 'a'$$);
TABLE changed;

\i test/sql/include/teardown.psql
