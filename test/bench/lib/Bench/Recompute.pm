package Bench::Recompute;

# The parts that go over a whole history: a backlog on two workers, verify and an online rebuild.

use strict;
use warnings;

use Bench::Model qw(projection);
use Bench::Orders;
use Bench::Util qw(median poll thousands timed);
use Bench::Writer qw(start_pgbench await_writer percentiles);

my $MEMORY_LIMIT = 128;    # MB

# The machine's speed drifts, so the two settings take turns.
sub compare_workers
{
	my ($bench, $work, $projection) = @_;
	my %rates;

	for my $workers ((1, 2) x $bench->{runs})
	{
		$bench->{server}->configure('projection_daemon.max_workers' => $workers);
		push @{ $rates{$workers} }, $bench->{store}->size / $bench->catch_up_ours($projection);
	}
	$bench->{store}->check($projection);
	$bench->{report}->compare(
		work => "one shard's backlog on two workers, $work",
		unit => 'events/s',
		ours => median(@{ $rates{2} }),
		against => 'one worker',
		theirs => median(@{ $rates{1} }),
		at_least => 1.6);
	return;
}

sub two_workers
{
	my ($bench) = @_;

	$bench->standard_store;
	compare_workers($bench, 'an evolve function', projection('evolve'));
	$bench->store(events => $bench->scaled(1_000_000, 25), stream_length => 25, payloads => Bench::Orders::events());
	compare_workers($bench, 'orders by rules', Bench::Orders::projection());
	return;
}

sub verify
{
	my ($bench) = @_;
	my $projection = projection('table');
	my $store = $bench->standard_store;
	my $query = q{SET client_min_messages = warning; SELECT count(*) FROM projection_daemon.verify('balances')};
	my (@catch_up, @verify);

	for (1 .. $bench->{runs})
	{
		push @catch_up, $bench->catch_up_ours($projection);
		push @verify, timed(sub { $bench->sql($query) eq '0' or die "wrong result: verify finds differences\n" });
	}
	$store->check($projection);
	$bench->{report}->compare(
		work => '`verify` of ' . thousands($store->size) . ' events',
		unit => 'ms',
		ours => 1000 * median(@verify),
		against => 'a first catch-up',
		theirs => 1000 * median(@catch_up),
		at_most => 1.5);
	return;
}

# Returns the rebuild's seconds, and the 99th and 100th percentiles from an event's commit to its row's.
sub rebuild_under_load
{
	my ($bench, $tick) = @_;
	my $now = 'SELECT clock_timestamp()';

	$bench->sql(q{UPDATE balances SET balance = balance + 1 WHERE abs(hashtext(id::text)) % 100 = 0});
	my $writer = start_pgbench($bench, q{'*DEFAULT*'}, 'live', '-R', 170, '-T', 3600);
	await_writer($bench, 'mt_events');

	my $from = $bench->sql($now);
	my $seconds = timed(
		sub {
			$bench->sql(q{SELECT projection_daemon.rebuild('balances', online => true)});
			$bench->sql(q{SELECT projection_daemon.wait_for_rebuild('balances', timeout => '1h')}, $tick);
		});
	my $until = $bench->sql($now);

	$writer->{harness}->kill_kill;
	poll(60, sub { $bench->sql(q{SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'}) eq '0' });
	$bench->await_ours;

	my $delays = qq{
		SELECT 1000 * extract(epoch FROM pg_xact_commit_timestamp(b.xmin) - pg_xact_commit_timestamp(e.xmin)) AS delay
		FROM mt_events e JOIN balances b ON b.id = e.stream_id
		WHERE seq_id > @{[ $bench->{store}->size ]} AND pg_xact_commit_timestamp(e.xmin) BETWEEN '$from' AND '$until'};
	return ($seconds, (percentiles($bench, $delays))[1], $bench->sql("SELECT max(delay) FROM ($delays) d"));
}

sub online
{
	my ($bench) = @_;
	my $projection = projection('table');
	my $store = $bench->store(events => $bench->scaled(10_000_000, 20));
	my $work = 'an online rebuild of ' . thousands($store->size) . ' events';
	my $report = $bench->{report};

	$bench->catch_up_ours($projection);
	my ($seconds, $p99, $longest) = rebuild_under_load($bench);
	$store->check($projection);
	$report->observe(work => "$work, 1% of rows differing", ours => $seconds, unit => 's');
	$report->observe(work => 'commit to row meanwhile, p99', ours => $p99, unit => 'ms', at_most => 50);
	$report->observe(work => 'the same, longest', ours => $longest, unit => 'ms');

	# A run of its own, since sampling takes processor time.
	$report->observe(
		work => "worker memory: $work",
		ours => $bench->peak_memory(sub { rebuild_under_load($bench, $_[0]) }),
		unit => 'MB',
		at_most => $MEMORY_LIMIT);
	$store->check($projection);
	return;
}

# Returns the seconds of an online rebuild in which so many letters fail again.
sub rebuild_with_letters
{
	my ($bench, $letters) = @_;
	my $projection = projection('table', fail_every => 2);
	my $store = $bench->store(events => 2 * $letters);
	my $seconds;

	$bench->catch_up_ours($projection);
	my $memory = $bench->peak_memory(
		sub {
			my ($tick) = @_;

			$seconds = timed(
				sub {
					$bench->sql(q{SELECT projection_daemon.rebuild('balances', online => true)});
					$bench->sql(q{SELECT projection_daemon.wait_for_rebuild('balances', timeout => '1h')}, $tick);
				});
		});
	$store->check($projection);
	$bench->sql('SELECT dead_letters FROM projection_daemon.shards') == $letters or die "wrong result: the letters have changed\n";
	return ($seconds, $memory);
}

sub online_letters
{
	my ($bench) = @_;
	my $few = $bench->scaled(10_000, 10);
	my ($short) = rebuild_with_letters($bench, $few);
	my ($long, $memory) = rebuild_with_letters($bench, 10 * $few);
	my $work = 'an online rebuild with ' . thousands(10 * $few) . ' failing letters';

	$bench->{report}->compare(
		work => $work,
		unit => 'us/letter',
		ours => 1e6 * $long / (10 * $few),
		against => thousands($few) . ' letters',
		theirs => 1e6 * $short / $few,
		at_most => 1.3);
	$bench->{report}->observe(work => "worker memory: $work", ours => $memory, unit => 'MB', at_most => $MEMORY_LIMIT);
	return;
}

1;
