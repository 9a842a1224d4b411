-- After any sequence of failures and retries, a projection that parks equals one that never failed.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql
CALL quick_store('es');
\i :top/sql/include/property.psql

-- The rules fail on the events in "poison" only in the projections that park.
CREATE FUNCTION checked(seq_id bigint) RETURNS bigint STABLE LANGUAGE sql
	RETURN seq_id / (NOT EXISTS (SELECT FROM poison p WHERE p.seq_id = checked.seq_id))::int;

CREATE TABLE kinds (kind, key) AS VALUES
	('stream', NULL), ('row', 'e.data->''Keys''->>0'), ('rows', 'ARRAY(SELECT jsonb_array_elements_text(e.data->''Keys''))');

-- Each projection lists a row's events, and can be read under its own name.
CREATE TYPE trail AS (trail bigint[]);
CREATE PROCEDURE define(name text, key text, value text, batch_size integer) LANGUAGE plpgsql AS $$
BEGIN
	PERFORM create_document_projection(name, shape => 'trail', rules => jsonb_build_object('*', 'trail = trail || ' || value),
		key => key, on_error => 'park', batch_size => batch_size, paused => true);
	EXECUTE format('CREATE VIEW %I AS SELECT id, trail FROM es.%I, jsonb_populate_record(NULL::trail, data)', name, 'mt_doc_' || name);
END
$$;

CREATE TABLE pairs (parks text, never_fails text, runner text);
DO $$
DECLARE
	k record;
	s record;
BEGIN
	FOR k IN TABLE kinds LOOP
		CALL define(k.kind, k.key, 'e.seq_id', NULL);
		CALL define(k.kind || '_stage', k.key, 'checked(e.seq_id)', NULL);
		INSERT INTO pairs VALUES (k.kind || '_stage', k.kind, 'stages');
		FOR s IN SELECT * FROM batch_sizes WHERE suffix IN ('5', 'adaptive') LOOP
			CALL define(k.kind || '_' || s.suffix, k.key, 'checked(e.seq_id)', s.batch_size);
			INSERT INTO pairs VALUES (k.kind || '_' || s.suffix, k.kind, k.kind || '_' || s.suffix);
		END LOOP;
	END LOOP;
END
$$;
SELECT create_composite('stages', '{stream_stage,row_stage,rows_stage}');

CREATE TABLE handled (id text PRIMARY KEY, trail bigint[]);
CREATE FUNCTION handle(events event[]) RETURNS void LANGUAGE sql AS $$
	INSERT INTO handled SELECT stream_id, array_agg(checked(seq_id) ORDER BY seq_id) FROM unnest(events) GROUP BY 1
	ON CONFLICT (id) DO UPDATE SET trail = handled.trail || excluded.trail
$$;
SELECT create_projection('handled', 'handle', '{handled}', on_error => 'park', paused => true);
INSERT INTO pairs VALUES ('handled', 'stream', 'handled');

-- At each moment, every row has had the first so many of its events.
CREATE FUNCTION strays(parks text, never_fails text, OUT count bigint) LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE format('SELECT count(*) FROM %I p LEFT JOIN %I n USING (id)
		WHERE p.trail IS DISTINCT FROM n.trail[:cardinality(p.trail)]', parks, never_fails) INTO count;
END
$$;

CREATE TABLE tally (runner text, outcome text, waiting bigint, strays bigint);
CREATE PROCEDURE play(seed text) LANGUAGE plpgsql AS $$
DECLARE
	name text;
BEGIN
	PERFORM append('stream' || draw(25, 'stream', seed, n::text), 'put', jsonb_build_object('Keys', ARRAY(
		SELECT 'key' || draw(40, 'key', seed, n::text, i::text)
		FROM generate_series(0, draw(5, 'keys', seed, n::text) / 3) i)))
	FROM generate_series(1, 30) n;
	INSERT INTO poison SELECT seq_id FROM es.mt_events
	WHERE seq_id > 30 * (seed::integer - 1) AND draw(9, 'poison', seq_id::text) = 0;
	COMMIT;
	CALL catch_up();

	DELETE FROM poison WHERE draw(3, 'mend', seed, seq_id::text) = 0;
	FOR name IN SELECT DISTINCT runner FROM pairs LOOP
		INSERT INTO tally (runner, outcome)
		SELECT name, outcome FROM retry_dead_letters(name, id => (
			SELECT id FROM dead_letters JOIN pairs ON parks = projection
			WHERE runner = name AND draw(3, 'all', seed) > 0 ORDER BY draw(99, 'letter', seed, seq_id::text), seq_id LIMIT 1));
	END LOOP;
	INSERT INTO tally (runner, waiting, strays)
	SELECT runner, (SELECT sum(waiting) FROM dead_letters WHERE projection = parks), strays(parks, never_fails) FROM pairs;
END
$$;
SET client_min_messages = warning;
DO $$ BEGIN FOR seed IN 1..12 LOOP CALL play(seed::text); END LOOP; END $$;

SELECT runner, string_agg(DISTINCT outcome, ' '), max(waiting) > 10, sum(strays) FROM tally GROUP BY 1 ORDER BY runner COLLATE "C";

TRUNCATE poison;
SELECT DISTINCT outcome FROM (SELECT DISTINCT runner FROM pairs) AS r, retry_dead_letters(runner);
SELECT sum(dead_letters), sum(parked), count(DISTINCT events_total) FROM shards WHERE projection !~ '_stage$';
SELECT parks, contents('TABLE ' || parks) = contents('TABLE ' || quote_ident(never_fails)) FROM pairs ORDER BY parks COLLATE "C";

\i :top/sql/include/teardown.psql
