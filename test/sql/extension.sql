-- What CREATE EXTENSION installs.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CREATE VIEW members AS
	SELECT classid, objid, pg_describe_object(classid, objid, 0) AS object,
		   obj_description(objid, classid::regclass::name) AS comment
	FROM pg_depend
	WHERE deptype = 'e' AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'projection_daemon')
	  AND NOT (classid = 'pg_type'::regclass AND objid IN (
		  SELECT t.oid FROM pg_type t LEFT JOIN pg_class c ON c.oid = t.typrelid
		  WHERE t.typelem <> 0 OR c.relkind <> 'c'));

-- Every object has a comment.
SELECT count(*) > 40, array_agg(object) FILTER (WHERE comment IS NULL) FROM members;
SELECT obj_description('projection_daemon'::regnamespace) IS NOT NULL;

-- Everyone reads the views; nobody but the superuser touches a table.
SELECT relkind, has_table_privilege('public', oid, 'SELECT'),
	   has_table_privilege('public', oid, 'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER'),
	   string_agg(relname, ' ' ORDER BY relname)
FROM pg_class WHERE relnamespace = 'projection_daemon'::regnamespace AND relkind IN ('r', 'v')
GROUP BY 1, 2, 3 ORDER BY 1, 2, 3;

-- No column has a type that makes pg_upgrade refuse the cluster.
SELECT count(*) FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid
WHERE relnamespace = 'projection_daemon'::regnamespace
  AND format_type(atttypid, NULL) ~ '^reg(proc|oper|namespace|config|dictionary|collation)';

-- The event.
SELECT attname, atttypid::regtype FROM pg_attribute WHERE attrelid = 'event'::regclass ORDER BY attnum;

-- Outside a handler there is no shard, and no replay.
SELECT current_shard(), is_replay();

-- Without a store the views are empty, and the functions say what to do.
SELECT (SELECT count(*) FROM stores), (SELECT count(*) FROM projections), (SELECT count(*) FROM shards),
	   (SELECT count(*) FROM high_water), (SELECT count(*) FROM dead_letters);
SELECT append('s', 'tick', '{}') :refused
SELECT create_subscription('Audit', 'note') :refused
SELECT pause('Audit') :refused

-- The settings that exist with and without the preload, and their defaults.
SELECT name, boot_val, unit, context FROM pg_settings
WHERE name ~ '^projection_daemon\.' AND name <> 'projection_daemon.max_workers' ORDER BY name COLLATE "C";
SET projection_daemon.node_number = 7 :refused

-- Dropping the extension leaves the events and the positions.
CALL quick_store('es');
SELECT create_subscription('Audit', 'note', paused => true);
CALL tick(2);
CALL catch_up('Audit');
SET client_min_messages = error;
DROP EXTENSION projection_daemon CASCADE;
SELECT count(*) FROM es.mt_events;
SELECT * FROM progression('es');

-- A new installation knows no store.
CREATE EXTENSION projection_daemon;
RESET client_min_messages;
SELECT count(*) FROM stores;

-- A publication FOR ALL TABLES would refuse every DELETE from a table without a replica identity.
SELECT relname FROM pg_class c
WHERE relnamespace = 'projection_daemon'::regnamespace AND relkind = 'r' AND relreplident <> 'f'
	AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary);

\i :top/sql/include/teardown.psql
