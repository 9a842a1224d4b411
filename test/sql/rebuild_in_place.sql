-- rebuild() of a projection, a tenant or a stream.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es', 'partitioned');
SELECT create_tenant('a'), create_tenant('b');
CALL tick(3, 'a');
CALL tick(2, 'b');
CREATE TABLE extra (tenant_id text);
INSERT INTO poison VALUES (2);
SELECT create_projection('Audit', 'note', '{seen,extra}', on_error => 'dead_letter', paused => true);
CALL catch_up();
TRUNCATE poison;
INSERT INTO extra VALUES ('a'), ('b');

-- One tenant: its rows in every owned table and its letters go; the other's stay.
SELECT rebuild('Audit', 'a');
SELECT shard, last_seq_id, mode, progress, dead_letters FROM shards ORDER BY 1;
TABLE extra;

-- What had been applied is a replay, and a newer event is not.
CALL tick(1, 'a');
CALL catch_up();
TABLE delivered;
SELECT shard, last_seq_id, mode FROM shards ORDER BY 1;

-- All tenants.  A rollback undoes it.
BEGIN;
SELECT rebuild('Audit');
SELECT (SELECT count(*) FROM seen), (SELECT count(*) FROM extra), (SELECT count(*) FROM letters);
ROLLBACK;
TABLE positions;

-- A rebuild stops at a failing event instead of making a dead letter, and goes on once that is mended.
INSERT INTO poison VALUES (3, 'a');
SELECT rebuild('Audit:All:a');
CALL catch_up('Audit', 'a') :refused
SELECT last_seq_id, mode, failed_seq_id, sqlstate, dead_letters FROM shards WHERE tenant = 'a';
TRUNCATE poison;
CALL catch_up('Audit', 'a');
TABLE delivered;

-- Refusals: a subscription, rows that carry no tenant, a stream of a handler, unknown names.
CREATE TABLE totals (id text PRIMARY KEY, n integer DEFAULT 0);
SELECT create_subscription('Mail', 'note', paused => true);
SELECT create_table_projection('Totals', 'totals', '{"tick": "n = n + 1"}', key => 'e.type', paused => true);
SELECT rebuild('Mail') :refused
SELECT rebuild('Totals', 'a') :refused
SELECT rebuild('Totals', 'a', 's') :refused
SELECT rebuild('Audit', 'a', 's') :refused
SELECT rebuild('Audit', 'c') :refused
SELECT rebuild('Nothing') :refused
SELECT detach_store('es');
TRUNCATE seen;

-- One tenant of a conjoined store, while events wait: each is applied once.
CALL quick_store('joined', 'conjoined');
CREATE TABLE counts (tenant_id text, id text, n integer DEFAULT 0, PRIMARY KEY (tenant_id, id));
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = n + 1"}', paused => true, batch_size => 2);
SELECT create_projection('Audit', 'note', '{seen}', paused => true);
CALL tick(3, 'a');
CALL tick(2, 'b');
CALL tick(1, 'a', 't');
CALL catch_up();
UPDATE counts SET n = n + 100;
CALL tick(1, 'a');
CALL tick(1, 'b');
SELECT rebuild('Counts', 'a'), rebuild('Audit', 'a');
CALL catch_up();
SELECT * FROM counts ORDER BY 1, 2;
TABLE delivered;

-- One stream: at once, up to the position, and no other row.
UPDATE counts SET n = -1;
CALL tick(1, 'a');
SELECT rebuild('Counts', 'a', 's');
SELECT * FROM counts ORDER BY 1, 2;
CALL catch_up('Counts');
SELECT * FROM counts ORDER BY 1, 2;
SELECT rebuild('Counts', stream => 's') :refused

-- A rebuild starts from the beginning whatever the start was, and can leave archived streams out.
SELECT create_table_projection('Late', 'totals', '{"tick": "n = n + 1"}', start_from => 'present', include_archived => false, key => 'e.stream_id', paused => true);
UPDATE joined.mt_streams SET is_archived = true WHERE id = 't';
UPDATE joined.mt_events SET is_archived = true WHERE stream_id = 't';
SELECT rebuild('Late');
CALL catch_up('Late');
TABLE totals;

-- A tenant without streams is probably a slip.
SELECT rebuild('Counts', tenant => 'nobody');

-- Owned tables that refer to each other are cleared together.
CREATE TABLE parent (id integer PRIMARY KEY);
CREATE TABLE child (parent integer REFERENCES parent);
SELECT create_projection('Family', 'note', '{parent,child}', include_archived => false, paused => true);
INSERT INTO parent VALUES (1);
INSERT INTO child VALUES (1);
SELECT rebuild('Family');
SELECT (SELECT count(*) FROM parent), (SELECT count(*) FROM child);

\i :top/sql/include/teardown.psql
