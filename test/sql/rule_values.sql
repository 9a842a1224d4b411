-- Tables and documents read .NET's values alike.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
CREATE TYPE place AS (city text, since utc_datetime);

-- One SET list, for a table and for a document.  The projections are registered east of Greenwich.
SET timezone = 'Europe/Berlin';
\set columns 'name text, n integer, took interval, total interval DEFAULT \'0\', rounded interval, bytes bytea, cast_bytes bytea, own_bytes bytea, at utc_datetime, cast_at utc_datetime, tags text[] DEFAULT \'{}\', place place'
SELECT jsonb_build_object('*', $$
	name = e.data->'Name', n = e.data->'N', took = e.data->'Took',
	total = total + (e.data->>'Took')::interval + (e.data #>> '{Took}')::interval
		+ (SELECT sum(t::interval) FROM jsonb_array_elements_text(e.data->'Laps') t),
	rounded = (e.data->>'Took')::interval(0),
	bytes = e.data->'Bytes', cast_bytes = (e.data->>'Bytes')::bytea, own_bytes = e.stream_id::bytea,
	at = e.data->'At', cast_at = (e.data->>'At')::utc_datetime,
	tags[1] = e.data->'Name', place.city = e.data->'Name', place.since = e.data->'At'$$) AS rules \gset
CREATE TABLE plain (id text PRIMARY KEY, :columns);
SELECT create_table_projection('Plain', 'plain', :'rules', paused => true);
SELECT create_document_projection('Doc', members => :'columns', rules => :'rules', paused => true);
SET timezone = 'UTC';
SELECT append('abcd', 'x', '{"Name": "north", "N": 7, "Took": "1.02:00:00.6000000", "Laps": ["1.00:00:01"], "Bytes": "AQID", "At": "2024-03-01T10:00:00"}');
SELECT append('own', 'x', '{"Name": null, "N": "8", "Took": "2 days", "Laps": ["PT1H"], "Bytes": "\\x01", "At": "2024-03-01 10:00+02"}');
CALL catch_up('Plain');
CALL catch_up('Doc');
SELECT * FROM plain ORDER BY id;
SELECT id, key, value FROM es.mt_doc_doc, jsonb_each(data) ORDER BY id, key COLLATE "C";

-- default(DateTime) and MaxValue have no zone.  A document keeps their spelling, and a column gets what Npgsql would send.
CREATE TABLE times (id text PRIMARY KEY, at timestamp);
SELECT create_table_projection('Times', 'times', $${"paid": "at = e.data->'At'"}$$, paused => true);
SELECT set_config('timezone', zone, false), create_document_projection(name, members => '"At" utc_datetime, "Same" utc_datetime',
	rules => $${"paid": "At = e.data->'At', Same = (e.data->>'At')::utc_datetime"}$$, paused => true)
FROM (VALUES ('East', 'Asia/Tokyo'), ('West', 'America/New_York')) v(name, zone);
SET timezone = 'UTC';
SELECT append('min', 'paid', '{"At": "0001-01-01T00:00:00"}'), append('max', 'paid', '{"At": "9999-12-31T23:59:59.9999999"}');
CALL catch_up('Times');
CALL catch_up('East');
CALL catch_up('West');
SELECT id, at, e.data - 'Id', e.data = w.data FROM times JOIN es.mt_doc_east e USING (id) JOIN es.mt_doc_west w USING (id) ORDER BY id;

-- The infinite intervals.  Before PostgreSQL 17 they have no name.
CREATE FUNCTION infinite(sign integer) RETURNS interval LANGUAGE sql RETURN CASE
	WHEN current_setting('server_version_num')::integer >= 170000 THEN (CASE WHEN sign < 0 THEN '-' ELSE '' END || 'infinity')::interval
	ELSE format('%s months %1$s days %s microseconds', CASE WHEN sign < 0 THEN -2147483648 ELSE 2147483647 END,
		CASE WHEN sign < 0 THEN -9223372036854775808 ELSE 9223372036854775807 END)::interval END;
SELECT to_dotnet(infinite(1)), to_dotnet(infinite(-1));

-- A dictionary stays a dictionary, and a list a list.
\set columns 'stock jsonb DEFAULT \'{}\', unset jsonb, list jsonb, grid jsonb DEFAULT \'[[0, 0]]\', mixed jsonb DEFAULT \'{"list": [0, 0]}\''
SELECT jsonb_build_object('counted', $$
	stock[e.data->>'Shop'][e.data->>'Size'] = e.data->'Pairs', stock[1][(e.data->'Pairs')::int][3] = 'true',
	unset[e.data->>'Size'][e.data->>'Size'] = e.data->'Pairs', grid[0][1] = e.data->'Pairs', mixed['list'][-1] = e.data->'Pairs',
	list[e.version::int - 1][e.data->>'Size'][0] = e.data->'Pairs'$$) AS rules \gset
CREATE TABLE shoes (id text PRIMARY KEY, :columns);
SELECT create_table_projection('Shoes', 'shoes', :'rules', paused => true);
SELECT create_document_projection('Shoe', members => :'columns', rules => :'rules', paused => true);
SELECT append('boot', 'counted', '{"Shop": "north", "Size": "7", "Pairs": 5}'), append('boot', 'counted', '{"Shop": "north", "Size": "8", "Pairs": 2}');
CALL catch_up('Shoes');
CALL catch_up('Shoe');
SELECT s.*, to_jsonb(s) - 'id' = data - 'Id' FROM shoes s JOIN es.mt_doc_shoe USING (id);

-- verify() allows for the rounding of floating-point numbers, and for nothing else.
CREATE TABLE sums (id text PRIMARY KEY, double float8, single real, exact numeric, extra jsonb);
SELECT jsonb_build_object('summed', $$double = 0.6, single = 0.6, exact = 0.6, extra = '{"Km": 0.6, "Money": 1000000000000.01}'$$) AS rules \gset
SELECT create_table_projection('Sums', 'sums', :'rules', paused => true);
SELECT create_document_projection('Sum', members => 'double float8, single real, exact numeric, extra jsonb', rules => :'rules', paused => true);
SELECT append('noise', 'summed', '{}'), append('wrong', 'summed', '{}');
CALL catch_up('Sums');
CALL catch_up('Sum');
UPDATE sums SET double = 0.6000000000000001, single = 0.6000001, extra['Km'] = '0.6000000000000001' WHERE id = 'noise';
UPDATE sums SET double = 0.600000001, single = 0.6001, exact = 0.6000000000000001, extra['Money'] = '1000000000000.02' WHERE id = 'wrong';
UPDATE es.mt_doc_sum d SET data = data || (to_jsonb(s) - 'id') FROM sums s WHERE s.id = d.id;
SELECT key, members FROM verify('Sums');
SELECT key, members FROM verify('Sum');

\i :top/sql/include/teardown.psql
