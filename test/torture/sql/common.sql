-- What the publisher and the server under test both have.

CREATE EXTENSION projection_daemon;
CREATE SCHEMA torture;
SET search_path = torture, projection_daemon;

CREATE FUNCTION pick(choices anyarray) RETURNS anyelement LANGUAGE sql AS $$
	SELECT choices[1 + floor(random() * cardinality(choices))::int] $$;

-- The victim of a fault.  A worker or the operator must be at work, which this awaits for a moment.
CREATE FUNCTION pick_process(kind text) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
	deadline timestamptz := clock_timestamp() + '100ms';
	victim int;
BEGIN
	LOOP
		SELECT pid INTO victim FROM pg_stat_get_activity(NULL)
		WHERE kind IN (backend_type, application_name) AND CASE kind
			WHEN 'projection_daemon worker' THEN xact_start IS NOT NULL
			WHEN 'operator' THEN state = 'active' AND query ~ 'torture\.'
			ELSE true END
		ORDER BY random() LIMIT 1;
		IF victim IS NOT NULL OR clock_timestamp() > deadline THEN
			RETURN victim;
		END IF;
		PERFORM pg_sleep(0.001), pg_stat_clear_snapshot();
	END LOOP;
END $$;

\ir appends.sql
