-- What the scripts in writers/ call.

CREATE FUNCTION pick_type() RETURNS text LANGUAGE sql AS $$
	SELECT CASE WHEN random() < 0.05 THEN 'closed' WHEN random() < 0.5 THEN 'deposited' ELSE 'refunded' END $$;

CREATE FUNCTION pick_data() RETURNS jsonb LANGUAGE sql AS $$
	SELECT jsonb_build_object('Amount', floor(random() * 400)::int) $$;

-- A few events for one tenant; some are rolled back to a savepoint, and some keep their number waiting.
CREATE FUNCTION append_some(writer int, seed int) RETURNS void LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
	store text;
	tenant text;
BEGIN
	PERFORM setseed(seed / 2e9);
	store := pick_store();
	tenant := pick_tenant(store);
	FOR i IN 1 .. pick('{1,1,2,5}'::int[]) LOOP
		BEGIN
			PERFORM append(pick_stream(writer)::text, pick_type(), pick_data(), tenant => tenant, store => store);
			IF random() < 0.1 THEN
				RAISE SQLSTATE 'TT001';
			END IF;
		EXCEPTION WHEN SQLSTATE 'TT001' OR SQLSTATE 'MT002' OR check_violation THEN
			-- The last two: the tenant has just been removed.
		END;
		IF random() < 0.15 THEN
			PERFORM pg_sleep(random() * 0.1);
		END IF;
	END LOOP;
END $$;

-- Inserts an event whose number was drawn before, as Marten's Rich mode does.
CREATE FUNCTION append_numbered(writer int, seed int, number bigint) RETURNS void
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
	PERFORM setseed(seed / 2e9);
	WITH stream AS (
		INSERT INTO plain.mt_streams AS s (id, version) VALUES (pick_stream(writer), 1)
		ON CONFLICT (id) DO UPDATE SET version = s.version + 1 RETURNING id, version)
	INSERT INTO plain.mt_events (seq_id, id, stream_id, version, data, type, "timestamp")
	SELECT number, gen_random_uuid(), id, version, pick_data(), pick_type(), clock_timestamp() FROM stream;
END $$;
