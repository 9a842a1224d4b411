-- Targets that are written per event, and partitioned ones.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
SELECT count(append(s, t, jsonb_build_object('Name', name))) FROM (VALUES
	('a', 'named', 'x'), ('b', 'named', 'x'), ('a', 'named', 'y'), ('b', 'named', 'x'),
	('a', 'removed', NULL), ('a', 'named', 'z')) v(s, t, name);
\set rules '{"named": "name = e.data->>''Name''", "removed": "DELETE"}'

-- A row trigger sees every event, and what it changes is what the next rule reads.
CREATE TABLE watched (id text PRIMARY KEY, name text, writes integer DEFAULT 0);
CREATE TABLE history (n serial, entry text);
CREATE FUNCTION watch() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO history (entry) VALUES (lower(TG_OP) || ' ' || coalesce(NEW.id, OLD.id));
	IF TG_OP = 'DELETE' THEN
		RETURN OLD;
	END IF;
	NEW.writes := NEW.writes + 1;
	RETURN NEW;
END $$;
CREATE TRIGGER watch BEFORE INSERT OR UPDATE OR DELETE ON watched FOR EACH ROW EXECUTE FUNCTION watch();
SELECT create_table_projection('Watched', 'watched', :'rules', paused => true);
CALL catch_up('Watched');
SELECT string_agg(entry, ', ' ORDER BY n) FROM history;
SELECT * FROM watched ORDER BY id;

-- A further unique index refuses event 2, although the rows at the end of the batch would pass.
CREATE TABLE uniques (id text PRIMARY KEY, name text UNIQUE);
SELECT create_table_projection('Uniques', 'uniques', :'rules', on_error => 'dead_letter', paused => true);
CALL catch_up('Uniques');
SELECT * FROM uniques ORDER BY id;

-- A foreign key, deferred or not, refuses event 3.
CREATE TABLE known (name text PRIMARY KEY);
INSERT INTO known VALUES ('x'), ('z');
CREATE TABLE referring (id text PRIMARY KEY, name text REFERENCES known DEFERRABLE INITIALLY DEFERRED);
SELECT create_table_projection('Referring', 'referring', :'rules', on_error => 'dead_letter', paused => true);
CALL catch_up('Referring');
SELECT * FROM referring ORDER BY id;

-- A rule that reads its own target sees the earlier events of the batch: b counts two rows, the new a one.
CREATE TABLE ranks (id text PRIMARY KEY, rank bigint);
SELECT create_table_projection('Ranks', 'ranks', '{"named": "rank = (SELECT count(*) FROM ranks)", "removed": "DELETE"}',
							   paused => true);
CALL catch_up('Ranks');
SELECT * FROM ranks ORDER BY id;

-- So does one that reads it through a view or a function.
CREATE TABLE view_ranks (LIKE ranks INCLUDING ALL);
CREATE TABLE function_ranks (LIKE ranks INCLUDING ALL);
CREATE VIEW ranked AS SELECT count(*) FROM view_ranks;
CREATE FUNCTION count_ranks() RETURNS bigint STABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM function_ranks); END';
SELECT create_table_projection('ViewRanks', 'view_ranks', '{"named": "rank = (TABLE ranked)", "removed": "DELETE"}',
							   paused => true);
SELECT create_table_projection('FunctionRanks', 'function_ranks', '{"named": "rank = count_ranks()", "removed": "DELETE"}',
							   paused => true);
CALL catch_up();
SELECT * FROM view_ranks ORDER BY id;
SELECT * FROM function_ranks ORDER BY id;

-- A trigger that is added after the registration counts too.
TRUNCATE history;
CREATE TABLE later (LIKE watched INCLUDING ALL);
SELECT create_table_projection('Later', 'later', :'rules', paused => true);
CREATE TRIGGER watch BEFORE INSERT OR UPDATE OR DELETE ON later FOR EACH ROW EXECUTE FUNCTION watch();
CALL catch_up('Later');
SELECT string_agg(entry, ', ' ORDER BY n) FROM history;

-- Rows are routed to partitions; the shard waits for one that is missing.
CREATE TABLE parted (id text PRIMARY KEY, name text) PARTITION BY LIST (id);
CREATE TABLE parted_b (name text, id text NOT NULL);
ALTER TABLE parted ATTACH PARTITION parted_b FOR VALUES IN ('b');
SELECT create_table_projection('Parted', 'parted', :'rules', paused => true);
CALL catch_up('Parted') :refused
CREATE TABLE parted_rest PARTITION OF parted DEFAULT;
CALL catch_up('Parted');
SELECT tableoid::regclass, * FROM parted ORDER BY id;

-- An identity column is drawn once for each new row.
CREATE TABLE numbered (id text PRIMARY KEY, name text, number integer GENERATED ALWAYS AS IDENTITY);
SELECT create_table_projection('Numbered', 'numbered', :'rules', paused => true);
CALL catch_up('Numbered');
SELECT * FROM numbered ORDER BY id;

TABLE letters;

\i :top/sql/include/teardown.psql
