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

\i :top/sql/include/teardown.psql
