-- A dead letter can be found by its stream after its event has gone, and leaves no copy.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es', 'conjoined');
CREATE TABLE people (tenant_id text, id text, born date, PRIMARY KEY (tenant_id, id));
CREATE TABLE strict (LIKE people INCLUDING ALL);
SELECT create_table_projection('People', 'people', $${"joined": "born = (e.data->>0)::date"}$$, paused => true);
SELECT count(append(stream, 'joined', jsonb_build_array('secret of ' || stream), tenant))
FROM (VALUES ('p', 'a'), ('p', 'b'), ('q', 'a')) AS e (stream, tenant);
CALL catch_up();

-- One more projection skips the first event, and so keeps a copy of its letter.
SELECT create_table_projection('Strict', 'strict', $${"joined": "born = (e.data->>0)::date"}$$, on_error => 'pause', paused => true);
\set VERBOSITY sqlstate
CALL catch_up('Strict');
\set VERBOSITY default
SELECT skip_event('Strict', 1);

DELETE FROM es.mt_events WHERE stream_id = 'p';
DELETE FROM es.mt_streams WHERE id = 'p';
SELECT projection, tenant, stream_id, event_type FROM dead_letters ORDER BY projection, seq_id;
SELECT discard_dead_letters('People', stream => 'p') :refused
SELECT discard_dead_letters('People', 'a', stream => 'p');
SELECT discard_dead_letters('People', stream => 'p');
SELECT discard_dead_letters('Strict', stream => 'p');
SELECT projection, tenant, stream_id FROM dead_letters;

-- The tables, ours and Marten's, that still quote each payload.
CREATE FUNCTION quotes(t regclass, secret text, OUT quoted boolean) LANGUAGE plpgsql COST 10000 AS $$
BEGIN
	EXECUTE format('SELECT EXISTS (SELECT FROM %s t WHERE t::text ~ $1)', t) INTO quoted USING secret;
END $$;
SELECT secret, string_agg(relname, ' ' ORDER BY relname)
FROM unnest('{secret of p, secret of q}'::text[]) AS secret
	LEFT JOIN pg_class ON relkind = 'r' AND relnamespace IN ('es'::regnamespace, 'projection_daemon'::regnamespace)
		AND quotes(oid, secret)
GROUP BY 1 ORDER BY 1;

\i :top/sql/include/teardown.psql
