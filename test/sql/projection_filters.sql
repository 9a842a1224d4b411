-- Which events a projection is handed.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
ALTER TABLE es.mt_events ADD is_skipped boolean DEFAULT false;

-- 1-3 are an account, 4-5 an order that is archived, 6 has no stream type, 7 is skipped, 8 a tombstone, 9 a hole.
SELECT count(append(stream, type, '{}', stream_type => stream_type))
FROM (VALUES ('a', 'opened', 'account'), ('a', 'paid', NULL), ('a', 'closed', NULL),
			 ('o', 'opened', 'order'), ('o', 'paid', NULL), ('x', 'paid', NULL), ('a', 'paid', NULL),
			 ('mt_tombstone', 'failed', NULL)) v(stream, type, stream_type);
UPDATE es.mt_streams SET is_archived = true WHERE id = 'o';
UPDATE es.mt_events SET is_archived = true WHERE stream_id = 'o';
UPDATE es.mt_events SET type = 'tombstone', "timestamp" = '-infinity' WHERE seq_id = 8;
UPDATE es.mt_events SET is_skipped = true WHERE seq_id = 7;
BEGIN;
SELECT append('a', 'paid', '{}');
ROLLBACK;

SELECT create_subscription('Live', 'note', include_archived => false, paused => true);
SELECT create_subscription('Default', 'note', paused => true);
SELECT create_subscription('Types', 'note', include_archived => false, paused => true, event_types => '{opened,closed,opened}');
SELECT create_subscription('Accounts', 'note', paused => true, stream_type => 'account');
SELECT create_subscription('Orders', 'note', paused => true, stream_type => 'order');
SELECT create_subscription('PaidOrders', 'note', paused => true, stream_type => 'order', event_types => '{paid}',
						   batch_size => 1);
CALL catch_up();
TABLE delivered;

-- Every position passes what was filtered out, and the number that was rolled back.
SELECT DISTINCT last_seq_id, lag FROM shards;

-- Rules are a filter of their own, and the options narrow it.
CREATE TABLE counts (id text PRIMARY KEY, n integer DEFAULT 0);
CREATE TABLE account_counts (LIKE counts INCLUDING ALL);
SELECT create_table_projection('Counts', 'counts', '{"paid": "n = n + 1"}', include_archived => false, paused => true);
SELECT create_table_projection('AccountCounts', 'account_counts', '{"*": "n = n + 1"}', paused => true,
							   event_types => '{paid,closed}', stream_type => 'account');
CALL catch_up();
SELECT * FROM counts ORDER BY id;
SELECT * FROM account_counts ORDER BY id;

-- A filter that can match nothing is a mistake.
SELECT create_subscription('Bad', 'note', event_types => '{}') :refused
SELECT create_subscription('Bad', 'note', event_types => '{paid,NULL}') :refused
SELECT create_subscription('Bad', 'note', event_types => '{""}') :refused
SELECT create_subscription('Bad', 'note', stream_type => '') :refused

\i :top/sql/include/teardown.psql
