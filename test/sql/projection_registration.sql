-- Creating a projection again, replacing it and dropping it.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
CALL tick(3);
CREATE TABLE counts (id text PRIMARY KEY, n integer DEFAULT 0);
CREATE TABLE spare (LIKE counts INCLUDING ALL);

-- The definition, with its defaults.
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = n + 1"}', paused => true);
SELECT jsonb_pretty(jsonb_strip_nulls(to_jsonb(p) - 'owner' - 'settings')), owner = current_user::regrole FROM projections p;
CALL catch_up('Counts');

-- An identical call does nothing, however it is spelt, although the table now has rows.
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = n + 1"}', paused => true);
SELECT create_table_projection('COUNTS', 'test.counts', '{ "tick" : "n = n + 1" }'::jsonb, paused => true,
							   version => 1, store => 'es', start_from => 'beginning');
TABLE positions;

-- It does not undo a pause either.
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = n + 1"}');
SELECT agent_status FROM shards;

-- A changed one raises, and says what differs.
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = n + 10"}', paused => true) :refused
SELECT create_table_projection('Counts', 'spare', '{"tick": "n = n + 1"}', paused => true) :refused
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = n + 1"}', paused => true, batch_size => 5) :refused
SELECT create_subscription('counts', 'note', paused => true) :refused

-- replace keeps the position and the rows; one that is refused or rolled back keeps the old rules.
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = n + 10"}', paused => true, replace => true);
SELECT create_table_projection('Counts', 'counts', '{"tick": "m = 1"}', paused => true, replace => true) :refused
BEGIN;
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = 0"}', paused => true, replace => true);
ROLLBACK;
CALL tick(1);
CALL catch_up('Counts');
TABLE counts;

-- A table has one owner, and one with rows is not filled from the beginning unless keep_rows says so.
SELECT create_projection('Second', 'note', '{seen,counts}', keep_rows => true) :refused
INSERT INTO spare VALUES ('s', 100);
SELECT create_table_projection('Spare', 'spare', '{"tick": "n = n + 1"}', paused => true) :refused
SELECT create_table_projection('Spare', 'spare', '{"tick": "n = n + 1"}', paused => true, keep_rows => true);
CALL catch_up('Spare');
TABLE spare;

-- The one owner holds across stores, and within a partitioned table.
CALL quick_store('other');
SELECT create_projection('Second', 'note', '{counts}', keep_rows => true, store => 'other') :refused
SELECT detach_store('other');
CREATE TABLE parted (id text PRIMARY KEY) PARTITION BY LIST (id);
CREATE TABLE part PARTITION OF parted DEFAULT;
SELECT create_projection('Parted', 'note', '{parted}', paused => true);
SELECT create_projection('Part', 'note', '{part}', paused => true) :refused
SELECT drop_projection('Parted');

-- Dropping removes the shards and their rows, never the tables.
BEGIN;
SELECT drop_projection('Counts');
ROLLBACK;
SELECT drop_projection('spare');
SELECT drop_projection('Spare') :refused
TABLE positions;
SELECT * FROM progression('es');
TABLE spare;

-- keep_progress leaves the row, and the next registration goes on from it.
SELECT drop_projection('Counts', keep_progress => true);
SELECT * FROM progression('es');
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = n + 100"}', paused => true);
CALL tick(1);
CALL catch_up('Counts');
TABLE counts;

-- An adopted row is kept by default.
SELECT drop_projection('Counts');
SELECT * FROM progression('es');
SELECT create_subscription('Counts', 'note', paused => true);
SELECT drop_projection('Counts', keep_progress => false);
SELECT * FROM progression('es');

-- Dead letters go with the position, since a new start delivers their events again.
INSERT INTO poison VALUES (2);
SELECT create_subscription('Mended', 'note', on_error => 'dead_letter', paused => true);
CALL catch_up('Mended');
SELECT drop_projection('Mended', keep_progress => true), create_subscription('Mended', 'note', on_error => 'dead_letter', paused => true);
SELECT count(*) FROM letters;
SELECT drop_projection('Mended', keep_progress => false);
SELECT count(*) FROM letters;

-- A row that holds 0, from which .NET cannot resume, is never kept.
INSERT INTO es.mt_event_progression (name, last_seq_id) VALUES ('Zero:All', 0);
SELECT create_subscription('Zero', 'note', paused => true);
SELECT drop_projection('Zero', keep_progress => true);
SELECT * FROM progression('es');

-- Bad options.
SELECT create_subscription('Bad', 'note', version => 0) :refused
SELECT create_subscription('Bad', 'note', batch_size => 0) :refused
SELECT create_subscription('Bad', 'note', timeout => '-1s') :refused
SELECT create_subscription('Bad', 'note', on_error => 'ignore') :refused
SELECT create_subscription('Bad', 'note', store => 'nowhere') :refused
SELECT count(*) FROM projections;

\i :top/sql/include/teardown.psql
