-- attach_store() on tables that it has not made.
\getenv top PG_ABS_SRCDIR
\i :top/sql/include/setup.psql

-- A schema that is no store: each error names what is missing.
SELECT attach_store('es') :refused
CREATE SCHEMA es;
SELECT attach_store('es') :refused
CREATE TABLE es.mt_events (
	tenant_id varchar DEFAULT '*DEFAULT*', is_archived boolean DEFAULT false, mt_dotnet_type varchar,
	seq_id bigint PRIMARY KEY, id uuid NOT NULL, stream_id varchar, version bigint NOT NULL,
	data text NOT NULL, "timestamp" timestamptz NOT NULL);
CREATE TABLE es.mt_streams (
	id varchar PRIMARY KEY, type varchar, version bigint, "timestamp" timestamptz NOT NULL DEFAULT now(),
	created timestamptz NOT NULL DEFAULT now(), tenant_id varchar DEFAULT '*DEFAULT*',
	is_archived boolean DEFAULT false);
SELECT attach_store('es') :refused
CREATE TABLE es.mt_event_progression (
	name varchar PRIMARY KEY, last_seq_id bigint, last_updated timestamptz DEFAULT transaction_timestamp());
CREATE SEQUENCE es.mt_events_sequence;
SELECT attach_store('es') :refused
ALTER TABLE es.mt_events ALTER data TYPE jsonb USING data::jsonb;
SELECT attach_store('es') :refused
ALTER TABLE es.mt_events ADD type varchar(500) NOT NULL;
ALTER SEQUENCE es.mt_events_sequence RENAME TO elsewhere;
SELECT attach_store('es') :refused
ALTER SEQUENCE es.elsewhere RENAME TO mt_events_sequence;

-- A sequence on which no mark can be exact.
ALTER SEQUENCE es.mt_events_sequence CACHE 20;
SELECT attach_store('es') :refused
ALTER SEQUENCE es.mt_events_sequence CACHE 1 CYCLE;
SELECT attach_store('es') :refused
ALTER SEQUENCE es.mt_events_sequence NO CYCLE;
ALTER SEQUENCE es.mt_events_sequence SET UNLOGGED;
SELECT attach_store('es') :refused
ALTER SEQUENCE es.mt_events_sequence SET LOGGED;

-- Bad options.
SELECT attach_store('es', json_casing => 'kebab') :refused
SELECT attach_store('es', append_mode => 'slow') :refused
SELECT attach_store('es', gap_grace => '-1s') :refused
SELECT count(*), to_regclass('es.mt_doc_deadletterevent') FROM stores;

-- The least that an older Marten makes, columns in any order.  Only the dead-letter table is added.
SELECT attach_store('es', 'Snake', 'Rich', '1 min');
SELECT string_agg(relname, ' ' ORDER BY relname) FROM pg_class WHERE relnamespace = 'es'::regnamespace AND relkind = 'r';
SELECT store, tenancy, stream_identity, json_casing, append_mode, gap_grace FROM stores;

-- Called again, it updates the options.
SELECT attach_store('es', append_mode => 'quick');
SELECT json_casing, append_mode, gap_grace FROM stores;

-- Columns that the store lacks are NULL in the event; the view does without the progression columns.
CREATE TABLE events OF event;
CREATE FUNCTION keep(e event) RETURNS void LANGUAGE sql AS 'INSERT INTO events SELECT (e).*';
SELECT create_subscription('Keep', 'keep', paused => true);
SELECT append('s', 'first', '{"A": 1}');
CALL catch_up('Keep');
SELECT shard, last_seq_id, agent_status, mode FROM shards;

-- A migration is noticed without a new attach.  A binary event has no data.
ALTER TABLE es.mt_events ADD bdata bytea, ADD headers jsonb, ADD correlation_id varchar, ADD causation_id varchar,
	ADD user_name varchar, ADD is_skipped boolean DEFAULT false;
SELECT append('s', 'second', '{"A": 2}'), append('s', 'binary', '{}');
UPDATE es.mt_events SET headers = '{"h": 1}', correlation_id = 'corr', causation_id = 'cause', user_name = 'app',
	mt_dotnet_type = 'Bank.Second, Bank' WHERE seq_id = 2;
UPDATE es.mt_events SET bdata = '\x01ff' WHERE seq_id = 3;
CALL catch_up('Keep');
ALTER TABLE es.mt_events DROP headers, DROP bdata;
SELECT append('s', 'fourth', '{}');
CALL catch_up('Keep');
SELECT seq_id, stream_id, version, type, data, tenant_id, headers, correlation_id, causation_id, user_name,
	   dotnet_type, bdata
FROM events ORDER BY seq_id;
SELECT count(*) FROM events JOIN es.mt_events USING (seq_id, id, "timestamp");

-- Archived partitioning: archiving moves rows to another leaf, and they are neither holes nor new.
CREATE SCHEMA ar;
CREATE TABLE ar.mt_events (LIKE es.mt_events INCLUDING DEFAULTS, PRIMARY KEY (seq_id, is_archived))
	PARTITION BY LIST (is_archived);
CREATE TABLE ar.mt_events_archived PARTITION OF ar.mt_events FOR VALUES IN (true);
CREATE TABLE ar.mt_events_default PARTITION OF ar.mt_events DEFAULT;
CREATE TABLE ar.mt_streams (LIKE es.mt_streams INCLUDING DEFAULTS, PRIMARY KEY (id, is_archived))
	PARTITION BY LIST (is_archived);
CREATE TABLE ar.mt_streams_archived PARTITION OF ar.mt_streams FOR VALUES IN (true);
CREATE TABLE ar.mt_streams_default PARTITION OF ar.mt_streams DEFAULT;
CREATE TABLE ar.mt_event_progression (LIKE es.mt_event_progression INCLUDING ALL);
CREATE SEQUENCE ar.mt_events_sequence;
SELECT attach_store('ar', append_mode => 'quick');
SELECT create_subscription('Early', 'note', store => 'ar', paused => true, include_archived => true);
SELECT create_subscription('Live', 'note', store => 'ar', include_archived => false, paused => true);
SELECT create_subscription('Whole', 'note', store => 'ar', paused => true, include_archived => true);
SELECT count(append(s, 'tick', '{}', store => 'ar')) FROM unnest('{a,b,a,b,a}'::text[]) s;
CALL catch_up('Early', store => 'ar');
UPDATE ar.mt_streams SET is_archived = true WHERE id = 'a';
UPDATE ar.mt_events SET is_archived = true WHERE stream_id = 'a';
CALL catch_up(store => 'ar');
TABLE delivered;
SELECT append('a', 'tick', '{}', store => 'ar') :refused

-- The tenant registry may stand in the schema of the documents.
SELECT create_store('parted', 'partitioned', 'text');
SELECT create_tenant('acme', 'parted');
SELECT detach_store('parted');
CREATE SCHEMA documents;
ALTER TABLE parted.mt_tenant_partitions SET SCHEMA documents;
SELECT attach_store('parted', tenant_registry => 'seen') :refused
SELECT attach_store('parted', append_mode => 'quick', tenant_registry => 'documents.mt_tenant_partitions');
SELECT create_tenant('bolt', 'parted');
SELECT * FROM documents.mt_tenant_partitions ORDER BY 1;
SELECT append('s', 'tick', '{}', 'acme', store => 'parted');

\i :top/sql/include/teardown.psql
