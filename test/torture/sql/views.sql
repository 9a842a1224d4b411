-- The events and letters of :store, in the forms that oracle.sql needs.

\ir reached.sql

-- As the upcasters show them.
CREATE VIEW events AS
SELECT tenant_id, stream_id, seq_id, version, split_part(type, '_', 1) AS type, amount(data),
	jsonb_build_object('Amount', amount(data)) AS data, data ? 'Mended' AS is_mended
FROM reached;

-- Each stream, since it was last closed.
CREATE VIEW streams AS
SELECT tenant_id, stream_id, max(version) AS version, sum(amount) AS balance, trail(seq_id ORDER BY version)
FROM (SELECT *, max(version) FILTER (WHERE type = 'closed') OVER (PARTITION BY tenant_id, stream_id) AS last_closed FROM events) e
WHERE version > coalesce(last_closed, 0) GROUP BY 1, 2;

-- The letter of a skipped event bears the name of the composite, and any other that of the member.
CREATE VIEW letters (projection, tenant_id, seq_id, id, waiting) AS
SELECT replace(projection, 'Pair', 'Stamps'), coalesce(tenant, '*DEFAULT*'), seq_id, id, waiting
FROM dead_letters WHERE store = :'store';

-- For each projection that parks, the events with the version of their stream's first letter.
CREATE VIEW parking AS
SELECT model, e.*, min(version) FILTER (WHERE l.id IS NOT NULL) OVER (PARTITION BY model, e.tenant_id, stream_id) AS held_from
FROM events e CROSS JOIN unnest('{Ledgers,Journal,Inbox}'::text[]) model
LEFT JOIN letters l ON (l.projection, l.tenant_id, l.seq_id) = (model, e.tenant_id, e.seq_id);

CREATE VIEW unparked AS SELECT * FROM parking WHERE version < held_from OR held_from IS NULL;

-- For each projection that fails on an amount of 0, the events that it has applied.  A mended one may still be a letter.
CREATE VIEW sound AS
SELECT model, e.* FROM events e CROSS JOIN unnest('{Shares,Stamps,Rollup}'::text[]) model
WHERE amount <> 0 AND NOT (is_mended AND (model, tenant_id, seq_id) IN (SELECT projection, tenant_id, seq_id FROM letters));
