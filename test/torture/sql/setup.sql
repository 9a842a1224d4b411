-- A fresh database for the torture run.  The schema "copied" already has its subscribed tables.

\ir common.sql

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

-- The number that a store's changeable rule or upcaster now has.
CREATE TABLE factors (store text PRIMARY KEY, factor int);

-- Projections whose rows are wrong until an online rebuild has merged.
CREATE TABLE owed (store text, projection text, cancelled boolean DEFAULT false);

CREATE FUNCTION weigh_notes(store text, factor int) RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT create_upcaster('noted_v1', 'noted', format('e.data || ''{"Weight": %s}''', factor), store, replace => true);
	INSERT INTO factors VALUES (store, factor) ON CONFLICT (store) DO UPDATE SET factor = excluded.factor $$;

\ir stores.sql
\ir bulk.sql

SET search_path = torture, projection_daemon;

CREATE VIEW differences AS
TABLE plain.differences UNION ALL TABLE joint.differences UNION ALL TABLE parted.differences
UNION ALL TABLE mapped.differences UNION ALL TABLE copied.differences UNION ALL TABLE bulk.differences;

CREATE VIEW totals_so_far (events, applied) AS
SELECT (SELECT count(*) FROM plain.stored) + (SELECT count(*) FROM joint.stored) + (SELECT count(*) FROM parted.stored)
	+ (SELECT count(*) FROM mapped.stored) + (SELECT count(*) FROM copied.stored) + (SELECT count(*) FROM bulk.mt_events),
	(SELECT sum(events_total) FROM shards WHERE store <> 'bulk' AND coalesce(tenant, 't1') = 't1');

CREATE FUNCTION pick_writable_store() RETURNS text
RETURN pick('{plain,plain,joint,joint,parted,parted,parted,mapped,mapped,bulk}'::text[]);

-- A replica refuses some operations until its initial copy has been numbered.
CREATE FUNCTION pick_store(choices text[] = '{plain,joint,parted,mapped,copied}') RETURNS text
RETURN pick(CASE WHEN EXISTS (SELECT FROM copied.audit) THEN choices ELSE array_remove(choices, 'copied') END);

CREATE FUNCTION pick_tenant(store text) RETURNS text
RETURN pick(CASE
	WHEN store IN ('joint', 'mapped', 'copied') THEN '{t1,t2}'
	WHEN store = 'parted' THEN ARRAY(SELECT partition_value::text FROM parted.mt_tenant_partitions ORDER BY 1) END);

\ir checks.sql
\ir operations.sql
\ir settling.sql
