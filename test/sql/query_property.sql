-- Generated queries over generated rows, with NULLs, rollbacks and batches of any size:
-- after each round, every target equals its query.
\i test/sql/include/setup.psql
\i test/sql/include/property.psql

CREATE TYPE mood AS ENUM ('sad', 'fine', 'glad');
CREATE DOMAIN label AS text CHECK (VALUE <> 'never');
CREATE TABLE facts (gone int, id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, at timestamptz, small int, big bigint,
	exact numeric(8, 2), half float8, word label, flag boolean, span interval, mood mood, tags int[], payload jsonb);
ALTER TABLE facts DROP gone;

-- One value in seven is NULL.
CREATE FUNCTION maybe(bound integer, what text, n integer) RETURNS integer IMMUTABLE LANGUAGE sql
	RETURN CASE WHEN draw(7, 'null', what, n::text) > 0 THEN draw(bound, what, n::text) END;

-- Halves add up exactly, so floats can be compared too.
CREATE PROCEDURE add_facts(first integer, last integer) LANGUAGE sql AS $$
	INSERT INTO facts (at, small, big, exact, half, word, flag, span, mood, tags, payload)
	SELECT timestamptz '2026-03-01' + maybe(5000, 'at', n) * interval '1 min', maybe(6, 'small', n) - 2,
		maybe(1000, 'big', n) * 9000000000000000, maybe(90000, 'exact', n) / 100.0, maybe(99, 'half', n) / 2.0,
		('{a,b,B,cd,é,""}'::text[])[1 + maybe(6, 'word', n)], maybe(2, 'flag', n) = 1, maybe(500, 'span', n) * interval '1 s',
		(enum_range(NULL::mood))[1 + maybe(3, 'mood', n)], (ARRAY[maybe(3, 'tag', n), 7, n % 2])[1:maybe(4, 'tags', n)],
		jsonb_build_object('n', maybe(9, 'n', n), 'lines',
			(SELECT jsonb_path_query_array(jsonb_agg(jsonb_build_object('q', maybe(5, 'q' || i, n))), '$[*]')
			 FROM generate_series(1, 1 + draw(3, 'lines', n::text)) i))
	FROM generate_series(first, last) n
$$;

-- Aggregates that show the order of their inputs, and each one that is lost or taken twice.
CREATE FUNCTION mix(bigint, integer) RETURNS bigint IMMUTABLE LANGUAGE sql
	RETURN CASE WHEN $2 IS DISTINCT FROM 3 OR $1 % 4 > 0 THEN (coalesce($1, 5) * 31 + coalesce($2, 9) + 2) % 1000003 END;
CREATE AGGREGATE mixed(integer) (sfunc = mix, stype = bigint, initcond = 7, finalfunc = int8um);
CREATE AGGREGATE joined(text) (sfunc = textcat, stype = text, finalfunc = md5);
CREATE FUNCTION second(anyelement, anyelement) RETURNS anyelement IMMUTABLE STRICT LANGUAGE sql AS 'SELECT $2';
CREATE AGGREGATE latest(anyelement) (sfunc = second, stype = anyelement);

CREATE FUNCTION some_of(choices text[], how_many integer, VARIADIC seed text[]) RETURNS text[] IMMUTABLE LANGUAGE sql
	RETURN ARRAY(SELECT c FROM unnest(choices) c ORDER BY draw(1000000, VARIADIC seed || c), c LIMIT how_many);

CREATE FUNCTION generate(seed text) RETURNS text LANGUAGE plpgsql AS $body$
DECLARE
	source text := pick(ARRAY['facts', 'facts', 'test.facts AS f', 'facts, unnest(tags) AS tag',
		'facts LEFT JOIN LATERAL jsonb_array_elements(payload->''lines'') AS line ON line->>''q'' > ''1''',
		'(SELECT *, small + 1 AS next FROM facts WHERE id % 5 > 0) AS f',
		'(VALUES (1), (2)) AS v (step) JOIN facts ON step > small'], 'from', seed);
	filter text := pick(ARRAY['', '', 'WHERE small > 0', 'WHERE flag OR word IS NULL', 'WHERE false', 'WHERE small = 1',
		'WHERE EXISTS (SELECT FROM unnest(tags) t WHERE t = 1)'], 'where', seed);
	keys text[] := some_of(ARRAY['small', 'word', 'flag', 'mood', 'tags', 'date_trunc(''day'', at)', 'payload->''n''',
		'lower(word) COLLATE "C"', 'coalesce(small, 0) % 2', 'exact > 400'], draw(4, 'count', seed), 'keys', seed);
	measures text[] := some_of(ARRAY['count(*)', 'count(word)', 'sum(small)', 'sum(big)', 'sum(exact)', 'sum(half)', 'sum(span)',
		'avg(small)', 'avg(big)', 'avg(exact)', 'avg(half)', 'avg(span)', 'min(word)', 'max(at)', 'max(mood)', 'min(tags)',
		'max(id)', 'stddev(small)', 'var_pop(exact)', 'round(stddev(half)::numeric, 6)', 'bool_or(flag)', 'every(flag)',
		'bit_xor(small)', 'count(*) FILTER (WHERE flag)', 'sum(6 / small) FILTER (WHERE small <> 0)',
		'max(exact) - min(exact)', 'coalesce(sum(small), 0) * 100 / (count(*) + 1)', 'count(DISTINCT word)',
		'count(DISTINCT (small, flag))', 'avg(DISTINCT small)', 'count(DISTINCT 6 / small) FILTER (WHERE small <> 0)',
		'array_agg(small ORDER BY id)', 'string_agg(word, '','' ORDER BY id DESC)', '(array_agg(word ORDER BY at, id))[1]',
		'array_agg(DISTINCT mood)', 'jsonb_agg(payload->''n'' ORDER BY id) FILTER (WHERE flag)',
		'mixed(small ORDER BY id)', 'joined(word ORDER BY id) FILTER (WHERE flag)', 'latest(tags ORDER BY id, small)',
		'latest(exact ORDER BY id DESC)', 'avg(big ORDER BY id)', '(array_agg(mood ORDER BY id DESC))[2:3]',
		'sum((SELECT count(*) FROM unnest(tags)))'], 1 + draw(4, 'measures', seed), 'measure', seed);
	listed text := array_to_string(keys, ', ');
	named text := (SELECT string_agg(format('%s AS c%s', item, n), ', ') FROM unnest(keys || measures) WITH ORDINALITY u (item, n));
	named_keys text := (SELECT string_agg(format('%s AS c%s', item, n), ', ') FROM unnest(keys) WITH ORDINALITY u (item, n));
BEGIN
	RETURN CASE CASE WHEN listed = '' THEN 9 ELSE draw(8, 'shape', seed) END
		WHEN 0 THEN format('SELECT DISTINCT %s FROM %s %s', named_keys, source, filter)
		WHEN 1 THEN format('SELECT DISTINCT ON (%s) exact, %s, payload FROM %s %s ORDER BY %1$s, %5$s', listed, named_keys,
			source, filter, pick(ARRAY['id DESC', 'id', 'at DESC, id', 'half NULLS FIRST, span DESC NULLS LAST, id'], 'order', seed))
		ELSE format('SELECT %s FROM %s %s %s %s', named, source, filter, 'GROUP BY ' || nullif(listed, ''),
			pick(ARRAY['', '', '', 'HAVING count(*) % 3 <> 1', 'HAVING sum(small) > 0', 'HAVING count(DISTINCT small) < 4'], 'having', seed))
	END;
END
$body$;

CREATE TABLE cases AS
	SELECT 'q' || n AS name, generate(n::text) AS query, ('{1,3,17,NULL,NULL}'::int[])[1 + draw(5, 'batch', n::text)] AS batch_size
	FROM generate_series(1, 120) n;
CREATE VIEW wrong AS SELECT name, query FROM cases WHERE contents(query) <> contents('TABLE ' || name);

SELECT attach_table('facts', 'seq_id = id'), attach_store('facts', append_mode => 'quick');
SELECT count(create_query_projection(name, name, query, batch_size => batch_size, paused => true)) FROM cases;
TABLE wrong;

CALL add_facts(1, 1);
SET client_min_messages = warning;
CALL catch_up();
TABLE wrong;

BEGIN; CALL add_facts(2, 9); ROLLBACK;
CALL add_facts(10, 40);
SELECT count(*) > 80 AS most_are_behind FROM wrong;
CALL catch_up();
TABLE wrong;

BEGIN; CALL add_facts(41, 70); SAVEPOINT s; CALL add_facts(71, 75); ROLLBACK TO s; CALL add_facts(76, 90); COMMIT;
CALL catch_up();
TABLE wrong;

-- Each way of computing the rows again agrees, and leaves states from which later events go on.
SELECT name, key, difference FROM cases, verify(name);
SELECT count(rebuild(name, online => draw(2, 'online', name) = 0)) FROM cases WHERE batch_size IS DISTINCT FROM 1;
CALL add_facts(91, 110);
CALL catch_up();
TABLE wrong;

UPDATE cases SET query = generate('another ' || name);
SELECT count(create_query_projection(name, name, query, replace => true)) FROM cases;
TABLE wrong;
CALL add_facts(111, 300);
CALL catch_up();
TABLE wrong;
SELECT name, key, difference FROM cases, verify(name);
TABLE letters;

\i test/sql/include/teardown.psql
