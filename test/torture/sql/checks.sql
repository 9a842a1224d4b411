-- What must hold at every moment.  The operator checks it amid the faults, before a later
-- batch or rebuild can cover up a violation.

CREATE FUNCTION complain(what text, findings text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	IF findings IS NOT NULL THEN
		RAISE '%: %', what, left(findings, 1000);
	END IF;
END $$;

-- Whether health() says that the projection's rows may be wrong.
CREATE FUNCTION is_reported(chosen text, name text) RETURNS boolean LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT EXISTS (SELECT FROM health() WHERE store = chosen AND projection = name AND code IN ('events_changed', 'table_emptied')) $$;

-- A projection, or each member of its composite, has exactly the effects of the events up to its position, unless
-- health() reports it.  Whatever destroys the evidence calls this first.
CREATE FUNCTION check_rows(chosen text, named text, verifies boolean = true) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	whole text := coalesce((SELECT composite FROM projections WHERE store = chosen AND name = named), named);
	p projections;
	findings text;
BEGIN
	-- While one tenant of a conjoined store is rebuilt, the position does not hold for all.
	IF EXISTS (SELECT FROM shards JOIN stores USING (store)
			   WHERE store = chosen AND projection = whole AND mode = 'rebuilding' AND tenancy = 'conjoined') THEN
		RETURN;
	END IF;
	FOR p IN SELECT * FROM projections
		WHERE store = chosen AND whole IN (name, composite) AND (store, name) NOT IN (SELECT store, projection FROM owed)
	LOOP
		PERFORM set_config('torture.projection', whole, true);
		findings := string_agg(side || content, ' ') FROM differences(chosen, p.name)
			WHERE NOT has_lost_tenants(chosen) OR content ~ '^\(t\d' AND substr(content, 2, 2) NOT IN (TABLE departed);
		PERFORM set_config('torture.projection', '', true);
		IF findings IS NULL AND verifies AND p.kind IN ('table', 'document', 'query') AND chosen <> 'aging' AND NOT has_lost_tenants(chosen) THEN
			findings := 'verify finds ' || string_agg(v::text, ' ') FROM verify(p.name, store => chosen, max_rows => 3) v;
		END IF;
		IF findings IS NOT NULL AND NOT is_reported(chosen, p.name) AND NOT is_reported(chosen, whole) THEN
			PERFORM complain(format('%s of %s is wrong', p.name, chosen), findings);
		END IF;
	END LOOP;
END $$;

CREATE FUNCTION check_rows() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT check_rows(store, name)
	FROM (SELECT * FROM projections WHERE store = (SELECT pick_any_store()) ORDER BY random() LIMIT 3) p $$;

CREATE FUNCTION check_store(chosen text) RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT check_rows(store, name, verifies => false) FROM projections WHERE store = chosen AND kind IN ('table', 'document', 'query', 'projection') $$;

-- A wait must not pass over an idle shard's event.  The handler cannot end while this session holds the lock.
CREATE PROCEDURE check_wait() LANGUAGE plpgsql AS $$
DECLARE
	chosen text := pick_store('{plain,joint,parted}');
BEGIN
	IF EXISTS (SELECT FROM shards WHERE store = chosen AND projection IN ('Notes', 'Closings') AND agent_status = 'Stopped') THEN
		RETURN;
	END IF;
	PERFORM pg_advisory_lock(1);
	PERFORM append_one(chosen, CASE WHEN chosen <> 'plain' THEN 't1' END, gen_random_uuid(), 'closed', '{"Amount": 2, "Held": true}');
	COMMIT;
	PERFORM complain('a wait has ended too early', chosen)
	WHERE wait_for_non_stale('Closings', store => chosen, timeout => '100ms', raise => false);
	PERFORM pg_advisory_unlock(1);
END $$;
