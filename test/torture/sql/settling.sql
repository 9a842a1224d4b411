-- What brings the projections to rest once the faults have stopped.

-- Leaves failed shards alone: they must recover unaided.  A resume would accept what health() reports.
CREATE FUNCTION resume_stopped() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT follow_health();
	SELECT count(resume(projection, store => store))
	FROM (SELECT DISTINCT store, projection FROM shards WHERE agent_status = 'Stopped' ORDER BY 1, 2) s $$;

-- The application's part in a removal.
CREATE FUNCTION forget_departed_tenants() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	model text;
BEGIN
	IF EXISTS (TABLE departed) THEN
		PERFORM rebuild(name, store => 'parted', force => true) FROM unnest('{Buckets,Rollup}'::text[]) name;
		FOREACH model IN ARRAY '{audit, flaky, balances, shares, totals, mt_doc_account, mt_doc_tag, notes, closings, counts,
			stamps, cured, ledgers, journal, inbox}'::text[]
		LOOP
			EXECUTE format('DELETE FROM parted.%I WHERE tenant_id IN (TABLE departed)', model);
		END LOOP;
		DELETE FROM parted.mt_doc_deadletterevent WHERE data->>'TenantId' IN (TABLE departed);
		DELETE FROM departed;
	END IF;
END $$;

-- Failed shards must recover unaided, but the run does not sit out a long backoff.
CREATE FUNCTION help_shards() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT count(skip_event(shard, failed_seq_id, store => store))
	FROM shards WHERE projection IN ('Shares', 'Pair') AND agent_status = 'Paused' AND sqlstate = '22012';
	SELECT count(resume(shard, store => store))
	FROM shards WHERE projection NOT IN ('Counts', 'Stamps') AND next_retry_at > clock_timestamp() + '1s' $$;

CREATE FUNCTION drain_consumers() RETURNS void LANGUAGE sql AS $$
	SELECT plain.drain(), joint.drain(), parted.drain(), mapped.drain(), copied.drain(), aging.drain() $$;

CREATE FUNCTION has_settled(last_published bigint) RETURNS boolean LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT NOT EXISTS (SELECT FROM stores WHERE NOT wait_for_non_stale(store => store, timeout => '100ms', raise => false,
		sequence => CASE WHEN replica THEN last_published END)) $$;

-- 'merged', 'running', or 'lost' to a cancel, exits or a full disk.  Any other failure is raised.
CREATE FUNCTION online_outcome(store text, projection text) RETURNS text LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
	RETURN CASE WHEN wait_for_rebuild(projection, store => store, timeout => '50ms') THEN 'merged' ELSE 'lost' END;
EXCEPTION WHEN query_canceled OR admin_shutdown OR disk_full THEN
	RETURN CASE WHEN sqlerrm LIKE 'timed out%' THEN 'running' ELSE 'lost' END;
END $$;

CREATE FUNCTION repeat_lost_rebuilds() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	lost owed[] := ARRAY(
		SELECT (store, projection, false)::owed FROM owed GROUP BY store, projection
		HAVING bool_or(cancelled) OR online_outcome(store, projection) = 'lost');
BEGIN
	UPDATE owed SET cancelled = false WHERE cancelled;
	PERFORM rebuild_online(store, projection) FROM unnest(lost);
END $$;

CREATE FUNCTION have_rebuilds_ended() RETURNS boolean LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
	IF EXISTS (SELECT FROM owed WHERE online_outcome(store, projection) <> 'merged') THEN
		RETURN false;
	END IF;
	DELETE FROM owed;
	RETURN true;
END $$;

-- Other programs read Marten's table, so an idle shard must get round to writing it.
CREATE FUNCTION are_positions_recorded() RETURNS boolean LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT pg_sleep(0.02);
	SELECT bool_and(coalesce(p.last_seq_id, 0) = s.last_seq_id) FROM shards s LEFT JOIN (
		SELECT 'plain' AS store, name, last_seq_id FROM plain.mt_event_progression
		UNION ALL SELECT 'joint', name, last_seq_id FROM joint.mt_event_progression
		UNION ALL SELECT 'parted', name, last_seq_id FROM parted.mt_event_progression) p ON (p.store, p.name) = (s.store, s.shard)
	WHERE s.store IN ('plain', 'joint', 'parted') $$;

CREATE VIEW unexpected_problems AS
SELECT * FROM health() WHERE severity = 'error' OR code IN ('events_changed', 'table_emptied', 'position_above_mark');

-- For the report of a round that does not settle.
CREATE FUNCTION stragglers() RETURNS SETOF text LANGUAGE sql SET search_path FROM CURRENT AS $$
	(SELECT s::text FROM shards s WHERE lag > 0 OR progress IS NOT NULL LIMIT 20)
	UNION ALL SELECT h::text FROM high_water h
	UNION ALL SELECT h::text FROM health() h WHERE code <> 'dead_letters' $$;
