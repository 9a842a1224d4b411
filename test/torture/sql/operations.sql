-- What an operator does during a round.  Each function picks its victim with random().

-- Rewinds a subscription or a consumer and, in the same transaction, forgets what it is going to deliver again.
CREATE FUNCTION rewind_shard() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	s shards;
	moved record;
	target bigint;
	letter_on_floor boolean;
BEGIN
	SELECT * INTO s FROM shards
	WHERE projection IN ('Audit', 'Flaky', 'Closings', 'Journal', 'Inbox') AND store = (SELECT pick_store()) ORDER BY random() LIMIT 1;
	PERFORM check_rows(s.store, s.projection);
	target := CASE WHEN random() < 0.2 THEN 0 ELSE floor(random() * least(s.last_seq_id, s.high_water)) END;
	IF random() < 0.3 THEN
		SELECT * INTO STRICT moved FROM rewind(s.shard, store => s.store, to_time => now() - random() * interval '5s');
	ELSE
		SELECT * INTO STRICT moved FROM rewind(s.shard, target, store => s.store);
	END IF;
	EXECUTE format('DELETE FROM %I.%I WHERE seq_id > $1 AND tenant_id = coalesce($2, tenant_id)',
		s.store, lower(s.projection)) USING moved.new_seq_id, s.tenant;

	-- A forward move passes events by, and a dead letter on the floor is deleted: both as documented.
	EXECUTE format('SELECT bool_or(is_flaky(data) OR is_sick(data) OR is_mended) FROM %I.events WHERE seq_id = $1', s.store)
		INTO letter_on_floor USING moved.new_seq_id;
	IF moved.new_seq_id > coalesce(moved.previous_seq_id, 0) OR letter_on_floor THEN
		RAISE SQLSTATE 'TT001';
	END IF;
EXCEPTION WHEN SQLSTATE 'TT001' THEN
END $$;

CREATE FUNCTION rewind_all_tenants() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	name text := pick('{Audit,Flaky,Closings,Inbox}'::text[]);
BEGIN
	PERFORM check_rows('parted', name);
	PERFORM rewind(name, store => 'parted');
	EXECUTE format('DELETE FROM parted.%I', lower(name));
END $$;

-- The rows of a removed tenant have no history.  After a hand-over, each hole in a mapped table counts as a loss.
CREATE FUNCTION needs_force(store text) RETURNS boolean RETURN has_lost_tenants(store) OR store IN (TABLE handed_over);

CREATE FUNCTION is_member(chosen text, named text) RETURNS boolean
RETURN (SELECT composite IS NOT NULL FROM projections WHERE store = chosen AND name = named);

CREATE FUNCTION rebuild_in_place(store text, projection text, tenant text = NULL) RETURNS void
LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT check_rows(store, projection);
	SELECT rebuild(projection, tenant, store => store, force => needs_force(store)) $$;

CREATE FUNCTION rebuild_all() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT rebuild_in_place(pick_store(), pick('{Balances,Buckets,Shares,Totals,Account,Tag,Notes,Ledgers,Rollup}'::text[])) $$;

CREATE FUNCTION rebuild_tenant() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT rebuild_in_place(store, pick('{Balances,Shares,Totals,Account,Tag,Pair,Ledgers}'::text[]), pick_tenant(store))
	FROM pick_store('{joint,parted,mapped,copied}') store $$;

CREATE FUNCTION rebuild_stream() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	store text := pick_store();
	e record;
BEGIN
	EXECUTE format('SELECT nullif(tenant_id, ''*DEFAULT*'') AS tenant, stream_id::text FROM %I.stored ORDER BY random() LIMIT 1',
		store) INTO e;
	PERFORM check_rows(store, name), rebuild(name, e.tenant, e.stream_id, store => store, force => store IN (TABLE handed_over))
	FROM pick('{Balances,Account}'::text[]) name WHERE e.stream_id IS NOT NULL AND NOT is_member(store, name);
END $$;

CREATE FUNCTION rebuild_rows() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT check_rows(store, name), rebuild(name, store => store, rows => condition, force => needs_force(store)), check_rows(store, name)
	FROM (SELECT * FROM pick_store() store, (VALUES
		('Balances', $r$id::text < '8'$r$), ('Buckets', 'bucket > 2'), ('Shares', $r$type <> 'refunded'$r$), ('Tag', $r$id > 'a1'$r$),
		('Ledgers', $r$id::text > '8'$r$), ('Rollup', $r$part < 'b'$r$), ('Rollup', $r$part > 'b'$r$)) m(name, condition)
		WHERE NOT is_member(store, name) ORDER BY random() LIMIT 1) one $$;

-- Its second form has no tenant.
CREATE FUNCTION rebuild_query() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT check_rows(store, 'Rollup'), rebuild('Rollup', CASE WHEN form <> 2 AND random() < 0.5 THEN pick_tenant(store) END,
		store => store, online => random() < 0.6, force => needs_force(store))
	FROM rollups WHERE store = (SELECT pick_store()) $$;

CREATE FUNCTION rebuild_composite() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT rebuild_in_place(pick_store(), 'Pair') $$;

CREATE FUNCTION rebuild_in_slices() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT rebuild_in_place('bulk', pick('{Scores,Labels,Sums}'::text[])) $$;

CREATE FUNCTION rebuild_online(store text, projection text, tenant text = NULL) RETURNS void
LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT rebuild(projection, tenant, store => store, online => NOT is_member(store, projection), force => needs_force(store));
	INSERT INTO owed VALUES (store, projection) $$;

-- Damages some rows, which only the rebuild can put right.
CREATE FUNCTION repair_online() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	store text := pick_store();
	tenant text := CASE WHEN random() < 0.3 THEN pick_tenant(store) END;
	some_rows text := format('random() < 0.3 AND coalesce(to_jsonb(t)->>''tenant_id'' = %L, true)', tenant);
	model record;
BEGIN
	SELECT * INTO model FROM (VALUES
		('Balances', 'balances', 'balance = balance + 1'),
		('Buckets', 'buckets', 'events = -1'),
		('Shares', 'shares', 'total = -1'),
		('Ledgers', 'ledgers', $d$trail = 'damaged'$d$),
		('Account', 'mt_doc_account', $d$data = data || '{"Trail": "damaged"}'$d$),
		('Tag', 'mt_doc_tag', $d$data = data || '{"Sum": -1}'$d$)) m(name, target, damage)
	WHERE (name <> 'Buckets' OR tenant IS NULL) AND NOT is_member(store, name) ORDER BY random() LIMIT 1;
	PERFORM check_rows(store, model.name);
	PERFORM rebuild_online(store, model.name, tenant);
	EXECUTE format('UPDATE %I.%I t SET %s WHERE %s', store, model.target, model.damage, some_rows);
	EXECUTE format('DELETE FROM %I.%I t WHERE %s', store, model.target, some_rows);
	IF model.name = 'Buckets' THEN
		EXECUTE format('INSERT INTO %I.buckets VALUES (99, 1) ON CONFLICT DO NOTHING', store);
	END IF;
END $$;

CREATE FUNCTION change_rule() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT check_rows('bulk', 'Scores');
	SELECT define_scores(factor + 1) FROM factors WHERE store = 'bulk';
	SELECT rebuild_online('bulk', 'Scores') $$;

CREATE FUNCTION change_upcaster() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	chosen text := pick_store();
BEGIN
	PERFORM check_rows(chosen, 'Notes');
	PERFORM weigh_notes(store, factor + 1) FROM factors WHERE store = chosen;
	PERFORM rebuild_online(chosen, 'Notes');
END $$;

CREATE FUNCTION cancel_online() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	o owed;
BEGIN
	SELECT * INTO o FROM owed ORDER BY ctid DESC LIMIT 1;
	IF found THEN
		PERFORM cancel_rebuild(o.projection, store => o.store);
		INSERT INTO owed VALUES (o.store, o.projection, true);
	END IF;
END $$;

CREATE PROCEDURE catch_up() LANGUAGE plpgsql AS $$
DECLARE
	store text := pick_store('{plain,joint,parted,mapped,copied,aging,bulk}');
	name text := pick(CASE store WHEN 'bulk' THEN '{Scores,Labels,Sums}' ELSE '{Audit,Balances,Tag,Notes,Ledgers,Rollup}' END::text[]);
BEGIN
	CALL projection_daemon.catch_up(name, store => store);
END $$;

CREATE FUNCTION retry() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	INSERT INTO mended SELECT WHERE random() < 0.7;
	SELECT count(*) FROM retry_dead_letters('Flaky', store => pick_any_store());
	DELETE FROM mended;
	SELECT count(*) FROM retry_dead_letters(pick('{Shares,Rollup}'::text[]), out_of_order => true, store => pick_store()) $$;

-- Cures most of the sick events of parked streams, so that some retries get only part of the way.
CREATE FUNCTION unpark() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	store text := pick_any_store();
	name text := pick('{Ledgers,Journal,Inbox}'::text[]);
BEGIN
	EXECUTE format('INSERT INTO %1$I.cured SELECT tenant_id, seq_id FROM %1$I.parking
		WHERE model = $1 AND version >= held_from AND is_sick(data) AND random() < 0.7', store) USING name;
	PERFORM complain('a retry has neither applied a parked letter nor failed', string_agg(r::text, ' '))
	FROM retry_dead_letters(name, store => store) r
	WHERE outcome NOT IN ('applied', 'failed', 'offered') AND (outcome <> 'missing' OR NOT EXISTS (TABLE departed));
END $$;

-- Gives up a letter, and writes by hand what its event would have written.
CREATE FUNCTION discard_parked() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	l dead_letters;
BEGIN
	SELECT * INTO l FROM dead_letters WHERE projection IN ('Journal', 'Inbox') AND stream_id IS NOT NULL ORDER BY random() LIMIT 1;
	IF found THEN
		EXECUTE format('INSERT INTO %I.%I (tenant_id, stream_id, seq_id) VALUES ($1, $2, $3)', l.store, lower(l.projection))
		USING coalesce(l.tenant, '*DEFAULT*'), l.stream_id, l.seq_id;
		PERFORM discard_dead_letters(l.projection, id => l.id, store => l.store);
	END IF;
END $$;

CREATE FUNCTION pause_shard() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT pause(CASE WHEN random() < 0.5 THEN shard ELSE projection END, store => store)
	FROM (SELECT * FROM shards WHERE projection NOT IN ('Counts', 'Stamps') ORDER BY random() LIMIT 1) s $$;

-- The name may be that of a tenant removed in an earlier round.
CREATE FUNCTION admit_tenant() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT create_tenant(tenant, 'parted') FROM pick('{t2,t3,t4,t5}'::text[]) tenant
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
