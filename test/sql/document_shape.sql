-- Marten documents from rules over a composite type.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
CREATE DOMAIN amount AS numeric(8, 2) DEFAULT 0 CHECK (VALUE >= 0);
CREATE TYPE address AS ("City" text, "Zip" integer);
CREATE TYPE account AS (
	"Owner" text, "Balance" amount, "Tags" text[], "Address" address, "Extra" jsonb, "Open" boolean,
	"Since" timestamptz, "Version" integer);
SELECT create_document_projection('Account', shape => 'account', on_error => 'dead_letter', paused => true, rules => jsonb_build_object(
	'opened', $$"Owner" = e.data->>'Owner', "Open" = true, "Since" = '2024-01-01 12:00+00',
				"Address"."City" = 'Oslo', "Extra" = e.data$$,
	'paid', $$"Balance" = "Balance" + (e.data->'Amount')::numeric, "Tags" = "Tags" || e.type$$,
	'closed', 'DELETE'));

-- A document starts with NULLs and domain defaults.  The domain refuses event 4 alone.
SELECT count(append(s, t, d::jsonb)) FROM (VALUES
	('a', 'opened', '{"Owner": "say \"hi\""}'), ('a', 'paid', '{"Amount": 1.005}'), ('b', 'paid', '{"Amount": 2}'),
	('a', 'paid', '{"Amount": -5}'), ('a', 'paid', '{"Amount": 10}'), ('c', 'opened', '{}'), ('c', 'closed', '{}')) v(s, t, d);
CALL catch_up('Account');
SELECT id, mt_version, data FROM es.mt_doc_account ORDER BY id;
TABLE letters;

-- A stored document keeps the keys that the shape lacks, until it is deleted.  A key that it lacks has its default.
UPDATE es.mt_doc_account SET data = data || '{"Foreign": [1]}';
INSERT INTO es.mt_doc_account (id, data) VALUES ('d', '{"Id": "d"}');
SELECT count(append(s, t, '{"Amount": 1}')) FROM (VALUES ('a', 'paid'), ('b', 'closed'), ('b', 'paid'), ('d', 'paid')) v(s, t);
CALL catch_up('Account');
SELECT id, mt_version, data FROM es.mt_doc_account ORDER BY id;

-- A stored document that does not fit the shape fails its own events, and no others.
UPDATE es.mt_doc_account SET data = data || '{"Balance": "much"}' WHERE id = 'b';
SELECT count(append(s, 'paid', '{"Amount": 1}')) FROM unnest('{a,b,d}'::text[]) s;
CALL catch_up('Account');
SELECT id, data->'Balance' FROM es.mt_doc_account ORDER BY id;
TABLE letters;

-- A compacted stream restarts from its snapshot.
SELECT append('a', 'Compacted<Account>', '{"Snapshot": {"Balance": 500}}'), append('a', 'paid', '{"Amount": 1}');
CALL catch_up('Account');
SELECT data->'Balance', data->'Owner', mt_version FROM es.mt_doc_account WHERE id = 'a';

-- The options of the other form, and the other forms of rule.  An attribute needs no quotes.
CREATE DOMAIN counter AS integer DEFAULT 0;
CREATE TYPE tally AS ("Count" counter);
CREATE TABLE tallies (LIKE es.mt_doc_account INCLUDING ALL, count integer);
SELECT create_document_projection('Tally', shape => 'tally', target => 'test.tallies', paused => true,
	key => $$ARRAY['all', e.stream_id]$$, columns => $$count = (data->'Count')::int$$, rules => $${
		"opened": "Count = Count + 1",
		"paid": {"set": "\"Count\" = \"Count\" + 1", "where": "(e.data->'Amount')::numeric > 0", "insert": false},
		"closed": {"set": "\"Count\" = \"Count\" + 1", "key": "'closed'"}
	}$$);
CALL catch_up('Tally');
SELECT id, data, count, mt_version FROM tallies ORDER BY id;
SELECT kind, shape, key, columns FROM projections WHERE name = 'Tally';

-- Refusals.
SELECT create_document_projection('Bad', shape => 'integer', rules => '{"a": "DELETE"}') :refused
SELECT create_document_projection('Bad', shape => 'tally', rules => '{"a": "Total = 1"}') :refused
SELECT create_document_projection('Bad', shape => 'tally', rules => '{"a": "\"Count\" = e.type"}') :refused
SELECT create_document_projection('Bad', shape => 'tally', rules => '{"a": "\"Count\" = 1, \"Count\" = 2"}') :refused
SELECT to_regclass('es.mt_doc_bad');

\i :top/sql/include/teardown.psql
