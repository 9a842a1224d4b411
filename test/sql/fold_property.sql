-- Random rules over random events: at any batch size, a fold gives the table and the dead letters of one statement per event.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
\i :top/sql/include/property.psql

CREATE DOMAIN small AS integer CHECK (VALUE BETWEEN -3 AND 6);
CREATE TABLE template (
	k text PRIMARY KEY,
	total numeric(5, 1) NOT NULL DEFAULT 0 CHECK (total > -40),
	steps small DEFAULT 1,
	word varchar(3) DEFAULT 'new',
	trail integer[],
	scaled numeric(4, 0) GENERATED ALWAYS AS (total * steps * 9) STORED CHECK (scaled <> 0 OR word <> 'a'));

-- Each seed has one to three rules for each of five types, and for the rest.
CREATE TABLE rules AS
	SELECT seed, type, n,
		pick(ARRAY[
			$$total = total + (e.data->>'Amount')::numeric$$,
			$$total = total + (e.data->>'Amount')::numeric, steps = steps + 1$$,
			$$total = total / 3, trail = trail[cardinality(trail) - 2:] || scaled::integer$$,
			$$total = steps, steps = total$$,
			$$steps = steps - 1, word = e.data->>'Word'$$,
			$$word = word || (e.data->>'Word')$$,
			$$(word, steps) = (DEFAULT, e.version % 8)$$,
			$$total = total + (SELECT count(*) FROM generate_series(1, steps)) / 4.0$$,
			$$trail[2] = 100 / steps$$,
			'DELETE'], 'action', tag) AS action,
		pick(ARRAY[NULL, NULL, 'total > 5', 'scaled < 100', $$word <> 'new'$$, $$(e.data->>'Amount')::numeric > steps$$],
			 'where', tag) AS condition,
		pick(ARRAY[NULL, NULL, NULL, $$e.data->>'Group'$$, $$'stream' || e.seq_id % 3$$], 'key', tag) AS key,
		draw(5, 'insert', tag) > 0 AS inserts
	FROM generate_series(1, 8) seed, unnest('{a,b,c,d,e,*}'::text[]) type,
		 generate_series(1, 1 + draw(3, 'count', seed::text, type)) n, concat_ws(' ', seed, type, n) tag;
DELETE FROM rules r USING rules earlier
WHERE (earlier.seed, earlier.type) = (r.seed, r.type) AND earlier.n < r.n AND earlier.condition IS NULL;

CREATE FUNCTION rules_json(integer) RETURNS jsonb LANGUAGE sql AS $$
	SELECT jsonb_object_agg(type, list) FROM (
		SELECT type, jsonb_agg(jsonb_strip_nulls(jsonb_build_object('where', condition, 'key', key) || CASE action
			WHEN 'DELETE' THEN '{"delete": true}'
			ELSE jsonb_build_object('set', action, 'insert', inserts) END) ORDER BY n) AS list
		FROM rules WHERE seed = $1 GROUP BY type) r
$$;

-- The model.  A row that does not exist yet is worked out in "draft", which has the defaults and nothing else.
CREATE TABLE model (LIKE template INCLUDING ALL);
CREATE TABLE draft (LIKE template INCLUDING DEFAULTS);
-- Unlike an UPDATE, a rule fails where a NULL operand would wipe its column.
CREATE FUNCTION operand(value text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
	IF value IS NULL THEN
		RAISE null_value_not_allowed;
	END IF;
	RETURN value;
END $$;
CREATE FUNCTION apply(rule rules, e event) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
	event constant text := '(SELECT ($1).*) e';
	key text;
	source text := 'model';
	holds boolean;
BEGIN
	EXECUTE format('SELECT %s FROM %s', coalesce(rule.key, 'e.stream_id'), event) INTO key USING e;
	IF key IS NULL THEN
		RAISE null_value_not_allowed;
	ELSIF NOT EXISTS (SELECT FROM model WHERE k = key) THEN
		source := 'draft';
		DELETE FROM draft;
		INSERT INTO draft (k) VALUES (key);
	END IF;
	EXECUTE format('SELECT %s FROM %I, %s WHERE k = $2', coalesce(rule.condition, 'true'), source, event)
		INTO holds USING e, key;
	IF holds IS NOT TRUE THEN
		RETURN false;
	ELSIF rule.action = 'DELETE' THEN
		DELETE FROM model WHERE k = key;
	ELSIF source = 'model' OR rule.inserts THEN
		EXECUTE format('UPDATE %I SET %s FROM %s WHERE k = $2', source, replace(rule.action, 'word || ', 'word || operand'), event)
			USING e, key;
		INSERT INTO model SELECT k, total, steps, word, trail FROM draft WHERE source = 'draft';
	END IF;
	RETURN true;
END $$;

CREATE FUNCTION run_model(wanted integer, OUT rows text[], OUT failures text[]) LANGUAGE plpgsql AS $$
DECLARE
	e event;
	rule rules;
BEGIN
	TRUNCATE model, draft;
	failures := '{}';
	FOR e IN SELECT (v.e).* FROM events v LOOP
		BEGIN
			FOR rule IN SELECT * FROM rules WHERE seed = wanted AND type = replace(e.type, 'f', '*') ORDER BY n LOOP
				EXIT WHEN apply(rule, e);
			END LOOP;
		EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
			failures := failures || (e.seq_id || ' ' || SQLSTATE);
		END;
	END LOOP;
	rows := contents('TABLE model');
END $$;

CREATE VIEW folds AS SELECT DISTINCT seed, batch_size, format('fold_%s_%s', seed, suffix) AS name FROM rules, batch_sizes;
DO $$
DECLARE
	fold record;
BEGIN
	FOR fold IN TABLE folds LOOP
		EXECUTE format('CREATE TABLE %I (LIKE template INCLUDING ALL)', fold.name);
		PERFORM create_table_projection(fold.name, fold.name, rules_json(fold.seed), batch_size => fold.batch_size,
										on_error => 'dead_letter', paused => true);
	END LOOP;
END $$;

-- Two rounds, so that the largest batch meets stored rows too.
SET synchronous_commit = off;
SET client_min_messages = warning; -- long work reports its progress
CALL append_random(1, 70);
CALL catch_up();
CALL append_random(71, 180);
CALL catch_up();
CREATE TABLE expected AS SELECT seed, m.* FROM (SELECT DISTINCT seed FROM rules) s, run_model(seed) m;

-- Every seed leaves rows and fails events, of each kind; no batch size differs from the model.
SELECT seed, cardinality(rows), cardinality(failures),
	   array_agg(name ORDER BY name) FILTER (WHERE contents('TABLE ' || name) <> rows OR failures_of(name) <> failures)
FROM expected JOIN folds USING (seed) GROUP BY 1, 2, 3 ORDER BY 1;
SELECT split_part(failure, ' ', 2), count(*) FROM expected, unnest(failures) failure GROUP BY 1 ORDER BY 1;

\i :top/sql/include/teardown.psql
