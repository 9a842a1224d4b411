-- preview() and rebuild() accept a stream as a uuid too.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es', stream_identity => 'uuid');
CREATE TABLE counts (id uuid PRIMARY KEY, n integer DEFAULT 0 CHECK (n < 2));
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = n + 1"}', paused => true);
CALL tick(2, stream => '00000000-0000-0000-0000-000000000001');
CALL catch_up();

SELECT p.seq_id, p.outcome FROM counts, preview('Counts', id) p;
ALTER TABLE counts DROP CONSTRAINT counts_n_check;
SELECT rebuild('Counts', stream => id) FROM counts;
TABLE counts;

-- A look-up that finds no stream does not rebuild everything.
SELECT rebuild('Counts', stream => (SELECT id FROM counts WHERE false)) :refused

\i :top/sql/include/teardown.psql
