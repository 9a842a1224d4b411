-- A dead letter can be found by its stream after its event has gone, and leaves no copy.  Nor does erase_stream().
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
\set VERBOSITY sqlstate
CALL catch_up('Strict');
SELECT skip_event('Strict', 2);
CALL catch_up('Strict');
\set VERBOSITY default

DELETE FROM es.mt_events WHERE stream_id = 'p';
DELETE FROM es.mt_streams WHERE id = 'p';
SELECT projection, tenant, stream_id, event_type FROM dead_letters ORDER BY projection, seq_id;
SELECT discard_dead_letters('People', stream => 'p') :refused
SELECT discard_dead_letters('People', 'a', stream => 'p');
SELECT discard_dead_letters('People', stream => 'p');
SELECT discard_dead_letters('Strict', 'a', stream => 'p'), discard_dead_letters('Strict', 'b', stream => 'p');
SELECT projection, tenant, stream_id FROM dead_letters;

-- The tables, ours and Marten's, that still quote each payload.
CREATE FUNCTION quotes(t regclass, secret text, OUT quoted boolean) LANGUAGE plpgsql COST 10000 AS $$
BEGIN
	EXECUTE format('SELECT EXISTS (SELECT FROM %s t WHERE t::text ~ $1)', t) INTO quoted USING secret;
END $$;
CREATE VIEW copies AS SELECT secret, string_agg(relname, ' ' ORDER BY relname)
FROM unnest('{secret of p, secret of q}'::text[]) AS secret
	LEFT JOIN pg_class ON relkind = 'r' AND relnamespace IN ('es'::regnamespace, 'projection_daemon'::regnamespace)
		AND quotes(oid, secret)
GROUP BY 1 ORDER BY 1;
TABLE copies;

-- Stream q has a letter, an event parked behind that, a shard that is paused on it, and an event that nobody has read.
CREATE TABLE totals (id text PRIMARY KEY, n integer DEFAULT 0);
CREATE TABLE visits (LIKE people INCLUDING ALL, n integer DEFAULT 0);
SELECT create_table_projection('Totals', 'totals', $${"joined": "n = n + length((e.data->>0)::date::text)"}$$, key => $$'all'$$, paused => true);
SELECT create_table_projection('Visits', 'visits', '{"joined": "n = n + 1"}', paused => true);
SELECT create_subscription('Mail', 'note', paused => true), create_subscription('Other', 'note', '{left}', paused => true);
SELECT count(append(stream, 'joined', '["2000-01-01"]', 'a')) FROM unnest('{q, r}'::text[]) AS stream;
CALL catch_up('People'); CALL catch_up('Totals'); CALL catch_up('Visits'); CALL catch_up('Mail'); CALL catch_up('Other');
SELECT append('q', 'joined', '["secret of q"]', 'a'), append('r', 'joined', '["2000-01-01"]', 'b');
BEGIN;
SELECT rebuild('Visits', online => true) FROM set_config('client_min_messages', 'warning', true);
SELECT id AS first FROM rebuild_state \gset
SELECT * FROM erase_stream('q');
SELECT id <> :first FROM rebuild_state;
COMMIT;
TABLE copies;

-- What waited behind it has been applied, and no rebuild needs force.
TABLE totals;
CALL catch_up();
SELECT tenant_id, id, n FROM visits ORDER BY 1, 2;
SELECT * FROM erase_stream('r') :refused
SELECT * FROM erase_stream('nobody', 'a') :refused
SELECT * FROM erase_stream('r', 'b');
SELECT tenant_id, id FROM people;
SELECT rebuild('Totals'), rebuild('Visits');
CALL catch_up();
TABLE totals;

-- On a mapped table, also where the stream's events have been trimmed.
CREATE TABLE outbox (id serial PRIMARY KEY, who uuid);
SELECT attach_table('outbox', 'seq_id = id, stream_id = who');
CREATE TABLE sent (id uuid PRIMARY KEY, n integer DEFAULT 0);
SELECT create_table_projection('Sent', 'sent', '{"*": "n = n + 1"}', paused => true, store => 'outbox');
INSERT INTO outbox (who) VALUES (md5('ann')::uuid);
CALL catch_up('Sent');
SELECT deleted FROM trim_store(NULL, 'outbox');
INSERT INTO outbox (who) VALUES (md5('bob')::uuid), (md5('cy')::uuid);
SELECT * FROM erase_stream(md5('ann')::uuid, store => 'outbox');
SELECT * FROM erase_stream(md5('bob')::uuid, store => 'outbox');
SELECT id FROM outbox;
SELECT count(*) FROM sent;

\i :top/sql/include/teardown.psql
