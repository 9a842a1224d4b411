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

-- An AFTER trigger does not keep a mended event from being applied, unless it may have raised the error itself.
CREATE TABLE funds (id text PRIMARY KEY, n integer DEFAULT 0);
CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM 1 / (NEW.n >= 0)::integer; RETURN NEW; END $$;
CREATE TRIGGER veto AFTER UPDATE ON funds FOR EACH ROW EXECUTE FUNCTION veto();
SELECT create_table_projection('Funds', 'funds', $${"booked": "n = n + (e.data->'N')::integer / (e.data->'By')::integer"}$$, paused => true);
SELECT append('a', 'booked', '{"N": 10, "By": 0}');
CALL catch_up();
CALL mend(1);
CALL rebuild_online('Funds');
SELECT n, (SELECT count(*) FROM letters) FROM funds;
SELECT count(append('a', 'booked', jsonb_build_object('N', n, 'By', 1))) FROM unnest('{-25,100}'::integer[]) AS n;
CALL catch_up();
SELECT rebuild('Funds', online => true) :refused
CALL start_over();

-- Nor can it tell whether a row that another table refers to could be deleted.
CREATE TABLE guests (id text PRIMARY KEY, n integer);
SELECT create_table_projection('Guests', 'guests', '{"came": "n = 1", "left": {"delete": true}}', paused => true);
SELECT append('a', 'came', '{}');
CALL catch_up();
CREATE TABLE bills (guest text REFERENCES guests);
INSERT INTO bills VALUES ('a');
SELECT append('a', 'left', '{}');
CALL catch_up();
SELECT rebuild('Guests', online => true) :refused
CALL start_over('conjoined');

-- Whatever else can change or reject an event's row is refused at the call.
CREATE TABLE nodes (tenant_id text, id text, parent text, span int4range, cost money, PRIMARY KEY (tenant_id, id)) PARTITION BY LIST (tenant_id);
CREATE TABLE nodes_rest PARTITION OF nodes DEFAULT;
CREATE TABLE plain (LIKE nodes INCLUDING ALL);
SELECT create_table_projection(name, name, $${"linked": "parent = e.data->>0"}$$, paused => true) FROM unnest('{nodes,plain}'::text[]) AS name;
CREATE FUNCTION refusal(name text, change text, tenant text DEFAULT NULL) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
	detail text;
BEGIN
	EXECUTE change;
	PERFORM rebuild(name, tenant, online => true);
	RAISE USING DETAIL = 'accepted';
EXCEPTION WHEN OTHERS THEN
	GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
	RETURN detail;
END
$$;
SELECT refusal('plain', change) FROM (VALUES
	('CREATE TRIGGER t BEFORE UPDATE ON plain FOR EACH ROW EXECUTE FUNCTION veto()'),
	('CREATE TRIGGER t BEFORE UPDATE ON plain FOR EACH ROW EXECUTE FUNCTION veto(); ALTER TABLE plain DISABLE TRIGGER t'),
	('CREATE CONSTRAINT TRIGGER t AFTER UPDATE ON plain FOR EACH ROW EXECUTE FUNCTION veto()'),
	('CREATE RULE r AS ON DELETE TO plain DO INSTEAD NOTHING'),
	('ALTER TABLE plain ADD EXCLUDE USING gist (span WITH &&)'),
	('ALTER TABLE plain ADD UNIQUE (cost)'),
	('ALTER TABLE plain ADD CONSTRAINT up FOREIGN KEY (tenant_id, parent) REFERENCES plain')) AS changes (change);
SELECT refusal('nodes', change) FROM (VALUES
	('CREATE TRIGGER t BEFORE UPDATE ON nodes_rest FOR EACH ROW EXECUTE FUNCTION veto()'),
	('ALTER TABLE nodes_rest ADD CHECK (parent <> id)'),
	('ALTER TABLE nodes_rest ADD UNIQUE (parent)'),
	('ALTER TABLE nodes_rest ADD FOREIGN KEY (parent) REFERENCES guests'),
	('ALTER TABLE nodes ADD FOREIGN KEY (parent) REFERENCES guests, ADD UNIQUE (tenant_id, parent), ADD CHECK (parent <> id)')) AS changes (change);
SELECT refusal('plain', change, 'a') FROM (VALUES
	('ALTER TABLE plain ADD UNIQUE (parent)'),
	('ALTER TABLE plain ADD UNIQUE (tenant_id, parent), ADD number serial UNIQUE')) AS changes (change);
CALL start_over();

-- Rows swap their unique values, and keep the columns that no rule sets.
CREATE TABLE desks (id text PRIMARY KEY, room text UNIQUE);
SELECT create_table_projection('Desks', 'desks', $${"moved": "room = e.data->>0"}$$, paused => true);
SELECT append('a', 'moved', '["1", "2"]'), append('b', 'moved', '["2", "1"]');
CALL catch_up();
SELECT create_table_projection('Desks', 'desks', $${"moved": "room = e.data->>1"}$$, paused => true, replace => true);
CALL rebuild_online('Desks');
TABLE desks ORDER BY id;
ALTER TABLE desks ADD remark text, ADD number integer GENERATED ALWAYS AS IDENTITY UNIQUE;
UPDATE desks SET remark = 'by hand for ' || id;
CREATE TABLE desks_before AS TABLE desks;
SELECT create_table_projection('Desks', 'desks', $${"moved": "room = e.data->>0"}$$, paused => true, replace => true);
CALL rebuild_online('Desks');
SELECT id, d.room, d.remark, d.number = b.number FROM desks d JOIN desks_before b USING (id) ORDER BY id;

\i :top/sql/include/teardown.psql
