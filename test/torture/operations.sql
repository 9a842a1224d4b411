-- What an operator does during a round.  Each function picks its victim with random().

CREATE FUNCTION pick_process() RETURNS int LANGUAGE sql AS $$
	SELECT pid FROM pg_stat_activity WHERE starts_with(backend_type, 'projection_daemon')
	ORDER BY random() - CASE state WHEN 'active' THEN 0.5 ELSE 0 END LIMIT 1 $$;

CREATE FUNCTION cancel() RETURNS void LANGUAGE sql AS $$ SELECT pg_cancel_backend(torture.pick_process()) $$;
CREATE FUNCTION terminate() RETURNS void LANGUAGE sql AS $$ SELECT pg_terminate_backend(torture.pick_process()) $$;

-- Rewinds a subscription and, in the same transaction, forgets what it is going to deliver again.
CREATE FUNCTION rewind_shard() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	s shards;
	moved record;
	target bigint;
	flaky_on_floor boolean;
BEGIN
	SELECT * INTO s FROM shards WHERE projection IN ('Audit', 'Flaky') ORDER BY random() LIMIT 1;
	target := CASE WHEN random() < 0.2 THEN 0 ELSE floor(random() * least(s.last_seq_id, s.high_water)) END;
	IF random() < 0.3 THEN
		SELECT * INTO STRICT moved FROM rewind(s.shard, store => s.store, to_time => now() - random() * interval '5s');
	ELSE
		SELECT * INTO STRICT moved FROM rewind(s.shard, target, store => s.store);
	END IF;
	EXECUTE format('DELETE FROM %I.%I WHERE seq_id > $1 AND tenant_id = coalesce($2, tenant_id)',
		s.store, lower(s.projection)) USING moved.new_seq_id, s.tenant;

	-- A forward move passes events by, and a dead letter on the floor is deleted: both as documented.
	EXECUTE format('SELECT bool_or(is_flaky(data)) FROM %I.mt_events WHERE seq_id = $1', s.store)
		INTO flaky_on_floor USING moved.new_seq_id;
	IF moved.new_seq_id > coalesce(moved.previous_seq_id, 0) OR flaky_on_floor THEN
		RAISE SQLSTATE 'TT001';
	END IF;
EXCEPTION WHEN SQLSTATE 'TT001' THEN
END $$;

CREATE FUNCTION rewind_all_tenants() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	name text := pick('{Audit,Flaky}'::text[]);
BEGIN
	PERFORM rewind(name, store => 'parted');
	EXECUTE format('DELETE FROM parted.%I', lower(name));
END $$;

-- The rows of a removed tenant have no history.
CREATE FUNCTION rebuild_all() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT rebuild(pick('{Balances,Buckets,Shares,Totals,Account,Tag}'::text[]), store => store, force => store = 'parted')
	FROM pick_store() store $$;

CREATE FUNCTION rebuild_tenant() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT rebuild(pick('{Balances,Shares,Totals,Account,Tag}'::text[]), pick_tenant(store), store => store)
	FROM pick('{joint,parted}'::text[]) store $$;

CREATE FUNCTION rebuild_stream() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT rebuild(pick('{Balances,Account}'::text[]), tenant, stream, store => store)
	FROM (SELECT * FROM (
		SELECT 'plain' AS store, NULL AS tenant, id::text AS stream FROM plain.mt_streams
		UNION ALL SELECT 'joint', tenant_id, id FROM joint.mt_streams
		UNION ALL SELECT 'parted', tenant_id, id::text FROM parted.mt_streams) streams ORDER BY random() LIMIT 1) s $$;

CREATE FUNCTION retry() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	INSERT INTO mended SELECT WHERE random() < 0.7;
	SELECT count(*) FROM retry_dead_letters('Flaky', store => pick_store());
	DELETE FROM mended $$;

CREATE FUNCTION pause_shard() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT pause(CASE WHEN random() < 0.5 THEN shard ELSE projection END, store => store)
	FROM (SELECT * FROM shards ORDER BY random() LIMIT 1) s $$;

-- Leaves failed shards alone: they must recover unaided.
CREATE FUNCTION resume_stopped() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT count(resume(projection, store => store))
	FROM (SELECT DISTINCT store, projection FROM shards WHERE agent_status = 'Stopped' ORDER BY 1, 2) s $$;

CREATE FUNCTION skip_hopeless_events() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT count(skip_event(shard, failed_seq_id, store => store))
	FROM shards WHERE projection = 'Shares' AND agent_status = 'Paused' AND sqlstate = '22012' $$;

-- The name may be that of a tenant removed in an earlier round.
CREATE FUNCTION admit_tenant() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT add_tenant(tenant, 'parted') FROM pick('{t2,t3,t4,t5}'::text[]) tenant
	WHERE tenant NOT IN (TABLE departed) $$;

-- Removes what Marten removes.
CREATE FUNCTION remove_tenant() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	tenant text := pick_tenant('parted');
BEGIN
	IF tenant <> 't1' THEN
		LOCK parted.mt_streams, parted.mt_events;
		DELETE FROM parted.mt_tenant_partitions WHERE partition_value = tenant;
		EXECUTE format('DROP TABLE parted.mt_events_%1$s, parted.mt_streams_%1$s', tenant);
		EXECUTE format('DROP SEQUENCE parted.mt_events_sequence_%s', tenant);
		DELETE FROM parted.mt_event_progression WHERE split_part(name, ':', -1) = tenant;
		INSERT INTO departed VALUES (tenant);
	END IF;
END $$;

-- The application's part in a removal.
CREATE FUNCTION forget_departed_tenants() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	model text;
BEGIN
	IF EXISTS (TABLE departed) THEN
		PERFORM rebuild('Buckets', store => 'parted', force => true);
		FOREACH model IN ARRAY '{audit,flaky,balances,shares,totals,mt_doc_account,mt_doc_tag}'::text[] LOOP
			EXECUTE format('DELETE FROM parted.%I WHERE tenant_id IN (TABLE departed)', model);
		END LOOP;
		DELETE FROM parted.mt_doc_deadletterevent WHERE data->>'TenantId' IN (TABLE departed);
		DELETE FROM departed;
	END IF;
END $$;
