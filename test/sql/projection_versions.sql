-- Versions of one name, side by side.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
CALL tick(3);
SELECT create_subscription('Audit', 'note', paused => true);
CALL catch_up('Audit');

-- A new version has its own shard, and replays what its predecessor has applied.
SELECT create_subscription('Audit', 'note', version => 2, paused => true);
CALL tick(2);
CALL catch_up('Audit', version => 2);
TABLE positions;
TABLE delivered;

-- Among several versions one must be named, by number or by its shard.
SELECT pause('Audit') :refused
SELECT drop_projection('Audit') :refused
SELECT pause('Audit', version => 3) :refused
SELECT pause('Audit:V2:All', version => 1) :refused
SELECT * FROM rewind('Audit:V2:All', 4);
SELECT * FROM rewind('Audit:All', 2);

-- Each version has its own dead letters.  One that Marten wrote belongs to the lowest.
INSERT INTO poison VALUES (5);
CALL catch_up();
INSERT INTO es.mt_doc_deadletterevent (id, data) VALUES (gen_random_uuid(), '{"ProjectionName": "Audit",
	"ShardName": "All", "EventSequence": 1, "TenantId": "*DEFAULT*", "ExceptionMessage": "from .NET"}');
TABLE letters;
SELECT version, dead_letters FROM shards ORDER BY 1;
SELECT discard_dead_letters('Audit', version => 1);
TABLE letters;

-- With one version left, the name is enough.
SELECT drop_projection('Audit', 1);
SELECT * FROM rewind('Audit');

-- Versions do not share a table.
CREATE TABLE counts (id text PRIMARY KEY, n integer);
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = 1"}', paused => true);
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = 2"}', version => 2) :refused

\i :top/sql/include/teardown.psql
