# Two deployments register the same projection at once.

setup
{
	SET client_min_messages = error;
	SET search_path = public, projection_daemon;
	CREATE EXTENSION projection_daemon;
	SELECT FROM create_store('es', stream_identity => 'text');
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

session first
setup { SET search_path = public, projection_daemon; }
step create { BEGIN; SELECT create_projection('Audit', 'audit', ARRAY['audit'::regclass], paused => true); }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session second
setup { SET search_path = public, projection_daemon; }
step create_same { SELECT create_projection('Audit', 'audit', ARRAY['audit'::regclass], paused => true); }
step create_changed { SELECT create_projection('Audit', 'audit', ARRAY['audit'::regclass], paused => true, batch_size => 5); }
step claim_table { SELECT create_projection('Other', 'audit', ARRAY['audit'::regclass], paused => true); }
step catch_up { CALL catch_up('Audit'); }
step state { SELECT name, batch_size, ARRAY(SELECT seq_id FROM audit) AS delivered FROM projections; }

permutation create create_same commit catch_up state
permutation create create_same rollback catch_up state
permutation create create_changed commit catch_up state
permutation create claim_table commit catch_up state
