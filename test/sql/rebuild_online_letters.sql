-- An online rebuild gives the rows and the letters of a plain one.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql
\i :top/sql/include/parking.psql
CALL quick_store('es');
SET client_min_messages = warning;

CREATE PROCEDURE rebuild_online(name text) LANGUAGE plpgsql AS $$
BEGIN
	PERFORM rebuild(name, online => true);
	COMMIT;
	CALL catch_up(name);

	-- A worker may have got there first.
	PERFORM wait_for_rebuild(name);
END
$$;

-- An event that a unique index refuses at its place in the history stays a letter, although the value is free by now.
CREATE TABLE seats (id text PRIMARY KEY, seat text UNIQUE, paid integer NOT NULL DEFAULT 0);
SELECT create_table_projection('Seats', 'seats', $${"booked": "seat = e.data->>'Seat', paid = paid + 100", "left": "seat = NULL"}$$,
	on_error => 'dead_letter', paused => true);
SELECT append('a', 'booked', '{"Seat": "1A"}'), append('b', 'booked', '{"Seat": "1A"}'), append('a', 'left', '{}');
CALL catch_up();
UPDATE seats SET paid = -1;
CALL rebuild_online('Seats');
TABLE seats;
SELECT seq_id, sqlstate FROM letters;
CALL start_over();

-- So does one whose foreign key has no row.  Once that is there, the rebuild applies the event and deletes the letter.
CREATE TABLE halls (id text PRIMARY KEY);
CREATE TABLE shows (id text PRIMARY KEY, hall text REFERENCES halls, n integer NOT NULL DEFAULT 0);
SELECT create_table_projection('Shows', 'shows', $${"planned": "hall = e.data->>'Hall', n = n + 1"}$$, paused => true);
SELECT append('a', 'planned', '{"Hall": "big"}');
CALL catch_up();
CALL rebuild_online('Shows');
SELECT seq_id, sqlstate FROM letters;
INSERT INTO halls VALUES ('big');
CALL rebuild_online('Shows');
SELECT count(*) FROM retry_dead_letters('Shows');
TABLE shows;
CALL start_over();

-- A column that an earlier rule has set goes back to its default.  One that no rule has ever set keeps its value.
CREATE TABLE cards (id text PRIMARY KEY, reminders integer NOT NULL DEFAULT 0, blocked boolean NOT NULL DEFAULT false, remark text);
SELECT create_table_projection('Cards', 'cards', '{"tick": "reminders = reminders + 1, blocked = true"}', paused => true);
CALL add('a');
CALL catch_up();
UPDATE cards SET remark = 'by hand';
SELECT create_table_projection('Cards', 'cards', '{"tick": "reminders = reminders + 1"}', paused => true, replace => true);
SELECT key, stored->'blocked', computed->'blocked' FROM verify('Cards');
CALL rebuild_online('Cards');
TABLE cards;

CALL start_over();

-- The policy of a table that the rows refer to hides nothing from that check.
CREATE ROLE regress_daemon_keeper;
GRANT USAGE ON SCHEMA test TO regress_daemon_keeper;
ALTER TABLE halls OWNER TO regress_daemon_keeper, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
TRUNCATE shows;
SELECT create_table_projection('Shows', 'shows', $${"planned": "hall = e.data->>'Hall', n = n + 1"}$$, paused => true);
SELECT append('a', 'planned', '{"Hall": "big"}');
CALL catch_up();
CALL rebuild_online('Shows');
TABLE shows;
CALL start_over();

-- With a trigger, only the table can tell whether an event still fails.
CREATE TABLE funds (id text PRIMARY KEY, n integer DEFAULT 0 CHECK (n >= 0));
CREATE TRIGGER quiet BEFORE UPDATE ON funds FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
SELECT create_table_projection('Funds', 'funds', $${"booked": "n = n + (e.data->'N')::integer"}$$, paused => true);
SELECT count(append('a', 'booked', jsonb_build_object('N', n))) FROM unnest('{10,-25,100}'::integer[]) AS n;
CALL catch_up();
CALL rebuild_online('Funds');
TABLE funds;
TABLE held;
CALL start_over();

-- Rows swap their unique values, unless that would lose a column that no rule sets.
CREATE TABLE desks (id text PRIMARY KEY, room text UNIQUE);
SELECT create_table_projection('Desks', 'desks', $${"moved": "room = e.data->>0"}$$, paused => true);
SELECT append('a', 'moved', '["1", "2"]'), append('b', 'moved', '["2", "1"]');
CALL catch_up();
SELECT create_table_projection('Desks', 'desks', $${"moved": "room = e.data->>1"}$$, paused => true, replace => true);
CALL rebuild_online('Desks');
TABLE desks ORDER BY id;
ALTER TABLE desks ADD remark text;
UPDATE desks SET remark = 'by hand';
SELECT create_table_projection('Desks', 'desks', $${"moved": "room = e.data->>0"}$$, paused => true, replace => true);
\set VERBOSITY sqlstate
CALL rebuild_online('Desks');
\set VERBOSITY default
TABLE desks ORDER BY id;
CALL start_over('conjoined');

-- One tenant's rebuild keeps a letter that another tenant's value has caused.
CREATE TABLE users (tenant_id text, id text, email text UNIQUE, PRIMARY KEY (tenant_id, id));
SELECT create_table_projection('Users', 'users', $${"joined": "email = e.data->>'Email'"}$$, paused => true);
SELECT append('s', 'joined', '{"Email": "x"}', 'a'), append('s', 'joined', '{"Email": "x"}', 'b');
CALL catch_up();
SELECT rebuild('Users', 'b', online => true);
CALL catch_up();
SELECT tenant, seq_id, sqlstate FROM letters;

\i :top/sql/include/teardown.psql
