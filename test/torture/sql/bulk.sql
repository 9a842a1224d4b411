-- A store whose one projection is rebuilt in slices: its numbers are high enough for
-- that, and its rows outgrow batch_memory.

SET search_path = torture, projection_daemon;
SELECT create_store('bulk', stream_identity => 'text');
SELECT attach_store('bulk', gap_grace => '200ms');

SELECT setval('bulk.mt_events_sequence', 200000);
INSERT INTO bulk.mt_streams (id, version) SELECT n, 2 FROM generate_series(1, 2500) n;
INSERT INTO bulk.mt_events (seq_id, id, stream_id, version, type, data, "timestamp")
SELECT nextval('bulk.mt_events_sequence'), gen_random_uuid(), n, version, 'deposited', jsonb_build_object('Amount', n), now()
FROM (SELECT * FROM generate_series(1, 2) version, generate_series(1, 2500) n ORDER BY 1, 2) e;

CREATE TABLE bulk.scores (
	id text PRIMARY KEY, score bigint NOT NULL DEFAULT 0, trail text NOT NULL DEFAULT '', ballast text);

CREATE FUNCTION define_scores(factor int) RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT create_table_projection('Scores', 'bulk.scores', store => 'bulk', replace => true, rules => jsonb_build_object(
		'closed', 'DELETE',
		'deposited', format($r$score = score + %s * (e.data->'Amount')::int, trail = md5(trail || e.seq_id),
			ballast = repeat('.', 1300)$r$, factor)));
	INSERT INTO factors VALUES ('bulk', factor) ON CONFLICT (store) DO UPDATE SET factor = excluded.factor $$;
SELECT define_scores(1);

CREATE VIEW bulk.differences AS
WITH events AS (
	SELECT stream_id, seq_id, type, data, max(seq_id) FILTER (WHERE type = 'closed') OVER (PARTITION BY stream_id) AS last_closed
	FROM bulk.mt_events
), e AS (
	SELECT stream_id::text AS id, sum(factor * (data->'Amount')::int) AS score, trail(seq_id ORDER BY seq_id)
	FROM events, factors WHERE store = 'bulk' AND type = 'deposited' AND seq_id > coalesce(last_closed, 0) GROUP BY 1
)
SELECT 'bulk' AS store, 'changed' AS side, 'Scores' AS model, '' AS tenant_id, format('%s has %L, not %L', id, a.score, e.score) AS content
FROM e FULL JOIN bulk.scores a USING (id) WHERE (a.score, a.trail) IS DISTINCT FROM (e.score, e.trail);
