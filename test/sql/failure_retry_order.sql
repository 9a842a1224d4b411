-- Which dead letters of a fold may be applied after all.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es', 'partitioned');
SELECT create_tenant('a');
CREATE TABLE sums (k text PRIMARY KEY, n integer DEFAULT 0, CONSTRAINT small CHECK (n < 10));
SELECT create_table_projection('Sums', 'sums', $${"add": "n = n + (e.data->>'N')::int"}$$, key => $$e.data->>'K'$$, on_error => 'dead_letter', paused => true);
SELECT count(append('s' || i, 'add', jsonb_build_object('K', k, 'N', n), 'a')) FROM (VALUES
	(1, 'overtaken', '20'), (2, NULL, '1'), (3, 'overtaken', '1'),
	(4, 'held', 'x'), (5, 'held', '20'), (6, 'free', '20')) v(i, k, n);
CALL catch_up();

-- Marten can leave two letters for one event.
INSERT INTO es.mt_doc_deadletterevent (id, data)
SELECT gen_random_uuid(), data - 'ProjectionVersion' FROM es.mt_doc_deadletterevent WHERE data->'EventSequence' = '6';
SELECT dead_letters FROM shards;

-- Under a key of its own, a later event of any stream overtakes.  A letter waits for an earlier one of its key.
ALTER TABLE sums DROP CONSTRAINT small;
CREATE TABLE numbers AS SELECT id, seq_id FROM dead_letters;
SELECT seq_id, outcome, message FROM retry_dead_letters('Sums') JOIN numbers USING (id) ORDER BY 1;
SELECT * FROM sums ORDER BY 1;
SELECT dead_letters FROM shards;
SELECT drop_projection('Sums');

-- For an event that was skipped, the advice leads to the right row.
CREATE TABLE totals (tenant_id text, id text, n integer DEFAULT 0, CONSTRAINT small CHECK (n < 10), PRIMARY KEY (tenant_id, id));
SELECT count(append('t', 'paid', jsonb_build_object('N', n), 'a')) FROM unnest('{1,20,2}'::int[]) n;
SELECT create_table_projection('Totals', 'totals', $${"paid": "n = 2 * n + (e.data->'N')::int"}$$, on_error => 'pause', paused => true);
CALL catch_up() :refused
SELECT skip_event('Totals', 8, 'a');
CALL catch_up();
ALTER TABLE totals DROP CONSTRAINT small;
SELECT outcome, message FROM retry_dead_letters('Totals');
SELECT outcome FROM retry_dead_letters('Totals', out_of_order => true);
SELECT rebuild('Totals', stream => 't');
SELECT n FROM totals;

-- A new key leaves the rows under the old one.
SELECT create_table_projection('Totals', 'totals', '{"paid": "n = 1"}', key => 'e.type', replace => true);

\i :top/sql/include/teardown.psql
