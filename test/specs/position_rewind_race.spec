# A batch and a rewind meet at the shard lock, so that the effects always match the position.

setup
{
	SET client_min_messages = error;
	SET search_path = public, projection_daemon;
	CREATE EXTENSION projection_daemon;
	SELECT FROM create_store('es', stream_identity => 'text');
	CREATE TABLE audit (n serial, tenant_id text, seq_id bigint);
	CREATE FUNCTION audit(e projection_daemon.event) RETURNS void LANGUAGE sql AS
		$$ INSERT INTO audit (tenant_id, seq_id) VALUES (e.tenant_id, e.seq_id) $$;
	SELECT FROM create_subscription('Audit', 'audit', batch_size => 1, paused => true);
	SELECT count(append('s', 'noted', '0')) AS appended FROM generate_series(1, 3);
}

teardown
{
	SET client_min_messages = warning;
	DROP EXTENSION projection_daemon CASCADE;
	DROP SCHEMA es CASCADE;
	DROP TABLE audit;
}

# Keeps a batch standing in its handler.
session gate
step close { BEGIN; LOCK audit IN SHARE MODE; }
step open { COMMIT; }

session agent
setup { SET search_path = public, projection_daemon; }
step catch_up { CALL catch_up('Audit'); }
step delivered { SELECT array_agg(seq_id ORDER BY n) AS delivered, (SELECT last_seq_id FROM shards) FROM audit; }

session rival
setup { SET search_path = public, projection_daemon; }
step catch_up_too { CALL catch_up('Audit'); }

session operator
setup { SET search_path = public, projection_daemon; }
step begin { BEGIN; }
step rewind_to_0 { SELECT * FROM rewind('Audit'); }
step rewind_to_2 { SELECT * FROM rewind('Audit', 2); }
step commit { COMMIT; }
step rollback { ROLLBACK; }

# A batch waits for a rewind, also when that has deleted the progression row.
permutation catch_up begin rewind_to_0 catch_up commit delivered
permutation catch_up begin rewind_to_2 catch_up commit delivered
permutation catch_up begin rewind_to_0 catch_up rollback delivered

# A rewind waits for a batch, also for the first, whose row it cannot see.
permutation close catch_up rewind_to_2(catch_up) open catch_up delivered

# Of two batches, each takes up where the other ended.
permutation close catch_up catch_up_too(catch_up) open delivered
