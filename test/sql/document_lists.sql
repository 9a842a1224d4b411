-- The list functions, and how rules find them.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

\set list '''[{"K": "a", "N": 1}, 7, {"K": "b", "N": 2.0}, {"K": "a", "N": 3}, {"K": null}, {}]'''
SELECT list_get(:list, 'K', 'a'), list_get(:list, 'K', '"b"'::jsonb), list_get(:list, 'N', 2), list_get(:list, 'K', 'z');
SELECT list_update(:list, 'K', 'a', '{"N": 0, "M": [1]}');
SELECT list_remove(:list, 'K', 'a');
SELECT list_upsert(:list, 'K', '{"K": "a"}'), list_upsert('[{"K": 1}]', 'K', '{"K": 2}');

-- Text equals what ->> gives, and a time any spelling of it.  NULL equals nothing.
SELECT list_get(:list, 'N', '3'), list_get(:list, 'N', '"3"'::jsonb), list_get(:list, 'K', NULL), list_get(:list, 'K', 'null'::jsonb);
SELECT list_get('[{"T": "soon"}, {"T": "2024-03-01T12:00:00+02:00"}]', 'T', timestamptz '2024-03-01 10:00Z');

-- NULL is empty, and Json.NET's wrapper is a list.
SELECT list_get(NULL, 'K', 1), list_update(NULL, 'K', 1, '{}'), list_remove('null', 'K', 1), list_upsert(NULL, 'K', '{"K": 1}');
SELECT list_remove('{"$type": "T[]", "$values": [{"K": 1}, {"K": 2}]}', 'K', 1);

SELECT list_get('{"K": 1}', 'K', 1) :refused
SELECT list_remove('[]', NULL, 1) :refused
SELECT list_update('[]', 'K', 1, NULL) :refused
SELECT list_upsert('[]', 'K', '[1]') :refused
SELECT list_upsert('[]', 'K', '{"k": 1}') :refused

-- On random lists, they give what plain SQL gives, to the byte.
SELECT setseed(0.5);
CREATE FUNCTION item() RETURNS jsonb RETURN (
	SELECT jsonb_object_agg(repeat('k', (random() * 40)::int), (ARRAY['1.50', 'true', 'null', '"abc"', '[1, {"a": "b"}]', '{}'])[ceil(random() * 6)]::jsonb)
	FROM generate_series(0, (random() * 50)::int)) || jsonb_build_object('K', (random() * 5)::int);
WITH cases AS MATERIALIZED (
	SELECT (SELECT coalesce(jsonb_agg(item()), '[]') FROM generate_series(1, n % 70)) AS list, item() AS patch
	FROM generate_series(1, 140) n),
results AS (
	SELECT list_update(list, 'K', 2, patch) AS updated, list_remove(list, 'K', 2) AS removed, expected.* FROM cases, LATERAL (
		SELECT coalesce(jsonb_agg(CASE WHEN i->'K' = '2' THEN i || patch ELSE i END ORDER BY n), '[]') AS to_update,
			coalesce(jsonb_agg(i ORDER BY n) FILTER (WHERE i->'K' <> '2'), '[]') AS to_remove
		FROM jsonb_array_elements(list) WITH ORDINALITY AS items (i, n)) expected)
SELECT count(*), bool_and(ROW(updated, removed)::record *= ROW(to_update, to_remove)::record) FROM results;

-- In a rule, ->, || and jsonb_build_object() give the server's bytes too.
CALL quick_store('random');
CREATE TABLE shapes AS SELECT unnest(ARRAY[item(), item(), jsonb_build_array(item(), 1), '[]', '{}', '{"K": [1]}', '1', 'null', NULL]) AS j;
SELECT count(append(n::text, 'pair', jsonb_build_object('N', n % 3) || pair, store => 'random')) FROM (
	SELECT row_number() OVER () AS n,
		(SELECT coalesce(jsonb_object_agg(k, v), '{}') FROM (VALUES ('A', a.j), ('B', b.j)) p (k, v) WHERE v IS NOT NULL) AS pair
	FROM shapes a, shapes b) pairs;
SELECT $$ARRAY[(e.data->'A') || (e.data->'B'), e.data->'A'->'K', e.data->'B'->'kkk', jsonb_build_object('x', 1, 'x', e.type),
	jsonb_build_object('bb', e.data->'A', 'c', e.type, 'ab', e.version, '', e.seq_id > 9, 'n', (ARRAY[1.50, 'NaN'])[(e.data->'N')::int])]$$
	AS all \gset
CREATE TABLE computed (id text PRIMARY KEY, v jsonb[]);
SELECT create_table_projection('Computed', 'computed', jsonb_build_object('pair', 'v = ' || :'all'), paused => true);
CALL catch_up('Computed');
SELECT count(*), bool_and(ROW(v)::record *= ROW(:all)::record) FROM computed c JOIN random.mt_events e ON stream_id = c.id;
SELECT drop_projection('Computed');
SELECT detach_store('random');

-- A rule needs no schema for them, in a subquery either, and a function of the user's wins wherever ours is on the path.
CALL quick_store('es');
SELECT append('s', 'put', '{"K": 1}');
CREATE TABLE mine (id text PRIMARY KEY, list jsonb, found jsonb);
CREATE TABLE theirs (LIKE mine INCLUDING ALL);
\set rules '$${"put": "list = list_upsert(list, ''K'', e.data), found = (SELECT list_get(jsonb_build_array(e.data), ''K'', 1))"}$$'
SET search_path = pg_catalog;
SELECT projection_daemon.create_table_projection('Mine', 'test.mine', :rules, paused => true);
SET search_path = projection_daemon, test;
CREATE FUNCTION test.list_upsert(jsonb, text, jsonb) RETURNS jsonb IMMUTABLE RETURN '"theirs"'::jsonb;
SELECT create_table_projection('Theirs', 'theirs', :rules, paused => true);
SET search_path = test, projection_daemon;
CALL catch_up('Mine');
CALL catch_up('Theirs');
TABLE mine UNION ALL TABLE theirs;

\i :top/sql/include/teardown.psql
