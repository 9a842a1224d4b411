CREATE EXTENSION IF NOT EXISTS projection_daemon;
ALTER SYSTEM SET projection_daemon.node_number = 7;
SELECT pg_reload_conf() \gset
\set ECHO queries

-- Statements are always shown, results only between \o and \o /dev/null.
\o /dev/null

\echo
\echo '== 1. One call keeps the result of a query current'
\echo
CREATE TABLE page_views (id bigserial PRIMARY KEY, path text, ms integer, client integer);
SELECT projection_daemon.create_query_projection('Pages', 'pages', $$
    SELECT path, count(*) AS hits, round(avg(ms)) AS mean_ms, count(DISTINCT client) AS clients
    FROM page_views GROUP BY path $$);
INSERT INTO page_views (path, ms, client) VALUES ('/', 30, 1), ('/', 50, 1), ('/docs', 20, 2);
SELECT projection_daemon.wait_for_non_stale(timeout => '30s');
\o
SELECT * FROM pages ORDER BY path;
\o /dev/null

\echo '== 2. More rows: background workers add them, and the writer does not wait'
\echo
INSERT INTO page_views (path, ms, client) SELECT '/docs', 10, g % 100 FROM generate_series(1, 9999) g;
SELECT projection_daemon.wait_for_non_stale(timeout => '30s');
\o
SELECT * FROM pages ORDER BY path;
\o /dev/null

\echo '== 3. An event store in Marten''s shape, in which each tenant draws its own sequence'
\echo
SELECT projection_daemon.create_store('public', tenancy => 'partitioned', stream_identity => 'text');
SELECT projection_daemon.create_tenant('acme', 'public'), projection_daemon.create_tenant('globex', 'public');

\echo
\echo '== 4. A read model kept by rules, and a subscription that calls a function'
\echo
CREATE TABLE balances (
    tenant_id text, id text, owner text, balance numeric NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant_id, id));
SELECT projection_daemon.create_table_projection('Balances', 'balances', $${
    "account_opened": "owner = e.data->>'Owner'",
    "deposited":      "balance = balance + (e.data->'Amount')::numeric",
    "withdrawn":      "balance = balance - (e.data->'Amount')::numeric"
}$$, store => 'public');
CREATE TABLE deliveries (tenant text, seq_id bigint);
CREATE FUNCTION deliver(e projection_daemon.event) RETURNS void LANGUAGE sql
    AS 'INSERT INTO deliveries VALUES (e.tenant_id, e.seq_id)';
SELECT projection_daemon.create_subscription('Audit', 'deliver', store => 'public');

\echo
\echo '== 5. Append events; background workers apply them'
\echo
SELECT projection_daemon.append(stream, type, data::jsonb, tenant, store => 'public')
FROM (VALUES ('acme',   'payroll', 'account_opened', '{"Owner": "Personnel"}'),
             ('acme',   'payroll', 'deposited',      '{"Amount": 100}'),
             ('acme',   'payroll', 'withdrawn',      '{"Amount": 30}'),
             ('globex', 'travel',  'account_opened', '{"Owner": "Sales"}'),
             ('globex', 'travel',  'deposited',      '{"Amount": 25}')) AS v (tenant, stream, type, data);
SELECT projection_daemon.wait_for_non_stale(timeout => '30s');
\o
SELECT * FROM balances ORDER BY tenant_id;
SELECT shard, last_seq_id, high_water, lag, agent_status, running_on_node
FROM projection_daemon.shards WHERE store = 'public' ORDER BY shard;
\o /dev/null

\echo '== 6. One more deposit: the read model and the shards follow'
\echo
SELECT projection_daemon.append('travel', 'deposited', '{"Amount": 17}', 'globex', store => 'public');
SELECT projection_daemon.wait_for_non_stale(timeout => '30s');
\o
SELECT * FROM balances ORDER BY tenant_id;
SELECT shard, last_seq_id, high_water, lag, agent_status, running_on_node
FROM projection_daemon.shards WHERE store = 'public' ORDER BY shard;
\o /dev/null

\echo '== 7. Rewind one tenant: acme gets its events after 1 again, globex nothing'
\echo
\o
SELECT * FROM projection_daemon.rewind('Audit', sequence_floor => 1, tenant => 'acme');
\o /dev/null
SELECT projection_daemon.wait_for_non_stale(timeout => '30s');
\o
SELECT tenant, seq_id, count(*) AS times_delivered FROM deliveries GROUP BY 1, 2 ORDER BY 1, 2;
\o /dev/null

\echo '== 8. A consumer hands events to a program in any language, within its transaction'
\echo
SELECT projection_daemon.create_consumer('Mailer', event_types => '{withdrawn}', store => 'public');
BEGIN;
\o
SELECT tenant_id, stream_id, type, data FROM projection_daemon.receive('Mailer', wait => '30s');
\o /dev/null
SELECT projection_daemon.acknowledge('Mailer');
COMMIT;
