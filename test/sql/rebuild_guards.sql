-- A rebuild never destroys what it cannot compute again.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql
CALL quick_store('es');
CREATE TABLE counts (id text PRIMARY KEY, n integer DEFAULT 0);
CREATE TABLE totals (id text PRIMARY KEY, n integer DEFAULT 0);
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = n + 1"}', include_archived => false, paused => true);
SELECT create_table_projection('Totals', 'totals', '{"tick": "n = n + 1"}', key => $$'all'$$, paused => true);
CALL tick(3, stream => 'a');
CALL tick(3, stream => 'b');
CALL tick(3, stream => 'c');
SELECT append('other', 'tock', '{}') FROM generate_series(1, 2);
CALL catch_up();

-- Other tables, through a foreign key or inheritance, but only if a row of theirs is reached.
CREATE TABLE remarks (id text REFERENCES counts ON DELETE SET NULL);
INSERT INTO remarks VALUES ('a'), ('a');
SET track_counts = off;
SELECT rebuild('Counts') :refused
RESET track_counts;
\set VERBOSITY terse
SELECT rebuild('Counts', stream => 'a') :refused
SELECT rebuild('Counts', stream => 'b');
SELECT rebuild('Counts', stream => 'a', force => true);
SELECT count(id) FROM remarks;
DROP TABLE remarks;
\set VERBOSITY default
CREATE TABLE old_counts () INHERITS (counts);
INSERT INTO old_counts VALUES ('old', 1);
SELECT rebuild('Counts') :refused
DROP TABLE old_counts;

-- A row that no event has ever given may go, and so may the events of a stream without a row.
BEGIN;
INSERT INTO counts VALUES ('stray', 1);
SELECT rebuild('Counts');
ROLLBACK;
BEGIN;
DELETE FROM es.mt_events WHERE stream_id = 'other' AND version = 1;
SELECT rebuild('Counts');
SELECT rebuild('Totals') :refused
ROLLBACK;

-- Archived streams.
BEGIN;
UPDATE es.mt_streams SET is_archived = true WHERE id = 'c';
UPDATE es.mt_events SET is_archived = true WHERE stream_id = 'c';
SELECT rebuild('Counts');
ROLLBACK;

-- A stream that is gone.  The transaction that deletes it can remove its row by naming it, and later only an erasure can.
BEGIN;
DELETE FROM es.mt_streams WHERE id = 'c';
SELECT rebuild('Counts', stream => 'c');
SELECT rebuild('Counts');
ROLLBACK;
DELETE FROM es.mt_streams WHERE id = 'c';
\set VERBOSITY terse
SELECT rebuild('Counts') :refused
SELECT rebuild('Counts', stream => 'c') :refused
\set VERBOSITY default
SELECT * FROM erase_stream('c');

-- A compacted stream, unless the projection takes its snapshot.
CREATE TYPE tally AS (n integer);
SELECT create_document_projection('Tally', shape => 'tally', rules => '{"tick": "n = coalesce(n, 0) + 1"}', paused => true);
CALL catch_up('Tally');
DELETE FROM es.mt_events WHERE stream_id = 'a' AND version = 1;
UPDATE es.mt_events SET type = 'compacted<tally>', data = '{"Snapshot": {"n": 2}}' WHERE stream_id = 'a' AND version = 2;
SELECT rebuild('Tally');
CALL catch_up('Tally');
SELECT id, data->'n' FROM es.mt_doc_tally ORDER BY 1;
SELECT rebuild('Counts') :refused
\set VERBOSITY terse
SELECT rebuild('Counts', online => true) :refused
SELECT rebuild('Counts', stream => 'a') :refused
SELECT rebuild('Counts', stream => 'b');
SELECT rebuild('Counts', force => true);
CALL catch_up('Counts');
SELECT * FROM counts ORDER BY 1;

-- The events of a single-tenant store can name several tenants, each with a row of the stream.
CREATE TABLE mixed (tenant_id text, id text, n integer DEFAULT 0, PRIMARY KEY (tenant_id, id));
UPDATE es.mt_events SET tenant_id = 'elsewhere' WHERE stream_id = 'b' AND version > 1;
SELECT create_table_projection('Mixed', 'mixed', '{"tick": "n = n + 1"}', paused => true);
CALL catch_up('Mixed');
SELECT rebuild('Mixed', stream => 'b');
SELECT * FROM mixed WHERE id = 'b' ORDER BY n;
SELECT * FROM verify('Mixed', stream => 'b');

-- A table of events whose old rows are purged.
CREATE TABLE outbox (id bigserial PRIMARY KEY, stream text);
INSERT INTO outbox (stream) VALUES ('a'), ('a'), ('b');
CREATE TABLE sent (LIKE counts INCLUDING ALL);
SET client_min_messages = error;
SELECT attach_table('outbox', $$seq_id = id, stream_id = stream, type = 'tick'$$, name => 'outbox');
SELECT create_table_projection('Sent', 'sent', '{"tick": "n = n + 1"}', paused => true, store => 'outbox');
CALL catch_up('Sent');
UPDATE sent SET n = 0 WHERE id = 'b';
SELECT key, difference FROM verify('Sent');
SELECT rebuild('Sent', online => true);
CALL catch_up('Sent');
SELECT * FROM sent ORDER BY 1;
DELETE FROM outbox WHERE id = 1;
SELECT rebuild('Sent') :refused
\i :top/sql/include/teardown.psql
