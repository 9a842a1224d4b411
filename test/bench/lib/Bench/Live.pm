package Bench::Live;

# The parts that follow a store as it is written.

use strict;
use warnings;

use Bench::Model qw(projection);
use Bench::Util qw(poll timed);
use Bench::Writer qw(append_steadily delays percentiles);
use List::Util qw(max);
use Time::HiRes qw(sleep);

my $STALLED = 8;    # seconds after which an event counts as held up

# Runs $measure under each daemon, caught up on a new store, and returns what it
# found for ours and for Marten.  $measure gets Marten's daemon, if it is that one's turn.
sub under_each_daemon
{
	my ($bench, $spec, $measure) = @_;
	my $projection = projection('handler');
	my @found = ({}, {});

	for my $side (0 .. ($bench->{with_marten} ? 1 : 0))
	{
		my $store = $bench->store(%{$spec});
		my $daemon;

		$bench->spoil_store;
		if ($side)
		{
			$daemon = $bench->launch_marten(projection => 'handler', notify => 1);
			$bench->catch_up_marten($daemon, $projection, 5000, $store->size);
		}
		else
		{
			$bench->catch_up_ours($projection);
		}
		$found[$side] = $measure->($daemon);
		$store->check($projection);
	}
	return @found;
}

sub await_handler
{
	my ($bench, $seconds) = @_;

	return poll($seconds, sub { $bench->sql('SELECT count(*) >= (SELECT count(*) FROM mt_events) FROM seen') eq 't' });
}

sub measure_latency
{
	my ($bench, $marten, $rate, $seconds) = @_;

	append_steadily($bench, rate => $rate, events => max(100, $bench->scaled($rate * $seconds)), notify => $marten ? 1 : 0);
	await_handler($bench, 120);

	my ($median, $p99) = percentiles($bench, delays('live'));
	return (median => $median, p99 => $p99);
}

# Reports a figure of which less is better.
sub report_cost
{
	my ($bench, $found, $key, %row) = @_;

	$bench->{report}->compare(
		unit => 'ms',
		ours => $found->[0]{$key},
		against => 'Marten',
		theirs => $found->[1]{$key},
		inverse => 1,
		%row);
	return;
}

sub latency
{
	my ($bench) = @_;
	my @found = under_each_daemon($bench, { events => 1000 }, sub { return { measure_latency($bench, $_[0], 170, 12) } });
	my %targets = (median => 4, p99 => 3);

	report_cost(
		$bench, \@found, $_,
		work => "commit to handler at 170 appends/s, $_",
		chart => "commit to handler, $_",
		at_least => $targets{$_}) for qw(median p99);
	return;
}

# Appends one event, perhaps after a rolled-back one, and returns whether it reached the handler in time.
sub append_and_wait
{
	my ($bench, $marten, $owner, $after_rollback) = @_;
	my $append = "SELECT open_account('*DEFAULT*', '$owner')" . ($marten ? '; NOTIFY mt_events_appended' : q{});

	$bench->sql(($after_rollback ? "BEGIN; $append; ROLLBACK; " : q{}) . "BEGIN; $append; COMMIT");
	sleep 0.01;    # so that looking does not compete with the daemon
	return await_handler($bench, $STALLED);
}

sub measure_holes
{
	my ($bench, $marten) = @_;
	my $bystander = $bench->{server}->connect_anew;
	my %found;

	# One of Marten's rounds takes seconds.
	for my $round (1 .. ($marten ? 3 : 60))
	{
		append_and_wait($bench, $marten, 'plain', 0);
		append_and_wait($bench, $marten, 'hole', 1);
	}
	$bystander->run('BEGIN; SELECT pg_current_xact_id()');
	for my $round (1 .. ($marten ? 3 : 60))
	{
		$found{stalled} = !append_and_wait($bench, $marten, 'bystander', 1);
		last if $found{stalled};
	}
	$bystander->run('ROLLBACK');
	await_handler($bench, 120);
	($found{$_}) = percentiles($bench, delays($_)) for qw(plain hole bystander);
	$found{bystander} = 1000 * $STALLED if $found{stalled};
	return \%found;
}

sub rollback
{
	my ($bench) = @_;
	my @found = under_each_daemon($bench, { events => 1000 }, sub { measure_holes($bench, $_[0]) });
	my %work = (
		hole => 'next event after a rolled-back number',
		bystander => 'that event, with an unrelated transaction open');

	for my $case (qw(hole bystander))
	{
		report_cost($bench, \@found, $case, work => $work{$case}, censored => $case eq 'bystander' && $found[1]{stalled});
		$bench->{report}->compare(
			work => 'the same',
			unit => 'ms',
			ours => $found[0]{$case},
			against => 'any other event',
			theirs => $found[0]{plain},
			at_most => 1.5);
	}
	return;
}

sub measure_idle
{
	my ($bench, $marten) = @_;
	my $server = $bench->{server};
	my @pids = $marten ? $marten->{pid} : ();
	my $counters = q{
		SELECT pg_current_wal_insert_lsn() - '0/0', pg_snapshot_xmax(pg_current_snapshot()),
			sum(seq_scan + idx_scan) FROM pg_stat_user_tables WHERE relname ~ '^mt_events'};

	# Leaves out the set-up's aftermath: autovacuum of the catalogs, and the compiling of .NET code.
	$server->connect_anew->run('VACUUM (ANALYZE)');
	sleep 3;

	my @before = $server->session->row($counters);
	my $cpu = $server->cpu_seconds(@pids);
	my $seconds = timed(sub { sleep max(3, $bench->scaled(60)) });

	# The kernel counts in hundredths of a second, so less than that is taken as one.
	$cpu = max(0.01, $server->cpu_seconds(@pids) - $cpu);

	my @after = $server->session->row($counters);
	my ($wal, $xids, $scans) = map { ($after[$_] - $before[$_]) / $seconds } 0 .. 2;
	return (cpu => 100 * $cpu / $seconds, wal => $wal / 1024, xids => $xids, scans => $scans);
}

sub tenants
{
	my ($bench) = @_;
	my $tenants = $bench->scaled(500);
	my @found = under_each_daemon(
		$bench,
		{ tenants => $tenants, events => 20 },
		sub { return { measure_idle($bench, $_[0]), measure_latency($bench, $_[0], 50, 8) } });

	report_cost(
		$bench, \@found, 'median',
		work => "$tenants tenants, commit to handler, median",
		chart => "$tenants tenants, commit to handler",
		at_least => 100);
	report_cost(
		$bench, \@found, 'cpu',
		work => "$tenants tenants, idle",
		chart => "$tenants tenants, idle processor time",
		unit => '% of a core',
		at_least => 25);
	$bench->{report}->observe(work => "$tenants tenants, idle: $_->[0]", ours => $found[0]{ $_->[1] }, unit => $_->[2])
	  for [ 'scans of event tables', 'scans', '/s' ], [ 'writing transactions', 'xids', '/s' ], [ 'WAL', 'wal', 'kB/s' ];
	return;
}

1;
