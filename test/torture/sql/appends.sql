-- What the scripts in clients/ call.  Each server has its own pick_writable_store() and pick_tenant().

-- Each writer has streams of its own, so that writers overtake each other and never queue.
CREATE FUNCTION pick_stream(writer int) RETURNS uuid LANGUAGE sql AS $$
	SELECT md5(writer || '/' || floor(random() * 6))::uuid $$;

-- Some types are rare, so that their takers are mostly idle.  Those with a version have upcasters.
-- A lower "spread" favours the rare ones.
CREATE FUNCTION pick_event(spread float8 = 1, OUT type text, OUT data jsonb) LANGUAGE plpgsql AS $$
DECLARE
	amount int := floor(random() * 400);
	die float8 := random() * spread;
BEGIN
	type := CASE
		WHEN die < 0.05 THEN 'closed' WHEN die < 0.08 THEN 'noted_v1' WHEN die < 0.15 THEN 'deposited_v1'
		WHEN die < 0.22 THEN 'deposited_v2' WHEN die < 0.6 THEN 'deposited' ELSE 'refunded' END;
	data := CASE type
		WHEN 'deposited_v1' THEN jsonb_build_object('Cents', amount * 100)
		WHEN 'deposited_v2' THEN jsonb_build_object('Sum', amount)
		ELSE jsonb_build_object('Amount', amount) END;
END $$;

CREATE FUNCTION append_one(store text, tenant text, stream uuid, type text, data jsonb) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
	IF store = 'mapped' THEN
		INSERT INTO mapped.outbox (customer, aggregate, kind, payload)
		VALUES (tenant, stream, CASE WHEN random() < 0.1 THEN 'heartbeat' ELSE type END, data);
	ELSIF store = 'aging' THEN
		-- No amount of 0, whose letter would keep its day for good.
		WITH appended AS (
			INSERT INTO aging.log (tenant_id, stream_id, type, data, at)
			SELECT tenant, stream, type, replace(data::text, ' 0}', ' 400}')::jsonb, max(day) + random() * interval '23h' FROM aging.calendar
			RETURNING log.*)
		INSERT INTO aging.ever SELECT tenant_id, stream_id, id, id, a.type, a.data, at FROM appended a;
	ELSE
		PERFORM append(stream::text, type, data, tenant => tenant, store => store);
	END IF;
END $$;

-- A few events for one tenant; some are rolled back to a savepoint, and some keep their number waiting.
CREATE FUNCTION append_some(writer int, seed int) RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	store text;
	tenant text;
BEGIN
	PERFORM setseed(seed / 2e9);
	store := pick_writable_store();
	tenant := pick_tenant(store);
	FOR i IN 1 .. pick('{1,1,2,5}'::int[]) LOOP
		BEGIN
			PERFORM append_one(store, tenant, pick_stream(writer), type, data) FROM pick_event();
			IF random() < 0.1 THEN
				RAISE SQLSTATE 'TT001';
			END IF;
		EXCEPTION WHEN SQLSTATE 'TT001' OR disk_full OR SQLSTATE 'MT002' OR check_violation THEN
			-- The last two: the tenant or the day has just been removed.
		END;
		IF random() < 0.1 THEN
			PERFORM pg_sleep(random() * 0.1);
		END IF;
	END LOOP;
END $$;

-- The seed chooses between the two stores whose numbers can be loose.
CREATE FUNCTION draw_number(seed int) RETURNS bigint LANGUAGE sql AS $$
	SELECT nextval(CASE WHEN seed % 3 = 0 THEN 'mapped.outbox_id_seq' ELSE 'plain.mt_events_sequence' END) $$;

-- Inserts an event whose number was drawn before, as Marten's Rich mode does.
CREATE FUNCTION append_numbered(writer int, seed int, number bigint) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
	PERFORM setseed(seed / 2e9);
	IF seed % 3 = 0 THEN
		INSERT INTO mapped.outbox (id, customer, aggregate, kind, payload)
		SELECT number, pick_tenant('mapped'), pick_stream(writer), type, data FROM pick_event(0.2);
		RETURN;
	END IF;
	WITH stream AS (
		INSERT INTO plain.mt_streams AS s (id, version) VALUES (pick_stream(writer), 1)
		ON CONFLICT (id) DO UPDATE SET version = s.version + 1 RETURNING id, version)
	INSERT INTO plain.mt_events (seq_id, id, stream_id, version, data, type, "timestamp")
	SELECT number, gen_random_uuid(), id, version, data, type, clock_timestamp() FROM stream, pick_event(0.2);
EXCEPTION WHEN disk_full THEN
END $$;
