# The guard beside running workers: it waits for them, and stops them where their past is lost.

use strict;
use warnings;

use DaemonTest;
use PostgreSQL::Test::Utils ();
use Test::More;

my $node = start_server();

my $FILE = PostgreSQL::Test::Utils::tempdir() . '/events';
my $sum = 'SELECT sum(n) FROM sums';
my $status = shard('Sums:All', 'agent_status');

# A mapped table whose numbers are not unique, with three events that have been read.
sub counted_log
{
	sql(q{
		CREATE TABLE log (id bigserial, who text DEFAULT 'a', shelf int DEFAULT 0) PARTITION BY LIST (shelf);
		CREATE TABLE log_0 PARTITION OF log FOR VALUES IN (0);
		CREATE TABLE log_1 PARTITION OF log FOR VALUES IN (1);
		CREATE INDEX ON log (id);
		SELECT attach_table('log', 'seq_id = id, stream_id = who'), attach_store('log', append_mode => 'quick');
		CREATE TABLE sums (id text PRIMARY KEY, n int NOT NULL DEFAULT 0);
		SELECT create_table_projection('Sums', 'sums', '{"*": "n = n + 1"}')});
	sql('INSERT INTO log SELECT FROM generate_series(1, 3)');
	settle();
	return;
}

for my $removal ('DELETE FROM log', 'TRUNCATE log', 'DROP TABLE log_0')
{
	scenario "$removal waits for a running shard" => sub {
		counted_log();
		subscribe('Audit');
		settle();
		my $gate = close_gate('audit', 4);
		sql('INSERT INTO log DEFAULT VALUES');
		await_gate();
		my $finish = launch($removal);
		await_waiting();
		end_transaction($gate);
		is($finish->(), q{}, 'and then goes through');
		is_sql("SELECT count(*) FROM log; SELECT count(*) FROM audit; $sum", "0\n4\n4", 'when every event has been applied');
	};
}

scenario 'a shard that does not get there in time' => sub {
	counted_log();
	subscribe('Audit');
	settle();
	stall('audit', 2);
	sql(q{SELECT rewind('Audit')});
	await_stall();
	refuses('DELETE FROM log', qr/shard "Audit:All".*Try again/s, 'is named in the refusal');
	clear_traps();
};

scenario 'a DELETE does not hold the mark that it waits for' => sub {
	counted_log();
	my $holder = begin_transaction('INSERT INTO log DEFAULT VALUES');
	sql('INSERT INTO log DEFAULT VALUES');
	my $finish = launch('DELETE FROM log');
	await_waiting();
	sql('INSERT INTO log DEFAULT VALUES');
	end_transaction($holder, 'ROLLBACK');
	is($finish->(), q{}, 'so the shard gets past a hole');
	becomes($sum, 5, 'with every event');
};

scenario 'a handler deletes the event in hand' => sub {
	counted_log();
	sql(q{SELECT drop_projection('Sums');
		CREATE FUNCTION relay(e event) RETURNS void LANGUAGE sql AS 'DELETE FROM log WHERE id = e.seq_id';
		SELECT create_subscription('Relay', 'relay')});
	becomes('SELECT count(*) FROM log', 0, 'which is not refused');
};

scenario 'a rebuild meets a removal that has not committed' => sub {
	counted_log();
	my $deleter = begin_transaction('DELETE FROM log WHERE id = 1');
	my $finish = launch(q{SELECT rebuild('Sums')});
	await_waiting();
	end_transaction($deleter);
	like($finish->(), qr/history is gone/, 'it waits, and is refused');
};

scenario 'shards that start while an UPDATE is open' => sub {
	counted_log();
	sql(q{SELECT pause('Sums'); INSERT INTO log DEFAULT VALUES; CREATE TABLE later (LIKE sums INCLUDING ALL)});
	my $updater = begin_transaction(q{UPDATE log SET who = 'b' WHERE id = 4});
	sql(q{SELECT resume('Sums')});
	my $finish = launch(q{SELECT create_table_projection('Later', 'later', '{"*": "n = n + 1"}')});
	await_waiting();
	is_sql($sum, 3, 'wait for it');
	end_transaction($updater);
	$finish->();
	becomes('TABLE sums ORDER BY 1; TABLE later ORDER BY 1', "a|3\nb|1\na|3\nb|1", 'and read the new version');
};

scenario 'a column that nobody reads is updated while the target is locked' => sub {
	counted_log();
	sql(q{SELECT attach_table('log', 'seq_id = id, stream_id = who, user_name = shelf')});
	my $migration = begin_transaction('LOCK sums');
	sql('UPDATE log SET shelf = 1');
	end_transaction($migration);
	is_sql(q{SELECT count(*) FROM health() WHERE code = 'events_changed'}, 0, 'which is no change');
};

scenario 'rows that only move while a rebuild is open' => sub {
	counted_log();
	my $rebuilder = begin_transaction(q{SELECT rebuild('Sums', stream => 'a')});
	is(error_of(q{SET lock_timeout = '10s'; WITH moved AS (DELETE FROM log RETURNING id) INSERT INTO log (id, shelf) SELECT id, 1 FROM moved}),
		q{}, 'do not wait for it');
	end_transaction($rebuilder);
};

scenario 'an import before any worker has come by' => sub {
	counted_log();
	stop_workers();
	$node->restart;
	sql('INSERT INTO log (id) VALUES (2)');
	configure('projection_daemon.enabled', 'on');
	becomes($status, 'Paused', 'stops the shard too');
};

for my $case (
	[ 'an INSERT', 'INSERT INTO log (id) VALUES (2)' ],
	[ 'an INSERT into a partition', 'INSERT INTO log_1 (id, shelf) VALUES (2, 1)' ],
	[ 'a MERGE', 'MERGE INTO log USING (VALUES (2)) v (id) ON false WHEN NOT MATCHED THEN INSERT (id) VALUES (v.id)' ],
	[ 'a COPY', q{COPY log (id) FROM PROGRAM 'echo 2'} ],
	[ 'a sequence that is behind', q{SELECT setval('log_id_seq', 2); INSERT INTO log DEFAULT VALUES} ])
{
	scenario "$case->[0] puts a row below the mark" => sub {
		counted_log();
		sql($case->[1]);
		becomes($status, 'Paused', 'the shard stops');
		sql(q{SELECT rebuild('Sums')});
		becomes("$status; $sum", "Running\n4", 'until a rebuild takes it in');
	};
}

for my $case (
	[ 'an INSERT', 'INSERT INTO es.mt_events TABLE imported' ],
	[ 'an INSERT into its partition', 'INSERT INTO es.mt_events_a TABLE imported' ],
	[ 'a COPY', qq{\\copy imported TO '$FILE'\n\\copy es.mt_events FROM '$FILE'} ])
{
	scenario "$case->[0] puts a row below a tenant's mark" => sub {
		new_store(tenants => [qw(a b)]);
		sql(q{SELECT attach_store('es', append_mode => 'quick')});
		sql(q{BEGIN;} . append_sql(1, 'a') . q{CREATE TABLE imported AS TABLE es.mt_events; DELETE FROM es.mt_events; COMMIT});
		subscribe('Audit');
		append_events(2, $_) for qw(a b);
		settle();
		sql($case->[1]);
		becomes(q{SELECT string_agg(agent_status, ' ' ORDER BY tenant) FROM shards}, 'Paused Running', 'only its shard stops');
		sql(q{TRUNCATE audit; SELECT rewind('Audit', 0)});
		exact('audit', 'until a rewind takes it in');
	};
}

for my $is_cancelled (0, 1)
{
	scenario 'a row lands in a partition that is being detached' . ($is_cancelled ? ', and finalized' : q{}) => sub {
		counted_log();
		my $writer = begin_transaction('SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT FROM log');
		my $finish = launch('ALTER TABLE log DETACH PARTITION log_0 CONCURRENTLY');
		await('EXISTS (SELECT FROM pg_inherits WHERE inhdetachpending)');
		sql(q{SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query ~ '^ALTER TABLE'}) if $is_cancelled;
		end_transaction($writer, 'INSERT INTO log_0 DEFAULT VALUES; COMMIT');
		$finish->();
		sql('ALTER TABLE log DETACH PARTITION log_0 FINALIZE') if $is_cancelled;
		becomes(q{SELECT pause_reason ~ 'from 4 to 4 cannot be delivered' FROM shards}, 't', 'the shard stops');
		sql(q{ALTER TABLE log ATTACH PARTITION log_0 FOR VALUES IN (0); SELECT rebuild('Sums')});
		becomes($sum, 4, 'until the partition is back, and a rebuild takes the row in');
		sql('INSERT INTO log (shelf) VALUES (1); INSERT INTO log DEFAULT VALUES');
		sql('ALTER TABLE log DETACH PARTITION log_0 CONCURRENTLY; INSERT INTO log (shelf) VALUES (1)');
		becomes("$status; $sum", "Running\n7", 'rows that were there in time stop nothing');
	};
}

scenario 'rows that are not late' => sub {
	counted_log();
	sql(q{COPY log (id) FROM PROGRAM 'echo 4'; SELECT setval('log_id_seq', 4)});
	sql(q{BEGIN; DELETE FROM log WHERE id = 1; INSERT INTO log (id, shelf) VALUES (1, 1); COMMIT;
		INSERT INTO log DEFAULT VALUES});
	settle();
	is_sql("$status; $sum", "Running\n5", 'are copied above the mark, or moved');
	sql('INSERT INTO log (id) VALUES (2); INSERT INTO log DEFAULT VALUES');
	becomes($status, 'Paused', 'one that is');
	sql(q{SELECT resume('Sums')});
	becomes("$status; $sum", "Running\n6", 'can be given up');
};

scenario 'a mapped table is emptied and numbered anew' => sub {
	counted_log();
	sql('TRUNCATE log RESTART IDENTITY; INSERT INTO log DEFAULT VALUES');
	becomes($status, 'Paused', 'the shard stops');
	refuses(q{SELECT rebuild('Sums')}, qr/history is gone/, 'its rows are safe from a rebuild');
	sql(q{SELECT resume('Sums')});
	becomes($sum, 4, 'and a resume adds the new events to them');
};

scenario 'a tenant is removed and made again' => sub {
	new_store(tenants => [qw(a b)]);
	sql(q{CREATE TABLE sums (tenant_id text, id text, n int NOT NULL DEFAULT 0, PRIMARY KEY (tenant_id, id));
		SELECT create_table_projection('Sums', 'sums', '{"noted": "n = n + 1"}')});
	append_events(3, $_) for qw(a b);
	settle();
	sql(q{BEGIN; DROP TABLE es.mt_events_a; ALTER TABLE es.mt_streams DETACH PARTITION es.mt_streams_a; DROP TABLE es.mt_streams_a;
		DROP SEQUENCE es.mt_events_sequence_a; DELETE FROM es.mt_tenant_partitions WHERE partition_value = 'a'; COMMIT});
	await(q{NOT EXISTS (SELECT FROM mark_state WHERE tenant = 'a')});
	sql(q{SELECT create_tenant('a')});
	append_events(1, $_) for qw(a b);
	becomes(shard('Sums:All:a', 'agent_status'), 'Paused', 'its shard stops before the old rows');
	becomes('SELECT n FROM sums ORDER BY tenant_id', "3\n4", 'and the other goes on');
	sql(q{SELECT rebuild('Sums', 'a')});
	becomes('SELECT n FROM sums ORDER BY tenant_id', "1\n4", 'a rebuild starts afresh');
};

scenario 'a stream is erased while an online rebuild waits to merge' => sub {
	counted_log();
	sql(q{INSERT INTO log (who) VALUES ('ann')});
	settle();
	my $reader = begin_transaction(q{SELECT FROM sums WHERE id = 'a' FOR SHARE});
	sql(q{BEGIN; SELECT create_table_projection('Sums', 'sums', '{"*": "n = n + 10"}', replace => true);
		SELECT rebuild('Sums', online => true); COMMIT});
	await('EXISTS (TABLE scratch_change)');
	is_sql(q{SELECT outcome FROM erase_stream('ann')}, 'erased', 'its row goes');
	end_transaction($reader);
	sql(q{SELECT wait_for_rebuild('Sums')});
	is_sql('TABLE sums', 'a|30', 'and the merge does not bring it back');
};

scenario 'an event arrives among those that a reader has in hand' => sub {
	new_store(append_mode => 'quick');
	sql(q{SELECT create_consumer('Feed');} . append_sql(1) . q{SELECT nextval('es.mt_events_sequence');} . append_sql(1));
	await('mark = 3 FROM high_water');
	my $reader = begin_transaction(q{SELECT count(*) FROM receive('Feed', wait => '30s')});
	sql('SELECT insert_event(2); CALL catch_up()');
	end_transaction($reader, q{SELECT acknowledge('Feed'); COMMIT});
	becomes(q{SELECT pause_reason ~ 'cannot be delivered' FROM shards}, 't', 'the shard stops');
};

done_testing();
