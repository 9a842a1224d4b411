-- One role's stores and composites take nothing from another's.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CREATE ROLE regress_daemon_user;
GRANT ALL ON SCHEMA test TO regress_daemon_user;
CALL quick_store('es');
SELECT detach_store('es');
CREATE SEQUENCE secret;

SET ROLE regress_daemon_user;
CREATE TABLE es (id bigserial PRIMARY KEY, stream text, kind text, payload jsonb);
SELECT attach_table('es', 'seq_id = id, stream_id = stream, type = kind, data = payload');
RESET ROLE;

-- A mapped store does not stand in for Marten's schema of the same name.
SELECT attach_store('es') :refused
SELECT create_store('es', stream_identity => 'text') :refused

-- Nor does it show the value of a sequence that its owner may not read.
SET ROLE regress_daemon_user;
ALTER TABLE es ALTER id SET DEFAULT nextval('secret');
SELECT code, detail FROM health() WHERE store = 'es';
SELECT detach_store('es');
RESET ROLE;

-- The owner of all members controls their composite, whoever made it.
SELECT attach_store('es');
GRANT USAGE ON SCHEMA es TO regress_daemon_user;
GRANT SELECT ON es.mt_events, es.mt_streams TO regress_daemon_user;
SET ROLE regress_daemon_user;
SELECT create_subscription(name, 'note', paused => true) FROM unnest('{A,B}'::text[]) AS name;
RESET ROLE;
SELECT create_subscription('Other', 'note', paused => true);
SELECT create_composite('C', '{B,A,Other}');
SET ROLE regress_daemon_user;
SELECT drop_composite('C') :refused
RESET ROLE;
SELECT drop_composite('C'), create_composite('C', '{B,A}');
SET ROLE regress_daemon_user;
SELECT name, composite, stage FROM projections ORDER BY name;
SELECT drop_composite('C');
RESET ROLE;

SET client_min_messages = error;
SELECT detach_store('es');
DROP OWNED BY regress_daemon_user;
DROP ROLE regress_daemon_user;
\i :top/sql/include/teardown.psql
