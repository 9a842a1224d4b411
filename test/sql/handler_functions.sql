-- Functions as handlers.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
CALL tick(5);
CREATE TABLE calls (n serial, shard text, events text);
CREATE VIEW called AS SELECT shard, string_agg(events, ' ' ORDER BY n) FROM calls GROUP BY 1 ORDER BY 1;

-- One event or an array, in SQL or PL/pgSQL; a result is ignored.
CREATE FUNCTION sql_one(e event) RETURNS integer LANGUAGE sql AS
	'INSERT INTO calls (shard, events) VALUES (current_shard(), e.seq_id) RETURNING n';
CREATE FUNCTION sql_atomic(e event) RETURNS void
	BEGIN ATOMIC INSERT INTO calls (shard, events) VALUES (current_shard(), (e).seq_id); END;
CREATE FUNCTION sql_many(events event[]) RETURNS void LANGUAGE sql AS
	'INSERT INTO calls (shard, events) SELECT current_shard(), array_agg(seq_id) FROM unnest($1)';
CREATE FUNCTION pl_many(batch event[]) RETURNS void STRICT LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO calls (shard, events) VALUES (current_shard(), batch[1].seq_id || '-' || batch[cardinality(batch)].seq_id);
END $$;
SELECT create_subscription('One', 'sql_one', paused => true);
SELECT create_subscription('Atomic', 'sql_atomic', paused => true);
SELECT create_subscription('Many', 'sql_many', paused => true, batch_size => 100);
SELECT create_subscription('Pairs', 'pl_many', paused => true, batch_size => 2);
CALL catch_up();
TABLE called;

-- Nothing is delivered twice, and a handler is never called with an empty array.
TRUNCATE calls;
SELECT create_subscription('None', 'sql_many', paused => true, event_types => '{other}');
CALL catch_up();
TABLE called;
TABLE positions;

-- A replaced function takes effect at the next batch.
CREATE OR REPLACE FUNCTION sql_one(e event) RETURNS integer LANGUAGE sql AS
	'INSERT INTO calls (shard, events) VALUES (current_shard(), -e.seq_id) RETURNING n';
CALL tick(1);
CALL catch_up('One');
TABLE called;

-- The name may be qualified, quoted, in any case, and with argument types.
CREATE SCHEMA "My Code";
CREATE FUNCTION "My Code"."On Event"(event) RETURNS void LANGUAGE sql AS 'SELECT test.note($1)';
SELECT count(create_subscription('Named' || n, handler, paused => true))
FROM unnest(ARRAY['test.note', 'NOTE', ' note ', 'note(event)', 'test.note ( projection_daemon.event )',
				  'sql_many(event[])', '"My Code"."On Event"', '"My Code"."On Event"(event)'])
	 WITH ORDINALITY AS h(handler, n);
SELECT handler FROM projections WHERE name ~ '^Named' ORDER BY name;

-- What cannot be a handler.
CREATE FUNCTION wrong(jsonb) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION twice(event) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION twice(event[]) RETURNS void LANGUAGE sql AS '';
CREATE FUNCTION rows_of(event) RETURNS SETOF integer LANGUAGE sql AS 'SELECT 1';
CREATE PROCEDURE proc(event) LANGUAGE sql AS '';
SELECT create_subscription('Bad', 'missing') :refused
SELECT create_subscription('Bad', 'nowhere.note') :refused
SELECT create_subscription('Bad', 'wrong') :refused
SELECT create_subscription('Bad', 'wrong(jsonb)') :refused
SELECT create_subscription('Bad', 'twice') :refused
SELECT create_subscription('Bad', 'rows_of') :refused
SELECT create_subscription('Bad', 'proc') :refused
SELECT create_subscription('Bad', '') :refused
SELECT create_subscription('Bad', 'note(') :refused
SELECT create_subscription('Bad', 'SELECT note(e)') :refused
SELECT count(drop_projection(name)) FROM projections;

-- A handler runs with the search_path of its registration, and its settings end with the batch.
TRUNCATE calls;
CREATE FUNCTION meddle(e event) RETURNS void LANGUAGE sql AS $$
	INSERT INTO calls (shard, events) VALUES (current_shard(), current_setting('search_path'));
	SELECT set_config('work_mem', '77MB', false);
$$;
SELECT create_subscription('Meddle', 'meddle', paused => true, start_sequence => 5);
SET search_path = pg_catalog;
CALL projection_daemon.catch_up('Meddle');
SELECT current_setting('search_path'), current_setting('work_mem') = '77MB';
SET search_path = test, projection_daemon;
TABLE called;

-- A handler may append; what it appends is delivered like any other event.
CREATE FUNCTION echo(e event) RETURNS void LANGUAGE sql AS $$ SELECT append('echoes', 'echo', to_jsonb(e.seq_id)) $$;
SELECT create_subscription('Echo', 'echo', event_types => '{tick}', paused => true, start_sequence => 4);
SELECT create_subscription('Audit', 'note', paused => true);
CALL catch_up('Echo');
CALL catch_up('Echo');
CALL catch_up('Audit');
SELECT seq_id, version, data FROM es.mt_events WHERE type = 'echo' ORDER BY 1;
TABLE delivered;

-- create_projection() is a subscription that owns tables.
TRUNCATE seen, calls;
SELECT create_projection('Owner', 'note', '{seen,calls}', paused => true, start_sequence => 6);
CALL catch_up('Owner');
TABLE delivered;
SELECT name, kind, handler, tables FROM projections WHERE name IN ('Audit', 'Owner') ORDER BY 1;
SELECT create_projection('Bad', 'note', '{}') :refused
SELECT create_projection('Bad', 'note', '{NULL}') :refused
SELECT create_projection('Bad', 'note', '{called}') :refused
SELECT create_projection('Bad', 'note', '{es.mt_events}', keep_rows => true) :refused

\i :top/sql/include/teardown.psql
