-- A document's identity, revision and columns, its deletion, and archiving.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es');
SELECT count(append('a', t, d::jsonb)) FROM (VALUES ('set', '{"Version": "2.1"}'), ('set', '{"Version": 7}')) v(t, d);

-- Version is the revision if it is a whole number that no rule assigns.
CREATE FUNCTION copy(state jsonb, e event) RETURNS jsonb IMMUTABLE RETURN e.data || jsonb_build_object('Was', state->'Version');
SELECT create_document_projection('A', 'copy', paused => true);
SELECT create_document_projection('B', 'copy', paused => true, version_member => '', id_member => 'BId');
SELECT create_document_projection('C', members => '"Version" text', rules => $${"set": "Version = e.data->'Version'"}$$, paused => true);
SELECT create_document_projection('D', members => '"Version" int, "Revision" bigint, "DId" text, "Copy" text', paused => true,
	rules => '{"set": "Version = 9, Copy = DId"}', version_member => 'Revision', id_member => 'DId');
CALL catch_up('A');
CALL catch_up('B');
CALL catch_up('C');
CALL catch_up('D');
SELECT data FROM (TABLE es.mt_doc_a UNION ALL TABLE es.mt_doc_b UNION ALL TABLE es.mt_doc_c UNION ALL TABLE es.mt_doc_d) d;

-- An evolve function's null stands for the revision, unless the member has held something else.
SELECT count(append('null', 'set', d::jsonb)) FROM unnest('{"{\"Version\": null}", "{\"Version\": \"a\"}", "{\"Version\": null}"}'::text[]) d;
SELECT "row"->'Version' FROM preview('A', 'null');
SELECT create_document_projection('Bad', 'copy', id_member => '') :refused
SELECT create_document_projection('Bad', 'copy', id_member => 'X', version_member => 'X') :refused

-- A document with the wrong identity member is reported.
SELECT drop_projection(name) FROM unnest('{A,C,D}'::text[]) name;
SELECT create_document_projection('B', 'copy', version_member => '', replace => true);
SELECT drop_projection('B');

-- With delete_on, NULL deletes for those types only.
CREATE FUNCTION fragile(state jsonb, e event) RETURNS jsonb IMMUTABLE RETURN jsonb_set(coalesce(state, '{}'), '{N}', e.data->'N');
SELECT create_document_projection('Fragile', 'fragile', delete_on => '{gone}', event_types => '{n, gone}', paused => true);
SELECT count(append(s, t, d::jsonb)) FROM (VALUES ('b', 'n', '{"N": 1}'), ('b', 'n', '{}'), ('c', 'n', '{"N": 1}'), ('c', 'gone', '{}')) v(s, t, d);
CALL catch_up('Fragile');
SELECT data FROM es.mt_doc_fragile;
TABLE letters;
SELECT create_document_projection('Bad', 'fragile', delete_on => '{gone}', event_types => '{n}') :refused
SELECT drop_projection('Fragile');

-- Soft deletes, in a table that is partitioned by them, and columns that nothing fills.
CREATE TABLE es.mt_doc_note (id varchar, data jsonb NOT NULL, mt_version bigint NOT NULL DEFAULT 0, mt_deleted boolean DEFAULT false,
	mt_deleted_at timestamptz, correlation_id varchar, due_at timestamptz, place_city varchar, PRIMARY KEY (id, mt_deleted))
	PARTITION BY LIST (mt_deleted);
CREATE TABLE es.mt_doc_note_deleted PARTITION OF es.mt_doc_note FOR VALUES IN (true);
CREATE TABLE es.mt_doc_note_default PARTITION OF es.mt_doc_note DEFAULT;
INSERT INTO es.mt_doc_note (id, data, mt_version, mt_deleted, correlation_id) VALUES
	('twice', '{"Id": "twice", "N": 10}', 0, true, NULL), ('twice', '{"Id": "twice", "N": 20, "Place": {"City": "x"}}', 1, false, 'c');
\set note 'members => $$"N" int DEFAULT 0, "DueAt" timestamptz$$, rules => $${"noted": "N = N + 1, DueAt = e.data->''Due''", "erased": "DELETE"}$$'
SELECT create_document_projection('Note', :note, paused => true, keep_rows => true);
SELECT * FROM health() h WHERE h::text ~ 'due_at';
SELECT create_document_projection('Note', :note, replace => true, columns => $$due_at = data->'DueAt', place_city = data->'Place'->'City'$$);
SELECT count(append(s, t, '{"Due": "9999-12-31T23:59:59.9999999+00:00"}')) FROM (VALUES
	('d', 'noted'), ('d', 'erased'), ('e', 'noted'), ('e', 'erased'), ('e', 'noted'), ('f', 'erased'), ('twice', 'noted')) v(s, t);
SELECT outcome FROM preview('Note', 'e');
CALL catch_up('Note');
SELECT tableoid::regclass, id, data->'N', mt_version, mt_deleted_at IS NOT NULL, correlation_id, due_at, place_city FROM es.mt_doc_note ORDER BY id;
SELECT drop_projection('Note');

-- "archived" archives the stream of a document.  Events that follow it count, wherever the batch ends.
SELECT create_document_projection('Count', members => '"N" int DEFAULT 0', rules => '{"tick": "N = N + 1"}', paused => true, batch_size => 1);
SELECT count(append(s, t, '{}')) FROM (VALUES ('g', 'tick'), ('g', 'archived'), ('h', 'archived'), ('g', 'tick'), ('i', 'tick')) v(s, t);
SELECT count(*) FROM preview('Count', 'g');
CALL catch_up('Count');
SELECT id, data->'N', mt_version FROM es.mt_doc_count ORDER BY id;
SELECT id, (SELECT array_agg(is_archived) FROM es.mt_events WHERE stream_id = s.id) FROM es.mt_streams s WHERE is_archived;

-- Not for a role that could not do so itself.
SELECT drop_projection('Count');
CREATE ROLE regress_daemon_reader;
GRANT USAGE, CREATE ON SCHEMA es TO regress_daemon_reader;
GRANT SELECT ON es.mt_events TO regress_daemon_reader;
SELECT append('i', 'archived', '{}');
SET ROLE regress_daemon_reader;
SELECT create_document_projection('Reader', members => '"N" int DEFAULT 0', rules => '{"tick": "N = N + 1"}', paused => true);
CALL catch_up('Reader');
SELECT drop_projection('Reader');
RESET ROLE;
SELECT is_archived FROM es.mt_streams WHERE id = 'i';

-- After inline_to_async, a document passes over the events that it has.
SELECT create_document_projection('Count', members => '"N" int DEFAULT 0', rules => '{"tick": "N = N + 1"}', paused => true,
	start_from => 'inline_to_async');
CALL tick(3, stream => 'j');
INSERT INTO es.mt_doc_count (id, data, mt_version) VALUES ('j', '{"Id": "j", "N": 200}', 2);
CALL catch_up('Count');
SELECT data, mt_version FROM es.mt_doc_count WHERE id = 'j';

\i :top/sql/include/teardown.psql
