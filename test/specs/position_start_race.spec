# A start at the present waits for the appends in flight, which count as earlier.

setup
{
	SET client_min_messages = error;
	SET search_path = public, projection_daemon;
	CREATE EXTENSION projection_daemon;
	SELECT FROM create_store('es', stream_identity => 'text');
	SELECT FROM attach_store('es', gap_grace => '10ms');
	CREATE TABLE audit (n serial, tenant_id text, seq_id bigint);
	CREATE FUNCTION audit(e projection_daemon.event) RETURNS void LANGUAGE sql AS
		$$ INSERT INTO audit (tenant_id, seq_id) VALUES (e.tenant_id, e.seq_id) $$;
	SELECT append('s', 'noted', '0');
}

teardown
{
	SET client_min_messages = warning;
	DROP EXTENSION projection_daemon CASCADE;
	DROP SCHEMA es CASCADE;
	DROP TABLE audit;
}

session writer
setup { SET search_path = public, projection_daemon; }
step append_open { BEGIN; SELECT append('slow', 'noted', '0'); }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session other
setup { SET search_path = public, projection_daemon; }
step append { SELECT append('s', 'noted', '0'); }

session operator
setup { SET search_path = public, projection_daemon; }
step begin { BEGIN; }
step present { SELECT create_subscription('Audit', 'audit', start_from => 'present', paused => true); }
step end { COMMIT; }
step floor { SELECT last_seq_id FROM shards; }
step catch_up { CALL catch_up('Audit'); }
step delivered { SELECT seq_id FROM audit ORDER BY n; }

permutation append_open present commit floor append catch_up delivered
permutation append_open append present commit floor append catch_up delivered
permutation append_open append present rollback floor append catch_up delivered

# An append that commits between the seeding and its commit is later.
permutation begin present append end floor catch_up delivered
