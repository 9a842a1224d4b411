-- What the publisher and the server under test both have.

CREATE EXTENSION projection_daemon;
CREATE SCHEMA torture;
SET search_path = torture, projection_daemon;

CREATE FUNCTION pick(choices anyarray) RETURNS anyelement LANGUAGE sql AS $$
	SELECT choices[1 + floor(random() * cardinality(choices))::int] $$;

-- The victim of a fault.  A worker, a reader or the operator must be at work, which this awaits for a moment.
CREATE FUNCTION pick_process(kind text) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
	deadline timestamptz := clock_timestamp() + '100ms';
	victim int;
BEGIN
	LOOP
		SELECT pid INTO victim FROM pg_stat_get_activity(NULL)
		WHERE kind IN (backend_type, application_name, left(query, 16)) AND CASE kind
			WHEN 'projection_daemon worker' THEN xact_start IS NOT NULL
			WHEN 'parallel part of' THEN xact_start IS NOT NULL
			WHEN 'reader' THEN xact_start IS NOT NULL
			WHEN 'operator' THEN state = 'active' AND query ~ 'torture\.'
			ELSE true END
		ORDER BY random() LIMIT 1;
		IF victim IS NOT NULL OR clock_timestamp() > deadline THEN
			RETURN victim;
		END IF;
		PERFORM pg_sleep(0.001), pg_stat_clear_snapshot();
	END LOOP;
END $$;

-- Sleeps, but only until a worker is seen to help with another's backlog.  Names the transactions of such workers.
CREATE FUNCTION await_parallel_parts(seconds float8) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
	deadline timestamptz := clock_timestamp() + seconds * interval '1s';
BEGIN
	LOOP
		PERFORM pg_sleep(0.003), pg_stat_clear_snapshot();
		RETURN QUERY SELECT pid || ' ' || xact_start FROM pg_stat_get_activity(NULL)
			WHERE left(query, 16) = 'parallel part of' AND xact_start IS NOT NULL;
		EXIT WHEN found OR clock_timestamp() > deadline;
	END LOOP;
END $$;

\ir appends.sql
