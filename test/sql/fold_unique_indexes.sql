-- A further unique index sees every change of its columns, and costs no write for other events.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
CREATE TABLE users (id text PRIMARY KEY, name text, active boolean DEFAULT true, visits integer DEFAULT 0 CHECK (visits < 1000));
CREATE UNIQUE INDEX ON users (lower(name)) WHERE active;
SELECT create_table_projection('Users', 'users', $${
	"named": "name = e.data->>0",
	"switched": "active = NOT active",
	"tick": "visits = visits + 1",
	"left": "DELETE"}$$, on_error => 'dead_letter', paused => true);

-- Events 3 and 7 conflict for a moment only.  Event 10 takes a name that has just been freed.
SELECT count(append(stream, type, jsonb_build_array(name))) FROM (VALUES
	('a', 'named', 'Ann'), ('b', 'named', 'Bob'), ('b', 'named', 'ANN'), ('b', 'named', 'Bo'),
	('b', 'switched', NULL), ('b', 'named', 'ann'), ('b', 'switched', NULL), ('b', 'named', 'Bob'),
	('a', 'left', NULL), ('c', 'named', 'Ann')) AS e (stream, type, name);
CALL catch_up();
SELECT seq_id, sqlstate FROM letters;
SELECT * FROM users ORDER BY id;

-- A check still holds after each event.
SELECT pg_stat_force_next_flush();
SELECT n_tup_upd AS before FROM pg_stat_user_tables WHERE relid = 'users'::regclass \gset
CALL tick(1001, stream => 'c');
CALL catch_up();
SELECT seq_id, sqlstate FROM letters;
SELECT visits FROM users WHERE id = 'c';
SELECT pg_stat_force_next_flush();
SELECT n_tup_upd - :before BETWEEN 1 AND 50 FROM pg_stat_user_tables WHERE relid = 'users'::regclass;

\i :top/sql/include/teardown.psql
