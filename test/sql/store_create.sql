-- create_store() and detach_store().
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CREATE FUNCTION layout(store regnamespace) RETURNS TABLE (relation name, definition text) LANGUAGE sql AS $$
	SELECT relname, pg_get_constraintdef(k.oid) FROM pg_class c JOIN pg_constraint k ON conrelid = c.oid
	WHERE relnamespace = store AND contype IN ('p', 'f') AND relname IN ('mt_events', 'mt_streams')
	UNION ALL
	SELECT relname, 'PARTITION BY ' || pg_get_partkeydef(oid) FROM pg_class WHERE relnamespace = store AND relkind = 'p'
	ORDER BY 1, 2
$$;

-- By default: one tenant, uuid streams, and Marten's tables and columns.
SELECT create_store('plain');
SELECT relname, string_agg(attname, ' ' ORDER BY attnum)
FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
WHERE relnamespace = 'plain'::regnamespace AND relkind = 'r' AND attnum > 0 GROUP BY 1 ORDER BY 1;
SELECT * FROM layout('plain');
SELECT pg_get_serial_sequence('plain.mt_events', 'seq_id');

-- The other shapes.  Option words match in any case.
SELECT create_store('plain_text', stream_identity => 'text');
SELECT create_store('joined', 'conjoined');
SELECT create_store('joined_text', 'Conjoined', 'TEXT');
SELECT create_store('parted', 'partitioned');
SELECT create_store('parted_text', 'partitioned', 'text');
SELECT * FROM layout('joined');
SELECT * FROM layout('parted');
SELECT store, tenancy, stream_identity, json_casing, append_mode, gap_grace, owner = current_user::regrole, problem
FROM stores ORDER BY store COLLATE "C";

-- The same call again keeps events and options; another shape is refused.
SELECT attach_store('plain_text', json_casing => 'camel');
CALL tick(2, store => 'plain_text');
SELECT create_store('plain_text', stream_identity => 'text');
SELECT json_casing, (SELECT count(*) FROM plain_text.mt_events) FROM stores WHERE store = 'plain_text';
SELECT create_store('plain_text') :refused
SELECT create_store('plain_text', 'conjoined', 'text') :refused

-- A schema that exists is used.
SELECT create_store('test');
SELECT to_regclass('test.mt_events');

-- A bad argument, or a rollback, leaves no schema.
SELECT create_store('other', tenancy => 'multi') :refused
SELECT create_store('other', stream_identity => 'int') :refused
SELECT create_store('') :refused
\set VERBOSITY terse
SELECT create_store('pg_other') :refused
\set VERBOSITY default
BEGIN;
SELECT create_store('other');
ROLLBACK;
SELECT to_regnamespace('other'), count(*) FROM stores WHERE store = 'other';

-- Among several stores, one must be named.
SELECT append('s', 'tick', '{}') :refused
SELECT detach_store() :refused
SELECT detach_store('other') :refused

-- Detaching forgets the store and its projections, and removes no data.
SELECT create_subscription('Audit', 'note', store => 'plain_text', paused => true);
CALL catch_up('Audit', store => 'plain_text');
SELECT detach_store('plain_text');
SELECT (SELECT count(*) FROM stores WHERE store = 'plain_text'), (SELECT count(*) FROM projections),
	   (SELECT count(*) FROM plain_text.mt_events);
SELECT * FROM progression('plain_text');

-- A store whose schema is gone says so, and can still be detached.
SET client_min_messages = warning;
DROP SCHEMA plain CASCADE;
RESET client_min_messages;
SELECT problem FROM stores WHERE store = 'plain';
SELECT detach_store('plain');

\i :top/sql/include/teardown.psql
