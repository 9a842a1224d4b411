-- What must hold at every moment.  The operator checks it amid the faults, before a later
-- batch or rebuild can cover up a violation.

CREATE FUNCTION complain(what text, findings text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
	IF findings IS NOT NULL THEN
		RAISE '%: %', what, left(findings, 1000);
	END IF;
END $$;

-- The members of a composite commit together.
CREATE FUNCTION check_composite() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	store text := pick_store();
	findings text;
BEGIN
	EXECUTE format($q$
		SELECT string_agg(concat_ws(' ', tenant_id, c.n, s.n), ', ')
		FROM (SELECT tenant_id, sum(events) AS n FROM %1$I.counts GROUP BY 1) c
		FULL JOIN (SELECT tenant_id, count(*) AS n FROM %1$I.stamps GROUP BY 1) s USING (tenant_id)
		WHERE c.n IS DISTINCT FROM s.n$q$, store) INTO findings;
	PERFORM complain('the members of the composite differ in ' || store, findings);
END $$;

-- Where no event is late, a subscription has got exactly the events up to its recorded position.
CREATE FUNCTION check_positions() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	store text := pick_store('{joint,parted}');
	findings text;
BEGIN
	EXECUTE format($q$
		WITH due AS (
			SELECT model, tenant_id, seq_id FROM %1$I.events, unnest('{Audit,Closings}'::text[]) model, %1$I.mt_event_progression p
			WHERE p.name IN (model || ':All', model || ':All:' || tenant_id) AND seq_id <= p.last_seq_id
				AND (model = 'Audit' OR type = 'closed')
		), got AS (
			SELECT 'Audit' AS model, tenant_id, seq_id FROM %1$I.audit UNION ALL SELECT 'Closings', tenant_id, seq_id FROM %1$I.closings)
		SELECT string_agg(d::text, ' ') FROM ((TABLE due EXCEPT ALL TABLE got) UNION ALL (TABLE got EXCEPT ALL TABLE due)) d
		WHERE %1$L <> 'parted' OR tenant_id NOT IN (TABLE departed)$q$, store) INTO findings;
	PERFORM complain('effects and position differ in ' || store, findings);
END $$;

-- Rebuilds call this first, since they destroy the evidence.  A handler's rows cannot be verified.
CREATE FUNCTION check_rows(chosen text, name text) RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT complain(format('verify finds differences in %s of %s', name, chosen),
		(SELECT string_agg(v::text, ' ') FROM verify(name, store => chosen, max_rows => 3) v))
	WHERE name NOT IN ('Totals', 'Pair') AND (chosen, name) NOT IN (SELECT store, projection FROM owed)
		AND (chosen <> 'parted' OR NOT EXISTS (TABLE departed)) $$;

CREATE FUNCTION check_rows() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT check_rows(pick_store(), pick('{Balances,Buckets,Shares,Account,Tag,Notes,Ledgers}'::text[])) $$;

-- A wait must not pass over an idle shard's event.  The handler cannot end while this session holds the lock.
CREATE PROCEDURE check_wait() LANGUAGE plpgsql AS $$
DECLARE
	chosen text := torture.pick_store('{plain,joint,parted}');
BEGIN
	IF EXISTS (SELECT FROM projection_daemon.shards WHERE store = chosen AND agent_status = 'Stopped') THEN
		RETURN;
	END IF;
	PERFORM pg_advisory_lock(1);
	PERFORM torture.append_one(chosen, CASE WHEN chosen <> 'plain' THEN 't1' END, gen_random_uuid(), 'closed',
		'{"Amount": 2, "Held": true}');
	COMMIT;
	PERFORM torture.complain('a wait has ended too early', chosen)
	WHERE projection_daemon.wait_for_non_stale('Closings', store => chosen, timeout => '100ms', raise => false);
	PERFORM pg_advisory_unlock(1);
END $$;
