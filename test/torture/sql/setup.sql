-- A fresh database for the torture run.  The schema "copied" already has its subscribed tables.

\ir common.sql

CREATE FUNCTION amount(data jsonb) RETURNS int LANGUAGE sql IMMUTABLE AS $$
	SELECT coalesce((data->'Amount')::int, (data->'Sum')::int, (data->'Cents')::int / 100) $$;

CREATE FUNCTION is_flaky(data jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
	SELECT (data->'Amount')::int % 40 = 1 $$;

CREATE FUNCTION is_sick(data jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
	SELECT (data->'Amount')::int % 25 = 3 $$;

CREATE FUNCTION tags(data jsonb) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
	SELECT ARRAY['a' || (data->'Amount')::int % 3, 'b' || (data->'Amount')::int % 4] $$;

CREATE FUNCTION extend_trail(trail text, seq_id bigint) RETURNS text LANGUAGE sql IMMUTABLE AS $$
	SELECT md5(trail || seq_id) $$;
CREATE AGGREGATE trail(bigint) (sfunc = extend_trail, stype = text, initcond = '');

-- Hits a worker in the short time between a batch's effects and its position.
CREATE FUNCTION stumble() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	PERFORM pg_cancel_backend(pid), pg_sleep(1) FROM pg_stat_activity
	WHERE pid = pg_backend_pid() AND backend_type = 'projection_daemon worker';
	RETURN new;
END $$;

-- Holds a row only inside a transaction that retries dead letters.
CREATE TABLE mended ();

-- Tenants that have gone, and whose rows are still in the read models.
CREATE TABLE departed (tenant_id text);

-- Has the store "mapped" once a projection there has gone on from another's position.
CREATE TABLE handed_over (store text);

-- The number that a store's changeable rule or upcaster now has.
CREATE TABLE factors (store text PRIMARY KEY, factor int);

-- Projections whose rows are wrong until an online rebuild has merged.
CREATE TABLE owed (store text, projection text, cancelled boolean DEFAULT false);

CREATE FUNCTION weigh_notes(store text, factor int) RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT create_upcaster('noted_v1', 'noted', format('e.data || ''{"Weight": %s}''', factor), store, replace => true);
	INSERT INTO factors VALUES (store, factor) ON CONFLICT (store) DO UPDATE SET factor = excluded.factor $$;

-- The queries that the projection "Rollup" takes in turn, with %s for the events.  Each fails on an amount of 0.
CREATE TABLE forms (form int, query text);
INSERT INTO forms VALUES
	(1, $$SELECT tenant_id, stream_id::text AS part, count(*) AS events, sum(1000 / amount(data)) AS total,
			count(DISTINCT amount(data) / 50) AS sizes, md5(string_agg(seq_id::text, ' ' ORDER BY seq_id)) AS trail
		FROM (%s) e GROUP BY 1, 2$$),
	(2, $$SELECT part, count(*) AS events, round(avg(1000 / amount(data)), 3) AS mean, max(seq_id) FILTER (WHERE type = 'closed')
		FROM (%s) e, unnest(ARRAY['a' || amount(data) / 100, 'b' || amount(data) / 30]) part GROUP BY 1 HAVING mod(count(*), 3) > 0$$),
	(3, $$SELECT DISTINCT ON (1, 2) tenant_id, left(type, 1) AS part, seq_id, 1000 / amount(data) AS share
		FROM (%s) e ORDER BY 1, 2, 4, 3 DESC$$);
CREATE TABLE rollups (store text PRIMARY KEY, form int);

CREATE FUNCTION define_rollup(store text, chosen int) RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT create_query_projection('Rollup', store || '.rollup', format(query, rtrim(pg_get_viewdef(store || '.stored'), ';')),
		replace => true)
	FROM forms WHERE form = chosen;
	INSERT INTO rollups VALUES (store, chosen) ON CONFLICT (store) DO UPDATE SET form = chosen $$;

-- Runs a query under the caller's snapshot, whatever columns it has just now.
CREATE FUNCTION rows_of(query text) RETURNS SETOF text LANGUAGE plpgsql STABLE AS $$
BEGIN
	RETURN QUERY EXECUTE format('SELECT to_jsonb(q)::text FROM (%s) q', query);
END $$;

\ir stores.sql
\ir aging.sql
\ir bulk.sql

SET search_path = torture, projection_daemon;

CREATE VIEW totals_so_far (events, applied) AS
SELECT (SELECT count(*) FROM plain.stored) + (SELECT count(*) FROM joint.stored) + (SELECT count(*) FROM parted.stored)
	+ (SELECT count(*) FROM mapped.stored) + (SELECT count(*) FROM copied.stored) + (SELECT count(*) FROM aging.ever)
	+ (SELECT count(*) FROM bulk.stored),
	(SELECT sum(events_total) FROM shards WHERE store <> 'bulk' AND coalesce(tenant, 't1') = 't1');

CREATE FUNCTION pick_writable_store() RETURNS text
RETURN pick('{plain,plain,joint,joint,parted,parted,parted,mapped,mapped,aging,aging,bulk}'::text[]);

-- A replica refuses some operations until its initial copy has been numbered.
CREATE FUNCTION pick_store(choices text[] = '{plain,joint,parted,mapped,copied}') RETURNS text
RETURN pick(CASE WHEN EXISTS (SELECT FROM copied.audit) THEN choices ELSE array_remove(choices, 'copied') END);

-- For what does not need the old events.
CREATE FUNCTION pick_any_store() RETURNS text RETURN pick_store('{plain,joint,parted,mapped,copied,aging}');

CREATE FUNCTION pick_tenant(store text) RETURNS text
RETURN pick(CASE
	WHEN store IN ('joint', 'mapped', 'copied', 'aging') THEN '{t1,t2}'
	WHEN store = 'parted' THEN ARRAY(SELECT partition_value::text FROM parted.mt_tenant_partitions ORDER BY 1) END);

-- What clients/read.sql calls.
CREATE FUNCTION read_some(seed int) RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
	PERFORM setseed(seed / 2e9);
	EXECUTE format('SELECT %I.consume($1, $2)', pick_any_store()) USING pick('{2,10,1000,1000}'::int[]), pick('{0,20ms}'::interval[]);
END $$;

CREATE FUNCTION has_lost_tenants(store text) RETURNS boolean RETURN store = 'parted' AND EXISTS (TABLE departed);

\ir oracle.sql
\ir checks.sql
\ir operations.sql
\ir changes.sql
\ir settling.sql
\ir backlogs.sql
