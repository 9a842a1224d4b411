-- Where a new projection starts.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es', 'partitioned');
SELECT create_tenant('a'), create_tenant('b'), create_tenant('empty');
CALL tick(3, 'a');
CALL tick(5, 'b');
-- The first events at or after 2 January are a's second and b's fourth.
UPDATE es.mt_events SET "timestamp" = '2024-01-02'::timestamptz + (seq_id - CASE tenant_id WHEN 'a' THEN 2 ELSE 4 END) * interval '1 day';
CREATE VIEW floors AS
	SELECT projection, string_agg(tenant || '=' || last_seq_id, ' ' ORDER BY tenant) FROM shards GROUP BY 1 ORDER BY 1;

-- Each tenant is seeded from its own events, in the registering transaction.
BEGIN;
SELECT create_subscription('Beginning', 'note', paused => true);
SELECT create_subscription('Present', 'note', paused => true, start_from => 'present');
SELECT create_subscription('Inline', 'note', paused => true, start_from => 'inline_to_async');
SELECT create_subscription('Sequence', 'note', paused => true, start_sequence => 2);
SELECT create_subscription('Time', 'note', paused => true, start_time => '2024-01-02');
SELECT create_subscription('Future', 'note', paused => true, start_time => '2999-01-01');
TABLE floors;
SELECT * FROM progression('es') WHERE name ~ '^Present' AND last_seq_id > 0;
COMMIT;

-- The start is applied once.  A later tenant starts at 0; a future time stays as a filter.
SELECT create_tenant('late');
CALL tick(1, 'a');
CALL tick(2, 'late');
UPDATE es.mt_events SET "timestamp" = '2999-01-01' WHERE tenant_id = 'late' AND seq_id = 2;
SELECT create_subscription('Present', 'note', paused => true, start_from => 'present');
SELECT create_subscription('Inline', 'note', paused => true, start_from => 'inline_to_async', batch_size => 1, replace => true);
CALL catch_up();
TABLE delivered;
SELECT count(drop_projection(name)) FROM projections;
TRUNCATE seen;

-- A floor above a tenant's height: its events up to the floor are passed over, the later ones delivered.
SELECT create_subscription('High', 'note', paused => true, start_sequence => 5);
CALL catch_up('High');
CALL tick(2, 'a');
CALL catch_up('High');
TABLE delivered;
SELECT detach_store('es');
TRUNCATE seen;

-- On a store with one sequence.  Timestamps out of order leave out no event at or after the time.
CALL quick_store('one');
SELECT create_subscription('OnEmpty', 'note', paused => true, start_from => 'present');
CALL tick(5);
UPDATE one.mt_events SET "timestamp" = '2024-01-01'::timestamptz + ('{0,5,1,6,2}'::int[])[seq_id] * interval '1 day';
SELECT create_subscription('Present', 'note', paused => true, start_from => 'present');
SELECT create_subscription('Time', 'note', paused => true, start_time => '2024-01-05');
SELECT create_subscription('AfterAll', 'note', paused => true, start_time => '2024-02-01');
TABLE positions;
SELECT count(drop_projection(name)) FROM projections;

-- A row that exists is adopted under every start; a sequence or a time only moves it forward.
INSERT INTO one.mt_event_progression (name, last_seq_id)
SELECT name || ':All', 3 FROM unnest('{Plain,Existing,Present,Lower,Higher,Earlier,Unclaimed,Unclaimed:V2}'::text[]) name;
SELECT create_subscription('Plain', 'note', paused => true);
SELECT create_subscription('existing', 'note', paused => true, start_from => 'existing') :refused
SELECT create_subscription('Existing', 'note', paused => true, start_from => 'existing');
SELECT create_subscription('Present', 'note', paused => true, start_from => 'present');
SELECT create_subscription('Lower', 'note', paused => true, start_sequence => 1);
SELECT create_subscription('Higher', 'note', paused => true, start_sequence => 4);
SELECT create_subscription('Earlier', 'note', paused => true, start_time => '2024-01-01');
TABLE positions;
SELECT create_subscription('Misspelt', 'note', start_from => 'existing') :refused

-- A floor of Marten's holds for the start, and for a rebuild.
INSERT INTO one.mt_event_projection_floors (name, tenant_id, floor) VALUES ('Floored', '', 3);
SELECT create_projection('Floored', 'note', '{seen}', paused => true);
CALL catch_up('Floored');
TABLE delivered;
SELECT rebuild('Floored');
CALL catch_up('Floored');
TABLE delivered;

-- Rows that a table already has are no obstacle to a start after the beginning.
CREATE TABLE counts (id text PRIMARY KEY, n integer DEFAULT 0);
INSERT INTO counts VALUES ('s', 5);
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = n + 1"}', start_from => 'inline_to_async', paused => true);
CALL tick(1);
CALL catch_up('Counts');
TABLE counts;

-- One start, and a sound one.
SELECT create_subscription('Bad', 'note', start_from => 'now') :refused
SELECT create_subscription('Bad', 'note', start_sequence => -1) :refused
SELECT create_subscription('Bad', 'note', start_from => 'present', start_sequence => 1) :refused
SELECT create_subscription('Bad', 'note', start_sequence => 1, start_time => '2024-01-01') :refused
SELECT create_subscription('Bad', 'note', start_time => 'infinity') :refused

\i :top/sql/include/teardown.psql
