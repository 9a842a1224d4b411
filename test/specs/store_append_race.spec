# Concurrent appends to one stream take turns: versions have no gap and follow the numbers.

setup
{
	SET client_min_messages = error;
	SET search_path = public, projection_daemon;
	CREATE EXTENSION projection_daemon;
	SELECT FROM create_store('es', stream_identity => 'text');
	SELECT append('old', 'noted', '0');
}

teardown
{
	SET client_min_messages = warning;
	DROP EXTENSION projection_daemon CASCADE;
	DROP SCHEMA es CASCADE;
}

session first
setup { SET search_path = public, projection_daemon; }
step to_old { BEGIN; SELECT append('old', 'first', '0'); }
step to_new { BEGIN; SELECT append('new', 'first', '0'); }
step commit { COMMIT; }
step rollback { ROLLBACK; }

session second
setup { SET search_path = public, projection_daemon; }
step to_old_too { SELECT append('old', 'second', '0'); }
step to_new_too { SELECT append('new', 'second', '0'); }
step expect_old { SELECT append('old', 'second', '0', expected_version => 1); }
step expect_new { SELECT append('new', 'second', '0', expected_version => 0); }
step events
{
	SELECT seq_id, stream_id, e.version, e.type, s.version AS stream_version
	FROM es.mt_events e JOIN es.mt_streams s ON s.id = e.stream_id ORDER BY seq_id;
}

permutation to_old to_old_too commit events
permutation to_old to_old_too rollback events
permutation to_new to_new_too commit events
permutation to_new to_new_too rollback events
permutation to_old expect_old commit events
permutation to_old expect_old rollback events
permutation to_new expect_new commit events
permutation to_old to_new_too commit events
