-- verify() compares the stored rows with what the events up to the position give.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql
CALL quick_store('es', 'conjoined');
CREATE TABLE accounts (
	tenant_id text, id text, balance numeric DEFAULT 0, moves integer DEFAULT 0,
	remark text, number serial, opened timestamptz DEFAULT clock_timestamp(), PRIMARY KEY (tenant_id, id));
SELECT create_table_projection('Accounts', 'accounts', $${
	"paid": "balance = balance + (e.data->>'Amount')::numeric, moves = moves + 1", "closed": "delete"}$$, include_archived => false, paused => true);
SELECT count(append(stream, 'paid', '{"Amount": 1.0}', tenant))
FROM unnest('{a,b}'::text[]) tenant, unnest('{w,x,y,z,x}'::text[]) stream;
SELECT append('z', 'closed', '{}', 'a'), append('x', 'paid', '{"Amount": "many"}', 'a');
CALL catch_up('Accounts');

-- Neither a dead letter, nor an event above the position, nor a column without a rule, nor a scale is a difference.
SELECT append('w', 'paid', '{"Amount": 1}', 'a');
UPDATE accounts SET remark = 'typed', balance = round(balance, 3);
SELECT last_value AS drawn FROM accounts_number_seq \gset
SELECT * FROM verify('Accounts');
SELECT last_value = :drawn FROM accounts_number_seq;

UPDATE accounts SET moves = 7 WHERE id = 'x';
DELETE FROM accounts WHERE (tenant_id, id) = ('a', 'y');
INSERT INTO accounts (tenant_id, id) VALUES ('a', 'z');
BEGIN READ ONLY;
SELECT * FROM verify('Accounts');
COMMIT;
SELECT count(*) FROM verify('Accounts', max_rows => 1);
SELECT tenant_id, key, difference FROM verify('Accounts', 'b');
SELECT tenant_id, key, difference FROM verify('Accounts', 'a', 'y');
SELECT * FROM verify('Accounts', stream => 'nobody') :refused

-- Other rules, as text or jsonb.  An event that fails is reported with its row, or without if it has no key.
SELECT key, difference, members, computed FROM verify('Accounts', 'b', rules => '{"paid": "moves = 1 / (2 - e.version)"}');
SELECT key, difference, computed FROM verify('Accounts', tenant => 'b', rules => '{"paid": {"set": "moves = 1", "key": "nullif(e.stream_id, ''x'')"}}'::jsonb);
SELECT rules->>'closed' FROM projections;

-- Archiving a stream leaves its row, which is no difference.
BEGIN;
UPDATE es.mt_streams SET is_archived = true WHERE id = 'x';
UPDATE es.mt_events SET is_archived = true WHERE stream_id = 'x';
SELECT key FROM verify('Accounts', 'b');
ROLLBACK;

-- What cannot be computed apart from the table is refused.
CREATE FUNCTION peek() RETURNS bigint STABLE LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM accounts); END';
CREATE FUNCTION seven() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN INSERT INTO poison DEFAULT VALUES; RETURN 7; END';
SELECT create_projection('Seen', 'note', '{seen}', paused => true);
SELECT * FROM verify('Seen') :refused
\set VERBOSITY terse
SELECT * FROM verify('Accounts', rules => '{"paid": "moves = (SELECT count(*) FROM accounts)"}') :refused
SELECT * FROM verify('Accounts', rules => '{"paid": "moves = peek()"}') :refused
SELECT * FROM verify('Accounts', rules => '{"paid": "moves = length(remark)"}') :refused
SELECT key FROM verify('Accounts', 'b', 'x', rules => '{"paid": "moves = seven()"}');
SELECT count(*) FROM poison;

-- The store's owner controls the projection, but may neither run code as its owner nor read its table.
CREATE ROLE regress_daemon_store;
GRANT USAGE ON SCHEMA test, es TO regress_daemon_store;
ALTER TABLE es.mt_events OWNER TO regress_daemon_store;
SET ROLE regress_daemon_store;
SELECT * FROM verify('Accounts', rules => '{"paid": "moves = 1"}') :refused
SELECT * FROM verify('Accounts') :refused
RESET ROLE;
\set VERBOSITY default
SELECT detach_store('es');

-- Documents that another daemon keeps, before the take-over: its bookkeeping is not compared.
CALL quick_store('docs', 'single', 'uuid');
CREATE FUNCTION evolve(state jsonb, e event) RETURNS jsonb LANGUAGE sql AS
	$$ SELECT jsonb_build_object('Lines', coalesce(state->'Lines', '[]') || e.data) $$;
\set one '''00000000-0000-0000-0000-000000000001'''
SELECT append(:one, 'added', jsonb_build_object('Sku', 's' || n, 'Count', n)) FROM generate_series(1, 3) n;
CREATE TABLE docs.mt_doc_order (id uuid PRIMARY KEY, data jsonb NOT NULL, mt_last_modified timestamptz, mt_version bigint);
INSERT INTO docs.mt_doc_order VALUES (:one, jsonb_build_object('Id', :one, 'Paid', true,
	'Lines', '[{"Sku": "s1", "Count": 1.00}, {"Sku": "s2", "Count": 5}]'::jsonb), '2001-01-01', 0);
INSERT INTO docs.mt_event_progression (name, last_seq_id) VALUES ('Order:All', 2);
SELECT create_document_projection('Order', 'evolve', start_from => 'existing', paused => true);
SELECT tenant_id, difference, members FROM verify('Order', stream => :one::uuid);
SELECT * FROM verify('Order', rules => '{"added": "x = 1"}') :refused
SELECT drop_projection('Order', keep_progress => false);

-- An inline projection's documents have had every event, whatever the position.
SELECT create_document_projection('Order', 'evolve', start_from => 'inline_to_async', paused => true);
SELECT append(:one, 'added', '{"Sku": "s4", "Count": 4}');
UPDATE docs.mt_doc_order SET data = jsonb_build_object('Id', id, 'Lines', (SELECT jsonb_agg(data ORDER BY seq_id) FROM docs.mt_events));
SELECT * FROM verify('Order');

-- A member of a composite is verified under its own name, unless it reads another's rows.
CREATE TABLE lines (id uuid PRIMARY KEY, n integer DEFAULT 0);
CREATE TABLE copies (LIKE lines INCLUDING ALL);
SET client_min_messages = warning;
SELECT create_table_projection('Lines', 'lines', '{"added": "n = n + 1"}', paused => true),
	create_table_projection('Copies', 'copies', '{"added": "n = (SELECT n FROM lines)"}', paused => true);
SELECT create_composite('Both', '{Lines,Copies}');
RESET client_min_messages;
CALL catch_up('Both');
SELECT * FROM verify('Lines');
SELECT * FROM verify('Copies') :refused
SELECT rebuild('Lines', online => true) :refused

-- An upcaster that fails on one event takes no other with it.
BEGIN;
SELECT create_upcaster('added', 'counted', data => 'to_jsonb(1 / (e.version - 3))');
SELECT difference, computed - 'error' FROM verify('Lines', rules => '{"counted": "n = n + 1"}');
ROLLBACK;

-- Rows that do not fit into memory are compared a slice at a time, and each is reported once.
CREATE TABLE wide (id integer PRIMARY KEY, filler text, n integer DEFAULT 0);
SELECT count(append(:one, 'filled', jsonb_build_object('Key', n % 3000))) FROM generate_series(1, 6000) n;
SELECT create_table_projection('Wide', 'wide', $${"filled": "filler = repeat('x', 1000), n = n + 1"}$$,
	key => $$(e.data->>'Key')::int$$, paused => true);
CALL catch_up('Wide');
UPDATE wide SET n = 0 WHERE id % 100 = 1;
SET maintenance_work_mem = '1MB';
SELECT difference, count(*), count(DISTINCT key) FROM verify('Wide', max_rows => NULL,
	rules => $${"filled": "filler = repeat('x', 1000), n = n + 1 / (id % 50 <> 7)::int"}$$) GROUP BY 1 ORDER BY 1;
\i :top/sql/include/teardown.psql
