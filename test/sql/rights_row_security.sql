-- Document tables under the policy of Marten's UseRowLevelSecurity().
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CREATE ROLE regress_daemon_app;
CREATE SCHEMA es AUTHORIZATION regress_daemon_app;
GRANT ALL ON SCHEMA test TO regress_daemon_app;
SET ROLE regress_daemon_app;
CALL quick_store('es', 'conjoined');
CREATE TABLE es.mt_doc_tally (tenant_id varchar, id varchar, data jsonb NOT NULL, mt_version bigint NOT NULL,
	PRIMARY KEY (tenant_id, id));
ALTER TABLE es.mt_doc_tally ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY marten_tenant_isolation ON es.mt_doc_tally
	USING (tenant_id = (SELECT current_setting('shop.tenant')))
	WITH CHECK (tenant_id = (SELECT current_setting('shop.tenant')));
CREATE TYPE tally AS ("N" integer);
SELECT create_document_projection('Tally', shape => 'tally', paused => true,
	rules => '{"tick": "N = coalesce(N, 0) + 1", "gone": "DELETE"}');
RESET ROLE;
CREATE VIEW tallies AS SELECT tenant_id, id, data->'N' FROM es.mt_doc_tally ORDER BY 1, 2;

-- One batch inserts, updates and deletes the documents of several tenants.
SELECT count(append(stream, 'tick', '{}', tenant))
FROM unnest('{s,t}'::text[]) stream, unnest('{a,b,a,c}'::text[]) tenant;
CALL catch_up();
SELECT append('s', 'tick', '{}', 'b'), append('t', 'gone', '{}', 'a'), append('s', 'tick', '{}', 'c');
CALL catch_up();
TABLE tallies;

-- The caller's own tenant neither matters nor changes.
SET shop.tenant = 'b';
SELECT rebuild('Tally');
TABLE tallies;
CALL catch_up();
SELECT rebuild('Tally', 'a');
TABLE tallies;
CALL catch_up();
SELECT rebuild('Tally', 'c', 's');
TABLE tallies;
SHOW shop.tenant;

-- Rows that a policy hides are rows all the same.
SET shop.tenant = 'nobody';
SET ROLE regress_daemon_app;
SELECT drop_projection('Tally');
SELECT create_document_projection('Tally', shape => 'tally', rules => '{"tick": "N = 1"}', paused => true) :refused

-- A rebuild that cannot clear them would count twice.
SELECT create_document_projection('Tally', shape => 'tally', rules => '{"tick": "N = 1"}', paused => true, keep_rows => true);
CREATE POLICY keep_t ON es.mt_doc_tally AS RESTRICTIVE FOR DELETE USING (id <> 't');
SELECT rebuild('Tally') :refused
SELECT rebuild('Tally', 'b') :refused
SELECT rebuild('Tally', 'a');

\i :top/sql/include/teardown.psql
