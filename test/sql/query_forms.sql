-- Which queries create_query_projection() takes, what it creates, and how it refuses the others.
\i test/sql/include/setup.psql

CREATE TABLE views (id serial PRIMARY KEY, at timestamptz, path text COLLATE "C", ms numeric(6, 1), client int, tags text[], price money);
CREATE TABLE clients (id int, name text);
INSERT INTO views (at, path, ms, client) VALUES
	('2026-03-01 10:05', '/', 10, 1), ('2026-03-01 10:25', '/', 20, 1), ('2026-03-01 23:00', NULL, NULL, 2);

-- As it is pasted.  The table is attached on the way, and the same call again does nothing.
SELECT $$
	-- hits by the hour
	SELECT date_trunc('hour', v.at) AS "The Hour", v.path, count(*), avg(ms) mean /* ms */, count(DISTINCT client) AS clients
	FROM views v GROUP BY "The Hour", 2 ORDER BY count(*) DESC; -- done
$$ AS hourly \gset
SELECT create_query_projection('Hourly', 'hourly', :'hourly', paused => true);
SELECT create_query_projection('Hourly', 'hourly', :'hourly', paused => true);
SELECT store, kind, events, columns FROM stores;
SELECT kind, tables, on_error, query = btrim(:'hourly', E' \n\t') FROM projections;
SELECT read_columns FROM projection_definition;
SELECT attname, format_type(atttypid, atttypmod), attcollation::regcollation FROM pg_attribute
WHERE attrelid = 'hourly'::regclass AND attnum > 0 ORDER BY attnum;
CALL catch_up();
SELECT * FROM hourly ORDER BY 1;
SELECT shard, last_seq_id, events_total FROM shards;

-- A day is that of the time zone in which the projection was created.
SET timezone = 'Asia/Tokyo';
SELECT create_query_projection('Daily', 'daily', 'SELECT at::date AS day, count(*) FROM views GROUP BY 1', paused => true);
SET timezone = 'UTC';
CALL catch_up();
SELECT * FROM daily ORDER BY 1;

-- Aggregates of a user's: one that can be combined, and one that cannot, whose order matters.
CREATE AGGREGATE product(numeric) (sfunc = numeric_mul, combinefunc = numeric_mul, stype = numeric, initcond = 1, parallel = safe);
CREATE FUNCTION smooth(numeric, numeric) RETURNS numeric IMMUTABLE STRICT LANGUAGE sql RETURN round(($1 + $2) / 2, 2);
CREATE AGGREGATE smoothed(numeric) (sfunc = smooth, stype = numeric);
SELECT create_query_projection('Own', 'own', 'SELECT product(ms), smoothed(ms), array_agg(client) FROM views', paused => true);
TABLE own;
CALL catch_up();
INSERT INTO views (ms, client) VALUES (3, 5);
CALL catch_up();
TABLE own;

-- A total that has no value over no rows gets its row with the first.
SELECT create_query_projection('Share', 'share', 'SELECT 100 * count(path) / count(*) FROM views', paused => true);
CALL catch_up();
TABLE share;

-- WITH is another spelling of a subquery.
SELECT create_query_projection('Slow', 'slow', $$
	WITH limits (low) AS (VALUES (5)), timed AS (SELECT ms AS took FROM views WHERE ms > (SELECT low FROM limits))
	SELECT count(*), array_agg(took) FROM timed GROUP BY () $$, paused => true);
CALL catch_up();
TABLE slow;

CREATE FUNCTION refusal(query text, target text DEFAULT 'refused') RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	hint text;
BEGIN
	PERFORM create_query_projection('Refused', target, query, paused => true);
	RETURN 'ACCEPTED: ' || query;
EXCEPTION WHEN OTHERS THEN
	GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
	RETURN rtrim(format('%s %s. %s', SQLSTATE, SQLERRM, hint));
END
$$;
CREATE FUNCTION client_name(int) RETURNS text STABLE LANGUAGE sql RETURN (SELECT name FROM clients WHERE id = $1);
CREATE FUNCTION noisy(numeric, numeric) RETURNS numeric LANGUAGE sql RETURN $1 + $2 + random();
CREATE AGGREGATE noise(numeric) (sfunc = noisy, stype = numeric);
CREATE VIEW some_views AS TABLE views;
CALL quick_store('es');

-- Other tables.
SELECT refusal(query) FROM (VALUES
	('SELECT name, count(*) FROM views JOIN clients c ON c.id = client GROUP BY 1'),
	('SELECT count(*) FROM views WHERE client IN (SELECT id FROM clients)'),
	('SELECT count(*) FROM views a, views b'),
	('SELECT count(*) FROM views WHERE ms > (SELECT avg(ms) FROM views)'),
	('SELECT client_name(client), count(*) FROM views GROUP BY 1'),
	('SELECT count(*) FROM some_views'),
	('SELECT count(*) FROM generate_series(1, 3)')) q (query);

-- Values that change by themselves.
SELECT refusal(query) FROM (VALUES
	('SELECT count(*) FROM views WHERE at > now() - interval ''1 day'''),
	('SELECT count(*) FROM views WHERE at > current_date'),
	('SELECT count(*) FROM views WHERE at > ''Yesterday'''),
	('SELECT count(*) FROM views WHERE at > timestamptz $x$now$x$'),
	('SELECT count(*) FROM views WHERE at > ''today''::text::date'),
	('SELECT max(age(at)) FROM views'),
	('SELECT count(*) FROM views WHERE path = current_setting(''application_name'')'),
	('SELECT count(*) FROM views, generate_series(1, (random() * 3)::int)'),
	('SELECT noise(ms) FROM views'),
	('SELECT max(ctid) FROM views'),
	('SELECT count(DISTINCT to_jsonb(v)) FROM views v'),
	('SELECT type, count(*) FROM es.mt_events WHERE NOT is_archived GROUP BY 1')) q (query);

-- Rows that depend on other rows.
SELECT refusal(query) FROM (VALUES
	('SELECT path, rank() OVER (ORDER BY count(*)) FROM views GROUP BY 1'),
	('SELECT path, count(*) FROM views GROUP BY 1 LIMIT 10'),
	('SELECT count(*) FROM (SELECT * FROM views LIMIT 10) v'),
	('SELECT max(n) FROM (SELECT count(*) n FROM views GROUP BY path) v'),
	('SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY ms) FROM views'),
	('SELECT n, count(id) FROM generate_series(1, 3) n LEFT JOIN views ON client = n GROUP BY 1'),
	('SELECT DISTINCT ON (path) path, count(*) FROM views GROUP BY path, client'),
	('SELECT count(*) FROM views TABLESAMPLE SYSTEM (10)')) q (query);

-- Forms that have to be written in another way.
SELECT refusal(query) FROM (VALUES
	('SELECT path FROM views'),
	('SELECT count(*) FROM views GROUP BY path'),
	('SELECT id, path, count(*) FROM views GROUP BY id'),
	('SELECT path, count(*) FROM views GROUP BY ROLLUP (path)'),
	('SELECT unnest(tags), count(*) FROM views GROUP BY 1'),
	('WITH RECURSIVE v AS (SELECT id FROM views UNION TABLE v) SELECT count(*) FROM v'),
	('WITH gone AS (DELETE FROM clients) SELECT count(*) FROM views'),
	('WITH v AS (TABLE views) SELECT count(*) FROM v, v AS w'),
	('SELECT count(*) FROM views UNION SELECT 1'),
	('SELECT path, (SELECT count(*) + 1) FROM views GROUP BY 1'),
	('SELECT price, count(*) FROM views GROUP BY 1'),
	('SELECT count(*), count(path) FROM views'),
	('SELECT count(*) FROM views; SELECT 1'),
	('SELECT count(*) INTO other FROM views'),
	('DELETE FROM views'),
	('SELECT count(*) FROM views WHERE id > $1'),
	(''), (NULL)) q (query);
SELECT create_query_projection('Refused', 'refused', 'SELECT sum(mss) FROM views');

-- Targets, and tables that cannot be attached.
CREATE TABLE twice (a serial, b serial);
CREATE TABLE unindexed (a serial);
SELECT refusal('SELECT count(*) FROM views', target) FROM unnest(ARRAY['clients', 'hourly', 'pg_temp.t', repeat('t', 57)]) target;
SELECT refusal('SELECT count(*) FROM ' || name) FROM unnest('{clients,twice,unindexed}'::text[]) name;
SELECT create_query_projection('Refused', 'refused', 'SELECT count(*) FROM views', store => 'es');
SELECT create_composite('Both', '{Hourly,Daily}', store => 'views');

-- Marten's tables are attached as such.
SELECT detach_store('es');
SELECT create_query_projection('Types', 'types', 'SELECT type, count(*) FROM es.mt_events GROUP BY 1', paused => true);
SELECT store, kind FROM stores ORDER BY 1;

\i test/sql/include/teardown.psql
