-- Each limit is met at its value, and refused just above it.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

SET client_min_messages = warning; -- long work reports its progress
CALL quick_store('es', 'partitioned');
CREATE TABLE t (id text PRIMARY KEY, n integer DEFAULT 0);

-- Names, in bytes.  The longest of each work together.
SELECT create_tenant(repeat('é', 250));
SELECT create_tenant(repeat('é', 250) || 'x') :refused
SELECT create_subscription(repeat('é', 100), 'note', version => 999999999, batch_size => 1000000, paused => true);
SELECT create_subscription(repeat('é', 100) || 'x', 'note') :refused
SELECT create_subscription('Over', 'note', version => 1000000000) :refused
SELECT create_subscription('Over', 'note', batch_size => 1000001) :refused
SELECT append('s', repeat('t', 500), '{}', repeat('é', 250));
CALL catch_up();
SELECT octet_length(shard), seq_id FROM seen;
SELECT drop_projection(repeat('é', 100));

-- Lists.
CREATE FUNCTION types(n integer) RETURNS text[] LANGUAGE sql RETURN ARRAY(SELECT 'type' || generate_series(1, n));
SELECT create_subscription('Types', 'note', event_types => types(1000), paused => true);
SELECT create_subscription('Over', 'note', event_types => types(1001)) :refused
SELECT create_subscription('Over', 'note', after => types(1001)) :refused
SELECT create_projection('Over', 'note', array_fill('t'::regclass, '{1001}')) :refused

-- Rules: their number, their length and their depth.
SELECT create_table_projection('Over', 't', jsonb_object_agg(type, 'n = n + 1')) FROM unnest(types(1001)) type :refused
SELECT create_table_projection('Over', 't', '{"a": "n = 1' || repeat(' ', 1024 * 1024) || '"}') :refused
SELECT create_table_projection('Over', 't', '{"a": "n = 1"}', key => repeat(' ', 1024 * 1024) || '1') :refused
\set VERBOSITY terse
SELECT create_table_projection('Over', 't', '{"a": "n = 1' || repeat('+n', 200000) || '"}') :refused
SELECT create_table_projection('Over', 't', '{"a": ' || repeat('[', 500000)) :refused
\set VERBOSITY default
SELECT create_table_projection('Rules', 't', jsonb_object_agg(type, 'n = n + 1'), key => 'e.stream_id', paused => true) FROM unnest(types(1000)) type;
SELECT create_tenant('a');
SELECT count(append('s', type, '{}', 'a')) FROM unnest('{type1,type1000,type1001}'::text[]) type;
CALL catch_up('Rules');
TABLE t;

-- Documents for one event.  One more is a fault of that event.
CREATE FUNCTION empty(jsonb, event) RETURNS jsonb LANGUAGE sql RETURN '{}'::jsonb;
SELECT create_document_projection('Fan', 'empty', key => 'ARRAY(SELECT generate_series(1, e.data::int))',
								  event_types => '{fan}', on_error => 'dead_letter', paused => true);
SELECT append('f', 'fan', '10001', 'a'), append('f', 'fan', '10000', 'a');
CALL catch_up('Fan');
SELECT count(*) FROM es.mt_doc_fan;
TABLE letters;
SELECT discard_dead_letters('Fan');

-- Members: their number and length, and the names and types that go with them.
CREATE FUNCTION members(n integer) RETURNS text LANGUAGE sql
RETURN (SELECT string_agg(format('m%s date DEFAULT ''2020-01-01''', i), ',') FROM generate_series(1, n) i);
SELECT create_document_projection('Wide', members => members(1600), rules => '{"wide": "m1600 = m1 + 1"}',
								  id_member => repeat('é', 250), version_member => repeat('v', 500), paused => true);
SELECT append('w', 'wide', '{}', 'a');
CALL catch_up('Wide');
SELECT data->'m1600', data->repeat('é', 250), (SELECT count(*) FROM jsonb_object_keys(data)) FROM es.mt_doc_wide;
SELECT create_document_projection('Over', members => members(1601), rules => '{"a": "m1 = m1"}') :refused
SELECT create_document_projection('Over', members => rpad('a int', 1024 * 1024 + 1), rules => '{"a": "a = 1"}') :refused
SELECT create_document_projection('Over', 'empty', id_member => repeat('é', 250) || 'x') :refused
SELECT create_document_projection('Over', 'empty', version_member => repeat('v', 501)) :refused
SELECT create_document_projection('Ends', 'empty', delete_on => types(1000), paused => true);
SELECT create_document_projection('Over', 'empty', delete_on => types(1001)) :refused
SELECT verify('Wide', rules => rpad('{"a": "m1 = m1"}', 1024 * 1024 + 1)) :refused

-- A value is nested as deeply as the stack allows, and an array has six dimensions.
\set VERBOSITY terse
SELECT from_dotnet('[[[[[[1]]]]]]', NULL::int[]);
SELECT from_dotnet('[[[[[[[1]]]]]]]', NULL::int[]) :refused
SELECT (repeat('[', 2000) || repeat(']', 2000))::jsonb AS deep INTO nested;
SELECT length(list_upsert('[]', 'K', jsonb_build_object('K', 1, 'Deep', deep))::text) FROM nested;
SET max_stack_depth = '100kB';
SELECT from_dotnet(deep, NULL::int[]) FROM nested :refused
RESET max_stack_depth;
\set VERBOSITY default

-- Composites and mapped tables.
SELECT create_composite('Over', types(1001)) :refused
SELECT create_composite(repeat('é', 100) || 'x', '{Wide}') :refused
CREATE TABLE outbox (id serial PRIMARY KEY);
SELECT attach_table('outbox', rpad('seq_id = id', 9997), 'true') :refused
SELECT attach_table('outbox', 'seq_id = id', name => repeat('n', 64)) :refused
SELECT attach_table('outbox', rpad('seq_id = id', 9996), 'true', name => repeat('n', 63));
SELECT detach_store(repeat('n', 63));

-- Upcasters.  Events enter the longest chain at different links, and each link counts once.
CALL quick_store('chain');
SELECT create_upcaster(repeat('é', 501), 'b', store => 'chain') :refused
SELECT create_upcaster('a', repeat('é', 501), store => 'chain') :refused
SELECT create_upcaster('a', 'b', rpad('e.data', 1024 * 1024 + 1), store => 'chain') :refused
SELECT create_upcaster('v999', repeat('é', 500), rpad('e.data', 1024 * 1024), store => 'chain');
INSERT INTO upcaster_definition -- quicker than as many calls
SELECT store, 'v' || i - 1, 'v' || i, 'to_jsonb(e.data::int + 1)', owner, settings FROM upcaster_definition, generate_series(3, 999) i;
SELECT create_upcaster('v' || i - 1, 'v' || i, 'to_jsonb(e.data::int + 1)', store => 'chain') FROM generate_series(1, 2) i;
SELECT create_upcaster('a', 'b', store => 'chain') :refused
CREATE TABLE links (id text PRIMARY KEY, n integer);
SELECT create_table_projection('Links', 'links', jsonb_build_object(repeat('é', 500), 'n = e.data::int'),
							   store => 'chain', paused => true);
SELECT count(append(type, type, '0', store => 'chain')) FROM unnest('{v999,v500,v0,v998}'::text[]) type;
CALL catch_up('Links', store => 'chain');
TABLE links ORDER BY n;
SELECT detach_store('chain');

-- A large payload is applied.  The error text that is kept of it is cut short.
CREATE TABLE sizes (id text PRIMARY KEY, n integer);
SELECT create_table_projection('Sizes', 'sizes', key => 'e.stream_id', paused => true,
	rules => $${"large": "n = length(e.data->>0)", "bad": "n = (e.data->>0)::int"}$$);
SELECT append('l', 'large', jsonb_build_array(repeat('x', 10000000)), 'a');
SELECT append('l', 'bad', jsonb_build_array(repeat('é', 10000)), 'a');
CALL catch_up('Sizes');
TABLE sizes;
SELECT octet_length(message) BETWEEN 3990 AND 4010 FROM letters;

\i :top/sql/include/teardown.psql
