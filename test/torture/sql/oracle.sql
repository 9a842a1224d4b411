-- For each projection, a query of what it has stored and one of what the events give.  Both run in a store's schema.
-- A model with another name is compared only at the end of a round.

CREATE TABLE oracle (model text, actual text, expected text, stores text[] DEFAULT '{plain,joint,parted,mapped,copied,aging}');

INSERT INTO oracle VALUES
('Audit', 'SELECT tenant_id, seq_id FROM audit', 'SELECT tenant_id, seq_id FROM events'),
-- Late events are in order only within their stream.
('Audit', $$SELECT tenant_id, seq_id AS out_of_order FROM (
		SELECT *, lag(seq_id) OVER (PARTITION BY tenant_id, CASE WHEN current_schema IN ('plain', 'mapped') THEN stream_id END ORDER BY n)
		FROM audit) a WHERE seq_id < lag$$,
	'SELECT WHERE false'),
('Flaky', $$SELECT tenant_id, seq_id FROM flaky
		UNION ALL SELECT tenant_id, seq_id FROM letters JOIN events USING (tenant_id, seq_id) WHERE projection = 'Flaky'$$,
	'SELECT tenant_id, seq_id FROM events'),
('Balances', 'SELECT tenant_id, id, balance, trail FROM balances', 'SELECT tenant_id, stream_id, balance, trail FROM streams'),
('Buckets', 'SELECT bucket, events FROM buckets', 'SELECT amount % 5, count(*) FROM events GROUP BY 1'),
('Shares', 'SELECT tenant_id, type, total FROM shares',
	$$SELECT tenant_id, type, sum(1000 / amount) FROM sound WHERE model = 'Shares' GROUP BY 1, 2$$),
('Totals', 'SELECT tenant_id, type, events FROM totals', 'SELECT tenant_id, type, count(*) FROM events GROUP BY 1, 2'),
('Account', $$SELECT coalesce(to_jsonb(d)->>'tenant_id', '*DEFAULT*') AS tenant_id, id, mt_version, data->>'Trail' FROM mt_doc_account d$$,
	'SELECT tenant_id, stream_id, version, trail FROM streams'),
('Tag', $$SELECT coalesce(to_jsonb(d)->>'tenant_id', '*DEFAULT*') AS tenant_id, id, data->>'Sum' FROM mt_doc_tag d$$,
	'SELECT tenant_id, tag, sum(amount) FROM events, unnest(tags(data)) tag GROUP BY 1, 2'),
('Notes', 'SELECT tenant_id, id, weight FROM notes',
	$$SELECT tenant_id, stream_id, sum(factor) FROM events, factors WHERE type = 'noted' AND store = current_schema GROUP BY 1, 2$$),
('Closings', 'SELECT tenant_id, seq_id FROM closings', $$SELECT tenant_id, seq_id FROM events WHERE type = 'closed'$$),
('Counts', 'SELECT tenant_id, id, events FROM counts',
	$$SELECT tenant_id, stream_id, count(*) FROM sound WHERE model = 'Stamps' GROUP BY 1, 2$$),
('Stamps', 'SELECT tenant_id, seq_id, count_seen FROM stamps',
	$$SELECT tenant_id, seq_id, row_number() OVER (PARTITION BY tenant_id, stream_id ORDER BY version) FROM sound WHERE model = 'Stamps'$$),
('Ledgers', 'SELECT tenant_id, id, trail FROM ledgers',
	$$SELECT tenant_id, stream_id, trail(seq_id ORDER BY version) FROM unparked WHERE model = 'Ledgers' GROUP BY 1, 2$$),
('Journal', 'SELECT tenant_id, stream_id, trail(seq_id ORDER BY n) FROM journal GROUP BY 1, 2',
	$$SELECT tenant_id, stream_id, trail(seq_id ORDER BY version) FROM unparked WHERE model = 'Journal' GROUP BY 1, 2$$),
-- A consumer's partitions may be ahead of its position.
('Inbox', 'SELECT tenant_id, i.stream_id, trail(seq_id ORDER BY n) FROM inbox i JOIN events USING (tenant_id, seq_id) GROUP BY 1, 2',
	$$SELECT tenant_id, stream_id, trail(seq_id ORDER BY version) FROM unparked WHERE model = 'Inbox' GROUP BY 1, 2$$),
('Received without an event', 'SELECT tenant_id, seq_id FROM inbox EXCEPT SELECT tenant_id, seq_id FROM events', 'SELECT WHERE false'),
('Rollup', $$SELECT rows_of('TABLE rollup')$$,
	$$SELECT rows_of(format(query, 'SELECT * FROM sound WHERE model = ''Rollup'' OFFSET 0'))
		FROM rollups JOIN forms USING (form) WHERE store = current_schema$$),
('Dead letter of a sound event', $$
	SELECT projection, tenant_id, seq_id FROM letters LEFT JOIN events USING (tenant_id, seq_id) WHERE CASE
		WHEN projection = 'Flaky' THEN is_mended OR is_flaky(data)
		WHEN projection IN ('Shares', 'Stamps', 'Rollup') THEN is_mended OR amount = 0
		WHEN projection IN ('Ledgers', 'Journal', 'Inbox') THEN is_mended OR is_sick(data) END IS NOT TRUE$$,
	'SELECT WHERE false'),
('Dead letter', $$SELECT projection, tenant_id, seq_id FROM letters JOIN events USING (tenant_id, seq_id)
		WHERE projection IN ('Shares', 'Stamps', 'Rollup') AND NOT is_mended$$,
	$$SELECT model, tenant_id, seq_id FROM events, unnest('{Shares,Stamps,Rollup}'::text[]) model WHERE amount = 0$$),
('Parked', $$SELECT projection, tenant_id, seq_id, waiting FROM letters WHERE projection IN ('Ledgers', 'Journal', 'Inbox')$$,
	'SELECT model, tenant_id, min(seq_id), count(*) - 1 FROM parking WHERE version >= held_from GROUP BY model, tenant_id, stream_id');

INSERT INTO oracle VALUES
('Daily', 'TABLE daily', 'SELECT at::date, sum(amount(data)) FROM reached GROUP BY 1', '{aging}'),
('Actives', 'TABLE actives', 'SELECT at::date, count(*), count(DISTINCT stream_id) FROM reached GROUP BY 1', '{aging}'),
('Scores', 'SELECT id, score, trail FROM scores', $$
	SELECT stream_id, sum(factor * 5000 / (amount % 997)), trail(seq_id ORDER BY seq_id)
	FROM (SELECT *, max(seq_id) FILTER (WHERE type = 'closed') OVER (PARTITION BY stream_id) AS last_closed
		  FROM parking WHERE seq_id < held_from OR held_from IS NULL) e, factors
	WHERE store = 'bulk' AND type = 'deposited' AND seq_id > coalesce(last_closed, 0) GROUP BY 1$$, '{bulk}'),
('Labels', $$SELECT id, data->>'Trail' FROM mt_doc_labels$$, $$
	SELECT key, trail(seq_id ORDER BY seq_id) FROM events, unnest(ARRAY['a' || amount % 7, 'b' || amount % 100]) key
	WHERE type = 'deposited' AND NOT fails GROUP BY 1$$, '{bulk}'),
('Sums', 'TABLE sums', $$
	SELECT amount % 50, sum(5000 / (amount % 997)), count(DISTINCT stream_id) FROM events WHERE type = 'deposited' AND NOT fails GROUP BY 1$$,
	'{bulk}'),
('Dead letter', $$SELECT projection, seq_id FROM dead_letters WHERE store = 'bulk'$$, $$
	SELECT model, seq_id FROM parking, unnest('{Scores,Labels,Sums}'::text[]) model WHERE fails AND (model <> 'Scores' OR seq_id = held_from)$$,
	'{bulk}');

-- The rows in which some or all of a store's models differ.  Fresh tables have no statistics, and would get nested loops.
CREATE FUNCTION differences(store text, chosen text = NULL) RETURNS TABLE (model text, side text, content text)
LANGUAGE plpgsql SET search_path FROM CURRENT SET enable_nestloop = off AS $$
DECLARE
	o oracle;
BEGIN
	PERFORM set_config('search_path', store || ', torture, projection_daemon', true);
	FOR o IN SELECT * FROM oracle WHERE store = ANY (stores) AND oracle.model = coalesce(chosen, oracle.model) LOOP
		RETURN QUERY EXECUTE format($q$
			SELECT $1, CASE WHEN sum(n) > 0 THEN 'extra' ELSE 'missing' END, content
			FROM (SELECT 1 AS n, a::text AS content FROM (%s) a UNION ALL SELECT -1, e::text FROM (%s) e) rows
			GROUP BY content HAVING sum(n) <> 0$q$, o.actual, o.expected) USING o.model;
	END LOOP;
END $$;
