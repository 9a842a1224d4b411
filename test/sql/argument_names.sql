-- Names with quotes, spaces, colons, other scripts and great length work, or are refused with the reason.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

-- A store, a target and its columns, a projection, an event type and a stream.
CREATE SCHEMA "Bank's ""Événements""";
\set store '"Bank''s ""Événements"""'
CALL quick_store(:'store', 'partitioned');
SELECT store FROM stores;
CREATE TABLE "残高 'x'" ("The ""Key""" text, tenant_id text, "select" integer DEFAULT 0, e text,
						PRIMARY KEY (tenant_id, "The ""Key"""));
SELECT create_table_projection($$It's "残高" 100%$$, $$"残高 'x'"$$,
	jsonb_build_object($$l'"été"$$, '"select" = "select" + 1, e = e.type'), paused => true);

-- Tenants.  None is taken for another: not by a pattern, by its suffix, or by its first 63 bytes.
CREATE TABLE tenants (tenant text COLLATE "C");
INSERT INTO tenants VALUES ('a b'), ('a_b'), ('a-b'), ('a%'), ('a:b'), ('a'), ($$o'k"\$$), ('Ωμέγα'), ('テナント'), ('*DEFAULT*'),
	('6f1c0a52-0d0e-4c0b-9d57-0c1f4f1c2a01'), (repeat('x', 70) || '1'), (repeat('x', 70) || '2');
SELECT count(create_tenant(tenant)) FROM tenants;
SELECT count(DISTINCT lower(partition_suffix)), bool_and(partition_suffix ~ '^[A-Za-z0-9_]+$') FROM :store.mt_tenant_partitions;
SELECT count(append($$'s"; --$$, $$l'"été"$$, '{}', tenant)) FROM tenants, generate_series(1, 2);
SELECT create_subscription('Audit', 'note', paused => true);
INSERT INTO poison VALUES (2);
CALL catch_up();
SELECT "The ""Key""", "select", e, count(DISTINCT tenant_id) FROM "残高 'x'" GROUP BY 1, 2, 3;
SELECT count(*) FROM tenants, rewind('Audit:All:' || tenant) r
WHERE r.shard = 'Audit:All:' || tenant AND previous_seq_id = 2 AND dead_letters_deleted = 1;
SELECT rebuild($$it's "残高" 100%:All:a%$$);
SELECT count(*) FROM "残高 'x'";
SELECT shard FROM shards WHERE mode = 'rebuilding';

-- A name that reads as a tenant's identity wins over it; one that reads as a version's keeps that version out.
SELECT create_subscription('Audit:All:a', 'note', paused => true);
SELECT create_subscription('Audit:V2', 'note', paused => true);
SELECT DISTINCT shard ~ '^Audit:All:a:All:' FROM rewind('Audit:All:a');
SELECT create_subscription('Audit', 'note', version => 2) :refused

-- Names that Marten reserves, and empty ones.
SELECT create_subscription('HighWaterMark', 'note') :refused
SELECT create_subscription('allprojections', 'note') :refused
SELECT create_subscription('', 'note') :refused
SELECT create_subscription(' Audit', 'note') :refused

-- A document table is named after its projection.
CREATE FUNCTION same(state jsonb, e event) RETURNS jsonb LANGUAGE sql RETURN e.data;
SELECT create_document_projection('Open Orders', 'same', paused => true);
SELECT tables FROM projections WHERE name = 'Open Orders';
SELECT create_document_projection(repeat('n', 60), 'same', paused => true) :refused
SELECT create_store(repeat('n', 64)) :refused

\i :top/sql/include/teardown.psql
