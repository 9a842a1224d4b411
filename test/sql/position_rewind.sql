-- rewind().
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es', 'partitioned');
SELECT create_tenant('a'), create_tenant('b');
CALL tick(3, 'a');
CALL tick(5, 'b');
-- The first events at or after 2 January are a's second and b's fourth.
UPDATE es.mt_events SET "timestamp" = '2024-01-02'::timestamptz + (seq_id - CASE tenant_id WHEN 'a' THEN 2 ELSE 4 END) * interval '1 day';
INSERT INTO poison VALUES (1), (3), (4);
SELECT create_subscription('Audit', 'note', on_error => 'dead_letter', paused => true);
SELECT create_subscription('Other', 'note', on_error => 'dead_letter', paused => true);
CALL catch_up();
TRUNCATE seen, poison;
CREATE VIEW state AS
	SELECT shard, p.last_seq_id,
		   ARRAY(SELECT seq_id FROM letters l WHERE l.projection = s.projection AND l.tenant = s.tenant ORDER BY 1)
	FROM shards s LEFT JOIN progression('es') p ON p.name = shard ORDER BY 1;
TABLE state;

-- Floor 0 deletes that tenant's row and letters, and nothing else.  A rollback undoes it.
BEGIN;
SELECT * FROM rewind('Audit', tenant => 'b');
TABLE state;
ROLLBACK;

-- Another floor moves the row, and deletes the letters at or above it, with a warning for the one on it.
BEGIN;
SELECT * FROM rewind('audit:All:b', 3);
TABLE state;
ROLLBACK;

-- Without a tenant, floor 0 and a time reach every tenant; a time deletes only the letters of what it replays.
BEGIN;
SELECT * FROM rewind('Audit');
ROLLBACK;
BEGIN;
SELECT * FROM rewind('Audit', to_time => '2024-01-02');
TABLE state;
ROLLBACK;

-- A time before all events replays all; one after them, none.
BEGIN;
SELECT * FROM rewind('Audit', to_time => '2999-01-01');
SELECT * FROM rewind('Audit', to_time => '-infinity');
ROLLBACK;

-- A letter without a tenant is no tenant's.
BEGIN;
UPDATE es.mt_doc_deadletterevent SET data = data || '{"TenantId": null}' WHERE data->>'TenantId' = 'a';
SELECT * FROM rewind('Audit', tenant => 'a');
ROLLBACK;

-- Errors change nothing.
SELECT * FROM rewind('Audit', 3) :refused
SELECT * FROM rewind('Nothing') :refused
SELECT * FROM rewind('Audit', tenant => 'c') :refused
SELECT * FROM rewind('Audit', -1, tenant => 'a') :refused
SELECT * FROM rewind('Audit', 4, tenant => 'a') :refused
SELECT * FROM rewind('Audit', 1, '2024-01-02', 'a') :refused
TABLE state;

-- The events above the floor are delivered again, not as a replay.  A floor may also lie ahead of a deleted row.
SELECT * FROM rewind('Audit', tenant => 'a');
SELECT * FROM rewind('Audit', tenant => 'b');
SELECT * FROM rewind('Audit', 3, tenant => 'b');
SELECT * FROM progression('es');
CALL catch_up();
TABLE delivered;
SELECT detach_store('es');
TRUNCATE seen;

-- On a conjoined store the one row moves, with the letters of all tenants.
CALL quick_store('joined', 'conjoined');
CALL tick(2, 'a');
CALL tick(2, 'b');
UPDATE joined.mt_events SET "timestamp" = '2024-01-01'::timestamptz + ('{0,5,1,6}'::int[])[seq_id] * interval '1 day';
INSERT INTO poison VALUES (2), (3);
SELECT create_subscription('Audit', 'note', on_error => 'dead_letter', paused => true);
CALL catch_up();
TRUNCATE seen, poison;
SELECT * FROM rewind('Audit', tenant => 'a') :refused

-- Timestamps out of order leave out no event at or after the time.
SELECT * FROM rewind('Audit', to_time => '2024-01-05');
CALL catch_up();
TABLE delivered;

-- A projection that owns tables moves forward freely, and backward only with keep_rows.
CREATE TABLE counts (id text PRIMARY KEY, n integer DEFAULT 0);
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = n + 1"}', key => 'e.stream_id', paused => true);
SELECT * FROM rewind('Counts', 1);
CALL catch_up('Counts');
SELECT * FROM rewind('Counts', 2) :refused
SELECT * FROM rewind('Counts', 2, keep_rows => true);
CALL catch_up('Counts');
TABLE counts;

\i :top/sql/include/teardown.psql
