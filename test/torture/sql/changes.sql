-- What an operator does to events, definitions and tables.

-- Does what health() asks for after a change.  A subscription's or consumer's rows do not depend on the payloads.
CREATE FUNCTION follow_health() RETURNS boolean LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT count(CASE WHEN projection IN ('Audit', 'Flaky', 'Closings', 'Journal', 'Inbox') THEN resume(projection, store => store)
		ELSE rebuild_in_place(store, projection) END) = 0
	FROM (SELECT DISTINCT store, projection FROM health() WHERE code IN ('events_changed', 'table_emptied') ORDER BY 1, 2) h $$;

-- Adds 1 to the amount of an event, by preference of a dead letter.  It is up to health() to say what must be rebuilt.
CREATE FUNCTION mend_event() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	chosen text := pick('{plain,joint,parted,mapped}'::text[]);
	e record;
BEGIN
	-- resume() would accept a table that has been truncated.
	IF EXISTS (SELECT FROM health() WHERE store = chosen AND projection = 'Rollup' AND code = 'table_emptied') THEN
		RETURN;
	END IF;
	PERFORM check_store(chosen);
	EXECUTE format($q$
		SELECT tenant_id, seq_id, jsonb_build_object('Amount', amount(data) + 1, 'Mended', true) AS data FROM %1$I.stored
		WHERE data ? 'Amount' AND type <> 'closed' ORDER BY amount(data) <> 0, $1 AND NOT is_sick(data), random() LIMIT 1$q$, chosen)
	INTO e USING random() < 0.5;
	PERFORM pause('Rollup', store => chosen);
	IF chosen = 'mapped' THEN
		UPDATE mapped.outbox SET payload = e.data WHERE id = e.seq_id;
	ELSE
		EXECUTE format('UPDATE %I.mt_events SET data = $3 WHERE (tenant_id, seq_id) = ($1, $2)', chosen) USING e.tenant_id, e.seq_id, e.data;
	END IF;
	PERFORM resume('Rollup', store => chosen);
END $$;

-- Erases a stream that writers may be appending to, and does only what the outcomes ask for.
CREATE FUNCTION erase() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	chosen text := pick('{plain,joint,parted,mapped}'::text[]);
	e record;
	done record;
BEGIN
	PERFORM check_store(chosen);
	EXECUTE format('SELECT nullif(tenant_id, ''*DEFAULT*'') AS tenant, stream_id::text FROM %I.stored ORDER BY random() LIMIT 1',
		chosen) INTO e;
	FOR done IN SELECT * FROM erase_stream(e.stream_id, e.tenant, chosen) WHERE e.stream_id IS NOT NULL LOOP
		IF done.outcome = 'shared_rows' OR (done.outcome, done.projection) = ('handler', 'Totals') THEN
			PERFORM rebuild(done.projection, store => chosen, force => needs_force(chosen));
		ELSIF done.outcome = 'handler' THEN
			EXECUTE format('DELETE FROM %1$I.%2$I WHERE (tenant_id, seq_id) NOT IN (SELECT tenant_id, seq_id FROM %1$I.stored)
				AND tenant_id = coalesce($1, tenant_id)', chosen, lower(done.projection)) USING e.tenant;
		END IF;
	END LOOP;
END $$;

-- Applies the letters of the store "aging", which would keep its days, and gives the readers a moment.
CREATE PROCEDURE release_days() LANGUAGE plpgsql AS $$
BEGIN
	INSERT INTO aging.cured SELECT tenant_id, seq_id FROM aging.events WHERE is_sick(data) EXCEPT TABLE aging.cured;
	INSERT INTO mended DEFAULT VALUES;
	PERFORM retry_dead_letters(name, store => 'aging') FROM unnest('{Flaky,Ledgers,Journal,Inbox}'::text[]) name;
	DELETE FROM mended;
	COMMIT;
	PERFORM aging.drain();
	COMMIT;
END $$;

CREATE PROCEDURE trim_days() LANGUAGE plpgsql AS $$
BEGIN
	IF random() < 0.5 THEN
		CALL release_days();
	END IF;
	PERFORM trim_store(max(day) + (1 - 3 * random()) * interval '1 day', 'aging') FROM aging.calendar;
	PERFORM complain('a trim has removed a dead letter''s event or a parked one', string_agg(seq_id::text, ' '))
	FROM (SELECT seq_id FROM aging.letters UNION SELECT seq_id FROM aging.parking WHERE version > held_from
		  EXCEPT SELECT id FROM aging.log) gone;
	COMMIT;
	PERFORM turn_day();
END $$;

CREATE PROCEDURE drop_day() LANGUAGE plpgsql AS $$
DECLARE
	oldest date := min(day) FROM aging.calendar WHERE to_regclass(format('aging.%I', day)) IS NOT NULL;
BEGIN
	PERFORM turn_day();
	COMMIT;
	IF random() < 0.8 THEN
		CALL release_days();
	END IF;
	EXECUTE format(pick(ARRAY['DROP TABLE aging.%1$I', 'ALTER TABLE aging.log DETACH PARTITION aging.%1$I; DROP TABLE aging.%1$I']), oldest);

	-- A dead letter counts as read, so its event may go.  The oracle has no place for that.
	IF EXISTS (SELECT FROM aging.letters WHERE seq_id NOT IN (SELECT id FROM aging.log)) THEN
		ROLLBACK;
	END IF;
END $$;

-- Whichever of these is not refused must leave the rows right, although events are gone.
CREATE FUNCTION rebuild_aging() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	name text := pick('{Daily,Daily,Daily,Actives,Actives,Actives,Balances,Account,Tag,Totals,Pair,Rollup}'::text[]);
	die float8 := random();
BEGIN
	PERFORM check_rows('aging', name);
	IF name IN ('Daily', 'Actives') AND die < 0.8 THEN
		PERFORM rebuild(name, store => 'aging', rows => format('day >= %L', max(day) - floor(random() * 4)::int)) FROM aging.calendar;
	ELSIF name IN ('Balances', 'Account') AND die < 0.8 THEN
		PERFORM rebuild(name, tenant_id, stream_id::text, store => 'aging') FROM (TABLE aging.ever ORDER BY random() LIMIT 1) e;
	ELSIF name = 'Rollup' THEN
		PERFORM define_rollup('aging', pick('{1,2,3}'::int[]));
	ELSE
		PERFORM rebuild(name, store => 'aging', online => name = 'Actives');
	END IF;
	PERFORM check_rows('aging', name);
END $$;

CREATE FUNCTION replace_query() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT check_rows(store, 'Rollup'), define_rollup(store, pick('{1,2,3}'::int[])) FROM pick_store() store WHERE NOT has_lost_tenants(store) $$;

-- Creates a projection as it was, but with another size of batches, or other partitions.
CREATE FUNCTION define_again(p projections, replace boolean, start_from text = NULL) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	size int := pick('{NULL,NULL,5,50}'::int[]);
BEGIN
	PERFORM set_config('search_path', p.store || ', torture, projection_daemon', true);
	EXECUTE format('SELECT %s, batch_size => $2, replace => $3, start_from => $4,
		store => $1.store, event_types => $1.event_types, after => $1.after, on_error => $1.on_error)', CASE
		WHEN p.kind = 'table' THEN 'create_table_projection($1.name, $1.tables[1], $1.rules, $1.key'
		WHEN p.kind = 'subscription' THEN 'create_subscription($1.name, $1.handler'
		WHEN p.kind = 'projection' THEN 'create_projection($1.name, $1.handler, $1.tables::regclass[]'
		WHEN p.kind = 'consumer' THEN $c$create_consumer($1.name, pick('{1,2,3,5}'::int[]), pick('{NULL,e.tenant_id || e.stream_id}'::text[])$c$
		WHEN p.shape IS NULL THEN 'create_document_projection($1.name, evolve => $1.handler, target => $1.tables[1], key => $1.key'
		ELSE 'create_document_projection($1.name, shape => $1.shape::regtype, rules => $1.rules, target => $1.tables[1]' END)
	USING p, size, replace, start_from;
END $$;

CREATE FUNCTION replace_projection() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT define_again(p, true) FROM (
		SELECT p FROM projections p WHERE store = (SELECT pick_any_store()) AND kind <> 'query' ORDER BY random() LIMIT 1) one $$;

CREATE FUNCTION repartition() RETURNS void LANGUAGE sql SET search_path FROM CURRENT AS $$
	SELECT define_again(p, true) FROM projections p WHERE store = (SELECT pick_any_store()) AND name = 'Inbox' $$;

-- Drops a projection or a composite, and lets a successor go on from its position.
CREATE FUNCTION hand_over() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	chosen text := pick_any_store();
	whole text := pick('{Audit,Flaky,Closings,Buckets,Shares,Totals,Account,Tag,Ledgers,Inbox,Pair,Pair}'::text[]);
	members projections[];
BEGIN
	whole := coalesce((SELECT composite FROM projections WHERE store = chosen AND name = whole), whole);
	members := ARRAY(SELECT p FROM projections p WHERE store = chosen AND whole IN (name, composite) ORDER BY stage);

	-- A successor takes the rows as they are.
	IF EXISTS (SELECT FROM unnest(members) m WHERE (store, name) IN (SELECT store, projection FROM owed) OR is_reported(store, name))
		OR is_reported(chosen, whole) OR has_lost_tenants(chosen) THEN
		RETURN;
	END IF;
	INSERT INTO handed_over SELECT chosen WHERE chosen = 'mapped';
	PERFORM drop_projection(whole, keep_progress => true, store => chosen);
	PERFORM define_again(m, false, 'existing_or_beginning') FROM unnest(members) m;
	PERFORM create_composite(whole, array_agg(name), store => chosen) FROM unnest(members) HAVING count(*) > 1;
END $$;

-- Joins two projections that have run by themselves, or parts them again.
CREATE FUNCTION regroup() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	chosen text := coalesce((SELECT min(store) FROM projections WHERE composite = 'Duo'), pick_store());
BEGIN
	IF is_member(chosen, 'Tag') THEN
		PERFORM drop_composite('Duo', chosen);
	ELSIF NOT needs_force(chosen) THEN
		PERFORM check_rows(chosen, 'Account'), check_rows(chosen, 'Tag');
		PERFORM create_composite('Duo', '{Account,Tag}', random() < 0.5, chosen);
	END IF;
END $$;

-- None of these changes what a projection reads or has written, though most rewrite the table.
CREATE FUNCTION alter_table() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	name text := CASE WHEN random() < 0.3 THEN pick('{plain.mt_events,parted.mt_events,mapped.outbox,aging.log}'::text[])
		ELSE pick_any_store() || '.' || pick('{balances,shares,ledgers,counts,mt_doc_account,mt_doc_tag,audit}'::text[]) END;
	has_spare boolean := EXISTS (SELECT FROM pg_attribute WHERE attrelid = name::regclass AND attname = 'spare');
BEGIN
	EXECUTE format(CASE
		WHEN NOT has_spare THEN pick(ARRAY['ALTER TABLE %1$s ADD spare int', 'ALTER TABLE %1$s ADD spare int DEFAULT random()',
			'ALTER TABLE %1$s ADD spare int; CREATE INDEX ON %1$s (spare); ALTER TABLE %1$s ALTER spare TYPE bigint'])
		ELSE pick(ARRAY['ALTER TABLE %1$s DROP spare', 'ALTER TABLE %1$s ALTER spare TYPE int USING 1']) END, name);
END $$;

-- It is up to health() to ask for the rebuild.
CREATE FUNCTION empty_table() RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	p projections;
BEGIN
	SELECT * INTO p FROM projections WHERE store = (SELECT pick_store()) AND name IN ('Buckets', 'Account', 'Counts', 'Rollup')
	ORDER BY random() LIMIT 1;
	PERFORM check_rows(p.store, p.name);
	EXECUTE format('TRUNCATE %s', pick(p.tables));
END $$;
