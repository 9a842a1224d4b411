-- rebuild(online => true) merges only the differences into the table.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql
SET client_min_messages = warning;
CALL quick_store('es', 'conjoined');
CREATE TABLE accounts (
	tenant_id text, id text, balance numeric DEFAULT 0, remark text, number serial, PRIMARY KEY (tenant_id, id));
CREATE TABLE remarks (tenant_id text, id text, FOREIGN KEY (tenant_id, id) REFERENCES accounts ON DELETE CASCADE);
CREATE FUNCTION define(amount text) RETURNS void LANGUAGE sql AS $$
	SELECT create_table_projection('Accounts', 'accounts', jsonb_build_object('paid', 'balance = balance + ' || amount),
		on_error => 'dead_letter', paused => true, replace => true)
$$;
CREATE VIEW scratch AS SELECT (SELECT count(*) FROM scratch_state) + (SELECT count(*) FROM scratch_row);
SELECT define($$(e.data->>'Amount')::numeric$$);
SELECT count(append(stream, 'paid', '{"Amount": 1}', tenant)) FROM unnest('{a,b}'::text[]) tenant, unnest('{x,y,z,x}'::text[]) stream;
SELECT append('x', 'paid', '{"Amount": "1,000"}', 'a'), append('y', 'paid', '{"Amount": "many"}', 'a');
CALL catch_up('Accounts');

-- One tenant.  Equal rows are not written, other columns keep their values, and so do other tables.
INSERT INTO remarks VALUES ('a', 'x');
UPDATE accounts SET remark = 'typed';
UPDATE accounts SET balance = -1 WHERE id = 'x';
DELETE FROM accounts WHERE id = 'y';
INSERT INTO accounts VALUES ('a', 'stray');
CREATE TABLE before AS SELECT tenant_id, id, number AS drawn, xmin AS written FROM accounts;
SELECT rebuild('Accounts', 'a', online => true);
CALL catch_up('Accounts');
SELECT wait_for_rebuild('Accounts', 'a');
SELECT tenant_id, id, balance, remark, number = drawn, a.xmin = written FROM accounts a LEFT JOIN before USING (tenant_id, id) ORDER BY 1, 2;
TABLE remarks;
SELECT seq_id FROM letters;

-- New rules.  A dead letter is applied if it can be, and otherwise stays.
BEGIN;
SELECT define($$replace(e.data->>'Amount', ',', '')::numeric$$);
SELECT rebuild('Accounts', online => true);
SELECT mode, progress FROM shards;
SELECT rebuild('Accounts', 'a', online => true) :refused
ROLLBACK;
BEGIN;
SELECT define($$replace(e.data->>'Amount', ',', '')::numeric$$);
SELECT rebuild('Accounts', online => true);
COMMIT;
CALL catch_up('Accounts');
SELECT tenant_id, id, balance FROM accounts ORDER BY 1, 2;
SELECT seq_id FROM letters;

-- A cancel leaves the rows, and so does a drop.
BEGIN;
SELECT define('0');
SELECT rebuild('Accounts', online => true);
SELECT cancel_rebuild('Accounts'), cancel_rebuild('Accounts');
COMMIT;
SELECT wait_for_rebuild('Accounts');
BEGIN;
SELECT rebuild('Accounts', online => true);
SELECT drop_projection('Accounts');
COMMIT;
SELECT sum(balance), (TABLE scratch), (SELECT count(*) FROM rebuild_state) FROM accounts;

-- What is refused.
SELECT create_projection('Seen', 'note', '{seen}', paused => true);
SELECT rebuild('Seen', online => true) :refused
CREATE TABLE routed (id text PRIMARY KEY, n integer DEFAULT 0);
SELECT create_table_projection('Routed', 'routed',
	$${"paid": [{"where": "n = 0", "set": "n = 1"}, {"key": "'rest'", "set": "n = n + 1"}]}$$, key => 'e.stream_id', paused => true);
CALL catch_up('Routed');
SELECT count(*) FROM verify('Routed');
SELECT rebuild('Routed', online => true) :refused
SELECT rebuild('Routed', 'a', 'x', online => true) :refused
SELECT rebuild('Routed');
SELECT cancel_rebuild('Routed') :refused
SELECT wait_for_rebuild('Routed') :refused

-- Nor does it merge into rows that someone else writes.
CREATE TABLE es.mt_doc_inline (tenant_id varchar, id varchar, data jsonb NOT NULL, mt_version bigint, PRIMARY KEY (tenant_id, id));
SELECT create_document_projection('Inline', members => '"N" int DEFAULT 0', rules => '{"paid": "N = N + 1"}',
	start_from => 'inline_to_async', paused => true);
SELECT rebuild('Inline', online => true) :refused
TRUNCATE accounts CASCADE;
SELECT define('1 / (e.version - 2)');
CALL catch_up('Accounts');
BEGIN;
UPDATE es.mt_event_progression SET last_seq_id = last_seq_id + 1 WHERE name = 'Accounts:All';
SELECT rebuild('Accounts', online => true) :refused
ROLLBACK;

-- It starts again, under a new id, after whatever its slices may have seen differently.
BEGIN;
SELECT rebuild('Accounts', online => true);
CREATE TABLE ids AS SELECT id FROM rebuild_state;
SELECT discard_dead_letters('Accounts');
INSERT INTO ids SELECT id FROM rebuild_state;
SELECT create_upcaster('old', 'paid'), drop_upcaster('old');
INSERT INTO ids SELECT id FROM rebuild_state;
SELECT count(DISTINCT id) FROM ids;
ROLLBACK;
\i :top/sql/include/teardown.psql
