-- A NULL never wipes a running value in silence, a counter never starts from NULL, and a payload never hides its keys.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
CREATE TYPE money_pair AS (net integer, tax integer);
CREATE TABLE t (
	id text PRIMARY KEY, n integer DEFAULT 10, s text DEFAULT 'a', j jsonb DEFAULT '{"k": 1}', list jsonb DEFAULT '[{"Id": 1, "N": 1}]',
	a integer[] DEFAULT '{1}', p money_pair DEFAULT '(1,1)', ok boolean DEFAULT true, strict_n integer NOT NULL DEFAULT 10,
	bare integer, bare_text text, bare_json jsonb, due date, needed integer);
CREATE TABLE prices AS SELECT 'tea' AS sku, 3 AS price;
CREATE FUNCTION add_plpgsql(a integer, b integer) RETURNS integer IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN a + b; END';
CREATE FUNCTION add_strict(a integer, b integer) RETURNS integer IMMUTABLE STRICT LANGUAGE plpgsql AS 'BEGIN RETURN a + b; END';
CREATE FUNCTION add_or_clear(a integer, b integer) RETURNS integer IMMUTABLE RETURN CASE WHEN b IS NOT NULL THEN a + b END;

-- What a rule makes of a new row: the column that it sets, or the error.  @ is the payload's number N.
CREATE FUNCTION outcome(rule text, stream text) RETURNS text LANGUAGE plpgsql SET client_min_messages = error AS $$
DECLARE
	result text;
BEGIN
	PERFORM create_table_projection('T', 't', jsonb_build_object('x', replace(rule, '@', $n$(e.data->>'N')::int$n$)), paused => true);
	SELECT coalesce(split_part(error, ':', 1), ("row" -> substring(rule FROM '\w+'))::text) INTO result FROM preview('T', stream);
	PERFORM drop_projection('T');
	RETURN result;
END $$;
SELECT append('five', 'x', '{"N": 5, "S": "b", "Ok": true, "Sku": "tea"}'), append('none', 'x', '{}');

-- Each works with its operand, and fails without it.
SELECT rule, outcome(rule, 'five'), outcome(rule, 'none') FROM unnest(ARRAY[
	'n = n + @', 'n = @ + n', 'n = (n * 2 + @)::bigint / 1', 'n = coalesce(n, 0) + @', 'n = greatest(n - @, 0)', 'n = nullif(n + @, 0)',
	'n = CASE WHEN n > 0 THEN n + @ END', 'n = add_plpgsql(n, @)', 'n = add_strict(b => @, a => n) + (SELECT 0)',
	$$n = n + (SELECT price FROM prices WHERE sku = e.data->>'Sku')$$, $$n = (SELECT n + price FROM prices WHERE sku = e.data->>'Sku')$$,
	'(n, bare) = (SELECT v, 1 FROM abs(n + @) v)', 'strict_n = greatest(strict_n - @, 0)',
	$$s = s || ', ' || (e.data->>'S')$$, $$ok = ok AND (e.data->>'Ok')::boolean$$,
	$$j = jsonb_set(j, '{k}', e.data->'N')$$, $$j = j || jsonb_build_object('k', (j->>'k')::int + @)$$,
	$$j['k'] = to_jsonb(j['k']::int + @)$$, 'a[1] = a[1] + @', 'p.net = (p).net + @', $$list = list || (e.data->'N')$$,
	$$list = list_update(list, 'Id', 1, jsonb_build_object('N', (list_get(list, 'Id', 1)->'N')::int + @))$$]) rule;

-- A key of a dictionary has no default to count from.
SELECT rule, outcome(rule, 'five') FROM unnest(ARRAY[
	$$j['new'] = to_jsonb((j->>'new')::int + 1)$$, $$j['new'] = to_jsonb(coalesce((j->>'new')::int, 0) + 1)$$]) rule;

-- A NULL that the rule asks for, or deals with, is no fault.
SELECT rule, outcome(rule, 'none') FROM unnest(ARRAY[
	'n = NULL', 'n = @', 'n = nullif(n, 10)', 'n = nullif(n + 1, 11)', 'n = CASE WHEN @ IS NULL THEN NULL ELSE n + @ END',
	'n = CASE WHEN n + @ > 0 THEN 1 ELSE n END', 'n = coalesce(n + @, n)', 'n = n + coalesce(@, 0)', 'n = greatest(n, @)',
	'n = add_or_clear(n, @)', 'bare = n + @', $$j = j->'inner'$$, $$j['k'] = e.data->'N'$$, 'a = a || @', 'ok = n + @ IS NULL',
	'a = (SELECT array_agg(v) FROM unnest(a) v WHERE v <> 1)', $$list = list_remove(list, 'Id', @)$$]) rule;

-- The event becomes a letter, the sum stays, and so does a member.
SELECT create_table_projection('Sum', 't', $${"sold": "n = n + (e.data->>'N')::int"}$$, paused => true);
SELECT create_document_projection('Doc', members => '"N" integer DEFAULT 0', paused => true,
	rules => $${"sold": "N = N + (e.data->>'N')::int"}$$);
SELECT append('till', 'sold', data) FROM unnest('{"{\"N\": 40}", "{}"}'::jsonb[]) data;
CALL catch_up();
TABLE letters;
SELECT n, data->'N' FROM t JOIN es.mt_doc_doc USING (id);
SELECT drop_projection('Doc');

-- A counter that is NULL from before its default would stay so.
INSERT INTO t (id, n) VALUES ('old', NULL);
SELECT append('old', 'sold', '{"N": 1}');
CALL catch_up();
SELECT message FROM dead_letters WHERE stream_id = 'old';
SELECT drop_projection('Sum');
TRUNCATE t;

-- Without a default, a counter is refused.
SELECT create_table_projection('T', 't', '{"x": "bare = bare + 1"}', paused => true) :refused
SELECT create_document_projection('D', members => '"N" integer', rules => '{"x": "N = N + 1"}', paused => true) :refused
SELECT create_document_projection('D', shape => 'money_pair', rules => '{"x": "net = net + 1"}', paused => true) :refused
CREATE FUNCTION verdict(rules text) RETURNS text LANGUAGE plpgsql SET client_min_messages = error AS $$
DECLARE
	hint text;
BEGIN
	PERFORM create_table_projection('T', 't', rules, paused => true), drop_projection('T');
	RETURN 'accepted';
EXCEPTION WHEN invalid_table_definition THEN
	GET STACKED DIAGNOSTICS hint = PG_EXCEPTION_HINT;
	RETURN hint;
END $$;
ALTER TABLE t ALTER needed SET NOT NULL;
SELECT rules, verdict(rules) FROM unnest(ARRAY[
	'{"x": "bare_text = bare_text || e.type"}',
	'{"x": "bare = bare * 2"}',
	'{"x": "bare_json = bare_json || e.data"}',
	'{"x": "bare = CASE WHEN n > 0 THEN bare + 1 ELSE bare END"}',
	'{"open": "bare = 0", "x": "bare = bare + 1"}',
	'{"open": "n = 0", "x": {"set": "bare = bare + 1", "insert": false}}',
	'{"x": "needed = needed + 1"}',
	'{"x": "bare = coalesce(bare, 0) + 1"}',
	'{"x": "bare = greatest(bare, 1)"}',
	'{"x": "bare = bare"}',
	'{"open": "bare = 0", "x": {"set": "bare = bare + 1", "insert": false}}',
	'{"open": "bare = 0", "x": {"set": "bare = bare + 1", "where": "bare < 9"}}',
	'{"open": "needed = 0", "x": "needed = needed + 1"}',
	'{"open": "bare_text = e.type", "x": "bare_text = upper(bare_text)"}',
	'{"open": "due = e.timestamp", "x": "due = due + 7"}']) rules;
ALTER TABLE t DROP needed;

-- A default that is dropped later stops the shard, and health() has the statement that mends it.
SELECT create_table_projection('T', 't', '{"x": "n = n + 1"}', paused => true);
ALTER TABLE t ALTER n DROP DEFAULT;
CALL catch_up() :refused
SELECT detail, remedy FROM health() WHERE code = 'definition_refused';
SELECT remedy FROM health() WHERE code = 'definition_refused' \gexec
CALL catch_up();
SELECT id, n FROM t ORDER BY id;
SELECT drop_projection('T');
TRUNCATE t;

-- A payload that is no object fails where its keys are read, and only there.
SELECT append('twice', 'x', to_jsonb('{"N": 5}'::text)), append('array', 'x', '[5]'), append('null', 'x', 'null');
CREATE FUNCTION n_of(e event) RETURNS integer IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN e.data->>'N'; END $$;
SELECT rule, outcome(rule, 'twice'), outcome(rule, 'array'), outcome(rule, 'null') FROM unnest(ARRAY[
	'n = @', $$j = e.data['N']$$, 'j = e.data->e.type', 'n = (SELECT @)', $$s = e.data #>> '{N}'$$, $$s = e.data #>> '{0}'$$, $$ok = e.data ? 'N'$$,
	$$ok = e.data = '1' OR jsonb_path_exists(e.data, '$.N')$$, 'n = n_of(e)',
	'j = e.data', $$n = CASE jsonb_typeof(e.data) WHEN 'object' THEN @ END$$,
	$$n = CASE jsonb_typeof(e.data) WHEN 'string' THEN ((e.data #>> '{}')::jsonb->'N')::int END$$]) rule;
CREATE FUNCTION evolve(state jsonb, e event) RETURNS jsonb IMMUTABLE RETURN jsonb_build_object('N', e.data->'N');
SELECT create_document_projection('Evolved', 'evolve', event_types => '{x}', paused => true);
CALL catch_up();
SELECT stream_id, sqlstate, message FROM dead_letters ORDER BY seq_id;

-- So does a binary one, whose keys cannot be seen.
UPDATE es.mt_events SET bdata = 'x' WHERE stream_id = 'five';
SELECT outcome('n = @', 'five'), outcome('n = length(e.bdata)', 'five');

\i :top/sql/include/teardown.psql
