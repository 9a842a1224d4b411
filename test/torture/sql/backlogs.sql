-- Backlogs on the store "bulk" while no writer runs.  Only then has a shard the workers to itself, and goes parallel.

CREATE PROCEDURE await_backlog(name text) LANGUAGE plpgsql AS $$
BEGIN
	COMMIT;
	PERFORM wait_for_non_stale(name, store => 'bulk', timeout => '1min');
	PERFORM check_rows('bulk', name);
END $$;

CREATE PROCEDURE backlog_on_empty() LANGUAGE plpgsql AS $$
DECLARE
	name text := pick('{Scores,Scores,Labels,Labels,Sums}'::text[]);
BEGIN
	PERFORM check_rows('bulk', name, verifies => false), rebuild(name, store => 'bulk');
	CALL await_backlog(name);
END $$;

CREATE PROCEDURE backlog_on_filled() LANGUAGE plpgsql AS $$
DECLARE
	names text[] := ARRAY(SELECT name FROM projections WHERE store = 'bulk' ORDER BY random());
	name text;
BEGIN
	PERFORM pause(n, store => 'bulk') FROM unnest(names) n;
	PERFORM append_backlog();
	FOREACH name IN ARRAY names LOOP
		COMMIT;
		PERFORM resume(name, store => 'bulk');
		CALL await_backlog(name);
	END LOOP;
END $$;

-- If a fault ends the rebuild, the end of the round repeats it.
CREATE PROCEDURE backlog_online() LANGUAGE plpgsql AS $$
DECLARE
	name text := pick('{Scores,Labels}'::text[]);
BEGIN
	PERFORM check_rows('bulk', name, verifies => false), rebuild_online('bulk', name);
	EXECUTE format('DELETE FROM %s WHERE random() < 0.3', CASE name WHEN 'Scores' THEN 'bulk.scores' ELSE 'bulk.mt_doc_labels' END);
	COMMIT;
	LOOP
		EXIT WHEN online_outcome('bulk', name) <> 'running';
	END LOOP;
	IF online_outcome('bulk', name) = 'merged' THEN
		DELETE FROM owed WHERE projection = name;
		CALL await_backlog(name);
	END IF;
END $$;
