-- pause(), resume(), catch_up() and wait_for_non_stale(), as far as they need no worker.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es', 'partitioned');
SELECT create_tenant('a'), create_tenant('b');
SELECT create_subscription('Audit', 'note', paused => true);
CREATE VIEW stopped AS SELECT string_agg(tenant, ' ' ORDER BY tenant) FROM shards WHERE agent_status = 'Stopped';

-- With a tenant they set one shard; without, all, and new tenants inherit that.  All of it rolls back.
BEGIN;
SELECT resume('Audit', 'a');
TABLE stopped;
SELECT create_tenant('c');
TABLE stopped;
SELECT resume('AUDIT');
SELECT pause('Audit:All:b');
SELECT create_tenant('d');
TABLE stopped;
SELECT paused FROM projections;
SELECT pause('Audit:All');
TABLE stopped;
ROLLBACK;
TABLE stopped;

-- In a database that was not restored, resume_after_restore() starts nothing.
SELECT resume_after_restore();
TABLE stopped;

-- A stopped shard has no progression row until it has moved, and says why it lags.
CALL tick(2, 'a');
CALL tick(3, 'b');
SELECT * FROM progression('es');
SELECT create_subscription('Other', 'note', paused => true);
CALL catch_up('Other');
SELECT shard, last_seq_id, high_water, lag, lag_seconds > 0, waiting_for, events_total, errors_total FROM shards ORDER BY 1;

-- catch_up() commits, so it refuses a transaction block or a function; in a procedure it works.
BEGIN;
CALL catch_up('Audit') :refused
ROLLBACK;
CREATE FUNCTION inside() RETURNS void LANGUAGE plpgsql AS $$ BEGIN CALL catch_up('Audit'); END $$;
SELECT inside() :refused
CALL catch_up('Nothing') :refused
DO $$ BEGIN CALL tick(1, 'a'); COMMIT; CALL catch_up('Audit', 'a'); END $$;
TABLE positions;

-- It leaves the shard stopped, in Marten's row too.
SELECT agent_status FROM es.mt_event_progression WHERE name = 'Audit:All:a';

-- Waiting ignores stopped shards unless they are named, and then it raises at once.
SELECT wait_for_non_stale();
SELECT wait_for_non_stale('Audit', 'b', timeout => '1h') :refused
SELECT wait_for_non_stale('Audit', 'b', timeout => '1h', raise => false) :refused

-- Other waits that cannot work.
BEGIN;
SELECT resume('Audit');
SELECT wait_for_non_stale('Audit', timeout => '1h') :refused
ROLLBACK;
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT wait_for_non_stale(timeout => '1h') :refused
ROLLBACK;
SELECT wait_for_non_stale('Nothing') :refused
SELECT wait_for_non_stale('Audit', 'c') :refused
SELECT wait_for_non_stale('Audit', sequence => 1) :refused
SELECT wait_for_non_stale('Audit', 'a', sequence => -1) :refused
SELECT wait_for_non_stale(timeout => '-1s') :refused

-- A read-only transaction reads the views, and controls nothing.
BEGIN READ ONLY;
SELECT (SELECT count(*) FROM shards), (SELECT count(*) FROM high_water), (SELECT count(*) >= 0 FROM health());
SELECT resume('Audit') :refused
ROLLBACK;

\i :top/sql/include/teardown.psql
