-- For any history with failures, every way of applying it gives the same rows and letters.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql
CALL quick_store('es');
\i :top/sql/include/property.psql
SET client_min_messages = warning;

-- A unique tag makes an event's fate depend on other rows.  Where the tags are free, the tables that are rebuilt have a trigger.
CREATE FUNCTION watch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TABLE models AS
	SELECT concat_ws('_', on_error, keyed_by, tag) AS model, on_error, key, tag
	FROM unnest('{park,dead_letter}'::text[]) AS on_error, unnest('{free,unique}'::text[]) AS tag,
		(VALUES ('stream', NULL), ('group', 'e.data->>''Group''')) AS keys (keyed_by, key);
CREATE TABLE ways (way, batch_size) AS
	VALUES ('singly', 1), ('fives', 5), ('adaptive', NULL), ('stage', NULL), ('in_place', NULL), ('online', NULL), ('by_stream', NULL);

-- A composite that parks holds an event's stream as well as its row, so it is compared where those are the same.
CREATE VIEW runs AS SELECT model || '_' || way AS name, * FROM models, ways
	WHERE CASE way WHEN 'by_stream' THEN key IS NULL AND tag = 'free' WHEN 'stage' THEN key IS NULL OR on_error <> 'park' ELSE true END;

DO $$
DECLARE
	run record;
BEGIN
	FOR run IN TABLE runs LOOP
		EXECUTE format('CREATE TABLE %I (id text PRIMARY KEY, total integer NOT NULL DEFAULT 0, trail text, tag text %s, remark text)',
			run.name, nullif(run.tag, 'free'));
		PERFORM create_table_projection(run.name, run.name, $r${
			"add": "total = total + (e.data->>'Amount')::integer, trail = concat_ws(' ', trail, e.seq_id)",
			"tag": "tag = e.data->>'Tag', trail = concat_ws(' ', trail, e.seq_id)",
			"untag": "tag = NULL",
			"end": {"delete": true}}$r$,
			key => run.key, on_error => run.on_error, batch_size => run.batch_size, paused => true);
		IF run.tag = 'free' AND run.way IN ('in_place', 'online') THEN
			EXECUTE format('CREATE TRIGGER watch AFTER INSERT OR UPDATE OR DELETE ON %I FOR EACH ROW EXECUTE FUNCTION watch()', run.name);
		END IF;
		IF run.way = 'stage' THEN
			PERFORM create_composite(run.name || '_composite', ARRAY[run.name]);
		END IF;
	END LOOP;
END
$$;

CREATE PROCEDURE append_round(seed text) LANGUAGE sql AS $$
	SELECT append('stream' || draw(30, 'stream', seed, n::text), pick('{add,add,add,add,tag,tag,untag,end}', 'type', seed, n::text),
		jsonb_build_object(
			'Amount', CASE draw(12, 'fails', seed, n::text) WHEN 0 THEN 'much' ELSE draw(100, 'amount', seed, n::text)::text END,
			'Tag', 'tag' || draw(25, 'tag', seed, n::text),
			'Group', 'group' || draw(30, 'group', seed, n::text)))
	FROM generate_series(1, 60) n
$$;

CREATE VIEW sound_streams AS
	SELECT stream_id AS id FROM es.mt_events GROUP BY 1 HAVING NOT bool_or(type = 'add' AND data->>'Amount' = 'much');

-- A rebuild has to repair the rows, so that one which does nothing shows.  That takes swapping the tags back.
CREATE PROCEDURE recompute(name text, way text) LANGUAGE plpgsql AS $$
BEGIN
	IF way = 'by_stream' THEN
		EXECUTE format('UPDATE %I SET total = -1 WHERE id IN (TABLE sound_streams)', name);
		PERFORM rebuild(name, stream => id) FROM sound_streams;
	ELSE
		EXECUTE format('UPDATE %I SET total = -1 WHERE draw(2, id) = 0', name);
		EXECUTE format($u$UPDATE %1$I SET tag = '_' || other FROM (SELECT id, lag(tag) OVER (ORDER BY id) AS other FROM %1$I) n
			WHERE n.id = %1$I.id; UPDATE %1$I SET tag = substr(tag, 2)$u$, name);
		PERFORM rebuild(name, online => way = 'online');
	END IF;
END
$$;

CREATE FUNCTION outcome(name text) RETURNS text[] LANGUAGE sql RETURN contents('TABLE ' || quote_ident(name))
	|| ARRAY(SELECT concat_ws(' ', seq_id, sqlstate, waiting) FROM dead_letters WHERE projection = name ORDER BY seq_id);

CREATE TABLE tally (way text, same boolean);
DO $$
DECLARE
	run record;
BEGIN
	FOR seed IN 1..3 LOOP
		CALL append_round(seed::text);
		COMMIT;
		CALL catch_up();
		FOR run IN SELECT * FROM runs WHERE way IN ('in_place', 'online', 'by_stream') LOOP
			CALL recompute(run.name, run.way);
		END LOOP;
		COMMIT;
		CALL catch_up();
		INSERT INTO tally SELECT way, outcome(name) = outcome(model || '_singly') FROM runs WHERE way <> 'singly';
	END LOOP;
END
$$;
SELECT way, count(*), bool_and(same) FROM tally GROUP BY 1 ORDER BY way COLLATE "C";

-- The histories have letters of both causes, and events that wait.
SELECT sqlstate, count(DISTINCT projection), sum(waiting) > 0 FROM dead_letters WHERE projection ~ '_singly$' GROUP BY 1 ORDER BY 1;

-- Once some events are mended, both rebuilds give the same.  So does a retry, where it keeps the order and rows are independent.
-- The projections that are left alone differ.
UPDATE es.mt_events SET data = data || '{"Amount": "7"}' WHERE data->>'Amount' = 'much' AND draw(2, 'mend', seq_id::text) = 0;
CREATE VIEW mended AS SELECT * FROM runs WHERE on_error = 'park' OR tag = 'free';
DO $$
DECLARE
	run record;
BEGIN
	FOR run IN SELECT * FROM mended WHERE way IN ('in_place', 'online') LOOP
		CALL recompute(run.name, run.way);
	END LOOP;
END
$$;
CALL catch_up();
SELECT string_agg(DISTINCT outcome, ' ') FROM runs, retry_dead_letters(name) WHERE on_error = 'park' AND tag = 'free' AND way IN ('adaptive', 'stage');
SELECT way, count(*), bool_and(outcome(name) = outcome(model || '_in_place')) FROM mended
WHERE way IN ('online', 'singly') OR (way IN ('adaptive', 'stage') AND on_error = 'park' AND tag = 'free')
GROUP BY 1 ORDER BY way COLLATE "C";

\i :top/sql/include/teardown.psql
