-- A store reaches no table that its owner could not, and its owner can use what is made for it.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CREATE ROLE regress_daemon_keeper;
CREATE ROLE regress_daemon_other;
CREATE SCHEMA es AUTHORIZATION regress_daemon_keeper;
CREATE SCHEMA theirs AUTHORIZATION regress_daemon_other;
GRANT USAGE ON SCHEMA es, theirs, test TO PUBLIC;
CREATE TABLE theirs.registry (partition_value varchar PRIMARY KEY, partition_suffix varchar);
ALTER TABLE theirs.registry OWNER TO regress_daemon_other;

-- Another role's tenant registry is read, and written, only with the rights to it.
SET ROLE regress_daemon_keeper;
CALL quick_store('es', 'partitioned');
SELECT attach_store('es', tenant_registry => 'theirs.registry') :refused
SET ROLE regress_daemon_other;
GRANT SELECT ON theirs.registry TO regress_daemon_keeper;
SET ROLE regress_daemon_keeper;
SELECT attach_store('es', tenant_registry => 'theirs.registry');
SELECT create_tenant('a') :refused
SET ROLE regress_daemon_other;
GRANT INSERT, UPDATE ON theirs.registry TO regress_daemon_keeper;
SET ROLE regress_daemon_keeper;
SELECT create_tenant('a');
TABLE theirs.registry;
SET ROLE regress_daemon_other;
REVOKE ALL ON theirs.registry FROM regress_daemon_keeper;
SET ROLE regress_daemon_keeper;
SELECT code, detail FROM health() WHERE store = 'es';
SELECT detach_store();

-- The same goes for tables that merely stand in the store's schema.
RESET ROLE;
ALTER TABLE es.mt_doc_deadletterevent OWNER TO regress_daemon_other;
SET ROLE regress_daemon_keeper;
SELECT attach_store('es') :refused
RESET ROLE;
SELECT attach_store('es');

-- The store's owner reads and cleans a document table that a superuser has made, and no more.
CREATE TYPE tally AS ("N" integer);
SELECT create_document_projection('Tally', shape => 'tally', rules => '{"tick": "N = 1"}', paused => true);
SELECT string_agg(p, ' ') FROM unnest('{SELECT,INSERT,UPDATE,DELETE,TRUNCATE,REFERENCES,TRIGGER}'::text[]) p
WHERE has_table_privilege('regress_daemon_keeper', 'es.mt_doc_tally', p);

-- health() tells a role what it cannot see.
CREATE VIEW blind WITH (security_invoker) AS SELECT * FROM health() WHERE code = 'not_permitted';
GRANT SELECT ON blind TO PUBLIC;
SET ROLE regress_daemon_other;
TABLE blind;
RESET ROLE;
GRANT SELECT ON es.mt_events TO regress_daemon_other;
SET ROLE regress_daemon_other;
TABLE blind;
SET ROLE regress_daemon_keeper;
TABLE blind;

\i :top/sql/include/teardown.psql
