-- Rules that are refused at registration, with the event type and the position.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
CREATE TABLE t (
	id text PRIMARY KEY, n integer, doubled integer GENERATED ALWAYS AS (n * 2) STORED,
	serial_no integer GENERATED ALWAYS AS IDENTITY);

-- The JSON.
SELECT create_table_projection('T', 't', '') :refused
SELECT create_table_projection('T', 't', 'n = 1') :refused
SELECT create_table_projection('T', 't', '{"a": "n = 1" "b": "n = 2"}') :refused
SELECT create_table_projection('T', 't', '["n = 1"]') :refused
SELECT create_table_projection('T', 't', '{}') :refused
SELECT create_table_projection('T', 't', '{"a": "n = 1", "a": "n = 2"}') :refused

-- The form of a rule.
SELECT create_table_projection('T', 't', '{"a": 1}') :refused
SELECT create_table_projection('T', 't', '{"a": null}') :refused
SELECT create_table_projection('T', 't', '{"a": []}') :refused
SELECT create_table_projection('T', 't', '{"a": [["n = 1"]]}') :refused
SELECT create_table_projection('T', 't', '{"a": {"where": "true"}}') :refused
SELECT create_table_projection('T', 't', '{"a": {"set": "n = 1", "delete": true}}') :refused
SELECT create_table_projection('T', 't', '{"a": {"delete": false}}') :refused
SELECT create_table_projection('T', 't', '{"a": {"set": "n = 1", "when": "true"}}') :refused
SELECT create_table_projection('T', 't', '{"a": {"set": "n = 1", "set": "n = 2"}}') :refused
SELECT create_table_projection('T', 't', '{"a": {"set": {"n": 1}}}') :refused
SELECT create_table_projection('T', 't', '{"a": {"set": "n = 1", "insert": "no"}}') :refused

-- Syntax: a rule is one SET list and nothing more.
SELECT create_table_projection('T', 't', '{"a": "n = 1", "b": "n = n + * 2"}') :refused
SELECT create_table_projection('T', 't', '{"a": "n = (1"}') :refused
SELECT create_table_projection('T', 't', '{"a": "n += 1"}') :refused
SELECT create_table_projection('T', 't', '{"a": "n = 1 WHERE n > 0"}') :refused
SELECT create_table_projection('T', 't', '{"a": "n = 1 FROM seen"}') :refused
SELECT create_table_projection('T', 't', '{"a": "n = 1 RETURNING n"}') :refused
SELECT create_table_projection('T', 't', '{"a": "n = 1;SELECT 2"}') :refused
SELECT create_table_projection('T', 't', '{"a": "UPDATE t SET n = 1"}') :refused
SELECT create_table_projection('T', 't', '{"a": "DELETE WHERE n = 0"}') :refused

-- Names and types.
SELECT create_table_projection('T', 't', '{"a": "n = 1, m = 2"}') :refused
SELECT create_table_projection('T', 't', '{"a": "n = m"}') :refused
SELECT create_table_projection('T', 't', '{"a": "n = e.amount"}') :refused
SELECT create_table_projection('T', 't', '{"a": "n = seq_id"}') :refused
SELECT create_table_projection('T', 't', '{"a": "n = missing(e)"}') :refused
SELECT create_table_projection('T', 't', $${"a": "n = e.data->>'N'"}$$) :refused
SELECT create_table_projection('T', 't', $${"a": "n = 'many'"}$$) :refused
SELECT create_table_projection('T', 't', '{"a": "n = sum(n)"}') :refused
SELECT create_table_projection('T', 't', '{"a": "n = generate_series(1, 2)"}') :refused
SELECT create_table_projection('T', 't', '{"a": "n = $2"}') :refused
SELECT create_table_projection('T', 't', '{"a": "n = length(ctid::text)"}') :refused

-- Columns that a rule may not set.
SELECT create_table_projection('T', 't', '{"a": "n = 1, n = 2"}') :refused
SELECT create_table_projection('T', 't', '{"a": "doubled = 2"}') :refused
SELECT create_table_projection('T', 't', '{"a": "serial_no = 2"}') :refused
SELECT create_table_projection('T', 't', '{"a": "id = e.type"}') :refused

-- "where", a later rule of an array, and a rule of several lines with other scripts before the fault.
SELECT create_table_projection('T', 't', '{"a": {"set": "n = 1", "where": "n + 1"}}') :refused
SELECT create_table_projection('T', 't', '{"a": {"set": "n = 1", "where": "true ORDER BY 1"}}') :refused
SELECT create_table_projection('T', 't', '{"a": [{"set": "n = 1", "where": "n > 0"}, {"delete": true, "where": "m > 0"}]}') :refused
SELECT create_table_projection('T', 't', $${"*": "n = 1 +\n length('größe') + m"}$$) :refused

-- Targets that are no tables of the user's.
CREATE TEMPORARY TABLE passing (id text PRIMARY KEY, n integer);
SELECT create_table_projection('T', 'delivered', '{"a": "events = 1"}') :refused
SELECT create_table_projection('T', 'passing', '{"a": "n = 1"}') :refused
SELECT create_table_projection('T', 'es.mt_streams', '{"a": "version = 1"}') :refused
SELECT create_table_projection('T', 0, '{"a": "n = 1"}') :refused

-- What is a select list, but no expression.
CREATE TYPE item AS (n integer);
SELECT create_table_projection('T', 't', '{"a": "n = 1"}', key => '*') :refused
SELECT create_table_projection('T', 't', '{"a": {"set": "n = 1", "where": "*"}}') :refused
SELECT create_table_projection('T', 't', '{"a": "n = 1"}', key => 'e.*') :refused
SELECT create_document_projection('T', shape => 'item', rules => '{"a": "n = 1"}', tenant_key => '*') :refused
SELECT create_document_projection('T', shape => 'item', rules => '{"a": "n = 1"}', key => 'ROW()') :refused

-- What would quietly do something else than it seems to.
SELECT create_table_projection('T', 't', '{"a": ["n = 1", "n = 2"]}') :refused
SELECT create_table_projection('T', 't', '{"a": "n = 1"}', key => 'ARRAY[e.type]') :refused
SELECT create_table_projection('T', 't', '{"a": "(n) = (SELECT random())"}') :refused
CREATE TABLE loose (id text PRIMARY KEY, tenant_id text, data jsonb, mt_version bigint);
SELECT create_document_projection('T', shape => 'item', rules => '{"a": "n = 1"}', target => 'loose', tenant_key => 'e.type') :refused

-- Types that do not exist, and one that JSON does not give back.
SELECT create_document_projection('T', shape => 0::regtype, rules => '{"a": "n = 1"}') :refused
SELECT create_document_projection('T', shape => 'item', rules => '{"a": "n = 1"}', id_type => 4000000000) :refused
CREATE TYPE mood AS ENUM ('calm');
CREATE FUNCTION mood_json(mood) RETURNS json LANGUAGE sql RETURN json_build_array($1::text);
CREATE CAST (mood AS json) WITH FUNCTION mood_json;
ALTER TYPE item ADD ATTRIBUTE moods mood[];
SELECT create_document_projection('T', shape => 'item', rules => '{"a": "n = 1"}') :refused

-- No event has an empty type.
SELECT create_table_projection('T', 't', '{"": "n = 1"}') :refused
SELECT count(*) FROM projections;

\i :top/sql/include/teardown.psql
