package Bench::CatchUp;

# The parts that work off a backlog.

use strict;
use warnings;

use Bench::Model qw(projection balances_query);
use Bench::Orders;
use Bench::Util qw(median thousands timed);
use List::Util qw(min);

# Marten's events per second, or undef if it is not run.  Short trials get its
# code compiled and choose the batch size.
sub marten_rate
{
	my ($bench, $kind, $projection) = @_;
	my $size = $bench->{store}->size;
	my ($rate, %trial);

	return $rate if !$bench->{with_marten};

	my $daemon = $bench->launch_marten(projection => $kind);
	for my $batch_size (5000, 20_000, 5000)
	{
		$trial{$batch_size} = $bench->catch_up_marten($daemon, $projection, $batch_size, min($size, 60_000));
		$daemon->stop;
	}

	my ($best) = sort { $trial{$a} <=> $trial{$b} } keys %trial;
	print "   Marten runs at BatchSize $best\n";
	$rate = $size / $bench->catch_up_marten($daemon, $projection, $best, $size);
	$bench->{store}->check($projection);
	return $rate;
}

sub report_rate
{
	my ($bench, $work, $ours, $marten, $target) = @_;

	$bench->{report}->compare(
		work => "$work, catching up",
		chart => $work,
		unit => 'events/s',
		ours => $ours,
		against => 'Marten',
		theirs => $marten,
		at_least => $target);
	return;
}

# Seconds for one statement to compute the table, in one process and with ample memory.
sub time_statement
{
	my ($bench, $projection) = @_;
	my $session = $bench->{server}->connect_anew;

	$bench->prepare($projection);
	$session->run(q{SET max_parallel_workers_per_gather = 0; SET work_mem = '256MB'; SET jit = off});
	return timed(sub { $session->run('INSERT INTO balances ' . balances_query('mt_events', 'stream_id')) });
}

sub table
{
	my ($bench) = @_;
	my $store = $bench->standard_store;
	my $projection = projection('table');
	my (@statement, @ours);

	for (1 .. $bench->{runs})
	{
		push @statement, time_statement($bench, $projection);
		push @ours, $bench->catch_up_ours($projection);
	}
	$store->check($projection);

	my $rate = $store->size / median(@ours);
	report_rate($bench, 'table projection', $rate, marten_rate($bench, 'table', $projection), 20);
	$bench->{report}->compare(
		work => 'the same',
		unit => 'events/s',
		ours => $rate,
		against => 'one `INSERT ... GROUP BY`',
		theirs => $store->size / median(@statement),
		at_least => 0.7);
	return;
}

sub documents
{
	my ($bench) = @_;
	my $size = $bench->standard_store->size;
	my ($shape, $evolve) = map { $size / $bench->time_ours(projection($_)) } qw(shape evolve);
	my $immutable = $size / $bench->time_ours(projection('evolve', immutable => 1));
	my $marten = marten_rate($bench, 'documents', projection('shape'));

	report_rate($bench, 'documents by rules over a shape', $shape, $marten, 6);
	report_rate($bench, 'documents by an evolve function', $evolve, $marten, 2.5);
	report_rate($bench, 'documents by an IMMUTABLE evolve function', $immutable, $marten, 3.5);
	return;
}

sub orders
{
	my ($bench) = @_;
	my $store = $bench->store(events => $bench->scaled(1_000_000, 25), stream_length => 25, payloads => Bench::Orders::events());
	my $projection = Bench::Orders::projection();
	my $ours = $store->size / $bench->time_ours($projection);

	report_rate($bench, 'orders by rules', $ours, marten_rate($bench, 'orders', $projection), 10);
	return;
}

sub handler
{
	my ($bench) = @_;
	my $size = $bench->standard_store->size;
	my $projection = projection('handler');
	my $ours = $size / $bench->time_ours($projection);

	report_rate($bench, 'array handler, a row per event', $ours, marten_rate($bench, 'handler', $projection), 4);
	return;
}

# Microseconds per event where every $every-th one fails.
sub time_failing
{
	my ($bench, $kind, $every) = @_;
	my $size = $bench->{store}->size;
	my $seconds = $bench->time_ours(projection($kind, fail_every => $every));
	my $letters = $bench->sql(
		"SELECT count(*), count(DISTINCT seq_id) FILTER (WHERE seq_id % $every = 0) FROM projection_daemon.dead_letters");
	my $failed = $size / $every;

	die "wrong result: $failed events failed, but the dead letters count $letters\n" if $letters ne "$failed|$failed";
	return 1e6 * $seconds / $size;
}

sub failures
{
	my ($bench) = @_;
	my %names = (table => 'table projection', handler => 'array handler');

	for my $case ([ '1%', 100, 40_000 ], [ 'all', 1, 5000 ])
	{
		my ($share, $every, $length) = @{$case};
		my ($short, $long) = map { $_ * $bench->scaled($length, 100) } 1, 4;
		my %cost;

		for my $events ($short, $long)
		{
			$bench->store(events => $events);
			$cost{$_}{$events} = time_failing($bench, $_, $every) for qw(table handler);
		}
		$bench->{report}->compare(
			work => "$names{$_}, $share of " . thousands($long) . ' events failing',
			unit => 'us/event',
			ours => $cost{$_}{$long},
			against => thousands($short) . ' events',
			theirs => $cost{$_}{$short},
			at_most => 1.3) for qw(table handler);
	}
	return;
}

1;
