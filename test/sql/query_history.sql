-- A query projection when its events are changed, trimmed and erased.
\i test/sql/include/setup.psql

CREATE TABLE sales (id bigserial PRIMARY KEY, at timestamptz, client text, amount int, note text, hidden boolean DEFAULT false);
SELECT attach_table('sales', 'seq_id = id, timestamp = at, stream_id = client', 'NOT hidden'), attach_store('sales', append_mode => 'quick');
SELECT create_query_projection('Days', 'days', 'SELECT at::date AS day, sum(amount), count(DISTINCT client) FROM sales GROUP BY 1');
INSERT INTO sales (at, client, amount, hidden)
SELECT timestamptz '2026-03-01' + n * interval '6 hours', 'c' || n % 3, 1, n = 11 FROM generate_series(0, 11) n;
CALL catch_up();
CREATE VIEW shown AS SELECT string_agg(concat_ws(' ', day, sum, count), ', ' ORDER BY day) FROM days;

-- What the query reads is guarded, also in a row that the map's filter leaves out.
UPDATE sales SET note = 'seen';
UPDATE sales SET amount = 5 WHERE id = 12;
DELETE FROM sales WHERE id = 12;
SELECT pause('Days');
UPDATE sales SET amount = 5 WHERE id = 12;
SELECT code FROM health() WHERE projection = 'Days' AND code !~ 'stop|lag';
SELECT rebuild('Days', online => true);
SELECT code FROM health() WHERE projection = 'Days' AND code !~ 'stop|lag';
TABLE shown;

-- The totals outlive their events, and the days that are whole can still be mended.
SELECT deleted FROM trim_store('2026-03-02 12:00');
TABLE shown;
UPDATE days SET sum = 0;
SELECT key, difference FROM verify('Days', rows => $$day >= '2026-03-03'$$);
SELECT rebuild('Days', rows => $$day >= '2026-03-02'$$);
SELECT rebuild('Days', rows => 'sum > 0');
SELECT rebuild('Days', rows => $$day >= '2026-03-03'$$);
TABLE shown;
INSERT INTO sales (at, client, amount) VALUES ('2026-03-02', 'c1', 10), ('2026-03-03', 'c1', 10);
CALL catch_up();
TABLE shown;
SELECT create_query_projection('Days', 'days', 'SELECT at::date AS day, sum(amount), count(client) FROM sales GROUP BY 1', replace => true);
SELECT * FROM erase_stream('c1');

\i test/sql/include/teardown.psql
