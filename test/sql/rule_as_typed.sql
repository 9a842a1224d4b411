-- Rules and arguments as people type them give the clean result, or a message that names the cause.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
SELECT count(append(s, t, '{"Amount": 5}'))
FROM (VALUES ('a', 'money_paid'), ('a', 'money_paid'), ('b', 'money_paid'), ('b', 'closed')) v(s, t);
UPDATE es.mt_events SET mt_dotnet_type = 'Bank.Events.MoneyPaid, Bank' WHERE type = 'money_paid';

CREATE TABLE spellings (name text, rules text);
INSERT INTO spellings VALUES
	('clean', $${"money_paid": "n = n + (e.data->'Amount')::int", "closed": "DELETE"}$$),
	('upper_case', $${"money_paid": "N = N + (E.DATA->'Amount')::INT", "closed": "delete"}$$),
	('leading_set', $${"money_paid": " Set n = n + 5", "closed": " Delete "}$$),
	('set_and_line_end', $${"money_paid": "SET\r\n\tn = n + 5\r\n", "closed": "DELETE\r\n"}$$),
	('semicolon', $${"money_paid": "n = n + 5; ", "closed": "DELETE;"}$$),
	('sql_comment', $${"money_paid": "/* add */ n = n + 5 -- five", "closed": "DELETE"}$$),
	('semicolon_comment', $${"money_paid": "n = n + 5; -- five", "closed": "DELETE -- gone"}$$),
	('quoted_column', $${"money_paid": "\"n\" = quoted_column.\"n\" + 5", "closed": "DELETE"}$$),
	('column_like_set', $${"money_paid": "settled = true, n = n + 5", "closed": "DELETE"}$$),
	('member_case', $${"money_paid": {"SET": "n = n + 5", "Where": "true"}, "closed": {"Delete": true}}$$),
	('leading_where', $${"money_paid": {"set": "SET n = n + 5;", "where": "WHERE n >= 0;"}, "closed": ["DELETE"]}$$),
	('crlf', E'\r\n{\r\n\t"money_paid": "n = n + 5",\r\n\t"closed": "DELETE"\r\n}\r\n'),
	('line_end_in_rule', E'{"money_paid": "n = n\r\n\t+ 5", "closed": "DELETE"}'),
	('byte_order_mark', U&'\FEFF{"money_paid": "n = n + 5", "closed": "DELETE"}');
CREATE FUNCTION register(name text, rules text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE format('CREATE TABLE %I (id text PRIMARY KEY, n integer DEFAULT 0, settled boolean)', name);
	PERFORM create_table_projection(name, name, rules, paused => true);
	RETURN NULL;
EXCEPTION WHEN OTHERS THEN
	RETURN SQLERRM;
END $$;
CREATE FUNCTION totals(target regclass, OUT totals text) LANGUAGE plpgsql AS $$
BEGIN
	EXECUTE format('SELECT string_agg(id || ''='' || n, '' '' ORDER BY id) FROM %s', target) INTO totals;
END $$;

-- None is refused, and each gives a=10.
SELECT name, refusal FROM spellings, register(name, rules) refusal WHERE refusal IS NOT NULL;
CALL catch_up();
SELECT totals(tables[1]::regclass), count(*) FROM projections GROUP BY 1;

-- An event type spelt as .NET or a careless hand would: a warning gives the stored spelling, and so does health().
SELECT register('class_name', '{"MoneyPaid": "n = n + 5"}');
SELECT register('full_name', '{"Bank.Events.MoneyPaid": "n = n + 5"}');
SELECT register('upper_type', '{"MONEY_PAID": "n = n + 5"}');
SELECT register('padded_type', '{" money_paid": "n = n + 5"}');
SELECT create_subscription('Filtered', 'note', event_types => '{MoneyPaid}', paused => true);
SELECT projection, detail, remedy FROM health() WHERE code = 'unmatched_event_type' ORDER BY 1;

-- Where no event can tell, a name that looks like a class still gets a hint.
SELECT register('no_events', '{"MoneyReturned": "n = n - 5"}');

-- Slips that are refused.
CREATE TABLE "Totals" (id text PRIMARY KEY, "Sum" integer DEFAULT 0);
SELECT create_table_projection('Totals', '"Totals"', '{"money_paid": "DELETE"};') :refused
SELECT create_table_projection('Totals', '"Totals"', '{"money_paid": "\"Totals\".\"Sum\" = 1"}') :refused
SELECT create_table_projection('Totals', '"Totals"', '{"money_paid": "\"Sum\" = 1,"}') :refused
SELECT create_table_projection('Totals', '"Totals"', '{"money_paid": "\"Sum\" = 1",}') :refused
SELECT create_table_projection('Totals', '"Totals"', $${'money_paid': 'DELETE'}$$) :refused
SELECT create_table_projection('Totals', '"Totals"', '{“money_paid”: “DELETE”}') :refused
SELECT create_table_projection('Totals', '"Totals"', $${"money_paid": "\"Sum\" = e.data->'Amount'::int"}$$) :refused
SELECT create_table_projection('Totals', '"Totals"', $${"money_paid": "\"Sum\" = (data->'Amount')::int"}$$) :refused

-- Names: a target or store that is qualified or quoted, a column without its quotes, a key with a semicolon,
-- and option words in any case.
SELECT create_table_projection('Totals', 'TEST."Totals"', '{"money_paid": "Sum = Sum + 5"}',
							   key => E'E.Stream_Id;\r\n', store => '"es"', on_error => 'PAUSE', start_from => 'Beginning',
							   paused => true);
CALL catch_up('TOTALS', store => 'ES');
SELECT * FROM "Totals" ORDER BY id;
SELECT store, name, on_error, start_from FROM projections WHERE name = 'Totals';

-- A member whose name is a keyword is never taken for the keyword in silence.
\set members '$$"User" text, "LocalTime" text, "Default" text, "Null" text, "Order" integer, "Größe" text, "Prev" text$$'
SELECT create_document_projection('Words', members => :members, rules => '{"closed": "Prev = User"}') :refused
SELECT create_document_projection('Words', members => :members, rules => '{"closed": "Prev = upper(localtime::text)"}') :refused
SELECT create_document_projection('Words', members => :members, rules => '{"closed": "Prev = Default"}') :refused
SELECT create_document_projection('Words', members => :members,
	rules => '{"closed": {"set": "Prev = Prev", "where": "Prev IS DISTINCT FROM Null"}}') :refused
SELECT create_document_projection('Words', members => :members, rules => '{"closed": "Größe = Prev, Order = 1"}') :refused
SELECT create_document_projection('Words', members => :members, paused => true, rules => $${
	"money_paid": "\"User\" = 'ann', \"Default\" = DEFAULT, \"Order\" = (SELECT n FROM generate_series(1, 2) n order by n desc LIMIT 1)",
	"closed": "Prev = \"User\", \"Null\" = (USER = session_user)::text"}$$);
SELECT "row" FROM preview('Words', 'b');

\i :top/sql/include/teardown.psql
