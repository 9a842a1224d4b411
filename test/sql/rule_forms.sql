-- What each form of rule does.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');

-- A SET list sees the row as it was; a new row starts from the defaults, also after a DELETE.
CREATE TABLE balances (id text PRIMARY KEY, owner text, balance numeric NOT NULL DEFAULT 100, previous numeric);
SELECT create_table_projection('Balances', 'balances', $${
	"opened": "owner = e.data->>'Owner'",
	"paid": "balance = balance + (e.data->'Amount')::numeric, previous = balance",
	"reset": "balance = DEFAULT, (owner, previous) = (upper(balances.owner), NULL)",
	"closed": "DELETE"
}$$, paused => true);
SELECT count(append(s, t, d::jsonb)) FROM (VALUES
	('a', 'opened', '{"Owner": "x"}'), ('a', 'paid', '{"Amount": 5}'), ('a', 'paid', '{"Amount": 2.5}'),
	('b', 'paid', '{"Amount": 1}'), ('b', 'unlisted', '{}'),
	('c', 'opened', '{"Owner": "y"}'), ('c', 'closed', '{}'),
	('d', 'opened', '{"Owner": "z"}'), ('d', 'paid', '{"Amount": 9}'), ('d', 'closed', '{}'), ('d', 'paid', '{"Amount": 3}'),
	('e', 'opened', '{"Owner": "w"}'), ('e', 'paid', '{"Amount": 9}'), ('e', 'reset', '{}'),
	('f', 'closed', '{}'), ('g', 'unlisted', '{}')) v(s, t, d);
CALL catch_up('Balances');
SELECT * FROM balances ORDER BY id;

-- The next batch goes on from the stored rows.
SELECT count(append(s, t, '{"Amount": 1}')) FROM (VALUES ('a', 'paid'), ('b', 'closed'), ('d', 'closed'), ('d', 'paid')) v(s, t);
CALL catch_up('Balances');
SELECT * FROM balances ORDER BY id;

-- "*" takes every other type.  The target's id, version, type and data are not the event's.
CREATE TABLE latest (id text PRIMARY KEY, version bigint DEFAULT 0, type text, data jsonb, event_version bigint);
SELECT create_table_projection('Latest', 'latest', $${
	"closed": "type = 'gone'",
	"*": "version = version + 10, type = e.type, data = e.data, event_version = e.version"
}$$, paused => true);
CALL catch_up('Latest');
SELECT * FROM latest WHERE id IN ('a', 'c', 'g') ORDER BY id;

-- In an array the first rule whose "where" holds applies; NULL does not hold.  "insert": false makes no row.
CREATE TABLE stock (id text PRIMARY KEY, units integer DEFAULT 0, note text);
SELECT create_table_projection('Stock', 'stock', $${
	"stocked": {"set": "units = units + (e.data->'N')::int", "where": "(e.data->'N')::int > 0"},
	"taken": [
		{"delete": true, "where": "units = (e.data->'N')::int"},
		{"set": "units = units - (e.data->'N')::int", "where": "units > (e.data->'N')::int"},
		"note = 'short'"
	],
	"labelled": {"set": "note = 'label'", "insert": false}
}$$, paused => true);
SELECT count(append(s, t, jsonb_strip_nulls(jsonb_build_object('N', n)))) FROM (VALUES
	('exact', 'stocked', 2), ('exact', 'taken', 2), ('left', 'stocked', 5), ('left', 'taken', 2), ('left', 'labelled', 0),
	('short', 'stocked', 1), ('short', 'taken', 2), ('zero', 'stocked', 0), ('null', 'stocked', NULL),
	('never', 'labelled', 0)) v(s, t, n);
CALL catch_up('Stock');
SELECT * FROM stock ORDER BY id;

-- Rules are SQL: subscripts, fields, functions of the whole event, subqueries, assignment casts.
CREATE TYPE pair AS (low integer, high integer);
CREATE TABLE rates (currency text, rate numeric);
INSERT INTO rates VALUES ('EUR', 2.5);
CREATE TABLE mixed (
	id text PRIMARY KEY, slots integer[] DEFAULT '{0,0}', bounds pair, doc jsonb DEFAULT '{}', label text,
	whole integer, cents numeric(6, 2), doubled numeric GENERATED ALWAYS AS (cents * 2) STORED, earlier numeric);
CREATE FUNCTION describe(e event, id text) RETURNS text IMMUTABLE LANGUAGE sql AS $$ SELECT e.type || ' on ' || id $$;
SELECT create_table_projection('Mixed', 'mixed', jsonb_build_object('priced', $$
	slots[e.version::int] = 7, bounds.high = e.version, doc['v' || e.version] = e.data->'Price',
	label = describe(e, id), whole = (e.data->'Price')::numeric, earlier = doubled,
	cents = (e.data->'Price')::numeric * (SELECT rate FROM rates WHERE currency = e.data->>'Currency')
$$), paused => true);
SELECT count(append('p', 'priced', jsonb_build_object('Price', p, 'Currency', 'EUR'))) FROM unnest('{1.111,2.555}'::numeric[]) p;
CALL catch_up('Mixed');
TABLE mixed;

-- A row is written once a batch, and rows that no event names are left alone.
CREATE TABLE counts (gone integer, id text PRIMARY KEY, n integer DEFAULT 0);
ALTER TABLE counts DROP gone;
INSERT INTO counts VALUES ('s', 100), ('other', 1);
SELECT create_table_projection('Counts', 'counts', '{"tick": "n = n + 1"}', paused => true, keep_rows => true,
							   batch_size => 1000);
CALL tick(50);
CALL catch_up('Counts');
SELECT id, n, ctid FROM counts ORDER BY id;

-- A change of the target is followed.
ALTER TABLE counts ALTER n TYPE numeric(6, 1), ADD added text DEFAULT 'new';
CALL tick(1, stream => 't');
CALL catch_up('Counts');
SELECT * FROM counts ORDER BY id;
TABLE letters;

-- The empty rule makes a row and never writes it again, so a table may have keys alone.
CREATE TABLE known (id text PRIMARY KEY);
SELECT create_table_projection('Known', 'known', '{"met": "", "left": "DELETE", "*": {"set": " ", "insert": false}}', paused => true);
SELECT append('k1', 'met', '{}'), append('k2', 'met', '{}');
CALL catch_up('Known');
SELECT append('k1', 'met', '{}'), append('k2', 'left', '{}'), append('k3', 'met', '{}');
CALL catch_up('Known');
SELECT ctid, id FROM known ORDER BY id;
SELECT count(*) FROM verify('Known');

-- "update": false holds only where there is no row, so the next rule gets the others.
CREATE TABLE firsts (id text PRIMARY KEY, first bigint, later integer DEFAULT 0);
SELECT create_table_projection('Firsts', 'firsts', $${
	"met": [{"set": "first = e.version", "update": false}, "later = later + 1"],
	"left": {"set": "first = -1", "update": false}}$$, paused => true);
CALL catch_up('Firsts');
SELECT * FROM firsts ORDER BY id;
SELECT create_table_projection('Firsts', 'firsts', '{"met": {"set": "first = 1", "update": false, "insert": false}}', replace => true) :refused
SELECT create_table_projection('Firsts', 'firsts', '{"met": {"delete": true, "update": false}}', replace => true) :refused

\i :top/sql/include/teardown.psql
