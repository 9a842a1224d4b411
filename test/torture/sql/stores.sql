-- Five stores, each with the same projections.  The view "stored" shows each one's events in the same form.

\set appended stored

\set store plain
\set tenancy single
\set identity uuid
\ir marten.sql

\set store joint
\set tenancy conjoined
\set identity text
\ir marten.sql

\set store parted
\set tenancy partitioned
\set identity uuid
\ir marten.sql
SELECT create_tenant(tenant, 'parted') FROM unnest('{t1,t2}'::text[]) tenant;

\set store mapped
\set identity uuid
CREATE SCHEMA mapped;
CREATE TABLE mapped.outbox (
	id bigserial PRIMARY KEY, customer text, aggregate uuid, kind text, payload text,
	created timestamptz DEFAULT clock_timestamp());
SELECT attach_table('mapped.outbox', name => 'mapped', filter => $$kind <> 'heartbeat'$$, columns => $$
	seq_id = id, tenant_id = customer, stream_id = aggregate, type = kind, data = payload, timestamp = created$$);
CREATE VIEW mapped.stored (tenant_id, stream_id, seq_id, version, type, data) AS
SELECT customer, aggregate, id, id, kind, payload::jsonb FROM mapped.outbox WHERE kind <> 'heartbeat';
SELECT attach_store('mapped', gap_grace => '200ms');
\set positions 'SELECT shard, last_seq_id FROM ledger_position WHERE store = ''mapped'''
\ir models.sql

\set store copied
\set identity text
SELECT attach_store('copied', gap_grace => '200ms');
CREATE VIEW copied.stored (tenant_id, stream_id, seq_id, version, type, data) AS
SELECT tenant_id, stream_id, projection_daemon_seq_id, version, type::text, data FROM copied.mt_events;
\set positions 'SELECT shard, last_seq_id FROM ledger_position WHERE store = ''copied'''
\ir models.sql
