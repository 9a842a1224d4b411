-- Random events: at any batch size, both forms give the documents and the dead letters of one statement per event.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
\i :top/sql/include/property.psql

-- The same behaviour three times: as rules, as an SQL function that can be inlined, and in PL/pgSQL.
CREATE DOMAIN total AS numeric(5, 1) DEFAULT 0 CHECK (VALUE > -20);
CREATE TYPE shape AS ("Total" total, "Word" varchar(7), "Trail" bigint[], "Version" bigint);
CREATE FUNCTION rules() RETURNS jsonb LANGUAGE sql RETURN jsonb_build_object(
	'a', $$"Total" = "Total" + (e.data->>'Amount')::numeric$$,
	'b', $$"Total" = "Total" / 3, "Trail" = "Trail" || "Version"$$,
	'c', $$"Word" = e.data->>'Word'$$,
	'd', '[{"delete": true, "where": "\"Total\" > 10"}, "\"Total\" = 1"]'::jsonb);

-- A rule fails where a NULL operand would wipe its member, and a function has to say so.
CREATE FUNCTION operand(value text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS $$
BEGIN
	IF value IS NULL THEN
		RAISE null_value_not_allowed;
	END IF;
	RETURN value;
END $$;
CREATE FUNCTION step(state jsonb, e event) RETURNS jsonb LANGUAGE sql IMMUTABLE RETURN
	coalesce(state, '{"Total": 0.0, "Word": null, "Trail": null, "Version": null}') || CASE e.type
		WHEN 'a' THEN jsonb_build_object('Total',
			((coalesce(state, '{"Total": 0}')->>'Total')::numeric + operand(e.data->>'Amount')::numeric)::total)
		WHEN 'b' THEN jsonb_build_object('Total', ((coalesce(state, '{"Total": 0}')->>'Total')::numeric / 3)::total,
			'Trail', coalesce(nullif(state->'Trail', 'null'), '[]') || jsonb_build_array(state->'Version'))
		WHEN 'c' THEN jsonb_build_object('Word', e.data->'Word')
		WHEN 'd' THEN CASE WHEN ((state->>'Total')::numeric > 10) IS NOT TRUE THEN '{"Total": 1.0}'::jsonb END
	END;
CREATE FUNCTION slow_step(state jsonb, e event) RETURNS jsonb IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN step(state, e); END';

CREATE TABLE keys (keyed text, key text, version text);
INSERT INTO keys VALUES ('stream', NULL, 'e.version'), ('group', $$e.data->>'Group'$$, 'e.seq_id'),
	('many', $$ARRAY[e.stream_id, 'group' || e.seq_id % 3]$$, 'e.seq_id');

-- The model.  An event that fails on one of its documents changes none of them.
CREATE TABLE model (id text PRIMARY KEY, data jsonb, mt_version bigint);
CREATE FUNCTION run_model(way keys, OUT documents text[], OUT failures text[]) LANGUAGE plpgsql AS $$
DECLARE
	e event;
	ids text[];
	key text;
	version bigint;
	state jsonb;
BEGIN
	TRUNCATE model;
	failures := '{}';
	FOR e IN SELECT (v.e).* FROM events v WHERE (v.e).type <= 'd' LOOP
		BEGIN
			EXECUTE format('SELECT ARRAY[]::text[] || (%s), %s FROM (SELECT ($1).*) e', coalesce(way.key, 'e.stream_id'), way.version)
				INTO ids, version USING e;
			FOREACH key IN ARRAY ids LOOP
				IF key IS NULL THEN
					RAISE null_value_not_allowed;
				END IF;
				DELETE FROM model WHERE id = key RETURNING data INTO state;
				state := step(state, e) || jsonb_build_object('Id', key, 'Version', version);
				INSERT INTO model SELECT key, state, version WHERE state IS NOT NULL;
			END LOOP;
		EXCEPTION WHEN data_exception OR integrity_constraint_violation THEN
			failures := failures || (e.seq_id || ' ' || SQLSTATE);
		END;
	END LOOP;
	documents := contents('TABLE model');
END $$;

CREATE VIEW folds AS
	SELECT concat_ws('_', form, keyed, suffix) AS name, form, keyed, key, batch_size
	FROM unnest('{shape,step,slow_step}'::text[]) form, keys, batch_sizes;
SELECT count(CASE form
	WHEN 'shape' THEN create_document_projection(name, shape => 'shape', rules => rules(), key => key,
												 batch_size => batch_size, on_error => 'dead_letter', paused => true)
	ELSE create_document_projection(name, form, key => key, event_types => '{a,b,c,d}', delete_on => '{*}',
									batch_size => batch_size, on_error => 'dead_letter', paused => true) END)
FROM folds;

-- Two rounds, so that the largest batch meets stored documents too.
SET synchronous_commit = off;
SET client_min_messages = warning; -- long work reports its progress
CALL append_random(1, 80);
CALL catch_up();
CALL append_random(81, 200);
CALL catch_up();
CREATE TABLE expected AS SELECT keyed, m.* FROM keys, run_model(keys) m;

-- Each way of keying leaves documents and fails events; no form or batch size differs from the model.
SELECT keyed, cardinality(documents), cardinality(failures), array_agg(name) FILTER (
		WHERE contents('SELECT id, data, mt_version FROM es.mt_doc_' || name) <> documents OR failures_of(name) <> failures)
FROM expected JOIN folds USING (keyed) GROUP BY 1, 2, 3 ORDER BY 1;

\i :top/sql/include/teardown.psql
