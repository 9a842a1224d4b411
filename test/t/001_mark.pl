# The high-water mark waits for exactly the transactions that can still fill a hole.

use strict;
use warnings;

use Scenario;
use Test::More;

my $node = start_server();
my $draw = q{SELECT nextval('es.mt_events_sequence')};

# Well past gap_grace and poll_interval, the only timers that there are.
sub outlast_timers
{
	return await(q{blocked_since < clock_timestamp() - interval '600ms' FROM high_water});
}

scenario 'a drawn number holds the mark, though its transaction has no xid' => sub {
	new_store();
	subscribe('Audit');
	append_events(4);
	settle();
	my $slow = begin_transaction($draw);
	append_events(5);
	outlast_timers();

	is_sql("SELECT backend_xid IS NULL FROM pg_stat_activity WHERE pid = $slow->{pid}", 't', 'the holder has no xid');
	is_sql('SELECT mark, highest_committed, blocked_by FROM high_water',
		"4|10|{$slow->{pid}}", 'high_water names the holder');
	is_sql(shard('Audit:All', 'last_seq_id'), '4', 'the position holds before the hole');
	is_sql(delivered('audit'), '1 2 3 4', 'nothing behind the hole is delivered');

	end_transaction($slow, q{SELECT insert_event(5, 'slow'); COMMIT});
	becomes(delivered('audit'), '1 2 3 4 5 6 7 8 9 10', 'then all arrive in order');
	becomes('SELECT mark, blocked_by, blocked_since FROM high_water', '10||', 'and nobody holds the mark');
};

scenario 'a rebuild stops at a held mark too' => sub {
	new_store();
	recorder('audit');
	sql(q{SELECT create_projection('Audit', 'audit', '{audit}')});
	append_events(4);
	settle();
	my $slow = begin_transaction($draw);
	append_events(5);
	sql(q{SELECT rebuild('Audit')});
	becomes(delivered('audit WHERE replay'), '1 2 3 4', 'the rebuild replays up to the hole');
	outlast_timers();
	is_sql(shard('Audit:All', 'last_seq_id'), '4', 'and holds there');

	end_transaction($slow, q{SELECT insert_event(5, 'slow'); COMMIT});
	becomes(delivered('audit'), '1 2 3 4 5 6 7 8 9 10', 'then all arrive in order');
};

scenario 'a prepared append holds the mark across a restart' => sub {
	new_store();
	subscribe('Audit');
	append_events(4);
	sql('BEGIN;' . append_sql(1, undef, 'slow') . q{PREPARE TRANSACTION 'slow'});
	append_events(5);
	$node->restart;
	await(q{blocked_by IS NOT NULL AND clock_timestamp() > pg_postmaster_start_time() + interval '600ms'
		FROM high_water});

	is_sql('SELECT mark, blocked_by[1] FROM high_water', '4|prepared slow', 'high_water names the transaction');
	becomes(delivered('audit'), '1 2 3 4', 'nothing behind the hole is delivered');
	sql(q{COMMIT PREPARED 'slow'});
	becomes(delivered('audit'), '1 2 3 4 5 6 7 8 9 10', 'then all arrive in order');
};

scenario 'a number drawn in a savepoint that was rolled back still holds the mark' => sub {
	new_store();
	subscribe('Audit');
	my $slow = begin_transaction("SAVEPOINT p; $draw; ROLLBACK TO p");
	append_events(1);
	outlast_timers();
	is_sql('SELECT mark, blocked_by FROM high_water', "0|{$slow->{pid}}", 'the holder is named');
	end_transaction($slow, q{SELECT insert_event(1, 'slow'); COMMIT});
	becomes(delivered('audit'), '1 2', 'and its event comes first');
};

scenario 'unrelated transactions never hold the mark' => sub {
	new_store(gap_grace => '1h');
	subscribe('Audit');
	append_events(1);
	settle();
	begin_transaction('SELECT pg_advisory_xact_lock(4444)');
	begin_transaction('CREATE TEMP TABLE elsewhere AS SELECT 1', 'template1');

	# The snapshot and the locks that pg_dump keeps.
	begin_transaction(q{
		SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;
		LOCK es.mt_events, es.mt_streams, es.mt_event_progression IN ACCESS SHARE MODE;
		SELECT last_value FROM es.mt_events_sequence});

	my $rolled_back = 'BEGIN;' . append_sql(1) . 'ROLLBACK;';
	sql($rolled_back . append_sql(1));
	becomes(delivered('audit'), '1 3', 'the event after a rolled-back number is delivered');

	restart_workers();
	sql($rolled_back . append_sql(1));
	becomes(delivered('audit'), '1 3 5', 'also by a new worker');

	sql($rolled_back);
	becomes(progression('Audit'), 'Audit:All=6', 'the position passes a trailing burnt number');
};

scenario 'an append that starts after the hole does not prolong the wait' => sub {
	new_store();
	subscribe('Audit');
	my $first = begin_transaction(append_sql(1, undef, 'first'));
	append_events(1);
	await(q{blocked_by IS NOT NULL FROM high_water});
	my $second = begin_transaction(append_sql(1, undef, 'second'));
	end_transaction($first, 'ROLLBACK');
	becomes(delivered('audit'), '2', 'the hole is passed while the later append is open');
	end_transaction($second);
	becomes(delivered('audit'), '2 3', 'which follows');
};

scenario 'a commit wakes a worker without waiting for a poll' => sub {
	new_store();
	subscribe('Audit');
	append_events(1);
	settle();
	stop_polling();
	for my $count (2 .. 4)
	{
		append_events(1);
		becomes('SELECT count(*) FROM audit', $count, "event $count is delivered");
	}
};

scenario 'the steps of an increment are no holes' => sub {
	new_store();
	sql(q{
		ALTER SEQUENCE es.mt_events_sequence INCREMENT 3;
		CREATE TABLE passes (n serial, events int, total bigint, memory bigint);
		CREATE FUNCTION pass(batch event[]) RETURNS void LANGUAGE sql AS $$
			INSERT INTO passes (events, total, memory)
			SELECT count(*), sum(seq_id), (SELECT sum(total_bytes) FROM pg_backend_memory_contexts)
			FROM unnest(batch) $$;
		SELECT create_subscription('Passes', 'pass', batch_size => 1000);
		BEGIN;
		INSERT INTO es.mt_streams (id, version) VALUES ('s', 100000);
		INSERT INTO es.mt_events (seq_id, id, stream_id, version, data, type, timestamp)
		SELECT nextval('es.mt_events_sequence'), gen_random_uuid(), 's', v, '{}', 'noted', now()
		FROM generate_series(1, 100000) v;
		COMMIT});
	settle();

	is_sql('SELECT sum(events), sum(total) FROM passes', '100000|14999950000', 'each event is delivered once');
	is_sql('SELECT count(*) FROM shard_hole', '0', 'no hole is remembered');
	cmp_ok(sql('SELECT max(memory) FILTER (WHERE n > 50) - max(memory) FILTER (WHERE n <= 50) FROM passes'),
		'<', 500_000, 'memory does not grow from pass to pass');

	# An exiting worker reports its statistics.
	restart_workers();
	my $read = sql(q{SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 'mt_events'});
	ok($read >= 100_000 && $read < 500_000, 'each event is read a few times at most') or diag("$read rows read");
};

done_testing();
