-- A document's revision follows each event that its projection takes, whatever the rules do.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');

SELECT create_document_projection(name, batch_size => size, members => '"Version" integer NOT NULL, "Owner" text, "Km" integer DEFAULT 0', rules => $${
	"hired": {"set": "Owner = Id || ':' || (e.data->>'By')", "update": false},
	"sold": [{"set": "Owner = 'first'", "update": false}, "Owner = 'next'"],
	"drove": {"set": "Km = Km + 1", "where": "Owner IS NOT NULL"},
	"broke": {"delete": true, "where": "(e.data->'Fatal')::boolean"},
	"washed": ""
}$$, paused => true) FROM (VALUES ('Van', NULL), ('Single', 1)) v(name, size);
SELECT count(append(s, t, d::jsonb)) FROM (VALUES
	('twice', 'hired', '{"By": "a"}'), ('twice', 'hired', '{"By": "b"}'),
	('dented', 'hired', '{"By": "a"}'), ('dented', 'broke', '{"Fatal": false}'),
	('wrecked', 'hired', '{"By": "a"}'), ('wrecked', 'broke', '{"Fatal": true}'),
	('idle', 'washed', '{}'), ('idle', 'drove', '{}'),
	('never', 'drove', '{}'), ('never', 'broke', '{"Fatal": false}'),
	('new', 'sold', '{}'), ('used', 'sold', '{}'), ('used', 'sold', '{}'), ('used', 'unlisted', '{}')) v(s, t, d);
CALL catch_up('Van');
CALL catch_up('Single');
SELECT id, v.mt_version, v.data - 'Id', (v.data, v.mt_version) = (s.data, s.mt_version)
FROM es.mt_doc_van v FULL JOIN es.mt_doc_single s USING (id) ORDER BY id;
SELECT count(*) FROM verify('Van');

-- With a key it is the event's number.  A condition may keep out the events whose key is missing or invalid.
SELECT create_document_projection('Depot', key => $$(e.data->>'Depot')::integer$$, members => '"N" integer DEFAULT 0',
	rules => $${"parked": {"set": "N = N + Id", "where": "e.data ? 'Paid'"}}$$, paused => true);
SELECT count(append('p', 'parked', d::jsonb)) FROM (VALUES
	('{"Depot": 5, "Paid": 1}'), ('{"Depot": 5}'), ('{"Depot": 6}'), ('{}'), ('{"Depot": "none"}')) v(d);
CALL catch_up('Depot');
SELECT id, mt_version, data FROM es.mt_doc_depot;
SELECT count(*) FROM dead_letters;

-- Conditions that choose a key leave the other key's document alone.
SELECT create_document_projection('Side', members => '"N" integer DEFAULT 0', rules => $${"turned": [
	{"set": "N = N + 1", "key": "'left'", "where": "e.data ? 'Left'"},
	{"set": "N = N + 1", "key": "'right'", "where": "e.data ? 'Right'"}]}$$, paused => true);
SELECT count(append('t', 'turned', d::jsonb)) FROM (VALUES ('{"Right": 1}'), ('{"Left": 1}'), ('{}')) v(d);
CALL catch_up('Side');
SELECT id, mt_version FROM es.mt_doc_side ORDER BY id;

-- The table of an EventProjection has a uuid instead, which each write changes.  Its documents archive no stream.
CREATE TABLE es.mt_doc_log (id text PRIMARY KEY, data jsonb NOT NULL, mt_version uuid NOT NULL);
SELECT create_document_projection('Log', members => '"Version" integer DEFAULT 9, "N" integer DEFAULT 0',
	rules => '{"logged": "N = N + 1"}', paused => true);
SELECT append('l', 'logged', '{}');
CALL catch_up('Log');
SELECT mt_version AS before FROM es.mt_doc_log \gset
SELECT append('l', 'logged', '{}'), append('l', 'archived', '{}');
CALL catch_up('Log');
SELECT data, mt_version <> :'before', is_archived FROM es.mt_doc_log JOIN es.mt_streams USING (id);
SELECT count(*) FROM verify('Log');

\i :top/sql/include/teardown.psql
