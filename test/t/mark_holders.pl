# The high-water mark waits for exactly the transactions that can still fill a hole.

use strict;
use warnings;

use DaemonTest;
use Test::More;

my $node = start_server();
my $draw = q{SELECT nextval('es.mt_events_sequence')};

# Well past gap_grace and poll_interval, the only timers that there are.
sub outlast_timers
{
	return await(q{blocked_since < clock_timestamp() - interval '600ms' FROM high_water});
}

scenario 'a drawn number holds the mark, though its transaction has no xid' => sub {
	new_store(append_mode => 'quick');
	subscribe('Audit');
	append_events(4);
	settle();
	my $slow = begin_transaction($draw);
	append_events(5);
	outlast_timers();

	is_sql("SELECT backend_xid IS NULL FROM pg_stat_activity WHERE pid = $slow->{pid}", 't', 'the holder has no xid');
	is_sql("SELECT count(*) FROM pg_locks WHERE pid = $slow->{pid} AND relation = 'es.mt_events'::regclass",
		'0', 'and no lock on the table');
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

scenario 'an insert straight into a partition is waited for' => sub {
	new_store(tenants => ['a'], append_mode => 'quick');
	subscribe('Audit');
	my $slow = begin_transaction(q{
		INSERT INTO es.mt_streams_a (tenant_id, id, version) VALUES ('a', 'slow', 1);
		INSERT INTO es.mt_events_a (seq_id, id, stream_id, version, data, type, timestamp, tenant_id)
		VALUES (nextval('es.mt_events_sequence_a'), gen_random_uuid(), 'slow', 1, '{}', 'noted', now(), 'a')});
	append_events(1, 'a');
	becomes('SELECT mark, blocked_by FROM high_water', "0|{$slow->{pid}}", 'the mark waits');
	end_transaction($slow);
	becomes(delivered('audit'), '1 2', 'and its event comes first');
};

scenario 'an open insert that brings its own number is waited for' => sub {
	new_store(append_mode => 'quick');
	subscribe('Audit');
	my $import = begin_transaction(q{SELECT insert_event(1, 'imported')});
	sql(q{SELECT setval('es.mt_events_sequence', 1)});
	append_events(1);
	becomes('SELECT mark, blocked_by FROM high_water', "0|{$import->{pid}}", 'its lock on the table holds the mark');
	end_transaction($import);
	becomes(delivered('audit'), '1 2', 'and its event comes first');
};

scenario 'a default isolation level of REPEATABLE READ hides no awaited event' => sub {
	new_store(append_mode => 'quick');
	subscribe('Audit');
	subscribe('Manual', 'paused => true');
	configure('default_transaction_isolation', 'repeatable read');
	restart_workers();
	set_trap('audit', 1, q{DO $$ BEGIN ASSERT current_setting('transaction_isolation') = 'read committed'; END $$});
	my $slow = begin_transaction(append_sql(1, undef, 'slow'));
	append_events(1);
	await('blocked_by IS NOT NULL FROM high_water');
	end_transaction($slow);
	becomes(delivered('audit'), '1 2', 'workers run at READ COMMITTED');
	sql(q{CALL catch_up('Manual')});
	is_sql(delivered('manual'), '1 2', 'catch_up misses nothing either');
};

scenario 'waiting for a long writer holds back neither vacuum nor other writers' => sub {
	new_store();
	subscribe('Audit');
	append_events(1);
	my $slow = begin_transaction(append_sql(1, undef, 'slow'));
	append_events(1);
	becomes('SELECT mark, blocked_by FROM high_water', "1|{$slow->{pid}}", 'the mark waits');
	becomes(
		q{SELECT bool_and(backend_xid IS NULL AND backend_xmin IS NULL
			AND NOT EXISTS (SELECT FROM pg_locks l WHERE l.pid = a.pid))
		FROM pg_stat_activity a WHERE backend_type = 'projection_daemon worker'},
		't', 'the workers hold no xid, snapshot or lock meanwhile');
	is(append_events(1), '1', 'other appends go on');
	end_transaction($slow);
	exact('audit', 'and all are delivered');
};

sub running_store
{
	new_store(append_mode => 'quick');
	subscribe('Audit');
	append_events(1);
	return settle();
}

# Later versions refuse the RESET.
if (sql(q{SELECT current_setting('server_version_num')::int < 160000}) eq 't')
{
	scenario 'a read-only transaction makes itself writable again' => sub {
		running_store();
		my $writer = begin_transaction(
			'SET TRANSACTION READ ONLY; SELECT 1; LOCK es.mt_events IN ACCESS SHARE MODE; RESET transaction_read_only;'
			  . append_sql(1, undef, 'slow'));
		append_events(1);
		becomes('SELECT mark, blocked_by FROM high_water', "1|{$writer->{pid}}", 'the mark waits for it');
		end_transaction($writer);
		becomes(delivered('audit'), '1 2 3', 'nothing is lost');
	};
}

scenario 'a writer with its own number has analyzed the table, and is prepared' => sub {
	running_store();
	my $writer = begin_transaction(q{SELECT insert_event(2, 'slow'); ANALYZE es.mt_events; PREPARE TRANSACTION 'p'});
	sql(q{SELECT setval('es.mt_events_sequence', 2);} . append_sql(1));
	becomes('SELECT mark, blocked_by FROM high_water', '1|{"prepared p"}', 'the mark waits for it');
	end_transaction($writer, q{COMMIT PREPARED 'p'});
	becomes(delivered('audit'), '1 2 3', 'nothing is lost');
};

scenario 'an index build does not hold the mark' => sub {
	new_store(append_mode => 'quick');
	subscribe('Audit');
	append_events(1);
	settle();

	my $reader = begin_transaction('SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	my $build = launch('CREATE INDEX CONCURRENTLY ON es.mt_events (type)');
	await_waiting();
	sql('BEGIN;' . append_sql(1) . 'ROLLBACK;' . append_sql(1));
	becomes(delivered('audit'), '1 3', 'a hole is passed while it waits');
	end_transaction($reader);
	is($build->(), q{}, 'and the build ends');
};

done_testing();
