-- Tenants of a partitioned store.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es', 'partitioned');

-- create_tenant() makes two partitions, a registry row and a sequence, once.
SELECT create_tenant('acme');
SELECT create_tenant('acme');
SELECT relname, relkind, pg_get_expr(relpartbound, oid) FROM pg_class
WHERE relnamespace = 'es'::regnamespace AND relname ~ 'acme' AND relkind IN ('r', 'S') ORDER BY 1;
TABLE es.mt_tenant_partitions;
SELECT create_tenant('') :refused
BEGIN;
SELECT create_tenant('undone');
ROLLBACK;
SELECT count(*) FROM pg_class WHERE relname ~ 'undone';

-- Each tenant has its own shard and mark, one that is added later too.
SELECT create_tenant('bolt');
SELECT create_subscription('Audit', 'note', paused => true);
SELECT create_tenant('idle');
CALL tick(3, 'acme');
CALL tick(5, 'bolt');
CALL catch_up('Audit', 'acme');
TABLE positions;
CALL catch_up('Audit:All:bolt');
CALL catch_up('Audit');
TABLE delivered;
SELECT tenant, last_seq_id, high_water, lag, agent_status FROM shards ORDER BY tenant;
SELECT tenant, mark, highest_committed, blocked_by FROM high_water ORDER BY tenant;

-- A tenant without events has no mark row, which would block Marten's waits.
SELECT name, last_seq_id FROM es.mt_event_progression WHERE name ~ '^HighWaterMark:' ORDER BY 1;

-- Tenant ids match exactly, and an unknown one is an error.
CALL catch_up('Audit', 'ACME') :refused
SELECT pause('Audit:All:nobody') :refused
SELECT pause('Audit:All:acme', tenant => 'bolt') :refused

-- Ids that differ in case alone are two tenants.
SELECT create_tenant('red'), create_tenant('RED');
CALL tick(1, 'red');
CALL tick(2, 'RED');
CALL catch_up('Audit');
SELECT * FROM delivered WHERE shard ~* 'red';

-- Marten lets tenants share a leaf and a sequence; each is handed its own events alone.
INSERT INTO es.mt_tenant_partitions VALUES ('small 1', 'small'), ('small 2', 'small');
CREATE TABLE es.mt_streams_small PARTITION OF es.mt_streams FOR VALUES IN ('small 1', 'small 2');
CREATE TABLE es.mt_events_small PARTITION OF es.mt_events FOR VALUES IN ('small 1', 'small 2');
CREATE SEQUENCE es.mt_events_sequence_small;
SELECT count(append('s', 'tick', '{}', 'small ' || t)) FROM unnest('{1,2,2,1}'::int[]) t;
CALL catch_up('Audit');
SELECT * FROM delivered WHERE shard ~ 'small';

-- A tenant that is removed as Marten does it goes away, and starts afresh when it returns.
BEGIN;
DELETE FROM es.mt_tenant_partitions WHERE partition_value = 'acme';
DROP TABLE es.mt_events_acme, es.mt_streams_acme;
DROP SEQUENCE es.mt_events_sequence_acme;
DELETE FROM es.mt_event_progression WHERE name ~ ':acme$';
COMMIT;
SELECT (SELECT count(*) FROM shards WHERE tenant = 'acme'), (SELECT count(*) FROM high_water WHERE tenant = 'acme');
SELECT create_tenant('acme');
CALL tick(2, 'acme');
CALL catch_up('Audit');
SELECT * FROM delivered WHERE shard ~ 'acme';

-- A conjoined store has one shard for all tenants, and nothing to add or to address.
CALL quick_store('joined', 'conjoined');
SELECT create_subscription('Joined', 'note', store => 'joined', paused => true);
SELECT shard, tenant FROM shards WHERE store = 'joined';
SELECT create_tenant('acme', 'joined') :refused
SELECT pause('Joined', 'acme', store => 'joined') :refused
CALL catch_up('Joined', 'acme', store => 'joined') :refused

\i :top/sql/include/teardown.psql
