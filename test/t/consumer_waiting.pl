# How a reader waits, whom it does not hold up, and how it loses its claim.

use strict;
use warnings;

use DaemonTest;
use Readers qw(start_reader kill_reader);
use Replication qw(start_publisher await_copy);
use Test::More;

my $node = start_server(undef, allows_streaming => 1);

my $WAIT = q{SELECT string_agg(seq_id::text, ' ') FROM receive('C', wait => '10min')};
my $ASLEEP = q{application_name = 'launched' AND wait_event_type = 'Extension'};

sub launch_reader
{
	my ($then) = @_;
	my $asleep = sql("SELECT count(*) FROM pg_stat_activity WHERE $ASLEEP");
	my $reader = launch($WAIT . ($then // q{}));

	await("count(*) > $asleep FROM pg_stat_activity WHERE $ASLEEP");
	return $reader;
}

scenario 'waking' => sub {
	new_store();
	sql(q{SELECT create_consumer('C', event_types => '{noted}')});
	stop_polling();
	my $reader = launch_reader();
	sql(q{SELECT append('s', 'other', '{}')});
	becomes(progression('C'), 'C:All=1', 'the position passes an event of another type');
	append_events(1);
	is($reader->(), '2', 'a commit wakes the reader, for an event that it takes');

	my $holder = begin_transaction($WAIT);
	$reader = launch_reader();
	end_transaction($holder, 'ROLLBACK');
	is($reader->(), '2', q{so does the end of another reader's claim});

	sql(q{SELECT pause('C')});
	$reader = launch_reader(q{; SELECT reject('C', 2, 'no')});
	sql(q{SELECT resume('C')});
	like($reader->(), qr/^2$/m, 'so does resume()');

	$reader = launch_reader(q{; SELECT acknowledge('C')});
	sql(q{SELECT retry_dead_letters('C')});
	is($reader->(), "2\n1", 'and a retry');

	append_events(2);
	$holder = begin_transaction(q{SELECT * FROM receive('C', 1); SELECT acknowledge('C')});
	$reader = launch_reader(q{; SELECT acknowledge('C')});
	end_transaction($holder);
	is($reader->(), "4\n1", 'and the commit of a reader that leaves events behind');

	append_events(2);
	await('mark = 6 FROM projection_daemon.mark_state');
	sql(q{BEGIN; SELECT FROM receive('C', 1); SELECT acknowledge('C'); COMMIT});
	becomes(progression('C'), 'C:All=5', 'the position follows a reader that stops in a backlog');
	sql(q{BEGIN; SELECT FROM receive('C'); SELECT acknowledge('C'); COMMIT});

	sql(q{SELECT create_consumer('C', 8, replace => true)});
	my $gate = begin_transaction('SELECT pg_advisory_xact_lock(1)');
	my @readers = map { launch_reader('; SELECT pg_advisory_xact_lock_shared(1)') } 1 .. 3;
	sql(q{SELECT append('s' || i, 'noted', '{}') FROM generate_series(1, 30) i});
	becomes(q{SELECT count(*) FROM pg_locks WHERE objid = 1 AND locktype = 'advisory' AND NOT granted},
		3, 'one commit wakes as many readers as it has partitions for');
	end_transaction($gate);
};

scenario 'a waiting reader is in no way' => sub {
	new_store();
	sql(q{SELECT create_consumer('C', 2)});
	append_events(1);
	sql("BEGIN; $WAIT; SELECT acknowledge('C'); COMMIT");
	my $reader = launch_reader();
	is_sql("SELECT backend_xmin FROM pg_stat_activity WHERE $ASLEEP", q{}, 'it holds no snapshot');
	is_sql("SELECT string_agg(DISTINCT locktype, ' ') FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE $ASLEEP",
		'virtualxid', 'it holds no lock');
	sql(q{ALTER TABLE es.mt_events ADD extra int; SELECT create_consumer('C', 3, replace => true); SELECT rewind('C')});
	is($reader->(), '1', 'it outlasts a migration and control calls');

	sql(q{SELECT pause('C')});
	$reader = launch("DO \$\$ BEGIN PERFORM ($WAIT); END \$\$");
	await("count(*) = 1 FROM pg_stat_activity WHERE $ASLEEP");
	sql('CREATE INDEX CONCURRENTLY ON es.mt_events (type)');
	is($reader->(), q{}, 'one that needs its snapshot returns early for an index build');

	$reader = launch_reader();
	sql("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE $ASLEEP");
	like($reader->(), qr/canceling statement/, 'it can be cancelled');
	is_sql(q{SELECT count(*) FROM receive('C', wait => '20ms')}, 0, 'a wait ends without rows');

	$reader = launch_reader();
	$node->restart;
	like($reader->(), qr/administrator command/, 'a shutdown ends it');

	my @readers = map { launch_reader() } 1 .. 2;
	sql(q{SELECT drop_projection('C')});
	await("count(*) = 0 FROM pg_stat_activity WHERE $ASLEEP");
	like($_->(), qr/"C" does not exist/, 'and so does dropping the consumer') for @readers;
};

scenario 'a reader that hangs' => sub {
	new_store();
	sql(q{SELECT create_consumer('C', timeout => '700ms'); CREATE TABLE effect (n int)});
	append_events(1);
	my $offset = log_offset();
	my $hung = begin_transaction(
		qq{$WAIT; INSERT INTO effect VALUES (1); SELECT acknowledge('C');
		DO \$\$ BEGIN PERFORM 1 / 0; EXCEPTION WHEN OTHERS THEN END \$\$});
	is(launch($WAIT)->(), '1', 'loses its events to another');
	is_sql("SELECT count(*), (SELECT count(*) FROM pg_stat_activity WHERE pid = $hung->{pid} AND xact_start IS NOT NULL) FROM effect",
		'0|0', 'and its transaction');
	like(log_since($offset), qr/FATAL: +terminating connection due to a consumer's timeout/, 'with the reason');

	my (undef, undef, $error) = $node->psql('postgres', "BEGIN; $WAIT; SAVEPOINT s; SELECT 1 / 0; ROLLBACK TO s; SELECT pg_sleep(20)",
		on_error_stop => 0);
	like($error, qr/consumer's timeout/, 'also within a statement, and after an error');
	append_events(1);
	await('mark = 2 FROM projection_daemon.mark_state');
	my $portion = q{SELECT FROM receive('C', 1, '10min'); SELECT acknowledge('C'); SELECT pg_sleep(0.4);};
	like(($node->psql('postgres', "BEGIN; $portion $portion"))[2], qr/consumer's timeout/, 'receiving again buys no time');
	is_sql("BEGIN; $WAIT; COMMIT; SELECT pg_sleep(0.8)", "1 2\n", 'the timeout ends with the transaction');
};

scenario 'snapshots' => sub {
	new_store();
	sql(q{SELECT create_consumer('C'); CREATE TABLE effect (n int);
		CREATE FUNCTION count_effects() RETURNS bigint STABLE LANGUAGE sql RETURN (SELECT count(*) FROM effect)});
	my $reader = launch(q{SELECT count_effects() FROM receive('C', wait => '10min')});
	await("count(*) = 1 FROM pg_stat_activity WHERE $ASLEEP");
	sql('BEGIN; INSERT INTO effect VALUES (1);' . append_sql(1) . 'COMMIT');
	is($reader->(), 1, 'after a sleep, the statement sees what has committed with the event');

	my $script = PostgreSQL::Test::Utils::tempdir() . '/reader.sql';
	PostgreSQL::Test::Utils::append_to_file($script, "BEGIN;\nSELECT * FROM projection_daemon.receive('C');\n\\sleep 20 s\n");
	my $client = start_reader(qw(pgbench -n -t 1 -M extended -f), $script, $node->connstr('postgres'));
	becomes(q{SELECT backend_xmin IS NULL FROM pg_stat_activity JOIN shards USING (pid) WHERE state = 'idle in transaction'},
		't', 'between statements a reader holds no snapshot');
	kill_reader($client);
};

scenario 'a statement that reads more than the events' => sub {
	new_store();
	sql(q{SELECT create_consumer('C'); CREATE TABLE known (seq_id bigint); CREATE TABLE audit (seq_id bigint);
		CREATE FUNCTION is_known(bigint) RETURNS boolean STABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1 IN (TABLE known); END';
		CREATE FUNCTION wrapped() RETURNS SETOF event LANGUAGE sql AS $$SELECT * FROM receive('C', wait => '10min')$$});
	my $append = 'BEGIN;' . append_sql(1) . 'INSERT INTO known SELECT max(seq_id) FROM es.mt_events; COMMIT';
	my $events = q{receive('C', wait => '10min')};
	my $insert = 'INSERT INTO audit SELECT seq_id FROM';
	my $acknowledge = q{; SELECT acknowledge('C')};
	my $join = "$insert $events JOIN known USING (seq_id)";

	for (
		[ 0, 'a join', $join ],
		[ 0, 'a join in a WITH query', "WITH w AS ($join) SELECT" ],
		[ 0, 'a join around a function', "$insert wrapped() JOIN known USING (seq_id)" ],
		[ 0, 'a stable function', "$insert $events WHERE is_known(seq_id)" ],
		[ 1, 'an INSERT', "$insert wrapped()" ],
		[ 1, 'a loop', "DO \$\$ DECLARE e event; BEGIN FOR e IN SELECT * FROM $events LOOP $insert known WHERE seq_id = e.seq_id; END LOOP; END \$\$" ])
	{
		my ($count, $name, $statement) = @{$_};
		my $reader = launch($statement . $acknowledge);

		await("count(*) = 1 FROM pg_stat_activity WHERE $ASLEEP");
		sql($append);
		like($reader->(), qr/^$count\z/m, "$name gets $count of the events that commit during its wait");
		sql("BEGIN; $statement $acknowledge; COMMIT") if !$count;
	}

	sql($append);
	my $cursor = begin_transaction("DECLARE c CURSOR FOR SELECT seq_id FROM $events JOIN known USING (seq_id)");
	sql($append);
	await('mark = 8 FROM projection_daemon.mark_state');
	is($cursor->query_safe("FETCH ALL FROM c $acknowledge"), "7\n1", 'a portion ends where the snapshot does');
	end_transaction($cursor);
	sql(qq{BEGIN; $insert receive('C') $acknowledge; COMMIT});
	is_sql(q{SELECT string_agg(seq_id::text, ' ' ORDER BY seq_id) FROM audit}, '1 2 3 4 5 6 8', 'and the next call gets the rest');
};

scenario 'copies of the database' => sub {
	new_store();
	sql(q{SELECT create_consumer('C', 4); SELECT append('s' || i, 'noted', '{}') FROM generate_series(1, 20) i});
	my $holder = begin_transaction(q{SELECT count(*) FROM receive('C', 1, '10min')});
	my $taken = sql(q{BEGIN; SELECT count(*) FROM receive('C') \gset} . "\nSELECT acknowledge('C'); COMMIT");
	end_transaction($holder);

	my $dump = PostgreSQL::Test::Utils::tempdir() . '/dump.sql';
	$node->command_ok([ 'pg_dump', '--file', $dump, 'postgres' ], 'the database is dumped');
	sql('CREATE DATABASE restored');
	$node->safe_psql('restored', "\\i $dump");
	in_database restored => sub {
		refuses($WAIT, 'was restored', 'a restored consumer waits for resume_after_restore()');
		sql('SELECT resume_after_restore()');
		await('mark = 20 FROM projection_daemon.mark_state');
		my $portion = q{SELECT count(*) FROM receive('C') \gset} . "\nSELECT acknowledge('C');";
		$taken += $_ for split /\n/, sql('BEGIN;' . $portion x 4 . 'COMMIT');
		is($taken, 20, 'and then goes on where each partition was');
	};

	$node->backup('base');
	my $standby = PostgreSQL::Test::Cluster->new('standby');
	$standby->init_from_backup($node, 'base', has_streaming => 1);
	$standby->start;
	like(($standby->psql('postgres', $WAIT))[2], qr/cannot execute receive\(\) during recovery/, 'a standby refuses');
	$standby->stop;
};

scenario 'a replica' => sub {
	my $publisher = start_publisher();
	my $table = 'CREATE TABLE outbox (id bigserial PRIMARY KEY, stream text)';
	my $take = q{BEGIN; SELECT string_agg(stream_id, ' ') FROM receive('C', wait => '10min'); SELECT acknowledge('C'); COMMIT};

	$publisher->safe_psql('postgres', "$table; INSERT INTO outbox (stream) VALUES ('a'), ('b'); CREATE PUBLICATION events FOR TABLE outbox");
	sql("$table; " . Replication::subscribe($publisher->connstr('postgres'), 'events'));
	await_copy($node);
	sql(q{SELECT attach_table('outbox', 'seq_id = id, stream_id = stream'); SELECT create_consumer('C')});
	is_sql($take, "a b\n2", 'a reader gets the initial copy');

	my $reader = launch($take);
	await_waiting();
	$publisher->safe_psql('postgres', q{INSERT INTO outbox (stream) VALUES ('c')});
	is($reader->(), "c\n1", 'and is woken by what arrives');
	sql('DROP SUBSCRIPTION events');
	$publisher->stop;
};

done_testing();
