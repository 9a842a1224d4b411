-- The views "actual" and "expected": the read models of :store, and the same models computed from its events.

\ir reached.sql

-- As the upcasters show them.
CREATE VIEW events AS
SELECT tenant_id, stream_id, seq_id, version, split_part(type, '_', 1) AS type, amount, jsonb_build_object('Amount', amount) AS data,
	data ? 'Mended' AS is_mended
FROM reached, amount(data) amount;

-- The letter of a skipped event bears the name of the composite, and any other that of the member.
CREATE VIEW letters (projection, tenant_id, seq_id, id, waiting) AS
SELECT replace(projection, 'Pair', 'Stamps'), coalesce(tenant, '*DEFAULT*'), seq_id, id, waiting
FROM dead_letters WHERE store = :'store';

-- For each projection that parks, the events with the version of their stream's first letter.
CREATE VIEW parking AS
SELECT model, e.*, min(version) FILTER (WHERE l.id IS NOT NULL) OVER (PARTITION BY model, e.tenant_id, stream_id) AS held_from
FROM events e CROSS JOIN unnest('{Ledgers,Journal,Inbox}'::text[]) model
LEFT JOIN letters l ON (l.projection, l.tenant_id, l.seq_id) = (model, e.tenant_id, e.seq_id);

-- For each projection that fails on an amount of 0, the events that it has applied.  A mended one may still be a letter.
CREATE VIEW sound AS
SELECT model, e.* FROM events e CROSS JOIN unnest('{Shares,Stamps,Rollup}'::text[]) model
WHERE amount <> 0 AND NOT (is_mended AND (model, tenant_id, seq_id) IN (SELECT projection, tenant_id, seq_id FROM letters));

CREATE VIEW actual (model, tenant_id, content) AS
SELECT 'Audit', tenant_id::text, seq_id::text FROM audit
UNION ALL
-- Late events are in order only within their stream.
SELECT 'Audit, out of order', tenant_id, seq_id::text
FROM (SELECT *, lag(seq_id) OVER (PARTITION BY tenant_id, CASE WHEN :'store' IN ('plain', 'mapped') THEN stream_id END ORDER BY n)
	  FROM audit) a
WHERE seq_id < lag
UNION ALL
SELECT 'Flaky', tenant_id, seq_id::text FROM flaky
UNION ALL
SELECT 'Flaky', tenant_id, seq_id::text FROM letters JOIN events USING (tenant_id, seq_id) WHERE projection = 'Flaky'
UNION ALL
SELECT 'Dead letter of a sound event', tenant_id, concat_ws(' ', projection, seq_id)
FROM letters LEFT JOIN events e USING (tenant_id, seq_id)
WHERE CASE
	WHEN is_mended THEN projection IN ('Flaky', 'Shares', 'Stamps', 'Rollup', 'Ledgers', 'Journal', 'Inbox')
	WHEN projection = 'Flaky' THEN is_flaky(data)
	WHEN projection IN ('Shares', 'Stamps', 'Rollup') THEN amount = 0
	WHEN projection IN ('Ledgers', 'Journal', 'Inbox') THEN is_sick(data) END IS NOT TRUE
UNION ALL
SELECT 'Parked ' || projection, tenant_id, concat_ws(' ', seq_id, waiting) FROM letters WHERE projection IN ('Ledgers', 'Journal', 'Inbox')
UNION ALL
SELECT 'Ledgers', tenant_id, concat_ws(' ', id, trail) FROM ledgers
UNION ALL
SELECT 'Journal', tenant_id, concat_ws(' ', stream_id, trail(seq_id ORDER BY n)) FROM journal GROUP BY tenant_id, stream_id
UNION ALL
SELECT 'Inbox', tenant_id, concat_ws(' ', stream_id, trail(seq_id ORDER BY n)) FROM inbox GROUP BY tenant_id, stream_id
UNION ALL
SELECT 'Inbox, so far', tenant_id, seq_id::text FROM inbox JOIN events USING (tenant_id, seq_id)
UNION ALL
SELECT 'Rollup', '', rows_of('TABLE ' || :'store' || '.rollup')
UNION ALL
SELECT 'Hopeless ' || projection, tenant_id, seq_id::text FROM letters JOIN events USING (tenant_id, seq_id)
WHERE projection IN ('Shares', 'Stamps', 'Rollup') AND NOT is_mended
UNION ALL
SELECT 'Notes', tenant_id, concat_ws(' ', id, weight) FROM notes
UNION ALL
SELECT 'Closings', tenant_id, seq_id::text FROM closings
UNION ALL
SELECT 'Counts', tenant_id, concat_ws(' ', id, events) FROM counts
UNION ALL
SELECT 'Stamps', tenant_id, concat_ws(' ', seq_id, count_seen) FROM stamps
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
	SELECT *, max(version) FILTER (WHERE type = 'closed') OVER (PARTITION BY tenant_id, stream_id) AS last_closed FROM events
), streams AS (
	SELECT tenant_id, stream_id, max(version) AS version, sum(amount) AS balance, trail(seq_id ORDER BY version)
	FROM events WHERE version > coalesce(last_closed, 0) GROUP BY 1, 2
)
SELECT model, tenant_id, seq_id::text FROM events, unnest('{Audit,Flaky}'::text[]) model
UNION ALL
SELECT 'Hopeless ' || model, tenant_id, seq_id::text FROM events, unnest('{Shares,Stamps,Rollup}'::text[]) model WHERE amount = 0
UNION ALL
SELECT 'Parked ' || model, tenant_id, concat_ws(' ', min(seq_id), count(*) - 1) FROM parking
WHERE version >= held_from GROUP BY model, tenant_id, stream_id
UNION ALL
SELECT model, tenant_id, concat_ws(' ', stream_id, trail(seq_id ORDER BY version)) FROM parking
WHERE version < held_from OR held_from IS NULL GROUP BY model, tenant_id, stream_id
UNION ALL
SELECT 'Inbox, so far', tenant_id, seq_id::text FROM parking WHERE model = 'Inbox' AND (version < held_from OR held_from IS NULL)
UNION ALL
SELECT 'Rollup', '', rows_of(format(query, 'SELECT * FROM ' || store || '.sound WHERE model = ''Rollup'' OFFSET 0'))
FROM rollups JOIN forms USING (form) WHERE store = :'store'
UNION ALL
SELECT 'Notes', tenant_id, concat_ws(' ', stream_id, sum(factor)) FROM events, factors
WHERE type = 'noted' AND store = :'store' GROUP BY tenant_id, stream_id
UNION ALL
SELECT 'Closings', tenant_id, seq_id::text FROM events WHERE type = 'closed'
UNION ALL
SELECT 'Counts', tenant_id, concat_ws(' ', stream_id, count(*)) FROM sound WHERE model = 'Stamps' GROUP BY tenant_id, stream_id
UNION ALL
SELECT 'Stamps', tenant_id, concat_ws(' ', seq_id, row_number() OVER (PARTITION BY tenant_id, stream_id ORDER BY version))
FROM sound WHERE model = 'Stamps'
UNION ALL
SELECT 'Balances', tenant_id, concat_ws(' ', stream_id, balance, trail) FROM streams
UNION ALL
SELECT 'Buckets', '', concat_ws(' ', amount % 5, count(*)) FROM events GROUP BY amount % 5
UNION ALL
SELECT 'Shares', tenant_id, concat_ws(' ', type, sum(1000 / amount)) FROM sound WHERE model = 'Shares' GROUP BY tenant_id, type
UNION ALL
SELECT 'Totals', tenant_id, concat_ws(' ', type, count(*)) FROM events GROUP BY tenant_id, type
UNION ALL
SELECT 'Account', tenant_id, concat_ws(' ', stream_id, version, trail) FROM streams
UNION ALL
SELECT 'Tag', tenant_id, concat_ws(' ', tag, sum(amount)) FROM events, unnest(tags(data)) tag GROUP BY tenant_id, tag;
