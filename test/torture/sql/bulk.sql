-- A store with backlogs.  Its numbers are high enough for rebuilds in slices and for parallel work, and the rows of
-- "Scores" outgrow batch_memory.  Each projection fails on an amount that is a multiple of 997.

\set store bulk
\set appended bulk.stored
\set positions 'SELECT name, last_seq_id FROM bulk.mt_event_progression'
SELECT create_store('bulk', stream_identity => 'text');
SELECT attach_store('bulk', gap_grace => '200ms');
SET search_path = bulk, torture, projection_daemon;
CREATE VIEW stored AS SELECT tenant_id, stream_id::text, seq_id, type::text, amount(data) FROM mt_events;

CREATE FUNCTION torture.append_backlog(events int = 1200) RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	WITH streams AS (
		INSERT INTO mt_streams AS s (id, version) SELECT n, 1 FROM generate_series(1, 2000) n ORDER BY random() LIMIT events
		ON CONFLICT (id) DO UPDATE SET version = s.version + 1 RETURNING id, version)
	INSERT INTO mt_events (seq_id, id, stream_id, version, type, data, "timestamp")
	SELECT nextval('mt_events_sequence'), gen_random_uuid(), id, version, CASE WHEN random() < 0.05 THEN 'closed' ELSE 'deposited' END,
		jsonb_build_object('Amount', floor(random() * 2000)), now()
	FROM streams $$;

SELECT setval('mt_events_sequence', 200000);
SELECT append_backlog(2000) FROM generate_series(1, 2);

-- One key for an event.  It parks.
CREATE TABLE scores (id text PRIMARY KEY, score bigint NOT NULL DEFAULT 0, trail text NOT NULL DEFAULT '', ballast text);
CREATE FUNCTION torture.define_scores(factor int) RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT create_table_projection('Scores', 'scores', store => 'bulk', replace => true, rules => jsonb_build_object(
		'closed', 'DELETE',
		'deposited', format($r$score = score + %s * 5000 / mod((e.data->'Amount')::int, 997), trail = md5(trail || e.seq_id),
			ballast = repeat('.', 1300)$r$, factor)));
	INSERT INTO factors VALUES ('bulk', factor) ON CONFLICT (store) DO UPDATE SET factor = excluded.factor $$;
SELECT define_scores(1);

-- Two keys for an event, of which only the second fails.
CREATE FUNCTION label(state jsonb, e event, key text) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
	SELECT jsonb_build_object('Trail', md5(coalesce(state->>'Trail', '') || e.seq_id),
		'Last', CASE WHEN key >= 'b' THEN 5000 / mod((e.data->'Amount')::int, 997) END) $$;
SELECT create_document_projection('Labels', evolve => 'label', store => 'bulk', event_types => '{deposited}', on_error => 'dead_letter',
	key => $$ARRAY['a' || (e.data->'Amount')::int % 7, 'b' || (e.data->'Amount')::int % 100]$$);

SELECT create_query_projection('Sums', 'bulk.sums', $$
	SELECT (data->'Amount')::int % 50 AS part, sum(5000 / mod((data->'Amount')::int, 997)) AS total, count(DISTINCT stream_id) AS streams
	FROM mt_events WHERE type = 'deposited' GROUP BY 1$$);

\ir reached.sql
CREATE VIEW events AS SELECT *, type = 'deposited' AND amount % 997 = 0 AS fails FROM reached;
CREATE VIEW parking AS SELECT *, min(seq_id) FILTER (WHERE fails) OVER (PARTITION BY stream_id) AS held_from FROM events;
