-- Who may do and see what.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CREATE ROLE regress_daemon_keeper;
CREATE ROLE regress_daemon_author;
CREATE ROLE regress_daemon_stranger;
CREATE ROLE regress_daemon_monitor IN ROLE pg_monitor;
CREATE SCHEMA es AUTHORIZATION regress_daemon_keeper;
GRANT USAGE ON SCHEMA es TO PUBLIC;
GRANT ALL ON SCHEMA test TO PUBLIC;
GRANT ALL ON seen, seen_n_seq, poison TO regress_daemon_author;
CREATE VIEW visible WITH (security_invoker) AS
	SELECT (SELECT count(*) FROM stores) AS stores, (SELECT count(*) FROM projections) AS projections,
		   (SELECT count(*) FROM shards) AS shards, (SELECT count(*) FROM high_water) AS marks,
		   (SELECT count(*) FROM dead_letters) AS letters;
GRANT SELECT ON visible TO PUBLIC;

-- A store is its owner's to create, attach, extend and detach; appending takes the rights to its tables.
SET ROLE regress_daemon_stranger;
SELECT create_store('es') :refused
SET ROLE regress_daemon_keeper;
CALL quick_store('es', 'partitioned');
SELECT create_tenant('a');
CALL tick(3, 'a');
SET ROLE regress_daemon_stranger;
SELECT attach_store('es') :refused
SELECT create_tenant('b') :refused
SELECT detach_store('es') :refused
SELECT append('s', 'tick', '{}', 'a') :refused

-- A projection needs SELECT on the events, EXECUTE on its handler and the rights to its target.
SET ROLE regress_daemon_author;
SELECT create_subscription('Audit', 'note', paused => true) :refused
RESET ROLE;
GRANT SELECT ON es.mt_events, es.mt_streams TO regress_daemon_author;
CREATE TABLE closed (id text PRIMARY KEY, n integer);
CREATE FUNCTION private(event) RETURNS void LANGUAGE sql AS '';
REVOKE ALL ON FUNCTION private FROM PUBLIC;
SET ROLE regress_daemon_author;
SELECT create_subscription('Audit', 'private', paused => true) :refused
SELECT create_table_projection('Closed', 'closed', '{"tick": "n = 1"}', paused => true) :refused
SELECT create_projection('Closed', 'note', '{closed}', paused => true) :refused
SELECT create_document_projection('Closed', shape => 'closed', rules => '{"tick": "n = 1"}', paused => true) :refused

-- User code runs as its creator, whoever drives it.
CREATE TABLE whose (id text PRIMARY KEY, who text, made_by text DEFAULT current_user);
SELECT create_table_projection('Whose', 'whose', '{"tick": "who = current_user"}', key => 'e.stream_id', paused => true);
SELECT create_subscription('Audit', 'note', on_error => 'dead_letter', paused => true);
INSERT INTO poison VALUES (2);
RESET ROLE;
CALL catch_up();
TABLE whose;
DELETE FROM whose;
SELECT rebuild('Whose', 'a', 's');
TABLE whose;
SELECT DISTINCT "row" FROM preview('Whose', 's', 'a');
SELECT name, owner FROM projections ORDER BY 1;

-- Others neither control it nor see it.
SET ROLE regress_daemon_stranger;
TABLE visible;
SELECT count(*) FROM health() WHERE store IS NOT NULL;
SELECT pause('Audit') :refused
SELECT resume('Audit') :refused
SELECT * FROM rewind('Audit') :refused
SELECT rebuild('Whose') :refused
CALL catch_up('Audit') :refused
SELECT skip_event('Audit', 2, 'a') :refused
SELECT * FROM retry_dead_letters('Audit') :refused
SELECT discard_dead_letters('Audit') :refused
SELECT * FROM preview('Whose', 's', 'a') :refused
SELECT drop_projection('Audit') :refused
SELECT * FROM projection_definition :refused

-- Reading the events is not enough to replace it.
RESET ROLE;
GRANT SELECT ON es.mt_events, es.mt_streams TO regress_daemon_stranger;
SET ROLE regress_daemon_stranger;
SELECT create_subscription('Audit', 'note', batch_size => 1, replace => true) :refused

-- pg_monitor reads the views without error texts, and controls nothing.
SET ROLE regress_daemon_monitor;
TABLE visible;
SELECT seq_id, sqlstate, message, context FROM dead_letters;
SELECT pause('Audit') :refused

-- The creator and the store's owner see all of it, and control it.
SET ROLE regress_daemon_author;
SELECT seq_id, message FROM dead_letters;
SELECT * FROM rewind('Audit', 1, tenant => 'a');
SET ROLE regress_daemon_keeper;
TABLE visible;
SELECT rebuild('Whose');
CALL catch_up('Whose');

-- Rights are checked in every batch, and row security never hides an event in silence.
RESET ROLE;
REVOKE SELECT ON es.mt_events FROM regress_daemon_author;
CALL catch_up('Audit') :refused
GRANT SELECT ON es.mt_events TO regress_daemon_author;
REVOKE USAGE ON SCHEMA es FROM PUBLIC;
CALL catch_up('Audit') :refused
SET ROLE regress_daemon_stranger;
TABLE visible;
SELECT create_subscription('Locked out', 'note', paused => true) :refused
RESET ROLE;
GRANT USAGE ON SCHEMA es TO PUBLIC;
REVOKE EXECUTE ON FUNCTION note FROM PUBLIC;
CALL catch_up('Audit') :refused
GRANT EXECUTE ON FUNCTION note TO PUBLIC;
ALTER TABLE es.mt_events ENABLE ROW LEVEL SECURITY;
CALL catch_up('Audit') :refused
SET ROLE regress_daemon_monitor;
SELECT last_seq_id, sqlstate, pause_reason FROM shards WHERE projection = 'Audit';
RESET ROLE;
ALTER TABLE es.mt_events DISABLE ROW LEVEL SECURITY;
CALL catch_up('Audit');
TABLE delivered;

-- A handler cannot leave its role.
SET ROLE regress_daemon_author;
CREATE FUNCTION leave(event) RETURNS void LANGUAGE sql AS 'RESET ROLE';
SELECT create_subscription('Leave', 'leave', paused => true);
RESET ROLE;
CALL catch_up('Leave') :refused

-- A renamed owner is followed.
ALTER ROLE regress_daemon_author RENAME TO regress_daemon_writer;
CALL tick(1, 'a');
CALL catch_up('Whose');
SELECT who FROM whose;

-- Replacing keeps the owner, and needs its rights.
SELECT create_subscription('Leave', 'note', replace => true);
SELECT owner FROM projections WHERE name = 'Leave';
SELECT owner AS store_owner FROM stores \gset
SET ROLE :store_owner;
SELECT create_subscription('Leave', 'leave', replace => true) :refused
RESET ROLE;

-- Rules that delete need that right from the start.
CREATE TABLE kept (tenant_id text, id text, PRIMARY KEY (tenant_id, id));
GRANT SELECT, INSERT, UPDATE ON kept TO regress_daemon_writer;
SET ROLE regress_daemon_writer;
SELECT create_table_projection('Kept', 'kept', '{"tick": "DELETE"}', paused => true) :refused
RESET ROLE;

\i :top/sql/include/teardown.psql
