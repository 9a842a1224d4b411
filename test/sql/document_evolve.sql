-- Marten documents from an evolve function.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

CALL quick_store('es', 'single', 'uuid');
\set a '00000000-0000-0000-0000-00000000000a'
\set b '00000000-0000-0000-0000-00000000000b'
\set c '00000000-0000-0000-0000-00000000000c'
SELECT count(append(s, t, d::jsonb)) FROM (VALUES
	(:'a', 'paid', '{"Amount": 1, "Tags": ["x", "y"]}'), (:'b', 'paid', '{"Amount": 2, "Tags": ["y", "y"]}'),
	(:'c', 'paid', '{"Amount": 4, "Tags": []}'), (:'a', 'paid', '{"Amount": 8, "Tags": ["x"]}'),
	(:'b', 'closed', '{}'), (:'c', 'closed', '{}'), (:'b', 'paid', '{"Amount": 16, "Tags": ["z"]}')) v(s, t, d);
CREATE FUNCTION columns_of(regclass) RETURNS text LANGUAGE sql AS $$
	SELECT string_agg(attname || ' ' || format_type(atttypid, atttypmod), ', ' ORDER BY attnum)
	FROM pg_attribute WHERE attrelid = $1 AND attnum > 0
$$;

-- The state is NULL at first and after a delete.  The JSON holds the id; mt_version is the stream's version.
CREATE FUNCTION account(state jsonb, e event) RETURNS jsonb IMMUTABLE LANGUAGE sql AS $$
	SELECT jsonb_build_object('Total', coalesce((state->'Total')::int, 0) + (e.data->'Amount')::int)
	WHERE e.type = 'paid'
$$;
SELECT create_document_projection('Account', 'account', dotnet_type => 'Bank.Account', delete_on => '{closed}', paused => true);
CALL catch_up('Account');
SELECT columns_of('es.mt_doc_account');
SELECT id, data, mt_version, mt_dotnet_type, mt_last_modified IS NOT NULL FROM es.mt_doc_account ORDER BY id;
SELECT kind, handler, tables, dotnet_type FROM projections;

-- A Version member is kept current.  Version 2 has a table of its own, written per event for a volatile function.
CREATE FUNCTION versioned(state jsonb, e event) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
	RETURN coalesce(state, '{"Version": 0}') || jsonb_build_object('Before', state->'Version');
END $$;
SELECT create_document_projection('Account', 'versioned', version => 2, paused => true);
CALL catch_up('Account', version => 2);
SELECT data, mt_version FROM es.mt_doc_account_2 ORDER BY id;

-- One event, many documents, each once; mt_version is then the seq_id.
CREATE FUNCTION tag(state jsonb, e event, key text) RETURNS jsonb LANGUAGE sql
	RETURN jsonb_build_object('Name', upper(key), 'Uses', coalesce((state->'Uses')::int, 0) + 1);
SELECT create_document_projection('Tag', 'tag', event_types => '{paid}', paused => true,
								  key => $$ARRAY(SELECT jsonb_array_elements_text(e.data->'Tags'))$$);
CALL catch_up('Tag');
SELECT pg_typeof(id), id, data, mt_version FROM es.mt_doc_tag ORDER BY id;

-- id_type, and a target of another name in the store's schema.  A number stays a number in the JSON.
SELECT create_document_projection('Parity', 'account', target => 'parities', key => 'e.seq_id % 2', id_type => 'integer',
								  event_types => '{paid}', paused => true);
CALL catch_up('Parity');
SELECT tables FROM projections WHERE name = 'Parity';
SELECT pg_typeof(id), id, data FROM es.parities ORDER BY id;

-- Duplicated fields of a table that Marten has made.
CREATE TABLE es.mt_doc_indexed (LIKE es.mt_doc_account INCLUDING ALL, total integer NOT NULL);
ALTER TABLE es.mt_doc_indexed ALTER mt_version TYPE integer;
SELECT create_document_projection('Indexed', 'account', columns => $$total = (data->'Total')::int$$, delete_on => '{closed}', paused => true);
CALL catch_up('Indexed');
SELECT total, mt_version FROM es.mt_doc_indexed ORDER BY id;

-- A compacted stream restarts from its snapshot.
SELECT append(:'a', 'Compacted<Account>', '{"Snapshot": {"Total": 1000}}'), append(:'a', 'paid', '{"Amount": 1}');
CALL catch_up('Account', version => 1);
SELECT data, mt_version FROM es.mt_doc_account WHERE id = :'a';

-- A result that is no object is a fault of the event.
CREATE FUNCTION scalar(jsonb, event) RETURNS jsonb LANGUAGE sql RETURN '1'::jsonb;
SELECT create_document_projection('Scalar', 'scalar', start_sequence => 8, paused => true);
CALL catch_up('Scalar');
TABLE letters;

-- What is refused leaves no table.
CREATE TABLE keyed (id uuid PRIMARY KEY, data jsonb, mt_version text);
CREATE TABLE plain (LIKE es.mt_doc_account INCLUDING ALL);
CREATE FUNCTION texts(jsonb, event) RETURNS text LANGUAGE sql RETURN '{}';
SELECT create_document_projection('Bad', 'note') :refused
SELECT create_document_projection('Bad', 'texts') :refused
SELECT create_document_projection('Bad', 'account', target => 'seen') :refused
SELECT create_document_projection('Bad', 'account', key => 'e.type, e.version') :refused
SELECT create_document_projection('Bad', 'account', key => 'e.data') :refused
\set VERBOSITY terse
SELECT create_document_projection('Bad', 'account', id_type => 'point') :refused
\set VERBOSITY default
SELECT create_document_projection('Bad', 'account', columns => 'total = 1') :refused
SELECT create_document_projection('Bad', 'account', columns => 'mt_version = 1') :refused
SELECT create_document_projection('Bad', 'account', target => 'keyed') :refused
SELECT create_document_projection('Bad', 'account', target => 'plain', tenant_key => 'e.type') :refused
SELECT create_document_projection('DeadLetterEvent', 'account') :refused
SELECT to_regclass('es.mt_doc_bad');

-- With tenants, a document belongs to the event's tenant or to tenant_key.  Keys follow the store's casing.
CALL quick_store('joined', 'conjoined');
SELECT attach_store('joined', json_casing => 'camel', append_mode => 'quick');
SELECT count(append('s', 'paid', '{"Amount": 1}', t, store => 'joined')) FROM unnest('{acme,bolt,acme}'::text[]) t;
SELECT create_document_projection('Own', 'account', store => 'joined', paused => true);
SELECT create_document_projection('Across', 'account', key => 'e.type', tenant_key => $$'*DEFAULT*'$$, store => 'joined',
								  paused => true);
CALL catch_up(store => 'joined');
SELECT columns_of('joined.mt_doc_own');
SELECT tenant_id, id, data, mt_version FROM joined.mt_doc_own ORDER BY 1;
SELECT tenant_id, id, data, mt_version FROM joined.mt_doc_across ORDER BY 1;

\i :top/sql/include/teardown.psql
