-- One store, :store, with every kind of projection, and the view "differences"
-- between their read models and the same models computed from mt_events.
-- Nothing here is idempotent, and a "trail" depends on the order of events.

SELECT projection_daemon.create_store(:'store', :'tenancy', :'identity');
SELECT projection_daemon.attach_store(:'store', gap_grace => '200ms');
SET search_path = :store, torture, projection_daemon;

CREATE TRIGGER stumble BEFORE UPDATE ON mt_event_progression
FOR EACH ROW WHEN (old.last_seq_id <> new.last_seq_id AND random() < 0.005) EXECUTE FUNCTION stumble();

-- A subscription of single events.
CREATE TABLE audit (n bigserial, tenant_id text, stream_id text, seq_id bigint);
CREATE FUNCTION audit(e event) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO audit (tenant_id, stream_id, seq_id) VALUES (e.tenant_id, e.stream_id, e.seq_id);
END $$;
SELECT create_subscription('Audit', 'audit', store => :'store');

-- One that writes, then fails on some events until they are retried.
CREATE TABLE flaky (tenant_id text, seq_id bigint);
CREATE FUNCTION flaky(e event) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO flaky VALUES (e.tenant_id, e.seq_id);
	IF is_flaky(e.data) AND NOT EXISTS (SELECT FROM mended) THEN
		RAISE 'not mended yet';
	END IF;
END $$;
SELECT create_subscription('Flaky', 'flaky', store => :'store', batch_size => 7);

-- A table per stream, with deletes.
CREATE TABLE balances (
	tenant_id text, id :identity, balance bigint NOT NULL DEFAULT 0, trail text NOT NULL DEFAULT '',
	PRIMARY KEY (tenant_id, id));
SELECT create_table_projection('Balances', 'balances', store => :'store', rules => $${
	"closed": "DELETE",
	"*": "balance = balance + (e.data->'Amount')::int, trail = md5(trail || e.seq_id)"}$$::text);

-- A table whose rows all tenants share.
CREATE TABLE buckets (bucket int PRIMARY KEY, events int NOT NULL DEFAULT 0);
SELECT create_table_projection('Buckets', 'buckets', store => :'store',
	key => $$(e.data->'Amount')::int % 5$$, rules => '{"*": "events = events + 1"}'::text);

-- A rule that fails for good on an amount of 0: a dead letter, or in a rebuild a skipped event.
CREATE TABLE shares (tenant_id text, type text, total bigint NOT NULL DEFAULT 0, PRIMARY KEY (tenant_id, type));
SELECT create_table_projection('Shares', 'shares', store => :'store',
	key => 'e.type', rules => $${"*": "total = total + 1000 / (e.data->'Amount')::int"}$$::text);

-- An array handler that follows another projection, and is now and then slow or meets a transient error.
CREATE TABLE totals (tenant_id text, type text, events bigint, PRIMARY KEY (tenant_id, type));
CREATE FUNCTION totals(batch event[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO totals AS t SELECT e.tenant_id, e.type, count(*) FROM unnest(batch) e GROUP BY 1, 2
	ON CONFLICT (tenant_id, type) DO UPDATE SET events = t.events + excluded.events;
	IF random() < 0.01 THEN
		RAISE serialization_failure;
	ELSIF random() < 0.05 THEN
		PERFORM pg_sleep(0.05);
	END IF;
END $$;
SELECT create_projection('Totals', 'totals', '{totals}', store => :'store', after => '{Balances}');

-- Documents by rules over a shape.
CREATE TYPE account AS ("Trail" text);
SELECT create_document_projection('Account', shape => 'account'::regtype, store => :'store',
	target => :'store' || '.mt_doc_account', rules => $${
	"closed": "DELETE",
	"*": "\"Trail\" = md5(coalesce(\"Trail\", '') || e.seq_id)"}$$::text);

-- Documents by a function, two for each event.
CREATE FUNCTION tag(state jsonb, e event) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
	SELECT jsonb_build_object('Sum', coalesce((state->'Sum')::bigint, 0) + (e.data->'Amount')::int) $$;
SELECT create_document_projection('Tag', evolve => 'tag', store => :'store',
	target => :'store' || '.mt_doc_tag', key => 'torture.tags(e.data)');

CREATE VIEW actual (model, tenant_id, content) AS
SELECT 'Audit', tenant_id::text, seq_id::text FROM audit
UNION ALL
-- Late events are in order only within their stream.
SELECT 'Audit, out of order', tenant_id, seq_id::text
FROM (SELECT *, lag(seq_id) OVER (PARTITION BY tenant_id, CASE WHEN :'store' = 'plain' THEN stream_id END ORDER BY n)
	  FROM audit) a
WHERE seq_id < lag
UNION ALL
SELECT 'Flaky', tenant_id, seq_id::text FROM flaky
UNION ALL
SELECT 'Flaky', coalesce(data->>'TenantId', '?'), data->>'EventSequence'
FROM mt_doc_deadletterevent WHERE data->>'ProjectionName' = 'Flaky'
UNION ALL
SELECT 'Dead letter of a sound event', l.data->>'TenantId', concat_ws(' ', l.data->>'ProjectionName', e.seq_id)
FROM mt_doc_deadletterevent l
LEFT JOIN mt_events e ON e.tenant_id = l.data->>'TenantId' AND e.seq_id = (l.data->'EventSequence')::bigint
WHERE CASE l.data->>'ProjectionName' WHEN 'Flaky' THEN is_flaky(e.data) WHEN 'Shares' THEN e.data->>'Amount' = '0' END
	  IS NOT TRUE
UNION ALL
SELECT 'Balances', tenant_id, concat_ws(' ', id, balance, trail) FROM balances
UNION ALL
SELECT 'Buckets', '', concat_ws(' ', bucket, events) FROM buckets
UNION ALL
SELECT 'Shares', tenant_id, concat_ws(' ', type, total) FROM shares
UNION ALL
SELECT 'Totals', tenant_id, concat_ws(' ', type, events) FROM totals
UNION ALL
SELECT 'Account', coalesce(to_jsonb(d)->>'tenant_id', '*DEFAULT*'), concat_ws(' ', id, mt_version, data->>'Trail')
FROM mt_doc_account d
UNION ALL
SELECT 'Tag', coalesce(to_jsonb(d)->>'tenant_id', '*DEFAULT*'), concat_ws(' ', id, data->>'Sum') FROM mt_doc_tag d;

CREATE VIEW expected (model, tenant_id, content) AS
WITH events AS (
	SELECT tenant_id::text, stream_id, seq_id, version, type, data, (data->'Amount')::int AS amount,
		max(seq_id) FILTER (WHERE type = 'closed') OVER (PARTITION BY tenant_id, stream_id) AS last_closed
	FROM mt_events
), streams AS (
	SELECT tenant_id, stream_id, max(version) AS version, sum(amount) AS balance, trail(seq_id ORDER BY seq_id)
	FROM events WHERE seq_id > coalesce(last_closed, 0) GROUP BY 1, 2
)
SELECT model, tenant_id, seq_id::text FROM events, unnest('{Audit,Flaky}'::text[]) model
UNION ALL
SELECT 'Balances', tenant_id, concat_ws(' ', stream_id, balance, trail) FROM streams
UNION ALL
SELECT 'Buckets', '', concat_ws(' ', amount % 5, count(*)) FROM events GROUP BY amount % 5
UNION ALL
SELECT 'Shares', tenant_id, concat_ws(' ', type, sum(1000 / amount)) FROM events WHERE amount <> 0 GROUP BY tenant_id, type
UNION ALL
SELECT 'Totals', tenant_id, concat_ws(' ', type, count(*)) FROM events GROUP BY tenant_id, type
UNION ALL
SELECT 'Account', tenant_id, concat_ws(' ', stream_id, version, trail) FROM streams
UNION ALL
SELECT 'Tag', tenant_id, concat_ws(' ', tag, sum(amount)) FROM events, unnest(tags(data)) tag GROUP BY tenant_id, tag;

CREATE VIEW differences AS
WITH a AS MATERIALIZED (TABLE actual), e AS MATERIALIZED (TABLE expected)
SELECT :'store'::text AS store, 'missing' AS side, * FROM (TABLE e EXCEPT ALL TABLE a) missing
UNION ALL
SELECT :'store', 'extra', * FROM (TABLE a EXCEPT ALL TABLE e) extra;
