-- A target's triggers see each event, whoever drives the projection.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
CREATE TABLE history (n serial, value integer);
CREATE FUNCTION record_changes() RETURNS trigger LANGUAGE plpgsql AS
	'BEGIN INSERT INTO history (value) SELECT n FROM changed; RETURN NULL; END';
CREATE FUNCTION record_table() RETURNS trigger LANGUAGE plpgsql AS
	'BEGIN INSERT INTO history (value) SELECT -n FROM plain; RETURN NULL; END';
CREATE TABLE sums (id text PRIMARY KEY, n integer DEFAULT 0);
CREATE TABLE plain (LIKE sums INCLUDING ALL);
CREATE TRIGGER updated AFTER UPDATE ON sums REFERENCING NEW TABLE AS changed EXECUTE FUNCTION record_changes();
CREATE TRIGGER updated AFTER UPDATE ON plain EXECUTE FUNCTION record_table();
SELECT create_table_projection('Sums', 'sums', '{"tick": "n = n + 1"}', paused => true);
SELECT create_table_projection('Plain', 'plain', '{"tick": "n = n + 1"}', paused => true);

-- Statement triggers, with a transition table and without.
CALL tick(4);
CALL catch_up('Sums');
CALL catch_up('Plain');
SELECT array_agg(value ORDER BY n) FROM history;

-- The session's replication role is its own.
TRUNCATE history;
CALL tick(1);
SET session_replication_role = replica;
CALL catch_up('Sums');
SHOW session_replication_role;
RESET session_replication_role;
SELECT array_agg(value ORDER BY n) FROM history;

\i :top/sql/include/teardown.psql
