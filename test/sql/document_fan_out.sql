-- One event, many documents.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
SELECT count(append('s', 'tagged', jsonb_build_object('Tags', tags))) FROM (VALUES ('{a}'::text[]), ('{a,b}'), ('{b,bad}'), ('{b}')) v(tags);
CREATE TYPE tag AS (n integer);
\set tags 'ARRAY(SELECT jsonb_array_elements_text(e.data->''Tags''))'

-- Each document takes the first rule that holds for it, also where the rules repeat their key.
SELECT create_document_projection('Repeated', shape => 'tag', paused => true, rules => jsonb_build_object('tagged', jsonb_build_array(
	jsonb_build_object('set', 'n = n + 1', 'where', 'n IS NOT NULL', 'key', :'tags'),
	jsonb_build_object('set', 'n = 1', 'key', ' ' || :'tags'))));
CALL catch_up('Repeated');
SELECT id, data->'n' FROM es.mt_doc_repeated ORDER BY 1;

-- An event that fails on one document changes none, in the table and in a preview.
CREATE TYPE named_tag AS ("Id" text, n integer);
SELECT create_document_projection('Whole', shape => 'named_tag', key => :'tags', on_error => 'dead_letter', paused => true,
	rules => $${"tagged": "n = coalesce(n, 0) + 1 / (Id <> 'bad')::int"}$$);
CALL catch_up('Whole');
SELECT id, data->'n' FROM es.mt_doc_whole ORDER BY 1;
SELECT seq_id, outcome, "row" FROM preview('Whole', 's');

-- An array is one key where the column holds arrays, and none where its type has no arrays.
CREATE DOMAIN route AS text[];
CREATE TABLE routes (id route PRIMARY KEY, n integer DEFAULT 0);
SELECT create_table_projection('Routes', 'routes', '{"*": "n = n + 1"}', key => 'ARRAY[e.stream_id, e.type]', paused => true);
CALL catch_up('Routes');
TABLE routes;
CREATE TABLE trees (id pg_node_tree PRIMARY KEY, data jsonb, mt_version bigint);
SELECT create_document_projection('Trees', shape => 'tag', rules => '{"*": "n = 1"}', target => 'trees', key => 'ARRAY[e.type]') :refused

-- A NULL among the keys is a fault of the event.
SELECT append('s', 'tagged', '{"Tags": ["a", null]}');
CALL catch_up('Whole');
TABLE letters;

-- The rules' memory is freed between an event's documents.
SELECT append('s', 'many', '{}');
CREATE FUNCTION rule_memory(text) RETURNS bigint IMMUTABLE LANGUAGE plpgsql AS
	$$ BEGIN RETURN (SELECT max(total_bytes) FROM pg_backend_memory_contexts WHERE name = 'ExprContext'); END $$;
SELECT create_document_projection('Many', shape => 'named_tag', key => 'ARRAY(SELECT generate_series(1, 100)::text)', paused => true,
	rules => $${"many": "n = rule_memory(Id) + 0 * length(repeat(Id, 100000))"}$$);
CALL catch_up('Many');
SELECT count(*), max((data->'n')::int) < 1000000 FROM es.mt_doc_many;

\i :top/sql/include/teardown.psql
