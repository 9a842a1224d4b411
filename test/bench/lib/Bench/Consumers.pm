package Bench::Consumers;

# Consumers, beside PgQ and a Marten subscription.

use strict;
use warnings;

use Bench::Live;
use Bench::Marten;
use Bench::Model qw(projection);
use Bench::Util qw(median poll timed);
use Bench::Writer qw(start_script start_pgbench finish_pgbench);
use IPC::Open2;
use IPC::Run ();
use List::Util qw(max min);
use Time::HiRes qw(sleep);

my $BATCH = 1000;
my $READERS = 50;

# PgQ's batch is what has committed between two ticks.
my $FILL_PGQ = qq{
	CREATE EXTENSION pgq;
	SELECT pgq.create_queue('events');
	SET synchronous_commit = off;
	SELECT format('SELECT count(pgq.insert_event(''events'', type, data::text)) FROM mt_events WHERE seq_id BETWEEN %s AND %s',
			first, first + $BATCH - 1),
		'SELECT pgq.force_tick(''events'')', 'SELECT pgq.ticker(''events'')'
	FROM generate_series(1, (SELECT max(seq_id) FROM mt_events), $BATCH) AS first \\gexec
	VACUUM (FREEZE, ANALYZE); CHECKPOINT};

# In the form of Bench::Model's projections.
sub consumer
{
	my ($partitions) = @_;

	return { setup => 'SELECT', create => "SELECT projection_daemon.create_consumer('reader', $partitions)" };
}

sub start_consumer
{
	my ($bench, $consumer) = @_;

	$bench->prepare($consumer);
	$bench->start_ours($consumer);
	poll(600, sub { $bench->sql('SELECT mark = (SELECT max(seq_id) FROM mt_events) FROM projection_daemon.mark_state') eq 't' })
	  or die "the mark does not move\n";
	return;
}

# A reader for pgbench.
sub script
{
	my ($wait) = @_;

	return qq{BEGIN;
		SELECT seq_id, type, data FROM projection_daemon.receive('reader', $BATCH, '$wait');
		SELECT projection_daemon.acknowledge('reader');
		COMMIT;};
}

# Events a second to the C# client.  $reset makes the whole backlog due.  The first run only compiles the client's code.
sub drain_rate
{
	my ($bench, $queue, $reset) = @_;
	my $expected = $bench->sql(q{SELECT count(*), sum((data->'Amount')::numeric) FROM mt_events});
	my $pid = open2(my $out, my $in, Bench::Marten::command($bench->{store}, 'drain', queue => $queue));
	my @seconds;

	for (0 .. $bench->{runs})
	{
		$reset->();
		print {$in} "start\n";
		my ($took, $got) = split q{ }, readline($out) // die "the client has ended\n";
		die "wrong result: the client of $queue got $got, and not $expected\n" if $got ne $expected;
		push @seconds, $took;
	}
	close $in;
	waitpid $pid, 0;
	return $bench->{store}->size / median(@seconds[ 1 .. $#seconds ]);
}

sub pgq_rate
{
	my ($bench) = @_;

	return if !$bench->sql(q{SELECT name FROM pg_available_extensions WHERE name = 'pgq'});
	$bench->{store}->forget_progress;
	$bench->{server}->connect_anew->run($FILL_PGQ);

	my $rate = drain_rate($bench, 'pgq', sub { $bench->sql(q{SELECT pgq.register_consumer_at('events', 'reader', 1)}) });
	$bench->sql(q{SELECT pgq.drop_queue('events', true); DROP EXTENSION pgq});
	return $rate;
}

# At the better of two batch sizes.
sub marten_rate
{
	my ($bench) = @_;
	my $size = $bench->{store}->size;

	return if !$bench->{with_marten};

	my $daemon = $bench->launch_marten(projection => 'reader');
	my $time = sub {
		my ($batch_size) = @_;
		my $seconds = $bench->catch_up_marten($daemon, consumer(1), $batch_size, $size);

		$daemon->stop;
		return $seconds;
	};
	$time->($BATCH);
	return $size / min(map { my $batch_size = $_; $bench->median_of_runs(sub { $time->($batch_size) }) } $BATCH, 5 * $BATCH);
}

sub wal_for_each_event
{
	my ($bench) = @_;
	my $size = $bench->{store}->size;

	start_consumer($bench, consumer(1));

	# The first batch after a checkpoint writes whole pages.
	$bench->sql(script('0s'));
	my $before = $bench->sql('SELECT pg_current_wal_insert_lsn()');
	my $key = $bench->{store_key};
	finish_pgbench(start_script($bench, script('0s'), '-t', 1 + int($size / $BATCH)));
	$bench->{store_key} = $key;    # nothing was appended
	$bench->await_ours;
	return $bench->sql("SELECT pg_current_wal_insert_lsn() - '$before'") / max($size - $BATCH, 1);
}

sub backlog
{
	my ($bench) = @_;
	my %row = (work => 'consumer, a backlog to one client', unit => 'events/s');

	$bench->standard_store;
	$bench->{report}->observe(
		work => 'consumer, WAL for each event in batches of 1,000',
		ours => wal_for_each_event($bench),
		unit => 'bytes',
		at_most => 5);
	return if !Bench::Marten::program();

	$row{ours} = drain_rate($bench, 'consumer', sub { start_consumer($bench, consumer(1)) });
	$bench->{report}->compare(%row, against => 'PgQ', theirs => scalar pgq_rate($bench), at_least => 1);
	$bench->{report}->compare(%row, against => 'Marten', theirs => scalar marten_rate($bench), at_least => 3);
	return;
}

sub latency
{
	my ($bench) = @_;
	my $measure = sub { return { Bench::Live::measure_latency($bench, $_[0], 170, 12) } };

	return if !Bench::Marten::program();

	my ($handler, $marten) = Bench::Live::under_each_daemon($bench, { events => 1000 }, $measure);
	my $store = $bench->store(events => 1000);
	my $seen = projection('handler');

	start_consumer($bench, { %{ consumer(1) }, setup => $seen->{setup} });
	my $client = IPC::Run::start([ Bench::Marten::command($store, 'follow') ], '<', \undef);
	my %row = (work => q{consumer, commit to the client's hands, median}, unit => 'ms', ours => eval { $measure->()->{median} });
	$client->kill_kill;
	die "no event reached the client: $@\n" if !defined $row{ours};
	$store->check($seen);

	$bench->{report}->compare(%row, against => 'Marten', theirs => $marten->{median}, inverse => 1, at_least => 3);
	$bench->{report}->compare(%row, against => 'our handler', theirs => $handler->{median}, at_most => 2);
	return;
}

# With so many readers on as many partitions: the server's share of a core while idle, and its processor time for an event.
sub measure_readers
{
	my ($bench, $count) = @_;
	my $server = $bench->{server};
	my $events = max(300, $bench->scaled(3000));
	my %found;

	$bench->store(events => 20);
	start_consumer($bench, consumer($count));
	my $readers = start_script($bench, script('30s'), '-c', $count, '-T', 3600);
	$bench->await_ours;
	finish_pgbench(start_pgbench($bench, q{'*DEFAULT*'}, 'warm-up', '-R', 200, '-t', 300));
	$server->connect_anew->run('VACUUM (ANALYZE)');
	sleep 3;

	my $cpu = $server->cpu_seconds;
	my $seconds = timed(sub { sleep max(3, $bench->scaled(30)) });
	$found{idle} = 100 * max(0.01, $server->cpu_seconds - $cpu) / $seconds;

	$cpu = $server->cpu_seconds;
	finish_pgbench(start_pgbench($bench, q{'*DEFAULT*'}, 'live', '-R', 100, '-t', $events));
	$bench->await_ours;
	$found{event} = 1000 * ($server->cpu_seconds - $cpu) / $events;

	$readers->{harness}->kill_kill;
	die "wrong result: the readers have not had each event once\n"
	  if $bench->sql('SELECT events_total = (SELECT count(*) FROM mt_events) FROM projection_daemon.shards') ne 't';
	return \%found;
}

sub readers
{
	my ($bench) = @_;
	my ($one, $many) = map { measure_readers($bench, $_) } 1, $READERS;

	$bench->{report}->observe(work => "$READERS waiting readers, idle", ours => $many->{idle}, unit => '% of a core', at_most => 1);
	$bench->{report}->compare(
		work => "an event for one of $READERS waiting readers, processor time",
		unit => 'ms',
		ours => $many->{event},
		against => 'one reader',
		theirs => $one->{event},
		at_most => 1.5);
	return;
}

1;
