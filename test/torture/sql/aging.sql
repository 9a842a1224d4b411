-- A store that loses its old days.  The writers copy each event to the table "ever", which the oracle reads.

\set store aging
\set identity uuid
\set appended aging.ever
\set positions 'SELECT shard, last_seq_id FROM ledger_position WHERE store = ''aging'''
CREATE SCHEMA aging;
CREATE TABLE aging.log (id bigserial, tenant_id text, stream_id uuid, type text, data jsonb, at timestamptz) PARTITION BY RANGE (at);
CREATE INDEX ON aging.log (id);
CREATE VIEW aging.stored AS SELECT tenant_id, stream_id, id AS seq_id, id AS version, type, data, at FROM aging.log;
CREATE TABLE aging.ever (LIKE aging.stored);

-- Events go to the last of these days.
CREATE TABLE aging.calendar (day date);
CREATE FUNCTION torture.turn_day() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
	today date := coalesce(max(day) + 1, '2020-01-01') FROM aging.calendar;
BEGIN
	EXECUTE format('CREATE TABLE aging.%I (LIKE aging.log)', today);
	EXECUTE format('ALTER TABLE aging.log ATTACH PARTITION aging.%1$I FOR VALUES FROM (%1$L) TO (%2$L)', today, today + 1);
	INSERT INTO aging.calendar VALUES (today);
END $$;

SELECT CASE WHEN n % 20 = 0 THEN turn_day() END, append_one('aging', 't' || 1 + n % 2, pick_stream(n / 20), type, data)
FROM generate_series(0, 79) n, LATERAL (SELECT * FROM pick_event() WHERE n >= 0) e;

SELECT attach_table('aging.log', name => 'aging', columns => $$
	seq_id = id, tenant_id = tenant_id, stream_id = stream_id, type = type, data = data, timestamp = at$$);
SELECT attach_store('aging', gap_grace => '200ms');
\ir models.sql

-- Two more models, whose recent rows can still be rebuilt.
CREATE TABLE daily (day date PRIMARY KEY, total bigint NOT NULL DEFAULT 0);
SELECT create_table_projection('Daily', 'daily', store => 'aging', key => 'e.timestamp::date',
	rules => $${"*": "total = total + (e.data->'Amount')::int"}$$::text);
SELECT create_query_projection('Actives', 'aging.actives', $$
	SELECT at::date AS day, count(*) AS events, count(DISTINCT stream_id) AS streams FROM aging.log GROUP BY 1$$);
