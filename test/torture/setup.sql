-- A fresh database for the torture run: three stores, and what writers and operators do to them.

CREATE EXTENSION projection_daemon;
CREATE SCHEMA torture;
SET search_path = torture;

CREATE FUNCTION pick(choices anyarray) RETURNS anyelement LANGUAGE sql AS $$
	SELECT choices[1 + floor(random() * cardinality(choices))::int] $$;

CREATE FUNCTION is_flaky(data jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
	SELECT (data->'Amount')::int % 40 = 1 $$;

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

\set store plain
\set tenancy single
\set identity uuid
\ir models.sql

\set store joint
\set tenancy conjoined
\set identity text
\ir models.sql

\set store parted
\set tenancy partitioned
\set identity uuid
\ir models.sql

SET search_path = torture, projection_daemon;
SELECT add_tenant(tenant, 'parted') FROM unnest('{t1,t2}'::text[]) tenant;

CREATE VIEW differences AS
TABLE plain.differences UNION ALL TABLE joint.differences UNION ALL TABLE parted.differences;

CREATE FUNCTION pick_store() RETURNS text LANGUAGE sql AS $$
	SELECT torture.pick('{plain,joint,parted,parted}'::text[]) $$;

CREATE FUNCTION pick_tenant(store text) RETURNS text LANGUAGE sql AS $$
	SELECT torture.pick(CASE store
		WHEN 'joint' THEN '{t1,t2}'
		WHEN 'parted' THEN ARRAY(SELECT partition_value::text FROM parted.mt_tenant_partitions ORDER BY 1) END) $$;

-- Each writer has streams of its own, so that writers overtake each other and never queue.
CREATE FUNCTION pick_stream(writer int) RETURNS uuid LANGUAGE sql AS $$
	SELECT md5(writer || '/' || floor(random() * 6))::uuid $$;

\ir appends.sql
\ir operations.sql
