# Of two sessions that reach for one dead letter, only one applies it.

setup
{
	SET client_min_messages = error;
	SET search_path = public, projection_daemon;
	CREATE EXTENSION projection_daemon;
	SELECT FROM create_store('es', stream_identity => 'text');
	CREATE TABLE audit (n serial, tenant_id text, seq_id bigint);
	CREATE FUNCTION audit(e projection_daemon.event) RETURNS void LANGUAGE sql AS
		$$ INSERT INTO audit (tenant_id, seq_id) VALUES (e.tenant_id, e.seq_id) $$;
	ALTER TABLE audit ADD CONSTRAINT broken CHECK (seq_id <> 2);
	SELECT FROM create_subscription('Audit', 'audit', on_error => 'dead_letter', paused => true);
	SELECT count(append('s', 'noted', '0')) AS appended FROM generate_series(1, 3);
}
setup { CALL catch_up('Audit'); }

teardown
{
	SET client_min_messages = warning;
	DROP EXTENSION projection_daemon CASCADE;
	DROP SCHEMA es CASCADE;
	DROP TABLE audit;
}

session first
setup { SET search_path = public, projection_daemon; }
step mend { ALTER TABLE audit DROP CONSTRAINT broken; }
step retry { BEGIN; SELECT outcome FROM retry_dead_letters('Audit'); }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session second
setup { SET search_path = public, projection_daemon; }
step retry_too { SELECT outcome FROM retry_dead_letters('Audit'); }
step discard { SELECT discard_dead_letters('Audit'); }
step snapshot { BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM audit; }
step end { COMMIT; }
step state { SELECT last_seq_id, dead_letters, ARRAY(SELECT seq_id FROM audit ORDER BY n) AS delivered FROM shards; }

permutation retry retry_too commit state
permutation mend retry retry_too commit state
permutation mend retry retry_too rollback state
permutation mend retry discard commit state

# An old snapshot still shows the letter, so a retry refuses to work from one.
permutation mend snapshot retry commit retry_too end state
