-- One script for production and for an empty database, and taking over what Marten has kept.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

SELECT drop_projection('Audit', if_exists => true, store => 'es');
CALL quick_store('es');
CALL tick(3);

-- With a progression row it is adopted; without one the projection starts at the beginning.
INSERT INTO es.mt_event_progression (name, last_seq_id) VALUES ('Audit:All', 2), ('Mail:All', 2);
SELECT create_subscription('Audit', 'note', start_from => 'existing_or_beginning', paused => true);
SELECT create_subscription('Fresh', 'note', start_from => 'existing_or_beginning', paused => true);
CALL catch_up();
TABLE delivered;
SELECT name, start_from FROM projections ORDER BY 1;

-- A row under another spelling, or rows without a position, are signs of a mistake.
SELECT create_subscription('mail', 'note', start_from => 'existing_or_beginning', paused => true) :refused
SELECT create_projection('Seen', 'note', '{seen}', start_from => 'existing_or_beginning', paused => true) :refused

-- if_exists forgives a missing projection or version, and nothing else.
SELECT drop_projection('Fresh', if_exists => true);
SELECT drop_projection('Fresh', if_exists => true);
SELECT drop_projection('Audit', version => 2, if_exists => true);
SELECT drop_projection('Fresh') :refused
SELECT drop_projection('Audit', if_exists => NULL) :refused
SELECT create_subscription('Audit', 'note', version => 2, paused => true);
SELECT drop_projection('Audit', if_exists => true) :refused

-- Documents that go with a position are not replaced by an empty table.
CREATE SCHEMA docs;
CREATE TABLE docs.mt_doc_trip (id varchar PRIMARY KEY, data jsonb NOT NULL, mt_version bigint NOT NULL);
INSERT INTO docs.mt_doc_trip VALUES ('s', '{"Id": "s", "N": 2}', 2);
INSERT INTO es.mt_event_progression (name, last_seq_id) VALUES ('Trip:All', 2);
CREATE FUNCTION count_up(state jsonb, e event) RETURNS jsonb IMMUTABLE
	RETURN jsonb_build_object('N', coalesce((state->'N')::int, 0) + 1);
SELECT create_document_projection('Trip', 'count_up', start_from => 'existing', paused => true) :refused
SELECT create_document_projection('Trip', 'count_up', start_from => 'existing_or_beginning', paused => true) :refused
SELECT create_document_projection('Trip', 'count_up', paused => true) :refused
SELECT create_document_projection('Trip', 'count_up', 'trips', start_from => 'existing', paused => true) :refused
SELECT create_document_projection('Inline', 'count_up', start_from => 'inline_to_async', paused => true) :refused
SELECT create_document_projection('Trip', 'count_up', 'docs.mt_doc_trip', start_from => 'existing', paused => true);
CALL catch_up('Trip');
SELECT data FROM docs.mt_doc_trip;

-- Nor silently when the definition is replaced.
SELECT create_document_projection('Trip', 'count_up', start_from => 'existing', replace => true);

-- Without a position there is nothing to lose.
SELECT create_document_projection('Other', 'count_up', start_from => 'existing_or_beginning', paused => true);
CALL catch_up('Other');
SELECT data FROM es.mt_doc_other;

\i :top/sql/include/teardown.psql
