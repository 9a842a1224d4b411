-- A projection that never overtakes others.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es', 'partitioned');
SELECT create_tenant('acme'), create_tenant('bolt');
CREATE TABLE counts (tenant_id text PRIMARY KEY, n integer DEFAULT 0);
CREATE TABLE copies (LIKE counts INCLUDING ALL);
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = n + 1"}', paused => true);
SELECT create_table_projection('Copies', 'copies', '{"tick": "n = (SELECT c.n FROM counts c WHERE c.tenant_id = e.tenant_id)"}',
							   after => '{counts}', paused => true);
SELECT after FROM projections WHERE name = 'Copies';
CALL tick(2, 'acme');
CALL tick(3, 'bolt');

-- It follows each tenant's shard of the other, and no further.
CALL catch_up('Counts', 'acme');
CALL tick(1, 'acme');
CALL catch_up('Copies');
TABLE positions;
SELECT * FROM copies ORDER BY 1;

-- Without a name, catch_up() takes them in order, though "Copies" sorts first.
CALL catch_up();
TABLE positions;
SELECT * FROM copies ORDER BY 1;

-- Unknown names and cycles are refused, and so is dropping what another waits for.
SELECT create_subscription('Audit', 'note', after => '{Nothing}') :refused
SELECT create_subscription('Audit', 'note', after => '{Audit}') :refused
SELECT create_subscription('Audit', 'note', after => '{NULL}') :refused
SELECT create_subscription('Audit', 'note', after => '{Copies}', paused => true);
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = n + 1"}', after => '{Audit}', replace => true) :refused
SELECT drop_projection('Counts') :refused
SELECT drop_projection('Audit'), drop_projection('Copies'), drop_projection('Counts');

\i :top/sql/include/teardown.psql
